/* SPDX-License-Identifier: BSD-3-Clause */
/* The `verbs` device on kinds of card that no guest has. */
#include <poll.h>
#include <pollverbs.h>
#include <sys/stat.h>

#include "mock.h"
#include "support/outcome.h"

#define WAIT_MS 30000

#define CASE(name) static void name(void **state __attribute__((unused)))

static struct rig {
	struct plv_device *dev;
	struct plv_device_info info;
	struct plv_port_info port;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cq *cq;
	struct plv_qp *qp;
} rig;

static int
rig_open(const char *device, uint32_t qp_type)
{
	rig = (struct rig){ .info.size = sizeof(rig.info), .port.size = sizeof(rig.port) };

	const int err = plv_device_open(device, &rig.dev) ?: plv_device_query(rig.dev, &rig.info)
		?: plv_port_query(rig.dev, &rig.port) ?: plv_poller_create(rig.dev, NULL, &rig.poller)
		?: plv_pd_create(rig.dev, &rig.pd) ?: plv_cq_create(rig.poller, NULL, &rig.cq);

	return err
		       ?: plv_qp_create(rig.pd,
					PLV_SIZED(plv_qp_init, .type = qp_type, .send_cq = rig.cq,
						  .context = &rig),
					&rig.qp);
}

static int
rig_close(void **state __attribute__((unused)))
{
	ok(plv_qp_destroy(rig.qp) ?: plv_cq_destroy(rig.cq) ?: plv_pd_destroy(rig.pd));
	ok(plv_poller_destroy(rig.poller) ?: plv_device_close(rig.dev));
	assert_int_equal(mock.objects, 0);
	rig = (struct rig){ 0 };
	mock = (struct mock){ 0 };
	return 0;
}

static int
connect_to_itself(void)
{
	struct plv_endpoint record;

	return plv_qp_export(rig.qp, &record) ?: plv_qp_connect(rig.qp, &record);
}

static int
post_writes(uint64_t first_id, unsigned int count)
{
	static const struct plv_sge piece = { 0x1000, 8, 1 };
	struct plv_send_wr wrs[8];

	for (unsigned int i = 0; i < count; i++)
		wrs[i] = (struct plv_send_wr){ .wr_id = first_id + i,
					       .sg_list = &piece,
					       .num_sge = 1,
					       .flags = PLV_SEND_SIGNALED };
	return plv_post_send(rig.qp, wrs, count);
}

/* After an error a card's opcode means nothing. */
static void
complete_send(int index, enum ibv_wc_status status)
{
	mock_complete((struct ibv_wc){ .wr_id = mock.sends[index].wr_id,
				       .status = status,
				       .opcode = status ? IBV_WC_RECV : IBV_WC_RDMA_WRITE,
				       .vendor_err = 0x23 });
}

static struct plv_wc
expect(uint64_t id, enum plv_wc_status status)
{
	struct plv_wc wc;

	ok(plv_cq_wait(rig.cq, &wc, 1, WAIT_MS));
	assert_int_equal(wc.wr_id, id);
	assert_int_equal(wc.status, status);
	assert_ptr_equal(wc.qp_context, &rig);
	return wc;
}

static uint32_t
qp_state(void)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	ok(plv_qp_query(rig.qp, &attr, NULL));
	return attr.state;
}

CASE(test_hns_general_error_leaves_the_qp_alive_unless_the_card_has_failed_it)
{
	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	assert_int_equal(post_writes(1, 3), 3);
	complete_send(0, IBV_WC_GENERAL_ERR);
	complete_send(1, IBV_WC_SUCCESS);

	const struct plv_wc wc = expect(1, PLV_WC_GENERAL_ERR);

	assert_int_equal(wc.flags, PLV_WC_QP_SURVIVED);
	assert_int_equal(wc.vendor_err, 0x23);
	assert_false(wc.opcode & PLV_WC_RECV);
	assert_int_equal(expect(2, PLV_WC_SUCCESS).flags, 0);
	assert_int_equal(qp_state(), PLV_QPS_RTS);
	assert_int_equal(post_writes(4, 1), 1);
	assert_int_equal(mock.send_count, 4);

	mock.qp->state = IBV_QPS_ERR;
	complete_send(2, IBV_WC_GENERAL_ERR);
	assert_int_equal(expect(3, PLV_WC_GENERAL_ERR).flags, 0);
	assert_int_equal(qp_state(), PLV_QPS_ERR);
}

