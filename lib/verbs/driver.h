/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a driver implements, and the objects that it extends.
 *
 * This layer allocates each object zeroed, at the size that the driver names,
 * with the public part first. It checks arguments, limits, capabilities, state
 * transitions, lifetimes and the process, fills the public part, and only then calls the
 * driver. Control operations run under the device's lock; those on a poller's
 * objects also exclude its data path (see base/gate.h). A failing operation sets the
 * last-error text and returns a negative errno.
 */
#ifndef PLV_VERBS_DRIVER_H
#define PLV_VERBS_DRIVER_H

#include <pthread.h>
#include <sys/queue.h>

#include <pollverbs.h>

#include "base/cancel.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/gate.h"
#include "base/mtu.h"
#include "base/util.h"
#include "base/waiter.h"
#include "config/limits.h"
#include "verbs/hold.h"
#include "verbs/table.h"

#define PLV_PAGE_SIZE 4096u
#define PLV_PSN_MASK 0xffffffu
#define PLV_DEFAULT_HOP_LIMIT 64
#define PLV_GSI_QPN 1u
#define PLV_GSI_QKEY 0x80010000u
#define PLV_ACCESS_REMOTE                                                                          \
	(PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ | PLV_ACCESS_REMOTE_ATOMIC)

typedef int plv_post_send_fn(struct plv_qp *qp, const struct plv_send_wr *wrs, unsigned int count);
typedef int plv_post_recv_fn(struct plv_qp *qp, const struct plv_recv_wr *wrs, unsigned int count);
typedef int plv_post_srq_fn(struct plv_srq *srq, const struct plv_recv_wr *wrs, unsigned int count);
typedef int plv_poll_fn(struct plv_cq *cq, struct plv_wc *wcs, unsigned int count);

/* Collects the answer of plv_device_counters(). */
struct plv_counters {
	struct plv_counter *out;
	unsigned int capacity;
	unsigned int count;
	unsigned int skip; /* so many are counted before `out` starts to fill */
};

void plv_counters_add(struct plv_counters *counters, const char *name, uint64_t value);

struct plv_connector_ops;
struct plv_group;

/* A NULL operation has nothing to do, or stands for a capability that the device lacks. */
struct plv_ops {
	size_t poller_size, pd_size, mr_size, cq_size, qp_size, srq_size, ah_size;

	/* Release the driver's part, call plv_device_fini(), and free the device. */
	void (*close)(struct plv_device *dev);
	/* As plv_device_leave(), and so without any lock. */
	void (*leave)(struct plv_device *dev);
	/* Without PLV_CAP_GSI: open a device at its address, as hold.h says. Without any lock. */
	int (*open_stand_in)(struct plv_device *dev, struct plv_device **stand_in);
	/* Bring dev->port up to date. */
	void (*port_refresh)(struct plv_device *dev);
	int (*set_mtu)(struct plv_device *dev, uint32_t link_mtu);
	int (*counters)(struct plv_device *dev, struct plv_counters *counters);
	uint64_t (*clock)(struct plv_device *dev); /* without the device's lock */
	/* Turn what the hardware has reported into plv_raise_event() calls. */
	void (*collect_events)(struct plv_device *dev);

	/* Sets poller->engine_fd. */
	int (*poller_create)(struct plv_poller *poller);
	void (*poller_destroy)(struct plv_poller *poller);
	/* These two are data path: they run inside the gate, without the device's lock. */
	int (*progress)(struct plv_poller *poller);
	/* Make engine_fd unreadable until the next work. False if there is some already. */
	bool (*prepare_sleep)(struct plv_poller *poller);
	/* Also inside the gate: send at once what is being held back. */
	void (*flush)(struct plv_poller *poller);
	/* After that, at exit(): wait briefly for peers to pick up what has completed. */
	void (*linger)(struct plv_poller *poller);

	int (*pd_create)(struct plv_pd *pd);
	void (*pd_destroy)(struct plv_pd *pd);

	/*
	 * Layouts are checked, and page_size is never 0 with a page list. These set both
	 * keys and the table fields of mr->info; mr_map changes the keys.
	 */
	int (*mr_reg)(struct plv_mr *mr, const struct plv_mr_layout *layout);
	int (*mr_alloc)(struct plv_mr *mr);
	int (*mr_map)(struct plv_mr *mr, const struct plv_mr_layout *layout);
	/* Sets mr->rkey, for a region that is a window. mr_dereg ends it. */
	int (*mw_create)(struct plv_mr *mr);
	/* The region or window that has this key, but for PLV_KEY_BYTE; or NULL. */
	struct plv_mr *(*mr_find)(struct plv_device *dev, uint32_t key);
	/* The process now has these pages: give them to the card. Takes enum plv_prefetch_flag. */
	int (*mr_prefetch)(struct plv_pd *pd, const struct plv_sge *sge, uint32_t flags);
	/* A destroying operation that fails leaves the object alive, to be tried again. */
	int (*mr_dereg)(struct plv_mr *mr);

