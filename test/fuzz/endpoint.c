/* SPDX-License-Identifier: BSD-3-Clause */
/* Endpoint records: each step edits a real one, which a QP then connects with and uses. */
#include "adapter.h"
#include "ledger.h"
#include "soft/core/core.h"
#include "support/poller.h"
#include "unit/roce/net.h"
#include "verbs/gid.h"

#define AREA (2 * LEDGER_PAGE)

/* The first step's `op` is one of these, and its `a` the QP's type. Both QPs are on one device. */
enum device {
	SHM,
	ROCE_IPV4,
	ROCE_IPV6,
	ERDMA_ROCE,
	ERDMA_IWARP,
	DEVICES,
};

static const enum plv_qp_type types[] = { PLV_QPT_RC, PLV_QPT_UD, PLV_QPT_UC, PLV_QPT_DCI };
static const uint8_t type_counts[DEVICES] = { 4, 4, 4, 2, 1 };
static struct ledger ends[DEVICES][2];
static enum device device;

static bool
run_round(void)
{
	bool busy = plv_poller_progress(ends[device]->poller) > 0;

	busy |= adapter_run();
	net.now = fuzz_now;
	return busy || !TAILQ_EMPTY(&net.nodes[0]->coming) || !TAILQ_EMPTY(&net.nodes[1]->coming);
}

static struct plv_qp_attr
attr_of(struct plv_qp *qp)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	must(plv_qp_query(qp, &attr, NULL));
	return attr;
}

/* A record that is refused leaves the QP as it was, so the true one still works. */
static void
connect_with(struct ledger *end, const struct plv_endpoint *record,
	     const struct plv_endpoint *truth)
{
	struct plv_endpoint_info info = { .size = sizeof(info) };
	bool is_readable = explained(plv_endpoint_parse(record, &info)) == 0;

	if (is_readable) {
		check(info.qp_num && (info.qp_num | info.psn) <= PLV_PSN_MASK);
		check(info.path_mtu >= 256 && info.path_mtu <= 4096 &&
		      rte_is_power_of_2(info.path_mtu));
	}
	if (!plv_qp_is_connected(end->qp)) {
		must(plv_qp_connect(end->qp, NULL));
		if (is_readable)
			explained(plv_ah_create(end->pd, &info.av, &end->ah));
	} else if (explained(plv_qp_connect(end->qp, record)) < 0) {
		check(attr_of(end->qp).state == PLV_QPS_INIT);
		must(plv_qp_connect(end->qp, truth));
	} else {
		struct plv_qp_attr attr = attr_of(end->qp);

		check(is_readable && info.qp_type == end->type);
		check(info.protocol == end->pd->dev->info.protocol);
		check(attr.state == PLV_QPS_RTS && attr.dest_qpn == info.qp_num);
		check(attr.path_mtu <= info.path_mtu && attr.max_rd_atomic <= info.max_rd_atomic);
		check(plv_gid_equal(&attr.av.dgid, &info.av.dgid));
	}
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;
	struct plv_endpoint of_a, of_b, record;

	device = steps->op % DEVICES;

	struct ledger *a = &ends[device][0], *b = &ends[device][1];

	if (device < ERDMA_ROCE)
		((struct soft_device *)a->pd->dev)->next_qp_slot = 0;
	ledger_begin(a, b, types[steps->a % type_counts[device]], 0);
	must(plv_qp_export(a->qp, &of_a));
	must(plv_qp_export(b->qp, &of_b));
	record = of_b;
	for (size_t i = 1; i < count; i++)
		fuzz_edit(&record, sizeof(record), &steps[i]);
	connect_with(a, &record, &of_b);
	must(plv_qp_connect(b->qp, &of_a));
	/* The record may lead a QP to itself, which then waits for a receive without limit. */
	if (a->type != PLV_QPT_DCI)
		ledger_receive(a, AREA);
	ledger_receive(b, AREA);
	ledger_send(a, &(struct fuzz_step){ .b = PLV_WR_SEND, .x = 600 });
	ledger_send(a, &(struct fuzz_step){ .b = PLV_WR_READ, .x = 600 });
	ledger_settle(a, b, run_round, &fuzz_now);

	bool went_well = ledger_went_well(a, b) && b->successes;

	ledger_flush(a);
	ledger_flush(b);
	ledger_end(a);
	ledger_end(b);
	while (run_round())
		continue;
	return went_well;
}

static struct plv_device *
open_device(const char *name)
{
	struct plv_device *dev;

	must(plv_device_open(name, &dev));
	return dev;
}

static void
start(void)
{
	net_setup(NULL);
	net.latency = 0;

	struct plv_device *devices[DEVICES];

	devices[SHM] = open_device("shm");
	devices[ROCE_IPV4] = node_new("192.0.2.1", 1500, "")->dev;
	devices[ROCE_IPV6] = node_new("2001:db8::1", 9000, "")->dev;
	devices[ERDMA_ROCE] = open_device("emu,personality=roce");
	devices[ERDMA_IWARP] = open_device("emu,personality=iwarp");
	for (int i = 0; i < DEVICES; i++) {
		struct plv_poller *poller = LIST_FIRST(&devices[i]->pollers);

		if (!poller)
			must(plv_poller_create(devices[i], STEPPED_POLLER, &poller));
		for (struct ledger *end = ends[i]; end < ends[i] + 2; end++)
			ledger_open(end, devices[i], poller,
				    aligned_alloc(LEDGER_PAGE, LEDGER_MEMORY(AREA)), AREA);
		for (uint8_t type = 0; type < type_counts[i]; type++) {
			SEED_STEP(i, type);
			for (uint8_t offset = 4; offset < 44; offset += 4)
				SEED_STEP(0, .b = 2, .c = offset);
			fuzz_end_seed();
		}
	}
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
