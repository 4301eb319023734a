/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: connectx-compare DEVICE SEED LISTS
 * For each type of QP, give so many random lists of requests and receives to rdma-core's provider
 * and to our data path, and compare the descriptors and the records. Then give both the same CQEs,
 * and compare what they make of them. rdma-core's QP is in RESET, so the adapter takes no part.
 * It prints what was compared as JSON, and ends at the first difference that is not listed.
 */
#include "compare.h"

#define DEPTH 8
#define MOST_NAMES 40

unsigned int differences[DIFFERENCES];

static const char *const reasons[DIFFERENCES] = {
	[INLINE_PADDING] = "neither writes the bytes that pad inline data to a segment",
	[REGISTRATION] =
		"our registration sets the address, needs a free key and spares the atomic right",
	[EMPTY_SHARED_PIECE] =
		"we omit an empty piece from an SRQ too, where the adapter would take it for 2 GiB",
	[SEND_WITH_IMM_FLAG] = "our completion of a send has no flag for its immediate",
	[REGISTRATION_OPCODE] = "libibverbs has no opcode for a registration's completion",
	[ABORTED_STATUS] = "our API has no status for a remote abort, so it is a general error",
	[SENDER_OF_CONNECTED] = "we report no sender on a connected QP",
	[ROCE_SL] = "on RoCE a CQE has the packet's type, and no SL or LID",
};

static struct {
	const char *name;
	unsigned int count;
} tallies[MOST_NAMES];

static uint64_t seed;

/* SplitMix64. */
uint64_t
draw(void)
{
	uint64_t value = seed += UINT64_C(0x9e3779b97f4a7c15);

	value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
	return value ^ value >> 31;
}

void
tally(const char *what)
{
	size_t i = 0;

	while (tallies[i].name && strcmp(tallies[i].name, what) != 0)
		i++;
	tallies[i].name = what;
	tallies[i].count++;
}

void
must_equal(const void *ours, const void *theirs, size_t length, const char *what)
{
	if (memcmp(ours, theirs, length) == 0)
		return;
	for (size_t i = 0; i < 2 * length; i++)
		fprintf(stderr, "%s%02x",
			i % length ? i % length % 16 ? "" : " "
			: i	   ? "\ntheirs "
				   : "ours   ",
			((const uint8_t *)(i < length ? ours : theirs))[i % length]);
	errx(1, "\n%s differs", what);
}

struct cx_cqe
draw_cqe(const struct twins *twins, enum cx_cqe_kind kind, enum cx_cqe_kind error, uint32_t opcode)
{
	static const uint8_t syndromes[] = { 0x01, 0x02, 0x04, 0x05, 0x06, 0x10, 0x11,
					     0x12, 0x13, 0x14, 0x15, 0x16, 0x22, 0x77 };
	const bool fails = !below(12);
	struct cx_cqe cqe;

	for (size_t i = 0; i < sizeof(cqe); i++)
		((uint8_t *)&cqe)[i] = (uint8_t)draw();
	/* rdma-core numbers its QPs from 0, and has one at a time. */
	cqe.user_index = 0;
	memset(cqe.reserved2, 0, sizeof(cqe.reserved2)); /* tag matching */
	cqe.opcode_qpn = rte_cpu_to_be_32(opcode << CX_CQE_OPCODE_SHIFT | twins->qp->qp_num);
	cqe.kind_owner = (uint8_t)((fails ? error : kind) << CX_CQE_KIND_SHIFT |
				   (kind && below(2) ? CX_CQE_SOLICITED : 0));
	if (fails) {
		cqe.syndrome = syndromes[below(RTE_DIM(syndromes))];
		cqe.vendor_syndrome = (uint8_t)below(CX_VENDOR_PAGE_FAULT);
	}
	return cqe;
}

void
complete_both(struct twins *twins, struct cx_cqe cqe, uint32_t their_index, uint32_t our_index)
{
	cqe.index = rte_cpu_to_be_16((uint16_t)their_index);
	bare_write_cqe(twins->cq_ring.buf, rte_log2_u32(twins->cq_ring.cqe_cnt),
		       twins->ours->written, cqe);
	cqe.index = rte_cpu_to_be_16((uint16_t)our_index);
	bare_complete(twins->ours, cqe);
}

