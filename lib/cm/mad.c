/* SPDX-License-Identifier: BSD-3-Clause */
/* The protocol of InfiniBand and RoCE: management datagrams on the device's GSI QP. */
#include "cm/internal.h"

static int
open_gsi(struct plv_cm *cm)
{
	const int err = gsi_open(&cm->gsi, cm->dev, cm->poller);

	cm->signal = cm->gsi.signal;
	cm->work_fd = cm->gsi.fd;
	return err;
}

static void
close_gsi(struct plv_cm *cm)
{
	gsi_close(&cm->gsi);
}

static int
receive(struct plv_cm *cm)
{
	struct cm_message message;
	struct gsi_route from = { 0 };
	int got = 1;

	for (int budget = GSI_RECEIVES; budget && got == 1; budget--) {
		got = gsi_receive(&cm->gsi, &from, &message);
		if (got == 1 && message.type && from.is_return)
			cm_on_returned(cm, &from, &message);
		else if (got == 1 && message.type)
			cm_receive(cm, &from, &message);
		else if (got == 1)
			cm->counters[CM_MALFORMED] += !from.is_return;
	}
	return RTE_MIN(got, 0);
}

static int
arm(struct plv_cm *cm)
{
	return gsi_arm(&cm->gsi);
}

static uint32_t
reap(struct plv_cm *cm)
{
	return gsi_reap(&cm->gsi);
}

static int
connect_id(struct plv_cm_id *id, const struct plv_cm_param *param)
{
	return cm_send_request(id, param->private_data, param->private_data_len);
}

static int
accept_id(struct plv_cm_id *id, const struct plv_cm_param *param)
{
	cm_send_reply(id, param->private_data, param->private_data_len);
	return 0;
}

/* The peer may repeat a request, and has yet to confirm a disconnection. */
static bool
release(struct plv_cm_id *id)
{
	return id->passive || id->state == CM_DREQ_SENT || id->sent.type == CM_REJ;
}

const struct cm_protocol cm_mad_protocol = {
	.open = open_gsi,
	.close = close_gsi,
	.receive = receive,
	.arm = arm,
	.reap = reap,
	.connect = connect_id,
	.accept = accept_id,
	.reject = cm_send_rejection,
	.confirm = cm_send_rtu,
	.disconnect = cm_send_dreq,
	.release = release,
};
