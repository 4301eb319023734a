/* SPDX-License-Identifier: BSD-3-Clause */
/* Posting: linked lists become bursts. */
#include "compat/verbs/objects.h"

#define BURST 64

static_assert(sizeof(struct ibv_sge) == sizeof(struct plv_sge) &&
		      offsetof(struct ibv_sge, length) == offsetof(struct plv_sge, length) &&
		      offsetof(struct ibv_sge, lkey) == offsetof(struct plv_sge, lkey),
	      "a program's scatter lists pass as they are");

/* What verbs call the result of a post that queued nothing. */
static __rte_cold int
stopped(int result)
{
	if (!result || result == -ENOBUFS)
		return refuse(ENOMEM, "the queue is full");
	return refuse(result == -ENOTSUP ? EOPNOTSUPP : EINVAL, "%s", plv_last_error());
}

/*
 * On a card, a datagram above the MTU is posted, and fails in its turn. The library refuses it, so
 * an injected error takes its place. Returns whether there was one.
 */
static __rte_cold bool
fail_long_datagrams(const struct qp *qp, struct plv_send_wr *wrs, unsigned int count)
{
	struct plv_port_info port = { .size = sizeof(port) };
	bool found = false;

	if (qp->ibv.qp_type != IBV_QPT_UD || !adapter_can(qp->adapter, PLV_CAP_GENERAL_ERR) ||
	    plv_port_query(qp->adapter->device, &port))
		return false;
	for (struct plv_send_wr *wr = wrs; wr < wrs + count; wr++) {
		uint64_t length = 0;

		if (wr->flags & PLV_SEND_INLINE || wr->num_sge > qp->cap.max_send_sge)
			continue;
		for (unsigned int i = 0; i < wr->num_sge; i++)
			length += wr->sg_list[i].length;
		if (length > port.path_mtu) {
			wr->num_sge = 0;
			wr->flags |= PLV_SEND_INJECT_ERROR;
			found = true;
		}
	}
	return found;
}

int
submit_all(struct qp *qp, struct plv_send_wr *wrs, const bool *marks, unsigned int count)
{
	NO_CANCEL_IF(qp->adapter->calls_kernel);
	int result = unlikely(qp->atomic_writes) ? atomic_writes_post(qp, wrs, marks, count)
						 : plv_post_send_bulk(qp->plv, wrs, count);

	if (unlikely(result == -EMSGSIZE) && fail_long_datagrams(qp, wrs, count))
		result = plv_post_send_bulk(qp->plv, wrs, count);
	return result < 0 ? stopped(result) : 0;
}

static inline int
submit(struct qp *qp, struct plv_send_wr *wrs, unsigned int count, unsigned int *posted)
{
	/* A short count does not say why, but posting the rest does. */
	for (*posted = 0; *posted < count;) {
		const unsigned int at = *posted;
		const int result = unlikely(qp->atomic_writes)
					   ? atomic_writes_post(qp, wrs + at, NULL, count - at)
					   : plv_post_send(qp->plv, wrs + at, count - at);

		if (likely(result > 0))
			*posted += result;
		else if (result != -EMSGSIZE || !fail_long_datagrams(qp, wrs + at, count - at))
			return stopped(result);
	}
	return 0;
}

/* SENDs and WRITEs between connected QPs, which most requests are. */
static inline bool
is_plain(const struct ibv_send_wr *wr, bool is_datagram)
{
	return (unsigned int)wr->opcode <= IBV_WR_SEND_WITH_IMM && !is_datagram &&
	       (unsigned int)wr->num_sge <= UINT8_MAX;
}

/*
 * A driver loads from `opcode` to `remote_addr` at once. Unless one store wrote all of that, the
 * load waits for every earlier store, and some of those are to a peer's cache lines.
 */
static inline void
convert_plain(const struct ibv_send_wr *wr, struct plv_send_wr *ours)
{
	typedef uint64_t two_words __attribute__((vector_size(16)));
	const uint16_t flags = wr->send_flags & (SEND_FLAGS | PLV_SEND_INLINE);
	const uint64_t head = wr->opcode | wr->num_sge << 8 | (uint64_t)htole16(flags) << 16 |
			      (uint64_t)htole32(ntohl(wr->imm_data)) << 32;
	const two_words words = { htole64(head), wr->wr.rdma.remote_addr };

	ours->wr_id = wr->wr_id;
	ours->sg_list = (const struct plv_sge *)wr->sg_list;
	memcpy((char *)ours + offsetof(struct plv_send_wr, opcode), &words, sizeof(words));
	memset(&ours->rkey, 0, sizeof(*ours) - offsetof(struct plv_send_wr, rkey));
	ours->rkey = wr->wr.rdma.rkey;
}

