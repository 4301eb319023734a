/* SPDX-License-Identifier: BSD-3-Clause */
/* Opening and describing devices; limits, lifetimes and sized structs. */

#include <stdio.h>

#include "harness/objects.h"

#define MAX_COUNTERS 128

TEST(device_and_port_describe_themselves, .alone = true)
{
	const struct plv_device_info *info = &self.info;
	char text[PLV_GID_TEXT_SIZE];
	struct plv_gid gid;

	check(info->name[0] && info->driver[0]);
	check(info->protocol >= PLV_PROTOCOL_SHM && info->protocol <= PLV_PROTOCOL_EFA);
	check(!info->page_sizes || info->page_sizes & PAGE);
	check(info->max_inline >= 64 && info->max_read_sge >= 1 && info->max_rd_atomic >= 1);
	check_eq(info->max_srq > 0, has(PLV_CAP_SRQ));
	check(self.port.path_mtu >= 256 && self.port.path_mtu <= 4096);
	check(!self.port.link_mtu || self.port.path_mtu < self.port.link_mtu);
	check(self.port.gid_count >= 1 && self.port.gid_count <= PLV_MAX_GIDS);
	check(self.port.pkey_count >= 1 && self.port.pkey_count <= PLV_MAX_PKEYS);
	check_ok(plv_gid_parse(plv_gid_format(&self.port.gids[0], text), &gid));
	check_bytes(&gid, &self.port.gids[0], sizeof(gid));
}

TEST(bad_device_string_names_the_cause, .alone = true)
{
	static const char *const cases[][2] = {
		{ "", "" },
		{ "nonesuch", "nonesuch" },
#if PLV_WITH_SHM
		{ "shm,colour=red", "colour" },
		{ "shm,ip=224.0.0.1", "one host" },
		{ "shm,ip=ff02::1", "one host" },
#endif
#if PLV_WITH_EMU
		{ "emu,colour=red", "personality" },
		{ "emu,personality=shy", "shy" },
#endif
	};
	struct plv_device *dev;

	for (size_t i = 0; i < COUNT(cases); i++) {
		note("'%s'", cases[i][0]);
		spoil_last_error();
		check(plv_device_open(cases[i][0], &dev) < 0);
		if (!strstr(plv_last_error(), cases[i][1]))
			fail_test("'%s' does not mention '%s'", plv_last_error(), cases[i][1]);
	}
}

TEST(opening_a_device_by_its_name_shares_it)
{
	struct plv_device *again;

	check_ok(plv_device_open(self.info.name, &again));
	check_ok(plv_device_close(again));
	check(again == self.dev);
	check_traffic_flows(connected_qp());
}

TEST(device_works_after_closing_and_opening_again)
{
	check_traffic_flows(connected_qp());
	reopen_device();
	check_traffic_flows(connected_qp());
}

TEST(objects_in_use_cannot_be_destroyed)
{
	struct plv_qp *qp = connected_qp();
	struct plv_pd *pd = pd_new();

	buffer_new_in(pd, 1, 0);
	check_fails(plv_pd_destroy(pd), EBUSY);
	check_fails(plv_pd_destroy(self.pd), EBUSY);
	check_fails(plv_cq_destroy(self.send_cq), EBUSY);
	check_fails(plv_cq_destroy(self.recv_cq), EBUSY);
	check_fails(plv_poller_destroy(self.poller), EBUSY);
	check_fails(plv_device_close(self.dev), EBUSY);
	check_traffic_flows(qp);
}

TEST(destroying_null_succeeds, .alone = true)
{
	check(!plv_qp_destroy(NULL) && !plv_cq_destroy(NULL) && !plv_srq_destroy(NULL));
	check(!plv_ah_destroy(NULL) && !plv_mr_dereg(NULL) && !plv_pd_destroy(NULL));
	check(!plv_poller_destroy(NULL) && !plv_device_close(NULL));
	check_ok(plv_mem_free(self.dev, NULL));
}

