/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The reliable connected service. A WRITE goes through requester.c, the peer's responder.c and
 * completer.c. Each file calls only those that are listed before it here.
 */
#ifndef PLV_ROCE_RC_H
#define PLV_ROCE_RC_H

#include "soft/roce/common/path.h"

#define ROCE_CNP_GAP (50 * PLV_US)
#define ROCE_MAX_READ_PIECE 128u /* packets that one request asks for, of a READ */

/*
 * Until it has executed a request, Linux's soft-RoCE answers any duplicate with an ACK of the last
 * PSN before the wrap. If that one is in flight, the ACK would complete requests that were lost.
 */
static inline bool
roce_duplicate_could_mislead(const struct roce_qp *qp)
{
	const uint32_t first = qp->soft.base.attr.sq_psn;

	return qp->req.unacked == first && !qp->peer.features &&
	       PLV_PSN_MASK - first < ROCE_MAX_CWND;
}

/* features.c */
/* Tell the peer what we can do, unless that was done lately. */
void roce_features_offer(struct roce_qp *qp);
/* Whether a request that is not in sequence is an offer, which is then answered. */
bool roce_on_offer(struct roce_qp *qp, const struct roce_frame *frame);
void roce_on_announcement(struct roce_qp *qp, const struct roce_frame *frame);

/* For a QP that has come to need them. */
static inline void
roce_features_seek(struct roce_qp *qp)
{
	if (unlikely(!qp->peer.features))
		roce_features_offer(qp);
}

/* congestion.c */
/* For a new QP, or a new path. */
void roce_cwnd_reset(struct roce_qp *qp);
/* Before its first long request. */
void roce_cwnd_start_bulk(struct roce_qp *qp);
void roce_cwnd_grow_slow(struct roce_qp *qp);
void roce_cwnd_on_rtt(struct roce_qp *qp, uint64_t sample, uint64_t now);
/* For each packet found lost. If the QP `goes_back`, all that followed it is lost too. */
void roce_cwnd_cut(struct roce_qp *qp, bool goes_back);
/* A packet that was taken for lost was only late. */
void roce_cwnd_on_late_packet(struct roce_qp *qp);
/* Silence has proved to be the loss of all that was in flight. */
void roce_cwnd_start_again(struct roce_qp *qp);
/* The timer has run out with packets in flight. */
void roce_cwnd_on_silence(struct roce_qp *qp);
/* How many packets to ask for at a time, of a READ that has so many. A power of two. */
uint32_t roce_read_piece(const struct roce_qp *qp, uint32_t packets);
/* Two packets in a row have taken at least this long. */
void roce_cwnd_end_slow_start(struct roce_qp *qp, uint64_t rtt, uint64_t now);
void roce_on_cnp(struct roce_qp *qp);
/* A packet from the peer has an ECN mark. */
void roce_on_congestion(struct roce_qp *qp);

/* So many more PSNs are known to have arrived. The clock has just been read. */
static inline void
roce_cwnd_grow(struct roce_qp *qp, uint32_t delivered)
{
	struct roce_congestion *cc = &qp->req.cc;

	cc->delivered += delivered;
	if (cc->is_limited | cc->was_limited && (cc->uncounted += delivered) > qp->req.cwnd / 8)
		roce_cwnd_grow_slow(qp);
}

/* pacer.c */
/* These two are for a QP that has a gap. Returns how many packets may leave, up to a quantum. */
uint32_t roce_pacer_start_turn(struct roce_qp *qp);
/* Whether one may. If not, the QP is scheduled when it may. */
bool roce_pacer_admit(struct roce_qp *qp);

static inline bool
roce_pacer_allows(struct roce_qp *qp)
{
	return likely(!qp->req.pacer.gap) || roce_pacer_admit(qp);
}

static inline void
roce_pacer_spend(struct roce_qp *qp, uint32_t psns)
{
	qp->req.pacer.due += psns * qp->req.pacer.gap;
}

/* scheduler.c */
/* Whether the QP may send although roce_sched_is_limiting(). If not, it gets a turn later. */
bool roce_sched_admit(struct roce_qp *qp);
/* Call `send` for the QPs whose turn has come. */
void roce_sched_run(struct roce_poller *poller, void (*send)(struct roce_qp *qp));
bool roce_sched_has_work(const struct roce_poller *poller);
void roce_sched_on_silence(struct roce_qp *qp, uint64_t now);
void roce_sched_on_responsive(struct roce_qp *qp);
void roce_sched_stop(struct roce_qp *qp);

