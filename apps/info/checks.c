/* SPDX-License-Identifier: BSD-3-Clause */
/* The checks of --selftest: what one card can settle of erdma.md and mlx5.md in docs/internals. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/util.h"
#include "info.h"

#define TARGET (TRIAL_BUFFER / 2) /* where the zeros start */
#define TARGET_PAGES (TARGET / TRIAL_PAGE)
#define MESSAGE 64u
#define IMMEDIATE 0x01020304u
#define TABLE_ENTRIES ((size_t)512)

#define TRY(call)                                                                                  \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			return -1;                                                                 \
	} while (0)

static struct plv_sge
piece(const struct trial *t, size_t offset, uint32_t length)
{
	return (struct plv_sge){ (uintptr_t)t->buffer + offset, length, plv_mr_lkey(t->mr) };
}

/* Signalled, and aimed at the zeros. */
static struct plv_send_wr
request(const struct trial *t, uint8_t opcode, const struct plv_sge *sge)
{
	return (struct plv_send_wr){ .opcode = opcode,
				     .flags = PLV_SEND_SIGNALED,
				     .sg_list = sge,
				     .num_sge = 1,
				     .imm = IMMEDIATE,
				     .remote_addr = (uintptr_t)t->buffer + TARGET,
				     .rkey = plv_mr_rkey(t->mr) };
}

static int
post(struct trial *t, const struct plv_send_wr *wrs, int count)
{
	const int posted = plv_post_send(t->qps[NEAR], wrs, (unsigned int)count);

	TRY(app_call(posted, "post"));
	return posted == count ? 0 : app_fail("the queue took %d of %d requests", posted, count);
}

static int
run(struct trial *t, const struct plv_send_wr *wr)
{
	struct plv_wc wc;

	TRY(post(t, wr, 1));
	return trial_expect(t, NEAR, PLV_WC_SUCCESS, &wc);
}

/* In one call, for consecutive places among the zeros. */
static int
post_receives(struct trial *t, unsigned int count, uint32_t length)
{
	struct plv_recv_wr wrs[TRIAL_DEPTH];
	struct plv_sge sges[TRIAL_DEPTH];

	for (size_t i = 0; i < count; i++) {
		sges[i] = piece(t, TARGET + i * length, length);
		wrs[i] = (struct plv_recv_wr){ .wr_id = i, .sg_list = &sges[i], .num_sge = 1 };
	}
	return app_call(t->srq ? plv_post_srq_recv(t->srq, wrs, count)
			       : plv_post_recv(t->qps[FAR], wrs, count),
			"post receives");
}

static int
arrived(const struct trial *t, size_t offset, size_t length)
{
	if (memcmp(t->buffer + TARGET + offset, t->buffer, length) != 0)
		return app_fail("the data is not in place at offset %zu", offset);
	return 0;
}

static int
set_state(struct trial *t, enum side side, uint32_t state)
{
	const struct plv_qp_attr attr = { .size = sizeof(attr), .state = state };

	return app_call(plv_qp_modify(t->qps[side], &attr, PLV_QP_STATE), "change a QP's state");
}

static int
check_commands(struct trial *t)
{
	for (int i = 0; i < 600; i++) {
		struct plv_mr *mr;

		TRY(app_call(plv_mr_reg(t->pd, t->buffer, 1, 0, &mr), "register"));
		TRY(app_call(plv_mr_dereg(mr), "deregister"));
	}
	return 0;
}

static int
check_loopback(struct trial *t)
{
	const struct plv_sge sge = piece(t, 0, TARGET);
	const struct plv_send_wr write = request(t, PLV_WR_WRITE, &sge);
	struct plv_send_wr send = request(t, PLV_WR_SEND, NULL);
	struct plv_wc wc;

	send.num_sge = 0;
	TRY(post_receives(t, 1, MESSAGE));
	TRY(run(t, &write));
	TRY(run(t, &send));
	TRY(trial_expect(t, FAR, PLV_WC_SUCCESS, &wc));
	return arrived(t, 0, TARGET);
}

static int
check_placement(struct trial *t)
{
	const struct plv_sge sge = piece(t, 0, TARGET);
	const struct plv_send_wr wr = request(t, PLV_WR_WRITE, &sge);

	for (int i = 0; i < 100; i++) {
		memset(t->buffer + TARGET, 0, TARGET);
		TRY(run(t, &wr));
		TRY(arrived(t, 0, TARGET));
	}
	return 0;
}

