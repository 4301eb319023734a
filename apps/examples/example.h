/* SPDX-License-Identifier: BSD-3-Clause */
/* What the larger examples share: checks, a clock, and two connected ends. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <err.h>
#include <time.h>

#include <pollverbs.h>

#define TIMEOUT_MS 10000
#define LOCAL_WRITE PLV_ACCESS_LOCAL_WRITE

static inline int
check(int result)
{
	if (result < 0)
		errx(1, "%s", plv_last_error());
	return result;
}

static inline double
now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return (double)t.tv_sec + (double)t.tv_nsec / 1e9;
}

/* One thread's objects. In real use each end is a program of its own. */
struct end {
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_qp *qp;
	struct plv_srq *srq;
};

static inline void
open_end(struct end *end, const char *device, enum plv_poller_mode mode)
{
	check(plv_device_open(device, &end->device));
	check(plv_poller_create(end->device, PLV_SIZED(plv_poller_attr, .mode = mode),
				&end->poller));
	check(plv_pd_create(end->device, &end->pd));
	check(plv_cq_create(end->poller, NULL, &end->cq));
}

static inline void
connect_ends(struct end *a, struct end *b)
{
	struct end *ends[] = { a, b };
	struct plv_endpoint records[2];

	for (int i = 0; i < 2; i++) {
		check(plv_qp_create(
			ends[i]->pd,
			PLV_SIZED(plv_qp_init, .send_cq = ends[i]->cq, .srq = ends[i]->srq),
			&ends[i]->qp));
		check(plv_qp_export(ends[i]->qp, &records[i]));
	}
	check(plv_qp_connect(a->qp, &records[1]));
	check(plv_qp_connect(b->qp, &records[0]));
}

static inline void *
registered_memory(struct end *end, size_t length, uint32_t access, struct plv_mr **mr)
{
	void *memory;

	check(plv_mem_alloc(end->device, length, &memory));
	check(plv_mr_reg(end->pd, memory, length, access, mr));
	return memory;
}

/* The examples never have more in flight than their queues hold. */
static inline void
post(struct end *end, struct plv_send_wr wr, struct plv_sge data)
{
	wr.sg_list = &data;
	wr.num_sge = data.length > 0;
	if (!check(plv_post_send(end->qp, &wr, 1)))
		errx(1, "the send queue is full");
}

static inline void
post_receive(struct end *end, uint64_t id, struct plv_sge buffer)
{
	struct plv_recv_wr wr = { .wr_id = id, .sg_list = &buffer, .num_sge = buffer.length > 0 };

	if (!check(end->srq ? plv_post_srq_recv(end->srq, &wr, 1) : plv_post_recv(end->qp, &wr, 1)))
		errx(1, "the receive queue is full");
}

static inline struct plv_wc
next_completion(struct end *end)
{
	struct plv_wc wc;

	check(plv_cq_wait(end->cq, &wc, 1, TIMEOUT_MS));
	if (wc.status != PLV_WC_SUCCESS)
		errx(1, "a request failed: %s", plv_wc_status_name(wc.status));
	return wc;
}

static inline struct plv_wc
next_receive(struct end *end)
{
	struct plv_wc wc;

	do
		wc = next_completion(end);
	while (!(wc.opcode & PLV_WC_RECV));
	return wc;
}

#endif
