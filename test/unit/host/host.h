/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A program that uses the library, and its peer. Each test is a process of its own,
 * as EAL and resource limits cannot be undone, and a failed check ends that process.
 */
#ifndef TEST_HOST_HOST_H
#define TEST_HOST_HOST_H

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include <pollverbs.h>

#include "base/util.h"

#define BUFFER_BYTES (64 * 1024)
#define ALL_RIGHTS (PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ)
#define DEADLINE_MS 20000
#define SKIPPED 77 /* an exit status */

/* Printed with a failure: what the test was doing. */
extern char situation[128];

_Noreturn void give_up(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#define require_that(condition, ...)                                                               \
	((condition) ? (void)0 : give_up(__FILE__, __LINE__, __VA_ARGS__))
#define require(condition) require_that(condition, "%s", #condition)
#define require_ok(call) require_that((call) >= 0, "%s: %s", #call, plv_last_error())
#define await(condition)                                                                           \
	for (uint64_t end_ = plv_now_ns() + DEADLINE_MS * PLV_MS; !(condition); usleep(20))        \
	require_that(plv_now_ns() < end_, "waited in vain for %s", #condition)

struct host_test {
	const char *name;
	void (*run)(void);
	const char *only_on; /* a device string, or NULL for all */
};

/* clang-format off */
#define HOST_TEST(function, only_on) { #function, function, only_on }
/* clang-format on */

/* The main() of a test program: PROGRAM DEVICE [PATTERN]. "eth" stands for a memif pair. */
int host_main(int argc, char **argv, const struct host_test *tests, size_t count);
_Noreturn void skip_test(const char *reason);

/* The device strings of the test and of its peer. */
extern char our_device[256], their_device[256];
void name_devices(void); /* after this process */
bool is_eth(void);

void check_other_threads_block_signals(void);

struct end {
	struct plv_device *dev;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_qp *qp;
	struct plv_mr *mr;
	uint8_t *buffer; /* BUFFER_BYTES from plv_mem_alloc() */
	uint32_t mode;
	pthread_t engine; /* of PLV_POLLER_EXTERNAL */
	_Atomic bool stopping;
};

/* After a failure, end_close() still releases what was made. */
int end_open(struct end *end, const char *device, uint32_t mode);
void end_close(struct end *end);
bool end_has(const struct end *end, uint64_t capability);
struct plv_port_info end_port(const struct end *end);
int end_make_qp(const struct end *end, struct plv_qp **qp);

/* WRITE BUFFER_BYTES from the start of `mr`, and return the completion's status. */
int end_write(struct end *end, struct plv_qp *qp, struct plv_mr *mr, uint64_t addr, uint32_t key);

/* Check that a WRITE on a QP whose peer is on the same end carries its bytes. */
void check_own_write(struct end *end, struct plv_qp *qp);
/* The same on two new QPs. Returns what making them does. */
int check_loopback(struct end *end);

/* A connection that one CM makes with itself. */
struct call_home {
	struct plv_cm_id *ids[2];
	struct plv_qp *qps[2];
};

int call_home(struct end *end, struct plv_cm *cm, struct plv_cm_id *listener,
	      struct call_home *call);
void hang_up(struct call_home *call);

struct peer {
	pid_t pid;
	int socket;
	uint64_t addr; /* of its buffer */
	uint32_t key;
};

void peer_start(struct peer *peer, const char *device);
void peer_stop(struct peer *peer);
/* The peer replaces its QP with one that is connected to `ours`. */
struct plv_endpoint peer_connect(struct peer *peer, const struct plv_endpoint *ours);
/* Wait for the carrier, and connect end->qp to a new QP of the peer's. */
void peer_join(struct peer *peer, struct end *end);
/* The peer forks a child that does nothing until peer_stop(). */
void peer_fork(struct peer *peer);
/* Check that fresh bytes go from the region at `memory` to the peer, and that it can put them back.
 */
void check_round_trip(struct peer *peer, struct end *end, uint8_t *memory, struct plv_mr *mr);
void fill_afresh(uint8_t *memory);

/* The body of the peer's process. */
int peer_serve(const char *device);

#endif
