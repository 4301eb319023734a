/* SPDX-License-Identifier: BSD-3-Clause */
/* The shm transport's private state and functions. Each file calls only those listed after it. */
#ifndef PLV_SHM_H
#define PLV_SHM_H

#include <linux/futex.h>
#include <semaphore.h>
#include <sys/types.h>

#include "soft/core/requester.h"
#include "soft/core/responder.h"
#include "soft/shm/ring.h"
#include "verbs/multicast.h"

/* NOLINTNEXTLINE(misc-redundant-expression): the limits may be changed, the format not. */
static_assert(SOFT_MAX_POLLERS <= SHM_POLLERS && SOFT_MAX_QP == SHM_QPS && SOFT_MAX_MR == SHM_KEYS,
	      "the directory is indexed as the core's tables are");

enum shm_counter {
	SHM_DIRECT_REQUESTS = SOFT_CORE_COUNTERS,
	SHM_PULLS,
	SHM_RING_FULL,
	SHM_TX_DROPS,
	SHM_BROKEN_LINKS,
	SHM_DEAD_PEERS,
};

struct shm_liveness {
	pthread_t thread;
	sem_t started, stopped;
	_Atomic uint32_t *word; /* NULL while there is no thread */
	int error;
	/* Unlike a robust mutex's, these links are where no peer can write. */
	struct robust_list_head list;
	struct robust_list entry;
};

struct shm_device {
	struct soft_device soft;
	struct shm_directory *dir;
	int dir_fd;
	int listener; /* holds the address, and tells callers our pid */
	struct shm_liveness_pipe liveness_pipe;
	struct shm_liveness liveness; /* once a poller has allowed a thread */
	uint64_t last_serial;
	uint32_t last_generation;
	/* From its first use of multicast; see groups.c. */
	struct shm_group_table *group_table;
	struct shm_member *member; /* ours, in that */
	int group_table_fd;
	_Atomic int member_listener; /* holds `member`, and tells newcomers our pid; else -1 */
};

/* A peer's memfd, mapped here. */
struct shm_segment {
	uint64_t inode, page_size;
	uint8_t *memory;
	size_t length;
	/* The region that last needed it. */
	const struct shm_key_entry *entry;
	uint64_t serial;
	LIST_ENTRY(shm_segment) link;
};

/* A peer's region, mapped here. Good while its entry has this serial. */
struct shm_remote_mr {
	const struct shm_key_entry *entry;
	uint64_t serial;
	uint32_t key, pd, access;
	uint64_t iova, length;
	uint8_t *memory;
};

#define SHM_REMOTE_MRS 64

/* Another device, or our own, as one poller knows it. */
struct shm_peer {
	struct shm_poller *poller;
	struct plv_gid gid;
	pid_t pid;
	int liveness_pipe; /* its read end; -1 for this process */
	bool dead;
	bool has_doorbells;
	uint64_t trusted_until; /* without a liveness futex: when to ask the kernel again */
	struct shm_directory *dir;
	uint64_t dir_id;
	uint32_t revocations;
	LIST_HEAD(, shm_segment) segments;
	TAILQ_ENTRY(shm_peer) link;
	LIST_ENTRY(shm_peer) address_link;
	LIST_HEAD(, shm_qp) qps;	     /* sessions too */
	LIST_HEAD(, shm_link) all_links;     /* those that have been replaced too */
	struct shm_link *links[SHM_POLLERS]; /* by their poller */
	struct shm_remote_mr remote_mrs[SHM_REMOTE_MRS];
};

/* What an outstanding request slot belongs to. */
struct shm_sent {
	struct shm_qp *qp; /* NULL: nobody waits for it */
	uint32_t offset;
	uint16_t length;
	bool last, awaits_data;
};