static bool
event_fires_the_cq(void)
{
	mock_fire();
	plv_poller_progress(rig.poller);
	return plv_poller_next_cq(rig.poller, NULL) == 1;
}

CASE(test_late_event_for_a_completion_taken_before_the_arming_is_no_firing)
{
	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	assert_int_equal(post_writes(1, 4), 4);
	complete_send(0, IBV_WC_SUCCESS);
	expect(1, PLV_WC_SUCCESS);
	ok(plv_cq_arm(rig.cq, 0));
	assert_false(event_fires_the_cq());
	complete_send(1, IBV_WC_SUCCESS);
	assert_true(event_fires_the_cq());
	expect(2, PLV_WC_SUCCESS);

	/* One that came after the arming fires it, although it has been taken. */
	ok(plv_cq_arm(rig.cq, 0));
	complete_send(2, IBV_WC_SUCCESS);
	expect(3, PLV_WC_SUCCESS);
	assert_true(event_fires_the_cq());

	complete_send(3, IBV_WC_SUCCESS);
	ok(plv_cq_arm(rig.cq, PLV_ARM_PAST_OLDEST));
	assert_false(event_fires_the_cq());
	expect(4, PLV_WC_SUCCESS);
}

CASE(test_card_is_armed_again_as_widely_as_before_a_late_event)
{
	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: plv_cq_arm(rig.cq, PLV_ARM_SOLICITED));
	assert_false(event_fires_the_cq());
	assert_true(mock.is_armed && mock.is_solicited);
	ok(plv_cq_arm(rig.cq, 0) ?: plv_cq_arm(rig.cq, PLV_ARM_SOLICITED));
	assert_false(event_fires_the_cq());
	assert_true(mock.is_armed && !mock.is_solicited);
}

CASE(test_wait_on_a_card_that_dies_ends_after_the_last_completion)
{
	struct plv_wc wc;

	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	assert_int_equal(post_writes(1, 2), 2);
	complete_send(0, IBV_WC_SUCCESS);
	mock_die();
	expect(1, PLV_WC_SUCCESS);
	assert_int_equal(plv_cq_wait(rig.cq, &wc, 1, WAIT_MS), -EIO);
	assert_non_null(strstr(plv_last_error(), "fatal error"));
	assert_int_equal(plv_cq_poll(rig.cq, &wc, 1), -EIO);
}

CASE(test_every_way_to_sleep_on_a_dead_card_fails)
{
	struct plv_event event;

	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	ok(plv_cq_arm(rig.cq, 0));
	mock_die();
	assert_int_equal(plv_poller_wait(rig.poller, NULL, WAIT_MS), -EIO);
	assert_non_null(strstr(plv_last_error(), "fatal error"));
	assert_int_equal(plv_poller_arm(rig.poller), -EIO);
	assert_int_equal(plv_cq_arm(rig.cq, 0), -EIO);
	assert_int_equal(plv_device_next_event(rig.dev, &event), 1);
	assert_int_equal(event.type, PLV_EVENT_DEVICE_FATAL);

	/* The kernel's descriptor is ready for good once the card has been removed. */
	struct pollfd events = { .fd = plv_device_event_fd(rig.dev), .events = POLLIN };

	mock_die();
	assert_int_equal(poll(&events, 1, 0), 0);
}

CASE(test_general_error_of_another_make_is_fatal)
{
	ok(rig_open("verbs,dev=hfi1_0", PLV_QPT_RC) ?: connect_to_itself());
	assert_int_equal(post_writes(1, 1), 1);
	complete_send(0, IBV_WC_GENERAL_ERR);
	assert_int_equal(expect(1, PLV_WC_GENERAL_ERR).flags, 0);
	assert_int_equal(mock.qp->state, IBV_QPS_ERR);
}

