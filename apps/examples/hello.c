/* SPDX-License-Identifier: BSD-3-Clause */
/* Connect two QPs and WRITE from one to the other. Usage: hello [DEVICE] */
#include <stdio.h>
#include <stdlib.h>

#include <pollverbs.h>

static void
check(int result)
{
	if (result < 0) {
		fprintf(stderr, "hello: %s\n", plv_last_error());
		exit(1);
	}
}

int
main(int argc, char **argv)
{
	char inbox[32] = "";
	const char greeting[] = "hello, RDMA";
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_mr *mr;
	struct plv_qp *qp[2];
	struct plv_endpoint record[2];

	check(plv_device_open(argc > 1 ? argv[1] : "shm", &device));
	check(plv_poller_create(device, NULL, &poller));
	check(plv_cq_create(poller, NULL, &cq));
	check(plv_pd_create(device, &pd));
	check(plv_mr_reg(pd, inbox, sizeof(inbox), PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE,
			 &mr));

	/* Two programs would swap their records, and the inbox's address and key, by any means. */
	struct plv_qp_init init = { 0 };

	init.size = sizeof(init);
	init.send_cq = cq;
	for (int i = 0; i < 2; i++) {
		check(plv_qp_create(pd, &init, &qp[i]));
		check(plv_qp_export(qp[i], &record[i]));
	}
	check(plv_qp_connect(qp[0], &record[1]));
	check(plv_qp_connect(qp[1], &record[0]));

	struct plv_sge data = { (uintptr_t)greeting, sizeof(greeting), 0 };
	struct plv_send_wr write = { 0 };
	struct plv_wc done;

	write.opcode = PLV_WR_WRITE;
	write.flags = PLV_SEND_INLINE | PLV_SEND_SIGNALED;
	write.sg_list = &data;
	write.num_sge = 1;
	write.remote_addr = (uintptr_t)inbox;
	write.rkey = plv_mr_rkey(mr);
	check(plv_post_send(qp[0], &write, 1));
	check(plv_cq_wait(cq, &done, 1, 5000));
	printf("%s: %s\n", plv_wc_status_name(done.status), inbox);
	return done.status;
}
