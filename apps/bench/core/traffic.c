/* SPDX-License-Identifier: BSD-3-Clause */
#include "traffic.h"

#include "base/util.h"
#include "cycles.h"

#define STEP_REQUESTS 32  /* posted between two polls */
#define LATENCY_REFILL 8u /* few enough to post while the message is on its way */
#define WATCH_READS 64	  /* of the watched byte between two polls */

static int
refill(struct traffic *t, struct conn *conn)
{
	struct rq *rq = conn->rq;
	struct end *end = t->end;

	while (rq->room > 0 && rq->left > 0) {
		uint32_t count = RTE_MIN(rq->room, (uint32_t)RECV_BURST);

		if (count > rq->left)
			count = (uint32_t)rq->left;
		if (unlikely(t->verify))
			verify_aim_receives(t, count);

		int posted = end->srq ? plv_post_srq_recv(end->srq, t->recv_wrs, count)
				      : plv_post_recv(conn->qp, t->recv_wrs, count);

		if (unlikely(posted <= 0))
			return app_call(posted, "post a receive");
		rq->room -= (uint32_t)posted;
		rq->left -= (uint32_t)posted;
		t->next_place += (uint32_t)posted;
	}
	return 0;
}

static __rte_noinline int
bad_completion(const struct traffic *t, const struct plv_wc *wc)
{
	if (wc->status == PLV_WC_SUCCESS)
		return app_fail("QP %u received %u bytes instead of %u", wc->qp_num, wc->byte_len,
				t->recv_length);
	return app_fail("a %s of QP %u failed: %s (vendor code %#x)",
			wc->opcode & PLV_WC_RECV ? "receive" : "request", wc->qp_num,
			plv_wc_status_name(wc->status), wc->vendor_err);
}

/* Bring a message into this core's cache, as a program that used it would. */
static __rte_always_inline void
read_data(const volatile uint8_t *data, uint32_t length)
{
	for (uint32_t at = 0; at < length; at += PLV_CACHE_LINE)
		(void)data[at];
}

/* A request's wr_id has its stream, and the number of requests that its completion ends. */
#define WR_ID(stream, count) ((uint64_t)(stream) << 32 | (count))

/* Poll once and count. */
static __rte_always_inline int
reap(struct traffic *t, unsigned int budget, bool repost)
{
	int count = plv_cq_poll(t->end->cq, t->wcs, budget);
	const uint32_t length = t->recv_length, refill_at = t->refill_at;
	const bool verify = t->verify;
	const uint32_t read_length = t->read_length;
	const uint8_t *inbox = t->end->inbox;
	uint64_t received = 0;

	if (count <= 0)
		return unlikely(count < 0) ? app_call(count, "poll the CQ") : 0;
	for (const struct plv_wc *wc = t->wcs; wc < t->wcs + count; wc++) {
		struct conn *conn = wc->qp_context;

		if (unlikely(wc->status != PLV_WC_SUCCESS))
			return bad_completion(t, wc);
		if (!(wc->opcode & PLV_WC_RECV)) {
			conn[wc->wr_id >> 32].room += (uint32_t)wc->wr_id;
			t->completed += (uint32_t)wc->wr_id;
			continue;
		}
		if (unlikely(wc->byte_len != length))
			return bad_completion(t, wc);
		if (unlikely(verify) && verify_receive(t, wc) < 0)
			return -1;
		read_data(inbox, read_length);
		received++;
		if (unlikely(++conn->rq->room >= refill_at) && repost && refill(t, conn) < 0)
			return -1;
	}
	t->received += received;
	return count;
}

/* Each stream of a DCI turns to the next of its targets with each post. */
static __rte_always_inline const struct plv_send_wr *
aim(struct traffic *t, struct conn *conn, uint32_t count)
{
	const struct end *end = t->end;
	const struct conn *target = conn->target;
	struct plv_send_wr *wrs = &t->wrs[conn->phase];

	conn->target = target->next_target;
	for (struct plv_send_wr *wr = wrs; wr < wrs + count; wr++) {
		wr->wr_id = WR_ID(conn->stream, end->options->cq_mod);
		wr->stream = conn->stream;
		wr->ah = target->ah;
		wr->remote_qpn = target->remote_qpn;
	}
	return wrs;
}

