/* SPDX-License-Identifier: BSD-3-Clause */
#include "compat/adapter.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "compat/early.h"
#include "compat/environment.h"

#define FLUSH_NS (100 * PLV_MS)
#define EXIT_WAIT_MS 1000

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static struct adapter *_Atomic current;
__thread bool adapter_is_opening;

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
	plv_device_leave(adapter->device);
	eventfd_write(adapter->flushed, 1);
}

static void
serve_once(struct adapter *adapter)
{
	/* A card's poller may have no thread, so this one takes its interrupts. */
	const bool is_card = adapter_can(adapter, PLV_CAP_OFFLOAD);
	struct pollfd fds[SERVICE_SLOTS + 2] = {
		[SERVICE_SLOTS] = { .fd = adapter->kick, .events = POLLIN },
		{ .fd = is_card ? plv_poller_fd(adapter->poller) : -1, .events = POLLIN },
	};
	eventfd_t ignored;

	for (int slot = 0; slot < SERVICE_SLOTS; slot++) {
		const struct service *service = adapter->services[slot];

		fds[slot] = (struct pollfd){ .fd = service ? service->fd : -1, .events = POLLIN };
	}
	poll(fds, RTE_DIM(fds), is_card && plv_poller_arm(adapter->poller) > 0 ? 0 : -1);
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

	while (!adapter->leaving && !adapter->stopping)
		serve_once(adapter);
	if (adapter->leaving)
		flush(adapter);
	/* A later exit handler may still close the device, and join this thread. */
	while (!adapter->stopping)
		poll(NULL, 0, 1);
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
start_helper(pthread_t *thread, const char *name, void *(*body)(void *argument), void *argument)
{
	const int err = plv_thread_create(thread, PLV_ANY_CPU, body, argument);

	if (!err)
		pthread_setname_np(*thread, name);
	return err;
}

static int
start_thread(struct adapter *adapter)
{
	adapter->kick = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	adapter->flushed = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);

	int err = adapter->kick < 0 || adapter->flushed < 0
			  ? errno
			  : start_helper(&adapter->thread, "plv-events", run, adapter);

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

static int
open_device(struct adapter *adapter, const char *name)
{
	struct plv_port_info port = { .size = sizeof(port) };
	int err = plv_device_open(name, &adapter->device);

	adapter->info.size = sizeof(adapter->info);
	err = err ?: plv_device_query(adapter->device, &adapter->info);
	err = err ?: plv_port_query(adapter->device, &port);
	adapter->address = port.gids[0];
	adapter->address_was_given = has_ip_key(name);
	adapter->is_the_host = strcmp(adapter->info.name, COMPAT_DEFAULT_DEVICE) == 0;
	adapter->is_wildcard = strcmp(adapter->info.name, "udp,ip=0.0.0.0") == 0 ||
			       strcmp(adapter->info.name, "udp,ip=::") == 0;
	adapter->calls_kernel = adapter->info.protocol != PLV_PROTOCOL_SHM &&
				!adapter_can(adapter, PLV_CAP_OFFLOAD);
	return err;
}

static void
close_device(struct adapter *adapter)
{
	plv_device_close(adapter->device);
	adapter->device = NULL;
}

/* Returns 0 or a positive errno. */
static int
start(struct adapter *adapter)
{
	const struct plv_poller_attr attr = { .size = sizeof(attr),
					      .flags = PLV_POLLER_F_THREAD_SAFE };
	const char *name = getenv(COMPAT_DEVICE_VARIABLE) ?: COMPAT_DEFAULT_DEVICE;
	int err = adapter->device ? 0 : open_device(adapter, name);

	adapter->poller = NULL;
	adapter->stopping = false;
	err = err ?: plv_poller_create(adapter->device, &attr, &adapter->poller);

	const bool library_failed = err;

	err = err ?: start_thread(adapter);
	if (!err)
		return 0;
	fprintf(stderr, "pollverbs: cannot open the device \"%s\": %s\n", name,
		library_failed ? plv_last_error() : strerror(-err));
	plv_poller_destroy(adapter->poller);
	close_device(adapter);
	return -err;
}

static bool
is_named(const struct adapter *adapter, const char *start)
{
	return strncmp(adapter->info.name, start, strlen(start)) == 0;
}

/* An address that was chosen for the process might not be free again, and nor might a DPDK port. */
static void
stop(struct adapter *adapter)
{
	adapter->stopping = true;
	eventfd_write(adapter->kick, 1);
	pthread_join(adapter->thread, NULL);
	adapter->services[SERVICE_EVENTS] = NULL;
	close(adapter->kick);
	close(adapter->flushed);
	plv_poller_destroy(adapter->poller);
	if (is_named(adapter, "eth,iface=") ||
	    (adapter->address_was_given && !is_named(adapter, "eth,")))
		close_device(adapter);
}

struct adapter *
adapter_get(void)
{
	NO_CANCEL;

	run_constructors();
	if (adapter_is_opening)
		return refuse_null(ENODEV, "the device is still being opened");
	GUARD_MUTEX(&open_lock);

	struct adapter *adapter = current;

	if (!adapter && (adapter = plv_zalloc(sizeof(*adapter)))) {
		adapter->pid = getpid();
		current = adapter;
	}

	adapter_is_opening = true;

	const int err = !adapter ? ENOMEM : adapter->users ? 0 : start(adapter);

	adapter_is_opening = false;
	if (!err)
		adapter->users++;
	return err ? abandon(NULL, err) : adapter;
}

void
adapter_put(struct adapter *adapter)
{
	NO_CANCEL;

	if (adapter->inherited)
		return;
	GUARD_MUTEX(&open_lock);
	if (!--adapter->users)
		stop(adapter);
}

bool
adapter_is_running(void)
{
	const struct adapter *adapter = current;

	return adapter && adapter->users;
}

bool
adapter_is_light(void)
{
	const char *name = getenv(COMPAT_DEVICE_VARIABLE) ?: COMPAT_DEFAULT_DEVICE;

	name += strspn(name, " ");
	return strncasecmp(name, "udp", strlen("udp")) == 0 ||
	       strncasecmp(name, "shm", strlen("shm")) == 0;
}

static void
disown(void)
{
	if (current)
		current->inherited = true;
	current = NULL;
	pthread_mutex_init(&open_lock, NULL);
	unacked_after_fork();
}

RUN_IN_FORKED_CHILD(disown)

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
	if (!adapter->users) {
		/* Otherwise shm peers take the exit for a crash. */
		if (pthread_mutex_trylock(&open_lock) != 0)
			return;
		if (!adapter->users)
			close_device(adapter);
		pthread_mutex_unlock(&open_lock);
		return;
	}
	adapter->leaving = true;
	eventfd_write(adapter->kick, 1);
	poll(&(struct pollfd){ .fd = adapter->flushed, .events = POLLIN }, 1, EXIT_WAIT_MS);
}