static int
check_receive_burst(struct trial *t)
{
	const struct plv_sge sge = piece(t, 0, MESSAGE);
	struct plv_send_wr wr = request(t, PLV_WR_SEND_IMM, &sge);
	struct plv_wc wc;

	wr.flags |= PLV_SEND_INLINE;
	TRY(post_receives(t, TRIAL_DEPTH, MESSAGE));
	for (size_t i = 0; i < TRIAL_DEPTH; i++) {
		TRY(run(t, &wr));
		TRY(trial_expect(t, FAR, PLV_WC_SUCCESS, &wc));
		TRY(arrived(t, i * MESSAGE, MESSAGE));
		if (wc.imm != IMMEDIATE || wc.byte_len != MESSAGE)
			return app_fail("got immediate %#x and %u bytes, not %#x and %u", wc.imm,
					wc.byte_len, IMMEDIATE, MESSAGE);
	}
	return 0;
}

static int
check_late_receive(struct trial *t)
{
	const struct plv_sge sge = piece(t, 0, MESSAGE);
	const struct plv_send_wr wr = request(t, PLV_WR_SEND, &sge);
	struct plv_wc wc;

	TRY(post(t, &wr, 1));
	usleep(50000);
	TRY(post_receives(t, 1, MESSAGE));
	TRY(trial_expect(t, NEAR, PLV_WC_SUCCESS, &wc));
	return trial_expect(t, FAR, PLV_WC_SUCCESS, &wc);
}

static int
check_wrap(struct trial *t)
{
	const struct plv_sge sge = piece(t, 0, 8);
	struct plv_send_wr wrs[TRIAL_DEPTH];
	struct plv_wc wc;

	/* Each takes two of the 65536 block indices. */
	for (uint64_t first = 0; first < 33000; first += TRIAL_DEPTH) {
		for (int i = 0; i < TRIAL_DEPTH; i++) {
			wrs[i] = request(t, PLV_WR_WRITE, &sge);
			wrs[i].wr_id = first + i;
		}
		TRY(post(t, wrs, TRIAL_DEPTH));
		for (int i = 0; i < TRIAL_DEPTH; i++) {
			TRY(trial_expect(t, NEAR, PLV_WC_SUCCESS, &wc));
			if (wc.wr_id != first + i)
				return app_fail("request %" PRIu64
						" completed in place of %" PRIu64,
						wc.wr_id, first + i);
		}
	}
	return 0;
}

static int
check_read_sink(struct trial *t)
{
	struct plv_sge sge = piece(t, TARGET, MESSAGE);
	struct plv_send_wr wr = request(t, PLV_WR_READ, &sge);

	TRY(app_call(plv_mr_reg(t->pd, t->buffer + TARGET, MESSAGE, PLV_ACCESS_LOCAL_WRITE,
				&t->extra_mr),
		     "register"));
	sge.lkey = plv_mr_lkey(t->extra_mr);
	wr.remote_addr = (uintptr_t)t->buffer;
	if (run(t, &wr) < 0)
		return app_fail("%s; give such buffers PLV_ACCESS_REMOTE_WRITE", app_error());
	return arrived(t, 0, MESSAGE);
}

static int
check_atomics(struct trial *t)
{
	const uint64_t start = 0x01020304050607ff;
	uint64_t *word = (uint64_t *)(t->buffer + TARGET), *old = word + 1;
	const struct plv_sge sge = piece(t, TARGET + sizeof(*word), sizeof(*old));
	struct plv_send_wr wr = request(t, PLV_WR_FETCH_ADD, &sge);

	TRY(app_call(plv_mr_reg(t->pd, word, sizeof(*word),
				PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_ATOMIC, &t->extra_mr),
		     "register"));
	*word = start;
	wr.rkey = plv_mr_rkey(t->extra_mr);
	wr.compare_add = 1;
	TRY(run(t, &wr));
	if (*old != start || *word != start + 1)
		return app_fail("adding 1 to %#" PRIx64 " gave %#" PRIx64 " and returned %#" PRIx64,
				start, *word, *old);
	wr.opcode = PLV_WR_COMPARE_SWAP;
	wr.compare_add = start + 1;
	wr.swap = 2;
	TRY(run(t, &wr));
	if (*old != start + 1 || *word != 2)
		return app_fail("swapping in 2 gave %#" PRIx64 " and returned %#" PRIx64, *word,
				*old);
	return 0;
}

