/* SPDX-License-Identifier: BSD-3-Clause */
/* Prometheus's text format, in which all the samples of a metric stand together. */
#include <inttypes.h>
#include <stdio.h>

#include "process.h"

struct metric {
	char name[64];
	const char *help;
	bool is_total;
	enum plv_row_kind of; /* PLV_ROW_FREE for a device */
	/* Print any more labels, the closing brace and the value. */
	void (*finish)(const struct metric *metric, const struct process *process,
		       const struct seen_device *device, const struct plv_row *row);
	const struct plv_qp_counter *counter;
};

#define FINISH(name)                                                                               \
	static void name(const struct metric *metric __rte_unused,                                 \
			 const struct process *process __rte_unused,                               \
			 const struct seen_device *device __rte_unused,                            \
			 const struct plv_row *row __rte_unused)

static void
print_label(const char *name, const char *value)
{
	printf(",%s=\"", name);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\')
			putchar('\\');
		putchar(*value);
	}
	putchar('"');
}

FINISH(device_info)
{
	print_label("driver", device->header.driver);
	print_label("command", process->command);
	puts("} 1");
}

FINISH(poller_qps)
{
	printf(",poller=\"%u\",mode=\"%s\"} %zu\n", row->poller, plv_poller_mode_name(row->type),
	       count_qps_of_poller(device, row->poller));
}

FINISH(qp_info)
{
	printf(",poller=\"%u\",type=\"%s\",state=\"%s\"", row->poller, plv_qp_type_name(row->type),
	       plv_qp_state_name(row->state));
	print_label("last_error", row->error);
	puts("} 1");
}

FINISH(slow_peer)
{
	printf("} %d\n", has_slow_peer(row));
}

FINISH(qp_counter)
{
	const uint64_t value = plv_row_stat(row, metric->counter->stat);

	if (metric->counter->stat == PLV_STAT_RTT_NS)
		printf("} %.9f\n", (double)value / PLV_SECOND);
	else
		printf("} %" PRIu64 "\n", value);
}

static void
print_sample(const struct metric *metric, const struct process *process,
	     const struct seen_device *device, const struct plv_row *row)
{
	char peer[PLV_GID_TEXT_SIZE];

	printf("%s{pid=\"%d\"", metric->name, process->pid);
	print_label("device", device->header.name);
	if (row && row->kind == PLV_ROW_QP)
		printf(",qp=\"%u\"", row->num);
	if (row && row->kind == PLV_ROW_QP && row->peer_qpn)
		printf(",peer=\"%s\",peer_qp=\"%u\"", plv_gid_format(&row->peer, peer),
		       row->peer_qpn);
	metric->finish(metric, process, device, row);
}

static void
print_device(const struct metric *metric, const struct process *process,
	     const struct seen_device *device)
{
	if (metric->counter && !plv_counter_is_kept(metric->counter, device->header.groups))
		return;
	if (metric->of == PLV_ROW_FREE) {
		print_sample(metric, process, device, NULL);
		return;
	}
	for (size_t i = 0; i < device->poller_count + device->qp_count; i++)
		if (device->rows[i].kind == metric->of)
			print_sample(metric, process, device, &device->rows[i]);
}

static void
print_metric(const struct metric *metric, const struct processes *all)
{
	printf("# HELP %s %s.\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
	       metric->is_total ? "counter" : "gauge");
	for (size_t p = 0; p < all->count; p++)
		for (size_t d = 0; d < all->list[p].device_count; d++)
			print_device(metric, &all->list[p], &all->list[p].devices[d]);
}

void
report_prometheus(const struct processes *processes)
{
	static const struct metric descriptions[] = {
		{ "pollverbs_device_info", "An open device", false, PLV_ROW_FREE, device_info,
		  NULL },
		{ "pollverbs_poller_qps", "QPs of a poller", false, PLV_ROW_POLLER, poller_qps,
		  NULL },
		{ "pollverbs_qp_info", "A QP", false, PLV_ROW_QP, qp_info, NULL },
		{ "pollverbs_qp_slow_peer", "1 while the peer does not keep up", false, PLV_ROW_QP,
		  slow_peer, NULL },
	};

	for (size_t i = 0; i < RTE_DIM(descriptions); i++)
		print_metric(&descriptions[i], processes);
	for (size_t i = 0; i < RTE_DIM(plv_qp_counter_list); i++) {
		const struct plv_qp_counter *counter = &plv_qp_counter_list[i];
		struct metric metric = { "",	     counter->help, !counter->is_gauge,
					 PLV_ROW_QP, qp_counter,    counter };

		snprintf(metric.name, sizeof(metric.name), "pollverbs_qp_%s%s",
			 counter->stat == PLV_STAT_RTT_NS ? "rtt_seconds" : counter->name,
			 metric.is_total ? "_total" : "");
		print_metric(&metric, processes);
	}
}