/* Our poller and one of a peer's, with a lane each way once there is traffic that way. */
struct shm_link {
	struct shm_poller *poller;
	struct shm_peer *peer;
	struct shm_poller_entry *their_poller;
	struct shm_client *client; /* ours, in their directory */
	struct shm_lane *in, *out;
	void *room; /* address space that is kept for `in` */
	uint64_t out_id;
	uint32_t requests_taken;  /* from `in` */
	uint32_t responses_taken; /* from `out` */
	uint32_t ack_wait_polls;  /* for which a reply may yet bring the acknowledgement */
	uint32_t piggyback_ack;	  /* in the last request that was taken */
	uint32_t previous_ack;
	uint16_t turn_bytes; /* in a ping-pong: what our last request had in the bulk area */
	bool turn_is_pair;   /* or that it took two slots */
	bool takes_turns;    /* the last requests were a ping-pong */
	bool has_piggyback_ack;
	bool broken;
	bool cannot_read;	   /* they have failed to read our private memory */
	bool cannot_pull;	   /* they have failed to map our memory */
	struct soft_waitq blocked; /* QPs that wait for room in `out` */
	bool armed;		   /* see doorbell.c */
	uint32_t doorbell;
	uint32_t doorbell_count; /* that brought work, in the tick `doorbell_tick` */
	uint64_t doorbell_tick;
	uint32_t traffic;	   /* a sum of its positions, at the last tick */
	LIST_ENTRY(shm_link) link; /* while it is not armed */
	LIST_ENTRY(shm_link) doorbell_link;
	LIST_ENTRY(shm_link) peer_link;
	uint64_t full_since;  /* when a datagram first found no room */
	uint64_t timed_since; /* see datagram.c */
	uint32_t timed_slot;
	uint32_t index, generation; /* of their poller */
	int wake_fd;
	int out_fd; /* until they have mapped the lane; then -1 */
	struct shm_stream stream;
	struct shm_producer requests;  /* on `out` */
	struct shm_producer responses; /* on `in` */
	struct shm_sent sent[SHM_SLOTS];
};

/* How often a poller that never sleeps asks the kernel which peers have died. */
#define SHM_HOUSEKEEPING_NS (50 * PLV_MS)

/* From this size on, one copy from private memory is worth its system calls. */
#define SHM_PRIVATE_MIN (256u << 10)

#define SHM_ADDRESS_BITS 10
#define SHM_ABSENT_BITS 16

struct shm_poller {
	struct soft_poller soft;
	struct shm_poller_entry *entry;
	LIST_HEAD(, shm_link) links; /* that every round looks at */
	uint32_t link_events;
	uint32_t polls;
	uint32_t warm_traffic; /* a sum of its first link's positions; see keep_warm() */
	uint32_t sleeps;
	uint64_t tick; /* CLOCK_MONOTONIC_COARSE */
	uint64_t next_housekeeping;
	TAILQ_HEAD(, shm_peer) peers; /* in the order in which housekeeping comes to them */
	int wake_pipe[2];
	int spare_fd;			/* given up for a moment when the process has no other */
	struct soft_timer retry_offers; /* after a lack of descriptors or memory */
	uint32_t last_doorbell;
	_Atomic bool sends_unconnected; /* it has had a UD QP or a DCI */
	uint32_t *absent;		/* QPs that datagrams have not found; see datagram.c */
	LIST_HEAD(, shm_link) doorbells[SHM_DOORBELLS];
	LIST_HEAD(, shm_peer) addresses[1 << SHM_ADDRESS_BITS];
};

/* Why a QP does not simply send what it has. */
enum shm_flow_flag {
	SHM_PARKED = 1 << 0,	 /* until `backoff` expires, or it is notified */
	SHM_RNR_WAIT = 1 << 1,	 /* its peer had no receive */
	SHM_SLOW_START = 1 << 2, /* since then, as what is refused was copied in vain */
};