	/* Sets cq->poll, and may raise cq->depth. */
	int (*cq_create)(struct plv_cq *cq);
	int (*cq_resize)(struct plv_cq *cq, uint32_t depth); /* may be NULL */
	int (*cq_destroy)(struct plv_cq *cq);
	/* Remove the completions for which plv_is_orphan() holds. Runs as cq_arm does. */
	void (*cq_sweep)(struct plv_cq *cq);
	/* Excludes the data path, but runs without the device's lock. Takes enum plv_arm_flag. */
	int (*cq_arm)(struct plv_cq *cq, uint32_t flags);

	/* Sets both post functions, and qp->num; a DCT's may stay 0 until RTR. */
	int (*qp_create)(struct plv_qp *qp);
	int (*qp_destroy)(struct plv_qp *qp);
	/*
	 * `attr` is qp->attr with the masked fields and the next state merged in. On
	 * success this layer stores it, and the state. qp->state is still the old one.
	 */
	int (*qp_modify)(struct plv_qp *qp, const struct plv_qp_attr *attr, uint64_t mask);
	/* They are stored: start what the new state allows. */
	void (*qp_modified)(struct plv_qp *qp);
	/* For plv_qp_export(): where the device awaits a connection for this QP. */
	int (*qp_listen)(struct plv_qp *qp, uint16_t *tcp_port);
	/* Bring qp->state up to date. */
	void (*qp_refresh)(struct plv_qp *qp);
	/* For a QP that has left INIT: set attr->next_rq_psn, next_sq_psn and sq_draining. */
	void (*qp_observe)(struct plv_qp *qp, struct plv_qp_attr *attr);
	/* Data path: how many sound requests the next post would take. */
	uint32_t (*send_room)(struct plv_qp *qp);

	/* Sets srq->post. */
	int (*srq_create)(struct plv_srq *srq);
	void (*srq_destroy)(struct plv_srq *srq);
	int (*srq_resize)(struct plv_srq *srq, uint32_t max_wr);
	int (*srq_arm)(struct plv_srq *srq, uint32_t limit);

	int (*ah_create)(struct plv_ah *ah);
	int (*ah_destroy)(struct plv_ah *ah);

	/* A poller gets its first QP of a group, or has lost its last. It does not list it now. */
	int (*group_join)(struct plv_group *group);
	void (*group_leave)(struct plv_group *group);
	/* For a card that itself copies a group's datagrams to each QP. */
	int (*qp_attach)(struct plv_qp *qp, const struct plv_gid *group);
	int (*qp_detach)(struct plv_qp *qp, const struct plv_gid *group);
};

/* The events that wait for one object: at most one of each type. Under event_lock. */
LIST_HEAD(plv_own_events, plv_queued_event);

struct plv_device {
	const struct plv_ops *ops;
	/* The driver fills these two when it opens the device. */
	struct plv_device_info info;
	struct plv_port_info port;
	struct plv_shared_address *shared_address; /* or NULL */
	const struct plv_connector_ops *connector; /* or NULL; see connector.h */
	_Atomic uint32_t path_mtu;		   /* the port's as last seen, for the data path */
	_Atomic int death;			   /* 0, or the cause given to plv_device_die() */

	pthread_mutex_t lock;
	LIST_HEAD(, plv_poller) pollers;
	LIST_HEAD(, plv_cq) cqs;
	LIST_HEAD(, plv_qp) qps;
	LIST_HEAD(, plv_srq) srqs;
	struct {
		uint32_t pollers, pds, mrs, cqs, qps, srqs, ahs, groups;
	} count;
	uint32_t last_pd_id;
	uint64_t last_ah_serial;
	bool has_gsi;
	struct plv_interval *allocations; /* of plv_mem_alloc() */

	pthread_mutex_t event_lock;
	TAILQ_HEAD(, plv_queued_event) events;
	struct plv_own_events own_events;
	int event_signal; /* an eventfd, readable while `events` is not empty */
	int event_fd; /* an epoll set: event_signal, and what the driver adds with plv_watch() */

