/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/core/dc.h"

#include "soft/core/internal.h"

static struct soft_throttle *
throttle_of(struct soft_qp *dct, const struct plv_gid *host)
{
	dct->uses_throttles = true;
	return &dct->host_throttles[soft_host_hash(host)];
}

struct soft_throttle *
soft_session_throttle(const struct soft_qp *session)
{
	return throttle_of(session->dct, &session->base.attr.av.dgid);
}

enum soft_verdict
soft_dct_admit_slow(struct soft_qp *dct, const struct plv_gid *host, uint64_t key)
{
	struct soft_throttle *throttle = throttle_of(dct, host);

	if (!soft_throttle_allows(dct, throttle)) {
		soft_count(soft_poller_of(dct), SOFT_DC_THROTTLED, 1);
		return SOFT_NOT_READY;
	}
	if (key == dct->base.init.dc_key)
		return SOFT_OK;
	soft_throttle_charge(dct, throttle);
	soft_count(soft_poller_of(dct), SOFT_DC_KEY_VIOLATIONS, 1);
	return SOFT_ACCESS_ERROR;
}

/* A session is followed by its copy of the receive in use. */
static size_t
session_size(const struct soft_qp *dct)
{
	return RTE_ALIGN_CEIL(soft_poller_of(dct)->transport->qp_size, sizeof(uint64_t));
}

static size_t
session_stride(const struct soft_qp *dct)
{
	return RTE_ALIGN_CEIL(session_size(dct) + dct->rq->stride, PLV_CACHE_LINE);
}

bool
soft_sessions_reserve(struct soft_qp *dct)
{
	/* Not zeroed: only the pages of sessions that have been used are touched. */
	dct->session_room =
		aligned_alloc(PLV_CACHE_LINE, SOFT_MAX_DC_SESSIONS * session_stride(dct));
	dct->host_throttles = calloc(1u << SOFT_HOST_HASH_BITS, sizeof(*dct->host_throttles));
	return dct->session_room && dct->host_throttles;
}

void
soft_sessions_free(struct soft_qp *dct)
{
	free(dct->session_room);
	free(dct->host_throttles);
}

bool
soft_holder_init(struct soft_qp *holder, const struct soft_qp *dct)
{
	holder->base.poller = dct->base.poller;
	holder->base.num = dct->base.num;
	holder->dev = dct->dev;
	holder->admits = SOFT_ADMIT_SEND;
	holder->rq = &holder->own_rq;
	holder->rq->stride = sizeof(struct soft_rqe) + SOFT_MAX_SGE * sizeof(struct plv_sge);
	/* Nobody sees what its sessions count between their visits. */
	holder->base.row = plv_zalloc(sizeof(*holder->base.row));
	TAILQ_INIT(&holder->sessions);
	return holder->base.row && soft_sessions_reserve(holder);
}

void
soft_holder_fini(struct soft_qp *holder)
{
	soft_sessions_end(holder);
	soft_sessions_free(holder);
	free(holder->base.row);
}

struct soft_qp *
soft_session_add(struct soft_qp *dct)
{
	if (dct->session_count == SOFT_MAX_DC_SESSIONS)
		return NULL;

	size_t size = session_size(dct);
	struct soft_qp *session =
		memset(dct->session_room + dct->session_count * session_stride(dct), 0, size);

	session->base.poller = dct->base.poller;
	session->base.init = dct->base.init;
	session->base.init.type = PLV_QPT_RC;
	session->base.attr = dct->base.attr;
	session->dev = dct->dev;
	session->srq_rqe = (struct soft_rqe *)((char *)session + size);
	soft_session_assume(session, dct);
	soft_session_assume_receives(session, dct);
	TAILQ_INSERT_HEAD(&dct->sessions, session, session_link);
	dct->session_count++;
	return session;
}

static void
unbind(struct soft_qp *session)
{
	const struct soft_transport *transport = session->dev->transport;

	if (plv_load(&session->base.state) == PLV_QPS_RESET)
		return;
	soft_qp_detach(session);
	if (transport->qp_release)
		transport->qp_release(session);
}

void
soft_session_bind(struct soft_qp *session, const struct plv_av *initiator, uint32_t qpn)
{
	unbind(session);
	session->in.open = 0;
	session->is_closing = false;
	session->repeats = 0;
	session->base.attr.av = *initiator;
	session->base.attr.dest_qpn = qpn;
	plv_store(&session->base.state, PLV_QPS_RTS);
	soft_qp_review_admission(session);
	soft_session_touch(session);
	soft_count(soft_poller_of(session), SOFT_DC_CONNECTS, 1);
}

void
soft_session_end(struct soft_qp *session)
{
	soft_qp_detach(session);
	soft_return_receive(session);
}

void
soft_sessions_end(struct soft_qp *dct)
{
	struct soft_qp *session;

	while ((session = TAILQ_FIRST(&dct->sessions))) {
		unbind(session);
		soft_rq_flush(session);
		TAILQ_REMOVE(&dct->sessions, session, session_link);
	}
	dct->session_count = 0;
}
