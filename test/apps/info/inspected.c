/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * inspected DEVICE IDLE-QPS: a process for plv-info to look at. One of its QPs makes a WRITE, and
 * then one that fails. It prints what it knows as JSON, and ends when its input does.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <pollverbs.h>

#define LENGTH 4096
#define DEADLINE_MS 60000

static int
check(int result)
{
	if (result < 0)
		errx(1, "%s", plv_last_error());
	return result;
}

static struct plv_qp *
new_qp(struct plv_pd *pd, struct plv_cq *cq)
{
	struct plv_qp *qp;

	check(plv_qp_create(
		pd, PLV_SIZED(plv_qp_init, .send_cq = cq, .max_send_wr = 2, .max_recv_wr = 1),
		&qp));
	return qp;
}

static struct plv_wc
write_from(struct plv_qp *qp, struct plv_cq *cq, struct plv_mr *mr, char *memory, size_t offset)
{
	const struct plv_sge local = { (uintptr_t)memory + offset, 100, plv_mr_lkey(mr) };
	const struct plv_send_wr wr = { .wr_id = (uintptr_t)memory,
					.opcode = PLV_WR_WRITE,
					.flags = PLV_SEND_SIGNALED,
					.sg_list = &local,
					.num_sge = 1,
					.remote_addr = (uintptr_t)memory,
					.rkey = plv_mr_rkey(mr) };
	struct plv_wc wc;

	check(plv_post_send(qp, &wr, 1));
	check(plv_cq_wait(cq, &wc, 1, DEADLINE_MS));
	return wc;
}

/* The child has its parent's objects, but no device. */
static pid_t
start_child(void)
{
	int ready[2];
	char byte;

	if (pipe(ready) < 0)
		err(1, "pipe");

	const pid_t child = fork();

	close(ready[1]);
	if (!child)
		_exit(read(STDIN_FILENO, &byte, 1) != 0);
	if (child < 0 || read(ready[0], &byte, 1) != 0)
		err(1, "fork");
	return child;
}

int
main(int argc, char **argv)
{
	struct plv_endpoint records[2];
	struct plv_counter counters[32];
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_qp *qps[2];
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_mr *mr;
	char *memory = aligned_alloc(LENGTH, LENGTH);

	if (argc != 3)
		errx(2, "usage: inspected DEVICE IDLE-QPS");
	check(plv_device_open(argv[1], &device));
	check(plv_pd_create(device, &pd));
	check(plv_poller_create(device, NULL, &poller));
	check(plv_cq_create(poller, PLV_SIZED(plv_cq_attr, .depth = 4096), &cq));
	check(plv_mr_reg(pd, memory, LENGTH, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE,
			 &mr));
	for (long i = strtol(argv[2], NULL, 10); i > 0; i--) {
		check(plv_qp_destroy(new_qp(pd, cq)));
		new_qp(pd, cq);
	}
	for (int i = 0; i < 2; i++)
		check(plv_qp_export(qps[i] = new_qp(pd, cq), &records[i]));
	for (int i = 0; i < 2; i++)
		check(plv_qp_connect(qps[i], &records[!i]));
	check(plv_qp_destroy(new_qp(pd, cq)));
	write_from(qps[0], cq, mr, memory, 1000);

	const struct plv_wc wc = write_from(qps[0], cq, mr, memory, LENGTH - 10);
	const int count = check(plv_qp_counters(qps[0], counters, 32));

	printf("{\"child\": %d, ", start_child());
	printf("\"qp\": %u, \"peer_qpn\": %u, \"key\": %u, \"error\": \"%s\", \"counters\": {",
	       plv_qp_num(qps[0]), plv_qp_num(qps[1]), plv_mr_rkey(mr),
	       plv_wc_explain(qps[0], &wc));
	for (int i = 0; i < count; i++)
		printf("%s\"%s\": %" PRIu64, i ? ", " : "", counters[i].name, counters[i].value);
	puts("}}");
	fflush(stdout);
	_exit(getchar() != EOF);
}