static inline bool
roce_sched_is_limiting(const struct roce_qp *qp)
{
	const struct roce_poller *poller = roce_poller_of(qp);

	return poller->load >= poller->max_load || poller->waiting | qp->req.peer_state;
}

static inline void
roce_sched_update(struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_requester *req = &qp->req;
	uint32_t load = req->peer_state ? 0 : roce_in_flight(qp) * req->weight;

	poller->busy_qps += (load != 0) - (req->load != 0);
	if (load)
		load = RTE_MAX(((load - 1) >> req->reach) + 1,
			       poller->max_load / ROCE_MAX_BUSY_QPS);
	poller->load += load - req->load;
	req->load = load;
}

static inline void
roce_sched_on_answer(struct roce_qp *qp, uint64_t now)
{
	qp->req.answered_at = now;
	if (unlikely(qp->req.peer_state))
		roce_sched_on_responsive(qp);
	roce_sched_update(qp);
}

/* timer.c */
#define ROCE_PROBE_SLACK (20 * PLV_US)
/* How long the peer may be silent before a request fails: every retry's timeout together. */
uint64_t roce_retry_timeout(const struct roce_qp *qp);
void roce_start_timer(struct roce_qp *qp, uint64_t now);
void roce_measure_rtt(struct roce_qp *qp, uint64_t sample);
/* The packet at req.next, which the pacer has let go, has asked for an answer. */
void roce_stamp(struct roce_qp *qp);
void roce_ease_backoff(struct roce_qp *qp, uint64_t now);
void roce_read_stamps(struct roce_qp *qp, uint32_t high, uint64_t now);

/* The PSN before `high` has arrived. */
static inline void
roce_time_arrival(struct roce_qp *qp, uint32_t high, uint64_t now)
{
	const struct roce_requester *req = &qp->req;

	if (unlikely(req->backoff))
		roce_ease_backoff(qp, now);
	if (unlikely(req->stamps.used != req->stamps.made))
		roce_read_stamps(qp, high, now);
	if (req->rtt_start && roce_psn_before(req->rtt_psn, high) && now >= req->rtt_start)
		roce_measure_rtt(qp, now - req->rtt_start);
}

/* Whether a message that replies to one of the peer's may end without AckReq. */
bool roce_can_omit_ack_req(struct roce_qp *qp, const struct soft_wqe *wqe);
/* Note the time for poller->replier, and clear that. */
void roce_time_reply(struct roce_poller *poller);
/* The timer has run out while the QP was not paused. */
void roce_on_timeout(struct roce_qp *qp);

/* scoreboard.c */
/* For a poller's hole_pool. Released by free(). */
struct roce_hole *roce_holes_new(void);
void roce_scoreboard_init(struct roce_scoreboard *board);
/* Before `next`, or with NULL at the end. False if the poller has no room. */
bool roce_hole_add(struct roce_qp *qp, struct roce_scoreboard *board, uint32_t psn,
		   struct roce_hole *next);
/* Both return the hole after it. */
struct roce_hole *roce_hole_fill(struct roce_qp *qp, struct roce_scoreboard *board,
				 struct roce_hole *hole);
struct roce_hole *roce_hole_forget(struct roce_qp *qp, struct roce_scoreboard *board,
				   struct roce_hole *hole);
/* For one that has a hole: the oldest is due, and so is each that was being waited for. */
void roce_scoreboard_on_silence(struct roce_scoreboard *board);
/* The PSN before `high` has arrived. */
void roce_scoreboard_raise(const struct roce_qp *qp, struct roce_scoreboard *board, uint32_t high);
/* How many PSNs in a row are due, from the first that is. */
uint32_t roce_scoreboard_due_run(const struct roce_scoreboard *board);
/* So many from there have been sent again, ahead of the new PSN `next`. */
void roce_scoreboard_on_resend(struct roce_scoreboard *board, uint32_t psns, uint32_t next,
			       uint64_t now);
void roce_scoreboard_clear(struct roce_qp *qp, struct roce_scoreboard *board);

