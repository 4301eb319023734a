/* SPDX-License-Identifier: BSD-3-Clause */
/* Running the checks of --selftest, and their report. */
#include "info.h"

#include <stdio.h>
#include <unistd.h>

#include "base/util.h"

#define CQ_DEPTH (2 * TRIAL_DEPTH)

enum result {
	PASSED,
	FAILED,
	SKIPPED,
	RESULTS
};

int
trial_connect(struct trial *trial)
{
	int err = 0;

	for (int side = NEAR; !err && side <= FAR; side++)
		err = plv_qp_export(trial->qps[side], &trial->endpoints[side]);
	for (int side = NEAR; !err && side <= FAR; side++)
		err = plv_qp_connect(trial->qps[side], &trial->endpoints[!side]);
	return app_call(err, "connect two QPs");
}

/* They have no peers, and a DCT may have no number until it has started. */
static int
start_dc(struct trial *trial)
{
	const int err =
		plv_qp_connect(trial->qps[NEAR], NULL) ?: plv_qp_connect(trial->qps[FAR], NULL);

	return app_call(err ?: plv_qp_export(trial->qps[FAR], &trial->endpoints[FAR]),
			"start a DCI and a DCT");
}

int
trial_reap(struct trial *trial, enum side side, struct plv_wc *wc)
{
	const uint64_t deadline = plv_now_ns() + TRIAL_TIMEOUT_MS * PLV_MS;
	int polled;

	while ((polled = plv_cq_poll(trial->cqs[side], wc, 1)) == 0) {
		if (plv_now_ns() > deadline)
			return app_fail("no completion came in %d ms", TRIAL_TIMEOUT_MS);
		/* A software device serves its peer only when called. */
		plv_poller_progress(trial->pollers[!side]);
		usleep(20);
	}
	return app_call(polled, "poll") < 0 ? -1 : 0;
}

int
trial_expect(struct trial *trial, enum side side, enum plv_wc_status status, struct plv_wc *wc)
{
	if (trial_reap(trial, side, wc) < 0)
		return -1;
	if (wc->status != status)
		return app_fail("a %s completed with \"%s\" (vendor code %#x), not \"%s\"",
				wc->opcode & PLV_WC_RECV ? "receive" : "request",
				plv_wc_status_name(wc->status), wc->vendor_err,
				plv_wc_status_name(status));
	return 0;
}

static int
make_side(struct trial *trial, enum side side, const struct check *check)
{
	const struct plv_cq_attr attr = { .size = sizeof(attr), .depth = CQ_DEPTH };
	const struct plv_srq_attr shared = { .size = sizeof(shared), .max_wr = TRIAL_DEPTH };
	const bool is_dc = check->qp_type == PLV_QPT_DCI, is_dct = is_dc && side == FAR;
	struct plv_qp_init init = { .size = sizeof(init),
				    .type = is_dct ? PLV_QPT_DCT : check->qp_type,
				    .max_send_wr = is_dct ? 0 : TRIAL_DEPTH,
				    .max_recv_wr = is_dc ? 0 : TRIAL_DEPTH,
				    .dc_key = TRIAL_DC_KEY };
	int err = plv_poller_create(trial->device, NULL, &trial->pollers[side]);

	err = err ?: plv_cq_create(trial->pollers[side], &attr, &trial->cqs[side]);
	if (!err && side == FAR && check->capability & PLV_CAP_SRQ)
		err = plv_srq_create(trial->pd, trial->pollers[side], &shared, &trial->srq);
	init.send_cq = trial->cqs[side];
	init.srq = trial->srq;
	return err ?: plv_qp_create(trial->pd, &init, &trial->qps[side]);
}

static int
prepare(struct trial *trial, const struct check *check)
{
	void *buffer;
	int err = plv_mem_alloc(trial->device, TRIAL_BUFFER, &buffer);

	if (err)
		return app_call(err, "allocate memory");
	trial->buffer = buffer;
	for (size_t i = 0; i < TRIAL_BUFFER / 2; i++)
		trial->buffer[i] = (uint8_t)(i % 251 + 1);
	err = plv_pd_create(trial->device, &trial->pd);
	err = err ?: plv_mr_reg(trial->pd, buffer, TRIAL_BUFFER, TRIAL_RIGHTS, &trial->mr);
	err = err ?: make_side(trial, NEAR, check) ?: make_side(trial, FAR, check);
	if (err)
		return app_call(err, "make two QPs");
	return check->qp_type == PLV_QPT_DCI ? start_dc(trial) : trial_connect(trial);
}

static int
clean_up(struct trial *t)
{
	int err = plv_qp_destroy(t->qps[NEAR]) ?: plv_qp_destroy(t->qps[FAR]) ?: plv_srq_destroy(t->srq);

	for (int side = NEAR; !err && side <= FAR; side++)
		err = plv_cq_destroy(t->cqs[side]) ?: plv_poller_destroy(t->pollers[side]);
	err = err ?: plv_ah_destroy(t->ah) ?: plv_mr_dereg(t->extra_mr);
	err = err ?: plv_mr_dereg(t->mr) ?: plv_pd_destroy(t->pd);
	return err || !t->buffer ? err : plv_mem_free(t->device, t->buffer);
}

static enum result
attempt(struct plv_device *device, const struct check *check, char *detail, size_t size)
{
	struct plv_device_info info = { .size = sizeof(info) };
	struct trial trial = { .device = device };

	if (plv_device_query(device, &info) == 0 &&
	    (check->capability & ~info.capabilities ||
	     (check->needs_page_lists && !info.page_sizes))) {
		snprintf(detail, size, "the device does not offer this");
		return SKIPPED;
	}

	const bool failed = prepare(&trial, check) < 0 || check->run(&trial) < 0;

	snprintf(detail, size, "%s", failed ? app_error() : trial.note);
	if (app_call(clean_up(&trial), "clean up") < 0 && !failed) {
		snprintf(detail, size, "%s", app_error());
		return FAILED;
	}
	return failed ? FAILED : PASSED;
}

static int
report(const struct check *check, enum result result, const char *detail, bool json)
{
	static const char *const names[RESULTS] = { "passed", "failed", "skipped" };

	if (json)
		return app_print_json(json_pack("{ss ss ss so}", "check", check->name, "claim",
						check->claim, "result", names[result], "detail",
						app_json_text(detail)));
	printf("%-8s %-13s %s\n", names[result], check->name, check->claim);
	if (*detail)
		printf("%23s(%s)\n", "", detail);
	return app_flush();
}

/* The checks make QPs fail on purpose, and a QP's first error is logged as information. */
static void
log_faults_only(void *context __attribute__((unused)), enum plv_log_level level, const char *text)
{
	if (level <= PLV_LOG_WARNING)
		fprintf(stderr, "pollverbs: %s\n", text);
}

int
selftest_run(struct plv_device *device, const struct check *checks, bool json)
{
	unsigned int totals[RESULTS] = { 0 };

	plv_log_set_sink(log_faults_only, NULL);
	if (!json)
		printf("\nSelf-test of pollverbs %s, between two QPs of this device\n",
		       plv_version());
	for (const struct check *check = checks; check->name; check++) {
		char detail[512];
		const enum result result = attempt(device, check, detail, sizeof(detail));

		totals[result]++;
		if (report(check, result, detail, json) < 0)
			return -1;
	}
	if (!json)
		printf("%u passed, %u failed, %u skipped\n", totals[PASSED], totals[FAILED],
		       totals[SKIPPED]);
	return totals[FAILED]
		       ? app_fail("%u checks failed: please send us this report", totals[FAILED])
		       : 0;
}