static bool
differs(enum difference difference, bool does)
{
	differences[difference] += does;
	return does;
}

static void
translate_receive(const struct twins *twins, const struct ibv_wc *theirs, struct plv_wc *wc)
{
	wc->byte_len = theirs->byte_len;
	if (theirs->wc_flags & IBV_WC_WITH_IMM) {
		wc->flags = PLV_WC_WITH_IMM;
		wc->imm = be32toh(theirs->imm_data);
	} else if (theirs->wc_flags & IBV_WC_WITH_INV) {
		wc->flags = PLV_WC_WITH_INV;
		wc->invalidated_key = theirs->invalidated_rkey;
	}
	if (differs(SENDER_OF_CONNECTED, twins->qp->qp_type != IBV_QPT_UD))
		return;
	wc->flags |= theirs->wc_flags & IBV_WC_GRH ? PLV_WC_GRH : 0;
	wc->src_qp = theirs->src_qp;
	if (differs(ROCE_SL, twins->ours->dev.info.protocol != PLV_PROTOCOL_INFINIBAND))
		return;
	wc->sl = theirs->sl;
	wc->slid = theirs->slid;
}

/* What ours must be. Fields that neither API defines for this completion are taken from ours. */
static struct plv_wc
translate(const struct twins *twins, const struct ibv_wc *theirs, const struct plv_wc *ours)
{
	struct plv_wc wc = { .wr_id = theirs->wr_id,
			     .qp_context = twins->ours,
			     .status = theirs->status,
			     .qp_num = theirs->qp_num };

	if (theirs->status) {
		if (differs(ABORTED_STATUS, theirs->status == IBV_WC_REM_ABORT_ERR))
			wc.status = PLV_WC_GENERAL_ERR;
		wc.opcode = ours->opcode;
		wc.vendor_err =
			(wc.status == PLV_WC_GENERAL_ERR ? ours->vendor_err & ~UINT8_MAX : 0) |
			theirs->vendor_err;
		return wc;
	}
	wc.opcode =
		differs(REGISTRATION_OPCODE, theirs->opcode == (enum ibv_wc_opcode)MLX5DV_WC_UMR)
			? PLV_WC_REG_MR
			: theirs->opcode;
	if (wc.opcode & PLV_WC_RECV) {
		translate_receive(twins, theirs, &wc);
		return wc;
	}
	differs(SEND_WITH_IMM_FLAG, theirs->wc_flags & IBV_WC_WITH_IMM);
	wc.byte_len = wc.opcode >= PLV_WC_READ && wc.opcode <= PLV_WC_FETCH_ADD ? theirs->byte_len
										: ours->byte_len;
	return wc;
}

void
compare_completions(struct twins *twins, int count)
{
	struct ibv_wc theirs[MAX_LIST + 1];
	struct plv_wc ours[MAX_LIST + 1];

	MUST(ibv_poll_cq(twins->cq, MAX_LIST + 1, theirs) == count);
	for (int taken = 0; taken < count;) {
		const int wanted = 1 + (int)below(MAX_LIST + 1 - taken),
			  polled = plv_cq_poll(&twins->ours->cq.base, ours + taken, wanted);

		MUST(polled == RTE_MIN(wanted, count - taken));
		taken += polled;
	}
	for (int i = 0; i < count; i++) {
		const struct plv_wc expected = translate(twins, &theirs[i], &ours[i]);

		must_equal(&ours[i], &expected, sizeof(expected), "a completion");
		tally(ours[i].status ? "error completion" : "completion");
	}
	must_equal(&twins->ours->cq_record.consumed, twins->cq_ring.dbrec, sizeof(rte_be32_t),
		   "a CQ's record");
}

static struct ibv_srq *
make_srq(void)
{
	struct ibv_srq *srq = ibv_create_srq(
		provider.pd, &(struct ibv_srq_init_attr){ .attr = { DEPTH - 1, MAX_PIECES, 0 } });

	MUST(srq);
	return srq;
}

