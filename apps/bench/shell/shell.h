/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * plv-bench -i. The main lcore reads commands, and worker lcores run sessions.
 *
 * While a worker runs, its session and `run` are its own. What the prompt shows,
 * the worker publishes between rounds, so the traffic loops share nothing with it.
 */
#ifndef BENCH_SHELL_H
#define BENCH_SHELL_H

#include <pthread.h>

#include <cmdline.h>

#include "../core/report.h"
#include "../core/session.h"

#define MAX_COUNTERS 512
#define IDLE_MS 10

struct totals {
	uint64_t tx, tx_bytes;
	uint64_t rx, rx_bytes;
	uint64_t lost, checked, errors;
	double seconds;
};

struct worker {
	struct session session; /* first: its hooks cast it */
	struct shell *shell;
	unsigned int lcore;
	bool launched;
};

enum role {
	ROLE_ALONE,
	ROLE_SERVER,
	ROLE_CLIENT,
};

struct shell {
	struct options settings; /* as typed, without the defaults that follow from them */
	struct options run;
	struct plv_device *device;
	struct cmdline *prompt; /* NULL unless a terminal shows one */
	enum role role;
	struct listener listener;
	bool quit;
	bool failed; /* some run has */
	uint64_t last_stats;
	struct plv_counter cleared[MAX_COUNTERS]; /* the device's counters at the last "clear" */
	int cleared_count;

	struct worker workers[2]; /* the first has the client, if that is here */
	unsigned int lcores[2];
	unsigned int lcore_count;
	atomic_uint running;
	atomic_uint connected; /* workers whose QPs are */
	atomic_bool stopping;
	atomic_bool signalled; /* by SIGINT or SIGTERM */

	pthread_mutex_t lock; /* over the rest */
	struct totals port;   /* since "clear" */
	struct totals shown;  /* `port` at the last "show" */
	struct totals total;  /* since "start" */
	struct histogram latency;
	char *qp_rows[2], *mr_rows[2]; /* the client's and the server's */
	char error[512];	       /* the first of this run */
};

/* A command's words: keywords in lower case, and values as typed. Those left out are empty. */
struct words {
	char word[4][128];
	char rest[4096]; /* a value that may hold spaces */
};

struct command {
	/* "a#b" is a choice, and [] marks a last word that may be left out. See grammar.c. */
	const char *pattern;
	const char *help;
	int (*run)(struct shell *shell, const struct words *words);
	enum {
		ALWAYS,
		IDLE
	} when;
};

static inline bool
workers_launched(const struct shell *shell)
{
	return shell->workers->launched;
}

/* Each of these files calls only those that follow it. */

/* main.c. Returns the exit status. */
int shell_main(const struct options *options, int eal_split, char **argv);

/* commands.c: the table ends with an empty row. */
extern const struct command commands[];

/* grammar.c: `commands` for DPDK's parser, built once. With a prompt, a failure is printed. */
cmdline_parse_ctx_t *grammar_build(struct shell *shell, const struct command *table);
int grammar_run(struct cmdline *parser, const char *line);

/* workers.c */
int workers_start(struct shell *shell, const struct words *words);
int workers_listen(struct shell *shell);
int workers_connect(struct shell *shell, const struct options *address);
void workers_disconnect(struct shell *shell);
/* End the traffic, if it has not ended, and print the totals. Fails if the traffic did. */
int workers_stop(struct shell *shell);
int workers_close_ends(struct shell *shell);
/* Print, after @first, what has happened by itself. Returns true if anything had. */
bool workers_report(struct shell *shell, const char *first);
/* Do that, and wait a moment. Returns false once a signal has come. */
bool workers_idle(struct shell *shell);

/* show.c. The first two are for workers. */
void publish_round(struct session *session, const struct result *result);
void publish_objects(struct session *session);
void show_totals(struct shell *shell);
int show_port_info(struct shell *shell, const struct words *words);
int show_port_stats(struct shell *shell, const struct words *words);
int show_port_xstats(struct shell *shell, const struct words *words);
int clear_port_stats(struct shell *shell, const struct words *words);
int show_config(struct shell *shell, const struct words *words);
int show_qps(struct shell *shell, const struct words *words);
int show_mrs(struct shell *shell, const struct words *words);
int show_latency(struct shell *shell, const struct words *words);

/* settings.c */
int settings_set(struct options *settings, const char *name, const char *text);
int settings_resolve(const struct options *settings, struct options *run);
json_t *settings_export(const struct options *settings);
int settings_import(struct options *settings, const json_t *values);

#endif
