/* SPDX-License-Identifier: BSD-3-Clause */
/* Peers that die, stop, write garbage or belong to another user. */
#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ends.h"

#define NOBODY 65534

static void
reset_qp(struct end *end)
{
	require(!plv_qp_modify(end->qp, &(struct plv_qp_attr){ .size = sizeof(struct plv_qp_attr) },
			       PLV_QP_STATE));
}

/* Keep both queues full of mixed requests. True once the QP has reported a failure. */
static bool
churn(struct end *end, unsigned int *seed)
{
	static const unsigned int opcodes[] = { PLV_WR_SEND, PLV_WR_WRITE, PLV_WR_READ,
						PLV_WR_WRITE_IMM };
	struct plv_sge sge = { (uintptr_t)end->buffer, 1 << 17, plv_mr_lkey(end->mr) };
	struct plv_wc wcs[16];
	struct plv_event event;
	bool failed = plv_device_next_event(end->dev, &event) && event.type == PLV_EVENT_QP_FATAL;

	require(plv_post_recv(end->qp, &(struct plv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, 1) >=
		0);
	require(post(end, opcodes[rand_r(seed) % 4], 1u << rand_r(seed) % 18, 0) >= 0);
	for (int n = plv_cq_poll(end->cq, wcs, RTE_DIM(wcs)); n > 0; n--)
		failed |= wcs[n - 1].status != PLV_WC_SUCCESS;
	return failed;
}

static void
churn_for_ever(struct end *end)
{
	for (unsigned int seed = 1; !churn(end, &seed);)
		;
	_exit(1);
}

static int
open_descriptors(void)
{
	DIR *fds = opendir("/proc/self/fd");
	int count = 0;

	require(fds);
	while (readdir(fds))
		count++;
	closedir(fds);
	return count;
}

static void
test_kill_at_any_moment_fails_the_qp_within_a_second_and_it_connects_again(
	void **state __rte_unused)
{
	char address[32];
	struct end end;
	unsigned int seed = 2;
	int descriptors = 0;

	/* Each child takes the address that the last one died with. */
	snprintf(address, sizeof(address), "shm,ip=127.77.%d.%d", getpid() >> 8 & 255,
		 getpid() & 255);
	end_open(&end, "shm", NULL);
	for (unsigned int round = 0; round < 25; round++) {
		start_child(&end, address, churn_for_ever);
		for (uint64_t until = plv_now_ns() + round * round * 20 * PLV_US;
		     plv_now_ns() < until;)
			assert_false(churn(&end, &seed));
		/* It stays a zombie, as under a parent that is slow to wait. */
		assert_int_equal(kill(end.child, SIGKILL), 0);
		assert_int_equal(waitid(P_PID, end.child, &(siginfo_t){ 0 }, WEXITED | WNOWAIT), 0);
		for (uint64_t deadline = plv_now_ns() + PLV_SECOND; !churn(&end, &seed);)
			assert_true(plv_now_ns() < deadline);
		kill_child(&end);
		reset_qp(&end);
		while (!TAILQ_EMPTY(&((struct shm_poller *)end.poller)->peers))
			plv_poller_progress(end.poller);
		while (plv_device_next_event(end.dev, &(struct plv_event){ 0 }))
			;
		descriptors = descriptors ?: open_descriptors();
		assert_int_equal(open_descriptors(), descriptors);
	}
	end_close(&end);
}

static void
test_kill_wakes_an_idle_sleeper_in_every_mode(void **state __rte_unused)
{
	for (const int *mode =
		     (const int[]){ PLV_POLLER_CALLER, PLV_POLLER_CORE, PLV_POLLER_ASSISTED, -1 };
	     *mode >= 0; mode++) {
		struct plv_event event;
		struct end end;

		end_open(&end, "shm",
			 &(struct plv_poller_attr){ .size = sizeof(struct plv_poller_attr),
						    .mode = *mode });
		start_child(&end, "shm", sleep_for_ever);
		post_receive(&end, 1);
		assert_int_equal(plv_cq_arm(end.cq, 0), 0);
		assert_int_equal(plv_poller_wait(end.poller, NULL, 20), -ETIMEDOUT);
		kill_child(&end);
		assert_int_equal(plv_poller_wait(end.poller, NULL, 1000), 0);
		assert_int_equal(next_completion(&end).status, PLV_WC_WR_FLUSH_ERR);
		assert_int_equal(plv_device_next_event(end.dev, &event), 1);
		assert_int_equal(event.type, PLV_EVENT_QP_FATAL);
		end_close(&end);
	}
}

/* Direct requests complete in the post, so the polls that take them never have to wait. */
static void
test_kill_is_noticed_by_an_application_that_writes_seldom(void **state __rte_unused)
{
	for (int is_inline = 0; is_inline < 2; is_inline++) {
		unsigned int successes = 0;
		struct end end;

		end_open(&end, "shm", NULL);
		start_child(&end, "shm", sleep_for_ever);

		struct plv_sge sge = { (uintptr_t)end.buffer, 8, plv_mr_lkey(end.mr) };
		struct plv_send_wr wr = { .sg_list = &sge,
					  .num_sge = 1,
					  .opcode = PLV_WR_WRITE,
					  .flags = PLV_SEND_SIGNALED |
						   (is_inline ? PLV_SEND_INLINE : 0),
					  .remote_addr = end.peer.addr,
					  .rkey = end.peer.key };

		assert_int_equal(plv_post_send(end.qp, &wr, 1), 1);
		assert_int_equal(next_completion(&end).status, PLV_WC_SUCCESS);
		kill_child(&end);
		do {
			assert_in_range(successes++, 0, 3);
			usleep(150 * 1000);
			assert_int_equal(plv_post_send(end.qp, &wr, 1), 1);
		} while (next_completion(&end).status == PLV_WC_SUCCESS);
		end_close(&end);
	}
}

static void
receive_one_and_exit(struct end *end)
{
	post_receive(end, 8);
	require(!next_completion(end).status);
}

static void
test_send_that_arrived_succeeds_though_the_receiver_exits_at_once(void **state __rte_unused)
{
	struct end end;

	end_open(&end, "shm", NULL);
	start_child(&end, "shm", receive_one_and_exit);
	assert_int_equal(post(&end, PLV_WR_SEND, 8, 0), 1);
	assert_int_equal(waitid(P_PID, end.child, &(siginfo_t){ 0 }, WEXITED | WNOWAIT), 0);
	assert_int_equal(next_completion(&end).status, PLV_WC_SUCCESS);
	end_close(&end);
}

/* As the thread of a program under plv-run does while that exits. */
static void
receive_one_and_leave_but_go_on(struct end *end)
{
	post_receive(end, 8);
	send_bytes(end, "", 1);
	require(!next_completion(end).status && !plv_device_leave(end->dev));
	send_bytes(end, "", 1);
	receive_bytes(end, &(char){ 0 }, 1);
	plv_poller_progress(end->poller);
	send_bytes(end, &(uint64_t){ counter(end, "broken_links") }, sizeof(uint64_t));
	sleep_for_ever(end);
}

static void
test_calling_a_peer_that_has_just_left_breaks_no_link(void **state __rte_unused)
{
	struct plv_event event;
	struct plv_qp *late;
	uint64_t broken_there;
	struct end end;

	end_open(&end, "shm", STEPPED_POLLER);
	start_child(&end, "shm", receive_one_and_leave_but_go_on);
	receive_bytes(&end, &(char){ 0 }, 1);
	assert_int_equal(post(&end, PLV_WR_SEND, 8, 0), 1);
	receive_bytes(&end, &(char){ 0 }, 1);
	require(!plv_qp_create(end.pd, PLV_SIZED(plv_qp_init, .send_cq = end.cq), &late));
	require(!plv_qp_export(late, &(struct plv_endpoint){ 0 }));
	require(!plv_qp_connect(late, &end.peer.endpoint));
	send_bytes(&end, "", 1);
	receive_bytes(&end, &broken_there, sizeof(broken_there));
	assert_int_equal(next_completion(&end).status, PLV_WC_SUCCESS);
	assert_int_equal(broken_there + counter(&end, "broken_links"), 0);
	assert_int_equal(plv_device_next_event(end.dev, &event), 0);
	assert_int_equal(plv_qp_destroy(late), 0);
	end_close(&end);
}

static void
test_stopped_peer_hangs_no_call_and_loses_nothing(void **state __rte_unused)
{
	uint64_t deadline = plv_now_ns() + DEADLINE_NS;
	unsigned int seed = 3;
	struct end end;

	end_open(&end, "shm", NULL);
	start_child(&end, "shm", churn_for_ever);
	for (int round = 0; round < 10; round++) {
		stop_child(&end);
		for (int i = 0; i < 2000; i++)
			assert_false(churn(&end, &seed));
		assert_int_equal(post(&end, PLV_WR_SEND, 1, 0), 0);
		assert_int_equal(kill(end.child, SIGCONT), 0);
		for (uint64_t goal = counter(&end, "tx_packets") + 500;
		     counter(&end, "tx_packets") < goal; sched_yield()) {
			assert_false(churn(&end, &seed));
			assert_true(plv_now_ns() < deadline);
		}
	}
	end_close(&end);
}

static struct shm_link *
link_of(struct end *end)
{
	return ((struct shm_qp *)end->qp)->link;
}

static void
scribble(void *memory, size_t length, unsigned int *seed)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)memory)[i] = rand_r(seed);
}

