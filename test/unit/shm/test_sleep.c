/* SPDX-License-Identifier: BSD-3-Clause */
/* Wake-ups that come at the worst moment. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ends.h"

/* A link that wakes its peer once, between that peer's announcing sleep and reading its pipe. */
static struct shm_link *late_waker;

int
epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
	if (late_waker && plv_load(&late_waker->their_poller->sleeping)) {
		shm_link_wake_sleeper(late_waker);
		late_waker = NULL;
	}
	return epoll_pwait(fd, events, count, timeout, NULL);
}

/* A poller whose flag is looked at when anybody writes to a descriptor. */
static const struct shm_poller_entry *watched;
static bool flagged_during_write;

ssize_t
write(int fd, const void *bytes, size_t length)
{
	if (watched)
		flagged_during_write = plv_load(&watched->sleeping);
	return syscall(SYS_write, fd, bytes, length);
}

/* A poller's thread would take the wake-ups, and set the flag, at moments of its own. */
static void
open_idle_pair(struct end ends[2])
{
	struct plv_endpoint records[2];

	for (int i = 0; i < 2; i++) {
		end_open(&ends[i], "shm", STEPPED_POLLER);
		require(!plv_qp_export(ends[i].qp, &records[i]));
	}
	for (int i = 0; i < 2; i++)
		require(!plv_qp_connect(ends[i].qp, &records[!i]));
	post_receive(&ends[0], 8);
	while (plv_poller_progress(ends[0].poller))
		;
}

static void
test_waker_that_stops_before_its_write_does_not_silence_others(void **state __rte_unused)
{
	struct end ends[2];

	open_idle_pair(ends);
	for (int tries = 0; plv_poller_arm(ends[0].poller); tries++)
		assert_true(tries < 10);

	const struct shm_poller_entry *entry = ((struct shm_poller *)ends[0].poller)->entry;

	watched = entry;
	assert_int_equal(post(&ends[1], PLV_WR_SEND, 8, 0), 1);
	watched = NULL;
	assert_true(flagged_during_write);
	assert_int_equal(plv_load(&entry->sleeping), 0);
	for (int i = 0; i < 2; i++)
		end_close(&ends[i]);
}

static void
test_wake_up_that_housekeeping_swallows_does_not_silence_the_next(void **state __rte_unused)
{
	struct end ends[2], *sleeper = &ends[0], *sender = &ends[1];

	open_idle_pair(ends);
	/* Housekeeping falls due in the last look before the sleep. */
	((struct shm_poller *)sleeper->poller)->next_housekeeping = 0;
	late_waker = ((struct shm_qp *)sender->qp)->link;
	for (int tries = 0; !shm_prepare_sleep((struct soft_poller *)sleeper->poller); tries++)
		assert_true(tries < 10);
	assert_null(late_waker);

	struct pollfd descriptor = { .fd = plv_poller_fd(sleeper->poller), .events = POLLIN };

	assert_int_equal(post(sender, PLV_WR_SEND, 8, 0), 1);
	assert_int_equal(poll(&descriptor, 1, 0), 1);
	for (int i = 0; i < 2; i++)
		end_close(&ends[i]);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_waker_that_stops_before_its_write_does_not_silence_others),
		cmocka_unit_test(test_wake_up_that_housekeeping_swallows_does_not_silence_the_next),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
