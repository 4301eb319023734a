/* SPDX-License-Identifier: BSD-3-Clause */
/* Completion queues and completion channels. */
#include "compat/verbs/objects.h"

/* Programs size a CQ for what they signal, but a card reserves room for every request. */
#define RESERVING_FACTOR 4u
#define RESERVING_MINIMUM 16384u

#define TIMESTAMPS                                                                                 \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)

/* RoCE has no service level, so in its place mlx5 reports which header a datagram came with. */
#define ROCE_V2_IPV6 1
#define ROCE_V2_IPV4 2

struct channel {
	struct ibv_comp_channel ibv;
	struct event_queue queue;
	_Atomic int users;
};

struct ibv_comp_channel *
ibv_create_comp_channel(struct ibv_context *context)
{
	struct channel *channel =
		event_queue_new_holder(sizeof(*channel), offsetof(struct channel, queue));

	if (!channel)
		return NULL;
	channel->ibv = (struct ibv_comp_channel){ .context = context, .fd = channel->queue.fd };
	return &channel->ibv;
}

int
ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	struct channel *channel = (struct channel *)ibv;

	if (channel->users)
		return refuse(EBUSY, "%d CQs still use the channel", channel->users);
	event_queue_close(&channel->queue, channel);
	return 0;
}

static struct channel *
channel_of(const struct cq *cq)
{
	return (struct channel *)cq->ibv.channel;
}

static void
fire(void *context)
{
	struct cq *cq = context;

	plv_store(&cq->has_fired, true);
	if (channel_of(cq))
		event_queue_post(&channel_of(cq)->queue, &cq->firing);
}

/*
 * Programs take an event, arm again and only then poll. A card gives no second event for the
 * completion that it has just announced, and perftest's latency tests fail if one comes.
 */
int
req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	NO_CANCEL;
	struct cq *cq = (struct cq *)ibv;
	const int unpolled = plv_load(&cq->unpolled);
	const bool oldest_is_known = unpolled > 1 || (unpolled && plv_load(&cq->has_fired));
	const uint32_t flags = (solicited_only ? PLV_ARM_SOLICITED : 0) |
			       (oldest_is_known ? PLV_ARM_PAST_OLDEST : 0);

	plv_store(&cq->has_fired, false);
	plv_store(&cq->unpolled, 1 + oldest_is_known);
	/* Arming hands the work to the library's thread, for an event that would go nowhere. */
	return ibv->channel ? passed(plv_cq_arm(cq->plv, flags)) : 0;
}

int
ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
	struct event_entry *entry = event_queue_take(&((struct channel *)channel)->queue);

	if (!entry)
		return -1;
	*cq = &container_of(entry, struct cq, firing)->ibv;
	*cq_context = (*cq)->cq_context;
	return 0;
}

void
ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	unacked_add(&((struct cq *)cq)->firings, -(int64_t)count);
}

int
ibv_destroy_cq(struct ibv_cq *ibv)
{
	struct cq *cq = (struct cq *)ibv;
	struct channel *channel = channel_of(cq);
	int err = context_check_owner(cq->ibv.context) ?: passed(plv_cq_destroy(cq->plv));

	if (err)
		return err;
	if (channel) {
		event_queue_recall(&channel->queue, &cq->firings);
		unacked_await(&cq->firings);
		channel->ibv.refcnt = --channel->users;
	}
	return context_free(ibv->context, &cq->member);
}

static int
destroy_forgotten_cq(void *cq)
{
	ibv_ack_cq_events(cq, UINT32_MAX);
	return ibv_destroy_cq(cq);
}

static int
check_depth(const struct adapter *adapter, uint32_t depth)
{
	if (!depth || depth > adapter->info.max_cq_depth)
		return refuse(EINVAL, "a CQ's depth must be from 1 to %u, not %d",
			      adapter->info.max_cq_depth, (int)depth);
	return 0;
}

static uint32_t
generous_depth(const struct adapter *adapter, uint32_t depth)
{
	const uint32_t reserving = RTE_MAX(depth * RESERVING_FACTOR, RESERVING_MINIMUM);

	/* Cards round depth + 1 up, and programs have come to lean on the slack. */
	return RTE_MIN(adapter_can(adapter, PLV_CAP_CQ_OVERFLOW) ? depth + 1 : reserving,
		       adapter->info.max_cq_depth);
}

static uint32_t
flags_of(const struct ibv_cq_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
}

static int
check_attr(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr)
{
	if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return refuse(EINVAL, "there is no completion vector %u", attr->comp_vector);
	if (attr->comp_mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) ||
	    flags_of(attr) & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED ||
	    attr->wc_flags & ~(IBV_WC_STANDARD_FLAGS | TIMESTAMPS))
		return refuse(EOPNOTSUPP,
			      "a CQ has only the standard fields and options, and timestamps");
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    (!attr->parent_domain || attr->parent_domain->context != context))
		return refuse(EINVAL, "the CQ's parent domain is missing, or of another context");
	return context_check_owner(context) ?: check_depth(adapter_of(context), attr->cqe);
}

struct ibv_cq_ex *
create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	struct adapter *adapter = adapter_of(context);
	struct cq *cq = check_attr(context, attr) ? NULL : plv_zalloc(sizeof(*cq));

	if (!cq)
		return NULL;

	struct ibv_pd *domain =
		attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD ? attr->parent_domain : NULL;

	cq->poller = adapter->poller;
	cq->attr = (struct plv_cq_attr){
		.size = sizeof(cq->attr),
		.depth = generous_depth(adapter, attr->cqe),
		.context = cq,
		.on_fire = fire,
		.allocator = allocator_of(domain),
		.flags = (attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP ? PLV_CQ_F_TIMESTAMP
									       : 0) |
			 (attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
				  ? PLV_CQ_F_WALL_CLOCK
				  : 0),
	};

	int err = passed(plv_cq_create(cq->poller, &cq->attr, &cq->plv));

	if (err)
		return abandon(cq, err);
	cq->ibv = (struct ibv_cq){ .context = context,
				   .channel = attr->channel,
				   .cq_context = attr->cq_context,
				   .cqe = (int)attr->cqe,
				   .mutex = PTHREAD_MUTEX_INITIALIZER };
	cq->adapter = adapter;
	cq->packet_type = plv_gid_is_ipv4(&adapter->address) ? ROCE_V2_IPV4 : ROCE_V2_IPV6;
	cq->firing.owner = &cq->firings;
	cq_extend(cq, td_of(domain) || flags_of(attr) & IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
	member_use_domain(&cq->member, domain);
	if (attr->channel)
		attr->channel->refcnt = ++channel_of(cq)->users;
	context_add(context, &cq->member, cq, destroy_forgotten_cq);
	return &cq->ex;
}

struct ibv_cq *
ibv_create_cq(struct ibv_context *context, int depth, void *cq_context,
	      struct ibv_comp_channel *channel, int vector)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = depth, .cq_context = cq_context, .channel = channel, .comp_vector = vector
	};

	return (struct ibv_cq *)create_cq_ex(context, &attr);
}

int
ibv_resize_cq(struct ibv_cq *ibv, int depth)
{
	struct cq *cq = (struct cq *)ibv;
	int err = context_check_owner(ibv->context) ?: check_depth(cq->adapter, depth);

	err = err ?: passed(plv_cq_resize(cq->plv, depth));
	if (err == EOPNOTSUPP && (uint32_t)depth <= plv_cq_depth(cq->plv))
		err = 0;
	if (!err)
		ibv->cqe = depth;
	return err;
}