/* hfi1 wants a path MTU of 4096, and 256 KiB or more in whole pages. */
CASE(test_infiniband_connects_by_lid_and_leaves_large_requests_fit_for_tid_rdma)
{
	const struct plv_sge piece = { 0x200000, 1 << 20, 7 };
	const struct plv_send_wr wr = {
		.sg_list = &piece, .num_sge = 1, .remote_addr = 0x400000, .rkey = 9
	};

	ok(rig_open("verbs,dev=hfi1_0", PLV_QPT_RC) ?: connect_to_itself());
	assert_string_equal(rig.info.name, "verbs,dev=hfi1_0,port=2");
	assert_int_equal(rig.info.protocol, PLV_PROTOCOL_INFINIBAND);
	assert_int_equal(rig.info.capabilities, PLV_CAP_OFFLOAD | PLV_CAP_QP_REUSE |
							PLV_CAP_ATOMIC | PLV_CAP_UC | PLV_CAP_UD);
	assert_int_equal(mock.path.path_mtu, IBV_MTU_4096);
	assert_int_equal(mock.path.ah_attr.dlid, MOCK_LID);
	assert_int_equal(mock.path.ah_attr.port_num, 2);
	assert_false(mock.path.ah_attr.is_global);
	assert_int_equal(plv_post_send(rig.qp, &wr, 1), 1);
	assert_int_equal(mock.send_count, 1);
	assert_memory_equal(mock.pieces, &piece, sizeof(piece));
	assert_true(mock.sends[0].opcode == IBV_WR_RDMA_WRITE && mock.sends[0].num_sge == 1);
	assert_true(mock.sends[0].wr.rdma.remote_addr == 0x400000 &&
		    mock.sends[0].wr.rdma.rkey == 9);
}

CASE(test_infiniband_datagram_shows_its_senders_lid_and_needs_its_receivers)
{
	struct plv_ah *ah;
	struct plv_cm *cm;

	ok(rig_open("verbs,dev=hfi1_0", PLV_QPT_UD) ?: plv_qp_connect(rig.qp, NULL));
	assert_int_equal(plv_post_recv(rig.qp, &(struct plv_recv_wr){ .wr_id = 5 }, 1), 1);
	mock_complete((struct ibv_wc){ .wr_id = mock.receives[0],
				       .opcode = IBV_WC_RECV,
				       .wc_flags = IBV_WC_GRH,
				       .src_qp = 77,
				       .slid = 12 });

	const struct plv_wc wc = expect(5, PLV_WC_SUCCESS);
	struct plv_av av = { .dgid = rig.port.gids[0] };

	assert_true(wc.flags == PLV_WC_GRH && wc.src_qp == 77 && wc.slid == 12);
	assert_fails(plv_ah_create(rig.pd, &av, &ah), EINVAL, "av.dlid");
	av.dlid = wc.slid;
	ok(plv_ah_create(rig.pd, &av, &ah) ?: plv_ah_destroy(ah));
	assert_true(mock.ah.dlid == 12 && mock.ah.is_global);
	assert_fails(plv_cm_create(rig.dev, rig.poller, &cm), ENOTSUP, "IPoIB");
}

/* The folder has a link for each, and two more. */
static nlink_t
thread_count(void)
{
	struct stat tasks;

	assert_int_equal(stat("/proc/self/task", &tasks), 0);
	return tasks.st_nlink - 2;
}

CASE(test_refused_cm_leaves_no_thread_on_the_cards_poller)
{
	struct plv_cm *cm;

	ok(rig_open("verbs,dev=efa_0", PLV_QPT_UD));

	const nlink_t threads = thread_count();

	assert_fails(plv_cm_create(rig.dev, rig.poller, &cm), ENOTSUP, "GSI QP");
	assert_in_range(thread_count(), 1, threads);
}

