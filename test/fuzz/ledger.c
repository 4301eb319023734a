/* SPDX-License-Identifier: BSD-3-Clause */
#include "ledger.h"

#include <unistd.h>

#include "verbs/internal.h"

#define SEND_FLAGS (PLV_SEND_FENCE | PLV_SEND_SOLICITED | PLV_SEND_INLINE)
#define FIRST_ID UINT64_C(0x1d00000000)
#define QKEY 0x11111111u
#define FIRST_RECEIVES 4
#define FLUSH_US 10
/* So that inputs stay quick. */
#define MAX_BYTES (768u << 10)
/* An RNR NAK can ask for 655 ms, several times for each request. */
#define LONGEST_WAIT (600 * PLV_SECOND)
#define MAX_ROUNDS 20000

static uint8_t *
area_of(const struct ledger *end, enum ledger_area area)
{
	return end->memory + LEDGER_PAGE + area * (end->area_size + LEDGER_PAGE);
}

void
ledger_open(struct ledger *end, struct plv_device *dev, struct plv_poller *poller, uint8_t *memory,
	    uint32_t area_size)
{
	static const uint32_t rights[LEDGER_AREAS] = {
		[LEDGER_SOURCE] = PLV_ACCESS_REMOTE_READ,
		[LEDGER_SINK] = PLV_ACCESS_LOCAL_WRITE,
		[LEDGER_TARGET] = PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE,
	};
	const uint32_t binding = dev->info.capabilities & PLV_CAP_MW ? PLV_ACCESS_MW_BIND : 0;

	*end = (struct ledger){ .poller = poller, .memory = memory, .area_size = area_size };
	memset(memory, 0, LEDGER_MEMORY(area_size));
	must(plv_pd_create(dev, &end->pd));
	/* The sink's region includes its guard, so only a request's own length protects that. */
	for (int area = 0; area < LEDGER_AREAS; area++)
		must(plv_mr_reg(end->pd, area_of(end, area),
				area_size + (area == LEDGER_SINK ? LEDGER_PAGE : 0),
				rights[area] | binding, &end->mrs[area]));
	for (int area = 0; area <= LEDGER_AREAS; area++)
		fuzz_guard(area_of(end, area) - LEDGER_PAGE, LEDGER_PAGE);
	memset(area_of(end, LEDGER_SOURCE), 1, area_size);
}

static void
begin(struct ledger *end, struct ledger *peer, enum plv_qp_type type, uint32_t flags)
{
	const size_t kept = offsetof(struct ledger, cq);
	struct plv_qp_init init = { .size = sizeof(init),
				    .type = type,
				    .flags = flags,
				    .context = end,
				    .max_send_wr = type != PLV_QPT_DCT ? LEDGER_DEPTH : 0,
				    .max_recv_wr = type < PLV_QPT_DCI ? LEDGER_DEPTH : 0 };

	memset((char *)end + kept, 0, sizeof(*end) - kept);
	end->peer = peer;
	end->type = type;
	end->qkey = type == PLV_QPT_GSI ? PLV_GSI_QKEY : QKEY;
	must(plv_cq_create(end->poller, PLV_SIZED(plv_cq_attr, .depth = 2 * LEDGER_DEPTH),
			   &end->cq));
	if (type == PLV_QPT_DCT) {
		must(plv_srq_create(end->pd, end->poller,
				    PLV_SIZED(plv_srq_attr, .max_wr = LEDGER_DEPTH), &end->srq));
		init.dc_key = LEDGER_DC_KEY;
	}
	init.send_cq = init.recv_cq = end->cq;
	init.srq = end->srq;
	must(plv_qp_create(end->pd, &init, &end->qp));
	must(plv_mr_alloc(end->pd, 1, &end->fast));
}

void
ledger_begin(struct ledger *a, struct ledger *b, enum plv_qp_type type, uint32_t flags)
{
	begin(a, b, type, flags);
	begin(b, a, type == PLV_QPT_DCI ? PLV_QPT_DCT : type, flags);
}

static void
connect_end(struct ledger *end, struct plv_qp_attr attr)
{
	attr.size = sizeof(attr);
	attr.port = 1;
	attr.access = PLV_ACCESS_REMOTE;
	attr.qkey = end->qkey;
	attr.av.dgid = end->peer->pd->dev->port.gids[0];
	attr.dest_qpn = plv_qp_num(end->peer->qp);
	attr.rq_psn = attr.sq_psn;
	attr.max_dest_rd_atomic = attr.max_rd_atomic;
	for (attr.state = PLV_QPS_INIT; attr.state <= (end->srq ? PLV_QPS_RTR : PLV_QPS_RTS);
	     attr.state++)
		must(plv_qp_modify(end->qp, &attr,
				   PLV_QP_STATE |
					   plv_required_mask(end->qp, attr.state - 1, attr.state)));
	if (!plv_qp_is_connected(end->qp))
		must(plv_ah_create(end->pd, &attr.av, &end->ah));
	if (end->type == PLV_QPT_DCI)
		must(plv_ah_create(end->pd, &attr.av, &end->other_ah));
	for (int i = 0; i < FIRST_RECEIVES; i++)
		ledger_receive(end, 2 * LEDGER_PAGE);
}

