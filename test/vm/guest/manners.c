/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Usage: manners DEVICE
 * What only real pinning and a real VFIO device can show: memory that is replaced under a
 * region registers with its new pages, and a child of fork() keeps neither pages nor device.
 */
#include <pollverbs.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "must.h"

#define MAPPING (2 << 20)
#define BYTES 4096
#define TIMEOUT_MS 60000

static struct plv_device *device;
static struct plv_poller *poller;
static struct plv_pd *pd;
static struct plv_cq *cq;
static struct plv_qp *qps[2];

static void
connect_to_self(const char *name)
{
	struct plv_endpoint records[2];

	MUST_PLV(plv_device_open(name, &device));
	MUST_PLV(plv_poller_create(device, NULL, &poller));
	MUST_PLV(plv_pd_create(device, &pd));
	MUST_PLV(plv_cq_create(poller, NULL, &cq));
	for (int i = 0; i < 2; i++) {
		MUST_PLV(plv_qp_create(pd, PLV_SIZED(plv_qp_init, .send_cq = cq), &qps[i]));
		MUST_PLV(plv_qp_export(qps[i], &records[i]));
	}
	for (int i = 0; i < 2; i++)
		MUST_PLV(plv_qp_connect(qps[i], &records[!i]));
}

static struct plv_mr *
map_and_register(char **addr)
{
	struct plv_mr *mr;

	*addr = mmap(*addr, MAPPING, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | (*addr ? MAP_FIXED : 0), -1, 0);
	MUST(*addr != MAP_FAILED);
	MUST_PLV(plv_mr_reg(pd, *addr, 2 * BYTES, PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE,
			    &mr));
	return mr;
}

/* The adapter copies the region's first half to its second. */
static void
check_copy(char *addr, struct plv_mr *mr, char value)
{
	const struct plv_sge sge = { (uintptr_t)addr, BYTES, plv_mr_lkey(mr) };
	const struct plv_send_wr wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = PLV_WR_WRITE,
					.flags = PLV_SEND_SIGNALED,
					.remote_addr = (uintptr_t)addr + BYTES,
					.rkey = plv_mr_rkey(mr) };
	struct plv_wc wc;

	memset(addr, value, BYTES);
	MUST(plv_post_send(qps[0], &wr, 1) == 1);
	MUST(plv_cq_wait(cq, &wc, 1, TIMEOUT_MS) == 1 && wc.status == PLV_WC_SUCCESS);
	MUST(memcmp(addr, addr + BYTES, BYTES) == 0);
}

int
main(int argc, char **argv)
{
	char *addr = NULL, byte;
	int life[2], status;

	if (argc != 2)
		errx(2, "usage: %s DEVICE", argv[0]);

	connect_to_self(argv[1]);

	struct plv_mr *old = map_and_register(&addr);

	check_copy(addr, old, 1);

	struct plv_mr *new = map_and_register(&addr);

	check_copy(addr, new, 2);
	MUST_PLV(plv_mr_dereg(old));
	MUST(pipe(life) == 0);
	if (fork() == 0)
		return close(life[1]) || read(life[0], &byte, 1);
	check_copy(addr, new, 3);

	MUST_PLV(plv_qp_destroy(qps[0]) ?: plv_qp_destroy(qps[1]) ?: plv_mr_dereg(new));
	MUST_PLV(plv_cq_destroy(cq) ?: plv_pd_destroy(pd) ?: plv_poller_destroy(poller));
	MUST_PLV(plv_device_close(device) ?: plv_device_open(argv[1], &device));
	MUST_PLV(plv_device_close(device));
	MUST(close(life[1]) == 0 && wait(&status) > 0 && status == 0);
	return 0;
}
