/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A deterministic simulation of the RoCE engine; docs/internals/testing.md says what it covers.
 *
 *   run.c       one seed's story: a storm, then calm, then the audit
 *   chance.c    all randomness, the library's included, and the trace
 *   weather.c   what the network does to packets
 *   host.c      devices, their pollers and their receive queues
 *   channel.c   connecting, breaking and mending QPs
 *   workload.c  random requests
 *   memory.c    regions, and the model's copy of all memory
 *   model.c     what requests do, and the audit of memory
 *   judge.c     what each completion may say
 */
#ifndef PLV_TEST_SIM_H
#define PLV_TEST_SIM_H

#include <stdio.h>

#include "unit/roce/net.h"

#define MAX_HOSTS 12
#define MAX_POLLERS 2
#define MAX_CHANNELS 24
#define MAX_ENDS 160
#define MAX_REGIONS 2048
#define MAX_REQUESTS 1024
#define MAX_BURST 80
#define MAX_TARGETS 3
#define MAX_PIECES 3
#define MAX_INLINE 96
#define SRQ_DEPTH 32
#define QKEY 0x1234
#define LARGE (256u * 1024) /* the shortest request that TID RDMA takes */
#define MAX_LENGTH (LARGE + 8 * PAGE)
#define SMALL_SOURCE (10 * PAGE) /* bytes to send from, without TID RDMA */
#define PAGE 4096u

enum kind {
	KIND_RC,
	KIND_TID,
	KIND_UC,
	KIND_UD,
	KIND_DCI,
	KIND_DCT,
	KINDS
};

/* Why a request may fail. */
enum cause {
	CAUSE_NONE,
	CAUSE_FLUSH,
	CAUSE_BAD_REQUEST,
	CAUSE_INJECTED,
	CAUSE_REVOKED,
	CAUSE_PEER_GONE,
	CAUSE_OUTAGE,
	CAUSE_NO_RECEIVE,
	CAUSE_CROWDED,
	CAUSES
};

enum mishap {
	MISHAP_LOSS,
	MISHAP_DUPLICATE,
	MISHAP_DELAY,
	MISHAP_CORRUPTION,
	MISHAP_PARTITION,
	MISHAP_OVERFLOW,
	MISHAP_DEREGISTRATION,
	MISHAP_RESET,
	MISHAP_DESTROY,
	MISHAP_PSN_WRAP,
	MISHAP_STREAM_RESET,
	MISHAPS
};

struct totals {
	uint64_t seeds, good_seeds; /* in a good one, most requests succeeded */
	uint64_t posted, discarded, packets, bytes;
	uint64_t outcomes[CAUSES];
	uint64_t by_kind[KIND_DCT], by_opcode[PLV_WR_SEND_INV + 1]; /* successes */
	uint64_t mishaps[MISHAPS];
	struct plv_counter counters[SOFT_MAX_COUNTERS];
};

/* Registered bytes of the arena. A fast registration makes a new one each time. */
struct region {
	struct host *host;
	struct plv_mr *mr; /* NULL once deregistered, and for a fast registration */
	uint32_t offset, length;
	uint32_t turn; /* its pages are rotated by this many bytes */
	uint32_t key;
	uint64_t iova;
	bool revoked; /* a request that is in flight may find the key dead */
	bool dead;    /* a new one must */
	bool frozen;  /* it was deregistered when its bytes had this digest */
	uint64_t digest;
};

struct range {
	struct region *region;
	uint32_t at, length;
};

struct pieces {
	unsigned int count;
	struct range ranges[MAX_PIECES];
};

/* A receive queue, shared or not. Each slot is posted again when it has completed. */
struct pool {
	struct plv_srq *srq;
	struct region *region;
	unsigned int depth, waiting;
	unsigned int next_post, completed; /* a QP's own queue keeps its order */
	uint64_t starved_at;
	bool is_posted[SRQ_DEPTH];
	struct pieces slots[SRQ_DEPTH];
};

struct core {
	struct plv_poller *poller;
	struct plv_cq *cq;
	struct pool shared;
	uint32_t flows;	       /* for TID RDMA */
	bool has_dct, crowded; /* its table of shared DC sessions is */
};

