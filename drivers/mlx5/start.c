/* SPDX-License-Identifier: BSD-3-Clause */
/* Starting and stopping the firmware, in Linux's order, and what it can do. */
#include <stdio.h>

#include "mlx5/hca.h"
#include "mlx5/hw/capabilities.h"
#include "mlx5/hw/registers.h"

/* Pollers share vectors, and Linux lets only so many epoll sets lead to one descriptor. */
#define MAX_POLLERS 384
#define MAX_LOG_COUNT 24
#define MAX_LOG_READS 7
#define MAX_LOG_MR_SIZE 47
#define MAX_LOG_CQ_DEPTH 22
#define MAX_AHS (1u << 24) /* they are only in the host's memory */

/* The output of QUERY_HCA_CAP, which is laid out as the input of SET_HCA_CAP. */
typedef uint8_t caps_page[CX_SHORT_SIZE + CX_CAPS_SIZE];

static uint32_t
cap(const caps_page caps, uint32_t field)
{
	return cx_get(caps, CX_DATA + field);
}

static int
query_caps(struct hca *hca, enum cx_caps_page page, uint32_t which, caps_page caps)
{
	HCA_INPUT(in, CX_SHORT_SIZE, QUERY_HCA_CAP);

	cx_set(in, CX_IN_MODIFIER, page << 1 | which);
	return hca_execute(hca, in, sizeof(in), caps, sizeof(caps_page));
}

static int
set_caps(struct hca *hca, enum cx_caps_page page, caps_page caps)
{
	memset(caps, 0, CX_SHORT_SIZE);
	cx_set(caps, CX_IN_OPCODE, CX_CMD_SET_HCA_CAP);
	cx_set(caps, CX_IN_MODIFIER, page << 1);
	return hca_command(hca, caps, sizeof(caps_page), NULL);
}

static int
choose_general_caps(struct hca *hca)
{
	caps_page most, caps;
	const int err = query_caps(hca, CX_CAPS_GENERAL, 0, most)
				?: query_caps(hca, CX_CAPS_GENERAL, CX_CAPS_CURRENT, caps);

	if (err)
		return err;
	if (!cap(caps, CX_CAP_ETHERNET_PORT) || !cap(caps, CX_CAP_ROCE))
		return plv_fail(
			ENOTSUP,
			"%s has no RoCE port: leave it to Linux, and open it as a verbs device",
			hca->base.info.name);
	cx_set(caps, CX_DATA + CX_CAP_COMMAND_CHECKSUM, 0);
	cx_set(caps, CX_DATA + CX_CAP_DC, cap(most, CX_CAP_DC));
	hca->base.info.capabilities = cap(caps, CX_CAP_ATOMIC) ? PLV_CAP_ATOMIC : 0;
	return set_caps(hca, CX_CAPS_GENERAL, caps);
}

/* The API's atomics are on host-order words. */
static int
choose_atomics(struct hca *hca)
{
	caps_page caps;

	if (!(hca->base.info.capabilities & PLV_CAP_ATOMIC))
		return 0;

	const int err = query_caps(hca, CX_CAPS_ATOMIC, CX_CAPS_CURRENT, caps);

	if (err || !cap(caps, CX_ATOMIC_CAP_HAS_HOST_ORDER) ||
	    !cap(caps, CX_ATOMIC_CAP_FETCH_ADD) || !cap(caps, CX_ATOMIC_CAP_COMPARE_SWAP) ||
	    !(cap(caps, CX_ATOMIC_CAP_SIZES) & sizeof(uint64_t))) {
		hca->base.info.capabilities &= ~(uint64_t)PLV_CAP_ATOMIC;
		return err;
	}
	memset(caps, 0, sizeof(caps));
	cx_set(caps, CX_DATA + CX_ATOMIC_CAP_HOST_ORDER, 1);
	return set_caps(hca, CX_CAPS_ATOMIC, caps);
}

/* Or else the firmware may ignore a QP's flow label. */
static int
choose_source_ports(struct hca *hca)
{
	caps_page most, caps;
	const int err = query_caps(hca, CX_CAPS_ROCE, 0, most)
				?: query_caps(hca, CX_CAPS_ROCE, CX_CAPS_CURRENT, caps);

	if (err || !cap(most, CX_ROCE_CAP_CHOSEN_SOURCE_PORT) ||
	    cap(caps, CX_ROCE_CAP_CHOSEN_SOURCE_PORT))
		return err;
	cx_set(caps, CX_DATA + CX_ROCE_CAP_CHOSEN_SOURCE_PORT, 1);
	return set_caps(hca, CX_CAPS_ROCE, caps);
}

static uint32_t
power_of(const caps_page caps, uint32_t field, uint32_t most)
{
	return 1u << RTE_MIN(cap(caps, field), most);
}

