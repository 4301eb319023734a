/* SPDX-License-Identifier: BSD-3-Clause */
/* The state of the virtual function (VF), and what its files share. */
#ifndef PLV_EMU_MLX5_INTERNAL_H
#define PLV_EMU_MLX5_INTERNAL_H

#include <sys/queue.h>

#include "emu/common/core.h"
#include "mlx5/hw/commands.h"
#include "mlx5/hw/completions.h"
#include "mlx5/hw/contexts.h"
#include "mlx5/hw/descriptors.h"
#include "mlx5/hw/doorbells.h"
#include "mlx5/hw/port.h"

#define VF_BAR_SIZE (4u << 20)
#define VF_LOG_SLOTS 5 /* of the command queue */
#define VF_LOG_QPS 16
#define VF_LOG_OBJECTS 16 /* PDs, CQs, SRQs and most other kinds */
#define VF_LOG_KEYS 18
#define VF_LOG_EQS 6
#define VF_LOG_USERS 12
#define VF_LOG_QUEUE_DEPTH 15 /* indices have 16 bits */
#define VF_LOG_CQ_DEPTH 22    /* and of an EQ */
#define VF_LOG_KEY_TABLE 24   /* segments */
#define VF_LOG_MESSAGE 30
#define VF_LOG_READS 4
#define VF_LOG_STREAMS 5 /* that run at once, and that may have failed */
#define VF_LOG_BF_SIZE 9
#define VF_LOG_RQT_SIZE 8
#define VF_LOG_FLOW_TABLE_SIZE 20
#define VF_MAX_INDIRECTION 4
#define VF_MAX_SGE 32
#define VF_MAX_WQE_SIZE 1024
#define VF_GIDS 32
#define VF_BOOT_PAGES 4
#define VF_INIT_PAGES 8
#define VF_LATE_PAGES 3 /* that the first QP waits for */
#define VF_START_PAGES (VF_BOOT_PAGES + VF_INIT_PAGES)

/* An object uses only objects of later kinds. */
enum vf_kind {
	VF_FLOW_ENTRY,
	VF_FLOW_GROUP,
	VF_FLOW_TABLE,
	VF_TIR,
	VF_RQT,
	VF_RQ,
	VF_SQ,
	VF_TIS,
	VF_QP,
	VF_DCT,
	VF_SRQ,
	VF_MKEY,
	VF_CQ,
	VF_EQ,
	VF_PD,
	VF_UAR,
	VF_TRANSPORT_DOMAIN,
	VF_Q_COUNTER,
	VF_USER,
	VF_KINDS
};

#define VF_MAX_USES 5

/* The first member of whatever a command creates. */
struct vf_object {
	struct vf *vf;
	enum vf_kind kind;
	uint32_t number;
	uint32_t users;
	struct vf_object *uses[VF_MAX_USES];
	void (*release)(struct vf_object *object); /* also of one that was only half made */
	LIST_ENTRY(vf_object) link;
};

#define VF_FOREACH(object, vf, kind) LIST_FOREACH(object, &(vf)->objects[kind].list, link)

struct vf_pd {
	struct vf_object object;
	struct plv_pd *soft;
};

#define VF_BF_HALF (1u << (VF_LOG_BF_SIZE - 1))

/* A WQE on its way through half of a BlueFlame register. */
struct vf_blueflame {
	uint32_t length;
	uint8_t bytes[VF_BF_HALF];
};

struct vf_uar {
	struct vf_object object;
	struct vf_blueflame blueflame[2 * CX_SEND_REGISTERS];
};

struct vf_eq {
	struct vf_object object;
	struct emu_ring ring;
	uint32_t uar;
	uint64_t events;
	uint32_t vector;
	uint32_t pi, ci;
	bool armed;
};

struct vf_cq {
	struct vf_object object;
	struct emu_ring ring, record;
	struct vf_eq *eq;
	uint32_t uar;
	uint32_t pi;
	uint32_t solicited_pi; /* after the last solicited or failed completion */
	uint32_t firings;
	bool armed, solicited_only;
	bool ignores_overrun;
	bool failed;
};

/* An RQ or an SRQ. Receives up to `head` are with the software device. */
struct vf_receives {
	struct emu_ring ring, record;
	uint16_t head, done;
	uint16_t slot; /* of the WQE at the head */
};

struct vf_srq {
	struct vf_object object;
	struct vf_receives receives;
	struct plv_srq *soft;
	uint8_t context[CX_WQC_SIZE];
};

/* An address handle, shared by requests that follow each other to one place. */
struct vf_path {
	struct plv_av av;
	struct plv_ah *soft;
	uint32_t users;
};