static __rte_noinline const struct plv_send_wr *
customise(struct traffic *t, struct conn *conn, uint32_t count)
{
	struct plv_send_wr *wrs = t->custom_wrs;

	memcpy(wrs, &t->wrs[conn->phase], count * sizeof(*wrs));
	for (uint32_t i = 0; i < count && !t->scatters; i++) {
		wrs[i].remote_qpn = conn->remote_qpn;
		wrs[i].remote_qkey = conn->remote_qkey;
	}
	if (t->verify)
		verify_aim_requests(t, conn, count);
	/* A round ends with a completion, so that only what has completed is counted. */
	if (count == conn->left) {
		wrs[count - 1].flags |= PLV_SEND_SIGNALED;
		wrs[count - 1].wr_id = WR_ID(conn->stream, t->phases[conn->phase + count - 1] + 1);
	}
	return wrs;
}

static __rte_always_inline int
post(struct traffic *t, struct conn *conn, uint32_t count)
{
	const struct plv_send_wr *wrs = t->scatters ? aim(t, conn, count) : &t->wrs[conn->phase];

	if (unlikely(count >= conn->left || !t->uniform)) {
		if (count > conn->left)
			count = (uint32_t)conn->left;
		wrs = customise(t, conn, count);
	}

	int posted = plv_post_send(conn->qp, wrs, count);

	if (unlikely(posted < 0))
		return app_call(posted, "post a request");
	conn->left -= (uint32_t)posted;
	conn->room -= (uint32_t)posted;
	conn->phase = t->phases[conn->phase + (uint32_t)posted];
	t->sent += (uint32_t)posted;
	return posted;
}

/* The QPs take turns, a post each. */
static int
post_in_turns(struct traffic *t)
{
	struct conn *first = t->end->conns, *last = first + options_senders(t->end->options) - 1;
	const uint32_t burst = t->end->options->post_list;
	struct conn *conn = t->next_conn;
	int work = 0;

	for (int turn = 0; turn < STEP_REQUESTS && work < STEP_REQUESTS; turn++) {
		if (conn->room > 0 && conn->left > 0) {
			int posted = post(t, conn, RTE_MIN(burst, conn->room));

			if (unlikely(posted < 0))
				return -1;
			work += posted;
		} else if (first == last) {
			break;
		}
		conn = conn == last ? first : conn + 1;
	}
	t->next_conn = conn;
	return work;
}

/* The same for a lone sender's single requests, which are counted once, after the last. */
static __rte_always_inline int
post_singly(struct traffic *t, bool scatters)
{
	struct conn *conn = t->end->conns;
	struct plv_qp *qp = conn->qp;
	const struct conn *target = conn->target;
	const uint32_t count = RTE_MIN(conn->room, (uint32_t)STEP_REQUESTS);
	struct plv_send_wr *const wrs = t->wrs, *const end = wrs + t->end->options->cq_mod;
	struct plv_send_wr *wr = wrs + conn->phase;
	uint32_t done = 0;

	for (; done < count; done++) {
		if (scatters) {
			wr->ah = target->ah;
			wr->remote_qpn = target->remote_qpn;
		}

		const int posted = plv_post_send(qp, wr, 1);

		if (unlikely(posted < 0))
			return app_call(posted, "post a request");
		if (unlikely(!posted))
			break;
		if (scatters)
			target = target->next_target;
		wr = wr + 1 == end ? wrs : wr + 1;
	}
	conn->target = target;
	conn->phase = (uint32_t)(wr - wrs);
	conn->left -= done;
	conn->room -= done;
	t->sent += done;
	return (int)done;
}

static int
step_stream(struct traffic *t)
{
	const int work = !t->posts_singly || t->end->conns->left <= STEP_REQUESTS ? post_in_turns(t)
			 : t->scatters ? post_singly(t, true)
				       : post_singly(t, false);

	if (unlikely(work < 0))
		return -1;

	int reaped = reap(t, POLL_BURST, true);

	if (unlikely(traffic_all_sent(t)) && !t->stopped)
		t->stopped = cycles_now();
	return reaped < 0 ? -1 : work + reaped;
}

