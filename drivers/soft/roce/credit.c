/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeping UC and UD from overrunning a receiver, as a lossless fabric would.
 *
 * A sender marks a packet now and then with a bit that other implementations ignore. Ours answers
 * with a credit, which shows that all before the mark has left its socket. The sender keeps at most
 * a window uncredited. It waits only so long, and then sends freely until a credit comes.
 */
#include "soft/roce/internal.h"

#define SET_BITS 6
#define WAYS 4
#define MARKS 8 /* that are remembered */
#define MARKS_PER_WINDOW 4
#define WINDOWS_PER_SILENT_MARK 2

/* Windows count what a packet may cost a socket's buffer: this, and twice its data. */
#define PACKET_COST 1024u
#define FIRST_WINDOW (208u << 10) /* half of the buffer that Linux's defaults allow */
#define MIN_WINDOW (4u << 10)
#define MAX_WINDOW (64u << 20)

/* A sender that waits lets one marked packet go after this, then after twice as long, and so on. */
#define FIRST_PROBE_NS (250 * PLV_US)
#define STRANGER_TIMEOUT_NS (50 * PLV_MS)
#define TIMEOUT_NS (250 * PLV_MS) /* for a peer that has answered before */

/* A receiver shares its room among those that have asked in this time, or in that before it. */
#define SENDER_PERIOD_NS (100 * PLV_MS)

struct mark {
	uint32_t qpn, psn; /* QP 0: none */
	uint32_t sent;
};

/* What a poller has on its way to one socket, from all its QPs. The amounts run freely. */
struct roce_window {
	struct plv_gid host;
	uint32_t socket; /* of that host */
	uint32_t size;	 /* 0 until it is first used */
	uint32_t sent, marked, credited;
	uint8_t next_mark;
	bool has_answered, is_silent, may_probe;
	uint64_t asked_at; /* the first mark or wait since the last credit, or 0 */
	uint64_t probe_gap;
	struct roce_waitq waiters;
	struct soft_timer timer; /* set while there are any */
	struct mark marks[MARKS];
};

struct roce_window *
roce_windows_new(void)
{
	return calloc(WAYS << SET_BITS, sizeof(struct roce_window));
}

static uint32_t
cost_of(uint32_t length)
{
	return PACKET_COST + 2 * length;
}

static bool
leads_to(const struct roce_window *window, const struct plv_gid *host, uint32_t qpn)
{
	return window->size && window->socket == qpn >> ROCE_QPN_POLLER_SHIFT &&
	       plv_gid_equal(&window->host, host);
}

static struct roce_window *
set_of(const struct roce_poller *poller, const struct plv_gid *host, uint32_t qpn)
{
	const uint32_t hash =
		(plv_gid_hash(host) >> (32 - SET_BITS)) + (qpn >> ROCE_QPN_POLLER_SHIFT);

	return &poller->windows[(size_t)WAYS * (hash % (1u << SET_BITS))];
}

static struct roce_window *
find_window(struct roce_window *set, const struct plv_gid *host, uint32_t qpn)
{
	for (struct roce_window *window = set; window < set + WAYS; window++)
		if (leads_to(window, host, qpn))
			return window;
	return NULL;
}

static void
wake_first(struct roce_window *window)
{
	if (TAILQ_EMPTY(&window->waiters))
		soft_timer_cancel(&window->timer);
	else
		soft_qp_schedule(&TAILQ_FIRST(&window->waiters)->soft);
}

/* A QP keeps its place until it has sent something, and then wakes the next. */
void
roce_credit_stop_waiting(struct roce_qp *qp)
{
	struct roce_window *window = qp->awaited;

	if (!window)
		return;
	TAILQ_REMOVE(&window->waiters, qp, window_link);
	qp->awaited = NULL;
	wake_first(window);
}

static uint64_t
deadline_of(const struct roce_window *window)
{
	return window->asked_at + (window->has_answered ? TIMEOUT_NS : STRANGER_TIMEOUT_NS);
}

static bool
has_timed_out(struct roce_window *window, struct soft_poller *poller)
{
	if (!window->is_silent && window->asked_at && soft_now(poller) >= deadline_of(window)) {
		window->is_silent = true;
		soft_count(poller, ROCE_CREDIT_TIMEOUTS, 1);
	}
	return window->is_silent;
}

static void
set_timer(struct roce_window *window, struct soft_poller *poller)
{
	const uint64_t now = soft_now(poller);

	window->asked_at = window->asked_at ?: now;
	soft_timer_set(poller, &window->timer,
		       RTE_MIN(now + window->probe_gap, deadline_of(window)));
}

