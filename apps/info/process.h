/* SPDX-License-Identifier: BSD-3-Clause */
/* What plv-info sees of other processes: copies of their devices' status tables. */
#ifndef PLV_INFO_PROCESS_H
#define PLV_INFO_PROCESS_H

#include <sys/types.h>

#include "app.h"
#include "verbs/table.h"

/* Its text is printable ASCII, and ends. Its numbers may be anything. */
struct seen_device {
	struct plv_table_header header;
	ino_t inode;
	size_t poller_count, qp_count;
	struct plv_row *rows; /* the pollers and then the QPs, each by number */
};

struct process {
	pid_t pid;
	char command[32];
	bool shares_network; /* with this process; in another, an address is a different one */
	uint64_t seen_at;
	size_t device_count;
	struct seen_device *devices;
};

struct processes {
	size_t count;
	struct process *list;
};

static inline const struct plv_row *
qps_of(const struct seen_device *device)
{
	return device->rows + device->poller_count;
}

/* Whether the QP's peer is not keeping up just now. */
static inline bool
has_slow_peer(const struct plv_row *qp)
{
	return qp->state != PLV_QPS_ERR &&
	       (plv_row_stat(qp, PLV_STAT_BACKLOG) || plv_row_stat(qp, PLV_STAT_RNR_WAITING));
}

/* process.c */
/* Returns 1, or 0 with the error text set if the process has no device or is not there. */
int process_read(pid_t pid, struct process *process);
void process_free(struct process *process);
/* All that have a device and can be read, but for this one. */
int processes_read(struct processes *all);
void processes_free(struct processes *all);
size_t count_qps_of_poller(const struct seen_device *device, uint32_t poller);

/* report.c */
struct view {
	const struct process *before; /* for rates; or NULL */
	size_t lines;		      /* of the screen, or 0 */
};

int report_text(const struct process *process, const struct view *view);
int report_json(const struct process *process);

/* prometheus.c */
void report_prometheus(const struct processes *processes);

/* watch.c */
enum format {
	FORMAT_TEXT,
	FORMAT_JSON,
	FORMAT_PROMETHEUS,
};

/* Once, or every so many seconds for as long as it has a device. */
int show_process(pid_t pid, enum format format, double seconds);

/* holders.c */
/* Those that have a device of the kind that a string such as "udp[,ip=ADDR]" stands for. */
json_t *holders_of_kind(const struct processes *all, const char *kind);
/* Those that have the device of this name open too. */
json_t *holders_of_name(const struct processes *all, const char *name);
void print_holders(const struct processes *all);
/* Opening has failed for a busy address or adapter: make the error text say who has it. */
void blame_holder(const char *device_string);

#endif