CASE(test_efa_has_datagrams_and_nothing_else)
{
	struct plv_qp *qp;

	ok(rig_open("verbs,dev=efa_0", PLV_QPT_UD) ?: plv_qp_connect(rig.qp, NULL));
	assert_int_equal(rig.info.protocol, PLV_PROTOCOL_EFA);
	assert_int_equal(rig.info.capabilities,
			 PLV_CAP_OFFLOAD | PLV_CAP_QP_REUSE | PLV_CAP_UD | PLV_CAP_UD_ONLY);
	assert_int_equal(rig.info.max_inline, MOCK_MAX_INLINE);
	assert_fails(plv_qp_create(rig.pd, PLV_SIZED(plv_qp_init, .send_cq = rig.cq), &qp), ENOTSUP,
		     "RC QPs");
	assert_fails(plv_cq_resize(rig.cq, 2000), ENOTSUP, "resize");
}

CASE(test_roce_takes_the_version_2_gid_of_its_ipv4_address_unless_told)
{
	struct plv_device *again;

	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	assert_string_equal(rig.info.name, "verbs,dev=hns_0,port=1,ip=192.0.2.1");
	assert_true(mock.path.ah_attr.is_global && mock.path.ah_attr.grh.sgid_index == 5);
	assert_int_equal(mock.path.path_mtu, IBV_MTU_1024);
	assert_false(rig.info.capabilities & PLV_CAP_UC);
	ok(plv_device_open(" VERBS , Port = 1, dev = hns_0,", &again) ?: plv_device_close(again));
	assert_ptr_equal(again, rig.dev);
	rig_close(NULL);
	ok(rig_open("verbs,dev=hns_0,port=1,ip=2001:db8::1", PLV_QPT_RC) ?: connect_to_itself());
	assert_int_equal(mock.path.ah_attr.grh.sgid_index, 3);
}

CASE(test_bad_strings_name_their_cause)
{
	struct plv_device *dev;

	assert_fails(plv_device_open("verbs", &dev), EINVAL, "hns_0, hfi1_0, efa_0");
	assert_fails(plv_device_open("verbs,dev=mlx5_0", &dev), ENODEV, "only hns_0");
	assert_fails(plv_device_open("verbs,dev=hns_0,port=2", &dev), ENODEV, "no port 2");
	assert_fails(plv_device_open("verbs,dev=hns_0,port=0", &dev), EINVAL, "port");
	assert_fails(plv_device_open("verbs,dev=hns_0,ip=192.0.2.9", &dev), EADDRNOTAVAIL,
		     "192.0.2.9 is not an address");
	assert_fails(plv_device_open("verbs,dev=cxgb4_0,ip=192.0.2.1", &dev), EADDRNOTAVAIL,
		     "192.0.2.1 is not an address");
	assert_fails(plv_device_open("verbs,dev=hns_0,gid=3", &dev), EINVAL, "dev, port, ip");
}

/* As the CM does on iWARP, where the kernel has the connection. */
static void
make_ready(void)
{
	static const uint64_t masks[] = {
		PLV_QP_ACCESS | PLV_QP_PKEY_INDEX | PLV_QP_PORT,
		PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_RQ_PSN | PLV_QP_DEST_QPN |
			PLV_QP_MIN_RNR_TIMER | PLV_QP_MAX_DEST_RD_ATOMIC,
		PLV_QP_SQ_PSN | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY |
			PLV_QP_MAX_RD_ATOMIC,
	};

	for (uint32_t i = 0; i < 3; i++)
		ok(plv_qp_modify(
			rig.qp, PLV_SIZED(plv_qp_attr, .state = i + 1, .port = 1, .path_mtu = 1024),
			PLV_QP_STATE | masks[i]));
}

