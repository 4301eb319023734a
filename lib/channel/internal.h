/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Hubs and channels. Each file calls only those after it:
 *
 * hub.c         opens and closes a hub
 * send.c        takes the application's messages
 * poll.c        hands out completions, gives channels their turns, and sleeps
 * inbound.c     turns frames into events, and fetches large messages
 * outbound.c    posts frames as credit allows
 * connection.c  a channel's life
 *
 * A completion only changes counts and lists, as a send may look for some while the application
 * still has an event. Whatever frees a channel or a received message waits for its turn in a poll.
 */
#ifndef PLV_CHANNEL_INTERNAL_H
#define PLV_CHANNEL_INTERNAL_H

#include "base/args.h"
#include "channel/memory.h"

/* Places in a send queue. Frames leave some for READs, those for credits, and those for the end. */
#define SQ_DEPTH 32u
#define SQ_FOR_FRAMES 26u
#define SQ_FOR_READS 29u
#define SQ_FOR_CREDITS 31u
/* The wr_id of the request whose flush shows that a failed QP has no more completions. */
#define LAST_REQUEST UINT64_MAX
#define INLINE_SIZE 32u

#define SRQ_DEPTH 1024u
#define FEWEST_SHARED_RECEIVES 128u
#define RECEIVES_PER_POST 8
/* Without an SRQ: a channel's own receives when it is idle, and when it is busy. */
#define FEWEST_RECEIVES 2u
#define MOST_RECEIVES 16u

/* Bytes of large messages under way in one direction. One message may exceed either. */
#define CHANNEL_LARGE_BYTES (4u << 20)
#define HUB_LARGE_BYTES (64u << 20)

#define PEER_TEXT_SIZE (PLV_GID_TEXT_SIZE + 8)

/* A hub's queues of channels. */
enum queue {
	QUEUE_EVENTS,	/* may have an event */
	QUEUE_WORK,	/* get a turn in the next poll */
	QUEUE_OWING,	/* may have taken more than they have told */
	QUEUE_FETCHING, /* wait for a share of HUB_LARGE_BYTES */
	QUEUE_CLOSED,	/* the application has given them up */
	QUEUE_LAZY,	/* may post buffers unsignalled, for this second */
	QUEUE_ALL,
	QUEUES,
};

enum channel_state {
	CHANNEL_CONNECTING,
	CHANNEL_OPEN,
	CHANNEL_DRAINING, /* the connection is over, but completions may still come */
	CHANNEL_DRAINED,
};

struct plv_channel {
	struct plv_hub *hub;
	struct plv_qp *qp;
	void *context;
	struct flows flows;
	uint8_t state; /* enum channel_state */
	uint8_t queues;
	bool can_send;
	bool is_stalled; /* it has work that waits for a completion or for credit */
	bool is_held;
	bool is_closed;
	bool is_known;	 /* to the application */
	bool owes_open;	 /* the event */
	bool owes_ready; /* the event */
	bool owes_credit;
	bool has_told_end;
	bool has_vague_cause;
	bool ignores_requests; /* one has failed, so a later success proves nothing */
	bool ignores_frames;

	/* The send queue, by the numbers of its requests. */
	uint32_t posted, signalled, completed;

	/* Outbound. */
	struct buffer *batch;	/* the last of `waiting`, if messages may join it */
	struct buffers waiting; /* not yet posted */
	struct buffers sending;
	uint32_t waiting_count;
	uint32_t refusals;	 /* since there was last room */
	uint32_t refused_length; /* with `wants_ready` */
	bool wants_ready;
	bool is_near;	/* its round trip is short */
	uint64_t round; /* of the last send */
	uint64_t sent;
	uint64_t told_taken;
	uint64_t skipped;
	uint64_t behind_until; /* the peer has taken so many: all that was sent at the last refusal
				*/
	struct blocks lent;    /* of messages that are not yet taken */
	struct blocks idle_blocks;
	size_t lent_bytes;
	struct {
		uint8_t *space;
		struct buffer *buffer;
		struct block *block;
		uint32_t length;
	} claim;

	/* Inbound. */
	struct buffers arrived;
	struct buffer *unfetched; /* the first of them that needs a block */
	uint32_t offset;	  /* of the next record in the first */
	uint32_t consumed;
	uint64_t taken;
	size_t fetched_bytes;
	struct buffers receives; /* without an SRQ */
	uint32_t receive_count, receives_wanted;

	TAILQ_ENTRY(plv_channel) links[QUEUES];
	struct plv_cm_id *id;
	uint64_t deadline; /* once closed */
	uint64_t taken_at_deadline;
	int status;
	char *cause;
	char peer[PEER_TEXT_SIZE];
};

struct plv_hub {
	struct plv_channel *current; /* whose message the application has */
	uint64_t round;		     /* counts polls */
	TAILQ_HEAD(, plv_channel) queues[QUEUES];
	struct plv_cq *cq;
	struct plv_srq *srq; /* NULL if the device has none */
	uint32_t receive_count;
	bool is_armed;	    /* the application may be asleep on `fd` */
	bool has_cm_work;   /* perhaps */
	bool reads_at_once; /* a READ is a copy by this thread, so there is no delay to cover */
	bool is_spinning;   /* the last tick had many polls */
	uint64_t tick, round_at_tick, next_second;
	struct memory memory;