struct shm_qp {
	struct soft_qp soft;
	struct shm_link *link;
	struct shm_peer *peer;
	uint64_t expected_connection; /* what the peer's entry shows while it accepts us */
	uint32_t offset;	      /* of the next byte to send, in the request at sq.next */
	uint32_t send_psn, recv_psn;
	uint8_t flow_flags; /* enum shm_flow_flag */
	uint8_t window;	    /* with SHM_SLOW_START: the requests that may be in the lane */
	bool was_notified;
	uint8_t rnr_naks;  /* since the last progress */
	bool must_connect; /* a DCI whose target has no session for what it sends next */
	bool reachable;	   /* peers may have seen it open, and it has not been quiesced since */
	bool was_connected;
	uint64_t stuck_since; /* when the peer was first found not to be ready */
	struct soft_timer backoff;
	LIST_ENTRY(shm_qp) peer_link;
};

static inline struct shm_device *
shm_device_of(const struct shm_poller *poller)
{
	return (struct shm_device *)poller->soft.dev;
}

static inline struct shm_poller *
shm_poller_of(const struct shm_qp *qp)
{
	return (struct shm_poller *)soft_poller_of(&qp->soft);
}

static inline struct shm_qp_entry *
shm_qp_entry(struct shm_directory *dir, uint32_t qpn)
{
	return &dir->qps[soft_qp_slot(qpn)];
}

static inline struct shm_qp_entry *
shm_own_entry(const struct shm_qp *qp)
{
	return shm_qp_entry(((struct shm_device *)qp->soft.dev)->dir, qp->soft.base.num);
}

static inline struct plv_gid
shm_load_gid(const _Atomic uint64_t from[2])
{
	const uint64_t halves[] = { plv_load(&from[0]), plv_load(&from[1]) };
	struct plv_gid gid;

	memcpy(&gid, halves, sizeof(gid));
	return gid;
}

/* `link` is one of `peer`'s. Either may be NULL. */
static inline void
shm_qp_attach(struct shm_qp *qp, struct shm_peer *peer, struct shm_link *link)
{
	if (qp->peer)
		LIST_REMOVE(qp, peer_link);
	if (peer)
		LIST_INSERT_HEAD(&peer->qps, qp, peer_link);
	qp->peer = peer;
	qp->link = link;
}

static inline uint64_t
shm_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 29;
}

static inline uint64_t
shm_connection_id(const struct plv_gid *sender, uint32_t sender_qpn, uint32_t receiver_qpn,
		  uint32_t psn, uint32_t type)
{
	uint64_t halves[2];

	memcpy(halves, sender, sizeof(halves));
	/* UC starts wherever its sender does. */
	psn = type == PLV_QPT_UC ? 0 : psn;
	return shm_mix(shm_mix(shm_mix(shm_mix(0, halves[0]), halves[1]),
			       (uint64_t)sender_qpn << 32 | receiver_qpn),
		       (uint64_t)type << 32 | psn)
		       ?: 1;
}

static inline uint64_t
shm_dct_connection_id(uint32_t qpn, uint64_t key)
{
	return shm_connection_id(&(struct plv_gid){ 0 }, key >> 32, qpn, (uint32_t)key,
				 PLV_QPT_DCT);
}

/* Whether the QP that ours names on that device is connected to it. */
static inline bool
shm_accepts(const struct shm_peer *peer, const struct shm_qp *qp)
{
	return plv_load_acquire(
		       &shm_qp_entry(peer->dir, qp->soft.base.attr.dest_qpn)->connection) ==
	       qp->expected_connection;
}

/* Whether the `ack` in their requests is about our present lane. */
static inline bool
shm_link_carries_acks(const struct shm_link *link)
{
	return link->out && !link->broken && plv_load_acquire(&link->in->opposite) == link->out_id;
}

/* poller.c */
int shm_poller_create(struct soft_poller *poller);
void shm_poller_destroy(struct soft_poller *poller);
void shm_linger(struct plv_poller *poller);
int shm_receive(struct soft_poller *poller);
bool shm_prepare_sleep(struct soft_poller *poller);
void shm_wake(struct soft_poller *poller);

/* warm.c */
/* For a function on the way of a short message. */
#define SHM_HOT __attribute__((section("plv_shm_hot")))
/* Fetch a part of what the link's next message will need. Steps are counted by the caller. */
void shm_keep_warm(struct shm_link *link, uint32_t step);