CASE(test_iwarp_opens_only_a_region_that_is_read_into_and_under_another_key)
{
	static char memory[64];
	struct plv_mr *mr;

	ok(rig_open("verbs,dev=cxgb4_0", PLV_QPT_RC));
	make_ready();
	for (int round = 0; round < 2; round++) {
		/* The second region has the first one's key. */
		mock.key = 0;
		ok(plv_mr_reg(rig.pd, memory, sizeof(memory), PLV_ACCESS_LOCAL_WRITE, &mr));
		assert_int_equal(mock.access, IBV_ACCESS_LOCAL_WRITE);
		mock.key += 0x1000 * round;

		const struct plv_sge piece = { (uintptr_t)memory, 8, plv_mr_lkey(mr) };
		struct plv_send_wr wr = { .sg_list = &piece, .num_sge = 1, .opcode = PLV_WR_READ };
		const int objects = mock.objects;

		for (int i = 0; i < 2; i++) {
			assert_int_equal(plv_post_send(rig.qp, &wr, 1), 1);
			assert_int_equal(mock.pieces[mock.send_count - 1].lkey, mock.key);
		}
		assert_int_equal(mock.objects, objects + 1);
		assert_int_equal(mock.access, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
		assert_int_not_equal(plv_mr_rkey(mr), mock.key);
		wr.opcode = PLV_WR_SEND_IMM;
		assert_fails(plv_post_send(rig.qp, &wr, 1), ENOTSUP, "immediate data");
		ok(plv_mr_dereg(mr));
	}
}

CASE(test_requests_that_a_card_never_flushes_complete_once_and_in_order)
{
	struct plv_wc wc;

	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	assert_int_equal(post_writes(1, 3), 3);
	complete_send(0, IBV_WC_SUCCESS);
	ok(plv_qp_modify(rig.qp, PLV_SIZED(plv_qp_attr, .state = PLV_QPS_ERR), PLV_QP_STATE));
	assert_int_equal(post_writes(4, 2), 2);
	assert_int_equal(mock.send_count, 3);
	expect(1, PLV_WC_SUCCESS);
	expect(2, PLV_WC_WR_FLUSH_ERR);
	complete_send(1, IBV_WC_WR_FLUSH_ERR);
	for (uint64_t id = 3; id <= 5; id++)
		expect(id, PLV_WC_WR_FLUSH_ERR);
	complete_send(2, IBV_WC_SUCCESS);
	assert_int_equal(plv_cq_poll(rig.cq, &wc, 1), 0);
}

CASE(test_binds_of_both_types_keep_their_keys_and_places)
{
	static char memory[64];
	struct plv_send_wr wrs[3] = { [2] = { .opcode = PLV_WR_LOCAL_INV, .invalidate_key = 5 } };
	struct plv_mr *mr;

	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	ok(plv_mr_reg(rig.pd, memory, sizeof(memory), PLV_ACCESS_MW_BIND, &mr));
	for (int i = 0; i < 2; i++) {
		wrs[i] = (struct plv_send_wr){ .opcode = PLV_WR_BIND_MW,
					       .mr = mr,
					       .remote_addr = (uintptr_t)memory,
					       .bind_length = 8 + i,
					       .access = PLV_ACCESS_REMOTE_READ };
		ok(plv_mw_create(rig.pd, PLV_MW_TYPE_2 - i, &wrs[i].mw));
		wrs[i].rkey = plv_mw_next_key(wrs[i].mw);
	}
	assert_int_equal(plv_post_send(rig.qp, wrs, 3), 3);
	assert_int_equal(mock.send_count, 3);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(mock.sends[i].opcode, i ? IBV_WR_DRIVER1 : IBV_WR_BIND_MW);
		assert_int_equal(mock.sends[i].bind_mw.rkey, 0x7700);
		assert_int_equal(mock.sends[i].bind_mw.bind_info.length, 8 + i);
		assert_int_equal(mock.sends[i].bind_mw.bind_info.mw_access_flags,
				 IBV_ACCESS_REMOTE_READ);
		ok(plv_mw_destroy(wrs[i].mw));
	}
	assert_true(mock.sends[2].opcode == IBV_WR_LOCAL_INV && mock.sends[2].invalidate_rkey == 5);
	ok(plv_mr_dereg(mr));
}