static inline int
convert_send(const struct ibv_send_wr *wr, bool is_datagram, struct plv_send_wr *ours)
{
	if (likely(is_plain(wr, is_datagram))) {
		convert_plain(wr, ours);
		return 0;
	}
	if (unlikely((unsigned int)wr->opcode > IBV_WR_SEND_WITH_INV))
		return refuse((unsigned int)wr->opcode > IBV_WR_ATOMIC_WRITE ? EINVAL : EOPNOTSUPP,
			      "ibv_post_send does not take opcode %d", wr->opcode);
	send_start(ours, wr->wr_id, wr->opcode, wr->send_flags);
	if (wr->opcode == IBV_WR_BIND_MW)
		return bind_type_2(ours, wr->bind_mw.mw, wr->bind_mw.rkey, &wr->bind_mw.bind_info);
	ours->sg_list = (const struct plv_sge *)wr->sg_list;
	ours->num_sge = piece_count(wr->num_sge);
	ours->imm = wr->opcode > IBV_WR_SEND_WITH_IMM ? wr->invalidate_rkey : ntohl(wr->imm_data);
	if (is_datagram) {
		send_to(ours, wr->wr.ud.ah, wr->wr.ud.remote_qpn, wr->wr.ud.remote_qkey);
	} else if (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		   wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		ours->remote_addr = wr->wr.atomic.remote_addr;
		ours->rkey = wr->wr.atomic.rkey;
		ours->compare_add = wr->wr.atomic.compare_add;
		ours->swap = wr->wr.atomic.swap;
	} else {
		ours->remote_addr = wr->wr.rdma.remote_addr;
		ours->rkey = wr->wr.rdma.rkey;
	}
	return 0;
}

static __rte_noinline int
post_sends(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	const bool is_datagram = qp->qp_type == IBV_QPT_UD;
	struct plv_send_wr burst[BURST];
	int err = 0;

	while (wr && !err) {
		struct ibv_send_wr *first = wr;
		unsigned int count = 0, posted;

		while (wr && count < BURST &&
		       !(err = convert_send(wr, is_datagram, &burst[count]))) {
			count++;
			wr = wr->next;
		}
		err = submit((struct qp *)qp, burst, count, &posted) ?: err;
		if (unlikely(err))
			for (*bad = first; posted; posted--)
				*bad = (*bad)->next;
	}
	return err;
}

int
post_send(struct ibv_qp *ibv, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	const struct qp *qp = (struct qp *)ibv;
	struct plv_send_wr ours;

	if (!wr || wr->next || !is_plain(wr, ibv->qp_type == IBV_QPT_UD) || qp->atomic_writes)
		return post_sends(ibv, wr, bad);
	convert_plain(wr, &ours);

	const int posted = plv_post_send(qp->plv, &ours, 1);

	if (likely(posted == 1))
		return 0;
	*bad = wr;
	return stopped(posted);
}

static inline struct plv_recv_wr
convert_receive(const struct ibv_recv_wr *wr)
{
	return (struct plv_recv_wr){ .wr_id = wr->wr_id,
				     .sg_list = (const struct plv_sge *)wr->sg_list,
				     .num_sge = piece_count(wr->num_sge) };
}

/* One of `qp` and `srq` is NULL. */
static __rte_noinline int
post_receives(struct plv_qp *qp, struct plv_srq *srq, struct ibv_recv_wr *wr,
	      struct ibv_recv_wr **bad)
{
	struct plv_recv_wr burst[BURST];

	while (wr) {
		struct ibv_recv_wr *next = wr;
		unsigned int count = 0;

		for (; next && count < BURST; next = next->next)
			burst[count++] = convert_receive(next);

		int posted =
			qp ? plv_post_recv(qp, burst, count) : plv_post_srq_recv(srq, burst, count);

		if (unlikely(posted <= 0)) {
			*bad = wr;
			return stopped(posted);
		}
		while (posted-- && wr)
			wr = wr->next;
	}
	return 0;
}

int
post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (!wr || wr->next)
		return post_receives(((struct qp *)qp)->plv, NULL, wr, bad);

	const struct plv_recv_wr ours = convert_receive(wr);
	const int posted = plv_post_recv(((struct qp *)qp)->plv, &ours, 1);

	if (likely(posted == 1))
		return 0;
	*bad = wr;
	return stopped(posted);
}

int
post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	NO_CANCEL_IF(adapter_of(srq->context)->calls_kernel);

	return post_receives(NULL, ((struct srq *)srq)->plv, wr, bad);
}