static int
describe(struct hca *hca)
{
	struct plv_device_info *info = &hca->base.info;
	const uint32_t version = hca_read(hca, CX_REG_FIRMWARE);
	caps_page caps, roce;
	const int err = query_caps(hca, CX_CAPS_GENERAL, CX_CAPS_CURRENT, caps)
				?: query_caps(hca, CX_CAPS_ROCE, CX_CAPS_CURRENT, roce);

	if (err)
		return err;
	if (RTE_MIN(cap(caps, CX_CAP_SEND_WQE_SIZE), cap(caps, CX_CAP_RECEIVE_WQE_SIZE)) <
	    CX_MAX_WQE_SIZE)
		return plv_fail(ENOTSUP, "%s does not take WQEs of %u bytes", info->name,
				CX_MAX_WQE_SIZE);
	snprintf(info->firmware, sizeof(info->firmware), "%u.%u.%u", version & UINT16_MAX,
		 version >> 16, hca_read(hca, CX_REG_INTERFACE) & UINT16_MAX);
	hca->log_max_message = cap(caps, CX_CAP_LOG_MESSAGE);
	hca->has_real_clock = cap(roce, CX_ROCE_CAP_CLOCKS);
	hca->route.orders_registrations = !cap(caps, CX_CAP_UMR_FENCE);
	info->protocol = PLV_PROTOCOL_ROCE_V2;
	info->capabilities |= PLV_CAP_UD | PLV_CAP_GSI | PLV_CAP_CM | PLV_CAP_SRQ |
			      PLV_CAP_FAST_REG | (cap(caps, CX_CAP_UC) ? PLV_CAP_UC : 0) |
			      (cap(caps, CX_CAP_DC) ? PLV_CAP_DC : 0);
	info->page_sizes = PLV_MTT_PAGE_SIZES;
	info->max_mr_size = UINT64_C(1)
			    << RTE_MIN(cap(caps, CX_CAP_LOG_KEY_LENGTH), (uint32_t)MAX_LOG_MR_SIZE);
	info->max_message_size = 1u << hca->log_max_message;
	info->max_pollers = MAX_POLLERS;
	info->max_pd = power_of(caps, CX_CAP_LOG_PDS, MAX_LOG_COUNT);
	info->max_mr = power_of(caps, CX_CAP_LOG_KEYS, MAX_LOG_COUNT);
	info->max_cq = power_of(caps, CX_CAP_LOG_CQS, MAX_LOG_COUNT);
	info->max_qp = power_of(caps, CX_CAP_LOG_QPS, MAX_LOG_COUNT);
	info->max_srq = power_of(caps, CX_CAP_LOG_SRQS, MAX_LOG_COUNT);
	info->max_ah = MAX_AHS;
	info->max_cq_depth = power_of(caps, CX_CAP_LOG_CQ_DEPTH, MAX_LOG_CQ_DEPTH) - 1;
	info->max_send_wr = power_of(caps, CX_CAP_LOG_QP_DEPTH, MAX_LOG_COUNT);
	info->max_recv_wr =
		RTE_MIN(info->max_send_wr, power_of(caps, CX_CAP_LOG_SRQ_DEPTH, MAX_LOG_COUNT));
	info->max_recv_sge = CX_MAX_WQE_SIZE / CX_SEGMENT_SIZE;
	info->max_rd_atomic = RTE_MIN(power_of(caps, CX_CAP_LOG_READS_OUT, MAX_LOG_READS),
				      power_of(caps, CX_CAP_LOG_READS_IN, MAX_LOG_READS));
	info->max_fast_reg_pages = CX_MAX_FAST_REG_PAGES;
	info->numa_node = hca->pci->node;
	cx_limit_device(&hca->base);
	return 0;
}

static int
choose_version(struct hca *hca)
{
	HCA_INPUT(query, CX_SHORT_SIZE, QUERY_ISSI);
	HCA_INPUT(set, CX_SHORT_SIZE, SET_ISSI);
	uint8_t out[CX_QUERY_ISSI_OUT_SIZE];
	const int err = hca_execute(hca, query, sizeof(query), out, sizeof(out));

	if (err)
		return err;
	if (!(cx_get(out, CX_ISSI_SUPPORTED) >> CX_ISSI & 1))
		return plv_fail(ENOTSUP, "the firmware of %s is too old: it lacks ISSI %u",
				hca->base.info.name, CX_ISSI);
	cx_set(set, CX_ISSI_CURRENT, CX_ISSI);
	return hca_command(hca, set, sizeof(set), NULL);
}

static int
lend_first_pages(struct hca *hca, uint32_t which)
{
	HCA_INPUT(in, CX_SHORT_SIZE, QUERY_PAGES);
	uint8_t out[CX_SHORT_SIZE];

	cx_set(in, CX_IN_MODIFIER, which);
	return hca_execute(hca, in, sizeof(in), out, sizeof(out))
		       ?: hca_lend_pages(hca, cx_get(out, CX_PAGES_COUNT));
}

int
hca_start(struct hca *hca)
{
	HCA_INPUT(init, CX_INIT_HCA_SIZE, INIT_HCA);
	int err = hca_cmdq_open(hca) ?: hca_command_on(hca, CX_CMD_ENABLE_HCA, 0, NULL);

	if (err)
		return err;
	hca->stage = HCA_ENABLED;
	err = choose_version(hca) ?: lend_first_pages(hca, CX_BOOT_PAGES);
	err = err ?: choose_general_caps(hca) ?: choose_atomics(hca) ?: choose_source_ports(hca);
	err = err ?: lend_first_pages(hca, CX_INIT_PAGES) ?: hca_command(hca, init, sizeof(init), NULL);
	if (err)
		return err;
	hca->stage = HCA_RUNNING;
	return describe(hca) ?: hca_events_open(hca);
}

/* Whatever the firmware answers, it has lost the bus before its memory goes. */
void
hca_stop(struct hca *hca)
{
	int err = 0;

	hca_events_close(hca);
	if (hca->stage == HCA_RUNNING)
		err = hca_command_on(hca, CX_CMD_TEARDOWN_HCA, 0, NULL);
	if (hca->stage >= HCA_ENABLED)
		err = err ?: hca_reclaim_pages(hca) ?: hca_command_on(hca, CX_CMD_DISABLE_HCA, 0, NULL);
	if (hca_released(err))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
	hca->pci->stop(hca->pci);
	hca_events_free(hca);
	hca_free_pages(hca);
	hca_cmdq_close(hca);
}