	struct blocks idle_blocks; /* to fetch into */
	size_t lent_bytes;
	/* Only what was fetched in this second counts, so a stalled channel blocks no other. */
	size_t fetched_bytes;

	struct plv_hub_attr attr;
	uint32_t channel_count;
	uint32_t lazy_count;
	uint32_t undelivered; /* closed channels whose peers did not take everything */
	struct plv_device *device;
	struct plv_poller *poller;
	struct plv_pd *pd;
	struct plv_cm *cm;
	struct plv_cm_id *listener;
	int fd, timer;
	uint64_t timer_at;
};

static inline struct plv_channel *
first_in(const struct plv_hub *hub, enum queue queue)
{
	return TAILQ_FIRST(&hub->queues[queue]);
}

static inline void
join(struct plv_channel *ch, enum queue queue)
{
	if (ch->queues & 1u << queue)
		return;
	ch->queues |= 1u << queue;
	TAILQ_INSERT_TAIL(&ch->hub->queues[queue], ch, links[queue]);
}

static inline void
leave(struct plv_channel *ch, enum queue queue)
{
	if (!(ch->queues & 1u << queue))
		return;
	ch->queues &= ~(1u << queue);
	TAILQ_REMOVE(&ch->hub->queues[queue], ch, links[queue]);
}

static inline bool
has_completed(const struct plv_channel *ch, uint32_t request)
{
	return (int32_t)(ch->completed - request) > 0;
}

static inline uint32_t
requests_in_use(const struct plv_channel *ch)
{
	return ch->posted - ch->completed;
}

static inline bool
srq_needs_filling(const struct plv_hub *hub)
{
	return hub->receive_count + RECEIVES_PER_POST <=
		       RTE_MIN(FEWEST_SHARED_RECEIVES + hub->channel_count, SRQ_DEPTH) &&
	       hub->srq;
}

/* poll.c */

/* Take a burst of completions. Returns how many, or the device's error. */
int hub_take_completions(struct plv_hub *hub);
/* Outside a poll: have the next one come soon, even if the application sleeps on the descriptor. */
void hub_wake(struct plv_hub *hub);
/* plv_hub_poll() until a time. Without `event` it returns 1 once no channel is left. */
int hub_run(struct plv_hub *hub, struct plv_channel_event *event, int timeout_ms);

/* inbound.c */

void inbound_on_receive(struct plv_channel *ch, const struct plv_wc *wc);
/* The same and its event in one step, for a message that nothing is in the way of; else false. */
bool inbound_tell_at_once(struct plv_hub *hub, const struct plv_wc *wc,
			  struct plv_channel_event *event);
int inbound_fill_srq(struct plv_hub *hub);
/* Post receives and READs; of a closed channel, discard what has arrived. */
void inbound_work(struct plv_channel *ch);
/* Count the message of hub->current as taken. */
void inbound_take(struct plv_hub *hub);
bool inbound_next_event(struct plv_hub *hub, struct plv_channel_event *event);
void inbound_resume_fetches(struct plv_hub *hub);
/* Once the QP is gone. */
void inbound_discard(struct plv_channel *ch);

/* outbound.c */

/* These end the channel if they fail. */
void outbound_post(struct plv_channel *ch, struct plv_send_wr *wr);
void outbound_post_inline(struct plv_channel *ch, const void *message, uint32_t length);
void outbound_post_message(struct plv_channel *ch, struct buffer *frame, uint32_t length);

bool outbound_has_room(const struct plv_channel *ch, uint32_t length);
void outbound_append(struct plv_channel *ch, struct buffer *frame);
int outbound_append_gap(struct plv_channel *ch);
/* Post waiting frames; the batch that is still open only with `all`. */
void outbound_flush(struct plv_channel *ch, bool all);
/* A second has passed: ask for the completions that the lazy channels did without. */
void outbound_end_laziness(struct plv_hub *hub);
void outbound_work(struct plv_channel *ch);
void outbound_on_completion(struct plv_channel *ch, const struct plv_wc *wc);
/* Tell plv-info how far the peer is behind, after so many more refusals. */
void outbound_report_backlog(struct plv_channel *ch, uint32_t refusals);
void outbound_reclaim_blocks(struct plv_channel *ch);
void outbound_drop_claim(struct plv_channel *ch);
/* Once the QP is gone. */
void outbound_discard(struct plv_channel *ch);

/* A frame that is not full gets only half of the credit, so that a slow peer's are full. */
static inline bool
may_post_frame(const struct plv_channel *ch, bool is_full)
{
	return requests_in_use(ch) < SQ_FOR_FRAMES &&
	       ch->flows.out.frames - ch->flows.out.consumed < FRAME_WINDOW / (is_full ? 1 : 2);
}

/* connection.c */

void connection_on_event(struct plv_hub *hub, const struct plv_cm_event *event);
void connection_open(struct plv_channel *ch);
/* The text follows the peer's address. The first cause stays, unless it was only a flush. */
void connection_end(struct plv_channel *ch, int status, const char *format, ...)
	__attribute__((cold, format(printf, 3, 4)));
/* For a local failure that plv_last_error() explains. */
void connection_fail(struct plv_channel *ch, int err) __attribute__((cold));
void connection_on_error(struct plv_channel *ch, const struct plv_wc *wc) __attribute__((cold));
void connection_free(struct plv_channel *ch);

#endif