/* A send WQE that has been read. */
struct vf_request {
	struct vf_path *path;
	uint32_t length;
	uint16_t stream;
	uint8_t opcode, blocks;
	uint8_t syndrome, vendor_syndrome;
	bool signaled, finished;
};

/* A queue of the software QP. A DCI's streams share theirs modulo the number of lanes. */
struct vf_lane {
	uint16_t stream; /* of all that is in flight */
	uint16_t in_flight;
	bool failed;
};

/* In ring order: done <= head <= pi. */
struct vf_sends {
	struct emu_ring ring, record;
	struct vf_request *requests; /* by the slot of their first block */
	struct vf_path *last_path;
	uint16_t pi, head, done;
	uint16_t lane_depth;
	bool failing; /* the last request fails the QP, once its turn has come */
	uint32_t lane_count;
	struct vf_lane lanes[1u << VF_LOG_STREAMS];
	bool has_streams;
	uint32_t failed_count, failed_limit;
	uint16_t failed_streams[1u << VF_LOG_STREAMS];
};

/* A QP, a DCT, or an Ethernet SQ. A queue that it lacks has a depth of 0. */
struct vf_qp {
	struct vf_object object;
	enum cx_qp_type type;
	enum cx_qp_state state;
	struct plv_qp *soft; /* none for UMRs and for Ethernet */
	struct vf_pd *pd;
	uint32_t uar;
	struct vf_cq *send_cq, *receive_cq;
	struct vf_srq *srq;
	uint32_t user_index;
	struct vf_sends sends;
	struct vf_receives receives;
	uint8_t context[CX_QPC_SIZE];
};

enum vf_phase {
	VF_RUNNING = 1 << 0,
	VF_ENABLED = 1 << 1, /* before INIT_HCA, or after TEARDOWN_HCA */
	VF_DISABLED = 1 << 2,
};

struct vf_port {
	bool roce;
	uint16_t mtu;
	uint8_t wanted_state;
	struct plv_gid gids[VF_GIDS];
	uint8_t description[CX_NODE_DESCRIPTION_SIZE];
};

/* What a reset clears, beside the objects. */
struct vf_session {
	enum vf_phase phase;
	uint32_t issi;
	bool host_order_atomics, chosen_source_ports;
	uint32_t page_count;
	uint64_t pages[VF_START_PAGES + VF_LATE_PAGES];
	uint32_t waiting_slots; /* their commands need the pages that have been asked for */
	struct vf_port port;
};

struct vf {
	struct emu emu;
	struct vf_session now;
	struct {
		struct vf_object **by_number;
		LIST_HEAD(, vf_object) list;
		uint32_t last;
	} objects[VF_KINDS];
	struct plv_cq *soft_cq;
	struct plv_port_info soft_port;
	const char *command; /* that is running */
	uint8_t *scratch;    /* for its input and output */
	size_t scratch_size;
};

static inline bool
vf_qp_is_datagram(const struct vf_qp *qp)
{
	return qp->type == CX_QP_UD || qp->type == CX_QP_GSI;
}

static inline bool
vf_qp_is_connected(const struct vf_qp *qp)
{
	return qp->type == CX_QP_RC || qp->type == CX_QP_UC;
}

static inline uint32_t
vf_load_be32(const void *word)
{
	return rte_be_to_cpu_32(plv_load_acquire((const _Atomic uint32_t *)word));
}

/* A command as its handler sees it. Its lengths and reserved bits have been checked. */
struct vf_call {
	struct vf *vf;
	const uint8_t *in;
	const uint8_t *context; /* in `in` */
	const uint8_t *tail;
	size_t tail_length;
	uint8_t *out; /* zeroed */
	size_t out_length;
	uint32_t modifier;
	void *object; /* that it makes or names */
};

/* Returns an enum cx_status. */
typedef int vf_handler(const struct vf_call *call);

/* A table of these ends with one that has no name. */
struct vf_command {
	enum cx_command opcode;
	const char *name;
	vf_handler *handler; /* NULL if there is nothing more to do */
	unsigned int phases; /* enum vf_phase; 0 means VF_RUNNING */
	uint32_t last_modifier;
	uint32_t in_size, out_size; /* 0 means CX_SHORT_SIZE; the output may be longer */
	bool has_tail;
	enum vf_kind kind;
	size_t makes;	/* the size of an object, whose number is returned */
	uint32_t names; /* or the field with the number of one */
	/* All other bits are reserved. */
	const uint32_t *fields;
	uint32_t context; /* its first bit */
	const uint32_t *context_fields;
};

