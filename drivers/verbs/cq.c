/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of CQs. Their QPs reserve room in them, so a backlog of the CQ's depth suffices. */
#include "queues.h"

static int
resize_backlog(struct verbs_backlog *backlog, uint32_t size)
{
	struct verbs_completion *entries = malloc(size * sizeof(*entries));

	if (!entries)
		return plv_fail(ENOMEM, "out of memory");
	for (uint32_t i = 0; i < backlog->count; i++)
		entries[i] = backlog->entries[(backlog->first + i) % backlog->size];
	free(backlog->entries);
	backlog->entries = entries;
	backlog->first = 0;
	backlog->size = size;
	return 0;
}

int
verbs_vector_of(const struct plv_poller *poller)
{
	return (int)poller->index %
	       RTE_MAX(VERBS_OF(device, poller->dev)->context->num_comp_vectors, 1);
}

int
verbs_cq_create(struct plv_cq *base)
{
	struct verbs_poller *poller = VERBS_OF(poller, base->poller);
	struct ibv_context *context = poller->channel->context;
	struct verbs_cq *cq = VERBS_OF(cq, base);
	const int err = resize_backlog(&cq->backlog, base->depth);

	if (err)
		return err;
	cq->arming.cq = base;
	cq->ibv = CALL(ibv_create_cq, context, (int)base->depth, &cq->arming, poller->channel,
		       verbs_vector_of(base->poller));
	if (!cq->ibv) {
		const int failure = verbs_check_made(base->poller->dev, NULL, "make a CQ");

		free(cq->backlog.entries);
		return failure;
	}
	base->poll = verbs_poll;
	LIST_INSERT_HEAD(&poller->cqs, cq, link);
	return 0;
}

int
verbs_cq_resize(struct plv_cq *base, uint32_t depth)
{
	struct verbs_cq *cq = VERBS_OF(cq, base);

	/* It never shrinks: its QPs have reserved their room. */
	if (depth <= base->depth)
		return 0;

	const int err =
		resize_backlog(&cq->backlog, depth)
			?: verbs_check(base->poller->dev, CALL(ibv_resize_cq, cq->ibv, (int)depth),
				       "resize a CQ");

	if (!err)
		base->depth = depth;
	return err;
}

int
verbs_cq_destroy_in_card(struct ibv_cq *ibv)
{
	const struct verbs_arming *arming = ibv->cq_context;
	const int err =
		verbs_check(arming->cq->poller->dev, CALL(ibv_destroy_cq, ibv), "destroy a CQ");

	if (!err)
		VERBS_OF(poller, arming->cq->poller)->awaited -= arming->is_awaited;
	return err;
}

int
verbs_cq_destroy(struct plv_cq *base)
{
	struct verbs_cq *cq = VERBS_OF(cq, base);
	const int err = verbs_cq_destroy_in_card(cq->ibv);

	if (err)
		return err;
	LIST_REMOVE(cq, link);
	free(cq->backlog.entries);
	return 0;
}
