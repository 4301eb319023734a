/* SPDX-License-Identifier: BSD-3-Clause */
/* DPDK 22.11 still calls its interrupt handles experimental. */
#define ALLOW_EXPERIMENTAL_API
#include "dpdk/eal.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_alarm.h>
#include <rte_cycles.h>
#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_interrupts.h>
#include <rte_log.h>
#include <rte_memory.h>
#include <rte_vfio.h>

#include "base/error.h"
#include "base/thread.h"
#include "base/util.h"
#include "dpdk/descriptors.h"

#define GREETING_SECONDS 2
#define MELLANOX_VENDOR_ID 0x15b3
#define HUGEPAGE_BYTES_NEEDED (32u << 20)
#define PLAIN_HEAP_MIB "152" /* resident only where it is touched */
/* An allow list with an address that no machine has keeps EAL off every PCI device. */
#define NO_SUCH_FUNCTION "ffff:ff:1f.7"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t joined_by;
static char start_failure[256];

static FILE *log_stream;
static _Atomic bool is_ours;

static _Thread_local bool catching;
static _Thread_local char caught[200];

static void
report(int level, const char *text, size_t size)
{
	int length = (int)size - (size && text[size - 1] == '\n');
	enum plv_log_level ours = level <= (int)RTE_LOG_ERR	  ? PLV_LOG_ERROR
				  : level == (int)RTE_LOG_WARNING ? PLV_LOG_WARNING
								  : PLV_LOG_DEBUG;

	if (catching && ours == PLV_LOG_ERROR && !*caught)
		snprintf(caught, sizeof(caught), "%.*s", length, text);
	plv_log(catching ? PLV_LOG_DEBUG : ours, "DPDK: %.*s", length, text);
}

static ssize_t
write_log(void *cookie __rte_unused, const char *text, size_t size)
{
	report(rte_log_cur_msg_loglevel(), text, size);
	return (ssize_t)size;
}

static int
take_log(void)
{
	log_stream = fopencookie(NULL, "w", (cookie_io_functions_t){ .write = write_log });
	if (!log_stream)
		return plv_fail(ENOMEM, "out of memory");
	return rte_openlog_stream(log_stream);
}

void
plv_eal_catch_errors(void)
{
	catching = true;
	*caught = '\0';
}

const char *
plv_eal_caught(int err)
{
	catching = false;
	return *caught ? caught : rte_strerror(-err);
}

bool
plv_eal_is_running(void)
{
	return rte_get_tsc_hz() != 0;
}

bool
plv_eal_is_hosts(void)
{
	return !is_ours && plv_eal_is_running();
}

/* A file's size is rounded up to whole pages, and taking them shows what a cgroup allows. */
static bool
can_take_hugepages(unsigned int size_flag)
{
	const int trial = memfd_create("trial", MFD_CLOEXEC | MFD_HUGETLB | size_flag);

	if (trial < 0)
		return false;

	const bool taken = fallocate(trial, 0, 0, HUGEPAGE_BYTES_NEEDED) == 0;

	close(trial);
	return taken;
}

/* EAL uses every size, whichever is the default. */
static bool
has_spare_hugepages(void)
{
	return can_take_hugepages(MFD_HUGE_2MB) || can_take_hugepages(0) ||
	       can_take_hugepages(MFD_HUGE_1GB);
}

/* EAL would take the groups that VFIO makes up in no-IOMMU mode for a sign of an IOMMU. */
static bool
needs_physical_addresses(void)
{
	return rte_vfio_noiommu_is_enabled() == 1;
}

/* The socket of the `nth` process that has EAL's default folder. */
static struct sockaddr_un
telemetry_address(unsigned int nth)
{
	const char *usual = getuid() ? getenv("XDG_RUNTIME_DIR") ?: "/tmp" : "/var/run";
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char suffix[16] = "";

	if (nth)
		snprintf(suffix, sizeof(suffix), ":%u", nth);
	if (snprintf(address.sun_path, sizeof(address.sun_path), "%s/dpdk/rte/dpdk_telemetry.v2%s",
		     getenv("RUNTIME_DIRECTORY") ?: usual, suffix) >= (int)sizeof(address.sun_path))
		return (struct sockaddr_un){ 0 };
	return address;
}

