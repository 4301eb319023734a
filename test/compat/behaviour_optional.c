/* SPDX-License-Identifier: BSD-3-Clause */
/* The verbs that only software devices have, where rdma-core's own tests leave them unchecked. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "pair.h"

#define CASE(name) static void name(void **state __attribute__((unused)))
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define ROUNDS 2000

static struct ibv_cq *
cq_with(struct end *e, struct ibv_pd *domain, uint64_t wc_flags)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = DEPTH,
					    .wc_flags = wc_flags,
					    .comp_mask = domain ? IBV_CQ_INIT_ATTR_MASK_PD : 0,
					    .parent_domain = domain };

	return (struct ibv_cq *)ibv_create_cq_ex(e->context, &attr);
}

static struct ibv_qp *
qp_with(struct ibv_pd *pd, struct ibv_cq *send_cq, struct ibv_cq *recv_cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = { .send_cq = send_cq,
					 .recv_cq = recv_cq,
					 .srq = srq,
					 .cap = { DEPTH, DEPTH, 1, 1, 16 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1 };

	return ibv_create_qp(pd, &init);
}

/* Connect a QP of `a` to one of `b`, and make them the ends' own. */
static void
switch_to(struct ibv_qp *qp, struct ibv_qp *peer)
{
	assert_true(qp && peer);
	a.qp = qp;
	b.qp = peer;
	a.cq = qp->send_cq;
	b.cq = peer->recv_cq;
	a.address.qp_num = qp->qp_num;
	b.address.qp_num = peer->qp_num;
	connect_end(&a, &b.address);
	connect_end(&b, &a.address);
}

static void
check_writes(struct ibv_qp *qp)
{
	switch_to(qp, qp_with(b.pd, b.cq, b.cq, NULL));
	__atomic_store_n(&b.words[3], 0, __ATOMIC_RELAXED);
	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 3));
	assert_int_equal(completion(&a).status, IBV_WC_SUCCESS);
	assert_int_equal(word(&b, 3), 3);
}

static struct ibv_pd *
thread_domain(struct end *e, struct ibv_td **td)
{
	*td = ibv_alloc_td(e->context, &(struct ibv_td_init_attr){ 0 });
	assert_non_null(*td);
	return ibv_alloc_parent_domain(
		e->context, &(struct ibv_parent_domain_init_attr){ .pd = e->pd, .td = *td });
}

CASE(test_window_holds_its_region_but_not_the_context)
{
	struct ibv_mw *mw = ibv_alloc_mw(a.pd, IBV_MW_TYPE_1);
	struct ibv_mr *mr = ibv_reg_mr(a.pd, a.words, 8, IBV_ACCESS_MW_BIND);
	struct ibv_mw_bind bind = { 7, 0, { mr, (uintptr_t)a.words, 8, IBV_ACCESS_REMOTE_READ } };
	struct ibv_send_wr *bad,
		wr = { .opcode = IBV_WR_BIND_MW, .bind_mw = { mw, 0, bind.bind_info } };
	const uint32_t before = mw->rkey;

	assert_int_equal(ibv_post_send(a.qp, &wr, &bad), EINVAL);
	assert_ok(ibv_bind_mw(a.qp, mw, &bind));
	assert_int_equal(mw->rkey, ibv_inc_rkey(before));

	const struct ibv_wc wc = completion(&a);

	assert_true(wc.wr_id == 7 && !wc.status && wc.opcode == IBV_WC_BIND_MW);
	assert_int_equal(ibv_dereg_mr(mr), EBUSY);
	bind.bind_info.mr = ibv_reg_mr(a.pd, a.words, 8, IBV_ACCESS_LOCAL_WRITE);
	assert_ok(ibv_bind_mw(a.qp, mw, &bind));
	assert_int_equal(completion(&a).status, IBV_WC_MW_BIND_ERR);
}

static uint64_t
ticks(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_ok(ibv_query_rt_values_ex(a.context, &values));
	return values.raw_clock.tv_nsec;
}