#define VF_FIELDS(...) ((const uint32_t[]){ __VA_ARGS__, 0 })
#define VF_COMMAND(id, function, ...)                                                              \
	{                                                                                          \
		.opcode = CX_CMD_##id, .name = #id, .handler = function, __VA_ARGS__               \
	}
#define VF_MAKES(its_kind, type) .kind = (its_kind), .makes = sizeof(struct type)
#define VF_NAMES(its_kind) .kind = (its_kind), .names = CX_NUMBER

extern const struct vf_command vf_hca_commands[], vf_capability_commands[], vf_port_commands[],
	vf_cq_commands[], vf_mkey_commands[], vf_srq_commands[], vf_qp_commands[],
	vf_state_commands[], vf_ethernet_commands[], vf_steering_commands[];

/* fault.c */

/* Report a fault of the running command, and yield `status`. */
#define vf_refuse(vf, status, format, ...)                                                         \
	(emu_report_fault(&(vf)->emu, EMU_FAULT_COMMAND, "%s: " format, (vf)->command,             \
			  ##__VA_ARGS__),                                                          \
	 status)
#define vf_bad_parameter(vf, ...) vf_refuse(vf, CX_BAD_PARAMETER, __VA_ARGS__)
/* The status for what the software device has returned. Running out of room is no fault. */
int vf_status_of(struct vf *vf, int err);
/* A status cannot say that the process has run out, so the log does. */
int vf_out_of_memory(void);
/* Clear `fields` of a context that starts at bit `first`. */
void vf_clear_fields(uint8_t *bytes, uint32_t first, const uint32_t *fields);
/* Refuse the first bit that is set. */
int vf_check_zero(struct vf *vf, const uint8_t *bytes, size_t length, const char *what);

/* object.c */

int vf_objects_init(struct vf *vf);
void vf_objects_fini(struct vf *vf);
/* Returns a status. */
int vf_create(struct vf *vf, enum vf_kind kind, size_t size, struct vf_object **made);
/* Take the number that the software device has chosen. */
int vf_renumber(struct vf_object *object, uint32_t number);
void vf_free(struct vf_object *object);
void vf_free_all(struct vf *vf);
void *vf_find(const struct vf *vf, enum vf_kind kind, uint32_t number);
/* vf_find() for a command, where NULL is a fault. */
void *vf_need(struct vf *vf, enum vf_kind kind, uint32_t number);
/* vf_need(), and keep that object for as long as `user` lives. */
void *vf_use(struct vf_object *user, enum vf_kind kind, uint32_t number);
/* Check a queue's UAR, and return its number or 0. rdma-core may free it before the queue. */
uint32_t vf_need_uar(struct vf *vf, uint32_t number);
void vf_drop_uses(struct vf_object *user);
vf_handler vf_destroy;

/* ring.c */

/* Where a command puts a buffer: see mlx5/hw/contexts.h. */
struct vf_place {
	uint32_t log_page, page_offset;
	uint64_t skip; /* bytes of the buffer that come before the ring */
};

/* Give a ring the pages in the command's tail. The caller frees ring->list, also on failure. */
int vf_ring_place(const struct vf_call *call, struct emu_ring *ring, struct vf_place place);
int vf_record_place(struct vf *vf, struct emu_ring *record, uint64_t iova, const char *name,
		    uint32_t number);
/* For an SRQ, an Ethernet SQ or an Ethernet RQ. */
#define VF_WORK_QUEUE_FIELDS                                                                       \
	CX_WQC_PD, CX_WQC_PAGE_OFFSET, CX_WQC_RECORD, CX_WQC_LOG_STRIDE, CX_WQC_LOG_PAGE,          \
		CX_WQC_LOG_DEPTH
int vf_work_queue_place(const struct vf_call *call, struct emu_ring *ring, struct emu_ring *record,
			const char *name);

/* events.c */

/* The EQ that takes a type of event, if any. */
struct vf_eq *vf_eq_for(const struct vf *vf, enum cx_event type);
void vf_eq_push(struct vf_eq *eq, const struct cx_eqe *entry);
void vf_eq_rung(struct vf_eq *eq, uint32_t ci, bool arm);
void vf_event(const struct vf_object *object, enum cx_event type);
void vf_cq_arm(struct vf_cq *cq, uint32_t value);
/* `entry` is complete but for its owner bit. */
void vf_cq_push(struct vf_cq *cq, const struct cx_cqe *entry);

/* report.c */

/* The syndrome of a software completion that has failed. */
uint8_t vf_syndrome_of(const struct plv_wc *wc);
void vf_report_send(struct vf_qp *qp, uint16_t index, const struct vf_request *request);
void vf_report_receive(struct vf_qp *qp, const struct plv_wc *wc);

/* halt.c */

/* Enter the error state, in which all work is flushed. */
void vf_qp_fail(struct vf_qp *qp);
/* Fail after a fault that no completion can tell of, and raise an event. */
void vf_qp_break(struct vf_qp *qp);

/* port.c */

void vf_port_reset(struct vf *vf);
bool vf_gid_is_set(const struct vf *vf, uint32_t index);
/* The software device has one address, which stands for all of the port's. */
struct plv_gid vf_destination(const struct vf *vf, const uint8_t *gid);

/* mkey.c */

/* `wqe` is a whole UMR of `length` bytes. Returns an enum cx_syndrome, or 0. */
int vf_umr(struct vf_qp *qp, const uint8_t *wqe, uint32_t length);
void vf_mkey_invalidated(struct vf *vf, uint32_t key);

/* wqe.c */

/* A private copy of a send WQE, in one piece, which the driver cannot change. */
struct vf_wqe {
	union {
		struct cx_control control;
		uint8_t bytes[VF_MAX_WQE_SIZE];
	};
	uint32_t length; /* as it claims */
	uint32_t blocks; /* that were copied */
};

/* Copy no more than `rung` blocks. False after a fault. */
bool vf_wqe_fetch(struct vf_qp *qp, uint16_t index, uint32_t rung, struct vf_wqe *wqe);
/* These return an enum cx_syndrome, or 0. */
int vf_wqe_check(struct vf_qp *qp, const struct vf_wqe *wqe);
/* `av` is filled in if the QP's requests name their destination. */
int vf_wqe_decode(struct vf_qp *qp, const struct vf_wqe *wqe, struct plv_send_wr *wr,
		  struct plv_sge sges[VF_MAX_SGE], struct plv_av *av);

/* Report a fault of the WQE at the head of the SQ, and yield its syndrome. */
#define vf_malformed(qp, format, ...)                                                              \
	(emu_report_fault(&(qp)->object.vf->emu, EMU_FAULT_DESCRIPTOR,                             \
			  "SQ %#x at index %u: " format, (qp)->object.number, (qp)->sends.head,    \
			  ##__VA_ARGS__),                                                          \
	 CX_ERR_LOCAL_QP_OP)

static inline struct plv_sge
vf_sge_of(const struct cx_pointer *pointer)
{
	return (struct plv_sge){ rte_be_to_cpu_64(pointer->addr),
				 rte_be_to_cpu_32(pointer->length) ?: CX_LONGEST_POINTER,
				 rte_be_to_cpu_32(pointer->key) };
}

/* send.c */

/* For a queue whose ring has been placed. */
int vf_sends_init(struct vf_qp *qp);
/* Forget all requests. The software QP must have none left. */
void vf_sends_reset(struct vf_qp *qp);
void vf_sends_fini(struct vf_qp *qp);
/* Take the producer index from the record. False after a fault. */
bool vf_sends_rung(struct vf_qp *qp);
bool vf_feed_sends(struct vf_qp *qp);
void vf_send_finished(struct vf_qp *qp, const struct plv_wc *wc);
/* False if that stream has not failed. */
bool vf_stream_reset(struct vf_qp *qp, uint16_t stream);

/* receive.c */

bool vf_feed_receives(struct vf_qp *qp);
bool vf_feed_srq(struct vf_srq *srq);
/* For soft_qp_on_rq_empty(). */
void vf_refill(void *qp);
/* Whether something may wait for a receive, whose posting rings no doorbell. */
bool vf_awaits_receives(const struct vf_qp *qp);

/* complete.c */

/* Turn the software device's completions, and then its events, into the adapter's. */
bool vf_reap(struct vf *vf);
bool vf_forward_events(struct vf *vf);

/* state.c */

/* Take a new DCT from RESET to RTR. */
int vf_dct_start(struct vf_qp *dct);

/* doorbell.c */

/* `bytes` are in the order of their addresses. */
void vf_uar_write(struct vf *vf, uint32_t offset, const uint8_t *bytes, unsigned int size);
/* Without traps: act on the records of SQs and CQs. */
void vf_scan_records(struct vf *vf);

/* dispatch.c */

/* Both buffers have at least CX_SHORT_SIZE bytes, whatever their lengths. */
void vf_execute(struct vf *vf, const uint8_t *in, size_t in_length, uint8_t *out,
		size_t out_length);

/* cmdq.c */

/* Run the commands in `slots`, a bit for each, of the queue at `iova`. */
void vf_serve_commands(struct vf *vf, uint64_t iova, uint32_t slots);

#endif
