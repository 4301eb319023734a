/* SPDX-License-Identifier: BSD-3-Clause */
/* The driver on vfio-pci's route, on the model: what is particular to a ConnectX. */
#include <stdio.h>
#include <unistd.h>

#include "emu/embedded.h"
#include "mlx5/hca.h"
#include "mlx5/hw/capabilities.h"
#include "mlx5/mlx5.h"
#include "support/outcome.h"
#include "support/test.h"

#define MODEL "emu,model=mlx5"
#define WAIT_MS 30000
#define TEST(name) static void name(void **state __rte_unused)

static struct plv_device *dev;
static struct plv_poller *poller;
static struct plv_pd *pd;
static struct plv_cq *cq;

static void
start(const char *name)
{
	ok(plv_device_open(name, &dev));
	ok(plv_poller_create(dev, NULL, &poller));
	ok(plv_pd_create(dev, &pd));
	ok(plv_cq_create(poller, PLV_SIZED(plv_cq_attr, .depth = 20000), &cq));
}

static void
finish(void)
{
	struct emu_stats stats;

	ok(plv_cq_destroy(cq) ?: plv_pd_destroy(pd) ?: plv_poller_destroy(poller));
	emu_embedded_stats(hca_pci(dev), &stats);
	assert_int_equal(stats.faults, 0);
	ok(plv_device_close(dev));
}

static struct plv_qp *
new_qp(struct plv_qp_init init)
{
	struct plv_qp *qp;

	init.size = sizeof(init);
	init.send_cq = cq;
	ok(plv_qp_create(pd, &init, &qp));
	return qp;
}

TEST(firmware_gets_the_pages_that_a_command_waits_for)
{
	start(MODEL);

	const uint32_t before = hca_of(dev)->lent_pages;

	ok(plv_qp_destroy(new_qp((struct plv_qp_init){ 0 })));
	assert_true(before > 0 && hca_of(dev)->lent_pages > before);
	finish();
}

TEST(driver_chooses_the_udp_source_ports)
{
	HCA_INPUT(in, CX_SHORT_SIZE, QUERY_HCA_CAP);
	uint8_t out[CX_SHORT_SIZE + CX_CAPS_SIZE];

	start(MODEL);
	cx_set(in, CX_IN_MODIFIER, CX_CAPS_ROCE << 1 | CX_CAPS_CURRENT);
	ok(hca_execute(hca_of(dev), in, sizeof(in), out, sizeof(out)));
	assert_true(cx_get(out, CX_DATA + CX_ROCE_CAP_CHOSEN_SOURCE_PORT));
	finish();
}

static void
ignore(void *context __rte_unused, enum plv_log_level level __rte_unused,
       const char *text __rte_unused)
{
}

/* A loaded machine may time out sooner, which must end as cleanly. */
TEST(opening_fails_cleanly_whichever_command_goes_unanswered)
{
	char name[80];
	int commands;

	start(MODEL);
	commands = (int)hca_of(dev)->commands;
	finish();
	plv_log_set_sink(ignore, NULL);
	for (int answered = 0; answered < commands - 4; answered++) {
		snprintf(name, sizeof(name), MODEL ",cmd_timeout_ms=20,stall_after=%d", answered);
		assert_fails(plv_device_open(name, &dev), ETIMEDOUT, "time");
	}
	plv_log_set_sink(NULL, NULL);
}