/* housekeeping.c */
/* In the data of an epoll event whose other bits are a peer, and not a descriptor. */
#define SHM_PEER_EVENT (UINT64_C(1) << 63)
void shm_read_kernel_events(struct shm_poller *poller);
int shm_housekeep(struct shm_poller *poller);

/* responder.c */
/* Take a round of requests from a lane that is not empty. */
int shm_serve(struct shm_link *link);
void shm_notify_ready(struct soft_qp *qp);
/* One look at both lanes, that leaves no acknowledgement for later. */
int shm_link_poll(struct shm_link *link);

/* pull.c */
enum shm_pulled {
	SHM_PULLED,	  /* or refused: see the verdict */
	SHM_SOURCE_GONE,  /* the message may be left unfinished */
	SHM_OUT_OF_REACH, /* nothing has changed */
};
/* Give the QP the piece that a request names in its sender's memory. `fragment` lacks its data. */
enum shm_pulled shm_pull(struct shm_link *link, struct shm_qp *qp, const struct shm_body *request,
			 struct soft_fragment *fragment, enum soft_verdict *verdict);

/* post.c */
plv_post_send_fn shm_post_send;

/* requester.c */
void shm_transmit(struct soft_qp *qp);
/* Take responses, and retire requests up to `ack`. Returns above zero if there was work. */
int shm_acknowledge(struct shm_link *link, uint32_t ack);
/* The same for the `ack` of a request that is yet to be served, if it is news. */
void shm_take_ack_first(struct shm_link *link, uint32_t ack);
/* The same up to what the peer has taken by now, and also the ready notices that found no room. */
int shm_collect_ready_notices(struct shm_link *link);
/* Retire what the peer has taken by now. */
void shm_collect_acks(struct soft_qp *qp);

/* datagram.c */
void shm_send_datagrams(struct shm_qp *qp, struct soft_wqe *wqe);
/* As shm_link_ahead(), for the present members of a group. */
int shm_link_to_group(struct shm_poller *poller, const struct plv_gid *group);

/* groups.c */
/* Find the table of groups, or make it, unless the device has it. */
int shm_groups_open(struct shm_device *dev);
void shm_groups_close(struct shm_device *dev);
int shm_group_join(struct plv_group *group);
void shm_group_leave(struct plv_group *group);
/* The member's pollers that have joined the group. */
uint64_t shm_group_pollers(const struct shm_member *member, const struct plv_gid *gid);

/* dc.c */
plv_post_send_fn shm_dci_post_send;
void shm_retarget(struct soft_qp *qp);
/* False if the ring is full. */
bool shm_send_connect(struct shm_qp *qp);
struct shm_qp *shm_session_find(struct shm_qp *dct, const struct shm_link *link,
				uint32_t initiator_qpn);
enum soft_verdict shm_session_open(struct shm_qp *dct, struct shm_link *link,
				   const struct shm_body *connect);

/* recovery.c */
/* The NAK answers `sent`, the oldest outstanding slot. False if it makes no sense. */
bool shm_take_nak(struct shm_link *link, const struct shm_sent *sent,
		  const struct shm_body *response);
void shm_on_ready(struct shm_link *link, struct shm_qp *qp);
/* Ignore whatever becomes of the QP's outstanding slots. */
void shm_disown_slots(struct shm_qp *qp);
/* The same, and send its requests again from the oldest. */
void shm_rewind(struct shm_qp *qp);
/* Let a QP that is parked send again. */
void shm_unpark(struct shm_qp *qp);
void shm_backoff_expire(struct soft_timer *timer);
/* The peer's QP does not accept our requests: try again later, within the retry budget. */
void shm_retry_later(struct shm_qp *qp);

/* link.c */
/* The link to the poller of a peer's QP, with its outgoing lane. -EHOSTUNREACH if there is no such
 * QP. */
int shm_link_to_qp(struct shm_poller *poller, struct shm_peer *peer, uint32_t qpn,
		   struct shm_link **link);
/* The same, to the poller of that index. */
int shm_link_to_poller(struct shm_poller *poller, struct shm_peer *peer, uint32_t index,
		       struct shm_link **link);
