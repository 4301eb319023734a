/* SPDX-License-Identifier: BSD-3-Clause */
/* The device list, contexts, and their asynchronous events. */
#include "compat/loader/takeover.h"
#include "compat/verbs/objects.h"

struct async_event {
	struct event_entry entry;
	struct ibv_async_event ibv;
};

/* Vendors' libraries recognise their own devices by private fields after the struct. */
static struct {
	struct ibv_device ibv;
	void *private_fields[16];
} the_device = { .ibv = { .node_type = IBV_NODE_CA,
			  .transport_type = IBV_TRANSPORT_IB,
			  .name = DEVICE_NAME,
			  .dev_name = VERBS_NODE_NAME,
			  .dev_path = VERBS_NODE_PATH,
			  .ibdev_path = DEVICE_PATH } };

/* Covers the lists, and an event's way from the device to its queue. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, context) contexts;
static struct adapter *served;

struct ibv_device **
ibv_get_device_list(int *count)
{
	struct ibv_device **list = calloc(2, sizeof(struct ibv_device *));

	take_over_libraries(); /* in case the program has the loader's hook for itself */
	/* DPDK's mlx5 driver must not find the device that is loading it. */
	if (list && !adapter_is_opening)
		list[0] = &the_device.ibv;
	if (count)
		*count = list && list[0];
	return list;
}

void
ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

const char *
ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

int
ibv_get_device_index(struct ibv_device *device __rte_unused)
{
	return -1; /* the kernel has none for it */
}

__be64
ibv_get_device_guid(struct ibv_device *device __rte_unused)
{
	struct adapter *adapter = adapter_get();

	if (!adapter)
		return 0;

	const __be64 guid = plv_gid_guid(&adapter->address);

	adapter_put(adapter);
	return guid;
}

/* Nothing is mapped for a card that a child's copy-on-write could take away. */
int
ibv_fork_init(void)
{
	return 0;
}

enum ibv_fork_status
ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

/* The object that an event is about, and its context; NULL for the device and its port. */
static struct member *
subject_of(const struct ibv_async_event *event, struct ibv_context **context)
{
	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
		return NULL;
	case IBV_EVENT_CQ_ERR:
		*context = event->element.cq->context;
		return &((struct cq *)event->element.cq)->member;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		*context = event->element.srq->context;
		return &((struct srq *)event->element.srq)->member;
	default:
		*context = event->element.qp->context;
		return &((struct qp *)event->element.qp)->member;
	}
}

static void
post_event(struct context *context, const struct ibv_async_event *ibv, struct member *subject)
{
	struct async_event *event = malloc(sizeof(*event));

	if (!event)
		return;
	*event = (struct async_event){ .entry.owner = subject ? &subject->events : NULL,
				       .ibv = *ibv };
	event_queue_post(&context->events, &event->entry);
}

static void
deliver(const struct plv_event *event)
{
	struct ibv_async_event ibv = { .event_type = event->type, .element.qp = event->context };
	struct ibv_context *owner = NULL;
	struct context *context;

	/* The CM's own QP and CQs are none of the program's business. */
	if (event->object && !event->context)
		return;

	struct member *subject = subject_of(&ibv, &owner);

	if (event->type == PLV_EVENT_SRQ_LIMIT_REACHED)
		((struct srq *)event->context)->attr.srq_limit = 0;
	if (!subject)
		ibv.element.port_num = PORT_NUMBER;
	LIST_FOREACH(context, &contexts, link)
		if (!subject || &context->verbs.context == owner)
			post_event(context, &ibv, subject);
}

static void
serve_events(struct service *service __rte_unused)
{
	struct plv_event event;

	GUARD_MUTEX(&lock);
	while (plv_device_next_event(served->device, &event) == 1)
		deliver(&event);
}

static void
discard_events(struct context *context, const struct unacked *owner)
{
	for (struct event_entry *entry; (entry = event_queue_recall(&context->events, owner));)
		free(entry);
}

int
ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct async_event *taken = (void *)event_queue_take(&context_of(context)->events);

	if (!taken)
		return -1;
	*event = taken->ibv;
	free(taken);
	return 0;
}

void
ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_context *context;
	struct member *subject = subject_of(event, &context);

	if (subject)
		unacked_add(&subject->events, -1);
}

void
context_add(struct ibv_context *context, struct member *member, void *object, destroy_fn *destroy)
{
	member->object = object;
	member->destroy = destroy;
	GUARD_MUTEX(&lock);
	LIST_INSERT_HEAD(&context_of(context)->members, member, link);
}