/* A region whose last page is the first of the zeros; the others repeat the rest of them. */
static struct plv_mr_layout
scattered(const struct trial *t, void **pages, size_t count)
{
	for (size_t i = 0; i < count; i++)
		pages[i] = t->buffer + TARGET + (1 + i * 3 % (TARGET_PAGES - 1)) * TRIAL_PAGE;
	pages[count - 1] = t->buffer + TARGET;
	return (struct plv_mr_layout){ .size = sizeof(struct plv_mr_layout),
				       .iova = TRIAL_PAGE,
				       .length = count * TRIAL_PAGE,
				       .pages = pages,
				       .page_count = count };
}

static int
reach_last_page(struct trial *t, const struct plv_mr_layout *layout)
{
	const struct plv_sge out = piece(t, 0, MESSAGE), in = piece(t, TARGET + MESSAGE, MESSAGE);
	struct plv_send_wr wr = request(t, PLV_WR_WRITE, &out);

	memset(t->buffer + TARGET, 0, TARGET);
	wr.remote_addr = layout->iova + layout->length - TRIAL_PAGE;
	wr.rkey = plv_mr_rkey(t->extra_mr);
	TRY(run(t, &wr));
	wr.opcode = PLV_WR_READ;
	wr.sg_list = &in;
	TRY(run(t, &wr));
	return arrived(t, 0, MESSAGE) ?: arrived(t, MESSAGE, MESSAGE);
}

static int
check_tables(struct trial *t)
{
	static const size_t counts[] = { 4, TABLE_ENTRIES, TABLE_ENTRIES + 1,
					 TABLE_ENTRIES * TABLE_ENTRIES + 1 };
	static void *pages[TABLE_ENTRIES * TABLE_ENTRIES + 1];
	char *note = stpcpy(t->note, "levels");

	for (size_t i = 0; i < RTE_DIM(counts); i++) {
		const struct plv_mr_layout layout = scattered(t, pages, counts[i]);
		struct plv_mr_info info = { .size = sizeof(info) };

		TRY(app_call(plv_mr_reg_layout(t->pd, &layout, TRIAL_RIGHTS, &t->extra_mr),
			     "register"));
		TRY(app_call(plv_mr_query(t->extra_mr, &info), "query a region"));
		if (reach_last_page(t, &layout) < 0)
			return app_fail("at level %u, %s", info.table_level, app_error());
		TRY(app_call(plv_mr_dereg(t->extra_mr), "deregister"));
		t->extra_mr = NULL;
		note += snprintf(note, sizeof(" 0"), " %c", '0' + (char)info.table_level);
	}
	return 0;
}

static int
check_fast_reg(struct trial *t)
{
	void *pages[9];

	TRY(app_call(plv_mr_alloc(t->pd, RTE_DIM(pages), &t->extra_mr), "allocate a region"));
	/* Shrinking, so that a stale copy of the table would show; the last is inline. */
	for (size_t count = RTE_DIM(pages); count >= 3; count -= 3) {
		const struct plv_mr_layout layout = scattered(t, pages, count);
		struct plv_send_wr wr = { .opcode = PLV_WR_REG_MR,
					  .flags = PLV_SEND_SIGNALED,
					  .mr = t->extra_mr,
					  .access = TRIAL_RIGHTS };

		TRY(app_call(plv_mr_map(t->extra_mr, &layout), "map a region"));
		TRY(run(t, &wr));
		TRY(reach_last_page(t, &layout));
		wr.opcode = PLV_WR_LOCAL_INV;
		wr.invalidate_key = plv_mr_rkey(t->extra_mr);
		TRY(run(t, &wr));
	}
	return 0;
}

