/* SPDX-License-Identifier: BSD-3-Clause */
/* Timestamps on completions, and allocators for queues. */
#include <stdlib.h>
#include <time.h>

#include "harness/objects.h"

#define BOTH_CLOCKS (PLV_CQ_F_TIMESTAMP | PLV_CQ_F_WALL_CLOCK)

static struct plv_wc
read_clocks(void)
{
	struct plv_wc now;
	struct timespec wall;

	check_ok(plv_device_clock(self.dev, &now.timestamp));
	clock_gettime(CLOCK_REALTIME, &wall);
	now.wall_clock = wall.tv_sec * UINT64_C(1000000000) + wall.tv_nsec;
	return now;
}

static void
check_between(const struct plv_wc *wc, uint64_t flags, struct plv_wc from, struct plv_wc to)
{
	if (!(flags & PLV_CQ_F_TIMESTAMP))
		from.timestamp = to.timestamp = 0;
	if (!(flags & PLV_CQ_F_WALL_CLOCK))
		from.wall_clock = to.wall_clock = 0;
	check(from.timestamp <= wc->timestamp && wc->timestamp <= to.timestamp);
	check(from.wall_clock <= wc->wall_clock && wc->wall_clock <= to.wall_clock);
}

TEST(completion_has_the_times_that_its_cq_asks_for, .needs = PLV_CAP_TIMESTAMP)
{
	struct buffer buffer = buffer_new(8);

	for (uint64_t flags = 0; flags <= BOTH_CLOCKS; flags++) {
		struct plv_cq *cq =
			cq_new_on(self.poller, (struct plv_cq_attr){ .depth = 2, .flags = flags });
		struct plv_qp *qp = connected_qp(.send_cq = cq);

		for (uint64_t id = 0; id < 5; id++) {
			const struct plv_wc before = read_clocks();

			if (self.is_requester)
				post_one(qp, id, PLV_WR_SEND, whole(&buffer), NOWHERE);
			else
				post_receive(qp, id, whole(&buffer));

			const struct plv_wc wc = expect_on(cq, id, PLV_WC_SUCCESS);

			check_between(&wc, flags, before, read_clocks());
		}
	}
}

/* A receive that is flushed. Returns the clocks from after its completion was made. */
static struct plv_wc
flush_one(struct plv_qp *qp, uint64_t id)
{
	check_ok(plv_qp_modify(qp, PLV_SIZED(plv_qp_attr, .state = PLV_QPS_INIT, .port = 1),
			       PLV_QP_STATE | PLV_QP_PKEY_INDEX | PLV_QP_PORT | PLV_QP_ACCESS));
	post_receive(qp, id, (struct plv_sge){ 0 });
	qp_move(qp, PLV_QPS_ERR);
	return read_clocks();
}

TEST(times_are_of_the_completion_and_stay_with_it, .needs = PLV_CAP_TIMESTAMP, .alone = true)
{
	for (int resizes = 0; resizes < 2; resizes++) {
		struct plv_cq *cq = cq_new_on(
			self.poller, (struct plv_cq_attr){ .depth = 4, .flags = BOTH_CLOCKS });
		struct plv_wc clocks[5] = { read_clocks() };
		struct plv_qp *qps[4];

		for (int i = 0; i < 4; i++) {
			qps[i] = qp_new(.send_cq = cq);
			clocks[i + 1] = flush_one(qps[i], i);
		}
		destroy(qps[2]);
		if (resizes)
			check_ok(plv_cq_resize(cq, 100));
		for (int i = 0; i < 4; i += i == 1 ? 2 : 1) {
			const struct plv_wc wc = expect_on(cq, i, PLV_WC_WR_FLUSH_ERR);

			check_between(&wc, BOTH_CLOCKS, clocks[i], clocks[i + 1]);
		}
	}
}

TEST(cq_with_times_overflows_like_any_other, .needs = PLV_CAP_TIMESTAMP, .alone = true)
{
	struct plv_cq *cq =
		cq_new_on(self.poller, (struct plv_cq_attr){ .depth = 2, .flags = BOTH_CLOCKS });
	struct plv_wc wcs[3];

	for (int i = 0; i < 3; i++)
		flush_one(qp_new(.send_cq = cq), i);
	check_eq(plv_cq_poll(cq, wcs, 3), 2);
	check_fails(plv_cq_poll(cq, wcs, 3), EOVERFLOW);
}

struct pool {
	int allowed, lent;
};

static void *
lend(void *context, size_t size, size_t alignment)
{
	struct pool *pool = context;

	if (!pool->allowed)
		return NULL;
	pool->allowed--;
	pool->lent++;
	return memset(aligned_alloc(alignment, size), BLANK, size);
}

static void
take_back(void *context, void *memory)
{
	((struct pool *)context)->lent--;
	free(memory);
}

/* These outlast a test that fails. */
static _Thread_local struct pool pool;
static _Thread_local struct plv_allocator allocator;

TEST(queues_live_in_their_allocators_memory_and_give_it_all_back, .needs = PLV_CAP_ALLOCATOR)
{
	pool = (struct pool){ .allowed = 100 };
	allocator = (struct plv_allocator){ lend, take_back, &pool };

	struct plv_cq *cq = cq_new_on(self.poller, (struct plv_cq_attr){ .allocator = &allocator });
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ .allocator = &allocator });
	struct plv_qp_init init = { .size = sizeof(init), .send_cq = cq, .allocator = &allocator };
	struct plv_qp *qp = connected_qp(.allocator = &allocator), *unmade;
	const int lent = pool.lent;

	check(lent >= 3);
	check_traffic_flows(qp);
	check_ok(plv_cq_resize(cq, 5000));
	check_ok(plv_srq_resize(srq, 5000));
	pool.allowed = 1;
	check_fails(plv_qp_create(self.pd, &init, &unmade), ENOMEM);
	check_fails(plv_cq_resize(cq, 10000), ENOMEM);
	check_fails(plv_srq_resize(srq, 10000), ENOMEM);
	check_eq(pool.lent, lent);
	barrier();
	destroy(qp);
	destroy(srq);
	destroy(cq);
	check_eq(pool.lent, 0);
}

static void
check_cq_refused(struct plv_cq_attr attr, int error)
{
	struct plv_cq *cq;

	attr.size = sizeof(attr);
	check_fails(plv_cq_create(self.poller, &attr, &cq), error);
}

TEST(queue_options_are_there_or_refused, .alone = true)
{
	uint64_t ns;

	check_cq_refused((struct plv_cq_attr){ .flags = 4 }, EINVAL);
	check_cq_refused((struct plv_cq_attr){ .reserved = 1 }, EINVAL);
	check_cq_refused((struct plv_cq_attr){ .allocator = &(struct plv_allocator){ 0 } }, EINVAL);
	check_eq(plv_device_clock(self.dev, &ns), has(PLV_CAP_TIMESTAMP) ? 0 : -ENOTSUP);
	if (!has(PLV_CAP_TIMESTAMP))
		check_cq_refused((struct plv_cq_attr){ .flags = BOTH_CLOCKS }, ENOTSUP);
	if (!has(PLV_CAP_ALLOCATOR))
		check_cq_refused(
			(struct plv_cq_attr){
				.allocator = &(struct plv_allocator){ lend, take_back, NULL } },
			ENOTSUP);
}