void
context_remove(struct ibv_context *context, struct member *member)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(member, link);
	pthread_mutex_unlock(&lock);
	discard_events(context_of(context), &member->events);
	unacked_await(&member->events);
	if (member->domain)
		member->domain->users--;
}

int
context_free(struct ibv_context *context, struct member *member)
{
	context_remove(context, member);
	free(member->object);
	return 0;
}

int
context_check_owner(struct ibv_context *context)
{
	if (adapter_of(context)->inherited)
		return refuse(EACCES, "this context is the parent's: open the device again");
	return 0;
}

static void
forget_parents_contexts(void)
{
	pthread_mutex_init(&lock, NULL);
	LIST_INIT(&contexts);
}

RUN_IN_FORKED_CHILD(forget_parents_contexts)

static void
enlist(struct context *context)
{
	static struct service events = { .serve = serve_events };

	GUARD_MUTEX(&lock);
	LIST_INSERT_HEAD(&contexts, context, link);
	if (!context->adapter->services[SERVICE_EVENTS]) {
		served = context->adapter;
		events.fd = plv_device_event_fd(served->device);
		adapter_serve(served, SERVICE_EVENTS, &events);
	}
}

static int
poll_cq_uncancelled(struct ibv_cq *cq, int count, struct ibv_wc *wcs)
{
	NO_CANCEL;

	return poll_cq(cq, count, wcs);
}

static int
post_send_uncancelled(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	NO_CANCEL;

	return post_send(qp, wr, bad);
}

static int
post_recv_uncancelled(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	NO_CANCEL;

	return post_recv(qp, wr, bad);
}

/* The header's inline calls give EOPNOTSUPP for each operation that is left out here. */
struct ibv_context *
ibv_open_device(struct ibv_device *device)
{
	struct adapter *adapter = adapter_get();

	if (!adapter)
		return NULL;

	struct context *context = calloc(1, sizeof(*context));
	const int err = context ? event_queue_open(&context->events) : -ENOMEM;

	if (err) {
		adapter_put(adapter);
		return abandon(context, -err);
	}
	context->adapter = adapter;
	context->verbs = (struct verbs_context){
		.sz = sizeof(struct verbs_context),
		.query_port = query_port,
		.query_device_ex = query_device_ex,
		.query_rt_values = query_rt_values,
		.alloc_td = alloc_td,
		.dealloc_td = dealloc_td,
		.alloc_parent_domain = alloc_parent_domain,
		.advise_mr = advise_mr,
		.create_cq_ex = create_cq_ex,
		.create_qp_ex = create_qp_ex,
		.context = { .device = device,
			     .ops = { .alloc_mw = alloc_mw,
				      .bind_mw = bind_mw,
				      .dealloc_mw = dealloc_mw,
				      .poll_cq = poll_cq,
				      .req_notify_cq = req_notify_cq,
				      .post_send = post_send,
				      .post_recv = post_recv,
				      .post_srq_recv = post_srq_recv },
			     .cmd_fd = -1,
			     .async_fd = context->events.fd,
			     .num_comp_vectors = 1,
			     .mutex = PTHREAD_MUTEX_INITIALIZER,
			     .abi_compat = __VERBS_ABI_IS_EXTENDED },
	};
	if (adapter->calls_kernel) {
		context->verbs.context.ops.poll_cq = poll_cq_uncancelled;
		context->verbs.context.ops.post_send = post_send_uncancelled;
		context->verbs.context.ops.post_recv = post_recv_uncancelled;
	}
	enlist(context);
	return &context->verbs.context;
}

static int
destroy_windows(struct context *context)
{
	struct member *next;

	for (struct member *member = LIST_FIRST(&context->members); member; member = next) {
		next = LIST_NEXT(member, link);
		if (member->is_window && member->destroy(member->object))
			return -1;
	}
	return 0;
}

struct ibv_context *
open_the_device(void)
{
	return ibv_open_device(&the_device.ibv);
}

int
ibv_close_device(struct ibv_context *ibv)
{
	struct context *context = context_of(ibv);
	struct member *member;

	if (context->adapter->inherited)
		return 0;
	if (destroy_windows(context))
		return -1;
	/* As the kernel does, so that no peer reaches the program's memory afterwards. */
	while ((member = LIST_FIRST(&context->members))) {
		unacked_add(&member->events, -(int64_t)UINT32_MAX);
		if (member->destroy(member->object))
			return -1;
	}
	pthread_mutex_lock(&lock);
	LIST_REMOVE(context, link);
	pthread_mutex_unlock(&lock);
	discard_events(context, NULL);
	adapter_put(context->adapter);
	event_queue_close(&context->events, context);
	return 0;
}