/* A WRITE may complete before its target has judged it, so a READ follows. */
static int
refused(struct trial *t, uint32_t rkey)
{
	const struct plv_sge out = piece(t, 0, MESSAGE), in = piece(t, TARGET + MESSAGE, MESSAGE);
	struct plv_send_wr wrs[] = { request(t, PLV_WR_WRITE, &out), request(t, PLV_WR_READ, &in) };
	struct plv_wc write, read;

	wrs[0].rkey = rkey;
	TRY(post(t, wrs, 2));
	TRY(trial_reap(t, NEAR, &write));
	TRY(trial_reap(t, NEAR, &read));
	if (t->buffer[TARGET] || read.status == PLV_WC_SUCCESS)
		return app_fail("the WRITE %s",
				t->buffer[TARGET] ? "changed memory" : "left its QP running");
	snprintf(t->note, sizeof(t->note), "the WRITE gave \"%s\", vendor code %#x",
		 plv_wc_status_name(write.status), write.vendor_err);
	return 0;
}

static int
check_key_byte(struct trial *t)
{
	return refused(t, plv_mr_rkey(t->mr) ^ 1);
}

static int
check_bounds(struct trial *t)
{
	TRY(app_call(plv_mr_reg(t->pd, t->buffer + TARGET, MESSAGE - 1, TRIAL_RIGHTS, &t->extra_mr),
		     "register"));
	return refused(t, plv_mr_rkey(t->extra_mr));
}

static int
check_flush(struct trial *t)
{
	struct plv_wc wc;

	TRY(post_receives(t, 8, MESSAGE));
	TRY(set_state(t, FAR, PLV_QPS_ERR));
	TRY(post_receives(t, 2, MESSAGE));
	for (unsigned int i = 0; i < 10; i++) {
		TRY(trial_expect(t, FAR, PLV_WC_WR_FLUSH_ERR, &wc));
		if (wc.wr_id != i % 8)
			return app_fail("flush %u is out of order", i);
	}
	TRY(set_state(t, NEAR, PLV_QPS_ERR));
	TRY(post(t, &(struct plv_send_wr){ .opcode = PLV_WR_SEND }, 1));
	return trial_expect(t, NEAR, PLV_WC_WR_FLUSH_ERR, &wc);
}

static int
check_interrupts(struct trial *t)
{
	const struct plv_sge sge = piece(t, 0, 8);
	const struct plv_send_wr wr = request(t, PLV_WR_WRITE, &sge);
	struct plv_wc wc;

	/* Beyond the wrap of the arm counter. The second arming finds the CQ not empty. */
	for (int i = 0; i < 300; i++) {
		const uint64_t start = plv_now_ns();

		if (i % 2 == 0)
			TRY(post(t, &wr, 1));
		TRY(app_call(plv_cq_arm(t->cqs[NEAR], 0), "arm"));
		TRY(app_call(plv_poller_wait(t->pollers[NEAR], NULL, TRIAL_TIMEOUT_MS), "sleep"));
		/* At its deadline a wait looks once more, and finds the event without an interrupt.
		 */
		if (plv_now_ns() - start >= TRIAL_TIMEOUT_MS * PLV_MS)
			return app_fail("event %d came without an interrupt", i);
		if (i % 2)
			TRY(trial_expect(t, NEAR, PLV_WC_SUCCESS, &wc));
	}
	return 0;
}

static int
check_reuse(struct trial *t)
{
	TRY(check_loopback(t));
	TRY(set_state(t, NEAR, PLV_QPS_RESET));
	TRY(set_state(t, FAR, PLV_QPS_RESET));
	TRY(trial_connect(t));
	memset(t->buffer + TARGET, 0, TARGET);
	return check_loopback(t);
}

static int
aim_at_far(struct trial *t, struct plv_send_wr *wr)
{
	struct plv_endpoint_info peer = { .size = sizeof(peer) };

	TRY(app_call(plv_endpoint_parse(&t->endpoints[FAR], &peer), "read an endpoint"));
	TRY(app_call(plv_ah_create(t->pd, &peer.av, &t->ah), "make an address handle"));
	wr->ah = t->ah;
	wr->remote_qpn = peer.qp_num;
	wr->remote_qkey = peer.qkey;
	wr->dc_key = TRIAL_DC_KEY;
	return 0;
}

