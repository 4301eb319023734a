/* SPDX-License-Identifier: BSD-3-Clause */
/* What the kernel reports by descriptor: CQs that have fired, and asynchronous events. */
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "queues.h"
#include "verbs/failure.h"

static void
report_cq_error(struct plv_cq *cq)
{
	struct plv_device *dev = cq->poller->dev;

	if (VERBS_OF(device, dev)->is_direct)
		plv_store(&CX_OF(cq, cq)->is_broken, true);
	plv_raise_event(dev, PLV_EVENT_CQ_ERR, cq, 0);
}

static void
report(struct plv_device *dev, const struct ibv_async_event *event)
{
	/* The numbers are the standard's in both. */
	const enum plv_event_type type = (enum plv_event_type)event->event_type;

	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_COMM_EST:
		plv_qp_pass_on(event->element.qp->qp_context, type);
		break;
	case IBV_EVENT_CQ_ERR:
		report_cq_error(((struct verbs_arming *)event->element.cq->cq_context)->cq);
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		plv_raise_event(dev, type, event->element.srq->srq_context, 0);
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
		if (event->element.port_num == VERBS_OF(device, dev)->port)
			plv_raise_event(dev, type, NULL, 0);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		/* That of a card which has been removed stays ready for good. */
		epoll_ctl(dev->event_fd, EPOLL_CTL_DEL, VERBS_OF(device, dev)->context->async_fd,
			  NULL);
		plv_device_die(dev, EIO, 0);
		break;
	default:
		break;
	}
}

/* On any thread: libibverbs destroys no object until its events have been acknowledged. */
void
verbs_collect_events(struct plv_device *base)
{
	struct ibv_async_event event;

	while (CALL(ibv_get_async_event, VERBS_OF(device, base)->context, &event) == 0) {
		report(base, &event);
		CALL(ibv_ack_async_event, &event);
	}
}

void
verbs_note_arming(struct verbs_arming *arming)
{
	VERBS_OF(poller, arming->cq->poller)->awaited += !arming->is_awaited;
	arming->is_awaited = arming->is_armed = true;
}

static int
request_event(struct verbs_cq *cq)
{
	const int err = ibv_req_notify_cq(cq->ibv, cq->is_solicited);

	if (!err)
		verbs_note_arming(&cq->arming);
	return err;
}

/*
 * A card writes a completion before it reports it, so its event may be for one that was taken
 * before the arming. That may have used the arming up, so the card is asked again.
 */
static bool
passes_over_stale_event(struct plv_cq *base)
{
	if (VERBS_OF(device, base->poller->dev)->is_direct)
		return false;

	struct verbs_cq *cq = VERBS_OF(cq, base);

	return !verbs_may_have_news(cq) && !request_event(cq) && !verbs_may_have_news(cq);
}

static int
fire_cqs(struct verbs_poller *poller)
{
	struct ibv_cq *fired;
	void *context;
	int count = 0;

	for (; CALL(ibv_get_cq_event, poller->channel, &fired, &context) == 0; count++) {
		struct verbs_arming *arming = context;
		const bool was_armed = arming->is_armed;

		CALL(ibv_ack_cq_events, fired, 1);
		poller->awaited -= arming->is_awaited;
		arming->is_awaited = arming->is_armed = false;
		arming->events++;
		if (was_armed && !passes_over_stale_event(arming->cq)) {
			arming->is_armed = false;
			plv_cq_fire(arming->cq);
		}
	}
	return count;
}

static int
on_timer(struct verbs_poller *poller)
{
	struct verbs_cq *cq;
	uint64_t expirations;

	if (read(poller->timer, &expirations, sizeof(expirations)) < 0)
		return 0;
	plv_store(&poller->timer_runs, false);
	LIST_FOREACH(cq, &poller->cqs, link) {
		verbs_fire_if_flushed(cq);
		GUARD_MUTEX(&poller->lock);
		/* Its QP failed after the timer had started. */
		if (cq->arming.is_armed && !LIST_EMPTY(&cq->backlog.flushing))
			verbs_await_flush(LIST_FIRST(&cq->backlog.flushing));
	}
	return 1;
}

