/* SPDX-License-Identifier: BSD-3-Clause */
/* A library whose destructor runs after the drop-in's, and needs the drop-in's thread. */
#include <stdio.h>

#include <rdma/rdma_cma.h>

static struct rdma_cm_id *id;

__attribute__((constructor)) static void
create_id(void)
{
	const struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr attr = { 0 };
	struct rdma_addrinfo *peer;

	if (rdma_getaddrinfo("127.0.0.1", "7471", &hints, &peer) ||
	    rdma_create_ep(&id, peer, NULL, &attr))
		perror("create_id");
}

__attribute__((destructor)) static void
connect_at_exit(void)
{
	if (id && rdma_connect(id, NULL) && id->event)
		puts(rdma_event_str(id->event->event));
}