	pid_t owner;
	LIST_ENTRY(plv_device) in_process; /* with those that the registry does not list */
	LIST_ENTRY(plv_device) link;
	unsigned int openings;
	uint32_t id; /* for telemetry; not reused in the process */

	struct plv_host_gids *host_gids; /* a wildcard device's: see gid_table.h. Else NULL */
	bool is_bare;			 /* nobody chose its address, which is a loopback one */
	const struct plv_heap *heap;	 /* of plv_mem_alloc(); NULL for the library's own */

	uint32_t qp_counts;	 /* enum plv_stat_group; the driver sets it when it opens */
	struct plv_table *table; /* or NULL */
	bool logs_failures;
	uint64_t log_empty_at; /* under event_lock */
};

struct plv_runner;

struct plv_poller {
	struct plv_gate gate;
	struct plv_device *dev;
	uint32_t index; /* the lowest that was free, below info.max_pollers */
	uint32_t mode;	/* enum plv_poller_mode; PLV_POLLER_CALLER on a device with offload */
	uint32_t flags; /* enum plv_poller_flag */
	uint32_t cpu;	/* with PLV_POLLER_F_PINNED */
	int engine_fd;	/* the driver's; see prepare_sleep */

	/* The thread that stands by has found engine_fd unreadable, and vouches for it until then.
	 */
	_Atomic uint64_t fd_quiet_until;
	_Atomic bool polled; /* the application has made progress since the thread looked */
	_Atomic uint32_t
		delegated_polls;     /* for so many more polls it is thought to be going to sleep */
	struct plv_biased_lock lock; /* of a thread-safe poller */
	_Atomic uint32_t empty_polls; /* in a row */
	_Atomic uint32_t vain_yields; /* in a row */
	_Atomic uint64_t yield_at;    /* if the empty polls go on until then */
	struct plv_runner *runner;
	_Atomic bool asleep; /* a thread sleeps on engine_fd and kick_signal */
	int kick_signal;     /* an eventfd that only that thread clears */

	pthread_mutex_t fired_lock;
	TAILQ_HEAD(, plv_cq) fired;
	int fired_signal; /* an eventfd, readable while `fired` is not empty */
	int fd;
	struct plv_waiters waiters; /* in plv_cq_wait(), for a CQ */

	uint32_t users;
	LIST_ENTRY(plv_poller) link;
	struct plv_groups *groups; /* NULL while it has none; see multicast.h */
	struct plv_row *row;
};

struct plv_pd {
	struct plv_device *dev;
	uint32_t id; /* not 0, and not soon reused */
	uint32_t users;
};

struct plv_allocation;

struct plv_mr {
	struct plv_pd *pd;
	uint32_t lkey, rkey;
	uint32_t max_pages;    /* 0 unless made by plv_mr_alloc() */
	void *maybe_read_only; /* plv_mr_map()'s memory, if nothing else would notice that it is */
	uintptr_t on_demand_start;     /* the first byte, with PLV_ACCESS_ON_DEMAND */
	uint8_t window_type;	       /* enum plv_mw_type, or 0 for a region */
	_Atomic uint8_t last_key_byte; /* that plv_mw_next_key() gave */
	struct plv_mr_info info;
	struct plv_allocation **held; /* the plv_mem_alloc() memory that it covers */
	size_t held_count;
};

/* A window has a place among the regions. Its `rkey` stays as it was made. */
struct plv_mw {
	struct plv_mr mr;
};

#define PLV_KEY_BYTE 0xffu /* of a key, what changes from one bind to the next */

struct plv_cq {
	plv_poll_fn *poll;
	struct plv_poller *poller;
	void *context;
	void (*on_fire)(void *context);
	uint32_t depth;
	uint32_t users;
	bool grows;	   /* its depth is the default, and follows `reserved` */
	uint64_t reserved; /* the places that its QPs and their SRQs can fill */
	LIST_HEAD(, plv_srq_use) srqs;
	uint32_t leftover_cqes;	 /* completions that have outlived their QP */
	plv_poll_fn *inner_poll; /* what `poll` wraps */
	plv_poll_fn *driver_poll;
	bool has_orphans;
	bool detached; /* see plv_cq_create_detached() */
	/* These are under the poller's fired_lock. */
	bool armed; /* by the application, and not only for plv_cq_wait() */
	bool has_fired;
	TAILQ_ENTRY(plv_cq) fired_link;

	uint32_t flags; /* enum plv_cq_flag */
	const struct plv_allocator *allocator;
	LIST_ENTRY(plv_cq) link;
	struct plv_own_events own_events;
};

