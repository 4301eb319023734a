/* SPDX-License-Identifier: BSD-3-Clause */
/* The requests in a bundle, for bundle.c and for an extension that has bundles of its own. */
#ifndef PLV_ROCE_BUNDLE_H
#define PLV_ROCE_BUNDLE_H

#include "soft/roce/common/segment.h"
#include "soft/roce/rc/rc.h"

/* See roce_pause_bundles(). */
static inline bool
roce_bundles_are_paused(const struct roce_qp *qp)
{
	return qp->req.next - qp->req.bundling.paused_at < qp->req.bundling.pause;
}

/* For the requests of a bundle: it is no longer than a full packet of the QP. */
static inline uint32_t
roce_bundle_room(const struct roce_qp *qp)
{
	const uint32_t link =
		RTE_MIN(roce_link_room(qp) - qp->trailer, (uint32_t)qp->peer.max_packet);
	const uint32_t limit = RTE_MIN(link, (uint32_t)qp->pmtu.limit);

	return RTE_MIN(qp->mtu + ROCE_BTH + ROCE_ICRC, RTE_MAX(limit, (uint32_t)ROCE_MIN_LIMIT)) -
	       ROCE_BTH - ROCE_ICRC;
}

struct roce_bundled {
	struct soft_wqe *wqe;
	const void *data;
	uint16_t size;
	uint8_t opcode;
};

static inline struct roce_bundled
roce_bundled_of(struct soft_wqe *wqe, const void *data)
{
	const uint8_t opcode = data_opcode(wqe, true, true);

	return (struct roce_bundled){ wqe, data, roce_packet_size(opcode, wqe->length) - ROCE_ICRC,
				      opcode };
}

/* Returns where the next goes. */
static inline uint8_t *
roce_bundle_put(uint8_t *at, struct roce_bundled request, uint32_t qpn, uint32_t psn)
{
	const uint32_t length = request.wqe->length;
	struct roce_bth *bth = (struct roce_bth *)at;

	/* All of the last word but the pad is then overwritten. */
	memset(at + request.size - 4, 0, 4);
	bth->opcode = request.opcode;
	bth->flags = (-length & 3) << ROCE_BTH_PAD_SHIFT;
	bth->pkey = htobe16(request.size);
	bth->qpn = htobe32(qpn);
	bth->psn = htobe32(psn);
	soft_copy(put_request(request.wqe, request.opcode, bth), request.data, length);
	return at + request.size;
}

/* Describe the request at `at`, which has `left` bytes to lie in. False if it is malformed. */
static inline bool
roce_bundle_parse(const uint8_t *at, uint32_t left, struct roce_frame *frame)
{
	const uint8_t whole = ROCE_FIRST | ROCE_LAST;
	const struct roce_bth *bth = (const struct roce_bth *)at;

	if (left < ROCE_BTH)
		return false;

	const struct roce_format format = roce_formats[bth->opcode];
	const uint32_t size = be16toh(bth->pkey);

	/* What follows it, at worst the bundle's ICRC, stands in for its own. */
	return (bth->opcode & ROCE_SERVICE_MASK) == ROCE_RC && (format.traits & whole) == whole &&
	       size <= left && !(size % 4) &&
	       roce_frame_parse(bth, size + ROCE_ICRC, format, frame);
}

#endif
