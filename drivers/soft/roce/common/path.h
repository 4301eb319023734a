/* SPDX-License-Identifier: BSD-3-Clause */
/* A QP's path to its peer, and sending a packet along it. */
#ifndef PLV_ROCE_PATH_H
#define PLV_ROCE_PATH_H

#include "soft/roce/common/transport.h"
#include "verbs/gid_table.h"

void roce_mtu_set(struct roce_qp *qp, uint32_t mtu);
/* For full packets with so much data. */
void roce_size_window(struct roce_qp *qp, uint32_t payload);
void roce_path_set(struct roce_qp *qp, const struct plv_av *av, uint32_t dest_qpn);
/* What we send seems to be lost. From another source port it may go another way. */
void roce_path_move(struct roce_qp *qp);
/* The peer has not answered for `waited`. */
void roce_path_on_silence(struct roce_qp *qp, uint64_t waited);
/* The peer has sent this request again. */
void roce_path_on_duplicate(struct roce_qp *qp, uint32_t psn);
/* List a reliable requester under its peer's address, or with NULL under none. */
void roce_host_set(struct roce_qp *qp, const struct plv_gid *peer);
/* How long to wait before asking the link again for a next hop, after `waited`. */
uint64_t roce_resolve_delay(struct roce_poller *poller, uint64_t waited);
bool roce_begin_failed(struct roce_qp *qp, enum roce_tx status, struct roce_packet *packet);

/* The sgid_index of an answer, which leaves from the address that the packet came to. */
static inline uint8_t
roce_answering_gid(const struct soft_device *dev, const struct roce_packet *packet)
{
	if (likely(!dev->base.host_gids))
		return 0;

	const struct plv_gid local = roce_destination_of(packet);

	return RTE_MAX(plv_gid_find(&dev->base, &local), 0);
}

static __rte_always_inline void
roce_put_bth(const struct roce_qp *qp, const struct roce_packet *packet, uint8_t opcode,
	     uint32_t psn, uint32_t pad)
{
	struct roce_bth *bth = packet->bth;

	/* The payload then overwrites all of its last word but the pad. */
	if (pad)
		memset(packet->data + packet->length - ROCE_ICRC - qp->trailer - 4, 0, 4);
	*bth = (struct roce_bth){ .opcode = opcode,
				  .flags = pad << ROCE_BTH_PAD_SHIFT,
				  .pkey = htobe16(qp->pkey),
				  .qpn = htobe32(qp->path.dest_qpn),
				  .psn = htobe32(psn | qp->bth_reserved) };
}

/*
 * Start a packet of `headers` and `length` bytes, with its BTH and pad. `psn` may include
 * ROCE_BTH_ACK_REQ. False if the link cannot take it now: `transmit` is called when it may.
 */
static inline bool
roce_begin_sized(struct roce_qp *qp, struct roce_packet *packet, uint8_t opcode, uint32_t psn,
		 uint32_t headers, uint32_t length)
{
	struct roce_queue *queue = roce_poller_of(qp)->queue;
	uint32_t pad = -length & 3;

	packet->length = headers + length + pad + qp->trailer + ROCE_ICRC;

	enum roce_tx status = queue->ops->begin(queue, &qp->path, packet);

	if (unlikely(status) && !roce_begin_failed(qp, status, packet))
		return false;
	roce_put_bth(qp, packet, opcode, psn, pad);
	return true;
}

/* The same, for a standard opcode. */
static inline bool
roce_begin(struct roce_qp *qp, struct roce_packet *packet, uint8_t opcode, uint32_t psn,
	   uint32_t length)
{
	return roce_begin_sized(qp, packet, opcode, psn, roce_formats[opcode].size, length);
}

/*
 * Around a packet that must pass although others may be too long. A link joins packets into a
 * batch, and a router on the same host drops that as a whole.
 */
static inline void
roce_flush(const struct roce_qp *qp)
{
	struct roce_queue *queue = roce_poller_of(qp)->queue;

	queue->ops->flush(queue);
}

static inline void
roce_commit_sealed(struct roce_qp *qp, const struct roce_packet *packet, uint32_t length)
{
	struct roce_poller *poller = roce_poller_of(qp);

	poller->queue->ops->commit(poller->queue, &qp->path, packet);
	soft_count(&poller->soft, SOFT_TX_PACKETS, 1);
	soft_count(&poller->soft, SOFT_TX_BYTES, length);
}

static inline void
roce_commit(struct roce_qp *qp, const struct roce_packet *packet, uint32_t length)
{
	if ((qp->trailer && !qp->extension->seal(qp, packet)) ||
	    unlikely(packet->data == roce_poller_of(qp)->scratch))
		return;
	roce_icrc_seal(packet);
	roce_commit_sealed(qp, packet, length);
}

/* For a packet that is a BTH and whole words of `data`, which are still to be copied. */
static inline void
roce_commit_middle(struct roce_qp *qp, const struct roce_packet *packet, const void *data,
		   uint32_t length)
{
	if (unlikely(packet->data == roce_poller_of(qp)->scratch))
		return;
	roce_icrc_fill_and_seal(packet, data);
	roce_commit_sealed(qp, packet, length);
}

#endif
