/* SPDX-License-Identifier: BSD-3-Clause */
/* The command line. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include <stdbool.h>

#include <pollverbs.h>

#include "app.h"

enum operation {
	OP_SEND,
	OP_WRITE,
	OP_READ,
	OP_ATOMIC,
};

#define MAX_SIZE (UINT32_C(1) << 31)
#define INLINE_DEFAULT UINT32_MAX /* 64 bytes, or the device's limit if that is lower */

struct options {
	const char *test;
	enum operation op;
	bool latency;

	/* The ends. */
	const char *device;
	const char *server; /* NULL: listen */
	const char *bind;
	uint32_t port;
	bool pair;
	bool rdma_cm;
	int cpus[2]; /* the client's and the server's; -1: not given */
	double loss;
	double timeout;

	/* The queues. */
	enum plv_qp_type qp_type;
	enum plv_poller_mode poller_mode;
	int poller_cpu; /* -1: not pinned */
	uint32_t qps;
	uint32_t streams; /* of the DCI; 0: none */
	uint32_t idle_qps;
	uint32_t tx_depth;
	uint32_t rx_depth; /* 0: chosen to suit the device */
	uint32_t mtu;
	uint32_t inline_size;
	bool srq;
	bool tid;
	bool malloc;

	/* The traffic. */
	uint32_t size;
	bool all_sizes;
	uint64_t iterations; /* for each QP; 0: run for `duration` */
	double duration;
	uint32_t post_list;
	uint32_t cq_mod;
	bool compare_swap;
	bool bidirectional;
	bool events;
	bool verify;
	bool read_data;

	double interval; /* seconds from one message's due time to the next one's; 0: no --rate */
	double gap;	 /* seconds from an answer to the next message */

	bool json;
	bool histogram;
	const char *percentile_file;

	/* The shell. */
	bool interactive;
	const char *cmdline_file;
	double stats_period;
};

/* Returns 1 if it has printed the help or the version, and there is nothing to run. */
int options_parse(struct options *options, int argc, char **argv);

/* Set a @field of @options as its option does. Errors call it @what, and spoil the field. */
int options_set(struct options *options, const void *field, const char *what, const char *text);

/* Choose the TEST of this name. */
int options_set_test(struct options *options, const char *name);

/* Check the options together, and fill in defaults. With -i, options_parse() leaves this undone. */
int options_finish(struct options *options);

/* The options on which both ends must agree, by their names on the command line. */
json_t *options_shared(const struct options *options);

/* Whether the device string names this driver. */
bool options_device_is(const struct options *options, const char *driver);

const char *options_qp_type_name(const struct options *options);

static inline bool
options_dc(const struct options *options)
{
	return options->qp_type == PLV_QPT_DCI;
}

/* How many QPs, or streams of a DCI, post requests. */
static inline uint32_t
options_senders(const struct options *options)
{
	return options_dc(options) ? options->streams ?: 1 : options->qps;
}

static inline bool
options_reliable(const struct options *options)
{
	return options->qp_type != PLV_QPT_UC && options->qp_type != PLV_QPT_UD;
}

#endif
