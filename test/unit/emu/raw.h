/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The least of a host and a driver, on one thread, so that a test can hand the
 * model what no real driver would. A test's state says whether doorbells trap.
 */
#ifndef PLV_TEST_EMU_RAW_H
#define PLV_TEST_EMU_RAW_H

#include "support/test.h"

#include "emu/config.h"
#include "emu/erdma/model.h"
#include "erdma/hw.h"

#define RAW_PAGES 2048
#define RAW_DEPTH 64 /* of every ring but the EQs */
#define RAW_LOG_DEPTH 6
#define RAW_EQ_DEPTH 4
#define RAW_PD 7
#define RAW_ALL_RIGHTS 0x1fu
#define RAW_START UINT64_C(0x7000000000) /* where every region starts */

struct raw_ring {
	void *entries;
	uint64_t *record;
	uint32_t index; /* the PI or the CI, whichever the driver keeps */
	uint32_t doorbell;
};

struct raw {
	struct emu_host host;
	struct emu *emu;
	struct plv_device *soft;
	bool roce;
	bool never_arms; /* the command CQ */
	uint8_t *memory;
	size_t used_pages;
	bool unmapped[RAW_PAGES];
	unsigned int maps; /* calls of map() */
	unsigned int interrupts[ERDMA_MAX_VECTORS];
	unsigned int logged;
	uint64_t expected_faults;
	struct raw_ring commands, answers, aeq, ceq;
	uint64_t result[2]; /* of the last command */
	uint64_t page_set;  /* ALLOC_DB's result for the queues made next, or 0 */
};

struct raw_qp {
	uint32_t num; /* its CQ's too */
	struct raw_ring sq, rq, cq;
	uint8_t arms;
};

struct raw_completion {
	uint32_t status, opcode, queue, index, length;
	struct erdma_cqe raw;
};

extern bool raw_trapped, raw_untrapped;
#define RAW_TEST_WITH(test, mode)                                                                  \
	{                                                                                          \
		.name = #test " (" #mode ")", .test_func = (test), .initial_state = &raw_##mode    \
	}
#define RAW_TEST(test) RAW_TEST_WITH(test, trapped), RAW_TEST_WITH(test, untrapped)

/* An initialised adapter with completion EQ 1. `options` follow "emu," in a device string. */
struct raw *raw_open(void **state, const char *options);
/* Reset and initialise it again. raw_alloc() then hands out the same pages as before. */
void raw_restart(struct raw *raw);
/* Fails the test if there has been a fault that raw_expect_fault() did not take. */
void raw_close(struct raw *raw);
void raw_expect_fault(struct raw *raw, enum emu_fault kind, const char *text);

void *raw_alloc(struct raw *raw, size_t pages);
uint64_t raw_iova(const struct raw *raw, const void *memory);
void raw_unmap(struct raw *raw, const void *page);
void raw_write(struct raw *raw, uint32_t offset, uint64_t value, unsigned int size);
void raw_ring(struct raw *raw, struct raw_ring *ring, uint64_t value);
/* Run the model until it has nothing to do. */
void raw_settle(struct raw *raw);

/* These return the command's status. */
int raw_command(struct raw *raw, enum erdma_command code, union erdma_cmd cmd);
int raw_word_command(struct raw *raw, enum erdma_command code, uint32_t value);
int raw_set_state(struct raw *raw, const struct raw_qp *qp, uint32_t state);
int raw_reflush(struct raw *raw, const struct raw_qp *qp);

/* REG_MR for whole 4 KiB pages: inline at level 0, else in the table `pages`. */
union erdma_cmd raw_region(struct raw *raw, uint32_t key, uint32_t level, const uint64_t *pages,
			   uint32_t count);
/* Register one new page. */
uint8_t *raw_register_page(struct raw *raw, uint32_t key);

void raw_create_qp(struct raw *raw, struct raw_qp *qp, uint32_t num, enum erdma_qp_type type);
union erdma_cmd raw_iwarp_connection(const struct raw *raw, const struct raw_qp *qp,
				     const struct raw_qp *peer);
void raw_connect(struct raw *raw, const struct raw_qp *qp, const struct raw_qp *peer);
/* QPs 2 and 3, connected. */
void raw_pair(struct raw *raw, struct raw_qp *a, struct raw_qp *b);
struct erdma_av raw_own_av(const struct raw *raw);

/* Queue a WQE of `size` bytes, adding its size, QPN and index to the header. */
void raw_queue(struct raw_qp *qp, const void *wqe, size_t size);
void raw_ring_sq(struct raw *raw, struct raw_qp *qp);
/* These queue a signalled request and ring. A write takes its bytes from RAW_START. */
void raw_post_write(struct raw *raw, struct raw_qp *qp, uint32_t lkey, uint32_t rkey, uint64_t to,
		    uint32_t length);
void raw_post_send(struct raw *raw, struct raw_qp *qp, uint64_t flags);
void raw_post_recv(struct raw *raw, struct raw_qp *qp, uint32_t key, uint32_t length);
void raw_arm(struct raw *raw, struct raw_qp *qp, uint64_t flags);

/* Wait for the next CQE, which must have this status. */
struct raw_completion raw_expect(struct raw *raw, struct raw_qp *qp, enum erdma_status status);
void raw_expect_nothing(struct raw *raw, struct raw_qp *qp);
bool raw_has_completion(const struct raw_qp *qp);
/* The next entry of an EQ, or NULL. */
const struct erdma_eqe *raw_next_event(struct raw *raw, struct raw_ring *eq);
void raw_expect_event(struct raw *raw, enum erdma_event_type type, uint32_t number);

#endif