/* Both ends in this process, so that the test can be the peer that misbehaves. */
static void
connect_pair(struct end *a, struct end *b)
{
	struct end *ends[] = { a, b };

	for (int i = 0; i < 2; i++) {
		reset_qp(ends[i]);
		ends[!i]->peer = (struct card){ .addr = (uintptr_t)ends[i]->buffer,
						.key = plv_mr_rkey(ends[i]->mr) };
		require(!plv_qp_export(ends[i]->qp, &ends[!i]->peer.endpoint));
	}
	for (int i = 0; i < 2; i++)
		require(!plv_qp_connect(ends[i]->qp, &ends[i]->peer.endpoint));
}

static void
pass_one_message(struct end *from, struct end *to)
{
	post_receive(to, 8);
	require(post(from, PLV_WR_SEND, 8, 0) == 1);
	require(!next_completion(to).status && !next_completion(from).status);
}

static void
test_garbage_in_any_part_of_a_lane_fails_the_qp_and_spares_other_peers(void **state __rte_unused)
{
	struct end victim, rogue;
	unsigned int seed = 4;

	end_open(&victim, "shm", STEPPED_POLLER);
	start_child(&victim, "shm", sleep_for_ever);

	/* The same poller, with a second QP to the rogue. */
	struct end target = victim;

	require(!plv_qp_create(
		victim.pd,
		&(struct plv_qp_init){ .size = sizeof(struct plv_qp_init), .send_cq = victim.cq },
		&target.qp));
	end_open(&rogue, "shm", STEPPED_POLLER);
	for (int round = 0; round < 40; round++) {
		connect_pair(&target, &rogue);
		pass_one_message(&target, &rogue);
		pass_one_message(&rogue, &target);
		assert_int_equal(post(&target, PLV_WR_SEND, 8, 0), 1);

		struct shm_lane *theirs = link_of(&rogue)->out, *ours = link_of(&rogue)->in;

		if (round % 4 == 0)
			scribble(theirs->requests.slots, sizeof(theirs->requests.slots), &seed);
		else if (round % 4 == 1)
			scribble(ours->responses.slots, sizeof(ours->responses.slots), &seed);
		else if (round % 4 == 2)
			scribble(&ours->requests.consumed, sizeof(uint32_t), &seed);
		else
			scribble(theirs, offsetof(struct shm_lane, requests), &seed);
		assert_int_equal(next_completion(&target).status, PLV_WC_RETRY_EXC_ERR);
		plv_poller_progress(rogue.poller);
		assert_int_equal(plv_load(&rogue.qp->state), PLV_QPS_ERR);
		assert_int_equal(post(&victim, PLV_WR_WRITE, 8, 0), 1);
		assert_int_equal(next_completion(&victim).status, PLV_WC_SUCCESS);
	}
	assert_int_equal(counter(&victim, "broken_links"), 40);
	end_close(&rogue);
	require(!plv_qp_destroy(target.qp));
	end_close(&victim);
}