/*
 * To find a free name for its telemetry socket, EAL connects to those of other processes. That
 * blocks without limit if one of them is stopped, so first see that each sends its greeting.
 */
static bool
telemetry_could_block(void)
{
	for (unsigned int nth = 0;; nth++) {
		const struct sockaddr_un address = telemetry_address(nth);
		const int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
		const struct timeval timeout = { .tv_sec = GREETING_SECONDS };
		char byte;

		if (fd < 0)
			return false;

		const bool greets =
			setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0 &&
			setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
			connect(fd, &address, sizeof(address)) == 0 && read(fd, &byte, 1) >= 0;
		const bool is_silent = !greets && errno == EAGAIN;

		close(fd);
		if (is_silent)
			plv_log(PLV_LOG_WARNING,
				"going without telemetry: the process at %s does not answer",
				address.sun_path);
		if (!greets)
			return is_silent;
	}
}

/* EAL pins the thread that starts it and makes it an lcore, so that is a thread of its own. */
static void *
start(void *for_dma)
{
	static char lcore[32];
	bool huge = *(bool *)for_dma && has_spare_hugepages();
	/* Only root is told physical addresses. */
	bool physical =
		huge && needs_physical_addresses() && rte_mem_virt2phy(&huge) != RTE_BAD_IOVA;
	char *argv[] = {
		program_invocation_short_name,
		telemetry_could_block() ? "--no-telemetry" : "--telemetry",
		"--allow=" NO_SUCH_FUNCTION,
		lcore,
		huge ? "--in-memory" : "--no-shconf",
		huge ? "--iova-mode=pa" : "--no-huge",
		"-m" PLAIN_HEAP_MIB,
	};

	snprintf(lcore, sizeof(lcore), "--lcores=0@%d", sched_getcpu());
	is_ours = true;
	plv_eal_catch_errors();
	if (rte_eal_init((int)RTE_DIM(argv) - (huge ? 2 - physical : 0), argv) < 0)
		snprintf(start_failure, sizeof(start_failure), "%s", plv_eal_caught(-rte_errno));
	return NULL;
}

static int
start_on_a_thread(bool for_dma)
{
	struct plv_fd_snapshot snapshot;
	pthread_t thread;
	int err = log_stream ? 0 : take_log();

	plv_fd_snapshot_take(&snapshot, plv_dpdk_fd_kinds);
	err = err ?: plv_thread_start(&thread, "DPDK", PLV_ANY_CPU, start, &for_dma);
	if (!err)
		pthread_join(thread, NULL);
	plv_cloexec_new(&snapshot);
	return err;
}

int
plv_eal_join(bool for_dma)
{
	pid_t first = plv_load(&joined_by);
	int err = 0;

	/* The child would share its parent's heap, and lack EAL's threads. */
	if (first && first != getpid())
		return plv_fail(ENOTSUP, "DPDK was started before fork(), and only the parent can "
					 "use it: fork first, or exec");
	GUARD_MUTEX(&lock);
	plv_store(&joined_by, getpid());
	if (!*start_failure && !plv_eal_is_running())
		err = start_on_a_thread(for_dma);
	if (*start_failure)
		err = plv_fail(EIO, "cannot start DPDK: %s", start_failure);
	return err;
}

int
plv_eal_probe(const char *devargs)
{
	return rte_dev_probe(devargs);
}

static bool
is_connectx(const char *address)
{
	char path[96], vendor[8] = "";

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/vendor", address);

	const int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	const bool is_read = read(fd, vendor, sizeof(vendor) - 1) > 0;

	close(fd);
	return is_read && strtoul(vendor, NULL, 16) == MELLANOX_VENDOR_ID;
}

