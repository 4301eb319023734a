/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The process's one device, and the thread that stands in for the kernel.
 *
 * It runs while it has users. In between it keeps only an address that it has chosen, so that this
 * does not change between a program's contexts. A child of fork() opens its own.
 */
#ifndef PLV_COMPAT_ADAPTER_H
#define PLV_COMPAT_ADAPTER_H

#include <errno.h>

#include "base/cancel.h"
#include "base/gid.h"
#include "base/util.h"
#include "compat/event_queue.h"

#pragma GCC visibility push(hidden)

#define DEVICE_NAME "plv0"
#define VERBS_NODE_NAME "uverbs0"
#define DEVICE_PATH "/sys/class/infiniband/" DEVICE_NAME
#define VERBS_NODE_PATH "/sys/class/infiniband_verbs/" VERBS_NODE_NAME
#define PORT_NUMBER 1

#define RUN_IN_FORKED_CHILD(function)                                                              \
	__attribute__((constructor)) static void watch_forks(void)                                 \
	{                                                                                          \
		pthread_atfork(NULL, NULL, function);                                              \
	}

/* Work for the adapter's thread. */
struct service {
	int fd;
	void (*serve)(struct service *service); /* while `fd` is readable */
	void (*leave)(struct service *service); /* the process is ending; may be NULL */
};

enum service_slot {
	SERVICE_EVENTS,
	SERVICE_CM,
	SERVICE_CM_TIMER,
	SERVICE_LOCALHOST,
	SERVICE_SLOTS,
};

struct adapter {
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_device_info info;
	struct plv_gid address;
	bool address_was_given;
	bool is_the_host; /* ip=auto: it answers to localhost, as all processes share the address */
	bool is_wildcard; /* it answers at every address of the host */
	bool calls_kernel; /* any post or poll may, so the caller must hold cancellation off */
	bool inherited; /* through fork(): its objects are the parent's, and must be left alone */
	_Atomic uint32_t users;
	struct service *_Atomic services[SERVICE_SLOTS];
	pid_t pid;
	int kick; /* eventfds: to the thread, and from it at exit */
	int flushed;
	pthread_t thread;
	_Atomic bool leaving, stopping;
};

/* NULL comes with errno, and with the cause on stderr. */
struct adapter *adapter_get(void);
void adapter_put(struct adapter *adapter);

/* Whether this thread is inside adapter_get(), where EAL's drivers may call libibverbs. */
extern __thread bool adapter_is_opening;

/* Whether the device is in use; and whether opening it is quick, and keeps it from no process. */
bool adapter_is_running(void);
bool adapter_is_light(void);

/* The process is ending: send what a card and the kernel would. */
void adapter_leave(void);

/* Start a thread that takes no signal. Returns 0 or a positive errno. */
int start_helper(pthread_t *thread, const char *name, void *(*body)(void *argument),
		 void *argument);

/* `service` must last as long as the process. */
void adapter_serve(struct adapter *adapter, enum service_slot slot, struct service *service);

static inline bool
adapter_can(const struct adapter *adapter, uint64_t capability)
{
	return adapter->info.capabilities & capability;
}

/* Whether plv-run was given -v. */
bool is_verbose(void);

/*
 * Verbs report only a number. These two set errno and return it, and with
 * `plv-run -v` they print the cause.
 */
int refuse(int code, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));

/* Pass on the result of a library call: 0 unless it is negative. */
static inline int
passed(int result)
{
	if (likely(result >= 0))
		return 0;
	/* A card that has reached one of its limits says ENOMEM. */
	const int code = result == -ENOSPC ? ENOMEM : -result;

	refuse(code, "%s", plv_last_error());
	return code;
}

/* For calls that return a pointer. */
#define refuse_null(...) (refuse(__VA_ARGS__), NULL)

/* Free a half-made object, and fail with `code`. */
static inline void *
abandon(void *object, int code)
{
	free(object);
	errno = code;
	return NULL;
}

/* For calls that fail with -1. */
static inline int
minus_one_if(int code)
{
	if (code)
		errno = code;
	return code ? -1 : 0;
}

#pragma GCC visibility pop

#endif
