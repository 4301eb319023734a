/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Dynamically connected QPs, as a transport sees them.
 *
 * A DCI is an RC requester whose peer changes. When a request names another
 * target, the core waits until all earlier ones are complete, stores the target in
 * base.attr.av, base.attr.dest_qpn and dc_key, and calls the transport's `retarget`.
 * A transport that can keep the order without that wait takes such requests itself.
 *
 * A DCT never executes a request itself. The transport opens a session for each
 * initiator: an RC responder of the transport's QP size, in RTS, that has the DCT's
 * number, rights, SRQ and CQ. A failure ends the session alone, and raises no event.
 *
 * A shared session serves all DCTs of a poller. It belongs to a holder, which keeps sessions as a
 * DCT does but is no QP, and it visits the DCT of each request.
 */
#ifndef PLV_SOFT_DC_H
#define PLV_SOFT_DC_H

#include "soft/core/responder.h"
#include "verbs/gid.h"

/* Whether a DCI's request goes where the one before it went. */
static inline bool
soft_dci_keeps_target(const struct soft_qp *qp, const struct plv_send_wr *wr)
{
	return wr->ah && wr->ah->serial == qp->posted_target.ah_serial &&
	       wr->remote_qpn == qp->posted_target.qpn && wr->dc_key == qp->posted_target.key;
}

/* A request that does not has been checked, and is being posted. */
static inline void
soft_dci_note_post(struct soft_qp *qp, const struct plv_send_wr *wr)
{
	qp->posted_target.ah_serial = wr->ah->serial;
	qp->posted_target.qpn = wr->remote_qpn;
	qp->posted_target.key = wr->dc_key;
}

/* Its turn has come. */
static inline void
soft_dci_set_target(struct soft_qp *qp, const struct plv_av *av, uint32_t qpn, uint64_t key)
{
	qp->base.attr.av = *av;
	qp->base.attr.dest_qpn = qpn;
	qp->dc_key = key;
	soft_count(soft_poller_of(qp), SOFT_DC_RETARGETS, 1);
}

/* As plv_failure.why. The DCT only counts such a refusal, so the initiator must name it. */
#define SOFT_WHY_DC_KEY "the DCT refused its dc_key; use the key that the DCT was made with"

#define SOFT_HOST_HASH_BITS 8

static inline uint32_t
soft_host_hash(const struct plv_gid *host)
{
	return plv_gid_hash(host) >> (32 - SOFT_HOST_HASH_BITS);
}

enum soft_verdict soft_dct_admit_slow(struct soft_qp *dct, const struct plv_gid *host,
				      uint64_t key);

/*
 * Whether an initiator may have a session. SOFT_ACCESS_ERROR: its key is wrong. SOFT_NOT_READY: its
 * host has lately tried too many wrong keys, of either kind, so this one has not been looked at.
 */
static inline enum soft_verdict
soft_dct_admit(struct soft_qp *dct, const struct plv_gid *host, uint64_t key)
{
	return likely(!dct->uses_throttles && key == dct->base.init.dc_key)
		       ? SOFT_OK
		       : soft_dct_admit_slow(dct, host, key);
}

/* Allocate room for all of a new DCT's sessions, so that the data path need not. */
bool soft_sessions_reserve(struct soft_qp *dct);
void soft_sessions_free(struct soft_qp *dct);

/* Make a zeroed struct a holder, on the poller of `dct`. False if there is no memory. */
bool soft_holder_init(struct soft_qp *holder, const struct soft_qp *dct);
void soft_holder_fini(struct soft_qp *holder);

/* Give a session what a WRITE needs of a DCT. Even that asks whether a CQ has overflowed. */
static inline void
soft_session_assume(struct soft_qp *session, struct soft_qp *dct)
{
	session->base.pd = dct->base.pd;
	session->base.num = dct->base.num;
	session->base.init.send_cq = dct->base.init.send_cq;
	session->base.init.recv_cq = dct->base.init.recv_cq;
	session->dct = dct;
}

/* And what a receive and its completion need. */
static inline void
soft_session_assume_receives(struct soft_qp *session, const struct soft_qp *dct)
{
	session->base.init.srq = dct->base.init.srq;
	session->base.init.context = dct->base.init.context;
	session->base.row = dct->base.row;
	session->rq = dct->rq;
	session->generation = dct->generation;
}

/*
 * Have a shared session execute a whole message at that DCT. False if the DCT does not admit it, or
 * if it would have to wait for a receive, which would tie the session to a DCT that may go.
 */
static inline bool
soft_session_visit(struct soft_qp *session, struct soft_qp *dct, uint8_t opcode)
{
	const bool writes = plv_op_in(opcode, PLV_OPS_WRITE);

	if (unlikely(session->is_closing ||
		     !(dct->admits & (writes ? PLV_ACCESS_REMOTE_WRITE : SOFT_ADMIT_SEND))))
		return false;
	if (opcode != PLV_WR_WRITE) {
		if (unlikely(dct->rq->waiters || soft_rq_is_empty(dct->rq)))
			return false;
		soft_session_assume_receives(session, dct);
	}
	soft_session_assume(session, dct);
	session->admits = dct->admits;
	return true;
}

/* After its visits, before the engine does anything else. */
static inline void
soft_session_go_home(struct soft_qp *session, struct soft_qp *holder)
{
	soft_session_assume(session, holder);
	soft_session_assume_receives(session, holder);
	session->admits &= holder->admits;
}

/*
 * A new session, at the front of dct->sessions. NULL if the DCT has
 * SOFT_MAX_DC_SESSIONS: the transport may then recycle one.
 */
struct soft_qp *soft_session_add(struct soft_qp *dct);

/*
 * Give a session to an initiator, after the transport's qp_stop and qp_release.
 * A message that was arriving is dropped, and its receive is kept for the next.
 */
void soft_session_bind(struct soft_qp *session, const struct plv_av *initiator, uint32_t qpn);

/* soft_session_bind() for the same initiator, if that would change nothing. False otherwise. */
static inline bool
soft_session_renew(struct soft_qp *session)
{
	if (session->admits != session->dct->admits || session->in.open || session->rnr_wait.queue)
		return false;
	soft_count(soft_poller_of(session), SOFT_DC_CONNECTS, 1);
	return true;
}

/* Refuse every new request as if there were no receive, until the session is bound again. */
static inline void
soft_session_close(struct soft_qp *session)
{
	session->is_closing = true;
	session->repeats |= session->admits;
	session->admits = 0;
}

/* Its initiator has gone. What was arriving is dropped, and its receive goes back to the SRQ. */
void soft_session_end(struct soft_qp *session);

/* End all sessions. The receives that they were using are flushed. */
void soft_sessions_end(struct soft_qp *dct);

/* Keep dct->sessions in order of last use. */
static inline void
soft_session_touch(struct soft_qp *session)
{
	struct soft_waitq *sessions = &session->dct->sessions;

	if (TAILQ_FIRST(sessions) == session)
		return;
	TAILQ_REMOVE(sessions, session, session_link);
	TAILQ_INSERT_HEAD(sessions, session, session_link);
}

#endif