static int
step_sink(struct traffic *t)
{
	return reap(t, POLL_BURST, true);
}

static int
step_serve(struct traffic *t)
{
	return app_call(plv_poller_progress(t->end->poller), "serve the peer");
}

static int
step_await_writes(struct traffic *t)
{
	int work = t->end->sends ? step_stream(t) : step_serve(t);

	verify_note_writes(t);
	return work;
}

/*
 * The client's turn with --rate or --gap. --rate keeps a timetable that slow answers do not
 * move, and a message's latency starts when it was due. Otherwise a stall would spoil one
 * sample, and hide its cost to all the messages that had to wait.
 */
static int
take_paced_turn(struct traffic *t, struct conn *conn)
{
	const struct options *o = t->end->options;
	uint64_t now = cycles_now();
	double elapsed = (double)(now - t->started);

	if (t->asking) {
		histogram_add(t->histogram, now - t->asked_at);
		t->asking = false;
		t->due = (o->gap > 0 ? elapsed : t->due) + t->pause;
		t->lead = t->due - elapsed;
	}
	if (elapsed < t->due || conn->room == 0 || conn->left == 0)
		return 0;

	int posted = post(t, conn, 1);
	uint64_t waited = o->gap > 0 ? 0 : (uint64_t)(elapsed - t->due);

	/* The report halves the round trip of a SEND or WRITE, but all of the wait must count. */
	t->asked_at = now - waited * (o->op <= OP_WRITE ? 2 : 1);
	t->asking = posted > 0;
	return posted;
}

/*
 * Post the next message if @answers of the peer allow it. As in perftest and
 * ucx_perftest, one clock reading ends a round trip and starts the next, so no
 * time goes uncounted. The bookkeeping follows the post, while the message travels.
 */
static __rte_always_inline int
take_turn(struct traffic *t, uint64_t answers, bool paced)
{
	struct conn *conn = t->end->conns;
	const bool client = t->end->client;

	if (answers + client <= t->sent)
		return 0;
	if (paced)
		return take_paced_turn(t, conn);

	uint64_t now = client ? cycles_now() : 0;
	int posted = conn->room > 0 && conn->left > 0 ? post(t, conn, 1) : 0;

	if (t->asking)
		histogram_add(t->histogram, now - t->asked_at);
	/* A wait for room in the send queue belongs to the next round trip. */
	if (t->asking || !t->asked_at)
		t->asked_at = now;
	t->asking = client && posted > 0;
	return posted;
}

static __rte_always_inline int
send_latency(struct traffic *t, bool paced)
{
	struct conn *conn = t->end->conns;
	int reaped = reap(t, POLL_BURST, false);

	if (unlikely(reaped < 0))
		return -1;
	/* With no receive posted, the answer to this turn could not land. */
	if (unlikely(conn->rq->room == t->end->rx_depth) && refill(t, conn) < 0)
		return -1;

	int posted = take_turn(t, t->received, paced);

	if (posted > 0 && conn->rq->room >= t->refill_at && refill(t, conn) < 0)
		return -1;
	return posted < 0 ? -1 : reaped + posted;
}

static __rte_always_inline bool
write_has_landed(const struct traffic *t)
{
	const uint8_t *watched = t->watched;
	const uint8_t stale = t->stale;

	for (int i = 0; i < WATCH_READS; i++)
		if (__atomic_load_n(watched, __ATOMIC_ACQUIRE) != stale)
			return true;
	return false;
}

/* The last byte of a WRITE announces it: the outbox has two starts, which end in 1 and in 2. */
static __rte_always_inline int
write_latency(struct traffic *t, bool paced)
{
	if (!traffic_all_received(t) && write_has_landed(t)) {
		if (unlikely(t->verify))
			t->watched += t->stride;
		else
			t->stale = (uint8_t)(1 + (t->received & 1));
		t->received++;
	}

	int posted = take_turn(t, t->received, paced);

	if (posted > 0)
		t->sge.addr = (uintptr_t)t->end->outbox + (t->sent & 1) * PLV_CACHE_LINE;
	/* Polling also drives a software device, which is how the peer's WRITE may get here. */
	return posted ? posted : reap(t, POLL_BURST, false);
}