CASE(test_long_list_stops_at_a_request_that_is_too_long_wherever_that_is)
{
	const struct plv_sge fits = { 0, MOCK_MAX_INLINE, 0 }, too_long = { 0, fits.length + 1, 0 };
	struct plv_send_wr wrs[40];
	struct plv_wc wcs[40];

	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	for (int bad = 1; bad <= 40; bad++) {
		for (int i = 0; i < 40; i++)
			wrs[i] = (struct plv_send_wr){ .wr_id = 100 * bad + i,
						       .sg_list = i == bad ? &too_long : &fits,
						       .num_sge = 1,
						       .flags = PLV_SEND_INLINE | PLV_SEND_SIGNALED,
						       .rkey = i };
		mock.send_count = 0;
		assert_int_equal(plv_post_send(rig.qp, wrs, 40), bad);
		assert_int_equal(mock.send_count, bad);
		for (int i = 0; i < bad; i++)
			complete_send(i, IBV_WC_SUCCESS);
		assert_int_equal(plv_cq_poll(rig.cq, wcs, 40), bad);
		for (int i = 0; i < bad; i++) {
			assert_int_equal(mock.sends[i].wr.rdma.rkey, i);
			assert_int_equal(wcs[i].wr_id, 100 * bad + i);
			assert_true(wcs[i].opcode == PLV_WC_WRITE && !wcs[i].status &&
				    !wcs[i].flags);
		}
	}
}

CASE(test_post_that_the_card_cuts_short_can_be_continued)
{
	ok(rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself());
	mock.post_error = ENOMEM;
	assert_int_equal(post_writes(1, 3), 1);
	mock.post_error = 0;
	assert_int_equal(post_writes(2, 2), 2);
	for (int i = 0; i < 3; i++) {
		complete_send(i, IBV_WC_SUCCESS);
		expect(i + 1, PLV_WC_SUCCESS);
	}
}

CASE(test_any_call_of_the_library_may_fail_and_leaves_nothing)
{
	for (int call = 1, left = 0; !left; call++) {
		mock.countdown = call;

		const int err = rig_open("verbs,dev=hns_0", PLV_QPT_RC) ?: connect_to_itself();

		left = mock.countdown;
		mock.countdown = 0;
		assert_true(left ? err == 0 && call > 10 : err <= 0);
		rig_close(NULL);
	}
}

int
main(void)
{
#define TEST(name) cmocka_unit_test_teardown(name, rig_close)
	const struct CMUnitTest tests[] = {
		TEST(test_hns_general_error_leaves_the_qp_alive_unless_the_card_has_failed_it),
		TEST(test_late_event_for_a_completion_taken_before_the_arming_is_no_firing),
		TEST(test_card_is_armed_again_as_widely_as_before_a_late_event),
		TEST(test_wait_on_a_card_that_dies_ends_after_the_last_completion),
		TEST(test_every_way_to_sleep_on_a_dead_card_fails),
		TEST(test_general_error_of_another_make_is_fatal),
		TEST(test_infiniband_connects_by_lid_and_leaves_large_requests_fit_for_tid_rdma),
		TEST(test_infiniband_datagram_shows_its_senders_lid_and_needs_its_receivers),
		TEST(test_refused_cm_leaves_no_thread_on_the_cards_poller),
		TEST(test_efa_has_datagrams_and_nothing_else),
		TEST(test_roce_takes_the_version_2_gid_of_its_ipv4_address_unless_told),
		TEST(test_bad_strings_name_their_cause),
		TEST(test_iwarp_opens_only_a_region_that_is_read_into_and_under_another_key),
		TEST(test_requests_that_a_card_never_flushes_complete_once_and_in_order),
		TEST(test_binds_of_both_types_keep_their_keys_and_places),
		TEST(test_long_list_stops_at_a_request_that_is_too_long_wherever_that_is),
		TEST(test_post_that_the_card_cuts_short_can_be_continued),
		TEST(test_any_call_of_the_library_may_fail_and_leaves_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
