/* SPDX-License-Identifier: BSD-3-Clause */
/* A process's devices, pollers and QPs, as a table or as JSON. */
#include <inttypes.h>
#include <stdio.h>

#include "process.h"

#define CELL_SIZE 64
/* Of a screen, for all but the QPs of one device. */
#define OTHER_LINES 7

/* Rates replace totals only in a watch. */
static const struct column {
	const char *title, *rate_title;
	uint8_t stat, group;
	int width;
} columns[] = {
	{ "TX_MSGS", "TX_MSG/s", PLV_STAT_TX_MESSAGES, PLV_COUNTS_TRAFFIC, 8 },
	{ "TX_BYTES", "TX_B/s", PLV_STAT_TX_BYTES, PLV_COUNTS_TRAFFIC, 8 },
	{ "RD_BYTES", "RD_B/s", PLV_STAT_READ_BYTES, PLV_COUNTS_TRAFFIC, 8 },
	{ "RX_MSGS", "RX_MSG/s", PLV_STAT_RX_MESSAGES, PLV_COUNTS_TRAFFIC, 8 },
	{ "RX_BYTES", "RX_B/s", PLV_STAT_RX_BYTES, PLV_COUNTS_TRAFFIC, 8 },
	{ "SQ", NULL, PLV_STAT_SEND_QUEUE, PLV_COUNTS_TRAFFIC, 9 },
	{ "RQ", NULL, PLV_STAT_RECV_QUEUE, PLV_COUNTS_TRAFFIC, 9 },
	{ "RETX", NULL, PLV_STAT_RETRANSMITS, PLV_COUNTS_RETRIES, 5 },
	{ "RNR", NULL, PLV_STAT_RNR_WAITS, PLV_COUNTS_RETRIES, 5 },
	{ "RTT_us", NULL, PLV_STAT_RTT_NS, PLV_COUNTS_PATH, 6 },
	{ "WINDOW", NULL, PLV_STAT_WINDOW, PLV_COUNTS_PATH, 6 },
	{ "REFUSED", NULL, PLV_STAT_REFUSALS, 0, 7 },
};

static bool
is_shown(const struct column *column, const struct seen_device *device)
{
	return !(column->group & ~device->header.groups);
}

struct line {
	const struct plv_row *qp;
	const struct plv_row *before; /* or NULL */
};

static void
format_amount(char cell[CELL_SIZE], double amount)
{
	static const char units[] = "kMGTPE";
	int unit = 0;

	if (amount < 99999.5) {
		snprintf(cell, CELL_SIZE, "%.0f", amount);
		return;
	}
	for (amount /= 1000; amount >= 999.5 && units[unit + 1]; unit++)
		amount /= 1000;
	snprintf(cell, CELL_SIZE, "%.3g%c", amount, units[unit]);
}

static uint64_t
growth(const struct line *line, enum plv_stat stat)
{
	const uint64_t now = plv_row_stat(line->qp, stat);
	const uint64_t before = line->before ? plv_row_stat(line->before, stat) : 0;

	return now >= before ? now - before : now;
}

/* `seconds` is 0 for totals. */
static void
format_cell(char cell[CELL_SIZE], const struct column *column, const struct line *line,
	    double seconds)
{
	const struct plv_row *qp = line->qp;
	const uint64_t value = plv_row_stat(qp, column->stat);

	if (column->stat == PLV_STAT_RECV_QUEUE && qp->has_srq)
		snprintf(cell, CELL_SIZE, "SRQ");
	else if (column->stat >= PLV_STAT_SEND_QUEUE)
		snprintf(cell, CELL_SIZE, "%" PRIu64 "/%u", value,
			 column->stat == PLV_STAT_SEND_QUEUE ? qp->max_send_wr : qp->max_recv_wr);
	else if (column->group == PLV_COUNTS_PATH && !value)
		snprintf(cell, CELL_SIZE, "-");
	else if (column->stat == PLV_STAT_RTT_NS)
		snprintf(cell, CELL_SIZE, "%.*f", value < 1000 * PLV_US, (double)value / PLV_US);
	else if (column->rate_title && seconds > 0)
		format_amount(cell, (double)growth(line, column->stat) / seconds);
	else
		format_amount(cell, (double)value);
}

static int
format_peer(char cell[CELL_SIZE], const struct plv_row *qp)
{
	char address[PLV_GID_TEXT_SIZE];

	return qp->peer_qpn ? snprintf(cell, CELL_SIZE, "%s#%u", plv_gid_format(&qp->peer, address),
				       qp->peer_qpn)
			    : snprintf(cell, CELL_SIZE, "-");
}

