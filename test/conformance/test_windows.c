/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory windows. Both ends bind, and the requester then uses the responder's. */
#include "harness/objects.h"

#define WINDOWS .needs = PLV_CAP_MW
#define BINDABLE (PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_MW_BIND)
#define START (PAGE + 8)
#define LENGTH (2 * PAGE + 24)

static struct buffer
region_new(void)
{
	return buffer_new_in(self.pd, 5 * PAGE, BINDABLE);
}

static struct plv_send_wr
usual_bind(struct plv_mw *mw, const struct buffer *region)
{
	return bind_request(mw, region, START, LENGTH, ACCESS_REMOTE);
}

/* Both ends: the requester's request ends with `status`. */
static void
attempt(struct plv_qp *qp, uint8_t opcode, struct remote peer, size_t length, int status)
{
	struct buffer local = buffer_new(length);

	memcpy(local.data, pattern(1), length);
	if (self.is_requester) {
		post_one(qp, 3, opcode, whole(&local), peer);
		expect_send(3, status);
	}
	barrier();
}

/* Both ends: the requester's WRITE fills the responder's window, or leaves its region alone. */
static void
check_write(struct plv_qp *qp, struct buffer *region, struct remote peer, bool succeeds)
{
	attempt(qp, PLV_WR_WRITE, peer, LENGTH, succeeds ? PLV_WC_SUCCESS : PLV_WC_REM_ACCESS_ERR);
	check_holds_only(region, START, pattern(1), succeeds && !self.is_requester ? LENGTH : 0);
	memset(region->data, BLANK, region->length);
	barrier();
}

static void
invalidate(struct plv_qp *qp, uint8_t opcode, uint32_t key, int status)
{
	struct plv_send_wr wr = request(2, opcode, NULL, NOWHERE);

	wr.invalidate_key = key;
	post(qp, wr);
	expect_send(2, status);
}

TEST(window_serves_every_operation_on_a_region_without_remote_rights, WINDOWS)
{
	for (int round = 0; round < 3; round++) {
		struct plv_qp *qp = connected_qp();
		struct buffer region = region_new(), local = buffer_new(LENGTH);
		struct plv_send_wr bind =
			usual_bind(mw_new(self.pd, round ? PLV_MW_TYPE_2 : PLV_MW_TYPE_1), &region);
		struct plv_sge word = piece(&local, 0, 8);
		uint64_t expected[2];

		note("round %d", round);
		bind.access |= round == 2 ? PLV_ACCESS_ZERO_BASED : 0;

		struct remote peer = share_remote(bind_window(qp, bind));
		struct plv_send_wr add = request(4, PLV_WR_FETCH_ADD, &word, beyond(peer, 8));

		check_write(qp, &region, peer, true);
		memcpy(region.data + START, pattern(2), LENGTH);
		memcpy(expected, pattern(2), sizeof(expected));
		barrier();
		perform(qp, PLV_WR_READ, whole(&local), peer);
		check_holds_only(&local, 0, pattern(2), LENGTH);
		add.compare_add = 5;
		post(qp, add);
		expect_send(4, PLV_WC_SUCCESS);
		check_bytes(local.data, &expected[1], 8);
		barrier();
		expected[1] += 5;
		check_bytes(region.data + START, expected, sizeof(expected));
	}
}