/* Slots that are stamped and addressed rightly reach the checks behind those. */
static void
test_plausible_garbage_writes_nothing_outside_the_receive_buffer(void **state __rte_unused)
{
	struct end victim, rogue;
	unsigned int seed = 5, failures = 0;

	end_open(&victim, "shm", STEPPED_POLLER);
	end_open(&rogue, "shm", STEPPED_POLLER);
	for (int round = 0; round < 1000; round++) {
		connect_pair(&victim, &rogue);
		pass_one_message(&rogue, &victim);
		post_receive(&victim, 4096);

		struct shm_body *body = shm_reserve_slot(&link_of(&rogue)->requests);

		link_of(&rogue)->sent[link_of(&rogue)->requests.head % SHM_SLOTS].qp = NULL;
		scribble(body, sizeof(*body), &seed);
		body->dest_qpn = plv_qp_num(victim.qp);
		body->src_qpn = plv_qp_num(rogue.qp);
		body->psn = ((struct shm_qp *)victim.qp)->recv_psn;
		body->opcode %= PLV_WR_SEND_INV + 1;
		body->length >>= rand_r(&seed) % 16;
		body->bulk >>= rand_r(&seed) % 32;
		body->key = round % 2 ? plv_mr_rkey(victim.mr) : body->key;
		shm_publish(&link_of(&rogue)->requests);
		for (int i = 0; i < 4; i++) {
			plv_poller_progress(victim.poller);
			plv_poller_progress(rogue.poller);
		}
		failures += plv_load(&victim.qp->state) == PLV_QPS_ERR;
	}
	assert_in_range(failures, 300, 999);
	assert_int_equal(victim.buffer[4096], 0);
	assert_int_equal(memcmp(victim.buffer + 4096, victim.buffer + 4097, BUFFER_SIZE - 4097), 0);
	end_close(&rogue);
	end_close(&victim);
}

