/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DC on shm. A DCI puts an SHM_CONNECT slot before its first request to a target,
 * and after every rewind. A lane has no duplicates, and a request without a session
 * is refused unexecuted, so the DCT may recycle a session at any time.
 */
#include "soft/core/dc.h"
#include "soft/shm/target.h"

static inline void
leave_target(struct shm_qp *qp)
{
	if (!qp->must_connect)
		shm_disown_slots(qp);
	qp->must_connect = true;
	qp->expected_connection =
		shm_dct_connection_id(qp->soft.base.attr.dest_qpn, qp->soft.dc_key);
}

void
shm_retarget(struct soft_qp *soft)
{
	leave_target((struct shm_qp *)soft);
	shm_qp_attach((struct shm_qp *)soft, NULL, NULL);
}

/* Turn an idle DCI to a request's target. It gets a link only if a sound one is there already. */
static inline void
turn_at_once(struct shm_qp *qp, const struct plv_send_wr *wr)
{
	struct shm_peer *peer = shm_peer_find(shm_poller_of(qp), &wr->ah->av.dgid);
	struct shm_link *link = NULL;

	soft_dci_note_post(&qp->soft, wr);
	soft_dci_set_target(&qp->soft, &wr->ah->av, wr->remote_qpn, wr->dc_key);
	leave_target(qp);
	if (likely(peer && shm_accepts(peer, qp))) {
		const uint32_t index = plv_load(&shm_qp_entry(peer->dir, wr->remote_qpn)->poller);

		link = index < SHM_POLLERS ? peer->links[index] : NULL;
	}
	if (unlikely(!link || shm_link_is_over(link)))
		shm_qp_attach(qp, NULL, NULL);
	else if (link != qp->link)
		shm_qp_attach(qp, peer, link);
}

static __rte_noinline int
turn_and_write(struct shm_qp *qp, const struct plv_send_wr *wr)
{
	if (!soft_dci_keeps_target(&qp->soft, wr))
		turn_at_once(qp, wr);

	const uint32_t length = wr->sg_list->length;

	if (likely(qp->link && qp->link->out &&
		   write_mapped(qp, wr, open_target(qp, wr->rkey), length,
				wr->flags & PLV_SEND_INLINE)))
		return soft_post_done(&qp->soft, wr, length);
	return soft_post_decline(&qp->soft, wr);
}

/*
 * For any DCT of the device that the DCI has a link to, it need not turn at all. Compiled for a
 * little inline data and a region that is mapped already, this makes no call.
 */
static __rte_noinline int
write_in_passing(struct shm_qp *qp, const struct plv_send_wr *wr)
{
	const uint32_t length = wr->sg_list->length, qpn = wr->remote_qpn;

	if (length > SHM_INLINE_PLAIN || !(wr->flags & PLV_SEND_INLINE) ||
	    unlikely(!qp->link || !qp->link->out ||
		     !plv_gid_equal(&qp->peer->gid, &wr->ah->av.dgid)))
		return turn_and_write(qp, wr);

	const struct shm_remote_mr *remote = shm_access_begin_mapped(qp->link, qpn, wr->rkey);
	struct target target = { 0 };

	if (likely(remote && peer_is_running(qp->peer)))
		target = check_entry(shm_qp_entry(qp->peer->dir, qpn),
				     shm_dct_connection_id(qpn, wr->dc_key), remote, wr->rkey);
	return likely(write_mapped(qp, wr, target, length, true))
		       ? soft_post_done(&qp->soft, wr, length)
		       : turn_and_write(qp, wr);
}

/* A WRITE to memory that can be mapped needs no session, and so neither a slot nor a WQE. */
int
shm_dci_post_send(struct plv_qp *base, const struct plv_send_wr *wr, unsigned int count)
{
	struct shm_qp *qp = (struct shm_qp *)base;

	if (count != 1 || wr->opcode != PLV_WR_WRITE)
		return soft_post_send(base, wr, count);
	if (unlikely(!soft_post_begin(&qp->soft, wr) || !soft_post_may_complete(&qp->soft) ||
		     qp->flow_flags || !plv_names_a_target(base, wr)))
		return soft_post_decline(&qp->soft, wr);
	return write_in_passing(qp, wr);
}

bool
shm_send_connect(struct shm_qp *qp)
{
	struct shm_link *link = qp->link;
	struct shm_body *body = shm_reserve_slot(&link->requests);

	if (!body)
		return false;
	*body = (struct shm_body){
		.ack = link->requests_taken,
		.dest_qpn = qp->soft.base.attr.dest_qpn,
		.src_qpn = qp->soft.base.num,
		.psn = qp->send_psn,
		.opcode = SHM_CONNECT,
	};
	body->addr = qp->soft.dc_key;
	link->sent[link->requests.head % SHM_SLOTS] = (struct shm_sent){ .qp = qp };
	shm_publish(&link->requests);
	qp->must_connect = false;
	return true;
}

struct shm_qp *
shm_session_find(struct shm_qp *dct, const struct shm_link *link, uint32_t initiator_qpn)
{
	struct soft_qp *session;

	TAILQ_FOREACH(session, &dct->soft.sessions, session_link) {
		if (((struct shm_qp *)session)->link == link &&
		    session->base.attr.dest_qpn == initiator_qpn) {
			soft_session_touch(session);
			return (struct shm_qp *)session;
		}
	}
	return NULL;
}

/*
 * One that has ended; else a new one; else the least recently used that waits for no receive,
 * between messages if any is.
 */
static struct soft_qp *
spare_session(struct soft_qp *dct)
{
	struct soft_qp *session, *idle = NULL, *oldest = NULL;

	TAILQ_FOREACH(session, &dct->sessions, session_link) {
		if (!((struct shm_qp *)session)->link)
			return session;
		if (session->rnr_wait.queue)
			continue;
		oldest = session;
		if (!session->in.open)
			idle = session;
	}
	session = soft_session_add(dct);
	if (session)
		return session;
	soft_count(soft_poller_of(dct), SOFT_DC_RECLAIMS, 1);
	return idle ?: oldest;
}

enum soft_verdict
shm_session_open(struct shm_qp *dct, struct shm_link *link, const struct shm_body *connect)
{
	struct shm_qp *session = shm_session_find(dct, link, connect->src_qpn);
	const enum soft_verdict verdict =
		soft_dct_admit(&dct->soft, &link->peer->gid, connect->addr);

	if (verdict) {
		/* The requests behind it must not run in the session of an earlier, right key. */
		if (session)
			soft_session_end(&session->soft);
		return verdict;
	}
	/* One that comes again for a receive keeps its place in the queue. */
	if (!session || !session->soft.rnr_wait.queue) {
		session = session ?: (struct shm_qp *)spare_session(&dct->soft);
		if (!session)
			return SOFT_NOT_READY;
		soft_session_bind(&session->soft, &(struct plv_av){ .dgid = link->peer->gid },
				  connect->src_qpn);
		shm_qp_attach(session, link->peer, link);
	}
	soft_abandon_message(&session->soft);
	session->recv_psn = connect->psn;
	return SOFT_OK;
}