TEST(window_gives_only_its_own_bytes_and_rights, WINDOWS)
{
	static const struct {
		uint8_t opcode;
		uint32_t access;
		int64_t offset;
		size_t length;
	} cases[] = {
		{ PLV_WR_WRITE, ACCESS_REMOTE, -1, 8 },
		{ PLV_WR_WRITE, ACCESS_REMOTE, 1, LENGTH },
		{ PLV_WR_READ, ACCESS_REMOTE, LENGTH, 1 },
		{ PLV_WR_WRITE, ACCESS_REMOTE | PLV_ACCESS_ZERO_BASED, 1, LENGTH },
		{ PLV_WR_WRITE, ACCESS_REMOTE & ~PLV_ACCESS_REMOTE_WRITE, 0, 8 },
		{ PLV_WR_READ, ACCESS_REMOTE & ~PLV_ACCESS_REMOTE_READ, 0, 8 },
		{ PLV_WR_FETCH_ADD, ACCESS_REMOTE & ~PLV_ACCESS_REMOTE_ATOMIC, 0, 8 },
	};
	/* The region's own rights must not show through. */
	struct buffer region = buffer_new_in(self.pd, 5 * PAGE, BINDABLE | ACCESS_REMOTE);

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct plv_qp *qp = connected_qp();
		struct remote peer = share_remote(
			bind_window(qp, bind_request(mw_new(self.pd, PLV_MW_TYPE_2), &region, START,
						     LENGTH, cases[i].access)));

		note("case %zu", i);
		attempt(qp, cases[i].opcode, beyond(peer, cases[i].offset), cases[i].length,
			PLV_WC_REM_ACCESS_ERR);
		check_untouched(&region);
	}
}

TEST(type_1_serves_its_pd_until_it_is_bound_again, WINDOWS)
{
	struct plv_qp *binder = connected_qp();
	struct buffer region = region_new(), other = region_new();
	struct plv_mw *mw = mw_new(self.pd, PLV_MW_TYPE_1);
	struct remote first = share_remote(bind_window(binder, usual_bind(mw, &region)));

	check_write(connected_qp(), &region, first, true);

	struct remote second = share_remote(bind_window(binder, usual_bind(mw, &other)));

	check(first.rkey != second.rkey);
	check_write(connected_qp(), &region, first, false);
	check_write(connected_qp(), &other, (struct remote){ second.addr, first.rkey }, false);
	check_write(binder, &other, second, true);
	destroy(region.mr);

	struct remote empty =
		share_remote(bind_window(binder, bind_request(mw, &(struct buffer){ 0 }, 0, 0, 0)));

	check_write(connected_qp(), &other, second, false);
	check_write(connected_qp(), &other, (struct remote){ second.addr, empty.rkey }, false);
	destroy(other.mr);
}

TEST(type_2_serves_only_the_qp_that_bound_it_and_outlasts_that, WINDOWS)
{
	struct plv_qp *binder = connected_qp();
	struct buffer region = region_new();
	struct plv_mw *mw = mw_new(self.pd, PLV_MW_TYPE_2);
	struct remote own = bind_window(binder, usual_bind(mw, &region)), peer = share_remote(own);

	check_write(connected_qp(), &region, peer, false);
	check_write(binder, &region, peer, true);
	destroy(binder);
	check_write(connected_qp(), &region, peer, false);
	check_fails(plv_mr_dereg(region.mr), EBUSY);
	binder = connected_qp();
	invalidate(binder, PLV_WR_LOCAL_INV, own.rkey, PLV_WC_SUCCESS);
	invalidate(binder, PLV_WR_LOCAL_INV, own.rkey, PLV_WC_SUCCESS);
	check_write(binder, &region, share_remote(bind_window(binder, usual_bind(mw, &region))),
		    true);
}

TEST(invalidation_from_either_end_frees_type_2, WINDOWS)
{
	struct buffer region = region_new(), message = buffer_new(8);
	struct plv_mw *mw = mw_new(self.pd, PLV_MW_TYPE_2);

	for (int by_peer = 0; by_peer < 2; by_peer++) {
		struct plv_qp *qp = connected_qp();
		struct remote own = bind_window(qp, usual_bind(mw, &region));

		post_receive(qp, 5, whole(&message));

		struct remote peer = share_remote(own);

		check_write(qp, &region, peer, true);
		invalidate(qp, by_peer ? PLV_WR_SEND_INV : PLV_WR_LOCAL_INV,
			   by_peer ? peer.rkey : own.rkey, PLV_WC_SUCCESS);
		if (by_peer) {
			struct plv_wc wc = expect_receive(5, PLV_WC_SUCCESS);

			check_eq(wc.flags, PLV_WC_WITH_INV);
			check_eq(wc.invalidated_key, own.rkey);
		}
		barrier();
		check_write(qp, &region, peer, false);
		destroy(qp);
	}
	destroy(region.mr);
}