/* Of the error whose text is in a QP's row. Under the device's event_lock. */
struct plv_last_failure {
	uint64_t wr_id;
	uint8_t status; /* of its completion, if it has one */
	bool is_fatal;
	bool is_logged; /* it, or an earlier one */
};

struct plv_qp {
	plv_post_send_fn *post_send;
	plv_post_recv_fn *post_recv;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_row *row;	/* a stream has its owner's, and a session its DCT's */
	_Atomic uint32_t state; /* the driver stores PLV_QPS_ERR when the QP fails */
	uint32_t num;
	uint32_t opcodes;	 /* bit n: enum plv_wr_opcode n may be posted */
	uint32_t max_message;	 /* bytes */
	struct plv_qp_init init; /* with defaults filled in; max_recv_wr is 0 with an SRQ */
	struct plv_qp_attr attr; /* as last set; use `state`, not attr.state */
	uint32_t exported_psn;
	bool exported;
	uint8_t exported_gid_index;
	_Atomic int holders;		/* see hold.h */
	struct plv_qp_watcher *watcher; /* under the device's event_lock */
	plv_post_send_fn *inner_post_send;
	plv_post_recv_fn *inner_post_recv;
	uint32_t groups; /* that it is attached to */
	/* See streams.c. A stream raises no event, and its completions are in its owner's name. */
	struct plv_qp **streams;
	struct plv_qp *owner;
	struct plv_last_failure failure;
	LIST_ENTRY(plv_qp) link;
	struct plv_own_events own_events;
};

struct plv_srq {
	plv_post_srq_fn *post;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_srq_attr attr;
	uint32_t users;
	plv_post_srq_fn *inner_post;
	LIST_ENTRY(plv_srq) link;
	struct plv_own_events own_events;
};

struct plv_ah {
	struct plv_pd *pd;
	uint64_t serial;  /* not 0, and never reused in its device */
	struct plv_av av; /* hop_limit is never 0 */
};

/* Set up the public part of a zeroed device that the driver has allocated. */
int plv_device_init(struct plv_device *dev, const struct plv_ops *ops);
void plv_device_fini(struct plv_device *dev);

/* The device is the application's, and not a model's: give it a status table, and log its errors.
 */
void plv_device_publish(struct plv_device *dev);

/* -EBUSY, naming what is left, unless the device may be closed. */
int plv_device_check_unused(struct plv_device *dev);

/* Queue an asynchronous event, from any thread. `object` is what the type names, or NULL. */
void plv_raise_event(struct plv_device *dev, enum plv_event_type type, void *object,
		     uint32_t vendor_err);
/* From any thread. `cause` is ETIMEDOUT if we have stopped the adapter, or EIO if Linux has. */
void plv_device_die(struct plv_device *dev, int cause, uint32_t vendor_err);
int plv_refuse_dead(const struct plv_device *dev) __attribute__((cold));

/* A dead adapter flushes nothing, so whatever would wait for it must fail instead. */
static inline int
plv_check_alive(const struct plv_device *dev)
{
	return unlikely(plv_load(&dev->death)) ? plv_refuse_dead(dev) : 0;
}

/* The driver has put the QP in PLV_QPS_ERR. From any thread. */
void plv_qp_failed(struct plv_qp *qp);

/* Add to a counter that has one writer. GCC makes three instructions of the portable form. */
static __rte_always_inline void
plv_tally(_Atomic uint64_t *counter, uint64_t amount)
{
#ifdef RTE_ARCH_X86_64
	__asm__("addq %1, %0" : "+m"(*(uint64_t *)counter) : "er"(amount) : "cc");
#else
	plv_store(counter, plv_load(counter) + amount);
#endif
}

/* For the stats of plv_device.qp_counts. A burst does well to count once. */
static __rte_always_inline void
plv_qp_count(const struct plv_qp *qp, enum plv_stat stat, uint64_t amount)
{
	if (PLV_QP_COUNTERS)
		plv_tally(&qp->row->stats[stat], amount);
}

static __rte_always_inline void
plv_qp_set(const struct plv_qp *qp, enum plv_stat stat, uint64_t value)
{
	if (PLV_QP_COUNTERS)
		plv_store(&qp->row->stats[stat], value);
}

/* PLV_STAT_TX_MESSAGES or PLV_STAT_RX_MESSAGES, and the bytes that follow it. */
static __rte_always_inline void
plv_qp_count_traffic(const struct plv_qp *qp, enum plv_stat stat, uint64_t messages, uint64_t bytes)
{
	if (PLV_QP_COUNTERS) {
		_Atomic uint64_t *const stats = qp->row->stats;

		plv_tally(&stats[stat], messages);
		plv_tally(&stats[stat + 1], bytes);
	}
}

