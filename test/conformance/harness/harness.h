/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * How a conformance test is written.
 *
 * A test's body runs at both ends at once, in two processes or two threads. `self` is this end.
 * The ends tell their roles by self.is_requester and meet in barrier() and exchange(). Every wait
 * serves the peer and has a deadline. A failed check ends the test at both ends, and whatever the
 * helpers of objects.h have made is then destroyed.
 */
#ifndef PLV_CONFORMANCE_HARNESS_H
#define PLV_CONFORMANCE_HARNESS_H

#include <errno.h>
#include <stdbool.h>
#include <string.h>

#include <pollverbs.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define PAGE (4 * KIB)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

struct test {
	const char *name;
	const char *file;
	void (*body)(void);
	uint64_t needs;	       /* capabilities; the test is skipped without them */
	uint64_t enforced;     /* QP attributes; skipped if the device cannot enforce them */
	uint32_t poller_flags; /* besides those of the command line */
	bool alone;	       /* the body runs at the requester only */
	bool may_log;	       /* warnings and errors in the log do not fail it */
};

void test_register(const struct test *test);

/* Define a test. Further arguments set fields of struct test. */
#define TEST(test_name, ...)                                                                       \
	static void test_name(void);                                                               \
	__attribute__((constructor)) static void register_##test_name(void)                        \
	{                                                                                          \
		static const struct test test = {                                                  \
			.name = #test_name, .file = __FILE__, .body = test_name, __VA_ARGS__       \
		};                                                                                 \
		test_register(&test);                                                              \
	}                                                                                          \
	static void test_name(void)

struct options {
	const char *devices[2];
	const char *peer_netns;
	const char *filter;
	const char *left_out; /* names of tests, with commas between */
	uint32_t poller_mode;
	uint32_t poller_flags;
	unsigned int deadline_ms;
	bool shared; /* the ends are threads that share one device */
	bool use_malloc;
	bool lossy;
};

extern struct options options;

/* The poller, the PD and the CQs are new for each test. */
struct end {
	bool is_requester;
	struct plv_device *dev;
	struct plv_device_info info;
	struct plv_port_info port;
	struct plv_poller *poller;
	struct plv_poller *second_poller; /* a test may set it; waits then serve it too */
	struct plv_pd *pd;
	struct plv_cq *send_cq;
	struct plv_cq *recv_cq;
};

extern _Thread_local struct end self;

static inline bool
has(uint64_t capabilities)
{
	return (self.info.capabilities & capabilities) == capabilities;
}

static inline bool
is_udp(void)
{
	return !strncmp(options.devices[0], "udp", 3);
}

/* Whether the statuses of failures are those of one of Linux's drivers, which all differ. */
static inline bool
is_linuxs(void)
{
	return !strcmp(self.info.driver, "verbs") && !has(PLV_CAP_EXACT_STATUS);
}

/* Its statuses are exact, but it does not say which rule a key has broken. */
static inline bool
is_connectx(void)
{
	return has(PLV_CAP_OFFLOAD | PLV_CAP_EXACT_STATUS);
}

/* There a SEND or WRITE completes when TCP has taken it, whatever the peer then makes of it. */
static inline bool
is_standard_iwarp(void)
{
	return self.info.protocol == PLV_PROTOCOL_IWARP && has(PLV_CAP_NO_IMMEDIATE);
}

/* Checks. Only an end's own thread may make them. */

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

_Noreturn void fail_test(const char *format, ...) PRINTF_LIKE;
_Noreturn void skip_test(const char *format, ...) PRINTF_LIKE;

/* Say what the test is at, such as the round of a loop; a failure quotes it. */
void note(const char *format, ...) PRINTF_LIKE;

void mark_line(const char *file, int line);
void compare(const char *what, int64_t actual, int64_t expected);
void expect_errno(const char *what, int result, int error);
void spoil_last_error(void);

/* Evaluate an expression so that a failure inside it names this line. */
#define HERE(expression) (mark_line(__FILE__, __LINE__), expression)

#define check(condition) HERE((condition) ? (void)0 : fail_test("%s is false", #condition))
#define check_eq(actual, expected) HERE(compare(#actual, (int64_t)(actual), (int64_t)(expected)))
#define check_ok(call) HERE(compare(#call, (call), 0))
/* The call returns -error, and explains itself in plv_last_error(). */
#define check_fails(call, error) HERE((spoil_last_error(), expect_errno(#call, (call), error)))

/* Waiting. */

uint64_t now_ms(void);

struct wait {
	uint64_t deadline_ms;
	unsigned int idle_rounds;
};

/* One round of a wait whose state starts zeroed. Fails the test at the deadline. */
void keep_waiting(struct wait *wait, const char *what);

#define wait_until(condition)                                                                      \
	for (struct wait wait_ = { 0 }; !(condition);)                                             \
	HERE(keep_waiting(&wait_, #condition))

/* Serve the peer for a while: long enough for what must not happen to happen. */
void linger(void);

/* Swap `size` bytes with the other end, which makes the same call. */
void exchange_bytes(void *data, size_t size);

#define exchange(pointer) HERE(exchange_bytes(pointer, sizeof(*(pointer))))
#define barrier() HERE(exchange_bytes(&(char){ 0 }, 1))

/* How many of the last 32 lines that this process has logged about failed QPs have these words. */
unsigned int logged_failures(const char *words);
void forget_logged_failures(void);

/* Destroy everything, close the device, open it again and renew `self`. Both ends call it. */
void reopen_device(void);

#endif
