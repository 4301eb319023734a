/* SPDX-License-Identifier: BSD-3-Clause */
/* A packet that has its PSN cannot become shorter. If the path has, it travels in pieces. */
#ifndef PLV_ROCE_PIECES_H
#define PLV_ROCE_PIECES_H

#include "soft/roce/common/path.h"

/* A packet that is built whole, to be cut. */
struct roce_whole {
	struct roce_packet packet;
	uint8_t bytes[ROCE_MAX_PACKET];
};

/* As roce_begin(), but in whole->packet. */
void roce_begin_whole(const struct roce_qp *qp, struct roce_whole *whole, uint8_t opcode,
		      uint32_t psn, uint32_t length);
/* Send it in packets of `limit` bytes at most. False if the link cannot take them all now. */
bool roce_commit_pieces(struct roce_qp *qp, const struct roce_whole *whole, uint32_t length,
			uint32_t limit);

/* A poller's `assemblies`. Released by free(). */
struct roce_assemblies *roce_assemblies_new(void);
/* Take a piece from the QP's peer. If true, *frame is now the packet that it completed. */
bool roce_assemble(struct roce_qp *qp, struct roce_frame *frame);
void roce_assemblies_forget(struct roce_qp *qp);

#endif