TEST(library_has_the_version_of_its_headers, .alone = true)
{
	char version[32];

	snprintf(version, sizeof(version), "%d.%d.%d", PLV_VERSION_MAJOR, PLV_VERSION_MINOR,
		 PLV_VERSION_PATCH);
	check(strcmp(plv_version(), version) == 0);
}

TEST(zero_selects_the_defaults, .alone = true)
{
	struct plv_qp_init init = { .size = sizeof(init) };
	struct plv_cq *cq = cq_new_on(self.poller, (struct plv_cq_attr){ .context = &init });

	check(plv_cq_depth(cq) >= 1024 && plv_cq_context(cq) == &init);
	check_ok(plv_qp_query(qp_new(.send_cq = cq), NULL, &init));
	check(init.type == PLV_QPT_RC && init.send_cq == cq && init.recv_cq == cq);
	check(init.max_send_wr == 128 && init.max_recv_wr == 128 && init.max_inline == 64);
	check(init.max_send_sge == 1 && init.max_recv_sge == 1);
}

TEST(each_limit_can_be_reached_and_not_passed, .alone = true)
{
	const struct plv_device_info *info = &self.info;
	/* One CQ must have room for both queues. */
	const uint32_t most = (info->max_cq_depth - 256) / 2;
	const uint32_t sends = MIN(info->max_send_wr, most),
		       receives = MIN(info->max_recv_wr, most);
	struct plv_cq *cq = cq_new(sends + receives + 256);
	const struct plv_qp_init too_much[] = {
		{ .max_send_wr = info->max_send_wr + 1 },
		{ .max_recv_wr = info->max_recv_wr + 1 },
		{ .max_send_sge = info->max_send_sge + 1 },
		{ .max_recv_sge = info->max_recv_sge + 1 },
		{ .max_inline = info->max_inline + 1 },
		{ .max_send_wr = UINT32_MAX },
		{ .type = 99 },
		{ .flags = 1u << 30 },
	};
	struct plv_cq_attr deep = { .size = sizeof(deep), .depth = info->max_cq_depth + 1 };
	struct plv_qp *qp;

	destroy(qp_new(.send_cq = cq, .max_send_wr = sends, .max_recv_wr = receives));
	destroy(qp_new(.max_send_sge = info->max_send_sge, .max_recv_sge = info->max_recv_sge,
		       .max_inline = info->max_inline));
	for (size_t i = 0; i < COUNT(too_much); i++) {
		struct plv_qp_init init = too_much[i];

		note("case %zu", i);
		init.size = sizeof(init);
		init.send_cq = cq;
		check_fails(plv_qp_create(self.pd, &init, &qp), EINVAL);
	}
	check_fails(plv_cq_create(self.poller, &deep, &cq), EINVAL);
}

TEST(what_the_device_lacks_is_not_supported_and_the_rest_is, .alone = true)
{
	static const uint64_t needs[] = {
		[PLV_QPT_UC] = PLV_CAP_UC, [PLV_QPT_UD] = PLV_CAP_UD, [PLV_QPT_GSI] = PLV_CAP_GSI
	};
	struct plv_qp_init init = { .size = sizeof(init), .send_cq = self.send_cq };
	struct plv_srq *srq = NULL;
	struct plv_qp *qp;

	for (init.type = 0; init.type < COUNT(needs); init.type++)
		if (has(needs[init.type]))
			destroy(qp_new_with(init));
		else
			check_fails(plv_qp_create(self.pd, &init, &qp), ENOTSUP);
	check_eq(plv_srq_create(self.pd, self.poller, NULL, &srq), has(PLV_CAP_SRQ) ? 0 : -ENOTSUP);
	check_ok(plv_srq_destroy(srq));
}

