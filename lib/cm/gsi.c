/* SPDX-License-Identifier: BSD-3-Clause */
#include "cm/gsi.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"

#define GSI_QP_NUM 1
#define GSI_QKEY 0x80010000u

struct gsi_buffers {
	uint8_t out[GSI_SENDS][CM_MAD_SIZE];
	uint8_t in[GSI_RECEIVES][PLV_GRH_SIZE + CM_MAD_SIZE];
};

static void
signal_datagram(void *context)
{
	const struct gsi *gsi = context;

	eventfd_write(gsi->signal, 1);
}

static int
post_receive(struct gsi *gsi, uint64_t slot)
{
	struct plv_sge sge = { (uintptr_t)gsi->buffers->in[slot], sizeof(gsi->buffers->in[slot]),
			       plv_mr_lkey(gsi->mr) };
	struct plv_recv_wr wr = { .wr_id = slot, .sg_list = &sge, .num_sge = 1 };

	return RTE_MIN(plv_post_recv(gsi->qp, &wr, 1), 0);
}

static void
retire_send(struct gsi *gsi)
{
	struct plv_ah **ah = &gsi->old_ahs[gsi->completed++ % GSI_SENDS];

	plv_ah_destroy(*ah);
	*ah = NULL;
}

static void
stop_qp(struct gsi *gsi)
{
	if (gsi->qp)
		plv_qp_hold(gsi->qp, -1);
	plv_qp_destroy(gsi->qp);
	gsi->qp = NULL;
	while (gsi->completed != gsi->posted)
		retire_send(gsi);
}

static int
start_qp(struct gsi *gsi)
{
	struct plv_qp_init init = {
		.size = sizeof(init),
		.type = PLV_QPT_GSI,
		.send_cq = gsi->send_cq,
		.recv_cq = gsi->recv_cq,
		.flags = PLV_QP_F_SIGNAL_ALL,
		.max_send_wr = GSI_SENDS,
		.max_recv_wr = GSI_RECEIVES,
	};
	int err = plv_qp_create(gsi->pd, &init, &gsi->qp);

	if (!err) {
		plv_qp_hold(gsi->qp, 1);
		err = plv_qp_connect(gsi->qp, NULL);
	}
	for (uint64_t slot = 0; !err && slot < GSI_RECEIVES; slot++)
		err = post_receive(gsi, slot);
	gsi->failed = err != 0;
	return err;
}

/* No thread runs a stand-in. So each use leaves it ready to wake whoever sleeps on `fd`. */
static void
rest(struct gsi *gsi)
{
	if (gsi->stand_in.poller && plv_poller_arm(gsi->stand_in.poller) == PLV_READY_WORK)
		eventfd_write(gsi->signal, 1);
}

/* The poller's descriptor is an epoll set. Another around it could nest too deeply for Linux. */
static int
use_stand_in(struct gsi *gsi)
{
	gsi->device = gsi->stand_in.device;
	gsi->fd = plv_poller_fd(gsi->stand_in.poller);
	if (epoll_ctl(gsi->fd, EPOLL_CTL_ADD, gsi->signal,
		      &(struct epoll_event){ .events = EPOLLIN }) < 0)
		return plv_fail_errno("cannot watch the CM's descriptors");
	return 0;
}

/* Before the CQs are made, as they give the poller a thread that it keeps. */
static int
require_gsi(struct plv_device *device)
{
	struct plv_device_info info = { .size = sizeof(info) };
	const int err = plv_device_query(device, &info);

	if (err || info.capabilities & PLV_CAP_GSI)
		return err;
	return plv_fail(ENOTSUP, "%s has no connection manager, as it lacks the GSI QP", info.name);
}

int
gsi_open(struct gsi *gsi, struct plv_device *device, struct plv_poller *poller)
{
	struct plv_cq_attr sends = { .size = sizeof(sends), .depth = GSI_SENDS };
	struct plv_cq_attr receives = { .size = sizeof(receives),
					.depth = GSI_RECEIVES,
					.context = gsi,
					.on_fire = signal_datagram };

	*gsi = (struct gsi){ .device = device, .signal = eventfd(1, EFD_NONBLOCK | EFD_CLOEXEC) };
	if (gsi->signal < 0)
		return plv_fail_errno("cannot make the CM's descriptors");
	gsi->buffers = plv_zalloc(sizeof(*gsi->buffers));
	if (!gsi->buffers)
		return plv_fail(ENOMEM, "out of memory");

	int err = plv_stand_in_open(poller, &gsi->stand_in);

	gsi->fd = gsi->signal;
	if (gsi->stand_in.poller) {
		poller = gsi->stand_in.poller;
		err = use_stand_in(gsi);
	}

	typeof(plv_cq_create) *create_cq =
		plv_poller_allows_threads(poller) ? plv_cq_create_detached : plv_cq_create;

	err = err ?: require_gsi(gsi->device);
	err = err ?: plv_pd_create(gsi->device, &gsi->pd);
	err = err ?: create_cq(poller, &sends, &gsi->send_cq);
	err = err ?: create_cq(poller, &receives, &gsi->recv_cq);
	if (!err)
		err = plv_mr_reg(gsi->pd, gsi->buffers, sizeof(*gsi->buffers),
				 PLV_ACCESS_LOCAL_WRITE, &gsi->mr);
	return err ?: start_qp(gsi);
}

