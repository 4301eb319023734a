/* SPDX-License-Identifier: BSD-3-Clause */
/* Two connected QPs on one adapter, through the public API. Any failure fails the test. */
#ifndef PLV_TEST_ERDMA_RIG_H
#define PLV_TEST_ERDMA_RIG_H

#include <stdbool.h>

#include <pollverbs.h>

#include "support/test.h"

#define RIG_PAGE ((size_t)4096)
#define RIG_BUFFER (16 * RIG_PAGE)
#define RIG_TIMEOUT_MS 20000
#define RIG_RIGHTS (PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ)

/* Evaluate a library call, which must not fail, and yield its result. */
#define OK(call) rig_check(call, #call, __FILE__, __LINE__)
int rig_check(int result, const char *call, const char *file, int line);

struct end {
	struct plv_cq *cq;
	struct plv_qp *qp;
};

struct rig {
	struct plv_device *dev;
	struct plv_poller *poller;
	struct plv_pd *pd;
	uint8_t *buffer;
	struct plv_mr *mr; /* over the buffer, with RIG_RIGHTS */
	struct end a, b;
};

/* Everything but the ends. */
void rig_open(struct rig *rig, const char *device);
/* Make and connect both ends, each with queues of `depth` and a CQ of its own. */
void rig_pair(struct rig *rig, uint32_t depth);
void rig_close(struct rig *rig);

struct end end_create(struct rig *rig, struct plv_poller *poller, uint32_t type, uint32_t depth);
void end_destroy(struct end *end);
void ends_connect(struct plv_qp *a, struct plv_qp *b);

struct plv_sge rig_sge(const struct rig *rig, size_t offset, uint32_t length);
/* A signalled WRITE to an offset in the buffer. */
struct plv_send_wr rig_write(const struct rig *rig, const struct plv_sge *sge, size_t offset);

/* Wait for exactly `count` completions. */
void rig_reap(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count);
/* Post one request and wait for its completion. */
struct plv_wc rig_run(struct end *end, const struct plv_send_wr *wr);
uint64_t rig_counter(struct rig *rig, const char *name);
uint64_t rig_now_ms(void);

/* Address space that costs memory only where it is touched. */
uint8_t *rig_sparse(size_t length);

#endif