static __rte_always_inline int
fetch_latency(struct traffic *t, bool paced)
{
	int reaped = reap(t, 1, false);
	int posted = reaped < 0 ? -1 : take_turn(t, t->completed, paced);

	return posted < 0 ? -1 : reaped + posted;
}

/* Each unpaced loop is compiled apart, with no trace of pacing. */
static int
step_send_latency(struct traffic *t)
{
	return send_latency(t, false);
}

static int
step_write_latency(struct traffic *t)
{
	return write_latency(t, false);
}

static int
step_fetch_latency(struct traffic *t)
{
	return fetch_latency(t, false);
}

static int
step_paced(struct traffic *t)
{
	enum operation op = t->end->options->op;
	int work = op == OP_SEND    ? send_latency(t, true)
		   : op == OP_WRITE ? write_latency(t, true)
				    : fetch_latency(t, true);

	/* Watching the clock is work: a caller that slept or yielded would send late. */
	return work ? work : !t->asking && t->end->conns->left > 0 && t->end->conns->room > 0;
}

static uint8_t
opcode_of(const struct options *o)
{
	switch (o->op) {
	case OP_SEND:
		/* Where messages can be lost, each carries its number for --verify. */
		return o->verify && !options_reliable(o) ? PLV_WR_SEND_IMM : PLV_WR_SEND;
	case OP_WRITE:
		return PLV_WR_WRITE;
	case OP_READ:
		return PLV_WR_READ;
	default:
		return o->compare_swap ? PLV_WR_COMPARE_SWAP : PLV_WR_FETCH_ADD;
	}
}

static void
build_requests(struct traffic *t)
{
	const struct end *end = t->end;
	const struct options *o = end->options;
	bool pushes = o->op <= OP_WRITE;
	const struct plv_send_wr wr = {
		.sg_list = &t->sge,
		.num_sge = 1,
		.opcode = opcode_of(o),
		.flags = pushes && t->round.size <= end->inline_size ? PLV_SEND_INLINE : 0,
		.remote_addr = pushes ? end->remote.inbox : end->remote.outbox,
		.rkey = end->remote.rkey,
		.compare_add = 1,
		.ah = end->conns->ah ?: end->ah,
		.dc_key = DC_KEY,
		.remote_qpn = end->conns->remote_qpn,
		.remote_qkey = end->conns->remote_qkey,
	};

	t->sge = (struct plv_sge){ (uintptr_t)(pushes ? end->outbox : end->inbox), t->round.size,
				   end->lkey };
	for (uint32_t i = 0; i < o->cq_mod + o->post_list; i++) {
		t->phases[i] = i % o->cq_mod;
		t->wrs[i] = wr;
		if (t->phases[i] == o->cq_mod - 1) {
			t->wrs[i].flags |= PLV_SEND_SIGNALED;
			t->wrs[i].wr_id = o->cq_mod;
		}
	}
	for (int i = 0; i < RECV_BURST; i++) {
		t->recv_sges[i] =
			(struct plv_sge){ (uintptr_t)end->inbox, t->recv_length, end->lkey };
		t->recv_wrs[i] = (struct plv_recv_wr){ .sg_list = &t->recv_sges[i], .num_sge = 1 };
	}
}

static int
reset_conns(struct traffic *t)
{
	struct end *end = t->end;
	const struct options *o = end->options;

	end->srq_rq = (struct rq){ end->rx_depth, t->to_receive };
	for (struct conn *conn = end->conns; conn < end->conns + options_senders(o); conn++) {
		conn->own_rq = (struct rq){ end->rx_depth, t->round.count };
		conn->left = t->to_send / options_senders(o);
		conn->room = o->tx_depth;
		conn->phase = 0;
		conn->checked = 0;
		conn->target = conn;
		conn->stream = options_dc(o) ? (uint16_t)(conn - end->conns) : 0;
		if (end->receives && refill(t, conn) < 0)
			return -1;
	}
	for (uint32_t i = 0; i < o->qps; i++)
		end->conns[i].next_target = &end->conns[(i + options_senders(o)) % o->qps];
	t->next_conn = end->conns;
	return 0;
}

