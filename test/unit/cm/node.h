/* SPDX-License-Identifier: BSD-3-Clause */
/* A device with a CM, and the waits that the CM's tests share. */
#ifndef PLV_TEST_CM_NODE_H
#define PLV_TEST_CM_NODE_H

#include <errno.h>

#include "base/util.h"
#include "cm/wire.h"
#include "support/outcome.h"

#define PORT 7471
#define DEADLINE_MS 30000
#define NODE_MAX_QPS 512
#define MESSAGE_SIZE 3000

#define PARAM(...) (&(struct plv_cm_param){ .size = sizeof(struct plv_cm_param), __VA_ARGS__ })

struct node {
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_mr *mr;
	struct plv_cm *cm;
	struct plv_cm_addr addr; /* with PORT */
	char addr_text[64];
	struct plv_qp *qps[NODE_MAX_QPS];
	unsigned int qp_count;
	uint8_t out[MESSAGE_SIZE], in[PLV_GRH_SIZE + MESSAGE_SIZE];
};

/* A device string that ends with a dot gets the last byte of an address. */
void node_open(struct node *node, const char *device, uint32_t mode, uint32_t flags);
/* Fails if the test has left an id open. */
void node_close(struct node *node);

/* The node destroys it. */
struct plv_qp *node_qp(struct node *node, enum plv_qp_type type);
struct plv_cm_id *node_listen(struct node *node, enum plv_cm_space space, unsigned int backlog);
struct plv_cm_id *node_connect(struct node *node, enum plv_cm_space space,
			       const struct plv_cm_addr *peer, const struct plv_cm_param *param);

void assert_event(const struct plv_cm_event *event, enum plv_cm_event_type type);
/* Take the node's next event, which must be of `type`. `other`, if any, is served meanwhile. */
struct plv_cm_event expect(struct node *node, struct node *other, enum plv_cm_event_type type);

/* Take the node's next completion. */
struct plv_wc node_completion(struct node *node, struct node *other);
void node_post_recv(struct node *node, struct plv_qp *qp);

struct plv_cm_info info_of(struct plv_cm_id *id);
struct plv_qp_attr attr_of(struct plv_qp *qp);

uint64_t deadline_from_now(void);
/* Fail at the deadline, and let other processes run until then. */
void keep_waiting(uint64_t deadline);

#endif
