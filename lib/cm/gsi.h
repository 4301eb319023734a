/* SPDX-License-Identifier: BSD-3-Clause */
/* The GSI QP as a lossy carrier of CM messages. */
#ifndef PLV_CM_GSI_H
#define PLV_CM_GSI_H

#include "cm/wire.h"
#include "verbs/hold.h"

#define GSI_RECEIVES 1024
#define GSI_SENDS 256

struct gsi_route {
	struct plv_av av;
	uint16_t pkey_index;
	uint8_t detour;	 /* of a message to send: 0, or a flow label that may take it another way */
	bool is_return;	 /* of a received message: it is ours, and has found no process there */
	bool by_sibling; /* and other processes still have that address */
};

struct gsi {
	struct plv_stand_in stand_in; /* all NULL if the device has a GSI QP of its own */
	struct plv_device *device;
	struct plv_pd *pd;
	struct plv_cq *send_cq, *recv_cq;
	struct plv_qp *qp;
	struct plv_mr *mr;
	struct gsi_buffers *buffers;
	struct plv_ah
		*ah;	  /* of the last send; it is kept, as an adapter takes a command for each */
	struct plv_av av; /* of `ah`; zeroing it has the next send ask the device again */
	struct plv_ah *old_ahs[GSI_SENDS]; /* each goes when the send in its slot completes */
	uint32_t posted, completed;
	bool failed;
	int signal; /* an eventfd: readable unless recv_cq is armed */
	int fd;	    /* readable with `signal`, and when a stand-in has work */
};

/* After a failure too, call gsi_close(). */
int gsi_open(struct gsi *gsi, struct plv_device *device, struct plv_poller *poller);
void gsi_close(struct gsi *gsi);

/* A message that finds the queue full is dropped, as the network might have done. */
int gsi_send(struct gsi *gsi, const struct gsi_route *to, const struct cm_message *message);

/* How many sends have not left yet. Call it after a round of receiving. */
uint32_t gsi_reap(struct gsi *gsi);

/* Take a datagram: 1, or 0 if there is none. If it is no CM message, message->type is 0. */
int gsi_receive(struct gsi *gsi, struct gsi_route *from, struct cm_message *message);

/* Keep `fd` unreadable until the next datagram. */
int gsi_arm(struct gsi *gsi);

#endif
