/* SPDX-License-Identifier: BSD-3-Clause */
#include "report.h"

#include "base/util.h"
#include "cycles.h"

static const struct {
	const char *key;
	const char *title;
	double percent;
} percentiles[] = {
	{ "p50_us", "p50 us", 50 },	    { "p90_us", "p90 us", 90 },
	{ "p99_us", "p99 us", 99 },	    { "p999_us", "p99.9 us", 99.9 },
	{ "p9999_us", "p99.99 us", 99.99 }, { "max_us", "max us", 100 },
};

double
report_microseconds(const struct options *o, uint64_t cycles)
{
	/* SEND and WRITE are answered in kind, so a message takes half a round trip. */
	return cycles_to_seconds(cycles) * (o->op <= OP_WRITE ? 0.5e6 : 1e6);
}

static void
add_latency(json_t *row, const struct options *o, const struct histogram *histogram)
{
	double sum = report_microseconds(o, histogram->sum);

	for (size_t i = 0; i < RTE_DIM(percentiles); i++) {
		uint64_t cycles = histogram_percentile(histogram, percentiles[i].percent);

		json_object_set_new(row, percentiles[i].key,
				    json_real(report_microseconds(o, cycles)));
	}
	json_object_set_new(row, "mean_us",
			    json_real(histogram->count ? sum / (double)histogram->count : 0));
}

static double
rate_of(const struct flow *flow)
{
	return flow->seconds > 0 ? (double)flow->messages / flow->seconds : 0;
}

static void
add_bandwidth(json_t *row, const struct result *result)
{
	double rate = rate_of(&result->out) + rate_of(&result->back);

	json_object_set_new(row, "msg_per_s", json_real(rate));
	json_object_set_new(row, "gbit_per_s", json_real(rate * result->size * 8 / 1e9));
	json_object_set_new(row, "seconds", json_real(result->out.seconds));
	json_object_set_new(row, "lost", json_integer((json_int_t)result->lost));
}

json_t *
report_row(const struct end *end, const struct result *result)
{
	const struct options *o = end->options;
	uint64_t iterations = o->latency ? result->histogram->count : result->out.messages;
	json_t *row = json_pack("{ss so sI sI si sb}", "test", o->test, "device",
				app_json_text(o->device), "size", (json_int_t)result->size,
				"iterations", (json_int_t)iterations, "errors", result->errors,
				"verified", result->checked > 0 && result->complete);

	if (o->latency)
		add_latency(row, o, result->histogram);
	else
		add_bandwidth(row, result);
	json_object_set_new(row, "checked", json_integer((json_int_t)result->checked));
	return row;
}

int
report_check(const struct end *end, json_t *row)
{
	static struct histogram empty;
	json_t *model = report_row(end, &(struct result){ .histogram = &empty }), *wanted;
	bool fits = json_object_size(row) == json_object_size(model);
	const char *key;

	json_object_foreach(model, key, wanted) {
		const json_t *value = json_object_get(row, key);

		fits &= value && json_number_value(value) >= 0 &&
			(json_is_boolean(wanted) ? json_is_boolean(value)
						 : json_typeof(value) == json_typeof(wanted));
	}
	fits &= json_equal(json_object_get(row, "test"), json_object_get(model, "test"));
	json_decref(model);
	return fits ? 0 : app_fail("the client's row is not a result of this test");
}

int
report_heading(const struct end *end)
{
	const struct options *o = end->options;
	size_t page = plv_mem_page_size(end->outbox);

	if (o->json)
		return 0;
	printf("%s on %s%s: %s, %u QP%s, ", o->test, end->info.name,
	       options_device_is(o, "emu") ? " (a software model)" : "", options_qp_type_name(o),
	       o->qps, o->qps == 1 ? "" : "s");
	if (page)
		printf("%zu KiB pages", page / 1024);
	else
		printf("malloc memory");
	if (o->latency)
		printf(", %s round trip", o->op <= OP_WRITE ? "half a" : "a whole");
	if (o->interval > 0 && end->client)
		printf(" plus any wait to send, %.0f a second", 1 / o->interval);
	if (o->gap > 0 && end->client)
		printf(", after %g us of idling", o->gap * 1e6);
	printf("%s\n%10s %12s", o->bidirectional ? ", both directions" : "", "bytes", "iterations");
	if (!o->latency)
		printf(" %14s %10s", "messages/s", "Gbit/s");
	for (size_t i = 0; o->latency && i < RTE_DIM(percentiles); i++)
		printf(" %10s", percentiles[i].title);
	putchar('\n');
	return app_flush();
}

static double
number(const json_t *row, const char *key)
{
	return json_number_value(json_object_get(row, key));
}

int
report_print(const struct options *o, json_t *row)
{
	if (o->json)
		return app_print_json(json_incref(row));
	printf("%10.0f %12.0f", number(row, "size"), number(row, "iterations"));
	if (!o->latency)
		printf(" %14.0f %10.3f", number(row, "msg_per_s"), number(row, "gbit_per_s"));
	for (size_t i = 0; o->latency && i < RTE_DIM(percentiles); i++)
		printf(" %10.3f", number(row, percentiles[i].key));
	if (number(row, "lost") > 0)
		printf("  %.0f lost", number(row, "lost"));
	if (number(row, "errors") > 0)
		printf("  FAILED");
	puts(json_is_true(json_object_get(row, "verified")) ? "  verified" : "");
	return app_flush();
}
