/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Repeating one packet of a READ's reply, at the responder.
 *
 * A flag that is read before its data must not come out newer than that data. So memory is read in
 * passes, each in the order of the PSNs, and a packet is repeated within a pass only if its bytes
 * have not changed. Otherwise the requester starts another pass, from its oldest request.
 */
#include <isa-l/crc64.h>

#include "soft/roce/rc/rc.h"

#define DIGEST_BITS 15
#define RECENT (2 * ROCE_MAX_CWND) /* in PSNs */

uint64_t *
roce_digests_new(void)
{
	return calloc(1u << DIGEST_BITS, sizeof(uint64_t));
}

void
roce_pass_enter(struct roce_qp *qp, struct roce_reply *reply)
{
	uint32_t *ends = qp->resp.pass_ends;

	reply->must_match = ends[reply->pass] - reply->psn - 1 < RECENT;
	if (!reply->must_match)
		ends[reply->pass] = reply->psn + reply->packets;
	/* The numbers go round. No packet can be on its way in the pass opposite this one. */
	ends[(reply->pass + ROCE_PASSES / 2 - 1) % ROCE_PASSES + 1] = reply->psn - RECENT;
}

bool
roce_pass_accepts(struct roce_qp *qp, uint32_t psn, const uint8_t *bytes, uint32_t length)
{
	const struct roce_reply *reply = &qp->resp.reply;
	const uint32_t qpn = qp->soft.base.num;
	const uint32_t index = (qpn * 0x9e3779b1u >> (32 - DIGEST_BITS)) + psn;
	uint64_t *kept = &roce_poller_of(qp)->digests[index % (1u << DIGEST_BITS)];
	const uint64_t seed = (uint64_t)reply->pass << 56 | (uint64_t)qpn << 32 | psn;
	/* A CRC's seed is mixed with the first bytes, so a change of both could cancel out. */
	const uint64_t digest = crc64_ecma_refl(0, bytes, length) + seed * 0x9e3779b97f4a7c15u;

	if (reply->must_match)
		return *kept == digest;
	*kept = digest;
	return true;
}
