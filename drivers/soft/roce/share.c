/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a poller's RC QPs may have in flight together. A window each is not
 * enough: a thousand busy QPs would overrun any buffer before a loss told them.
 * Beyond the limit they take turns, first come, first served.
 *
 * A turn is wasted on a peer that has gone, and lasts until that shows. So a QP that has not heard
 * from its peer lately first sends one packet, out of another allowance, and joins the line when
 * that is answered.
 */
#include "soft/roce/transport.h"

#define LATELY_NS (10 * PLV_MS)
#define SCOUTS_PER_ROUND 16
/* Each QP whose peer is back has so many more of that host probe at once. */
#define PROBES_PER_RETURN 2

static void
move(struct roce_qp *qp, struct roce_line *line)
{
	struct roce_requester *req = &qp->req;

	if (req->line)
		TAILQ_REMOVE(req->line, qp, req.line_link);
	if (line)
		TAILQ_INSERT_TAIL(line, qp, req.line_link);
	roce_poller_of(qp)->in_lines += !!line - !!req->line;
	req->line = line;
}

static void
list_as_silent(struct roce_qp *qp, bool listed)
{
	if (qp->req.is_listed_silent)
		LIST_REMOVE(qp, req.silent_link);
	if (listed)
		LIST_INSERT_HEAD(&qp->host->silent, qp, req.silent_link);
	qp->req.is_listed_silent = listed;
}

static void
set_standing(struct roce_qp *qp, enum roce_standing standing)
{
	roce_poller_of(qp)->scouts +=
		(standing == ROCE_SCOUTING) - (qp->req.standing == ROCE_SCOUTING);
	qp->req.standing = standing;
	list_as_silent(qp, standing == ROCE_SILENT);
	roce_share_update(qp);
}

static bool
is_idle(const struct roce_qp *qp)
{
	return qp->req.unacked == qp->req.next;
}

void
roce_share_on_silence(struct roce_qp *qp, uint64_t now)
{
	if (is_idle(qp))
		return;
	if (qp->req.standing == ROCE_TRUSTED)
		roce_poller_of(qp)->last_silence = now;
	move(qp, NULL);
	set_standing(qp, ROCE_SILENT);
}

void
roce_share_trust(struct roce_qp *qp)
{
	const bool was_silent = qp->req.standing == ROCE_SILENT;
	struct roce_qp *other;

	set_standing(qp, ROCE_TRUSTED);
	for (int n = 0;
	     was_silent && n < PROBES_PER_RETURN && (other = LIST_FIRST(&qp->host->silent)); n++) {
		list_as_silent(other, false);
		other->req.probes_due = true;
		soft_qp_schedule(&other->soft);
	}
}

bool
roce_share_ask(struct roce_qp *qp)
{
	struct roce_poller *poller = roce_poller_of(qp);
	struct roce_requester *req = &qp->req;
	const struct soft_sq *sq = &qp->soft.sq;

	if (req->has_turn)
		return true;
	if (sq->next == plv_load_acquire(&sq->posted) || req->line || req->standing)
		return false;
	if (!is_idle(qp)) {
		move(qp, &poller->line);
		return false;
	}

	const bool is_known = req->heard_at && soft_now(&poller->soft) - req->heard_at < LATELY_NS;

	/* An occasional short request does not wait behind bulk. */
	if (is_known && soft_wqe_at(&qp->soft, sq->next)->length <= ROCE_SHORT_REQUEST &&
	    poller->load < 2 * poller->max_load)
		return true;
	move(qp, is_known ? &poller->line : &poller->scout_line);
	soft_timer_cancel(&req->timer);
	return false;
}

static void
give_turn(struct roce_qp *qp)
{
	move(qp, NULL);
	qp->req.has_turn = true;
	roce_send_reliable(qp);
	qp->req.has_turn = false;
}

static void
send_scout(struct roce_qp *qp)
{
	const uint32_t window = qp->req.window;

	qp->req.window = 1;
	set_standing(qp, ROCE_SCOUTING);
	give_turn(qp);
	qp->req.window = window;
	if (is_idle(qp))
		set_standing(qp, ROCE_TRUSTED);
}

static bool
line_can_move(const struct roce_poller *poller)
{
	return poller->load < poller->max_load && !TAILQ_EMPTY(&poller->line);
}

static bool
scout_can_leave(const struct roce_poller *poller)
{
	return poller->scouts < ROCE_MAX_BUSY_QPS && !TAILQ_EMPTY(&poller->scout_line);
}

bool
roce_share_has_work(const struct roce_poller *poller)
{
	return line_can_move(poller) || scout_can_leave(poller);
}

void
roce_share_serve(struct roce_poller *poller)
{
	while (line_can_move(poller)) {
		struct roce_qp *qp = TAILQ_FIRST(&poller->line);

		/* Peers often go together. */
		if (is_idle(qp) && qp->req.heard_at + SOFT_STUCK_NS < poller->last_silence)
			move(qp, &poller->scout_line);
		else
			give_turn(qp);
	}
	/* From both ends, so that one that comes after a crowd need not wait for all of it. */
	for (int n = 0; n < SCOUTS_PER_ROUND && scout_can_leave(poller); n++)
		send_scout(poller->scouts_sent++ % 4 == 3
				   ? TAILQ_LAST(&poller->scout_line, roce_line)
				   : TAILQ_FIRST(&poller->scout_line));
}

void
roce_share_stop(struct roce_qp *qp)
{
	move(qp, NULL);
	qp->req.weight = 0;
	set_standing(qp, ROCE_TRUSTED);
}
