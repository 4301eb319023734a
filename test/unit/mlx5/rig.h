/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The least of a host and a driver for the ConnectX model, on one thread, so that a test can hand
 * it what no real driver would. A test's state says whether writes to BAR0 trap.
 */
#ifndef PLV_TEST_MLX5_RIG_H
#define PLV_TEST_MLX5_RIG_H

#include "support/test.h"

#include "emu/config.h"
#include "mlx5/hw/capabilities.h"
#include "mlx5/hw/commands.h"
#include "mlx5/hw/completions.h"
#include "mlx5/hw/contexts.h"
#include "mlx5/hw/descriptors.h"
#include "mlx5/hw/doorbells.h"
#include "mlx5/hw/port.h"
#include "mlx5/hw/registers.h"

#define RIG_LOG_DEPTH 4 /* of every ring but the EQ */
#define RIG_DEPTH (1u << RIG_LOG_DEPTH)
#define RIG_RECEIVE_SIZE 64u
#define RIG_QKEY 0x1234u
#define RIG_DC_KEY UINT64_C(0x1122334455667788)
#define RIG_USER_INDEX 0xabcdefu

struct command {
	uint8_t in[CX_SHORT_SIZE + CX_CAPS_SIZE];
	uint8_t out[CX_LONG_SIZE];
	uint32_t in_length, out_length;
};

struct rig {
	struct emu_host host;
	struct emu *emu;
	struct plv_device *soft;
	uint8_t *memory;
	size_t used;
	unsigned int interrupts;
	uint64_t expected_faults;
	char last_line[512];
	struct cx_slot *slot;
	uint8_t *mailboxes; /* the input's chain comes first */
	struct cx_eqe *events;
	uint32_t events_taken;
	uint32_t uar, eq, pd;
	uint32_t key; /* all of the bus, with every right */
};

struct rig_cq {
	uint32_t number, ci;
	struct cx_cqe *entries;
	struct cx_cq_record *record;
};

/* Also an SRQ, which has only receives, and a DCT, which has only a number and a CQ. */
struct rig_qp {
	uint32_t number;
	enum cx_qp_type type;
	struct rig_cq cq;
	uint8_t *receives, *sends;
	struct cx_queue_record *record;
	uint16_t send_pi, receive_pi;
};

struct wqe {
	union {
		struct cx_control control;
		uint8_t bytes[4 * CX_BLOCK_SIZE];
	};
	uint32_t length;
};

extern bool rig_trapped, rig_untrapped;
#define RIG_TEST_WITH(test, mode)                                                                  \
	{                                                                                          \
		.name = #test " (" #mode ")", .test_func = (test), .initial_state = &rig_##mode    \
	}
#define RIG_TEST(test) RIG_TEST_WITH(test, trapped), RIG_TEST_WITH(test, untrapped)

/* A function as at power-on, with a command queue. `soft` is a device string. */
struct rig *rig_power_on(void **state, const char *soft);
/* The same on shm, after rig_start(). */
struct rig *rig_open(void **state);
/* Fails if there was a fault that the test did not expect. */
void rig_close(struct rig *rig);
void rig_give_pages(struct rig *rig, uint32_t which);
/* Run the function, with RoCE, a GID, a UAR, an EQ, a PD and a key. */
void rig_start(struct rig *rig);
void rig_set_roce(struct rig *rig, bool on);
void rig_settle(struct rig *rig);
/* There has been exactly one more fault, and its message has `text`. */
void rig_expect_fault(struct rig *rig, enum emu_fault kind, const char *text);

void *rig_alloc(struct rig *rig, size_t pages);
uint64_t rig_iova(const struct rig *rig, const void *memory);
void rig_write32(struct rig *rig, uint32_t offset, uint32_t value);
/* Write to the rig's UAR in 64-bit words. */
void rig_write_uar(struct rig *rig, uint32_t offset, const void *bytes, size_t length);

struct command command_of(enum cx_command opcode, uint32_t in_length, uint32_t number);
void command_add_page(struct command *command, uint64_t iova);
/* Fill in the slot and its mailboxes; then ring, and return the enum cx_delivery. */
void rig_load(struct rig *rig, const struct command *command);
int rig_ring(struct rig *rig);
/* Both, for a command that is delivered. Returns its enum cx_status. */
int rig_try(struct rig *rig, struct command *command);
/* It must succeed. Returns the number that it has made. */
uint32_t rig_run(struct rig *rig, struct command *command);
uint32_t rig_run_short(struct rig *rig, enum cx_command opcode, uint32_t number);

/* These describe an object, and leave running the command to the caller. */
struct command rig_describe_cq(struct rig *rig, struct rig_cq *cq);
struct command rig_describe_qp(struct rig *rig, struct rig_qp *qp, enum cx_qp_type type);
struct command rig_describe_key(struct rig *rig, enum cx_key_mode mode);
/* With every field that any transition of any type needs. */
struct command rig_describe_move(struct rig *rig, enum cx_command opcode, const struct rig_qp *qp,
				 uint32_t peer);

struct rig_qp rig_qp(struct rig *rig, enum cx_qp_type type);
struct rig_qp rig_srq(struct rig *rig);
struct rig_qp rig_dct(struct rig *rig, const struct rig_qp *srq);
void rig_connect(struct rig *rig, const struct rig_qp *qp, uint32_t peer);
/* An RC QP that is connected to itself. */
struct rig_qp rig_loop(struct rig *rig);

/* A signalled WQE for the next place in the SQ. */
struct wqe wqe_of(const struct rig_qp *qp, enum cx_opcode opcode);
#define RIG_REGISTRATION                                                                           \
	(CX_CHANGE_FREE | CX_CHANGE_KEY_BYTE | CX_CHANGE_START | CX_CHANGE_LENGTH |                \
	 CX_CHANGE_REMOTE_INVALIDATE)
/* The same of a UMR, up to its table of four segments. With no length it frees the key. */
struct wqe umr_of(const struct rig_qp *qp, uint32_t key, uint8_t flags, uint64_t changes,
		  uint64_t start, uint64_t length);
void wqe_add(struct wqe *wqe, const void *segments, size_t length);
void wqe_add_av(struct rig *rig, struct wqe *wqe, uint32_t qpn, uint64_t key);
void wqe_add_remote(struct wqe *wqe, uint64_t addr, uint32_t key);
struct cx_pointer rig_pointer(struct rig *rig, const void *memory, uint32_t length);
void wqe_add_data(struct rig *rig, struct wqe *wqe, const void *memory, uint32_t length);
/* Put it in the ring and the record; rig_post() also rings. */
void rig_stage(struct rig_qp *qp, const struct wqe *wqe);
void rig_post(struct rig *rig, struct rig_qp *qp, const struct wqe *wqe);
void rig_post_receive(struct rig *rig, struct rig_qp *qp, void *memory, uint32_t length);
/* Of 100 bytes. */
void rig_post_shared(struct rig *rig, struct rig_qp *srq, uint16_t slot, uint16_t next,
		     void *memory);

/* The next entry, which must come, and be of that kind. */
struct cx_cqe rig_poll(struct rig *rig, struct rig_cq *cq, enum cx_cqe_kind kind);
bool rig_cq_is_empty(struct rig *rig, const struct rig_cq *cq);
struct cx_eqe rig_event(struct rig *rig, enum cx_event type);
uint32_t rig_state(struct rig *rig, const struct rig_qp *qp);

#endif