/* Find the QP's peer and link, if they exist yet. */
int shm_qp_resolve(struct shm_qp *qp, const struct plv_qp_attr *attr);
/* Open the lanes that datagrams and DC requests to that device could need. */
int shm_link_ahead(struct shm_poller *poller, const struct plv_gid *gid);
void shm_accept_lanes(struct shm_poller *poller);
/* Readdress to nobody the requests for a QP that wait in the lanes from its peer. */
void shm_void_requests(struct shm_qp *qp);
void shm_link_break(struct shm_link *link) __attribute__((cold));
bool shm_link_is_broken(const struct shm_link *link);
/* Broken, or their poller has gone. */
bool shm_link_is_over(const struct shm_link *link);
void shm_link_free(struct shm_link *link);
/* Free a peer and its links. */
void shm_peer_close(struct shm_peer *peer);

/* doorbell.c */
void shm_ring_doorbell(struct shm_poller_entry *entry, uint32_t doorbell);
void shm_link_ring(struct shm_link *link, const struct shm_doorbell_arm *arm);
void shm_link_wake_sleeper(struct shm_link *link) __attribute__((cold));
/* Every round looks at a link that is not armed. Disarm it again when it gets a lane. */
void shm_link_set_armed(struct shm_link *link, bool armed);
/* At each tick: arm the links that have been quiet since the last. */
void shm_arm_idle_links(struct shm_poller *poller);

/* peer.c */
/* NULL unless the poller knows a device there that it has not seen go. */
struct shm_peer *shm_peer_find(struct shm_poller *poller, const struct plv_gid *gid);
/* Have housekeeping look at it in the next round. */
void shm_peer_schedule_check(struct shm_peer *peer);
int shm_peer_get(struct shm_poller *poller, const struct plv_gid *gid, struct shm_peer **peer);
/* The same, for the device with that directory, even if an earlier one has yet to be missed. */
int shm_peer_get_exactly(struct shm_poller *poller, const struct plv_gid *gid,
			 uint64_t directory_id, struct shm_peer **peer);
void shm_peer_check_alive(struct shm_peer *peer);
/* For a peer whose liveness futex has no owner. It may be a few milliseconds out of date. */
bool shm_peer_seems_alive(struct shm_peer *peer) __attribute__((cold));
bool shm_peer_is_gone(const struct shm_peer *peer);
void shm_peer_drop_unused_memory(struct shm_peer *peer);
/* It has no links. */
void shm_peer_free(struct shm_peer *peer);
bool shm_peer_has_region(const struct shm_peer *peer, uint32_t key);
/* NULL if the peer has no such region, or it cannot be mapped. */
const struct shm_remote_mr *shm_remote_mr_map(struct shm_peer *peer, uint32_t key);

/* directory.c: what we tell peers. */
void shm_qp_publish(struct shm_qp *qp);
void shm_qp_withdraw(struct shm_qp *qp);
int shm_qp_quiesce(struct soft_qp *qp);
void shm_mr_publish(struct soft_device *dev, struct soft_mr *mr);
void shm_mr_hide(struct soft_device *dev, struct soft_mr *mr);
int shm_mr_revoke(struct soft_device *dev, struct soft_mr *mr);

/* liveness.c */
int shm_liveness_start(struct shm_device *dev);
void shm_liveness_stop(struct shm_liveness *liveness);

/* share.c: sharing memory and descriptors through /proc, and finding devices. */
int shm_file_create(const char *name, size_t size, void **memory);
/* Take the page faults of that shared memory now. */
void shm_populate(const void *memory, size_t size);
/* Address space for a later mapping, or NULL with the error text set. */
void *shm_reserve_space(size_t size);
/*
 * Map a peer's memfd, at *memory unless that is NULL. It has *size bytes and that inode, unless
 * they are 0. This works in a process that has run out of descriptors too.
 */
int shm_map_theirs(struct shm_poller *poller, pid_t pid, int their_fd, uint64_t inode, size_t *size,
		   void **memory);