static int
serve_descriptors(struct verbs_poller *poller)
{
	NO_CANCEL;
	struct epoll_event ready[3];
	const int count = epoll_wait(poller->base.engine_fd, ready, RTE_DIM(ready), 0);

	for (int i = 0; i < count; i++) {
		if ((int)ready[i].data.u64 == poller->channel->fd)
			fire_cqs(poller);
		else if ((int)ready[i].data.u64 == poller->timer)
			on_timer(poller);
		else
			verbs_collect_events(poller->base.dev);
	}
	return RTE_MAX(count, 0);
}

/* The card works by itself, so this enters the kernel only while a CQ is armed. */
int
verbs_progress(struct plv_poller *base)
{
	struct verbs_poller *poller = VERBS_OF(poller, base);

	return poller->awaited ? serve_descriptors(poller) : 0;
}

bool
verbs_prepare_sleep(struct plv_poller *base)
{
	struct verbs_poller *poller = VERBS_OF(poller, base);

	return poller->awaited || !serve_descriptors(poller);
}

static bool
fires_at_once(struct verbs_cq *cq, uint32_t flags, uint32_t known)
{
	if (flags & PLV_ARM_SOLICITED || verbs_fill_backlog(cq, known + 1) <= known)
		return false;
	cq->arming.is_armed = false;
	plv_cq_fire(&cq->base);
	return true;
}

int
verbs_cq_arm(struct plv_cq *base, uint32_t flags)
{
	struct verbs_poller *poller = VERBS_OF(poller, base->poller);
	struct verbs_cq *cq = VERBS_OF(cq, base);

	/* An event that is left from an arming which has fired already must not pass for new. */
	if (cq->arming.is_awaited && !cq->arming.is_armed)
		fire_cqs(poller);

	const uint32_t known = flags & PLV_ARM_PAST_OLDEST && verbs_fill_backlog(cq, 1);

	if (fires_at_once(cq, flags, known))
		return 0;
	cq->has_news &= cq->arming.is_armed;
	/* A second arming does not narrow the first. */
	cq->is_solicited = flags & PLV_ARM_SOLICITED && (!cq->arming.is_armed || cq->is_solicited);

	const int err = verbs_check(base->poller->dev, request_event(cq), "arm a CQ");

	if (err)
		return err;
	/* The card reports only the completions that come from now on. */
	if (fires_at_once(cq, flags, known) || !plv_load(&cq->backlog.needs_care))
		return 0;
	GUARD_MUTEX(&poller->lock);
	if (!LIST_EMPTY(&cq->backlog.flushing))
		verbs_await_flush(LIST_FIRST(&cq->backlog.flushing));
	return 0;
}

void
verbs_poller_destroy(struct plv_poller *base)
{
	struct verbs_poller *poller = VERBS_OF(poller, base);

	close(base->engine_fd);
	close(poller->timer);
	if (poller->channel)
		CALL(ibv_destroy_comp_channel, poller->channel);
	pthread_mutex_destroy(&poller->lock);
}

static int
make_descriptors(struct verbs_poller *poller, struct ibv_context *context)
{
	struct plv_poller *base = &poller->base;

	base->engine_fd = epoll_create1(EPOLL_CLOEXEC);
	poller->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (base->engine_fd < 0 || poller->timer < 0)
		return plv_fail_errno("cannot make the poller's descriptors");
	poller->channel = CALL(ibv_create_comp_channel, context);
	if (!poller->channel)
		return verbs_check_made(base->dev, NULL, "make a completion channel");
	return verbs_stop_blocking(poller->channel->fd)
		       ?: plv_watch(base->engine_fd, poller->channel->fd)
		       ?: plv_watch(base->engine_fd, poller->timer)
		       ?: plv_watch(base->engine_fd, context->async_fd);
}

int
verbs_poller_create(struct plv_poller *base)
{
	struct verbs_poller *poller = VERBS_OF(poller, base);

	pthread_mutex_init(&poller->lock, NULL);

	const int err = make_descriptors(poller, VERBS_OF(device, base->dev)->context);

	if (err)
		verbs_poller_destroy(base);
	return err;
}
