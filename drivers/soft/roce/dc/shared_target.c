/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A shared session: one sequence of whole messages, each for any DCT of the poller. It never waits
 * and never judges a target. If it cannot enter one it is evicted, and the initiator takes that
 * request to the DCT's own session.
 */
#include "soft/roce/dc/dc.h"
#include "soft/roce/rc/bundle.h"

static inline struct soft_qp *
dct_of(const struct roce_qp *session, const struct roce_frame *frame)
{
	struct soft_qp *qp = soft_qp_find(soft_poller_of(&session->soft), roce_bth_qpn(frame->bth));

	return likely(qp && qp->base.init.type == PLV_QPT_DCT && soft_qp_can_receive(qp)) ? qp
											  : NULL;
}

/* `dct` may be NULL. */
static inline void
visit(struct roce_qp *session, struct soft_qp *dct, const struct roce_frame *frame)
{
	if (unlikely(!dct || !soft_session_visit(&session->soft, dct, frame->format.wr_opcode)))
		dc_evict(session);
}

/* Its keys were checked when it came. */
void
dct_on_kept_request(struct roce_qp *session, const struct roce_frame *frame)
{
	if (dc_of(session)->visits)
		visit(session, dct_of(session, frame), frame);
}

static inline bool
is_whole_message(const struct roce_frame *frame)
{
	const uint8_t whole = ROCE_FIRST | ROCE_LAST | ROCE_HAS_DATA;

	return (frame->format.traits & (whole | ROCE_IS_RESPONSE)) == whole;
}

/* The request's DCT, if the initiator may use it. A wrong key counts against its host there. */
static inline struct soft_qp *
admitting_dct(const struct roce_qp *session, const struct roce_frame *frame, uint16_t pkey,
	      uint64_t key)
{
	struct soft_qp *dct = dct_of(session, frame);

	return likely(dct && roce_pkeys_match(((struct roce_qp *)dct)->pkey, pkey) &&
		      !soft_dct_admit(dct, &session->path.av.dgid, key))
		       ? dct
		       : NULL;
}

/* False ends a bundle. */
static __rte_always_inline bool
serve_request(struct roce_qp *session, struct roce_frame *frame, uint16_t pkey, uint64_t key)
{
	const uint32_t expected = session->resp.expected;
	const uint32_t psn = roce_psn_near(frame->psn, expected);

	if (unlikely(!is_whole_message(frame))) {
		roce_qp_drop(session, ROCE_MALFORMED);
		return false;
	}
	if (likely(psn == expected))
		visit(session, admitting_dct(session, frame, pkey, key), frame);
	else if (roce_psn_before(expected, psn) && !admitting_dct(session, frame, pkey, key))
		return false;
	roce_on_request(session, frame);
	return likely(session->soft.admits);
}

/* Take the request at *at, and its key if it has one. False if it is malformed. */
static inline bool
take_bundled(const uint8_t **at, const uint8_t *end, struct roce_frame *frame, uint64_t *key)
{
	if (!roce_bundle_parse(*at, end - *at, frame))
		return false;
	*at += frame->size - ROCE_ICRC;
	if (!(frame->bth->qpn & htobe32(ROCE_DC_HAS_KEY)))
		return true;
	if ((size_t)(end - *at) < sizeof(struct dc_bundled_key))
		return false;
	*key = be64toh(((const struct dc_bundled_key *)*at)->key);
	*at += sizeof(struct dc_bundled_key);
	return true;
}

/* Among many DCTs each has left the cache: let the next one's misses overlap with this request. */
static inline void
prefetch_dct(const struct roce_qp *session, const struct roce_bth *bth)
{
	const struct soft_poller *poller = soft_poller_of(&session->soft);
	const uint32_t qpn = roce_bth_qpn(bth);

	if (unlikely(soft_qp_owner(poller->dev, qpn) != (int)poller->base.index))
		return;

	const struct roce_qp *dct = (struct roce_qp *)poller->dev->qps[soft_qp_slot(qpn)];

	plv_prefetch((const void *)&dct->soft.base.pd);
	plv_prefetch(&dct->soft.base.init.dc_key);
	plv_prefetch(&dct->soft.admits);
	plv_prefetch(&dct->soft.uses_throttles);
	plv_prefetch(&dct->pkey);
}

static void
serve_bundle(struct roce_qp *session, const struct roce_frame *bundle, uint16_t pkey, uint64_t key)
{
	const uint8_t *at = bundle->payload, *const end = at + bundle->length;
	struct roce_frame frame;
	uint32_t payload = 0;

	while (at != end) {
		if (unlikely(!take_bundled(&at, end, &frame, &key))) {
			roce_qp_drop(session, ROCE_MALFORMED);
			break;
		}
		if (likely(end - at >= ROCE_BTH))
			prefetch_dct(session, (const struct roce_bth *)at);
		payload += frame.length;
		if (!serve_request(session, &frame, pkey, key))
			break;
	}
	soft_count(soft_poller_of(&session->soft), SOFT_RX_BYTES, payload);
}

void
dct_serve_shared(struct roce_qp *session, struct roce_frame *frame, uint64_t key)
{
	const uint16_t pkey = be16toh(frame->bth->pkey);

	dc_of(session)->visits = true;
	if (frame->bth->opcode == ROCE_BUNDLE)
		serve_bundle(session, frame, pkey, key);
	else
		serve_request(session, frame, pkey, key);
	soft_session_go_home(&session->soft, &dc_poller_of(session)->holder->soft);
}