static void
try_as_another_user(const struct card *card, pid_t owner, int directory_fd)
{
	struct plv_endpoint ours;
	struct end end;

	if (setgid(NOBODY) || setuid(NOBODY) || prctl(PR_SET_DUMPABLE, 1))
		_exit(2);
	end_open(&end, "shm,ip=127.78.0.1", NULL);
	end.peer = *card;
	end.buffer[0] = 1;
	_exit(shm_open_theirs(owner, directory_fd, 0) != -EACCES || plv_qp_export(end.qp, &ours) ||
	      plv_qp_connect_with(end.qp, &card->endpoint,
				  PLV_SIZED(plv_connect_attr, .timeout_ms = 100)) ||
	      post(&end, PLV_WR_WRITE, 1, 0) != 1 ||
	      next_completion(&end).status != PLV_WC_RETRY_EXC_ERR);
}

static void
test_another_user_can_neither_connect_nor_open_our_memory(void **state __rte_unused)
{
	struct end end;
	pid_t owner = getpid();
	int status;

	if (geteuid() != 0)
		skip_because("only root can become another user");
	end_open(&end, "shm", NULL);

	struct card card = { .addr = (uintptr_t)end.buffer, .key = plv_mr_rkey(end.mr) };

	assert_int_equal(plv_qp_export(end.qp, &card.endpoint), 0);

	pid_t child = fork();

	if (!child)
		try_as_another_user(&card, owner, ((struct shm_device *)end.dev)->dir_fd);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_int_equal(plv_load(&((struct shm_device *)end.dev)->dir->clients_used), 0);
	assert_int_equal(end.buffer[0], 0);
	end_close(&end);
}

static void
test_address_held_by_another_user_is_refused_by_name(void **state __rte_unused)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX,
				    .sun_path = "\0pollverbs-shm:0:127.78.0.2" };
	struct shm_directory *dir;
	struct plv_gid gid;
	pid_t pid;

	if (geteuid() != 0)
		skip_because("only root can become another user");

	int squatter = socket(AF_UNIX, SOCK_STREAM, 0);

	assert_int_equal(
		bind(squatter, (struct sockaddr *)&name,
		     offsetof(struct sockaddr_un, sun_path) + 1 + strlen(name.sun_path + 1)),
		0);
	assert_int_equal(seteuid(NOBODY), 0);

	int listening = listen(squatter, 1);

	assert_int_equal(seteuid(0) | prctl(PR_SET_DUMPABLE, 1) | listening, 0);
	assert_int_equal(plv_gid_parse("127.78.0.2", &gid), 0);
	assert_int_equal(shm_find_device(&gid, &pid, &dir), -EACCES);
	assert_non_null(strstr(plv_last_error(), "another user"));
	close(squatter);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
			test_kill_at_any_moment_fails_the_qp_within_a_second_and_it_connects_again),
		cmocka_unit_test(test_kill_wakes_an_idle_sleeper_in_every_mode),
		cmocka_unit_test(test_kill_is_noticed_by_an_application_that_writes_seldom),
		cmocka_unit_test(test_send_that_arrived_succeeds_though_the_receiver_exits_at_once),
		cmocka_unit_test(test_calling_a_peer_that_has_just_left_breaks_no_link),
		cmocka_unit_test(test_stopped_peer_hangs_no_call_and_loses_nothing),
		cmocka_unit_test(
			test_garbage_in_any_part_of_a_lane_fails_the_qp_and_spares_other_peers),
		cmocka_unit_test(test_plausible_garbage_writes_nothing_outside_the_receive_buffer),
		cmocka_unit_test(test_another_user_can_neither_connect_nor_open_our_memory),
		cmocka_unit_test(test_address_held_by_another_user_is_refused_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
