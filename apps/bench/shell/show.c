/* SPDX-License-Identifier: BSD-3-Clause */
/* What workers publish, and the commands that show it. Nothing is printed under the lock. */
#include <inttypes.h>

#include "base/cancel.h"
#include "base/util.h"
#include "shell.h"

static struct shell *
shell_of(struct session *session)
{
	return ((struct worker *)session)->shell;
}

static void
add_round(struct totals *totals, const struct result *result, uint64_t size, bool alone)
{
	uint64_t both = result->out.messages + result->back.messages;
	uint64_t tx = alone ? both : result->out.messages;
	uint64_t rx = alone ? both : result->back.messages;

	totals->tx += tx;
	totals->rx += rx;
	totals->tx_bytes += tx * size;
	totals->rx_bytes += rx * size;
	totals->lost += result->lost;
	totals->checked += result->checked;
	totals->seconds += result->out.seconds;
}

void
publish_round(struct session *session, const struct result *result)
{
	struct shell *shell = shell_of(session);
	const struct options *o = session->options;

	/* A loss makes new QPs. */
	if (result->lost)
		publish_objects(session);
	if (session != &shell->workers->session)
		return;
	GUARD_MUTEX(&shell->lock);
	add_round(&shell->port, result, o->size, shell->role == ROLE_ALONE);
	add_round(&shell->total, result, o->size, shell->role == ROLE_ALONE);
	if (o->latency)
		histogram_move(&shell->latency, session->sides->traffic.histogram);
}

static void
write_qps(FILE *out, const struct end *end)
{
	for (uint32_t i = 0; i < end->conn_count; i++) {
		struct plv_qp_attr attr = { .size = sizeof(attr) };
		struct plv_qp_init init = { .size = sizeof(init) };
		struct plv_qp *qp = end->conns[i].qp;
		char peer[PLV_GID_TEXT_SIZE];

		if (!qp || (i && qp == end->conns->qp) || plv_qp_query(qp, &attr, &init) < 0)
			continue;
		fprintf(out, "%-6s %8u %-4s %-5s %6u %6u %5u %8u %s\n",
			end->client ? "client" : "server", plv_qp_num(qp),
			options_qp_type_name(end->options), plv_qp_state_name(attr.state),
			init.max_send_wr, init.max_recv_wr, attr.path_mtu, end->conns[i].remote_qpn,
			attr.dest_qpn ? plv_gid_format(&attr.av.dgid, peer) : "-");
	}
}

static void
write_mr(FILE *out, const struct end *end)
{
	struct plv_mr_info info = { .size = sizeof(info) };

	if (plv_mr_query(end->mr, &info) == 0)
		fprintf(out, "%-6s %#10x %12" PRIu64 " %9u %10" PRIu64 " %10" PRIu64 " %12zu\n",
			end->client ? "client" : "server", plv_mr_rkey(end->mr), info.length,
			info.table_level, info.page_size, info.table_bytes,
			plv_mem_page_size(end->outbox));
}

static void
publish_text(struct shell *shell, char **place, const struct end *end,
	     void (*write_rows)(FILE *out, const struct end *end))
{
	char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return;
	write_rows(out, end);
	fclose(out);
	GUARD_MUTEX(&shell->lock);
	free(*place);
	*place = text;
}

void
publish_objects(struct session *session)
{
	struct shell *shell = shell_of(session);

	FOR_EACH_SIDE(side, session) {
		publish_text(shell, &shell->qp_rows[!side->end.client], &side->end, write_qps);
		publish_text(shell, &shell->mr_rows[!side->end.client], &side->end, write_mr);
	}
}

static int
show_rows(struct shell *shell, char *const rows[2], const char *heading)
{
	char *text;

	pthread_mutex_lock(&shell->lock);

	int length = asprintf(&text, "%s%s", rows[0] ?: "", rows[1] ?: "");

	pthread_mutex_unlock(&shell->lock);
	if (length < 0)
		return app_fail("out of memory");
	printf("%s\n%s", length ? heading : "None yet: 'start' makes them.", text);
	free(text);
	return 0;
}

int
show_qps(struct shell *shell, const struct words *words __rte_unused)
{
	return show_rows(shell, shell->qp_rows,
			 "End          QP Type State     SQ     RQ   MTU  Peer QP Peer");
}

int
show_mrs(struct shell *shell, const struct words *words __rte_unused)
{
	return show_rows(
		shell, shell->mr_rows,
		"End           Key        Bytes MTT level  Page size  MTT bytes  Memory page");
}

static void
print_counts(const struct totals *t)
{
	printf("  TX-messages: %-16" PRIu64 " TX-bytes: %" PRIu64 "\n"
	       "  RX-messages: %-16" PRIu64 " RX-bytes: %" PRIu64 "\n"
	       "  Errors: %" PRIu64 "  Lost: %" PRIu64 "  Verified: %" PRIu64 "\n",
	       t->tx, t->tx_bytes, t->rx, t->rx_bytes, t->errors, t->lost, t->checked);
}

static void
print_rates(const char *title, const struct totals *now, const struct totals *before)
{
	double seconds = now->seconds - before->seconds, scale = seconds > 0 ? 1 / seconds : 0;

	printf("  %s (%.2f s of traffic)\n"
	       "  TX-msg/s: %-19.0f TX-Gbit/s: %.3f\n  RX-msg/s: %-19.0f RX-Gbit/s: %.3f\n",
	       title, seconds, (double)(now->tx - before->tx) * scale,
	       (double)(now->tx_bytes - before->tx_bytes) * scale * 8e-9,
	       (double)(now->rx - before->rx) * scale,
	       (double)(now->rx_bytes - before->rx_bytes) * scale * 8e-9);
}