void
ledger_connect(struct ledger *a, struct ledger *b, uint32_t path_mtu, uint32_t psn,
	       uint8_t max_rd_atomic)
{
	const struct plv_qp_attr attr = { .path_mtu = path_mtu,
					  .sq_psn = psn & PLV_PSN_MASK,
					  .max_rd_atomic = max_rd_atomic,
					  .timeout = 8,
					  .retry_count = 2,
					  .rnr_retry = 2,
					  .min_rnr_timer = 1 };

	connect_end(a, attr);
	connect_end(b, attr);
}

static struct plv_sge
tail_of(const struct ledger *end, enum ledger_area area, uint32_t length)
{
	return (struct plv_sge){ (uintptr_t)area_of(end, area) + end->area_size - length, length,
				 plv_mr_lkey(end->mrs[area]) };
}

static void
note(struct ledger *end, uint32_t length, bool is_receive, bool is_signalled)
{
	end->requests[end->posted].length = length;
	end->requests[end->posted].is_receive = is_receive;
	end->requests[end->posted++].is_signalled = is_signalled;
}

/* The fast region is the target's first page, and is mapped once for an input. */
static void
prepare_registration(struct ledger *end, struct plv_send_wr *wr)
{
	uint8_t *page = area_of(end, LEDGER_TARGET);

	if (!end->is_mapped)
		must(plv_mr_map(end->fast, PLV_SIZED(plv_mr_layout, .iova = (uintptr_t)page,
						     .length = LEDGER_PAGE, .addr = page)));
	end->is_mapped = true;
	wr->mr = end->fast;
	wr->access = PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE;
}

static void
prepare_bind(struct ledger *end, struct plv_send_wr *wr, uint32_t length)
{
	if (!end->window &&
	    plv_mw_create(end->pd, length % 2 ? PLV_MW_TYPE_1 : PLV_MW_TYPE_2, &end->window))
		return;
	wr->mw = end->window;
	wr->mr = end->mrs[LEDGER_TARGET];
	wr->remote_addr = tail_of(end, LEDGER_TARGET, length).addr;
	wr->bind_length = length;
	wr->rkey = end->window_key = plv_mw_next_key(end->window);
	wr->access = PLV_ACCESS_REMOTE;
}

void
ledger_send(struct ledger *end, const struct fuzz_step *step)
{
	uint8_t opcode = step->b % (PLV_WR_BIND_MW + 1);
	bool is_atomic = opcode == PLV_WR_COMPARE_SWAP || opcode == PLV_WR_FETCH_ADD;
	bool fetches = is_atomic || opcode == PLV_WR_READ;
	uint32_t length = is_atomic ? sizeof(uint64_t) : step->x % (end->area_size + 1);
	struct plv_sge local = tail_of(end, fetches ? LEDGER_SINK : LEDGER_SOURCE, length);
	struct plv_sge remote =
		tail_of(end->peer, opcode == PLV_WR_READ ? LEDGER_SOURCE : LEDGER_TARGET, length);
	/* The flag is inverted, so that a step of zeroes is signalled. */
	struct plv_send_wr wr = { .wr_id = FIRST_ID + end->posted,
				  .sg_list = &local,
				  .num_sge = 1,
				  .opcode = opcode,
				  .flags = (step->c & SEND_FLAGS) | (~step->c & PLV_SEND_SIGNALED),
				  .remote_addr = remote.addr,
				  .rkey = remote.lkey,
				  .remote_qpn = plv_qp_num(end->peer->qp),
				  .remote_qkey = end->qkey,
				  .compare_add = step->y,
				  .ah = step->y % 2 && end->other_ah ? end->other_ah : end->ah,
				  .dc_key = LEDGER_DC_KEY };

	if (end->posted == LEDGER_REQUESTS || end->bytes > MAX_BYTES)
		return;

	const struct ledger *owner = opcode == PLV_WR_LOCAL_INV ? end : end->peer;

	wr.invalidate_key = owner->window_key ?: plv_mr_rkey(owner->fast);
	if (opcode != PLV_WR_READ)
		wr.rkey = owner->window_key ?: wr.rkey;
	if (opcode == PLV_WR_BIND_MW)
		prepare_bind(end, &wr, length);
	if (opcode == PLV_WR_REG_MR)
		prepare_registration(end, &wr);
	if (explained(plv_post_send(end->qp, &wr, 1)) == 1) {
		note(end, length, false, wr.flags & PLV_SEND_SIGNALED);
		end->bytes += length;
	}
}