static void
end_wait(struct soft_timer *timer)
{
	struct roce_window *window = container_of(timer, struct roce_window, timer);
	struct roce_qp *first = TAILQ_FIRST(&window->waiters);
	struct soft_poller *poller = soft_poller_of(&first->soft);

	has_timed_out(window, poller);
	window->may_probe = true;
	window->probe_gap = RTE_MIN(2 * window->probe_gap, TIMEOUT_NS);
	set_timer(window, poller);
	soft_qp_schedule(&first->soft);
	roce_credit_stop_waiting(first);
}

/* NULL if QPs wait for all that could make room: the newcomer then sends freely. */
static struct roce_window *
get_window(const struct roce_qp *qp, const struct plv_gid *host, uint32_t qpn)
{
	if (qp->soft.base.init.type == PLV_QPT_GSI || plv_gid_is_multicast(host))
		return NULL;

	struct roce_window *set = set_of(roce_poller_of(qp), host, qpn);
	struct roce_window *window = find_window(set, host, qpn);

	if (window)
		return window;
	for (unsigned int i = 0; i < WAYS && (!window || window->size); i++) {
		struct roce_window *other = &set[(qp->req.next + i) % WAYS];

		if (TAILQ_EMPTY(&other->waiters))
			window = other;
	}
	if (!window)
		return NULL;
	*window = (struct roce_window){ .host = *host,
					.socket = qpn >> ROCE_QPN_POLLER_SHIFT,
					.size = FIRST_WINDOW,
					.probe_gap = FIRST_PROBE_NS,
					.timer.expire = end_wait };
	TAILQ_INIT(&window->waiters);
	return window;
}

static void
start_waiting(struct roce_qp *qp, struct roce_window *window)
{
	if (qp->awaited == window)
		return;
	roce_credit_stop_waiting(qp);
	roce_count(qp, ROCE_CREDIT_WAITS);
	if (TAILQ_EMPTY(&window->waiters))
		set_timer(window, soft_poller_of(&qp->soft));
	TAILQ_INSERT_TAIL(&window->waiters, qp, window_link);
	qp->awaited = window;
}

/* A QP that waits here is in no queue of the core's: a post for another host must get through. */
bool
roce_credit_allows(struct roce_qp *qp, const struct plv_gid *host, uint32_t dest_qpn)
{
	if (!qp->window || !leads_to(qp->window, host, dest_qpn))
		qp->window = get_window(qp, host, dest_qpn);

	struct roce_window *window = qp->window;

	qp->bth_reserved = 0;
	if (!window)
		return true;
	if (unlikely(window->sent - window->credited >= window->size) && !window->may_probe &&
	    (qp->service == ROCE_UC || soft_datagram_may_wait(&qp->soft)) && !window->is_silent &&
	    !(qp->awaited && has_timed_out(window, soft_poller_of(&qp->soft)))) {
		start_waiting(qp, window);
		return false;
	}

	const uint32_t spacing = window->is_silent ? window->size * WINDOWS_PER_SILENT_MARK
						   : window->size / MARKS_PER_WINDOW;

	if (window->may_probe || window->sent - window->marked >= spacing)
		qp->bth_reserved = ROCE_BTH_CREDIT_REQ;
	return true;
}

void
roce_credit_spend(struct roce_qp *qp, uint32_t psn, uint32_t length)
{
	struct roce_window *window = qp->window;

	window->sent += cost_of(length);
	if (qp->bth_reserved) {
		window->marked = window->sent;
		window->marks[window->next_mark++ % MARKS] =
			(struct mark){ qp->soft.base.num, psn & PLV_PSN_MASK, window->sent };
		window->asked_at = window->asked_at ?: roce_now(qp);
		window->may_probe = false;
	}
	if (unlikely(qp->awaited))
		roce_credit_stop_waiting(qp);
}