void
gsi_close(struct gsi *gsi)
{
	stop_qp(gsi);
	plv_ah_destroy(gsi->ah);
	plv_mr_dereg(gsi->mr);
	plv_cq_destroy(gsi->recv_cq);
	plv_cq_destroy(gsi->send_cq);
	plv_pd_destroy(gsi->pd);
	plv_stand_in_close(&gsi->stand_in);
	free(gsi->buffers);
	close(gsi->signal);
}

static uint32_t
retire_sends(struct gsi *gsi)
{
	struct plv_wc wc;

	while (gsi->completed != gsi->posted && plv_cq_poll(gsi->send_cq, &wc, 1) == 1)
		retire_send(gsi);
	return gsi->posted - gsi->completed;
}

uint32_t
gsi_reap(struct gsi *gsi)
{
	const uint32_t pending = retire_sends(gsi);

	rest(gsi);
	return pending;
}

static int
set_destination(struct gsi *gsi, const struct gsi_route *to)
{
	struct plv_av av = to->av;
	struct plv_ah **last = &gsi->old_ahs[(gsi->posted - 1) % GSI_SENDS];

	av.flow_label = to->detour;
	if (gsi->ah && memcmp(&av, &gsi->av, sizeof(av)) == 0)
		return 0;
	/* If the last send has left an AH behind already, none has used this one. */
	if (gsi->posted == gsi->completed || *last)
		plv_ah_destroy(gsi->ah);
	else
		*last = gsi->ah;
	gsi->ah = NULL;
	gsi->av = av;
	return plv_ah_create(gsi->pd, &av, &gsi->ah);
}

static int
post_message(struct gsi *gsi, const struct gsi_route *to, const struct cm_message *message)
{
	if (gsi->failed || retire_sends(gsi) == GSI_SENDS)
		return 0;

	uint32_t slot = gsi->posted % GSI_SENDS;
	int err = set_destination(gsi, to);

	if (err)
		return err;
	cm_encode(message, gsi->buffers->out[slot]);

	struct plv_sge sge = { (uintptr_t)gsi->buffers->out[slot], CM_MAD_SIZE,
			       plv_mr_lkey(gsi->mr) };
	struct plv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = PLV_WR_SEND,
		.ah = gsi->ah,
		.remote_qpn = GSI_QP_NUM,
		.remote_qkey = GSI_QKEY,
		.pkey_index = to->pkey_index,
	};
	int posted = plv_post_send(gsi->qp, &wr, 1);

	if (posted == 1)
		gsi->posted++;
	return RTE_MIN(posted, 0);
}

int
gsi_send(struct gsi *gsi, const struct gsi_route *to, const struct cm_message *message)
{
	const int err = post_message(gsi, to, message);

	rest(gsi);
	return err;
}

int
gsi_receive(struct gsi *gsi, struct gsi_route *from, struct cm_message *message)
{
	struct plv_wc wc;
	int polled = gsi->failed ? 0 : plv_cq_poll(gsi->recv_cq, &wc, 1);

	/* Any error flushes the receives. One bad datagram must not end all connecting. */
	if (gsi->failed || (polled == 1 && wc.status != PLV_WC_SUCCESS)) {
		stop_qp(gsi);
		return start_qp(gsi);
	}
	if (polled != 1)
		return polled;

	const uint8_t *grh = gsi->buffers->in[wc.wr_id];

	from->pkey_index = wc.pkey_index;
	if (wc.src_qp != GSI_QP_NUM || !(wc.flags & PLV_WC_GRH) ||
	    !cm_decode(grh + PLV_GRH_SIZE, wc.byte_len - PLV_GRH_SIZE, message) ||
	    plv_av_from_grh(gsi->device, grh, &from->av) < 0)
		message->type = 0;
	from->av.sl = wc.sl;
	from->is_return = wc.flags & PLV_WC_RETURNED;
	from->by_sibling = wc.flags & PLV_WC_RETURNED_BY_SIBLING;
	return post_receive(gsi, wc.wr_id) ?: 1;
}

int
gsi_arm(struct gsi *gsi)
{
	if (eventfd_read(gsi->signal, &(eventfd_t){ 0 }) != 0)
		return 0;

	const int err = plv_cq_arm(gsi->recv_cq, 0);

	rest(gsi);
	return err;
}
