/* SPDX-License-Identifier: BSD-3-Clause */
/* A group whose members are other processes: they stop, die and are replaced. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "ends.h"

#define TEST(name) static void name(void **state __rte_unused)
#define DEPTH 64u
#define MANY (8 * SHM_SLOTS)

static struct plv_gid group;

struct member {
	struct end *end;
	struct plv_qp *qp;
	struct plv_cq *cq;
	struct plv_ah *ah;
	uint32_t sent;
};

static void
give_receive(const struct member *member)
{
	struct plv_sge sge = { (uintptr_t)member->end->buffer, 64, plv_mr_lkey(member->end->mr) };

	require(plv_post_recv(member->qp, &(struct plv_recv_wr){ .sg_list = &sge, .num_sge = 1 },
			      1) == 1);
}

static struct member
join(struct end *end, uint32_t flags)
{
	struct member member = { .end = end };

	require(!plv_cq_create(end->poller, NULL, &member.cq));
	require(!plv_qp_create(end->pd,
			       PLV_SIZED(plv_qp_init, .type = PLV_QPT_UD, .send_cq = member.cq,
					 .max_send_wr = DEPTH, .max_recv_wr = MANY),
			       &member.qp));
	require(!plv_mcast_join(member.qp, &group, flags, &member.ah));
	for (uint32_t i = 0; i < MANY; i++)
		give_receive(&member);
	return member;
}

static void
leave(const struct member *member)
{
	plv_mcast_detach(member->qp, &group);
	require(!plv_qp_destroy(member->qp) && !plv_cq_destroy(member->cq) &&
		!plv_ah_destroy(member->ah));
}

/* Each datagram has its number. Returns whether it completed within its post. */
static bool
publish(struct member *member)
{
	const struct plv_send_wr wr = { .opcode = PLV_WR_SEND_IMM,
					.flags = PLV_SEND_SIGNALED,
					.imm = member->sent++,
					.ah = member->ah,
					.remote_qpn = PLV_MULTICAST_QPN,
					.remote_qkey = PLV_CM_UDP_QKEY };
	const struct soft_sq *sq = &((struct soft_qp *)member->qp)->sq;
	struct plv_wc wc;

	plv_poller_progress(member->end->poller);
	require(plv_post_send(member->qp, &wr, 1) == 1);

	const bool at_once = sq->done == member->sent;

	require(plv_cq_wait(member->cq, &wc, 1, 20000) == 1 && wc.status == PLV_WC_SUCCESS);
	return at_once;
}

static uint32_t
take(const struct member *member)
{
	struct plv_wc wc;

	require(plv_cq_wait(member->cq, &wc, 1, 20000) == 1 && wc.status == PLV_WC_SUCCESS);
	return wc.imm;
}

/* Tells its parent when it has joined, and then the number of each datagram. */
static void
subscribe(struct end *end)
{
	const struct member member = join(end, 0);

	for (uint32_t number = 0;; number = take(&member))
		send_bytes(end, &number, sizeof(number));
}

static uint32_t
heard_by(struct end *holder)
{
	uint32_t number;

	receive_bytes(holder, &number, sizeof(number));
	return number;
}

/* `holder` only keeps the child. */
static void
start_subscriber(struct end *holder, const char *device)
{
	end_open(holder, "shm", NULL);
	start_child(holder, device, subscribe);
	heard_by(holder);
}

TEST(stopped_and_dead_members_cost_the_others_nothing)
{
	struct end stopped, dead, ends[2];

	start_subscriber(&stopped, "shm");
	start_subscriber(&dead, "shm");
	end_open(&ends[0], "shm", STEPPED_POLLER);
	end_open(&ends[1], "shm", STEPPED_POLLER);

	struct member sender = join(&ends[0], PLV_MCAST_SEND_ONLY), live = join(&ends[1], 0);

	stop_child(&stopped);
	for (uint32_t i = 0; i < MANY; i++) {
		if (i == DEPTH)
			kill_child(&dead);
		require(publish(&sender));
		require(take(&live) == i);
	}
	require(counter(&ends[0], "tx_drops") >= MANY - SHM_SLOTS);
	kill(stopped.child, SIGCONT);
	require(heard_by(&stopped) == 0);
	stop_child(&stopped);
	leave(&sender);
	leave(&live);
	end_close(&ends[0]);
	end_close(&ends[1]);
	end_close(&stopped);
	end_close(&dead);
}

TEST(only_member_that_stops_holds_the_sender_up_once_at_most)
{
	struct end holder, end;
	unsigned int waits = 0;

	start_subscriber(&holder, "shm");
	end_open(&end, "shm", STEPPED_POLLER);

	struct member sender = join(&end, PLV_MCAST_SEND_ONLY);

	stop_child(&holder);
	for (uint32_t i = 0; i < MANY; i++)
		waits += !publish(&sender);
	require(waits <= 1);
	leave(&sender);
	end_close(&end);
	end_close(&holder);
}

/* `other` makes the table. The successor takes its entry, and the address of `first`. */
TEST(group_outlives_its_first_member_whose_successor_gets_one_copy)
{
	struct end first, other, successor, end;
	char device[32];

	snprintf(device, sizeof(device), "shm,ip=127.9.%d.%d", getpid() >> 8 & 255, getpid() & 255);
	start_subscriber(&other, "shm");
	start_subscriber(&first, device);
	end_open(&end, "shm", STEPPED_POLLER);

	struct member sender = join(&end, PLV_MCAST_SEND_ONLY);

	publish(&sender);
	require(heard_by(&first) == 0 && heard_by(&other) == 0);
	end_close(&other);
	end_close(&first);
	start_subscriber(&successor, device);
	for (uint32_t i = 1; i < 4; i++) {
		publish(&sender);
		require(heard_by(&successor) == i);
	}
	leave(&sender);
	end_close(&end);
	end_close(&successor);
}

static _Thread_local struct end *woken_by_a_sleep;

/* However slow the child is, it takes its datagram within the library's next sleep. */
int
usleep(useconds_t us)
{
	struct end *holder = woken_by_a_sleep;

	woken_by_a_sleep = NULL;
	if (holder) {
		kill(holder->child, SIGCONT);
		require(heard_by(holder) == 0);
	}
	return nanosleep(&(struct timespec){ us / 1000000, us % 1000000 * 1000L }, NULL);
}

TEST(sender_that_closes_waits_for_a_member_to_pick_up_its_lane)
{
	struct end late, end;

	start_subscriber(&late, "shm");
	stop_child(&late);
	end_open(&end, "shm", STEPPED_POLLER);

	struct member sender = join(&end, PLV_MCAST_SEND_ONLY);

	publish(&sender);
	leave(&sender);
	woken_by_a_sleep = &late;
	end_close(&end);
	assert_null(woken_by_a_sleep);
	end_close(&late);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(stopped_and_dead_members_cost_the_others_nothing),
		cmocka_unit_test(only_member_that_stops_holds_the_sender_up_once_at_most),
		cmocka_unit_test(group_outlives_its_first_member_whose_successor_gets_one_copy),
		cmocka_unit_test(sender_that_closes_waits_for_a_member_to_pick_up_its_lane),
	};

	group = plv_gid_of_ipv4(&(uint32_t){ htonl(0xef000000 | getpid()) });
	return cmocka_run_group_tests(tests, NULL, NULL);
}