TEST(silent_firmware_is_stopped_and_everything_can_still_be_destroyed)
{
	static char bytes[64];
	struct plv_cm_event cm_event;
	struct plv_event event;
	struct plv_mr *mr, *other;
	struct plv_cm *cm;
	struct plv_wc wc;

	start(MODEL);

	struct plv_qp *qp = new_qp((struct plv_qp_init){ .type = PLV_QPT_UD });

	ok(plv_qp_connect(qp, NULL) ?: plv_mr_reg(pd, bytes, sizeof(bytes), 0, &mr));
	ok(plv_cm_create(dev, cq->poller, &cm));
	hca_of(dev)->timeout_ms = 20;
	emu_embedded_stall(hca_pci(dev), true);
	assert_fails(plv_mr_reg(pd, bytes, sizeof(bytes), 0, &other), ETIMEDOUT, "cmd_timeout_ms");
	assert_int_equal(plv_device_next_event(dev, &event), 1);
	assert_int_equal(event.type, PLV_EVENT_DEVICE_FATAL);
	assert_fails(plv_cq_poll(cq, &wc, 1), ETIMEDOUT, "open it again");
	assert_fails(plv_cq_arm(cq, 0), ETIMEDOUT, "open it again");
	assert_fails(plv_poller_arm(cq->poller), ETIMEDOUT, "open it again");
	assert_fails(plv_poller_wait(cq->poller, NULL, 30000), ETIMEDOUT, "open it again");
	assert_fails(plv_cm_arm(cm), ETIMEDOUT, "open it again");
	assert_fails(plv_cm_wait(cm, NULL, &cm_event, 30000), ETIMEDOUT, "open it again");
	ok(plv_cm_destroy(cm));
	ok(plv_qp_destroy(qp) ?: plv_mr_dereg(mr));
	finish();
}

TEST(qp1_has_the_index_of_the_packets_pkey_and_sends_only_with_its_own)
{
	static char buffer[PLV_GRH_SIZE + 8];
	struct plv_qp_attr attr = {
		.size = sizeof(attr), .state = PLV_QPS_INIT, .pkey_index = 2, .qkey = PLV_GSI_QKEY
	};
	struct plv_mr *mr;
	struct plv_ah *ah;
	struct plv_wc wc;

	start(MODEL ",via=udp,ip=127.91.0.1,pkeys=0xffff:0x8001:0x8002");

	struct plv_qp *qp = new_qp((struct plv_qp_init){ .type = PLV_QPT_GSI });

	ok(plv_qp_modify(qp, &attr, PLV_QP_STATE | PLV_QP_PKEY_INDEX | PLV_QP_QKEY)
		   ?: plv_qp_connect(qp, NULL));
	ok(plv_mr_reg(pd, buffer, sizeof(buffer), PLV_ACCESS_LOCAL_WRITE, &mr));
	ok(plv_ah_create(pd, &(struct plv_av){ .dgid = dev->port.gids[0] }, &ah));

	const struct plv_sge sge = { (uintptr_t)buffer, sizeof(buffer), plv_mr_lkey(mr) };
	struct plv_send_wr wr = { .opcode = PLV_WR_SEND,
				  .ah = ah,
				  .remote_qpn = PLV_GSI_QPN,
				  .remote_qkey = PLV_GSI_QKEY,
				  .pkey_index = 1 };

	assert_int_equal(
		plv_post_recv(qp, &(struct plv_recv_wr){ .sg_list = &sge, .num_sge = 1 }, 1), 1);
	assert_fails(plv_post_send(qp, &wr, 1), EINVAL, "only with its own");
	wr.pkey_index = 2;
	assert_int_equal(plv_post_send(qp, &wr, 1), 1);
	assert_int_equal(plv_cq_wait(cq, &wc, 1, WAIT_MS), 1);
	assert_true(wc.status == PLV_WC_SUCCESS && wc.qp_num == PLV_GSI_QPN &&
		    wc.src_qp == PLV_GSI_QPN);
	assert_int_equal(wc.pkey_index, 2);
	ok(plv_qp_destroy(qp) ?: plv_ah_destroy(ah) ?: plv_mr_dereg(mr));
	finish();
}

TEST(dct_has_no_record_until_it_is_connected)
{
	struct plv_endpoint record;
	struct plv_srq *srq;

	start(MODEL);
	ok(plv_srq_create(pd, poller, NULL, &srq));

	struct plv_qp *dct = new_qp((struct plv_qp_init){ .type = PLV_QPT_DCT, .srq = srq });

	assert_fails(plv_qp_export(dct, &record), ENOTCONN, "call plv_qp_connect first");
	ok(plv_qp_connect(dct, NULL) ?: plv_qp_export(dct, &record));
	assert_int_not_equal(plv_qp_num(dct), 0);
	ok(plv_qp_destroy(dct) ?: plv_srq_destroy(srq));
	finish();
}