void
ledger_receive(struct ledger *end, uint32_t length)
{
	struct plv_sge sge = tail_of(end, LEDGER_SINK, length % (end->area_size + 1));
	struct plv_recv_wr wr = { .wr_id = FIRST_ID + end->posted, .sg_list = &sge, .num_sge = 1 };

	if (end->posted < LEDGER_REQUESTS &&
	    explained(end->srq ? plv_post_srq_recv(end->srq, &wr, 1)
			       : plv_post_recv(end->qp, &wr, 1)) == 1)
		note(end, sge.length, true, true);
}

static void
check_completion(struct ledger *end, const struct plv_wc *wc)
{
	static const uint8_t zeroes[sizeof(wc->reserved)];
	const uint64_t index = wc->wr_id - FIRST_ID;
	const bool is_receive = wc->opcode & PLV_WC_RECV;

	check(index < end->posted && !end->requests[index].is_done);
	check(is_receive == end->requests[index].is_receive);
	check(wc->qp_context == end && wc->qp_num == plv_qp_num(end->qp));
	check(memcmp(wc->reserved, zeroes, sizeof(zeroes)) == 0);
	end->requests[index].is_done = true;
	/* The sessions of a DCT take receives in order, but finish in any. */
	for (uint32_t i = 0; i < index && !end->srq && (is_receive || !end->trusts_adapter); i++)
		if (end->requests[i].is_receive == is_receive) {
			check(end->requests[i].is_done || !end->requests[i].is_signalled);
			end->requests[i].is_done = true;
		}
	if (wc->status != PLV_WC_SUCCESS) {
		end->failures++;
		return;
	}
	end->successes++;
	check(end->requests[index].is_signalled || end->trusts_adapter);
	if (wc->opcode == PLV_WC_RECV)
		check(wc->byte_len <= end->requests[index].length);
	if (wc->opcode == PLV_WC_RECV && wc->flags & PLV_WC_GRH)
		check(wc->byte_len >= PLV_GRH_SIZE);
	if (wc->opcode == PLV_WC_READ)
		check(wc->byte_len == end->requests[index].length);
}

int
ledger_poll(struct ledger *end)
{
	struct plv_wc wcs[2 * LEDGER_DEPTH];
	int count = explained(plv_cq_poll(end->cq, wcs, RTE_DIM(wcs)));

	/* The CQ has room for every request, so only an adapter's word can break it. */
	check(count >= 0 || end->trusts_adapter);
	for (int i = 0; i < count; i++)
		check_completion(end, &wcs[i]);
	return count;
}

static bool
is_waiting(const struct ledger *end)
{
	for (uint32_t i = 0; i < end->posted; i++)
		if (!end->requests[i].is_receive && end->requests[i].is_signalled &&
		    !end->requests[i].is_done)
			return true;
	return false;
}

void
ledger_settle(struct ledger *a, struct ledger *b, bool (*run_round)(void), uint64_t *now)
{
	const uint64_t deadline = *now + LONGEST_WAIT;
	uint64_t pause = PLV_US;

	for (unsigned int round = 0;; round++) {
		check(round < MAX_ROUNDS && *now < deadline);
		ledger_poll(a);
		ledger_poll(b);
		if (run_round())
			continue;
		if (!is_waiting(a) && !is_waiting(b))
			break;
		*now += pause;
		pause += pause < 100 * PLV_MS ? pause : 0;
	}
	ledger_poll(a);
	ledger_poll(b);
}

bool
ledger_went_well(const struct ledger *a, const struct ledger *b)
{
	return a->successes && !a->failures && !b->failures;
}

void
ledger_flush(struct ledger *end)
{
	if (end->type == PLV_QPT_DCT)
		return;
	must(plv_qp_modify(end->qp, PLV_SIZED(plv_qp_attr, .state = PLV_QPS_ERR), PLV_QP_STATE));
	/* An adapter flushes in its own time. */
	do
		usleep(FLUSH_US);
	while (ledger_poll(end) > 0);
	for (uint32_t i = 0; i < end->posted; i++)
		check(end->requests[i].is_done || !end->requests[i].is_signalled);
}

void
ledger_end(struct ledger *end)
{
	const uint8_t *source = area_of(end, LEDGER_SOURCE);

	must(plv_qp_destroy(end->qp));
	must(plv_mr_dereg(end->fast));
	must(plv_mw_destroy(end->window));
	must(end->ah ? plv_ah_destroy(end->ah) : 0);
	must(end->other_ah ? plv_ah_destroy(end->other_ah) : 0);
	must(end->srq ? plv_srq_destroy(end->srq) : 0);
	must(plv_cq_destroy(end->cq));
	check(source[0] == 1 && memcmp(source, source + 1, end->area_size - 1) == 0);
	for (int area = 0; area <= LEDGER_AREAS; area++)
		fuzz_check_guard(area_of(end, area) - LEDGER_PAGE, LEDGER_PAGE);
}
