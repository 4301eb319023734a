/* SPDX-License-Identifier: BSD-3-Clause */
/* One end of a connection on any kind of device, and what its process uses. */
#ifndef PLV_TEST_SCALE_END_H
#define PLV_TEST_SCALE_END_H

#include <stdbool.h>
#include <sys/types.h>

#include <pollverbs.h>

#define KIB 1024ull
#define MIB (KIB * KIB)
#define GIB (KIB * MIB)
#define LONGEST_WAIT_SECONDS 100
#define ALL_RIGHTS                                                                                 \
	(PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ |               \
	 PLV_ACCESS_REMOTE_ATOMIC)

/* Each program says what a failure does. */
void give_up(const char *format, ...) __attribute__((format(printf, 1, 2), noreturn));

#define require(condition, ...) ((condition) ? (void)0 : give_up(__VA_ARGS__))
#define must(call) require((call) >= 0, "%s: %s", #call, plv_last_error())

/* A log sink: a warning or an error is a failure. */
plv_log_fn fail_on_complaint;

struct end {
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_device_info info;
};

/* Whether the device string @device names @driver. */
bool device_is(const char *device, const char *driver);

/* Open side 0 or 1 of the pair @pair_id. "eth" gets an address and a memif port. */
void end_open(struct end *end, const char *device, int side, pid_t pair_id, uint32_t cq_depth);
void end_await_link(struct end *end);
void end_close(struct end *end);

/* As plv_qp_connect(), but a peer may wait minutes for a CPU before it counts as dead. */
void connect_patiently(struct plv_qp *qp, const struct plv_endpoint *peer);

double seconds_on(clockid_t clock);

/* The next of a sequence of well-mixed numbers. Any state will do as a seed. */
static inline uint64_t
draw(uint64_t *state)
{
	uint64_t x = *state += 0x9e3779b97f4a7c15;

	x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
	x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
	return x ^ x >> 32;
}

enum resource {
	RESIDENT_KIB,
	HEAP_KIB,
	DESCRIPTORS,
	MAPPINGS,
	THREADS,
	RESOURCES
};

extern const char *const resource_names[RESOURCES];

struct usage {
	long of[RESOURCES];
};

/* Of this process. Resident memory includes hugepages. */
struct usage usage_now(void);

/* The number after @field in a file like /proc/meminfo. */
long proc_number(const char *path, const char *field);

#endif
