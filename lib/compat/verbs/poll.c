/* SPDX-License-Identifier: BSD-3-Clause */
/* Polling, by ibv_poll_cq() and by ibv_start_poll(). */
#include "compat/verbs/objects.h"

#define BURST 32

static inline void
convert(const struct cq *cq, const struct plv_wc *ours, struct ibv_wc *wc)
{
	static_assert((int)PLV_WC_GRH == IBV_WC_GRH && (int)PLV_WC_WITH_IMM == IBV_WC_WITH_IMM,
		      "these two flags pass as they are");

	*wc = (struct ibv_wc){
		.wr_id = ours->wr_id,
		.status = ours->status,
		.opcode = ours->opcode,
		.vendor_err = ours->vendor_err,
		.byte_len = ours->byte_len,
		.qp_num = ours->qp_num,
		.src_qp = ours->src_qp,
	};
	if (likely(!ours->flags))
		return;
	wc->imm_data = ours->flags & PLV_WC_WITH_IMM ? htonl(ours->imm) : ours->invalidated_key;
	wc->wc_flags = (ours->flags & (PLV_WC_GRH | PLV_WC_WITH_IMM)) |
		       (ours->flags & PLV_WC_WITH_INV ? IBV_WC_WITH_INV : 0);
	wc->sl = ours->flags & PLV_WC_GRH ? cq->packet_type : 0;
	/* See fail_long_datagrams(). */
	if (ours->flags & PLV_WC_QP_SURVIVED && ours->vendor_err == PLV_VENDOR_INJECTED)
		wc->status = IBV_WC_LOC_LEN_ERR;
}

/* A short count tells a program that the CQ is empty, so this goes on until it is. */
static int
poll_bursts(struct cq *cq, int count, struct ibv_wc *wcs)
{
	struct plv_wc burst[BURST];
	int total = 0, got = BURST;

	while (total < count && got == BURST) {
		const unsigned int wanted = RTE_MIN(count - total, BURST);

		got = unlikely(plv_load(&cq->has_atomic_writes))
			      ? atomic_writes_poll(cq, burst, wanted)
			      : plv_cq_poll(cq->plv, burst, wanted);
		if (unlikely(got < 0))
			return total ?: -passed(got);
		for (int i = 0; i < got; i++)
			convert(cq, &burst[i], &wcs[total++]);
	}
	return total;
}

static inline int
count_polled(struct cq *cq, int got)
{
	const int unpolled = plv_load(&cq->unpolled);

	if (unlikely(unpolled) && got > 0)
		plv_store(&cq->unpolled, RTE_MAX(unpolled - got, 0));
	return got;
}

static __rte_noinline int
poll_many(struct cq *cq, int count, struct ibv_wc *wcs)
{
	return count_polled(cq, poll_bursts(cq, count, wcs));
}

int
poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wcs)
{
	struct cq *cq = (struct cq *)ibv;
	struct plv_wc ours;

	if (count != 1 || unlikely(plv_load(&cq->has_atomic_writes)))
		return poll_many(cq, count, wcs);

	const int got = plv_cq_poll(cq->plv, &ours, 1);

	if (got <= 0)
		return unlikely(got) ? -passed(got) : 0;
	convert(cq, &ours, wcs);
	return count_polled(cq, 1);
}

static inline int
show_current(struct cq *cq, int got)
{
	if (got <= 0)
		return got ? -got : ENOENT;
	cq->ex.wr_id = cq->current.wr_id;
	cq->ex.status = cq->current.status;
	return 0;
}

static int
next_poll(struct ibv_cq_ex *ex)
{
	struct cq *cq = (struct cq *)ex;

	return show_current(cq, ibv_poll_cq(&cq->ibv, 1, &cq->current));
}

static int
next_poll_with_times(struct ibv_cq_ex *ex)
{
	struct cq *cq = (struct cq *)ex;
	NO_CANCEL_IF(cq->adapter->calls_kernel);
	struct plv_wc ours;
	const int got = plv_load(&cq->has_atomic_writes) ? atomic_writes_poll(cq, &ours, 1)
							 : plv_cq_poll(cq->plv, &ours, 1);

	if (got <= 0)
		return passed(got) ?: ENOENT;
	convert(cq, &ours, &cq->current);
	cq->timestamp = ours.timestamp;
	cq->wall_clock = ours.wall_clock;
	return show_current(cq, count_polled(cq, got));
}

static int
start_poll_alone(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	return attr && attr->comp_mask ? EINVAL : ex->next_poll(ex);
}

static void
end_poll_alone(struct ibv_cq_ex *ex __rte_unused)
{
}

static void
end_poll(struct ibv_cq_ex *ex)
{
	pthread_mutex_unlock(&ex->mutex);
}

static int
start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	pthread_mutex_lock(&ex->mutex);

	int err = start_poll_alone(ex, attr);

	if (err)
		end_poll(ex);
	return err;
}

#define READER(type, field)                                                                        \
	static type read_##field(struct ibv_cq_ex *ex)                                             \
	{                                                                                          \
		return ((struct cq *)ex)->current.field;                                           \
	}

READER(enum ibv_wc_opcode, opcode)
READER(uint32_t, vendor_err)
READER(uint32_t, byte_len)
READER(__be32, imm_data)
READER(uint32_t, qp_num)
READER(uint32_t, src_qp)
READER(unsigned int, wc_flags)
READER(uint32_t, slid)
READER(uint8_t, sl)
READER(uint8_t, dlid_path_bits)

static uint64_t
read_timestamp(struct ibv_cq_ex *ex)
{
	return ((struct cq *)ex)->timestamp;
}

static uint64_t
read_wall_clock(struct ibv_cq_ex *ex)
{
	return ((struct cq *)ex)->wall_clock;
}

void
cq_extend(struct cq *ours, bool is_single_threaded)
{
	struct ibv_cq_ex *cq = &ours->ex;

	cq->start_poll = is_single_threaded ? start_poll_alone : start_poll;
	cq->next_poll = ours->attr.flags ? next_poll_with_times : next_poll;
	cq->end_poll = is_single_threaded ? end_poll_alone : end_poll;
	cq->read_completion_ts = read_timestamp;
	cq->read_completion_wallclock_ns = read_wall_clock;
	cq->read_opcode = read_opcode;
	cq->read_vendor_err = read_vendor_err;
	cq->read_byte_len = read_byte_len;
	cq->read_imm_data = read_imm_data;
	cq->read_qp_num = read_qp_num;
	cq->read_src_qp = read_src_qp;
	cq->read_wc_flags = read_wc_flags;
	cq->read_slid = read_slid;
	cq->read_sl = read_sl;
	cq->read_dlid_path_bits = read_dlid_path_bits;
}