TEST(wrong_invalidation_fails_and_leaves_the_window, WINDOWS)
{
	enum {
		TYPE_1,
		WRONG_KEY_BYTE,
		OTHER_QP,
		FAULTS
	};
	struct buffer region = region_new(), message = buffer_new(8);
	struct plv_qp *binder = connected_qp();

	for (int fault = 0; fault < FAULTS; fault++) {
		struct plv_mw *mw =
			mw_new(self.pd, fault == TYPE_1 ? PLV_MW_TYPE_1 : PLV_MW_TYPE_2);
		struct remote own = bind_window(binder, usual_bind(mw, &region)),
			      peer = share_remote(own);
		struct plv_qp *qp = connected_qp();

		note("fault %d", fault);
		post_receive(qp, 5, whole(&message));
		if (self.is_requester)
			invalidate(qp, PLV_WR_SEND_INV, peer.rkey ^ (fault == WRONG_KEY_BYTE),
				   PLV_WC_REM_INV_REQ_ERR);
		else
			expect_receive(5, SOME_ERROR);
		barrier();
		destroy(qp);
		if (fault != OTHER_QP)
			invalidate(connected_qp(), PLV_WR_LOCAL_INV,
				   own.rkey ^ (fault == WRONG_KEY_BYTE), PLV_WC_LOC_PROT_ERR);
		check_write(binder, &region, peer, true);
	}
}

enum bind_fault {
	NO_BIND_RIGHT,
	WRITE_ON_READ_ONLY,
	ATOMIC_ON_READ_ONLY,
	BEFORE_THE_START,
	PAST_THE_END,
	LENGTH_WRAPS,
	REGION_OF_OTHER_PD,
	WINDOW_OF_OTHER_PD,
	FAST_REGION,
	ZERO_BASED_1_OR_EMPTY_2,
	BIND_FAULTS,
};

static struct plv_send_wr
faulty_bind(enum plv_mw_type type, enum bind_fault fault, struct buffer *region)
{
	const bool read_only = fault == WRITE_ON_READ_ONLY || fault == ATOMIC_ON_READ_ONLY;
	struct plv_pd *other_pd = pd_new();

	*region = buffer_new_in(fault == REGION_OF_OTHER_PD ? other_pd : self.pd, PAGE,
				fault == NO_BIND_RIGHT ? all_rights()
				: read_only	       ? PLV_ACCESS_MW_BIND
						       : BINDABLE);

	struct plv_send_wr wr = bind_request(
		mw_new(fault == WINDOW_OF_OTHER_PD ? other_pd : self.pd, type), region, 0, PAGE,
		fault == ATOMIC_ON_READ_ONLY ? PLV_ACCESS_REMOTE_ATOMIC : PLV_ACCESS_REMOTE_WRITE);

	wr.remote_addr += (fault == PAST_THE_END) - (fault == BEFORE_THE_START);
	if (fault == LENGTH_WRAPS)
		wr.bind_length = UINT64_MAX;
	if (fault == FAST_REGION)
		wr.mr = mr_new_empty(1);
	if (fault == ZERO_BASED_1_OR_EMPTY_2 && type == PLV_MW_TYPE_1)
		wr.access |= PLV_ACCESS_ZERO_BASED;
	else if (fault == ZERO_BASED_1_OR_EMPTY_2)
		wr.bind_length = 0;
	return wr;
}