struct host {
	unsigned int index, core_count;
	struct node *node;
	struct plv_pd *pd;
	struct plv_ah *ahs[MAX_HOSTS];
	struct core cores[MAX_POLLERS];
	uint64_t wake_at, stalled_until, dry_until;
	/* A word to which all reliable QPs add 1. */
	struct region *counter;
	uint32_t counted;
	bool count_seen[MAX_REQUESTS];
};

struct fast {
	struct plv_mr *mr;
	struct region *region; /* the latest */
	enum {
		FAST_FREE,
		FAST_COMING,
		FAST_VALID,
		FAST_GOING
	} state;
};

struct target {
	struct end *end;
	struct region *window; /* only this requester uses it */
	uint32_t unused;       /* UC writes each byte once: the rest starts here */
};

struct request {
	struct end *end;
	struct target *target; /* NULL for a local operation */
	unsigned int index;    /* among its end's */
	uint8_t opcode;
	uint8_t doom; /* the status that it has been made to deserve */
	uint16_t flags;
	uint32_t length, imm;
	uint64_t compare_add, swap, posted_at;
	struct pieces local;
	struct range remote;
	struct fast *fast; /* that it registers or invalidates */
	bool received, retired, succeeded;
};

/* A QP from one connection to the next reset. Its memory is never used again. */
struct end {
	struct socket *socket;
	struct host *host;
	enum kind kind;
	uint32_t qpn, src_qpn; /* they differ for a stream */
	struct plv_qp_attr attr;
	uint64_t dc_key, up_at;
	bool up, drains, failed, gone, crowded;
	bool terse;    /* most of its requests are short SENDs and WRITEs, each to another target */
	bool flushing; /* a request has failed, so each later one has a completion */
	bool cut_short; /* it went before the network had emptied */
	struct pool own, *pool;
	struct region *source, *sink;
	uint32_t sink_used;
	struct fast exposed, borrowed; /* for the peer's requests, and for its own */
	unsigned int target_count, aim;
	struct target targets[MAX_TARGETS];
	/* Counts of its requests. */
	unsigned int posted, retired, executed, fetching;
	struct request **requests;
};

/* The place of a QP, or of one of a DCI's two streams. It outlives resets and destruction. */
struct socket {
	struct host *host;
	struct core *core;
	struct plv_qp *qp;
	struct end *end;
	struct socket *twin; /* the other stream, or NULL */
	uint16_t stream;
	unsigned int depth;
	bool shares, signals_all;
};

struct channel {
	enum kind kind;
	unsigned int socket_count, generation;
	uint32_t psns[2];
	struct socket sockets[2];
};

/* What the network has done to packets from one host to another. */
struct route {
	uint64_t cut_until, harmed_at;
	bool lossy, disorderly, duplicating;
};

extern struct world {
	uint64_t seed, trace;
	bool calm; /* no more faults and no more bad requests */
	uint32_t max_message, large_left;
	uint32_t arena_used;
	uint32_t source;       /* where the bytes are that everybody sends from */
	unsigned int mistakes; /* in a thousand requests */
	unsigned int host_count, channel_count, end_count, region_count, request_count;
	struct host hosts[MAX_HOSTS];
	struct route routes[MAX_HOSTS][MAX_HOSTS];
	struct channel channels[MAX_CHANNELS];
} world;

/* The first world.end_count, and so on, are in use. */
extern struct end ends[MAX_ENDS];
extern struct region regions[MAX_REGIONS];
extern struct request requests[MAX_REQUESTS];
extern struct totals totals;
extern bool verbose;
extern const char *const kind_names[KINDS];

/* `item` is declared here, so it cannot be in parentheses. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EACH(item, array, count)                                                                   \
	for (__auto_type item = &(array)[0]; item < (array) + (count); item++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool
is_reliable(const struct end *end)
{
	return end->kind != KIND_UC && end->kind != KIND_UD;
}

/* What sends its requests, and fails with them. */
static inline struct plv_qp *
sender_of(const struct socket *socket)
{
	return socket->twin ? socket->qp->streams[socket->stream] : socket->qp;
}

static inline bool
is_message(const struct request *request)
{
	return plv_op_in(request->opcode, PLV_OPS_SEND | 1u << PLV_WR_WRITE_IMM);
}

static inline struct route *
route_of(const struct host *from, const struct host *to)
{
	return &world.routes[from->index][to->index];
}

