/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Eight senders into the SRQ of a slow receiver. Prints Jain's index of what they get.
 *
 *   shares DEVICE rc|dc BATCH    the receiver posts so many receives at a time
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "peers.h"

#define SENDERS 8
#define MESSAGES 8000
/* On shm the unreserved half of a batch goes to whoever has a CPU, which evens out slowly. */
#define SHM_BATCHES 400
#define WORK_US 100

static void
be_sender(struct peer receiver, const char *device, bool is_dc, int index)
{
	struct plv_wc wc;
	struct host host;

	host_open(&host, device, 2 + index);

	struct plv_qp *qp =
		qp_new(&host, (struct plv_qp_init){ .type = is_dc ? PLV_QPT_DCI : PLV_QPT_RC });
	const struct plv_endpoint_info info = join(qp, receiver);
	struct plv_send_wr wr = message_for(&host, &info);

	host.buffer.length = 8;
	wr.opcode = PLV_WR_SEND_IMM;
	wr.imm = index;
	while (plv_post_send(qp, &wr, 1) == 1)
		continue;
	tell(receiver, "", 1);
	while (plv_cq_wait(host.end.cq, &wc, 1, 1000 * LONGEST_WAIT_SECONDS) == 1 && !wc.status)
		must(plv_post_send(qp, &wr, 1));
	_exit(1);
}

int
main(int argc, char **argv)
{
	const long batch = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
	double got[SENDERS] = { 0 }, sum = 0, squares = 0;
	struct peer senders[SENDERS];
	struct plv_srq *srq;
	struct host host;
	struct plv_wc wc;

	require(batch > 0, "Usage: shares DEVICE rc|dc BATCH");

	const bool is_dc = strcmp(argv[2], "dc") == 0;
	const long messages = MAX(MESSAGES, device_is(argv[1], "shm") ? SHM_BATCHES * batch : 0);

	for (int i = 0; i < SENDERS; i++)
		if (!(senders[i] = peer_fork()).pid)
			be_sender(senders[i], argv[1], is_dc, i);
	host_open(&host, argv[1], 1);
	must(plv_srq_create(host.end.pd, host.end.poller, NULL, &srq));
	for (int i = 0; i < SENDERS; i++) {
		join(qp_new(&host, (struct plv_qp_init){ .type = is_dc ? PLV_QPT_DCT : PLV_QPT_RC,
							 .srq = srq }),
		     senders[i]);
		hear(senders[i], &(char){ 0 }, 1);
	}

	const struct plv_recv_wr receive = receive_into(&host);

	for (long taken = 0; taken < messages; taken++) {
		for (long n = 0; n < batch && taken % batch == 0; n++)
			require(plv_post_srq_recv(srq, &receive, 1) == 1, "the SRQ is full");
		require(plv_cq_wait(host.end.cq, &wc, 1, 1000 * LONGEST_WAIT_SECONDS) == 1 &&
				!wc.status,
			"no message has come");
		got[wc.imm % SENDERS]++;
		usleep(WORK_US);
	}
	for (int i = 0; i < SENDERS; i++) {
		sum += got[i];
		squares += got[i] * got[i];
		peer_kill(senders[i]);
	}
	printf("{\"fairness\": %.4f}\n", sum * sum / (SENDERS * squares));
	fflush(stdout);
	_exit(0);
}