TEST(deepest_queue_takes_172_bytes_inline_and_says_how_deep_one_with_more_may_be)
{
	struct plv_qp *qp;

	start(MODEL);
	ok(plv_qp_destroy(new_qp((struct plv_qp_init){
		.type = PLV_QPT_DCI, .max_send_wr = dev->info.max_send_wr, .max_inline = 172 })));
	assert_fails(plv_qp_create(pd,
				   PLV_SIZED(plv_qp_init, .send_cq = cq,
					     .max_send_wr = dev->info.max_send_wr,
					     .max_inline = dev->info.max_inline),
				   &qp),
		     EINVAL, "room for 4096 requests");
	finish();
}

TEST(registration_has_the_fence_that_the_adapter_asks_for)
{
	static char bytes[64];
	struct plv_endpoint record;
	struct plv_mr *mr;
	struct plv_wc wc;

	start(MODEL);

	struct plv_qp *qp = new_qp((struct plv_qp_init){ 0 });
	const struct cx_control *first = (const void *)CX_OF(qp, qp)->sq.ring;

	ok(plv_qp_export(qp, &record) ?: plv_qp_connect(qp, &record));
	ok(plv_mr_alloc(pd, 2, &mr));
	ok(plv_mr_map(mr, PLV_SIZED(plv_mr_layout, .iova = (uintptr_t)bytes,
				    .length = sizeof(bytes), .addr = bytes)));

	const struct plv_send_wr wr = { .opcode = PLV_WR_REG_MR,
					.flags = PLV_SEND_SIGNALED | PLV_SEND_FENCE,
					.mr = mr };

	assert_int_equal(plv_post_send(qp, &wr, 1), 1);
	assert_int_equal(rte_be_to_cpu_32(first->flags), CX_WQE_SIGNALED | CX_WQE_STRONG_FENCE);
	assert_int_equal(plv_cq_wait(cq, &wc, 1, WAIT_MS), 1);
	assert_int_equal(wc.status, PLV_WC_SUCCESS);
	ok(plv_qp_destroy(qp) ?: plv_mr_dereg(mr));
	finish();
}

TEST(bad_options_name_their_cause)
{
	assert_fails(plv_device_open(MODEL ",read_sink=strict", &dev), EINVAL, "read_sink");
	assert_fails(plv_device_open(MODEL ",mtu=20000", &dev), EINVAL, "at most 9978");
	assert_fails(plv_device_open(MODEL ",next_hop=x", &dev), EINVAL, "not a MAC address");
	assert_fails(plv_device_open(MODEL ",vectors=1", &dev), ENODEV, "need 2");
	start(" EMU , Model = MLX5 , mtu = 9000 ");
	assert_int_equal(dev->port.path_mtu, 4096);
	assert_string_equal(dev->info.driver, "mlx5");
	finish();
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(firmware_gets_the_pages_that_a_command_waits_for),
		cmocka_unit_test(driver_chooses_the_udp_source_ports),
		cmocka_unit_test(opening_fails_cleanly_whichever_command_goes_unanswered),
		cmocka_unit_test(silent_firmware_is_stopped_and_everything_can_still_be_destroyed),
		cmocka_unit_test(qp1_has_the_index_of_the_packets_pkey_and_sends_only_with_its_own),
		cmocka_unit_test(dct_has_no_record_until_it_is_connected),
		cmocka_unit_test(
			deepest_queue_takes_172_bytes_inline_and_says_how_deep_one_with_more_may_be),
		cmocka_unit_test(registration_has_the_fence_that_the_adapter_asks_for),
		cmocka_unit_test(bad_options_name_their_cause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
