/* SPDX-License-Identifier: BSD-3-Clause */
#include "compat/adapter.h"

#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "compat/environment.h"

#define FLUSH_NS (100 * PLV_MS)
#define EXIT_WAIT_MS 1000
#define NAP_MS 1

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static struct adapter *_Atomic current;
static __thread bool opening;

bool
is_verbose(void)
{
	const char *value = getenv(COMPAT_VERBOSE_VARIABLE) ?: "";

	return *value && strcmp(value, "0") != 0;
}

int
refuse(int code, const char *format, ...)
{
	NO_CANCEL;
	char text[512];
	va_list args;

	if (is_verbose()) {
		va_start(args, format);
		vsnprintf(text, sizeof(text), format, args);
		va_end(args);
		fprintf(stderr, "pollverbs: %s\n", text);
	}
	errno = code;
	return code;
}

/* A card would have sent the last ACKs by now, and the kernel would end the connections. */
static void
flush(struct adapter *adapter)
{
	const uint64_t deadline = plv_now_ns() + FLUSH_NS;

	plv_poller_progress(adapter->poller);
	for (int slot = 0; slot < SERVICE_SLOTS; slot++) {
		struct service *service = adapter->services[slot];

		if (service && service->leave)
			service->leave(service);
	}
	while (plv_poller_progress(adapter->poller) > 0 && plv_now_ns() < deadline)
		;
	/* Otherwise shm peers take the exit for a crash, and fail their QPs at once. */
	if (!adapter->contexts) {
		current = NULL;
		plv_poller_destroy(adapter->poller);
		plv_device_close(adapter->device);
	}
	eventfd_write(adapter->flushed, 1);
}

static void
take_turn(struct adapter *adapter)
{
	struct pollfd fds[SERVICE_SLOTS + 2] = {
		[SERVICE_SLOTS] = { .fd = adapter->kick, .events = POLLIN },
		{ .fd = plv_poller_fd(adapter->poller), .events = POLLIN },
	};
	eventfd_t ignored;

	for (int slot = 0; slot < SERVICE_SLOTS; slot++) {
		const struct service *service = adapter->services[slot];

		fds[slot] = (struct pollfd){ .fd = service ? service->fd : -1, .events = POLLIN };
	}
	/*
	 * A card's poller has no thread, so this one takes its interrupts. Each poll of the
	 * program's would wake it, which is too dear for a program that only polls.
	 */
	if (adapter_can(adapter, PLV_CAP_OFFLOAD) && !plv_load(&adapter->channels))
		poll(NULL, 0, NAP_MS);
	poll(fds, RTE_DIM(fds), plv_poller_arm(adapter->poller) ? 0 : -1);
	if (fds[SERVICE_SLOTS].revents)
		eventfd_read(adapter->kick, &ignored);
	for (int slot = 0; slot < SERVICE_SLOTS; slot++) {
		struct service *service = adapter->services[slot];

		if (fds[slot].revents)
			service->serve(service);
	}
}

static void *
run(void *arg)
{
	struct adapter *adapter = arg;

	while (!adapter->leaving)
		take_turn(adapter);
	flush(adapter);
	return NULL;
}

void
adapter_serve(struct adapter *adapter, enum service_slot slot, struct service *service)
{
	NO_CANCEL;

	adapter->services[slot] = service;
	eventfd_write(adapter->kick, 1);
}

int
start_helper(const char *name, void *(*body)(void *argument), void *argument)
{
	pthread_attr_t attr;
	pthread_t thread;
	sigset_t all;

	sigfillset(&all);
	pthread_attr_init(&attr);
	pthread_attr_setsigmask_np(&attr, &all);

	int err = pthread_create(&thread, &attr, body, argument);

	pthread_attr_destroy(&attr);
	if (!err) {
		pthread_setname_np(thread, name);
		pthread_detach(thread);
	}
	return err;
}

static int
start_thread(struct adapter *adapter)
{
	adapter->kick = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	adapter->flushed = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

	int err = adapter->kick < 0 || adapter->flushed < 0
			  ? errno
			  : start_helper("plv-events", run, adapter);

	if (err) {
		close(adapter->kick);
		close(adapter->flushed);
	}
	return -err;
}

/* As in any device string, the key may have either case, and spaces around it. */
static bool
has_ip_key(const char *name)
{
	char next;

	for (const char *comma = strchr(name, ','); comma; comma = strchr(comma + 1, ','))
		if (sscanf(comma, ", %*1[iI]%*1[pP] %c", &next) == 1 && next == '=')
			return true;
	return false;
}

static struct adapter *
open_adapter(const char *name)
{
	const struct plv_poller_attr attr = { .size = sizeof(attr), .mode = PLV_POLLER_ASSISTED };
	struct plv_port_info port = { .size = sizeof(port) };
	struct adapter *adapter = plv_zalloc(sizeof(*adapter));

	if (!adapter)
		return NULL;
	adapter->info.size = sizeof(adapter->info);
	adapter->pid = getpid();
	adapter->address_was_given = has_ip_key(name);

	int err = plv_device_open(name, &adapter->device);

	err = err ?: plv_device_query(adapter->device, &adapter->info);
	err = err ?: plv_port_query(adapter->device, &port);
	err = err ?: plv_poller_create(adapter->device, &attr, &adapter->poller);
	adapter->address = port.gids[0];
	adapter->calls_kernel = adapter->info.protocol != PLV_PROTOCOL_SHM &&
				!adapter_can(adapter, PLV_CAP_OFFLOAD);

	const bool library_failed = err;

	err = err ?: start_thread(adapter);
	if (!err)
		return adapter;
	fprintf(stderr, "pollverbs: cannot open the device \"%s\": %s\n", name,
		library_failed ? plv_last_error() : strerror(-err));
	plv_poller_destroy(adapter->poller);
	plv_device_close(adapter->device);
	return abandon(adapter, -err);
}

struct adapter *
adapter_get(void)
{
	NO_CANCEL;

	if (opening)
		return refuse_null(ENODEV, "the device is still being opened");
	pthread_mutex_lock(&open_lock);
	if (!current) {
		opening = true;
		current = open_adapter(getenv(COMPAT_DEVICE_VARIABLE) ?: COMPAT_DEFAULT_DEVICE);
		opening = false;
	}

	struct adapter *adapter = current;

	pthread_mutex_unlock(&open_lock);
	return adapter;
}

bool
adapter_is_opening(void)
{
	return opening;
}

static void
disown(void)
{
	if (current)
		current->inherited = true;
	current = NULL;
	pthread_mutex_init(&open_lock, NULL);
	receipts_after_fork();
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(NULL, NULL, disown);
}

/*
 * The adapter's thread does the work, because this may run in a signal handler
 * that has interrupted a poll. The pid differs in a child of vfork().
 */
void
adapter_leave(void)
{
	struct adapter *adapter = current;

	if (!adapter || adapter->pid != getpid())
		return;
	adapter->leaving = true;
	eventfd_write(adapter->kick, 1);
	poll(&(struct pollfd){ .fd = adapter->flushed, .events = POLLIN }, 1, EXIT_WAIT_MS);
}
