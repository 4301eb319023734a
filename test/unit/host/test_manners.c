/* SPDX-License-Identifier: BSD-3-Clause */
/* The library leaves its host's settings alone, follows its memory, and lives within its limits. */
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <rte_eal.h>

#include "calls.h"
#include "dpdk/eal.h"
#include "host.h"

struct settings {
	cpu_set_t cpus;
	bool blocked[NSIG];
	void (*handlers[NSIG])(int number);
	int flags[NSIG];
};

static struct end end;
static struct peer peer;

static void
read_settings(struct settings *settings)
{
	sigset_t mask;

	*settings = (struct settings){ 0 };
	require(!sched_getaffinity(0, sizeof(settings->cpus), &settings->cpus));
	require(!pthread_sigmask(SIG_SETMASK, NULL, &mask));
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = { 0 };

		sigaction(number, NULL, &action);
		settings->blocked[number] = sigismember(&mask, number) == 1;
		settings->handlers[number] = action.sa_handler;
		settings->flags[number] = action.sa_flags;
	}
}

static void
check_settings(const struct settings *before)
{
	struct settings now;

	read_settings(&now);
	require(CPU_EQUAL(&now.cpus, &before->cpus));
	for (int number = 1; number < NSIG; number++)
		require_that(now.blocked[number] == before->blocked[number] &&
				     now.handlers[number] == before->handlers[number] &&
				     now.flags[number] == before->flags[number],
			     "signal %d has changed", number);
}

static void
note_signal(int number)
{
	/* NOLINTNEXTLINE(bugprone-signal-handler): it only has to end the test. */
	give_up(__FILE__, __LINE__, "signal %d arrived", number);
}

static void
check_settings_in_each_mode(bool eal_for_dma)
{
	static const int handled[] = { SIGBUS, SIGSEGV, SIGPIPE, SIGINT, SIGUSR1 };
	struct plv_poller *pinned;
	struct settings before;
	sigset_t mask;

	for (size_t i = 0; i < RTE_DIM(handled); i++)
		signal(handled[i], note_signal);
	sigemptyset(&mask);
	sigaddset(&mask, SIGUSR2);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	peer_start(&peer, their_device);
	read_settings(&before);
	require_ok(eal_for_dma ? plv_eal_join(true) : 0);
	for (uint32_t mode = 0; mode <= PLV_POLLER_ASSISTED; mode++) {
		snprintf(situation, sizeof(situation), "in poller mode %u", mode);
		require_ok(end_open(&end, our_device, mode));
		require_ok(plv_poller_create(end.dev,
					     PLV_SIZED(plv_poller_attr, .mode = PLV_POLLER_CORE,
						       .flags = PLV_POLLER_F_PINNED,
						       .cpu = sched_getcpu()),
					     &pinned));
		/* In that mode the test has a thread of its own. */
		if (mode != PLV_POLLER_EXTERNAL)
			check_other_threads_block_signals();
		require_ok(plv_poller_destroy(pinned));
		peer_join(&peer, &end);
		check_round_trip(&peer, &end, end.buffer, end.mr);
		check_settings(&before);
		end_close(&end);
		check_settings(&before);
	}
	peer_stop(&peer);
}

static void
test_affinity_signal_handlers_and_mask_stay_as_they_were(void)
{
	check_settings_in_each_mode(false);
}

/* As for a NIC. EAL then has a handler for SIGBUS while it takes hugepages. */
static void
test_they_stay_when_eal_starts_for_dma(void)
{
	check_settings_in_each_mode(true);
}

