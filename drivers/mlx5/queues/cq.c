/* SPDX-License-Identifier: BSD-3-Clause */
/* A CQ's table of QPs, its arming, and the entries of QPs that have gone. */
#include "mlx5/queues/queues.h"

#define FIRST_CHAINS 16

/* Other drivers never fill the whole ring, so nothing is known of an adapter that does. */
uint32_t
cx_cq_log_size(const struct plv_cq *cq)
{
	return rte_log2_u32(cq->depth + 1);
}

int
cx_cq_start(struct cx_cq *cq)
{
	cq->members = (struct cx_member **)calloc(FIRST_CHAINS, sizeof(struct cx_member *));
	if (!cq->members)
		return plv_fail(ENOMEM, "out of memory");
	cq->member_mask = FIRST_CHAINS - 1;
	cq->base.depth = cq->mask = (1u << cq->log_size) - 1;
	cq->base.poll = cx_poll;
	/* With the owner bit of the lap before, a poll need not look for the kind. */
	for (uint32_t i = 0; i <= cq->mask; i++)
		cq->ring[i].kind_owner = CX_CQE_INVALID << CX_CQE_KIND_SHIFT | CX_OWNER;
	return 0;
}

void
cx_cq_end(struct cx_cq *cq)
{
	free((void *)cq->members);
}

static void
chain(struct cx_cq *cq, struct cx_member *member)
{
	struct cx_member **first = &cq->members[member->number & cq->member_mask];

	member->next = *first;
	*first = member;
}

/* Without the memory, the chains only get longer. */
static void
double_chains(struct cx_cq *cq)
{
	struct cx_member **old = cq->members;
	const uint32_t count = cq->member_mask + 1;
	struct cx_member **wider =
		(struct cx_member **)calloc(2 * (size_t)count, sizeof(struct cx_member *));

	if (!wider)
		return;
	cq->members = wider;
	cq->member_mask = 2 * count - 1;
	for (uint32_t i = 0; i < count; i++) {
		for (struct cx_member *member = old[i], *next; member; member = next) {
			next = member->next;
			chain(cq, member);
		}
	}
	free((void *)old);
}

void
cx_cq_add(struct cx_cq *cq, struct cx_member *member, struct cx_qp *qp)
{
	/* The last QP with this number may have left entries. */
	plv_cq_sweep(&cq->base);
	if (++cq->member_count > cq->member_mask)
		double_chains(cq);
	*member = (struct cx_member){ .number = qp->number, .qp = qp };
	chain(cq, member);
}

void
cx_cq_remove(struct cx_cq *cq, struct cx_member *member)
{
	struct cx_member **link = &cq->members[member->number & cq->member_mask];

	if (!member->qp)
		return;
	while (*link != member)
		link = &(*link)->next;
	*link = member->next;
	member->qp = NULL;
	cq->member_count--;
}

static uint32_t
count_entries(const struct cx_cq *cq)
{
	uint32_t count = 0;

	while (count <= cq->mask && cx_cqe_is_new(cq, cq->ci + count))
		count++;
	return count;
}

static uint32_t
kind_of(const struct cx_cqe *cqe)
{
	return cqe->kind_owner >> CX_CQE_KIND_SHIFT;
}

/* The QP's SRQ, if the entry is for one of its receives. */
static struct cx_srq *
srq_behind(const struct cx_qp *qp, const struct cx_cqe *cqe)
{
	struct cx_srq *srq = qp ? CX_OF(srq, qp->base.init.srq) : NULL;

	return srq && cx_kind_is_receive(kind_of(cqe)) &&
			       cx_srq_holds(srq, rte_be_to_cpu_16(cqe->index))
		       ? srq
		       : NULL;
}

/* Their senders have been told that these messages arrived. */
void
cx_cq_keep(struct cx_cq *cq, const struct cx_qp *dct)
{
	for (uint32_t left = count_entries(cq); left--;) {
		struct cx_cqe *cqe = cx_cqe_at(cq, cq->ci + left);
		struct cx_srq *srq = cx_cqe_qpn(cqe) == dct->number ? srq_behind(dct, cqe) : NULL;

		if (!srq)
			continue;

		const struct cx_kept kept = { srq->slots[rte_be_to_cpu_16(cqe->index)].wr_id,
					      dct->base.init.context, srq };

		memcpy(cqe, &kept, sizeof(kept));
		cqe->signature = (uint8_t)kind_of(cqe);
		cqe->kind_owner = CX_CQE_KEPT << CX_CQE_KIND_SHIFT | (cqe->kind_owner & CX_OWNER);
		cq->base.leftover_cqes++;
	}
}

void
cx_cq_forget_srq(struct cx_cq *cq, const struct cx_srq *srq)
{
	for (uint32_t left = count_entries(cq); left--;) {
		struct cx_cqe *cqe = cx_cqe_at(cq, cq->ci + left);
		struct cx_kept kept;

		memcpy(&kept, cqe, sizeof(kept));
		if (kind_of(cqe) == CX_CQE_KEPT && kept.srq == srq) {
			kept.srq = NULL;
			memcpy(cqe, &kept, sizeof(kept));
		}
	}
}

/* Entries that stay move toward the newest, since the adapter may be writing beyond it. */
void
cx_cq_sweep(struct plv_cq *base)
{
	struct cx_cq *cq = CX_OF(cq, base);
	uint32_t removed = 0;

	for (uint32_t left = count_entries(cq); left--;) {
		struct cx_cqe entry = *cx_cqe_at(cq, cq->ci + left);
		struct cx_cqe *to = cx_cqe_at(cq, cq->ci + left + removed);
		const struct cx_qp *qp = cx_cq_find(cq, cx_cqe_qpn(&entry));

		if (kind_of(&entry) != CX_CQE_KEPT && plv_is_orphan(base, qp ? &qp->base : NULL)) {
			struct cx_srq *srq = srq_behind(qp, &entry);

			if (srq)
				cx_srq_release(srq, rte_be_to_cpu_16(entry.index));
			removed++;
		} else if (removed) {
			entry.kind_owner =
				(entry.kind_owner & ~CX_OWNER) | (to->kind_owner & CX_OWNER);
			*to = entry;
		}
	}
	rte_io_wmb();
	cx_cq_consume(cq, cq->ci + removed);
}

/* The adapter fires at once if it has written beyond the index that it is given. */
void
cx_cq_arm(struct cx_cq *cq, uint32_t events, uint32_t flags)
{
	const uint32_t known = cq->ci + (flags & PLV_ARM_PAST_OLDEST && cx_cqe_is_new(cq, cq->ci));
	const uint32_t value = (events & CX_ARM_SEQUENCE_MASK) << CX_ARM_SEQUENCE_SHIFT |
			       (flags & PLV_ARM_SOLICITED ? CX_ARM_SOLICITED : 0) |
			       (known & CX_INDEX_MASK);

	cx_set_record((_Atomic rte_be32_t *)&cq->record->arm, value);
	cx_ring_uar(cq->uar + CX_UAR_CQ_ARM, rte_cpu_to_be_64((uint64_t)value << 32 | cq->number));
}