/* run.c */
/* Returns the hash of all packets and completions. A violation ends the process with status 1. */
uint64_t sim_run(uint64_t seed);
void totals_print(void);

/* chance.c */
/* Apart, so that a change in the engine leaves a seed's story much as it was. */
enum dice {
	STORY,
	WEATHER,
	LIBRARY,
	DICE
};
void chance_seed(uint64_t seed);
uint64_t roll(enum dice dice);
uint32_t below(uint32_t limit);
uint32_t between(uint32_t low, uint32_t high);
bool one_in(uint32_t count);
#define ONE_OF(...)                                                                                \
	(((const uint32_t[]){ __VA_ARGS__ })[below(RTE_DIM(((uint32_t[]){ __VA_ARGS__ })))])
uint64_t mix(uint64_t hash, uint64_t value);
void trace(uint64_t value);
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
_Noreturn void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define require(condition, ...) ((condition) ? (void)0 : violation(__VA_ARGS__))
#define must(call) require((call) == 0, "%s: %s", #call, plv_last_error())

/* weather.c */
void weather_start(void);
/* Partition the hosts, or stop one of them, for a while. */
void weather_strike(void);
void weather_heal(void);

/* host.c */
void host_open(struct host *host);
void host_close(struct host *host);
struct plv_ah *host_ah(struct host *host, const struct host *to);
/* Run its pollers, judge their completions and post receives. */
void host_serve(struct host *host);
/* Move on to the next work, or to `limit`, and serve it. False if that is never. */
bool hosts_step(uint64_t limit);
void pool_init(struct pool *pool, struct host *host, unsigned int depth);
void pool_fill(struct pool *pool, struct plv_qp *qp);
bool pool_is_low(const struct pool *pool);

/* channel.c */
void channel_open(enum kind kind, struct host *a, struct host *b);
/* Fail, reset or destroy one of its QPs, or deregister one of their regions. */
void channel_break(struct channel *channel);
/* Whether a request could fail because of something that has happened to it. */
bool channel_is_damaged(const struct channel *channel);
/* Take one step towards a new connection. */
void channel_mend(struct channel *channel);
void channel_close(struct channel *channel);
void end_fail(struct end *end);
/* Enter or leave SQD, if the QP can. */
void end_drain(struct end *end, bool drains);

/* workload.c */
/* Post up to `count` requests in one call. */
void post_requests(struct end *end, unsigned int count);

/* memory.c */
/* Fresh bytes between guards: random ones, or else all alike, which is quicker. */
uint32_t arena_take(uint32_t length, bool random);
void arena_audit(void);
struct region *region_over(struct host *host, uint32_t offset, uint32_t length, uint32_t access);
struct region *region_new(struct host *host, uint32_t length, uint32_t access);
/* Give a fast-registration region the pages of another, in a new order. */
void region_map(struct fast *fast, const struct region *pages);
void region_deregister(struct region *region);
void region_audit(const struct region *region);
struct pieces pieces_of(struct range range);
void pieces_to_sges(const struct pieces *pieces, struct plv_sge *sges);
enum side {
	REAL,
	MODEL
};
/* Copy all their bytes out, and return how many. */
uint32_t load(enum side side, const struct pieces *pieces, uint8_t *bytes);
void store(enum side side, const struct pieces *pieces, const uint8_t *bytes);
bool agree(const struct pieces *pieces);
/* Their contents are undefined: let the model have whatever is there now. */
void adopt(const struct pieces *pieces);

/* model.c */
/* A reliable QP's first `count` requests are known to have run. */
void model_execute(struct end *end, unsigned int count);
/* An unreliable WRITE is known to have landed. */
void model_land(const struct request *request);
void model_check_result(const struct request *request);
/* The request will not complete successfully, and its buffers are the application's again. */
void model_abandon(struct request *request);
void model_audit(void);

/* judge.c */
void judge(const struct plv_wc *wc);
/* Notice a QP that has failed without a completion. */
void judge_state(struct end *end);
/* A failed QP whose CQ has been emptied must have nothing left. */
void judge_flushed(struct end *end);
/* Whether the peer may have stopped answering for good. */
bool peer_is_lost(const struct request *request);
/* Whether a responder could fail over one of this end's requests. */
bool provokes(const struct end *end, const struct end *responder);
/* Whether an unreliable request had nothing in its way. */
bool had_clear_path(const struct request *request);

#endif