/* These count, and fire their probes. The driver clears PLV_STAT_RNR_WAITING. */
void plv_qp_note_retransmit(const struct plv_qp *qp);
void plv_qp_note_rnr_wait(const struct plv_qp *qp);

/* An armed CQ has fired: wake its poller's sleeper. From any thread. */
void plv_cq_fire(struct plv_cq *cq);

/* Exclude the engine, for a call on the CQ that has taken the poller's lock, if any. */
void plv_cq_exclude_engine(struct plv_cq *cq);
void plv_cq_admit_engine(struct plv_cq *cq);

/* The entry point that the CQ's wrapper calls, or else the CQ's own. */
plv_poll_fn **plv_cq_inner_entry(struct plv_cq *cq);

/* The QP is being reset or destroyed: its unpolled completions must never be seen. */
void plv_orphan_completions(const struct plv_qp *qp);
/* Remove those now: with the poller paused, or as its engine. */
void plv_cq_sweep(struct plv_cq *cq);
/* Whether a completion is one of them. `qp` has its QP number now, or is NULL. */
bool plv_is_orphan(const struct plv_cq *cq, const struct plv_qp *qp);

void plv_poller_kick(struct plv_poller *poller) __attribute__((cold));

/* Call after giving work to a poller that another thread runs. The sleeper pays for the fence. */
static inline void
plv_poller_wake(struct plv_poller *poller)
{
	atomic_signal_fence(memory_order_seq_cst);
	if (unlikely(plv_load(&poller->asleep)))
		plv_poller_kick(poller);
}

/* The application is about to make progress itself. */
static inline void
plv_poller_enter(struct plv_poller *poller)
{
	plv_gate_enter(&poller->gate);
	plv_store(&poller->polled, true);
}

/* From a thread that does not own the gate: unlock it, having left work for the engine. */
void plv_poller_unlock_and_wake(struct plv_poller *poller);

/* Add `fd` to an epoll set, for reading. */
int plv_watch(int epoll_fd, int fd);

/* Wait until every poller of the device has left the data path once. Under the device's lock. */
void plv_device_quiesce(struct plv_device *dev);

/*
 * For the adapter model, whose driver chooses the numbers: plv_qp_create() with
 * qp->num preset. Only software devices honour it.
 */
int plv_qp_create_numbered(struct plv_pd *pd, const struct plv_qp_init *init, uint32_t num,
			   struct plv_qp **qp);

/* If the range is within one plv_mem_alloc(), widen it to that. Under the device's lock. */
bool plv_allocation_around(struct plv_device *dev, uintptr_t *start, uintptr_t *end);

/* Make and count a region that `fill` sets up under the device's lock. */
int plv_mr_make(struct plv_pd *pd, int (*fill)(struct plv_mr *mr, const void *arg), const void *arg,
		struct plv_mr **mr);

static inline bool
plv_qp_is_datagram(const struct plv_qp *qp)
{
	return qp->init.type == PLV_QPT_UD || qp->init.type == PLV_QPT_GSI;
}

static inline bool
plv_qp_is_reliable(const struct plv_qp *qp)
{
	return qp->init.type == PLV_QPT_RC || qp->init.type == PLV_QPT_DCI;
}

/* Whether the QP has one peer, from RTR on. */
static inline bool
plv_qp_is_connected(const struct plv_qp *qp)
{
	return qp->init.type <= PLV_QPT_UC;
}

/* Whether the data path runs on another thread than post and poll. */
static inline bool
plv_poller_is_remote(const struct plv_poller *poller)
{
	return poller->mode == PLV_POLLER_CORE || poller->mode == PLV_POLLER_EXTERNAL;
}

static inline bool
plv_poller_is_thread_safe(const struct plv_poller *poller)
{
	return poller->flags & PLV_POLLER_F_THREAD_SAFE;
}

/*
 * A RoCEv2 poller whose thread stands by has an alarm. Once `ns` have passed, that thread
 * makes progress, however recently the application had polled before. 0 cancels the alarm.
 */
bool plv_poller_has_alarm(const struct plv_poller *poller);
void plv_poller_set_alarm(struct plv_poller *poller, uint64_t ns);

/* Whether posts and polls own the gate, and so may run the engine. */
static inline bool
plv_cq_runs_engine(const struct plv_cq *cq)
{
	return !cq->detached && !plv_poller_is_remote(cq->poller);
}

#endif
