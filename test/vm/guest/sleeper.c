/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: sleeper DEVICE
 * The main thread sleeps on a CQ. At each SIGUSR1 another thread sends it a message
 * through another poller. It prints "asleep N" before its Nth sleep, until it is killed.
 */
#include <pollverbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "must.h"

#define SLEEP_MS 600000

struct side {
	struct plv_poller *poller;
	struct plv_cq *cq;
	struct plv_qp *qp;
	struct plv_endpoint endpoint;
};

static sigset_t trigger;

static void
open_side(struct plv_device *device, struct plv_pd *pd, struct side *side)
{
	struct plv_qp_init init = { .size = sizeof(init) };

	MUST_PLV(plv_poller_create(device, NULL, &side->poller));
	MUST_PLV(plv_cq_create(side->poller, NULL, &side->cq));
	init.send_cq = side->cq;
	MUST_PLV(plv_qp_create(pd, &init, &side->qp));
	MUST_PLV(plv_qp_export(side->qp, &side->endpoint));
}

static void *
send_on_signal(void *qp)
{
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND_IMM };
	int number;

	while (sigwait(&trigger, &number) == 0) {
		MUST_PLV(plv_post_send(qp, &wr, 1) - 1);
		wr.imm++;
	}
	return NULL;
}

int
main(int argc, char **argv)
{
	struct side sleeper, sender;
	struct plv_device *device;
	struct plv_pd *pd;
	pthread_t thread;
	struct plv_wc wc;

	if (argc != 2)
		errx(2, "usage: %s DEVICE", argv[0]);
	sigemptyset(&trigger);
	sigaddset(&trigger, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &trigger, NULL);

	MUST_PLV(plv_device_open(argv[1], &device));
	MUST_PLV(plv_pd_create(device, &pd));
	open_side(device, pd, &sleeper);
	open_side(device, pd, &sender);
	MUST_PLV(plv_qp_connect(sleeper.qp, &sender.endpoint));
	MUST_PLV(plv_qp_connect(sender.qp, &sleeper.endpoint));
	MUST(pthread_create(&thread, NULL, send_on_signal, sender.qp) == 0);

	for (uint32_t round = 0;; round++) {
		MUST_PLV(plv_post_recv(sleeper.qp, &(struct plv_recv_wr){ 0 }, 1) - 1);
		MUST_PLV(plv_cq_arm(sleeper.cq, 0));
		dprintf(1, "asleep %u\n", round);
		MUST_PLV(plv_poller_wait(sleeper.poller, NULL, SLEEP_MS));
		MUST(plv_cq_poll(sleeper.cq, &wc, 1) == 1);
		MUST(wc.status == PLV_WC_SUCCESS && wc.imm == round);
	}
}