CASE(test_completion_times_agree_with_the_clocks)
{
	struct ibv_cq *cq = cq_with(&a, NULL,
				    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
					    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
	struct ibv_cq_ex *ex = (struct ibv_cq_ex *)cq;
	struct ibv_device_attr_ex device;

	switch_to(qp_with(a.pd, cq, cq, NULL), qp_with(b.pd, b.cq, b.cq, NULL));
	assert_ok(ibv_query_device_ex(a.context, NULL, &device));

	const double wall_before = seconds(CLOCK_REALTIME), earliest = seconds(CLOCK_MONOTONIC);
	const uint64_t before = ticks();

	assert_ok(post(&a, IBV_WR_RDMA_WRITE, &b.address, 3));
	AWAIT(ibv_start_poll(ex, &(struct ibv_poll_cq_attr){ 0 }) == 0);
	assert_true(ex->wr_id == 3 && !ex->status && ibv_wc_read_opcode(ex) == IBV_WC_RDMA_WRITE);

	const uint64_t stamp = ibv_wc_read_completion_ts(ex) & device.completion_timestamp_mask;
	const double wall = (double)ibv_wc_read_completion_wallclock_ns(ex) / 1e9;
	const double elapsed = (double)(stamp - before) / 1e3 / (double)device.hca_core_clock;

	ibv_end_poll(ex);
	assert_true(before < stamp && stamp <= ticks());
	assert_true(elapsed <= seconds(CLOCK_MONOTONIC) - earliest);
	assert_true(wall_before - 1e-6 <= wall && wall <= seconds(CLOCK_REALTIME) + 1e-6);
}

CASE(test_advice_tells_of_missing_pages_only_when_flushed)
{
	struct ibv_mr *all = ibv_reg_mr(a.pd, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND);
	struct ibv_sge unmapped = { 64, 8, all->lkey },
		       pinned = { (uintptr_t)a.words, 8, a.mr->lkey };

	assert_ok(ibv_advise_mr(a.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &unmapped, 1));
	assert_int_equal(ibv_advise_mr(a.pd, IBV_ADVISE_MR_ADVICE_PREFETCH,
				       IBV_ADVISE_MR_FLAG_FLUSH, &unmapped, 1),
			 EFAULT);
	assert_int_equal(ibv_advise_mr(a.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, 0, &unmapped, 1),
			 EPERM);
	assert_int_equal(ibv_advise_mr(a.pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &pinned, 1), EINVAL);
}

CASE(test_srq_changes_size_and_limit_together_or_not_at_all)
{
	struct ibv_srq *srq = ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 8 });
	struct ibv_recv_wr *bad, second = { 0 }, first = { .next = &second };
	const int both = IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT;
	struct ibv_srq_attr attr;

	assert_ok(ibv_post_srq_recv(srq, &first, &bad));
	assert_ok(ibv_modify_srq(srq, &(struct ibv_srq_attr){ 20, 0, 15 }, both));
	assert_int_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){ 30, 0, 31 }, both), EINVAL);
	assert_int_equal(ibv_modify_srq(srq, &(struct ibv_srq_attr){ 1, 0, 1 }, both), EINVAL);
	assert_ok(ibv_query_srq(srq, &attr));
	assert_true(attr.max_wr == 20 && attr.srq_limit == 15);
	assert_ok(ibv_modify_srq(srq, &(struct ibv_srq_attr){ 2, 0, 1 }, both));
	assert_int_equal(ibv_post_srq_recv(srq, &second, &bad), ENOMEM);
}

static int lent;

static void *
lend_every_other(struct ibv_pd *pd, void *calls, size_t size, size_t alignment, uint64_t type)
{
	(void)pd, (void)type;
	if (++*(int *)calls % 2)
		return IBV_ALLOCATOR_USE_DEFAULT;
	lent++;
	return aligned_alloc(alignment, size);
}

static void
take_back(struct ibv_pd *pd, void *calls, void *memory, uint64_t type)
{
	(void)pd, (void)calls, (void)type;
	lent--;
	free(memory);
}

CASE(test_allocators_get_back_just_what_they_gave)
{
	static int calls;
	struct ibv_parent_domain_init_attr attr = { .pd = a.pd,
						    .comp_mask =
							    IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
							    IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
						    .alloc = lend_every_other,
						    .free = take_back,
						    .pd_context = &calls };
	struct ibv_pd *domain = ibv_alloc_parent_domain(a.context, &attr);
	struct ibv_cq *cq = cq_with(&a, domain, 0);

	assert_int_equal(calls, 1);
	check_writes(qp_with(domain, cq, cq, NULL));
	assert_true(lent > 0);
	assert_ok(ibv_destroy_qp(a.qp) || ibv_destroy_cq(cq) || ibv_dealloc_pd(domain));
	assert_int_equal(lent, 0);
}

