/* SPDX-License-Identifier: BSD-3-Clause */
/* The lifetime of the manager and of ids, and their options. */
#include <poll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "compat/cm/id.h"

#define LINGER_NS (500 * PLV_MS)

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static struct manager *current;

/* As the kernel does at exit, so that peers hear of it. */
static void
end_connections(struct service *service)
{
	struct manager *manager = (struct manager *)service;
	struct id *id;

	pthread_mutex_lock(&manager->lock);
	LIST_FOREACH(id, &manager->ids, link)
		if (id->plv && !is_datagram(id))
			plv_cm_disconnect(id->plv);
	grace_end();
	pthread_mutex_unlock(&manager->lock);
	/* On shm, a first message is lost if its sender is gone before the peer has looked. */
	while (manager->answered_at && plv_now_ns() < manager->answered_at + LINGER_NS) {
		serve_cm(service);
		poll(NULL, 0, 1);
	}
}

void
timer_wake_by(struct manager *manager, uint64_t time)
{
	manager->timer_due = RTE_MIN(manager->timer_due ?: UINT64_MAX, time);
	timerfd_settime(manager->timer.fd, TFD_TIMER_ABSTIME,
			&(struct itimerspec){ .it_value = plv_timespec(manager->timer_due) }, NULL);
}

static void
on_timer(struct service *timer)
{
	struct manager *manager = container_of(timer, struct manager, timer);

	GUARD_MUTEX(&manager->lock);
	(void)!read(timer->fd, &(uint64_t){ 0 }, sizeof(uint64_t));
	manager->timer_due = 0;
	grace_expire();
	timewait_expire();
}

static struct manager *
start_manager(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && list[0] ? ibv_open_device(list[0]) : NULL;

	ibv_free_device_list(list);
	if (!context)
		return NULL;

	struct manager *manager = calloc(1, sizeof(*manager));
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct adapter *adapter = adapter_of(context);
	struct plv_cm *cm = NULL;
	int err = manager && pd ? passed(plv_cm_create(adapter->device, adapter->poller, &cm))
				: ENOMEM;

	if (!err) {
		*manager = (struct manager){
			.service = { plv_cm_fd(cm), serve_cm, end_connections },
			.timer = { .fd = timerfd_create(CLOCK_MONOTONIC,
							TFD_NONBLOCK | TFD_CLOEXEC),
				   .serve = on_timer },
			.adapter = adapter,
			.cm = cm,
			.context = context,
			.pd = pd,
			.lock = PTHREAD_MUTEX_INITIALIZER,
		};
		err = manager->timer.fd < 0 ? errno : 0;
	}
	if (err) {
		plv_cm_destroy(cm);
		ibv_close_device(context);
		return abandon(manager, err);
	}
	grace_start(manager);
	timewait_start();
	serve_cm(&manager->service);
	adapter_serve(adapter, SERVICE_CM_TIMER, &manager->timer);
	adapter_serve(adapter, SERVICE_CM, &manager->service);
	return manager;
}

static struct manager *
get_manager(void)
{
	NO_CANCEL;

	GUARD_MUTEX(&start_lock);
	current = current ?: start_manager();
	return current;
}

static void
forget_parents_manager(void)
{
	pthread_mutex_init(&start_lock, NULL);
	current = NULL;
}

RUN_IN_FORKED_CHILD(forget_parents_manager)

struct ibv_context **
rdma_get_devices(int *count)
{
	const struct manager *manager = get_manager();
	struct ibv_context **list = manager ? calloc(2, sizeof(struct ibv_context *)) : NULL;

	if (list)
		list[0] = manager->context;
	if (count)
		*count = list != NULL;
	return list;
}

void
rdma_free_devices(struct ibv_context **list)
{
	free(list);
}

struct id *
id_new(struct manager *manager, struct rdma_event_channel *channel, void *context,
       enum rdma_port_space space)
{
	struct id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	id->rdma.channel = channel;
	id->rdma.context = context;
	id->rdma.ps = space;
	id->rdma.qp_type = is_datagram(id) ? IBV_QPT_UD : IBV_QPT_RC;
	id->manager = manager;
	LIST_INSERT_HEAD(&manager->ids, id, link);
	return id;
}

