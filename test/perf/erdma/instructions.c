/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * erdma-instructions DEVICE all|last|one|armed
 *
 * Bursts of 32 inline WRITEs of 8 bytes, all or only the last signalled; or one such WRITE a call.
 * `armed` is `all` with the CQ armed before each poll, which on `verbs` fetches a completion.
 * Prints how many requests and completions there were. To count inside the two calls alone, use
 *   valgrind --tool=callgrind --collect-atstart=no --toggle-collect=plv_post_send
 * and likewise plv_cq_poll; on `emu`, count only the first thread. Every poll finds its completions
 * ready.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "rig.h"

#define BURST 32
#define ROUNDS 200
#define DEPTH 128

int
main(int argc, char **argv)
{
	const char *mode = argc == 3 ? argv[2] : "";
	const bool arms = strcmp(mode, "armed") == 0;
	const int burst = strcmp(mode, "one") == 0 ? 1 : BURST;
	const int signalled = arms || strcmp(mode, "all") == 0 ? BURST : 1;

	if (signalled != burst && strcmp(mode, "last") != 0) {
		fputs("Usage: erdma-instructions DEVICE all|last|one|armed\n", stderr);
		return 2;
	}

	struct plv_send_wr wrs[BURST];
	struct plv_sge sges[BURST];
	struct plv_wc wcs[BURST];
	struct rig rig;

	rig_open(&rig, argv[1]);
	rig_pair(&rig, DEPTH);
	for (size_t i = 0; i < BURST; i++) {
		sges[i] = rig_sge(&rig, i * 8, 8);
		wrs[i] = rig_write(&rig, &sges[i], RIG_PAGE + i * 8);
		wrs[i].flags =
			PLV_SEND_INLINE | (burst - (int)i <= signalled ? PLV_SEND_SIGNALED : 0);
	}
	for (int round = 1, polled = 0; round <= ROUNDS; round++) {
		memset(rig.buffer, round, (size_t)burst * 8);
		assert_int_equal(plv_post_send(rig.a.qp, wrs, burst), burst);
		for (int tick = 0;
		     memcmp(rig.buffer + RIG_PAGE, rig.buffer, (size_t)burst * 8) != 0; tick++) {
			assert_true(tick < RIG_TIMEOUT_MS);
			usleep(1000);
		}
		/* Give the completions time. A short poll only adds cost. */
		for (int tick = 0; polled < round * signalled; tick++) {
			assert_true(tick < RIG_TIMEOUT_MS);
			if (arms) {
				OK(plv_cq_arm(rig.a.cq, 0));
				OK(plv_poller_wait(rig.poller, NULL, RIG_TIMEOUT_MS));
			}
			usleep(1000);

			const int count = OK(plv_cq_poll(rig.a.cq, wcs, BURST));

			for (int i = 0; i < count; i++)
				assert_int_equal(wcs[i].status, PLV_WC_SUCCESS);
			polled += count;
		}
	}
	rig_close(&rig);
	printf("{\"requests\": %d, \"completions\": %d}\n", ROUNDS * burst, ROUNDS * signalled);
	return 0;
}
