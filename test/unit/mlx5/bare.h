/* SPDX-License-Identifier: BSD-3-Clause */
/* The ConnectX data path on plain memory, with no adapter: the test reads WQEs and writes CQEs. */
#ifndef PLV_TEST_MLX5_BARE_H
#define PLV_TEST_MLX5_BARE_H

#include "mlx5/queues/queues.h"

#define BARE_BLUEFLAME_HALF 256
#define BARE_JUNK 0xa5

/* Sizes in entries and in segments. With `srq_size` the QP has an SRQ, of WQEs of that size. */
struct bare_shape {
	uint32_t type, flags, number;
	uint32_t sq_blocks, rq_size, srq_size, segments, log_cq_size;
	uint32_t max_send_wr, max_recv_wr, max_sge, max_inline;
};

struct bare {
	struct plv_device dev;
	struct plv_row row;
	struct plv_poller poller;
	struct plv_pd pd;
	struct cx_route route;
	struct cx_doorbell doorbell;
	struct cx_cq cq;
	struct cx_srq srq;
	struct cx_qp qp;
	struct cx_queue_record record, srq_record;
	struct cx_cq_record cq_record;
	uint32_t written; /* CQEs */
	_Alignas(CX_BLOCK_SIZE) uint8_t blueflame[2 * BARE_BLUEFLAME_HALF];
};

/* Its QP is ready to send, and its rings hold BARE_JUNK. */
struct bare *bare_new(const struct bare_shape *shape);
void bare_free(struct bare *bare);

/* As an adapter does, with the owner bit of that lap. */
void bare_write_cqe(struct cx_cqe *ring, uint32_t log_size, uint32_t index, struct cx_cqe cqe);
void bare_complete(struct bare *bare, struct cx_cqe cqe);

static inline struct cx_cqe
bare_cqe(enum cx_cqe_kind kind, uint32_t qpn, uint32_t index)
{
	return (struct cx_cqe){ .opcode_qpn = rte_cpu_to_be_32(qpn),
				.index = rte_cpu_to_be_16((uint16_t)index),
				.kind_owner = (uint8_t)(kind << CX_CQE_KIND_SHIFT) };
}

#endif