TEST(bind_that_breaks_a_rule_fails_its_qp_and_holds_no_region, WINDOWS)
{
	for (enum plv_mw_type type = PLV_MW_TYPE_1; type <= PLV_MW_TYPE_2; type++) {
		for (enum bind_fault fault = 0; fault < BIND_FAULTS; fault++) {
			struct plv_qp *qp = connected_qp();
			struct buffer region;

			note("type %d, fault %d", type, fault);
			post(qp, faulty_bind(type, fault, &region));
			expect_send(1, PLV_WC_MW_BIND_ERR);
			check_eq(qp_state(qp), PLV_QPS_ERR);
			destroy(region.mr);
		}
	}
}

TEST(failed_bind_leaves_the_last_one, WINDOWS)
{
	struct buffer region = region_new();

	for (enum plv_mw_type type = PLV_MW_TYPE_1; type <= PLV_MW_TYPE_2; type++) {
		struct plv_qp *qp = connected_qp();
		struct plv_mw *mw = mw_new(self.pd, type);
		struct remote peer = share_remote(bind_window(qp, usual_bind(mw, &region)));

		/* For type 2 a sound one will do, as that must be invalidated first. */
		post(connected_qp(), bind_request(mw, &region, type == PLV_MW_TYPE_1, region.length,
						  ACCESS_REMOTE));
		expect_send(1, PLV_WC_MW_BIND_ERR);
		check_write(qp, &region, peer, true);
	}
}

TEST(bound_window_holds_its_region_and_pd_until_it_is_destroyed, WINDOWS)
{
	struct plv_pd *pd = pd_new();

	mw_new(pd, PLV_MW_TYPE_1);
	check_fails(plv_pd_destroy(pd), EBUSY);
	for (enum plv_mw_type type = PLV_MW_TYPE_1; type <= PLV_MW_TYPE_2; type++) {
		struct plv_qp *qp = connected_qp();
		struct buffer region = region_new();
		struct plv_mw *mw = mw_new(self.pd, type);
		struct remote peer = share_remote(bind_window(qp, usual_bind(mw, &region)));

		check_fails(plv_mr_dereg(region.mr), EBUSY);
		check_write(qp, &region, peer, true);
		destroy(mw);
		barrier();
		check_write(qp, &region, peer, false);
		destroy(region.mr);
	}
}

TEST(bind_that_waits_fails_if_its_window_or_region_has_gone, WINDOWS)
{
	for (int window_goes = 0; window_goes < 2; window_goes++) {
		struct plv_qp *qp = connected_qp();
		struct buffer region = region_new();
		struct plv_mw *mw = mw_new(self.pd, PLV_MW_TYPE_1);

		qp_move(qp, PLV_QPS_SQD);
		post(qp, usual_bind(mw, &region));
		destroy(window_goes ? (void *)mw : region.mr);
		qp_move(qp, PLV_QPS_RTS);
		expect_send(1, PLV_WC_MW_BIND_ERR);
	}
}

TEST(window_key_is_no_local_key, WINDOWS)
{
	struct plv_qp *qp = connected_qp();
	struct buffer region = region_new();
	struct remote own = bind_window(qp, usual_bind(mw_new(self.pd, PLV_MW_TYPE_1), &region));

	post_one(qp, 1, PLV_WR_SEND, (struct plv_sge){ own.addr, 8, own.rkey }, NOWHERE);
	expect_send(1, PLV_WC_LOC_PROT_ERR);
}

TEST(uc_binds_and_invalidates, WINDOWS)
{
	struct plv_qp *qp = connected_qp(.type = PLV_QPT_UC);
	struct buffer region = region_new(), local = buffer_new(8);
	struct remote own = bind_window(qp, usual_bind(mw_new(self.pd, PLV_MW_TYPE_2), &region));
	struct remote peer = share_remote(own);

	if (options.lossy)
		skip_test("UC may lose the WRITE");
	memcpy(local.data, pattern(1), 8);
	for (int is_bound = 1; is_bound >= 0; is_bound--) {
		post_receive(qp, 5, piece(&local, 0, 0));
		barrier();
		perform(qp, PLV_WR_WRITE, whole(&local), beyond(peer, is_bound ? 0 : 8));
		perform(qp, PLV_WR_SEND, piece(&local, 0, 0), NOWHERE);
		expect_receive(5, PLV_WC_SUCCESS);
		check_holds_only(&region, START, pattern(1), 8);
		invalidate(qp, PLV_WR_LOCAL_INV, own.rkey, PLV_WC_SUCCESS);
	}
}