/* reorder.c */
int roce_reorder_pool_init(struct roce_reorder_pool *pool);
void roce_reorder_pool_fini(struct roce_reorder_pool *pool);
/* Keep a copy in one of the QP's two queues. False if there is one already, or no room. */
bool roce_reorder_add(struct roce_qp *qp, struct roce_reorder_queue *queue,
		      const struct roce_frame *frame, uint32_t psns);
/* Whether a request with this PSN waits, or has been placed. */
bool roce_reorder_has(const struct roce_qp *qp, uint32_t psn);
/* Note a request that was neither, and whose data is now in place. */
void roce_reorder_note(struct roce_qp *qp, uint32_t psn);
/* Take the first entry off its queue. If it has a size, `frame` describes it until its release. */
void roce_reorder_take(struct roce_reorder_queue *queue, struct roce_reorder_entry *entry,
		       struct roce_frame *frame);
void roce_reorder_release(struct roce_qp *qp, struct roce_reorder_entry *entry);
/* The first runs of requests that wait. Returns how many. */
uint32_t roce_reorder_describe(const struct roce_qp *qp,
			       struct roce_sack_run runs[ROCE_MAX_SACK_RUNS]);
void roce_reorder_drop(struct roce_qp *qp, struct roce_reorder_queue *queue);
/* Drop both queues. */
void roce_reorder_clear(struct roce_qp *qp);

/* recovery.c */
/* Outstanding PSNs that are known to have arrived. */
uint32_t roce_sacked(const struct roce_qp *qp);
/* Forget both scoreboards. */
void roce_selective_reset(struct roce_qp *qp);
/* Bring req.left_out up to date with them. */
void roce_selective_update(struct roce_qp *qp);
/* Send `psns` again, from the oldest that is not acknowledged. */
void roce_start_retransmit(struct roce_qp *qp, enum roce_retransmit kind, uint32_t psns);
void roce_go_back(struct roce_qp *qp);
/* All in flight has been refused: send nothing until that time, or roce_resume(). */
void roce_pause(struct roce_qp *qp, uint64_t now, uint64_t delay);
void roce_resume(struct roce_qp *qp);
/* The peer has dropped all that is in flight: send it again after a pause, if retries last. */
void roce_start_over(struct roce_qp *qp);
/* No process has the peer's address. Answers may still come for this long, and two round trips. */
#define ROCE_DRAIN_NS (10 * PLV_MS)
void roce_on_peer_death(struct roce_qp *qp);
/* An idle QP turns to another host. */
void roce_forget_path(struct roce_qp *qp);

/* selective.c */
bool roce_sack_is_valid(const struct roce_qp *qp, const struct roce_frame *frame, uint32_t psn);
/* After roce_selective_advance() to its PSN. */
void roce_on_sack(struct roce_qp *qp, const struct roce_frame *frame, uint32_t psn);
/* The peer has executed all before this PSN, and req.unacked is up to date. */
void roce_selective_advance(struct roce_qp *qp, uint32_t executed);
/* The same, but req.unacked lacks its reply. Keeps `reply`, if any, which has that PSN. */
void roce_on_missing_replies(struct roce_qp *qp, uint32_t executed, const struct roce_frame *reply);
/* Replies have been placed, and req.replies.high moved past them. */
void roce_on_replies_ahead(struct roce_qp *qp);
/* After silence. False unless req.unacked is a hole, which is then due. */
bool roce_selective_probe(struct roce_qp *qp);

/*
 * Copy READ data that has this outstanding PSN straight to its place, if that is in the oldest
 * request and does not end a piece of it. So a READ's last byte still lands last.
 */
static inline bool
roce_copy_middle(struct roce_qp *qp, const struct roce_frame *frame, uint32_t psn)
{
	const struct soft_wqe *wqe = soft_wqe_at(&qp->soft, qp->soft.sq.done);
	const uint32_t index = psn - wqe->first_psn;

	if (wqe->opcode != PLV_WR_READ || index >= wqe->last_psn - wqe->first_psn ||
	    !((index + 1) & (wqe->read_piece - 1)) ||
	    frame->length != roce_length_of(wqe, index, 1))
		return false;

	uint8_t *buffer = soft_wqe_plain_buffer(&qp->soft, wqe);

	if (buffer)
		soft_copy_arrival(buffer + roce_offset_of(wqe, index), frame->payload,
				  frame->length);
	return buffer;
}

