/* SPDX-License-Identifier: BSD-3-Clause */
/* Errors as sentences. */
#include <inttypes.h>
#include <stdio.h>

#include "harness/objects.h"

static void
check_says(const char *text, const char *words)
{
	if (!strstr(text, words))
		fail_test("\"%s\" lacks \"%s\"", text, words);
}

static void
check_hides(const char *text, uint64_t secret)
{
	char decimal[32], hexadecimal[32];

	snprintf(decimal, sizeof(decimal), "%" PRIu64, secret);
	snprintf(hexadecimal, sizeof(hexadecimal), "%" PRIx64, secret);
	/* A short key could be there by chance, in a QP's number or an IP address. */
	if (secret >> 24 && (strstr(text, decimal) || strstr(text, hexadecimal)))
		fail_test("\"%s\" gives away %s", text, decimal);
}

/* What is said of a bad local key, by a device that knows `cause`. */
static const char *
diagnosis(const char *cause)
{
	return is_connectx() ? "a key, range or right of its memory is wrong" : cause;
}

TEST(local_error_names_its_key_range_or_right)
{
	static const char *const causes[][2] = {
		{ "names no valid region", "the lkey of sg_list[0] names no" },
		{ " the region", "64 bytes at offset 4090 overrun the region of 4096 bytes" },
		{ " the region", "its range is not within the region of 4096 bytes" },
		{ " lacks ", "lacks PLV_ACCESS_LOCAL_WRITE" },
		{ "is in another PD", "a READ of 64 bytes to QP" },
	};
	struct buffer good = buffer_new(PAGE), read_only = buffer_new_in(self.pd, PAGE, 0);
	struct buffer foreign = buffer_new_in(pd_new(), PAGE, all_rights());
	const struct remote peer = share(&good);
	struct plv_sge pieces[] = { piece(&good, 0, 64), piece(&good, 0, 64), piece(&good, 0, 64),
				    piece(&read_only, 0, 64), piece(&foreign, 0, 64) };

	pieces[0].lkey ^= 1;
	pieces[1].addr += 4090;
	pieces[2].addr = 0;
	for (size_t i = 0; i < COUNT(pieces); i++) {
		struct plv_qp *qp = connected_qp();

		if (!self.is_requester)
			continue;
		post_one(qp, 1, PLV_WR_READ, pieces[i], peer);

		struct plv_wc wc = expect_send(1, SOME_ERROR);
		const char *text = plv_wc_explain(qp, &wc);

		check_says(text, diagnosis(causes[i][has(PLV_CAP_EXACT_STATUS)]));
		check_hides(text, pieces[i].lkey);
		check_hides(text, pieces[i].addr);
		check_hides(text, (uintptr_t)good.data);
		check_says(plv_wc_explain(NULL, &wc), "a key, range or right of its memory");
		post_one(qp, 2, PLV_WR_SEND, whole(&good), NOWHERE);
		wc = expect_send(2, PLV_WC_WR_FLUSH_ERR);
		check_says(plv_wc_explain(qp, &wc), "flushed, because a ");
		check_says(plv_last_error(), diagnosis(causes[i][0]));
	}
}

TEST(refused_write_is_explained_at_both_ends, .needs = PLV_CAP_EXACT_STATUS)
{
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new_in(self.pd, PAGE, PLV_ACCESS_REMOTE_READ);
	const struct remote peer = share(&buffer);
	char address[PLV_GID_TEXT_SIZE];
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	check_eq(*plv_qp_last_error(qp), '\0');
	check_ok(plv_qp_query(qp, &attr, NULL));
	barrier();
	if (self.is_requester) {
		post_one(qp, 1, PLV_WR_WRITE, piece(&buffer, 0, 100), peer);

		const struct plv_wc wc = expect_send(1, PLV_WC_REM_ACCESS_ERR);

		check_says(plv_wc_explain(qp, &wc), "the peer refused its key, range or right");
	} else {
		expect_event(PLV_EVENT_QP_ACCESS_ERR, qp);
		check_says(plv_qp_last_error(qp),
			   is_connectx() ? "the card refused its rkey"
					 : "its rkey names lacks PLV_ACCESS_REMOTE_WRITE");
	}
	if (self.is_requester || !is_connectx())
		check_says(plv_last_error(), "a WRITE of 100 bytes");
	check_says(plv_last_error(), plv_gid_format(&attr.av.dgid, address));
	check_hides(plv_last_error(), self.is_requester ? peer.rkey : plv_mr_rkey(buffer.mr));
}

TEST(silence_names_the_peer_and_the_time, .enforced = PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT)
{
	struct plv_qp *qp = qp_new();
	struct plv_qp_attr attr = attributes_for_peer(qp);
	struct buffer buffer = buffer_new(8);
	char words[PLV_GID_TEXT_SIZE + 32], address[PLV_GID_TEXT_SIZE];

	attr.timeout = 10;
	attr.retry_count = 1;
	qp_start(qp, attr);
	if (!self.is_requester)
		qp_move(qp, PLV_QPS_RESET);
	barrier();
	if (!self.is_requester)
		return;
	post_one(qp, 1, PLV_WR_SEND, whole(&buffer), NOWHERE);

	const struct plv_wc wc = expect_send(1, PLV_WC_RETRY_EXC_ERR);

	snprintf(words, sizeof(words), "to QP %u of %s failed", attr.dest_qpn,
		 plv_gid_format(&attr.av.dgid, address));
	check_says(plv_wc_explain(qp, &wc), words);
	check_says(plv_last_error(), "silent for 8.4 ms");
}

/* Its WRITE has a wrong key, and two more are flushed. */
static void
fail_locally(struct plv_qp *qp, const struct buffer *buffer, struct remote peer)
{
	struct plv_sge local = whole(buffer);

	local.lkey ^= 1;
	for (uint64_t id = 0; id < 3; id++) {
		post_one(qp, id, PLV_WR_WRITE, local, peer);
		expect_send(id, id ? PLV_WC_WR_FLUSH_ERR : SOME_ERROR);
	}
}

TEST(log_has_a_first_error_once_and_no_disconnection_or_flood)
{
	struct plv_qp *qps[30];
	char words[COUNT(qps)][32];
	unsigned int lines = 0;

	/* Earlier tests may have used up the device's share of the log. */
	reopen_device();

	struct buffer buffer = buffer_new(8);
	const struct remote peer = share(&buffer);
	const uint64_t start = now_ms();

	for (size_t i = 0; i < COUNT(qps); i++) {
		qps[i] = connected_qp(.max_send_wr = 4, .max_recv_wr = 4);
		snprintf(words[i], sizeof(words[i]), "QP %u on ", plv_qp_num(qps[i]));
	}
	if (!self.is_requester)
		return;
	forget_logged_failures();
	post_receive(qps[0], 1, whole(&buffer));
	qp_move(qps[0], PLV_QPS_ERR);

	const struct plv_wc wc = expect_receive(1, PLV_WC_WR_FLUSH_ERR);

	check_says(plv_wc_explain(qps[0], &wc), "after a disconnection");
	for (size_t i = 1; i < COUNT(qps); i++) {
		fail_locally(qps[i], &buffer, peer);
		check_says(plv_qp_last_error(qps[i]), diagnosis("names no valid region"));
		lines += logged_failures(words[i]);
	}
	check_eq(logged_failures(words[0]), 0);
	check_eq(logged_failures(words[1]), 1);
	check(lines >= 10 && lines <= 11 + (now_ms() - start) / 6000);
	check(logged_failures("too many") > 0 || lines == COUNT(qps) - 1);
}