CASE(test_domains_outlive_what_is_made_in_them)
{
	struct ibv_td *td;
	struct ibv_pd *domain = thread_domain(&a, &td);
	struct ibv_cq *cq = cq_with(&a, domain, 0);

	check_writes(qp_with(domain, cq, cq, NULL));
	assert_int_equal(ibv_dealloc_td(td), EBUSY);
	assert_ok(ibv_destroy_qp(a.qp));
	assert_int_equal(ibv_dealloc_pd(domain), EBUSY);
	assert_ok(ibv_destroy_cq(cq) || ibv_dealloc_pd(domain) || ibv_dealloc_td(td));
}

CASE(test_thread_domain_mixes_with_other_objects)
{
	struct ibv_td *td;
	struct ibv_pd *domain = thread_domain(&a, &td);
	struct ibv_cq *plain = a.cq, *own = cq_with(&a, domain, 0);

	check_writes(qp_with(domain, plain, plain, NULL));
	check_writes(qp_with(domain, own, own, NULL));
	assert_null(qp_with(a.pd, own, own, NULL));
	assert_int_equal(errno, EINVAL);
	assert_ok(ibv_destroy_qp(a.qp));
	check_writes(qp_with(a.pd, own, plain, NULL));
	check_writes(qp_with(domain, own, own, NULL));

	struct ibv_srq *srq = ibv_create_srq(domain, &(struct ibv_srq_init_attr){ 0 });

	own = cq_with(&a, domain, 0);
	check_writes(qp_with(domain, own, own, NULL));
	check_writes(qp_with(domain, own, own, srq));
}

/* Returns NULL unless a WRITE failed. */
static void *
write_to_peer(void *end)
{
	struct end *e = end;

	for (int i = 0; i < ROUNDS; i++)
		if (post(e, IBV_WR_RDMA_WRITE, e == &a ? &b.address : &a.address, i % DEPTH) ||
		    completion(e).status)
			return e;
	return NULL;
}

/* Whichever ends first is then served by its poller's thread. */
CASE(test_two_thread_domains_work_at_once)
{
	struct ibv_td *td;
	struct ibv_pd *ours = thread_domain(&a, &td), *theirs = thread_domain(&b, &td);
	struct ibv_cq *our_cq = cq_with(&a, ours, 0), *their_cq = cq_with(&b, theirs, 0);
	pthread_t thread;
	void *failed;

	switch_to(qp_with(ours, our_cq, our_cq, NULL), qp_with(theirs, their_cq, their_cq, NULL));
	assert_ok(pthread_create(&thread, NULL, write_to_peer, &b));
	assert_null(write_to_peer(&a));
	assert_ok(pthread_join(thread, &failed));
	assert_null(failed);
	for (int i = 0; i < DEPTH; i++)
		assert_true(word(&a, i) == (uint64_t)i && word(&b, i) == (uint64_t)i);
}

CASE(test_card_refuses_what_it_lacks)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_true(!ibv_alloc_mw(a.pd, IBV_MW_TYPE_2) && errno == EOPNOTSUPP);
	assert_true(!ibv_reg_mr(a.pd, a.words, 8, IBV_ACCESS_ON_DEMAND) && errno == EOPNOTSUPP);
	assert_true(!cq_with(&a, NULL, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) && errno == EOPNOTSUPP);
	assert_int_equal(ibv_query_rt_values_ex(a.context, &values), EOPNOTSUPP);
	assert_non_null(ibv_reg_mr(a.pd, a.words, 8, IBV_ACCESS_MW_BIND));
}

int
run_optional_tests(void)
{
	const struct CMUnitTest on_a_card[] = {
		TEST(test_card_refuses_what_it_lacks),
		TEST(test_domains_outlive_what_is_made_in_them),
	};
	const struct CMUnitTest in_software[] = {
		TEST(test_window_holds_its_region_but_not_the_context),
		TEST(test_completion_times_agree_with_the_clocks),
		TEST(test_advice_tells_of_missing_pages_only_when_flushed),
		TEST(test_srq_changes_size_and_limit_together_or_not_at_all),
		TEST(test_allocators_get_back_just_what_they_gave),
		TEST(test_domains_outlive_what_is_made_in_them),
		TEST(test_thread_domain_mixes_with_other_objects),
		TEST(test_two_thread_domains_work_at_once),
	};

	return is_card() ? cmocka_run_group_tests(on_a_card, NULL, NULL)
			 : cmocka_run_group_tests(in_software, NULL, NULL);
}
