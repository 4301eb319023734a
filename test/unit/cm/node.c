/* SPDX-License-Identifier: BSD-3-Clause */
#include "node.h"

#include <stdio.h>
#include <unistd.h>

/*
 * Other tests take and free loopback addresses meanwhile. To a device without an address of its
 * own, 127.0.0.1 means any listener of this host, so no node has that one by chance.
 */
static struct plv_device *
open_device(const char *name, struct plv_port_info *port)
{
	struct plv_device *device, *first = NULL;
	char ip[PLV_GID_TEXT_SIZE];

	for (;; first = device) {
		ok(plv_device_open(name, &device) ?: plv_port_query(device, port));
		ok(plv_device_close(first));
		if (first || strstr(name, "ip=") ||
		    strcmp(plv_gid_format(&port->gids[0], ip), "127.0.0.1") != 0)
			return device;
	}
}

void
node_open(struct node *node, const char *device, uint32_t mode, uint32_t flags)
{
	struct plv_poller_attr attr = { .size = sizeof(attr), .mode = mode, .flags = flags };
	struct plv_cq_attr cq = { .size = sizeof(cq), .depth = 4 * NODE_MAX_QPS };
	struct plv_port_info port = { .size = sizeof(port) };
	static unsigned int opened;
	char ip[PLV_GID_TEXT_SIZE], name[256];

	snprintf(name, sizeof(name), "%s%.0u", device,
		 device[strlen(device) - 1] == '.' ? 1 + opened++ % 250 : 0);
	memset(node, 0, sizeof(*node));
	node->device = open_device(name, &port);
	ok(plv_poller_create(node->device, &attr, &node->poller));
	ok(plv_pd_create(node->device, &node->pd));
	ok(plv_cq_create(node->poller, &cq, &node->cq));
	ok(plv_mr_reg(node->pd, node, sizeof(*node),
		      PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_READ, &node->mr));
	ok(plv_cm_create(node->device, node->poller, &node->cm));
	node->addr = (struct plv_cm_addr){ port.gids[0], PORT };
	snprintf(node->addr_text, sizeof(node->addr_text), "[%s]:%d",
		 plv_gid_format(&port.gids[0], ip), PORT);
}

void
node_close(struct node *node)
{
	ok(plv_cm_destroy(node->cm));
	while (node->qp_count)
		ok(plv_qp_destroy(node->qps[--node->qp_count]));
	ok(plv_mr_dereg(node->mr));
	ok(plv_cq_destroy(node->cq));
	ok(plv_pd_destroy(node->pd));
	ok(plv_poller_destroy(node->poller));
	ok(plv_device_close(node->device));
}

struct plv_qp *
node_qp(struct node *node, enum plv_qp_type type)
{
	struct plv_qp_init init = { .size = sizeof(init),
				    .type = type,
				    .send_cq = node->cq,
				    .flags = PLV_QP_F_SIGNAL_ALL,
				    .max_send_wr = 2,
				    .max_recv_wr = 2 };

	assert_true(node->qp_count < NODE_MAX_QPS);
	ok(plv_qp_create(node->pd, &init, &node->qps[node->qp_count]));
	return node->qps[node->qp_count++];
}

struct plv_cm_id *
node_listen(struct node *node, enum plv_cm_space space, unsigned int backlog)
{
	struct plv_cm_id *id;

	ok(plv_cm_bind(node->cm, space, &(struct plv_cm_addr){ .port = PORT }, &id));
	ok(plv_cm_listen(id, backlog));
	return id;
}

struct plv_cm_id *
node_connect(struct node *node, enum plv_cm_space space, const struct plv_cm_addr *peer,
	     const struct plv_cm_param *param)
{
	struct plv_cm_id *id;

	ok(plv_cm_bind(node->cm, space, NULL, &id));
	ok(plv_cm_connect(id, peer, param));
	return id;
}

uint64_t
deadline_from_now(void)
{
	return plv_now_ns() + DEADLINE_MS * PLV_MS;
}

void
keep_waiting(uint64_t deadline)
{
	assert_true(plv_now_ns() < deadline);
	usleep(50);
}

void
assert_event(const struct plv_cm_event *event, enum plv_cm_event_type type)
{
	if (event->type != type)
		fail_msg("event %u, not %u: %s", event->type, type, plv_last_error());
}

struct plv_cm_event
expect(struct node *node, struct node *other, enum plv_cm_event_type type)
{
	struct plv_cm_event event;
	int taken;

	for (uint64_t deadline = deadline_from_now();
	     !(taken = plv_cm_next_event(node->cm, &event)); keep_waiting(deadline))
		if (other)
			ok(plv_cm_arm(other->cm));
	ok(taken);
	assert_event(&event, type);
	return event;
}

struct plv_wc
node_completion(struct node *node, struct node *other)
{
	struct plv_wc wc;

	for (uint64_t deadline = deadline_from_now(); plv_cq_poll(node->cq, &wc, 1) != 1;
	     keep_waiting(deadline))
		if (other)
			plv_poller_progress(other->poller);
	return wc;
}

void
node_post_recv(struct node *node, struct plv_qp *qp)
{
	struct plv_sge sge = { (uintptr_t)node->in, sizeof(node->in), plv_mr_lkey(node->mr) };

	assert_int_equal(
		plv_post_recv(qp, &(struct plv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, 1), 1);
}

struct plv_cm_info
info_of(struct plv_cm_id *id)
{
	struct plv_cm_info info = { .size = sizeof(info) };

	ok(plv_cm_query(id, &info));
	return info;
}

struct plv_qp_attr
attr_of(struct plv_qp *qp)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	ok(plv_qp_query(qp, &attr, NULL));
	return attr;
}
