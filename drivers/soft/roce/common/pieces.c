/* SPDX-License-Identifier: BSD-3-Clause */
/* Nothing here is sent again: a packet that lacks a piece is lost, and RC repeats all of it. */
#include "soft/roce/common/pieces.h"

#define PIECE_OVERHEAD ((uint32_t)(ROCE_BTH + sizeof(struct roce_piece) + ROCE_ICRC))
static_assert((ROCE_MIN_LIMIT - PIECE_OVERHEAD) * ROCE_MAX_PIECES >= ROCE_MAX_PACKET,
	      "any packet passes any path");

#define ASSEMBLY_BITS 8
#define ASSEMBLIES (1u << ASSEMBLY_BITS)
#define ASSEMBLIES_PER_QP 8u

/* A packet of which some pieces have come. They leave together, so it waits only a moment. */
struct assembly {
	const struct roce_qp *qp; /* or NULL */
	uint32_t serial;
	uint16_t total, piece;
	uint32_t missing; /* bit n: piece n */
};

struct roce_assemblies {
	struct assembly heads[ASSEMBLIES];
	uint8_t bytes[ASSEMBLIES][ROCE_MAX_PACKET];
};

void
roce_begin_whole(const struct roce_qp *qp, struct roce_whole *whole, uint8_t opcode, uint32_t psn,
		 uint32_t length)
{
	whole->packet = (struct roce_packet){ .data = whole->bytes,
					      .length = roce_packet_size(opcode, length) };
	roce_put_bth(qp, &whole->packet, opcode, psn, -length & 3);
}

bool
roce_commit_pieces(struct roce_qp *qp, const struct roce_whole *whole, uint32_t length,
		   uint32_t limit)
{
	const uint32_t total = whole->packet.length - ROCE_ICRC;
	const uint32_t count = roce_packets_of(total, limit - PIECE_OVERHEAD);
	const uint32_t size = RTE_ALIGN_CEIL((total + count - 1) / count, 4);
	/* Each copy has its own, as a READ that is repeated may find other data. */
	const uint32_t serial = qp->pmtu.packets_cut++ & PLV_PSN_MASK;
	/* A QP that has failed repeats its NAK only for these. */
	const uint32_t ack_req = be32toh(whole->packet.bth->psn) & ROCE_BTH_ACK_REQ;
	struct roce_packet packet;

	for (uint32_t index = 0, offset = 0; offset < total; index++, offset += size) {
		if (!roce_begin_sized(qp, &packet, ROCE_PIECE, serial | ack_req,
				      PIECE_OVERHEAD - ROCE_ICRC, size))
			return false;

		struct roce_piece *header = roce_next_header(packet.bth);
		const uint32_t used = RTE_MIN(size, total - offset);

		*header = (struct roce_piece){ ROCE_FIT_VERSION, index, htobe16(total) };
		memset(mempcpy(header + 1, whole->bytes + offset, used), 0, size - used);
		roce_commit(qp, &packet, offset + used == total ? length : 0);
	}
	roce_count(qp, ROCE_PACKETS_CUT);
	return true;
}

struct roce_assemblies *
roce_assemblies_new(void)
{
	/* The bytes are not zeroed: on most paths their pages are never touched. */
	struct roce_assemblies *assemblies = malloc(sizeof(*assemblies));

	if (assemblies)
		memset(assemblies->heads, 0, sizeof(assemblies->heads));
	return assemblies;
}

static uint32_t
slot_of(const struct roce_qp *qp, uint32_t serial)
{
	const uint32_t first = qp->soft.base.num * 0x9e3779b1u >> (32 - ASSEMBLY_BITS);

	return (first + serial % ASSEMBLIES_PER_QP) % ASSEMBLIES;
}

/* Only RC's packets with data are ever cut, and they are for the QP that their pieces were. */
static bool
may_be_cut(const struct roce_qp *qp, const struct roce_bth *bth)
{
	return (bth->opcode & ROCE_SERVICE_MASK) == ROCE_RC &&
	       roce_formats[bth->opcode].traits & ROCE_HAS_DATA &&
	       roce_bth_qpn(bth) == qp->soft.base.num;
}

bool
roce_assemble(struct roce_qp *qp, struct roce_frame *frame)
{
	struct roce_assemblies *assemblies = roce_poller_of(qp)->assemblies;
	const struct roce_piece *header = roce_next_header(frame->bth);

	if (qp->extension || !frame->length || frame->length % 4) {
		roce_qp_drop(qp, ROCE_MALFORMED);
		return false;
	}

	const uint32_t size = frame->length, total = be16toh(header->total);
	const uint32_t count = roce_packets_of(total, size), offset = header->index * size;
	const uint32_t serial = frame->psn;
	struct assembly *head = &assemblies->heads[slot_of(qp, serial)];
	uint8_t *bytes = assemblies->bytes[head - assemblies->heads];

	if (header->version != ROCE_FIT_VERSION || total < ROCE_BTH || total % 4 ||
	    total > ROCE_MAX_PACKET - ROCE_ICRC || count > ROCE_MAX_PIECES || offset >= total) {
		roce_qp_drop(qp, ROCE_MALFORMED);
		return false;
	}
	if (head->qp != qp || head->serial != serial || head->total != total || head->piece != size)
		*head = (struct assembly){ qp, serial, total, size,
					   UINT32_MAX >> (ROCE_MAX_PIECES - count) };
	memcpy(bytes + offset, frame->payload, RTE_MIN(size, total - offset));
	head->missing &= ~(1u << header->index);
	if (head->missing)
		return false;
	head->qp = NULL;
	if (may_be_cut(qp, (struct roce_bth *)bytes) &&
	    roce_frame_parse((struct roce_bth *)bytes, total + ROCE_ICRC, roce_formats[*bytes],
			     frame))
		return true;
	roce_qp_drop(qp, ROCE_MALFORMED);
	return false;
}

void
roce_assemblies_forget(struct roce_qp *qp)
{
	for (uint32_t serial = 0; serial < ASSEMBLIES_PER_QP; serial++) {
		struct assembly *head = &roce_poller_of(qp)->assemblies->heads[slot_of(qp, serial)];

		if (head->qp == qp)
			head->qp = NULL;
	}
}