void
orphan_ids(const struct rdma_event_channel *channel)
{
	struct id *id;

	GUARD_MUTEX(&start_lock);
	if (current) {
		pthread_mutex_lock(&current->lock);
		LIST_FOREACH(id, &current->ids, link)
			if (id->rdma.channel == channel)
				id->rdma.channel = NULL;
		pthread_mutex_unlock(&current->lock);
	}
}

int
rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **rdma, void *context,
	       enum rdma_port_space space)
{
	if (space != RDMA_PS_TCP && space != RDMA_PS_UDP)
		return minus_one_if(refuse(EOPNOTSUPP, "port space %#x is not TCP or UDP", space));

	struct manager *manager = get_manager();
	struct rdma_event_channel *own = manager && !channel ? rdma_create_event_channel() : NULL;

	if (!manager || !(channel || own))
		return -1;
	pthread_mutex_lock(&manager->lock);

	struct id *id = id_new(manager, channel ?: own, context, space);

	pthread_mutex_unlock(&manager->lock);
	if (!id) {
		rdma_destroy_event_channel(own);
		return minus_one_if(ENOMEM);
	}
	id->is_synchronous = own;
	*rdma = &id->rdma;
	return 0;
}

int
rdma_destroy_id(struct rdma_cm_id *rdma)
{
	NO_CANCEL;
	struct id *id = id_of(rdma);

	if (context_check_owner(id->manager->context))
		return -1;
	acknowledge_kept_event(id);
	release_port(id);
	dual_stack_leave(id);
	pthread_mutex_lock(&id->manager->lock);
	LIST_REMOVE(id, link);
	timewait_cancel(id);
	pthread_mutex_unlock(&id->manager->lock);
	forget_joins(id);
	discard_cm_events(id, &id->events);
	unacked_await(&id->events);
	if (id->is_synchronous)
		rdma_destroy_event_channel(rdma->channel);
	rdma_freeaddrinfo(id->resolved);
	free(id);
	return 0;
}

static int
set_flag(struct id *id, int name, bool value)
{
	const bool is_bound = id->plv || id->other_family;

	if (name == RDMA_OPTION_ID_REUSEADDR && (value ? id->is_listening : is_bound))
		return refuse(EINVAL,
			      "REUSEADDR cannot be set on a listener, or cleared once bound");
	if (name == RDMA_OPTION_ID_AFONLY &&
	    (id->is_listening || id->rdma.route.addr.dst_addr.sa_family))
		return refuse(EINVAL, "AFONLY comes before listening or resolving");
	*(name == RDMA_OPTION_ID_AFONLY ? &id->is_af_only : &id->reuses_address) = value;
	return 0;
}

static int
set_option(struct id *id, int level, int name, const void *value, size_t length)
{
	const bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;

	if (level == RDMA_OPTION_IB && name == RDMA_OPTION_IB_PATH)
		return refuse(EINVAL, "a RoCE device takes no InfiniBand path");
	if (level != RDMA_OPTION_ID || name < 0 || name > RDMA_OPTION_ID_ACK_TIMEOUT)
		return refuse(ENOSYS, "there is no option %d at level %d", name, level);
	if (!value || length != (is_byte ? 1 : sizeof(int)))
		return refuse(value ? EINVAL : EFAULT, "option %d has no value of its size", name);
	if (!is_byte)
		return set_flag(id, name, *(const int *)value);
	if (name == RDMA_OPTION_ID_TOS)
		id->traffic_class = *(const uint8_t *)value;
	else if (id->rdma.qp_type == IBV_QPT_RC)
		id->ack_timeout = *(const uint8_t *)value & PLV_MAX_ACK_TIMEOUT;
	else
		return refuse(EINVAL, "only an RC id has an ACK timeout");
	return 0;
}

int
rdma_set_option(struct rdma_cm_id *rdma, int level, int name, void *value, size_t length)
{
	GUARD_MUTEX(&id_of(rdma)->manager->lock);
	return minus_one_if(set_option(id_of(rdma), level, name, value, length));
}