/* A socket that holds the abstract name, called `what` in errors. -EADDRINUSE if another does. */
int shm_claim_name(const char *name, const char *what);
/* The process that listens at that name, called `address` in errors. Fails as shm_find_owner(). */
int shm_find_listener(const char *name, const char *address, pid_t *pid);
/* Have the poller answer the callers of one of its device's sockets. */
int shm_watch_listener(const struct plv_poller *poller, int listener);
/* Map the memfd of this name that a process holds, or with no `pid` a new one. Returns ours. */
int shm_file_share(pid_t pid, const char *name, size_t size, void **memory);
int shm_bind_address(struct shm_device *dev, const struct plv_gid *gid);
/* -EHOSTUNREACH if no device has the address; -EAGAIN if it has too many callers to answer. */
int shm_find_owner(const struct plv_gid *gid, pid_t *pid);
int shm_find_device(const struct plv_gid *gid, pid_t *pid, struct shm_directory **dir);
int shm_fence_init(void);
/* Act as a full memory barrier in every running thread of every shm process. */
void shm_fence_all(void);

/* process.c */
/* A thread whose entry in /proc shows the process's descriptors. The first may have ended. */
pid_t shm_thread_of(pid_t pid);
int shm_open_theirs(pid_t pid, int fd, int flags);
/* -EACCES, naming the cause, unless /proc can show this process and that one to each other. */
int shm_check_namespace(pid_t pid, const char *address);
bool shm_process_is_gone(pid_t pid);
int shm_liveness_pipe_create(struct shm_liveness_pipe *liveness_pipe);
/* A descriptor that hangs up when the peer's device ends. -EHOSTUNREACH if it has. */
int shm_liveness_pipe_open(pid_t pid, struct shm_liveness_pipe liveness_pipe);
/* True only if that is certain. */
bool shm_liveness_pipe_is_closed(pid_t pid, struct shm_liveness_pipe liveness_pipe);

/*
 * Call after publishing anything in a lane, with the peer's `arm` in that lane. Whoever arms or
 * sleeps pays for the fence.
 */
static inline bool
shm_link_needs_ring(const struct shm_link *link, const struct shm_doorbell_arm *arm)
{
	atomic_signal_fence(memory_order_seq_cst);
	return unlikely(plv_load(&arm->armed) | plv_load(&link->their_poller->sleeping));
}

static inline void
shm_link_wake(struct shm_link *link, const struct shm_doorbell_arm *arm)
{
	if (shm_link_needs_ring(link, arm))
		shm_link_ring(link, arm);
}

/*
 * Say that we are about to touch a region of the peer's. Whoever revokes it pays for the fence:
 * either we see the revocation, or they see this. Checks of the region's and the QP's entries must
 * follow this call. shm_access_end() ends it.
 */
static inline void
shm_access_announce(struct shm_link *link, uint32_t their_qpn, uint32_t key)
{
	plv_store_release(&link->client->busy, (uint64_t)their_qpn << 32 | key);
	atomic_signal_fence(memory_order_seq_cst);
}

/* The same, and find the region if it is mapped. */
static inline const struct shm_remote_mr *
shm_access_begin_mapped(struct shm_link *link, uint32_t their_qpn, uint32_t key)
{
	const struct shm_remote_mr *remote =
		&link->peer->remote_mrs[soft_key_slot(key) % SHM_REMOTE_MRS];

	shm_access_announce(link, their_qpn, key);
	if (likely(remote->key == key && remote->entry &&
		   plv_load_acquire(&remote->entry->serial) == remote->serial))
		return remote;
	return NULL;
}

/* The same, and map the region if need be. */
static inline const struct shm_remote_mr *
shm_access_begin(struct shm_link *link, uint32_t their_qpn, uint32_t key)
{
	return shm_access_begin_mapped(link, their_qpn, key) ?: shm_remote_mr_map(link->peer, key);
}

static inline void
shm_access_end(struct shm_link *link)
{
	plv_store_release(&link->client->busy, 0);
}

#endif