/* The requester keeps the window busy while the responder takes it away, in one of three ways. */
TEST(nothing_lands_once_a_window_has_been_taken_away, WINDOWS)
{
	enum {
		REBIND,
		INVALIDATE,
		DESTROY,
		WAYS,
		IN_FLIGHT = 8
	};
	const size_t length = 64 * KIB;
	struct buffer region = buffer_new_in(self.pd, length, BINDABLE),
		      source = buffer_new(length);
	struct plv_qp *other = connected_qp();

	memset(source.data, 1, length);
	for (int way = 0; way < WAYS; way++) {
		struct plv_qp *qp = connected_qp();
		struct plv_mw *mw = mw_new(self.pd, way == REBIND ? PLV_MW_TYPE_1 : PLV_MW_TYPE_2);
		struct remote own =
			bind_window(qp, bind_request(mw, &region, 0, length, ACCESS_REMOTE));
		struct remote peer = share_remote(own);
		struct plv_wc wc = { 0 };

		note("way %d", way);
		if (self.is_requester) {
			perform(qp, PLV_WR_WRITE, whole(&source), peer);
			for (int i = 0; i < IN_FLIGHT; i++)
				post_one(qp, 1, PLV_WR_WRITE, whole(&source), peer);
		}
		barrier();
		while (self.is_requester && !wc.status) {
			post_one(qp, 1, PLV_WR_WRITE, whole(&source), peer);
			wait_until(plv_cq_poll(self.send_cq, &wc, 1) == 1);
		}
		if (self.is_requester)
			check_eq(wc.status, PLV_WC_REM_ACCESS_ERR);
		else if (way == REBIND)
			bind_window(other, bind_request(mw, &region, 0, length, ACCESS_REMOTE));
		else if (way == INVALIDATE)
			invalidate(other, PLV_WR_LOCAL_INV, own.rkey, PLV_WC_SUCCESS);
		else
			destroy(mw);
		memset(region.data, BLANK, length);
		barrier();
		check_untouched(&region);
		destroy(qp);
	}
}

TEST(bad_binds_are_refused_by_the_post, WINDOWS)
{
	struct plv_qp *qp = connected_qp(), *datagrams = connected_qp(.type = PLV_QPT_UD);
	struct buffer region = region_new();
	struct plv_mw *mw = mw_new(self.pd, PLV_MW_TYPE_2);
	const struct plv_send_wr sound = usual_bind(mw, &region);
	struct plv_send_wr wrs[] = { sound, sound, sound, sound };

	wrs[0].mw = NULL;
	wrs[1].mr = NULL;
	wrs[2].rkey ^= 0x100;
	wrs[3].access |= PLV_ACCESS_LOCAL_WRITE;
	for (size_t i = 0; i < COUNT(wrs); i++)
		check_fails(plv_post_send(qp, &wrs[i], 1), EINVAL);
	check_fails(plv_post_send(datagrams, &sound, 1), EINVAL);
	check_fails(plv_mw_create(self.pd, 3, &mw), EINVAL);
}

TEST(windows_are_there_or_refused, .alone = true)
{
	const int result = has(PLV_CAP_MW) ? 0 : -ENOTSUP;
	struct plv_mw *mw = NULL;
	struct plv_mr *mr = NULL;

	check_eq(plv_mw_create(self.pd, PLV_MW_TYPE_1, &mw), result);
	check_eq(plv_mr_reg(self.pd, memory_new(PAGE), PAGE, BINDABLE, &mr), result);
	check_ok(plv_mw_destroy(mw));
	check_ok(plv_mr_dereg(mr));
}
