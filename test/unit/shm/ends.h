/* SPDX-License-Identifier: BSD-3-Clause */
/* One end of an shm connection, in the test's process or in a child that it can stop or kill. */
#ifndef TEST_SHM_ENDS_H
#define TEST_SHM_ENDS_H

#include <sys/types.h>

#include "soft/shm/shm.h"
#include "support/poller.h"
#include "support/test.h"

#define BUFFER_SIZE (8u << 20)
#define DEADLINE_NS (20 * PLV_SECOND)

/* What the ends tell each other. */
struct card {
	struct plv_endpoint endpoint;
	uint64_t addr;
	uint32_t key;
};

struct end {
	struct plv_device *dev;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_qp *qp;
	uint8_t *buffer; /* from plv_mem_alloc() */
	struct plv_mr *mr;
	struct card peer;
	int socket;
	pid_t child;
};

/* In a child, a failed check ends the process with status 1. */
#define require(condition) require_at(condition, #condition, __FILE__, __LINE__)
void require_at(bool holds, const char *text, const char *file, int line);

void end_open(struct end *end, const char *device, const struct plv_poller_attr *attr);
void end_close(struct end *end);

/* Fork a child that opens `device`, connects to `end` and runs `body`. */
void start_child(struct end *end, const char *device, void (*body)(struct end *child));
void kill_child(struct end *end);
/* Returns once every thread of the child has stopped. */
void stop_child(struct end *end);
/* The same, at a moment when the child is touching our memory. */
void stop_child_in_a_copy(struct end *end);

void send_bytes(struct end *end, const void *bytes, size_t length);
void receive_bytes(struct end *end, void *bytes, size_t length);

/* Post one signalled request, from the start of our buffer to `offset` in the peer's. */
int post(struct end *end, unsigned int opcode, uint32_t length, uint64_t offset);
void post_receive(struct end *end, uint32_t length);
struct plv_wc next_completion(struct end *end);
uint64_t counter(struct end *end, const char *name);

/* Bodies for children. */
void sleep_for_ever(struct end *end);
void write_for_ever(struct end *end);

#endif
