/* SPDX-License-Identifier: BSD-3-Clause */
/* One poller with one RC QP and a buffer, on a device that the test opens. */
#ifndef TEST_ETH_NODE_H
#define TEST_ETH_NODE_H

#include <errno.h>
#include <sched.h>

#include <pollverbs.h>

#include "base/util.h"
#include "support/test.h"

#define NODE_BUFFER (256 * 1024)
#define MBUFS 1023

#define assert_ok(call)                                                                            \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			fail_msg("%s: %s", #call, plv_last_error());                               \
	} while (0)

#define assert_refused(call, code, words)                                                          \
	do {                                                                                       \
		assert_int_equal((call), -(code));                                                 \
		if (!strstr(plv_last_error(), words))                                              \
			fail_msg("\"%s\" does not say \"%s\"", plv_last_error(), words);           \
	} while (0)

#define wait_until(condition)                                                                      \
	for (uint64_t deadline_ = plv_now_ns() + 20 * PLV_SECOND; !(condition); node_rest())       \
		if (plv_now_ns() > deadline_)                                                      \
	fail_msg("waited in vain for %s", #condition)

struct node {
	struct plv_device *dev;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_qp *qp;
	struct plv_mr *mr;
	uint8_t *buffer;
};

/* Start EAL as a DPDK application would, with port 0 a ring port on the pool that is returned. */
struct rte_mempool *start_ring_port(uint16_t queues);

void node_rest(void);
void node_open(struct node *node, struct plv_device *dev, enum plv_poller_mode mode);
void node_open_with(struct node *node, struct plv_device *dev, enum plv_poller_mode mode,
		    uint32_t flags);
void node_close(struct node *node);
void node_connect(struct node *a, struct node *b);
void node_post_write(struct node *from, uint64_t addr, uint32_t key);
/* Write a fresh pattern to the other's buffer and check it, driving only these two pollers. */
void node_check_write(struct node *from, struct node *to);

uint64_t device_counter(struct plv_device *dev, const char *name);
struct plv_port_info device_port(struct plv_device *dev);

#endif