void
roce_on_credit(struct roce_poller *poller, const struct roce_packet *packet)
{
	const struct roce_credit *credit = roce_next_header(packet->bth);
	const struct plv_gid host = roce_source_of(packet);

	/* A later version may add to it. */
	if (packet->length < ROCE_BTH + sizeof(*credit) + ROCE_ICRC || !poller->windows) {
		roce_drop(&poller->soft, ROCE_MALFORMED);
		return;
	}

	const uint32_t from = be32toh(credit->src_qpn) & ROCE_QPN_MASK;
	const uint32_t qpn = roce_bth_qpn(packet->bth),
		       psn = be32toh(packet->bth->psn) & PLV_PSN_MASK;
	struct roce_window *window = find_window(set_of(poller, &host, from), &host, from);

	for (unsigned int i = 0; window && qpn && i < MARKS; i++) {
		struct mark *mark = &window->marks[i];

		if (mark->qpn != qpn || mark->psn != psn)
			continue;
		mark->qpn = 0;
		if (window->sent - mark->sent > window->sent - window->credited &&
		    !window->is_silent)
			return;
		window->credited = mark->sent;
		window->size = RTE_MIN(RTE_MAX(be32toh(credit->window), MIN_WINDOW), MAX_WINDOW);
		window->has_answered = true;
		window->is_silent = false;
		window->asked_at = 0;
		window->probe_gap = FIRST_PROBE_NS;
		if (!TAILQ_EMPTY(&window->waiters))
			set_timer(window, &poller->soft);
		wake_first(window);
		return;
	}
}

/* Counts this sender too. Those whose hashes collide count as one. */
static uint32_t
count_senders(struct roce_poller *poller, const struct plv_gid *host, uint32_t qpn)
{
	struct roce_senders *seen = &poller->senders;
	const uint64_t now = soft_now(&poller->soft);
	const uint8_t bit = (plv_gid_hash(host) >> 24) + (qpn >> ROCE_QPN_POLLER_SHIFT);
	uint32_t count = 0;

	if (now - seen->began >= SENDER_PERIOD_NS) {
		memcpy(seen->earlier, seen->recent, sizeof(seen->recent));
		memset(seen->recent, 0, sizeof(seen->recent));
		seen->began = now;
	}
	seen->recent[bit / 64] |= UINT64_C(1) << bit % 64;
	for (size_t i = 0; i < RTE_DIM(seen->recent); i++)
		count += __builtin_popcountll(seen->recent[i] | seen->earlier[i]);
	return count;
}

/*
 * What the link can hold; for SENDs, no more than the posted receives take, unless they are few.
 * 0 while the application has more messages to poll than it has receives left.
 */
static uint32_t
window_for(const struct roce_qp *qp, const struct roce_frame *frame, uint32_t senders)
{
	const struct soft_cq *cq = (const struct soft_cq *)qp->soft.base.init.recv_cq;
	const uint64_t room = (uint64_t)roce_poller_of(qp)->queue->link->buffer_packets *
			      PACKET_COST / 2 / senders;
	const uint64_t receives = plv_load(&qp->soft.rq->posted) - qp->soft.rq->taken;
	const uint32_t unpolled = plv_load(&cq->produced) - plv_load(&cq->consumed);
	/* A UC QP's own receives are for its peer alone. */
	const uint32_t takers = qp->service == ROCE_UD || qp->soft.base.init.srq ? senders : 1;

	if (frame->format.wr_opcode == PLV_WR_WRITE)
		return RTE_MIN(room, MAX_WINDOW);
	if (unpolled > receives && unpolled >= ROCE_BURST)
		return 0;
	return RTE_MIN(RTE_MIN(room, MAX_WINDOW),
		       RTE_MAX(receives * cost_of(frame->length), FIRST_WINDOW) / takers);
}

/* One that is not sent, or is lost, is asked for again. */
void
roce_credit_grant(struct roce_qp *qp, const struct roce_packet *request,
		  const struct roce_frame *frame, uint32_t src_qpn)
{
	struct roce_queue *queue = roce_poller_of(qp)->queue;
	struct roce_packet packet = { .length = ROCE_BTH + sizeof(struct roce_credit) + ROCE_ICRC };
	struct roce_path path = {
		.av = { .dgid = roce_source_of(request),
			.sgid_index = roce_answering_gid(qp->soft.dev, request),
			.hop_limit = PLV_DEFAULT_HOP_LIMIT },
		.dest_qpn = src_qpn,
		.src_port = ROCE_UDP_PORT,
	};
	const uint32_t window =
		window_for(qp, frame, count_senders(roce_poller_of(qp), &path.av.dgid, src_qpn));

	if (!window || plv_gid_is_multicast(&path.av.dgid) ||
	    queue->ops->begin(queue, &path, &packet))
		return;
	*packet.bth = (struct roce_bth){ .opcode = ROCE_CREDIT,
					 .pkey = htobe16(qp->pkey),
					 .qpn = htobe32(src_qpn),
					 .psn = htobe32(frame->psn) };
	*(struct roce_credit *)roce_next_header(packet.bth) =
		(struct roce_credit){ htobe32(qp->soft.base.num), htobe32(window) };
	roce_icrc_seal(&packet);
	queue->ops->commit(queue, &path, &packet);
}