TEST(sized_structs_of_older_and_newer_programs_work, .alone = true)
{
	struct {
		struct plv_cq_attr attr;
		uint64_t future;
	} newer = { .attr.size = sizeof(newer) };
	const size_t older_size = offsetof(struct plv_device_info, capabilities);
	struct plv_device_info older;
	struct plv_cq *cq;

	check_ok(plv_cq_create(self.poller, &newer.attr, &cq));
	check_ok(plv_cq_destroy(cq));
	newer.future = 1;
	check(plv_cq_create(self.poller, &newer.attr, &cq) < 0);
	for (newer.attr.size = 0; newer.attr.size <= sizeof(void *);
	     newer.attr.size += sizeof(void *))
		check_fails(plv_cq_create(self.poller, &newer.attr, &cq), EINVAL);

	/* A short struct may be refused or filled, but nothing after it is written. */
	memset(&older, BLANK, sizeof(older));
	older.size = older_size;
	if (plv_device_query(self.dev, &older) == 0)
		check_eq(older.protocol, self.info.protocol);
	check_blank((uint8_t *)&older + older_size, sizeof(older) - older_size);
}

TEST(reserved_bytes_that_are_not_zero_are_refused, .alone = true)
{
	struct plv_av av = { .dgid = self.port.gids[0], .reserved[13] = 1 };
	struct plv_srq *srq;
	struct plv_ah *ah;

	check_fails(plv_qp_modify(qp_new(), PLV_SIZED(plv_qp_attr, .reserved[1] = 1), PLV_QP_STATE),
		    EINVAL);
	if (has(PLV_CAP_UD))
		check_fails(plv_ah_create(self.pd, &av, &ah), EINVAL);
	if (has(PLV_CAP_SRQ))
		check_fails(plv_srq_create(self.pd, self.poller,
					   PLV_SIZED(plv_srq_attr, .reserved = 1), &srq),
			    EINVAL);
}

TEST(counters_have_unique_names_and_count_up)
{
	static _Thread_local struct plv_counter before[MAX_COUNTERS], after[MAX_COUNTERS];
	const int count = plv_device_counters(self.dev, NULL, 0);
	struct plv_qp *qp = connected_qp();
	struct buffer buffer = buffer_new(8);
	bool some_rose = false;

	check(count > 1 && count <= MAX_COUNTERS);
	memset(before, BLANK, sizeof(before));
	check_eq(plv_device_counters(self.dev, before, 1), count);
	check_blank(&before[1], sizeof(before[1]));
	check_eq(plv_device_counters(self.dev, before, MAX_COUNTERS), count);
	check_traffic_flows(qp);
	if (!self.is_requester)
		return;
	post_one(qp, 1, PLV_WR_WRITE, whole(&buffer), NOWHERE);
	expect_send(1, PLV_WC_REM_ACCESS_ERR);
	wait_until(qp_state(qp) == PLV_QPS_ERR);
	check_eq(plv_device_counters(self.dev, after, MAX_COUNTERS), count);
	for (int i = 0; i < count; i++) {
		check(after[i].name[0] && memchr(after[i].name, 0, sizeof(after[i].name)));
		note("%s", after[i].name);
		check(!strcmp(after[i].name, before[i].name) && after[i].value >= before[i].value);
		some_rose |= after[i].value > before[i].value;
		for (int j = 0; j < i; j++)
			check(strcmp(after[i].name, after[j].name) != 0);
	}
	check(some_rose);
}

TEST(smaller_link_mtu_lowers_the_path_mtu_of_new_qps_only)
{
	struct plv_qp *qp = connected_qp();
	struct plv_qp_attr before = { .size = sizeof(before) }, after = before;
	struct plv_port_info port = { .size = sizeof(port) };

	if (!self.port.link_mtu)
		skip_test("the device has no link");
	check_ok(plv_qp_query(qp, &before, NULL));
	if (self.is_requester) {
		int result = plv_port_set_mtu(self.dev, 700);

		if (result == -ENOTSUP)
			skip_test("%s", plv_last_error());
		check_ok(result);
		result = plv_port_query(self.dev, &port) ?: plv_qp_query(qp, &after, NULL);
		check_ok(plv_port_set_mtu(self.dev, self.port.link_mtu));
		check_ok(result);
		check(port.link_mtu == 700 && port.path_mtu == 512);
		check_eq(after.path_mtu, before.path_mtu);
		check_fails(plv_port_set_mtu(self.dev, 10), EINVAL);
	}
	check_traffic_flows(qp);
}