static void
print_percentiles(const struct options *o, const struct histogram *latency)
{
	static const double percents[] = { 50, 99, 99.9, 99.99 };

	printf("  Latency, us:");
	for (size_t i = 0; i < RTE_DIM(percents); i++)
		printf(" p%g %.3f ", percents[i],
		       report_microseconds(o, histogram_percentile(latency, percents[i])));
	printf(" max %.3f\n", report_microseconds(o, latency->max));
}

/* The workers have ended. */
void
show_totals(struct shell *shell)
{
	puts("++++++++ Totals ++++++++");
	print_counts(&shell->total);
	print_rates("Throughput", &shell->total, &(struct totals){ 0 });
	if (shell->latency.count)
		print_percentiles(&shell->run, &shell->latency);
}

int
show_latency(struct shell *shell, const struct words *words __rte_unused)
{
	static struct histogram latency;

	pthread_mutex_lock(&shell->lock);
	latency = shell->latency;
	pthread_mutex_unlock(&shell->lock);
	if (!latency.count) {
		puts("None yet: the client measures them after 'set fwd echo' and 'start'.");
		return 0;
	}
	distribution_draw(stdout, &shell->run, &latency);
	print_percentiles(&shell->run, &latency);
	return 0;
}

int
show_port_stats(struct shell *shell, const struct words *words __rte_unused)
{
	pthread_mutex_lock(&shell->lock);

	struct totals now = shell->port;

	pthread_mutex_unlock(&shell->lock);
	puts("######## Statistics for port 0 ########");
	print_counts(&now);
	print_rates("Throughput since the last show", &now, &shell->shown);
	shell->shown = now;
	return 0;
}

static int
read_counters(struct shell *shell, struct plv_counter *counters)
{
	int count = plv_device_counters(shell->device, counters, MAX_COUNTERS);

	return app_call(RTE_MIN(count, MAX_COUNTERS), "read the counters");
}

int
show_port_xstats(struct shell *shell, const struct words *words __rte_unused)
{
	struct plv_counter counters[MAX_COUNTERS];
	int count = read_counters(shell, counters);

	if (count < 0)
		return -1;
	puts("######## Extended statistics for port 0 ########");
	for (int i = 0; i < count; i++)
		printf("%s: %" PRIu64 "\n", counters[i].name,
		       counters[i].value -
			       (i < shell->cleared_count ? shell->cleared[i].value : 0));
	return 0;
}

int
clear_port_stats(struct shell *shell, const struct words *words __rte_unused)
{
	pthread_mutex_lock(&shell->lock);
	shell->port = shell->shown = (struct totals){ 0 };
	pthread_mutex_unlock(&shell->lock);
	shell->cleared_count = read_counters(shell, shell->cleared);
	if (shell->cleared_count < 0)
		return -1;
	puts("Statistics for port 0 cleared.");
	return 0;
}

int
show_port_info(struct shell *shell, const struct words *words __rte_unused)
{
	struct plv_device_info info = { .size = sizeof(info) };
	struct plv_port_info port = { .size = sizeof(port) };
	char text[PLV_GID_TEXT_SIZE];

	if (app_call(plv_device_query(shell->device, &info), "query the device") < 0 ||
	    app_call(plv_port_query(shell->device, &port), "query the port") < 0)
		return -1;
	printf("******** Infos for port 0 ********\n"
	       "Device name: %s\nDriver name: %s\nFirmware version: %s\nNUMA node: %d\n"
	       "Link status: %s\nLink MTU: %u\nPath MTU: %u\n",
	       info.name, info.driver, info.firmware, info.numa_node, port.link_up ? "up" : "down",
	       port.link_mtu, port.path_mtu);
	for (uint32_t i = 0; i < port.gid_count; i++)
		printf("Address: %s\n", plv_gid_format(&port.gids[i], text));
	printf("Maximum QPs: %u\nMaximum depth: %u\nMaximum message size: %u\nMaximum inline: %u\n",
	       info.max_qp, info.max_send_wr, info.max_message_size, info.max_inline);
	return 0;
}

int
show_config(struct shell *shell, const struct words *words __rte_unused)
{
	static const char *const roles[] = {
		[ROLE_ALONE] = "none, both ends run here",
		[ROLE_SERVER] = "listening; the settings are the client's",
		[ROLE_CLIENT] = "connected",
	};
	struct options o;

	/* Settings that do not fit each other are still shown; "start" says what is wrong. */
	settings_resolve(&shell->settings, &o);
	pthread_mutex_lock(&shell->lock);
	if (shell->role == ROLE_SERVER && shell->qp_rows[1])
		o = shell->run;
	pthread_mutex_unlock(&shell->lock);
	printf("device: %s\nfwd: %s\nsize: %u\nburst: %u\nqps: %u\ndepth: %u\n", o.device, o.test,
	       o.size, o.post_list, o.qps, o.tx_depth);
	if (o.mtu)
		printf("mtu: %u\n", o.mtu);
	else
		puts("mtu: the port's");
	printf("loss: %g%%\nQP type: %s\npeer: %s\nstate: %s\nworker lcores:", o.loss,
	       options_qp_type_name(&o), roles[shell->role],
	       workers_launched(shell) ? "running" : "stopped");
	for (unsigned int i = 0; i < shell->lcore_count; i++)
		printf(" %u", shell->lcores[i]);
	putchar('\n');
	return 0;
}