/* Slow peers come first, then errors, and then the busiest. */
static int
compare_lines(const void *left, const void *right)
{
	const struct line *const sides[] = { left, right };
	uint64_t keys[2][5];

	for (size_t side = 0; side < 2; side++) {
		const struct line *line = sides[side];

		keys[side][0] = has_slow_peer(line->qp);
		keys[side][1] = keys[side][0] ? growth(line, PLV_STAT_REFUSALS) : 0;
		keys[side][2] = line->qp->error[0] != '\0';
		keys[side][3] =
			growth(line, PLV_STAT_TX_MESSAGES) + growth(line, PLV_STAT_RX_MESSAGES);
		keys[side][4] = UINT32_MAX - line->qp->num;
	}
	for (size_t i = 0; i < RTE_DIM(keys[0]); i++)
		if (keys[0][i] != keys[1][i])
			return keys[0][i] > keys[1][i] ? -1 : 1;
	return 0;
}

/* Returns how many lines it took. */
static size_t
print_notes(const struct plv_row *qp)
{
	const uint64_t backlog = plv_row_stat(qp, PLV_STAT_BACKLOG);
	const uint64_t now = plv_clock_ns(CLOCK_REALTIME);
	char address[PLV_GID_TEXT_SIZE];
	const char *peer = qp->peer_qpn ? plv_gid_format(&qp->peer, address) : "a peer";

	if (has_slow_peer(qp) && backlog)
		printf("%8s ^ slow peer: %s is %" PRIu64 " messages behind, and %" PRIu64
		       " were refused or skipped\n",
		       "", peer, backlog, plv_row_stat(qp, PLV_STAT_REFUSALS));
	else if (has_slow_peer(qp))
		printf("%8s ^ slow peer: %s has posted no receive\n", "", peer);
	if (qp->error[0])
		printf("%8s ^ last error, %" PRIu64 " s ago: %s\n", "",
		       (now - RTE_MIN(qp->error_time, now)) / PLV_SECOND, qp->error);
	return has_slow_peer(qp) + (qp->error[0] != '\0');
}

static void
print_qps(const struct seen_device *device, const struct line *lines, double seconds, size_t room)
{
	char cell[CELL_SIZE];
	int peer_width = (int)strlen("PEER#QP");
	size_t shown = 0;

	for (size_t i = 0; i < device->qp_count; i++)
		peer_width = RTE_MAX(peer_width, format_peer(cell, lines[i].qp));
	printf("%8s %-4s %-5s %-*s", "QP", "TYPE", "STATE", peer_width, "PEER#QP");
	for (const struct column *column = columns; column < columns + RTE_DIM(columns); column++) {
		if (!is_shown(column, device))
			continue;
		printf(" %*s", column->width,
		       seconds > 0 && column->rate_title ? column->rate_title : column->title);
	}
	putchar('\n');
	for (size_t used = 0; shown < device->qp_count && used < room; shown++) {
		const struct plv_row *qp = lines[shown].qp;

		format_peer(cell, qp);
		printf("%8u %-4s %-5s %-*s", qp->num, plv_qp_type_name(qp->type),
		       plv_qp_state_name(qp->state), peer_width, cell);
		for (const struct column *column = columns; column < columns + RTE_DIM(columns);
		     column++) {
			if (!is_shown(column, device))
				continue;
			format_cell(cell, column, &lines[shown], seconds);
			printf(" %*s", column->width, cell);
		}
		putchar('\n');
		used += 1 + print_notes(qp);
	}
	if (shown < device->qp_count)
		printf("%8s and %zu more\n", "", device->qp_count - shown);
}

static int
compare_number(const void *num, const void *row)
{
	const uint32_t a = *(const uint32_t *)num, b = ((const struct plv_row *)row)->num;

	return (a > b) - (a < b);
}

static const struct seen_device *
same_device(const struct process *process, const struct seen_device *device)
{
	for (size_t i = 0; process && i < process->device_count; i++)
		if (process->devices[i].inode == device->inode)
			return &process->devices[i];
	return NULL;
}

