/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening an shm device, and following its QPs' states. */
#include <stdio.h>
#include <sys/mman.h>

#include "soft/shm/shm.h"
#include "verbs/driver_list.h"

#define ADDRESS_ATTEMPTS 65534

static const char *const counter_names[] = {
	"direct_requests", "pulls", "ring_full", "tx_drops", "broken_links", "dead_peers", NULL,
};

/* As on a network, a peer need not be there yet. */
static bool
may_still_come(int err)
{
	return err == -EHOSTUNREACH || err == -EAGAIN;
}

static int
prepare_qp(struct soft_qp *soft, const struct plv_qp_attr *attr, uint64_t mask)
{
	struct shm_qp *qp = (struct shm_qp *)soft;

	/* An address may have passed to a new process, and a server need never have polled. */
	if (attr->state == PLV_QPS_RTR && !plv_qp_is_datagram(&soft->base))
		shm_housekeep(shm_poller_of(qp));
	if (!(mask & PLV_QP_AV) || !plv_qp_is_connected(&soft->base))
		return 0;
	if (attr->state == PLV_QPS_SQD)
		return plv_gid_equal(&attr->av.dgid, &soft->base.attr.av.dgid)
			       ? 0
			       : plv_fail(ENOTSUP, "an shm QP cannot move to another address");

	struct shm_peer *known = shm_peer_find(shm_poller_of(qp), &attr->av.dgid);

	if (known)
		shm_peer_check_alive(known);

	int err = shm_qp_resolve(qp, attr);

	if (!err || may_still_come(err))
		return 0;
	shm_qp_attach(qp, NULL, NULL);
	return err;
}

/* A send has no way to say why its destination cannot be reached, or that it lacks a descriptor. */
static int
prepare_route(struct soft_device *dev, const struct plv_av *av)
{
	struct plv_poller *poller;
	pid_t pid;
	const bool is_group = plv_gid_is_multicast(&av->dgid);
	int err = is_group ? shm_groups_open((struct shm_device *)dev)
		  : plv_gid_equal(&av->dgid, &dev->base.port.gids[0])
			  ? 0
			  : shm_find_owner(&av->dgid, &pid);

	LIST_FOREACH(poller, &dev->base.pollers, link) {
		if (err || !plv_load(&((struct shm_poller *)poller)->sends_unconnected))
			continue;
		plv_gate_lock(&poller->gate);
		err = (is_group ? shm_link_to_group : shm_link_ahead)((struct shm_poller *)poller,
								      &av->dgid);
		plv_gate_unlock(&poller->gate);
	}
	return may_still_come(err) && !is_group ? 0 : err;
}

static void
follow_qp(struct soft_qp *soft, uint64_t mask)
{
	struct shm_qp *qp = (struct shm_qp *)soft;
	const struct plv_qp *base = &soft->base;

	if (mask & PLV_QP_RQ_PSN) {
		/* A lane keeps a request for as long as nobody polls, and its PSN may come again.
		 */
		if (qp->was_connected)
			shm_void_requests(qp);
		qp->was_connected = true;
		qp->recv_psn = base->attr.rq_psn;
	}
	if (mask & PLV_QP_SQ_PSN) {
		qp->send_psn = base->attr.sq_psn;
		qp->expected_connection =
			shm_connection_id(&soft->dev->base.port.gids[0], base->num,
					  base->attr.dest_qpn, base->attr.sq_psn, base->init.type);
	}
	shm_qp_publish(qp);
}

static void
read_psns(const struct soft_qp *soft, uint32_t *rq_psn, uint32_t *sq_psn)
{
	const struct shm_qp *qp = (const struct shm_qp *)soft;

	*rq_psn = qp->recv_psn;
	*sq_psn = qp->send_psn;
}

static void
stop_qp(struct soft_qp *soft)
{
	struct shm_qp *qp = (struct shm_qp *)soft;

	if (!soft->dct) {
		shm_qp_withdraw(qp);
		shm_disown_slots(qp);
	}
	soft_timer_cancel(&qp->backoff);
	shm_qp_attach(qp, NULL, NULL);
	qp->offset = 0;
	qp->stuck_since = 0;
	qp->rnr_naks = qp->flow_flags = 0;
	qp->was_notified = false;
}

static void
mark_closed(struct soft_device *soft)
{
	plv_store_release(&((struct shm_device *)soft)->dir->closed, 1);
}

static void
release_address(struct soft_device *soft)
{
	struct shm_device *dev = (struct shm_device *)soft;

	shm_groups_close(dev);
	plv_close_withheld(dev->listener);
	if (dev->dir) {
		mark_closed(soft);
		shm_liveness_stop(&dev->liveness);
		munmap(dev->dir, sizeof(*dev->dir));
		plv_close_withheld(dev->dir_fd);
	}
	/* After `closed`, so that no peer takes this for a crash. */
	plv_close_withheld(dev->liveness_pipe.fd);
}

static const struct soft_transport transport = {
	.poller_size = sizeof(struct shm_poller),
	.qp_size = sizeof(struct shm_qp),
	.counter_names = counter_names,
	.close = release_address,
	.leave = mark_closed,
	.prepare_route = prepare_route,
	.poller_create = shm_poller_create,
	.poller_destroy = shm_poller_destroy,
	.receive = shm_receive,
	.transmit = shm_transmit,
	.post_send = shm_post_send,
	.dci_post_send = shm_dci_post_send,
	.prepare_sleep = shm_prepare_sleep,
	.wake = shm_wake,
	.qp_prepare = prepare_qp,
	.qp_changed = follow_qp,
	.qp_psns = read_psns,
	.qp_stop = stop_qp,
	.qp_collect = shm_collect_acks,
	.qp_quiesce = shm_qp_quiesce,
	.notify_ready = shm_notify_ready,
	.retarget = shm_retarget,
	.mr_publish = shm_mr_publish,
	.mr_revoke = shm_mr_revoke,
	.mr_hide = shm_mr_hide,
};

static int
open_shm(const struct plv_devargs *args, struct plv_device **opened)
{
	char text[PLV_GID_TEXT_SIZE];
	struct soft_device *soft;
	struct plv_gid gid;
	int given = plv_devargs_gid(args, "ip", &gid);
	int err = given < 0 ? given : shm_fence_init() ?: soft_device_create(&transport, sizeof(struct shm_device), &soft);

	if (err)
		return err;

	struct shm_device *dev = (struct shm_device *)soft;
	struct plv_device *base = &soft->base;

	dev->liveness_pipe.fd = -1;
	dev->member_listener = -1;
	err = given ? shm_bind_address(dev, &gid) : -EADDRINUSE;
	for (uint32_t attempt = 0; !given && err == -EADDRINUSE && attempt < ADDRESS_ATTEMPTS;
	     attempt++) {
		gid = plv_gid_loopback(attempt);
		err = shm_bind_address(dev, &gid);
	}
	if (err) {
		release_address(soft);
		soft_device_free(soft);
		return err;
	}
	soft_device_add_multicast(soft, shm_group_join, shm_group_leave);
	soft->ops.linger = shm_linger;
	base->info.protocol = PLV_PROTOCOL_SHM;
	base->port.gids[0] = gid;
	snprintf(base->info.name, sizeof(base->info.name), "shm,ip=%s", plv_gid_format(&gid, text));
	*opened = base;
	return 0;
}

static const char *const keys[] = { "ip", NULL };
PLV_DRIVER(shm, .keys = keys, .open = open_shm);