static void
make_twins(struct twins *twins, uint32_t type, bool has_srq, bool signals_all)
{
	static const enum ibv_qp_type types[] = { [PLV_QPT_RC] = IBV_QPT_RC,
						  [PLV_QPT_UC] = IBV_QPT_UC,
						  [PLV_QPT_UD] = IBV_QPT_UD,
						  [PLV_QPT_DCI] = IBV_QPT_DRIVER };
	const uint32_t receives = type == PLV_QPT_DCI || has_srq ? 0 : DEPTH;

	twins->cq = ibv_cq_ex_to_cq(provider_cq(15));
	twins->qp = provider_qp(types[type], twins->cq, has_srq ? make_srq() : NULL,
				(struct ibv_qp_cap){ DEPTH, receives, MAX_PIECES,
						     receives ? MAX_PIECES : 0, MAX_INLINE },
				signals_all);
	provider_start(twins->qp);
	provider_reset_unseen(twins->qp);
	if (has_srq) {
		/* The adapter would find its own SRQ overrun, as the CQEs are made up. */
		twins->srq = twins->qp->srq = make_srq();
		provider_destroy_unseen(twins->srq);
	}

	struct mlx5dv_obj objects = { .qp = { twins->qp, &twins->rings },
				      .cq = { twins->cq, &twins->cq_ring },
				      .srq = { twins->srq, &twins->srq_ring } };

	MUST(mlx5dv_init_obj(&objects,
			     MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | (has_srq ? MLX5DV_OBJ_SRQ : 0)) == 0);
	twins->ours = bare_new(&(struct bare_shape){
		.type = type,
		.flags = signals_all ? PLV_QP_F_SIGNAL_ALL : 0,
		.number = twins->qp->qp_num,
		.sq_blocks = twins->rings.sq.wqe_cnt,
		.rq_size = twins->rings.rq.wqe_cnt,
		.srq_size = has_srq ? twins->srq_ring.tail + 1 : 0,
		.segments = (has_srq ? twins->srq_ring.stride : twins->rings.rq.stride) /
			    CX_SEGMENT_SIZE,
		.log_cq_size = rte_log2_u32(twins->cq_ring.cqe_cnt),
		.max_send_wr = DEPTH,
		.max_recv_wr = DEPTH - 1,
		.max_sge = MAX_PIECES,
		.max_inline = MAX_INLINE });
	twins->ours->dev.info.protocol = has_srq ? PLV_PROTOCOL_INFINIBAND : PLV_PROTOCOL_ROCE_V2;
}

static void
compare_type(uint32_t type, bool has_srq, unsigned long lists)
{
	struct twins twins = { 0 };

	make_twins(&twins, type, has_srq, has_srq);
	while (lists--) {
		compare_sends(&twins);
		if (type != PLV_QPT_DCI)
			compare_receives(&twins);
	}
	bare_free(twins.ours);
	MUST(ibv_destroy_qp(twins.qp) == 0 && ibv_destroy_cq(twins.cq) == 0);
}

int
main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: %s DEVICE SEED LISTS", argv[0]);

	const unsigned long lists = strtoul(argv[3], NULL, 0);

	seed = strtoull(argv[2], NULL, 0);
	provider_open(argv[1]);
	prepare_sends();
	compare_type(PLV_QPT_RC, false, lists);
	compare_type(PLV_QPT_RC, true, lists);
	compare_type(PLV_QPT_UC, false, lists);
	compare_type(PLV_QPT_UD, false, lists / 2);
	compare_type(PLV_QPT_UD, true, lists / 2);
	compare_type(PLV_QPT_DCI, false, lists);
	for (size_t i = 0; tallies[i].name; i++)
		printf("%s\"%s\": %u", i ? ", " : "{\"compared\": {", tallies[i].name,
		       tallies[i].count);
	for (size_t i = 0; i < DIFFERENCES; i++)
		printf("%s\"%s\": %u", i ? ", " : "}, \"differences\": {", reasons[i],
		       differences[i]);
	puts("}}");
	return 0;
}