static struct plv_mr *
map_and_use(void *addr, int sharing)
{
	struct plv_mr *mr;

	require(mmap(addr, BUFFER_BYTES, PROT_READ | PROT_WRITE,
		     sharing | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == addr);
	require_ok(plv_mr_reg(end.pd, addr, BUFFER_BYTES, ALL_RIGHTS, &mr));
	check_round_trip(&peer, &end, addr, mr);
	return mr;
}

static void
test_memory_mapped_again_at_an_address_registers_with_its_new_contents(void)
{
	void *addr = mmap(NULL, BUFFER_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct plv_mr *old, *new;

	peer_start(&peer, their_device);
	for (uint32_t mode = PLV_POLLER_CALLER; mode <= PLV_POLLER_CORE; mode++) {
		require_ok(end_open(&end, our_device, mode));
		peer_join(&peer, &end);
		require_ok(plv_mr_dereg(map_and_use(addr, MAP_PRIVATE)));
		old = map_and_use(addr, MAP_PRIVATE);
		new = map_and_use(addr, MAP_SHARED);
		require_ok(plv_mr_dereg(old));
		check_round_trip(&peer, &end, addr, new);
		require_ok(plv_mr_dereg(new));
		end_close(&end);
	}
	peer_stop(&peer);
}

/* An shm peer maps such memory itself, and the new file has the old one's descriptor too. */
static void
test_memory_allocated_again_registers_with_its_new_contents(void)
{
	peer_start(&peer, their_device);
	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	peer_join(&peer, &end);
	for (int round = 0; round < 3; round++) {
		struct plv_mr *mr;
		void *memory;

		require_ok(plv_mem_alloc(end.dev, 2 << 20, &memory));
		require_ok(plv_mr_reg(end.pd, memory, BUFFER_BYTES, ALL_RIGHTS, &mr));
		check_round_trip(&peer, &end, memory, mr);
		require_ok(plv_mr_dereg(mr) ?: plv_mem_free(end.dev, memory));
	}
	end_close(&end);
	peer_stop(&peer);
}

static void
check_device_works(void)
{
	peer_start(&peer, their_device);
	require_ok(end_open(&end, our_device, PLV_POLLER_CORE));
	peer_join(&peer, &end);
	check_round_trip(&peer, &end, end.buffer, end.mr);
	end_close(&end);
	peer_stop(&peer);
}

static void
test_absent_exhausted_or_forbidden_hugepages_give_a_working_device(void)
{
	for (enum hugepages state = HUGEPAGES_ABSENT; state <= HUGEPAGES_FORBIDDEN; state++) {
		snprintf(situation, sizeof(situation), "with hugepages in state %d", state);
		pretend_hugepages(state);
		check_device_works();
	}
}

static void
test_eal_for_dma_starts_on_ordinary_pages_when_hugepages_are_forbidden(void)
{
	pretend_hugepages(HUGEPAGES_FORBIDDEN);
	require_ok(plv_eal_join(true));
	require(!rte_eal_has_hugepages());
	check_device_works();
}

static void
test_registering_forbidden_hugepages_is_refused(void)
{
	struct plv_mr *mr;
	void *memory;

	pretend_hugepages(HUGEPAGES_FORBIDDEN);
	memory = mmap(NULL, 2 << 20, PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
	require_ok(end_open(&end, our_device, PLV_POLLER_CALLER));
	require(plv_mr_reg(end.pd, memory, 2 << 20, ALL_RIGHTS, &mr) == -EFAULT);
	require_that(strstr(plv_last_error(), "hugepages"), "%s", plv_last_error());
	end_close(&end);
}

static void
set_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	require(!getrlimit(resource, &limit));
	limit.rlim_cur = RTE_MIN(value, limit.rlim_max);
	require(!setrlimit(resource, &limit));
}

/* Root is not held to the limit on locked memory. */
static void
drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	require(!syscall(SYS_capset, &header, none));
}

static void
test_limit_of_no_locked_memory_gives_a_working_device(void)
{
	drop_capabilities();
	set_limit(RLIMIT_MEMLOCK, 0);
	require_ok(end_open(&end, our_device, PLV_POLLER_CORE) ?: check_loopback(&end));
	end_close(&end);
}

/* Each value in a process of its own, as EAL has only one try. */
static void
check_works_or_explains(int resource, rlim_t value, const char *const *words)
{
	const pid_t child = fork();
	int status;

	snprintf(situation, sizeof(situation), "with a limit of %lu", (unsigned long)value);
	if (child) {
		require(waitpid(child, &status, 0) == child);
		require_that(!status, "the process ended with status %#x", status);
		return;
	}
	drop_capabilities();
	set_limit(resource, value);
	require(resource != RLIMIT_MEMLOCK || !mlockall(MCL_FUTURE));
	if (end_open(&end, our_device, PLV_POLLER_CORE) ?: check_loopback(&end))
		while (!strstr(plv_last_error(), *words))
			require_that(*++words, "no cause in \"%s\"", plv_last_error());
	end_close(&end);
	_exit(0);
}

static void
test_tiny_limit_for_a_host_that_locks_its_memory_gives_a_device_or_a_message(void)
{
	static const char *const words[] = { "memory", "ulimit -l", "thread", NULL };

	for (rlim_t bytes = 64 << 10; bytes <= 64 << 20; bytes *= 4)
		check_works_or_explains(RLIMIT_MEMLOCK, bytes, words);
}

static void
test_limit_on_file_sizes_gives_a_device_or_a_message(void)
{
	static const char *const words[] = { "ulimit -f", NULL };

	for (rlim_t bytes = 4 << 10; bytes <= 64 << 20; bytes *= 32)
		check_works_or_explains(RLIMIT_FSIZE, bytes, words);
}

static void
test_full_dev_shm_gives_a_working_device(void)
{
	static const char page[4096];

	if (unshare(CLONE_NEWNS) || mount("", "/", "", MS_REC | MS_PRIVATE, NULL) ||
	    mount("full", "/dev/shm", "tmpfs", 0, "nr_blocks=1"))
		skip_test("a /dev/shm of its own needs root");

	const int filler = open("/dev/shm/filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	while (write(filler, page, sizeof(page)) > 0)
		continue;
	require(errno == ENOSPC);
	pretend_hugepages(HUGEPAGES_ABSENT);
	check_device_works();
}

int
main(int argc, char **argv)
{
	static const struct host_test tests[] = {
		HOST_TEST(test_affinity_signal_handlers_and_mask_stay_as_they_were, NULL),
		HOST_TEST(test_they_stay_when_eal_starts_for_dma, "eth"),
		HOST_TEST(test_memory_mapped_again_at_an_address_registers_with_its_new_contents,
			  NULL),
		HOST_TEST(test_memory_allocated_again_registers_with_its_new_contents, NULL),
		HOST_TEST(test_absent_exhausted_or_forbidden_hugepages_give_a_working_device, NULL),
		HOST_TEST(test_eal_for_dma_starts_on_ordinary_pages_when_hugepages_are_forbidden,
			  "eth"),
		HOST_TEST(test_registering_forbidden_hugepages_is_refused, NULL),
		HOST_TEST(test_limit_of_no_locked_memory_gives_a_working_device, NULL),
		HOST_TEST(
			test_tiny_limit_for_a_host_that_locks_its_memory_gives_a_device_or_a_message,
			NULL),
		HOST_TEST(test_limit_on_file_sizes_gives_a_device_or_a_message, NULL),
		HOST_TEST(test_full_dev_shm_gives_a_working_device, NULL),
	};

	return host_main(argc, argv, tests, RTE_DIM(tests));
}
