/* SPDX-License-Identifier: BSD-3-Clause */
#include "rig.h"

#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int
rig_check(int result, const char *call, const char *file, int line)
{
	if (result < 0) {
		print_error("%s:%d: %s gave %d: %s\n", file, line, call, result, plv_last_error());
		fail();
	}
	return result;
}

void
rig_open(struct rig *rig, const char *device)
{
	void *buffer;

	*rig = (struct rig){ 0 };
	OK(plv_device_open(device, &rig->dev));
	OK(plv_poller_create(rig->dev, NULL, &rig->poller));
	OK(plv_pd_create(rig->dev, &rig->pd));
	OK(plv_mem_alloc(rig->dev, RIG_BUFFER, &buffer));
	OK(plv_mr_reg(rig->pd, buffer, RIG_BUFFER, RIG_RIGHTS, &rig->mr));
	rig->buffer = buffer;
}

void
rig_pair(struct rig *rig, uint32_t depth)
{
	rig->a = end_create(rig, rig->poller, PLV_QPT_RC, depth);
	rig->b = end_create(rig, rig->poller, PLV_QPT_RC, depth);
	ends_connect(rig->a.qp, rig->b.qp);
}

void
rig_close(struct rig *rig)
{
	end_destroy(&rig->a);
	end_destroy(&rig->b);
	OK(plv_mr_dereg(rig->mr));
	OK(plv_mem_free(rig->dev, rig->buffer));
	OK(plv_pd_destroy(rig->pd));
	OK(plv_poller_destroy(rig->poller));
	OK(plv_device_close(rig->dev));
}

struct end
end_create(struct rig *rig, struct plv_poller *poller, uint32_t type, uint32_t depth)
{
	const struct plv_cq_attr attr = { .size = sizeof(attr), .depth = 2 * depth };
	struct plv_qp_init init = { .size = sizeof(init),
				    .type = type,
				    .max_send_wr = depth,
				    .max_recv_wr = depth,
				    .max_send_sge = 6,
				    .max_inline = 96 };
	struct end end;

	OK(plv_cq_create(poller, &attr, &end.cq));
	init.send_cq = end.cq;
	OK(plv_qp_create(rig->pd, &init, &end.qp));
	return end;
}

void
end_destroy(struct end *end)
{
	OK(plv_qp_destroy(end->qp));
	OK(plv_cq_destroy(end->cq));
	*end = (struct end){ 0 };
}

void
ends_connect(struct plv_qp *a, struct plv_qp *b)
{
	struct plv_endpoint of_a, of_b;

	OK(plv_qp_export(a, &of_a));
	OK(plv_qp_export(b, &of_b));
	OK(plv_qp_connect(a, &of_b));
	OK(plv_qp_connect(b, &of_a));
}

struct plv_sge
rig_sge(const struct rig *rig, size_t offset, uint32_t length)
{
	return (struct plv_sge){ (uintptr_t)rig->buffer + offset, length, plv_mr_lkey(rig->mr) };
}

struct plv_send_wr
rig_write(const struct rig *rig, const struct plv_sge *sge, size_t offset)
{
	return (struct plv_send_wr){ .opcode = PLV_WR_WRITE,
				     .flags = PLV_SEND_SIGNALED,
				     .sg_list = sge,
				     .num_sge = 1,
				     .remote_addr = (uintptr_t)rig->buffer + offset,
				     .rkey = plv_mr_rkey(rig->mr) };
}

uint64_t
rig_now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void
rig_reap(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count)
{
	const uint64_t deadline = rig_now_ms() + RIG_TIMEOUT_MS;

	for (unsigned int done = 0; (done += OK(plv_cq_poll(cq, wcs + done, count - done))) < count;
	     usleep(20))
		assert_true(rig_now_ms() < deadline);
}

struct plv_wc
rig_run(struct end *end, const struct plv_send_wr *wr)
{
	struct plv_wc wc;

	assert_int_equal(OK(plv_post_send(end->qp, wr, 1)), 1);
	rig_reap(end->cq, &wc, 1);
	return wc;
}

uint64_t
rig_counter(struct rig *rig, const char *name)
{
	struct plv_counter counters[32];
	const int count = OK(plv_device_counters(rig->dev, counters, 32));

	for (int i = 0; i < count && i < 32; i++)
		if (strcmp(counters[i].name, name) == 0)
			return counters[i].value;
	fail_msg("there is no counter %s", name);
	return 0;
}

uint8_t *
rig_sparse(size_t length)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}