static void
print_pollers(const struct seen_device *device)
{
	for (size_t i = 0; i < device->poller_count; i++) {
		const struct plv_row *poller = &device->rows[i];

		printf("  poller %u: mode %s%s, QPs %zu\n", poller->poller,
		       plv_poller_mode_name(poller->type),
		       poller->is_thread_safe ? ", thread-safe" : "",
		       count_qps_of_poller(device, poller->poller));
	}
	if (device->header.unlisted)
		printf("  %u more pollers and QPs found no room in the table: raise ulimit -f\n",
		       device->header.unlisted);
}

int
report_text(const struct process *process, const struct view *view)
{
	const double seconds =
		view->before ? (double)(process->seen_at - view->before->seen_at) / PLV_SECOND : 0;
	const size_t share = view->lines ? view->lines / process->device_count : SIZE_MAX;

	printf("process %d (%s)\n", process->pid, process->command);
	for (size_t d = 0; d < process->device_count; d++) {
		const struct seen_device *device = &process->devices[d];
		const struct seen_device *before = same_device(view->before, device);
		struct line *lines = calloc(device->qp_count + 1, sizeof(*lines));
		const size_t other = OTHER_LINES + device->poller_count;

		if (!lines)
			return app_fail("out of memory");
		for (size_t i = 0; i < device->qp_count; i++) {
			lines[i].qp = &qps_of(device)[i];
			if (before)
				lines[i].before =
					bsearch(&lines[i].qp->num, qps_of(before), before->qp_count,
						sizeof(struct plv_row), compare_number);
		}
		qsort(lines, device->qp_count, sizeof(*lines), compare_lines);
		printf("\ndevice %s\n", device->header.name);
		print_pollers(device);
		if (device->qp_count)
			print_qps(device, lines, seconds, share > other ? share - other : 1);
		free(lines);
	}
	return 0;
}

static json_t *
qp_json(const struct seen_device *device, const struct plv_row *qp)
{
	json_t *counters = json_object();
	char peer[PLV_GID_TEXT_SIZE];

	for (size_t i = 0; i < RTE_DIM(plv_qp_counter_list); i++) {
		const struct plv_qp_counter *counter = &plv_qp_counter_list[i];

		if (plv_counter_is_kept(counter, device->header.groups))
			json_object_set_new(
				counters, counter->name,
				json_integer((json_int_t)plv_row_stat(qp, counter->stat)));
	}
	return json_pack(
		"{sI ss ss sI ss? sI sI sI sI sb sb so ss? so?}", "qp", (json_int_t)qp->num, "type",
		plv_qp_type_name(qp->type), "state", plv_qp_state_name(qp->state), "poller",
		(json_int_t)qp->poller, "peer",
		qp->peer_qpn ? plv_gid_format(&qp->peer, peer) : NULL, "peer_qpn",
		(json_int_t)qp->peer_qpn, "path_mtu", (json_int_t)qp->path_mtu, "max_send_wr",
		(json_int_t)qp->max_send_wr, "max_recv_wr", (json_int_t)qp->max_recv_wr, "has_srq",
		qp->has_srq, "slow_peer", has_slow_peer(qp), "counters", counters, "last_error",
		qp->error[0] ? qp->error : NULL, "last_error_time",
		qp->error[0] ? json_integer((json_int_t)(qp->error_time / PLV_SECOND)) : NULL);
}

static json_t *
device_json(const struct seen_device *device)
{
	json_t *pollers = json_array(), *qps = json_array();
	char address[PLV_GID_TEXT_SIZE];

	for (size_t i = 0; i < device->poller_count; i++) {
		const struct plv_row *poller = &device->rows[i];

		json_array_append_new(
			pollers,
			json_pack("{sI ss sb sI}", "poller", (json_int_t)poller->poller, "mode",
				  plv_poller_mode_name(poller->type), "thread_safe",
				  poller->is_thread_safe, "qps",
				  (json_int_t)count_qps_of_poller(device, poller->poller)));
	}
	for (size_t i = 0; i < device->qp_count; i++)
		json_array_append_new(qps, qp_json(device, &qps_of(device)[i]));
	return json_pack("{ss ss ss sI so so}", "device", device->header.name, "driver",
			 device->header.driver, "address",
			 plv_gid_format(&device->header.address, address), "unlisted",
			 (json_int_t)device->header.unlisted, "pollers", pollers, "qps", qps);
}

int
report_json(const struct process *process)
{
	json_t *devices = json_array();

	for (size_t i = 0; i < process->device_count; i++)
		json_array_append_new(devices, device_json(&process->devices[i]));
	return app_print_json(json_pack("{si ss so}", "pid", process->pid, "command",
					process->command, "devices", devices));
}