int
traffic_prepare(struct traffic *t, const struct round *round)
{
	struct end *end = t->end;
	const struct options *o = end->options;
	bool watches = o->latency && o->op == OP_WRITE;
	uint32_t last = round->size - 1;

	t->round = *round;
	t->stride = end_stride(end, round->size);
	t->recv_length = end->grh + round->size;
	t->read_length = o->read_data && !o->verify ? t->recv_length : 0;
	t->to_send = end->sends ? round->count * o->qps : 0;
	t->to_receive = end->receives || watches || t->awaits_writes ? round->count * o->qps : 0;
	t->sent = t->completed = t->received = t->checked = t->next_place = 0;
	t->started = t->stopped = t->asked_at = 0;
	t->watched = &end->inbox[last];
	t->stale = 0;
	t->asking = false;
	if (t->verify) {
		verify_prepare(t);
	} else if (watches) {
		end->inbox[last] = 0;
		end->outbox[last] = 1;
		end->outbox[last + PLV_CACHE_LINE] = 2;
	}
	build_requests(t);
	return reset_conns(t);
}

void
traffic_forget(struct traffic *t)
{
	memset(t->histogram, 0, sizeof(*t->histogram));
	t->lead = t->pause;
}

void
traffic_start(struct traffic *t)
{
	/* The timetable stands still between rounds. */
	t->due = t->lead;
	t->started = cycles_now();
}

static void
choose_step(struct traffic *t)
{
	const struct end *end = t->end;
	const struct options *o = end->options;

	if (t->awaits_writes)
		t->step = step_await_writes;
	else if (!end->sends)
		t->step = end->receives ? step_sink : step_serve;
	else if (!o->latency)
		t->step = step_stream;
	else if (end->client && t->pause > 0)
		t->step = step_paced;
	else if (o->op == OP_SEND)
		t->step = step_send_latency;
	else
		t->step = o->op == OP_WRITE ? step_write_latency : step_fetch_latency;
}

int
traffic_open(struct traffic *t, struct end *end)
{
	const struct options *o = end->options;
	uint32_t prebuilt = o->cq_mod + o->post_list;
	uint32_t refill_at = o->latency ? LATENCY_REFILL : RECV_BURST;

	*t = (struct traffic){
		.end = end,
		.verify = o->verify,
		.awaits_writes =
			o->verify && o->op == OP_WRITE && !o->latency && end->serves &&
			(!options_reliable(o) || end->info.capabilities & PLV_CAP_NO_IMMEDIATE),
		.uniform = !o->verify && (o->qp_type != PLV_QPT_UD || o->qps == 1),
		.scatters = options_dc(o) && o->qps > 1,
		.refill_at = RTE_MIN(refill_at, (end->rx_depth + 1) / 2),
		.histogram = plv_zalloc(sizeof(*t->histogram)),
		.wrs = plv_zalloc(prebuilt * sizeof(*t->wrs)),
		.phases = plv_zalloc(prebuilt * sizeof(*t->phases)),
		.custom_wrs = plv_zalloc(o->post_list * sizeof(*t->custom_wrs)),
		.custom_sges = plv_zalloc(o->post_list * sizeof(*t->custom_sges)),
	};
	t->lead = t->pause = (o->interval + o->gap) * (double)cycles_from_seconds(1);
	t->posts_singly = t->uniform && o->post_list == 1 && options_senders(o) == 1;
	choose_step(t);
	if (!t->histogram || !t->wrs || !t->phases || !t->custom_wrs || !t->custom_sges)
		return app_fail("out of memory");
	return 0;
}

void
traffic_close(struct traffic *t)
{
	free(t->histogram);
	free(t->wrs);
	free(t->phases);
	free(t->custom_wrs);
	free(t->custom_sges);
}