static int
check_datagram(struct trial *t)
{
	const struct plv_sge sge = piece(t, 0, MESSAGE);
	struct plv_send_wr wr = request(t, PLV_WR_SEND, &sge);
	struct plv_wc wc;

	TRY(aim_at_far(t, &wr));
	TRY(post_receives(t, 1, PLV_GRH_SIZE + MESSAGE));
	TRY(run(t, &wr));
	TRY(trial_expect(t, FAR, PLV_WC_SUCCESS, &wc));
	if (wc.byte_len != PLV_GRH_SIZE + MESSAGE || wc.src_qp != plv_qp_num(t->qps[NEAR]))
		return app_fail("got %u bytes from QP %u", wc.byte_len, wc.src_qp);
	return arrived(t, PLV_GRH_SIZE, MESSAGE);
}

/* Over several laps of the queue. */
static int
check_shared_receives(struct trial *t)
{
	for (int lap = 0; lap < 4; lap++) {
		memset(t->buffer + TARGET, 0, TARGET);
		TRY(check_receive_burst(t));
	}
	return 0;
}

static int
check_dc(struct trial *t)
{
	const struct plv_sge out = piece(t, 0, MESSAGE), in = piece(t, TARGET + MESSAGE, MESSAGE);
	struct plv_send_wr wr = request(t, PLV_WR_SEND, &out);
	struct plv_wc wc;

	TRY(aim_at_far(t, &wr));
	TRY(post_receives(t, 1, MESSAGE));
	TRY(run(t, &wr));
	TRY(trial_expect(t, FAR, PLV_WC_SUCCESS, &wc));
	wr.opcode = PLV_WR_READ;
	wr.sg_list = &in;
	TRY(run(t, &wr));
	TRY(arrived(t, 0, MESSAGE) ?: arrived(t, MESSAGE, MESSAGE));
	wr.dc_key ^= 1;
	TRY(post(t, &wr, 1));
	TRY(trial_reap(t, NEAR, &wc));
	if (wc.status == PLV_WC_SUCCESS)
		return app_fail("a READ with the wrong DC key succeeded");
	snprintf(t->note, sizeof(t->note), "the wrong key gave \"%s\", vendor code %#x",
		 plv_wc_status_name(wc.status), wc.vendor_err);
	return 0;
}

const struct check selftest_checks[] = {
	{ "commands", "commands complete, over several laps of their queue",
	  .run = check_commands },
	{ "loopback", "two QPs of one adapter connect without a handshake", .run = check_loopback },
	{ "placement", "a WRITE's completion means that its data is in place",
	  .run = check_placement },
	{ "receive-burst", "a list of receives is posted whole; immediates keep their order",
	  .run = check_receive_burst },
	{ "late-receive", "a SEND waits for its receive", .run = check_late_receive },
	{ "wrap", "indices wrap at 16 bits, and a CQ wraps without being armed",
	  .run = check_wrap },
	{ "read-sink", "a READ's buffer needs only the local write right", .run = check_read_sink },
	{ "atomics", "atomics act on host-order words", .run = check_atomics,
	  .capability = PLV_CAP_ATOMIC },
	{ "tables", "scattered pages are reached through each level of table", .run = check_tables,
	  .needs_page_lists = true },
	{ "fast-reg", "fast registration reads its table anew each time", .run = check_fast_reg,
	  .capability = PLV_CAP_FAST_REG },
	{ "key-byte", "a key with the wrong low byte is refused", .run = check_key_byte },
	{ "bounds", "a WRITE one byte too long writes nothing", .run = check_bounds },
	{ "flush", "a failed QP flushes each request once, later ones too", .run = check_flush },
	{ "interrupts", "an armed CQ wakes a sleeper, at once if it is not empty",
	  .run = check_interrupts, .capability = PLV_CAP_OFFLOAD },
	{ "reuse", "a QP connects again after a reset", .run = check_reuse,
	  .capability = PLV_CAP_QP_REUSE },
	{ "datagram", "a datagram lands after 40 bytes of header", .run = check_datagram,
	  .capability = PLV_CAP_UD, .qp_type = PLV_QPT_UD },
	{ "srq", "a shared queue gives its receives in order, lap after lap",
	  .run = check_shared_receives, .capability = PLV_CAP_SRQ },
	{ "dc", "a DCI reaches a DCT, and only with its key", .run = check_dc,
	  .capability = PLV_CAP_DC | PLV_CAP_SRQ, .qp_type = PLV_QPT_DCI },
	{ 0 },
};