/* passes.c */
/* A poller's `digests`. Released by free(). */
uint64_t *roce_digests_new(void);
/* For a reply that is about to begin, and has a pass. */
void roce_pass_enter(struct roce_qp *qp, struct roce_reply *reply);
/* Whether this packet of resp.reply may have these bytes. */
bool roce_pass_accepts(struct roce_qp *qp, uint32_t psn, const uint8_t *bytes, uint32_t length);

/* answers.c */
void roce_on_request_after_failure(struct roce_qp *qp);
void roce_send_ack(struct roce_qp *qp);
void roce_send_acks(struct roce_poller *poller);
void roce_repeat_ack(struct roce_qp *qp);
void roce_responder_stop(struct roce_qp *qp);

/* responder.c */
void roce_on_request(struct roce_qp *qp, struct roce_frame *frame);
void roce_on_uc_request(struct roce_qp *qp, const struct roce_frame *frame);
/* Go on with a READ's reply, and then with the requests that waited for it. */
void roce_resume_reply(struct roce_qp *qp);

/* bundle.c */
/*
 * Send up to `most` short requests from sq.next on, at most a quantum, and number them. Returns how
 * many, or 0 unless that is two or more. The caller moves the QP past them.
 */
uint32_t roce_send_bundle(struct roce_qp *qp, uint32_t most);
/* A packet has had to be sent again, and req.bundling.has_sent. */
void roce_pause_bundles(struct roce_qp *qp);
void roce_on_bundle(struct roce_qp *qp, const struct roce_frame *bundle);

/* rnr.c */
void roce_on_rnr_nak(struct roce_qp *qp, uint8_t code);
void roce_send_ready_ack(struct soft_qp *qp);
void roce_on_ready_ack(struct roce_qp *qp);
/* Of a request that is complete. Any peer answers, and ours says whether it has a receive. */
void roce_send_empty_duplicate(struct roce_qp *qp);
/* The peer has forgotten a paused QP, which must not probe, but send all again in its turn. */
void roce_pause_without_probes(struct roce_qp *qp);
/* The pause has run out. False if it goes on. */
bool roce_pause_is_over(struct roce_qp *qp);

/* pmtu.c, for a peer that has ROCE_FEATURE_FIT */
/* Before a long request, if pmtu.reviewed_room is not the link's. */
void roce_pmtu_review(struct roce_qp *qp);
/* Number anew a request that is longer than pmtu.fit_above, and of which nothing has left. */
void roce_pmtu_fit(const struct roce_qp *qp, struct soft_wqe *wqe);
/* A long packet has met with silence more than once. */
void roce_pmtu_on_stall(struct roce_qp *qp);
/* A probe or an echo has come from the peer. */
void roce_on_mtu_probe(struct roce_qp *qp, const struct roce_packet *packet);

/* black_hole.c */
/* At each timeout. */
void roce_suspect_black_hole(struct roce_qp *qp);
/* The retries have run out. If the path's MTU is the cause, fail the QP for that. */
bool roce_blame_black_hole(struct roce_qp *qp);
/* ICMP says that one of the QP's packets was longer than `mtu`. */
void roce_on_mtu_report(struct roce_qp *qp, uint32_t mtu, uint64_t now);

/* completer.c */
void roce_requester_start(struct roce_qp *qp);
void roce_on_response(struct roce_qp *qp, const struct roce_frame *frame);
/*
 * For a READ_MIDDLE that follows another reply in its burst: store it, if it is the next and ends
 * nothing. False means only that roce_on_response() must decide. Before anything else happens to
 * the QP, roce_end_middles() is to be told how many were placed.
 */
bool roce_place_middle(struct roce_qp *qp, const struct roce_frame *frame);
void roce_end_middles(struct roce_qp *qp, uint32_t placed);
/*
 * All in flight are SENDs and WRITEs of one packet. The peer has executed those before `psn`, and
 * never will the rest, which become new requests again. Their PSNs are skipped.
 */
void roce_take_back(struct roce_qp *qp, uint32_t psn);
void roce_on_selective_ack(struct roce_qp *qp, const struct roce_frame *frame);

/* requester.c */
void roce_rc_send(struct roce_qp *qp);

#endif
