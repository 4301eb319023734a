/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A server of one-sided requests that never polls, and clients that come and go. Every other one
 * is killed. Prints what the server holds after a tenth of them, and after all.
 *
 *   clients DEVICE COUNT [no-thread]
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "peers.h"

static void
be_client(struct peer server, const char *device, struct plv_sge target, long number)
{
	struct host host;
	struct plv_wc wc;

	host_open(&host, device, 2 + (int)(number % 100));

	struct plv_qp *qp = qp_new(&host, (struct plv_qp_init){ 0 });
	const struct plv_send_wr wr = { .opcode = PLV_WR_WRITE,
					.flags = PLV_SEND_SIGNALED | PLV_SEND_INLINE,
					.sg_list = &(struct plv_sge){ (uintptr_t)&number,
								      sizeof(number), 0 },
					.num_sge = 1,
					.remote_addr = target.addr,
					.rkey = target.lkey };

	join(qp, server);
	hear(server, &(char){ 0 }, 1);
	must(plv_post_send(qp, &wr, 1));
	require(plv_cq_wait(host.end.cq, &wc, 1, 1000 * LONGEST_WAIT_SECONDS) == 1 && !wc.status,
		"client %ld cannot write", number);
	if (number % 2) {
		must(plv_qp_destroy(qp));
		must(plv_cq_destroy(host.end.cq) ?: plv_poller_destroy(host.end.poller));
	}
	tell(server, "", 1);
	pause();
}

static void
print_usage(const char *when)
{
	const struct usage usage = usage_now();

	printf("\"%s\": {", when);
	for (int i = 0; i < RESOURCES; i++)
		printf("%s\"%s\": %ld", i ? ", " : "", resource_names[i], usage.of[i]);
	printf("}");
}

int
main(int argc, char **argv)
{
	const long count = argc >= 3 ? strtol(argv[2], NULL, 10) : 0;
	struct plv_mr *mr;
	struct host host;
	void *memory;

	require(count >= 10, "Usage: clients DEVICE COUNT [no-thread]");
	host_open(&host, argv[1], 1);
	if (argc > 3) {
		must(plv_cq_destroy(host.end.cq) ?: plv_poller_destroy(host.end.poller));
		must(plv_poller_create(host.end.device,
				       PLV_SIZED(plv_poller_attr, .flags = PLV_POLLER_F_NO_THREAD),
				       &host.end.poller));
		must(plv_cq_create(host.end.poller, NULL, &host.end.cq));
	}
	must(plv_mem_alloc(host.end.device, sizeof(long), &memory));
	must(plv_mr_reg(host.end.pd, memory, sizeof(long), ALL_RIGHTS, &mr));
	printf("{");
	for (long number = 1; number <= count; number++) {
		const struct peer client = peer_fork();

		if (!client.pid)
			be_client(client, argv[1],
				  (struct plv_sge){ (uintptr_t)memory, 0, plv_mr_rkey(mr) },
				  number);

		struct plv_qp *qp = qp_new(&host, (struct plv_qp_init){ 0 });

		join(qp, client);
		tell(client, "", 1);
		hear(client, &(char){ 0 }, 1);
		require(*(volatile long *)memory == number, "client %ld has written nothing",
			number);
		peer_kill(client);
		must(plv_qp_destroy(qp));
		if (number == count / 10) {
			print_usage("early");
			printf(", ");
		}
	}
	print_usage("late");
	printf("}\n");
	fflush(stdout);
	_exit(0);
}