const char *
plv_eal_pci_remedy(const char *address)
{
	if (is_connectx(address))
		return "a ConnectX stays on its kernel driver, and cannot be opened under plv-run";
	if (needs_physical_addresses() && rte_eal_iova_mode() != RTE_IOVA_PA)
		return "without an IOMMU, open it as root with 32 MiB of free hugepages, before "
		       "any virtual port";
	return "is it bound to vfio-pci? See plv-setup status";
}

int
plv_eal_remove(struct rte_device *device)
{
	return rte_dev_remove(device);
}

const char *
plv_eal_arguments(const struct rte_device *device)
{
	const struct rte_devargs *devargs = rte_dev_devargs(device);

	return devargs ? devargs->args : NULL;
}

void
plv_eal_clear_interrupt(int epoll_fd)
{
	rte_epoll_wait(epoll_fd, &(struct rte_epoll_event){ 0 }, 1, 0);
}

bool
plv_eal_alarm_set(uint64_t us, void (*work)(void *context), void *context)
{
	return rte_eal_alarm_set(us, work, context) == 0;
}

void
plv_eal_alarm_cancel(void (*work)(void *context), void *context)
{
	rte_eal_alarm_cancel(work, context);
}

struct call {
	void (*work)(void *context);
	void *context;
	sem_t done;
};

/* Orders a call after all of its set-up where sanitizers can see it, unlike EAL's own lock. */
static pthread_mutex_t calling = PTHREAD_MUTEX_INITIALIZER;

static void
run_call(void *argument)
{
	struct call *call = argument;

	pthread_mutex_lock(&calling);
	pthread_mutex_unlock(&calling);
	call->work(call->context);
	sem_post(&call->done);
}

int
plv_eal_call(void (*work)(void *context), void *context)
{
	struct call call = { .work = work, .context = context };
	int err;

	sem_init(&call.done, 0, 0);
	pthread_mutex_lock(&calling);
	err = rte_eal_alarm_set(1, run_call, &call);
	pthread_mutex_unlock(&calling);
	while (!err && sem_wait(&call.done) < 0)
		continue;
	sem_destroy(&call.done);
	return err ? plv_fail(ENOMEM, "no memory to reach DPDK's interrupt thread") : 0;
}

static struct rte_intr_handle *
handle_of(int fd)
{
	struct rte_intr_handle *handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);

	if (handle) {
		rte_intr_fd_set(handle, fd);
		rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT);
	}
	return handle;
}

static void
source_is_ready(void *argument)
{
	struct plv_eal_source *source = argument;

	source->ready(source->context);
}

int
plv_eal_listen(struct plv_eal_source *source)
{
	source->handle = handle_of(source->fd);
	if (source->handle &&
	    rte_intr_callback_register(source->handle, source_is_ready, source) == 0)
		return 0;
	rte_intr_instance_free(source->handle);
	source->handle = NULL;
	errno = ENOMEM;
	return -1;
}

static void
source_is_forgotten(struct rte_intr_handle *eals __rte_unused, void *argument)
{
	struct plv_eal_source *source = argument;

	rte_intr_instance_free(source->handle);
	source->handle = NULL;
	if (source->forgotten)
		source->forgotten(source->context);
}

void
plv_eal_forget(struct plv_eal_source *source, void (*then)(void *context))
{
	source->forgotten = then;
	if (source->handle &&
	    rte_intr_callback_unregister(source->handle, source_is_ready, source) == -EAGAIN)
		rte_intr_callback_unregister_pending(source->handle, source_is_ready, source,
						     source_is_forgotten);
	else
		source_is_forgotten(NULL, source);
}

/* EAL tells it only by how it refuses to remove a callback that was never there. */
bool
plv_eal_may_watch(int fd)
{
	struct rte_intr_handle *handle = handle_of(fd);
	const int result = handle ? rte_intr_callback_unregister(handle, source_is_ready, NULL) : 0;

	rte_intr_instance_free(handle);
	return result != -ENOENT;
}
