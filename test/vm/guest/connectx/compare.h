/* SPDX-License-Identifier: BSD-3-Clause */
/* A QP of rdma-core's and one of ours, given the same work. No adapter runs either. */
#ifndef VM_CONNECTX_COMPARE_H
#define VM_CONNECTX_COMPARE_H

#include "provider.h"
#include "test/unit/mlx5/bare.h"

#define MAX_LIST 6
#define MAX_PIECES 7
#define MAX_INLINE 428u

struct twins {
	struct bare *ours;
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct mlx5dv_qp rings;
	struct mlx5dv_cq cq_ring;
	struct mlx5dv_srq srq_ring;
	uint32_t receives;	/* posted */
	uint32_t next_slots[2]; /* of each SRQ's list: theirs, and ours */
};

/* Where the two are meant to differ. main() has the reasons. */
enum difference {
	INLINE_PADDING,
	REGISTRATION,
	EMPTY_SHARED_PIECE,
	SEND_WITH_IMM_FLAG,
	REGISTRATION_OPCODE,
	ABORTED_STATUS,
	SENDER_OF_CONNECTED,
	ROCE_SL,
	DIFFERENCES
};

extern unsigned int differences[DIFFERENCES];

/* compare.c */
uint64_t draw(void);

static inline uint32_t
below(uint32_t limit)
{
	return (uint32_t)(draw() % limit);
}

/* Count it in the report, under that name. */
void tally(const char *what);
void must_equal(const void *ours, const void *theirs, size_t length, const char *what);
/* An entry whose other bytes are random. Now and then it is an error of kind `error`. */
struct cx_cqe draw_cqe(const struct twins *twins, enum cx_cqe_kind kind, enum cx_cqe_kind error,
		       uint32_t opcode);
/* Give it to both, with each one's index. */
void complete_both(struct twins *twins, struct cx_cqe cqe, uint32_t their_index,
		   uint32_t our_index);
void compare_completions(struct twins *twins, int count);

/* compare_sends.c and compare_receives.c: post a list, compare the WQEs, and complete it. */
void prepare_sends(void);
void compare_sends(struct twins *twins);
void compare_receives(struct twins *twins);

#endif
