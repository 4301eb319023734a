/* SPDX-License-Identifier: BSD-3-Clause */
/* The ERDMA model's state, and what its files share. */
#ifndef PLV_EMU_ERDMA_INTERNAL_H
#define PLV_EMU_ERDMA_INTERNAL_H

#include "emu/common/core.h"
#include "emu/common/poll_list.h"
#include "emu/erdma/model.h"
#include "erdma/hw.h"

#define EMU_QP_BLOCKS 64
#define EMU_MAX_QP (EMU_QP_BLOCKS * ERDMA_QPS_PER_BLOCK)
#define EMU_MAX_CQ (2 * EMU_MAX_QP)
#define EMU_MAX_MR (2 * EMU_MAX_QP)
#define EMU_LOG_MAX_AH 16
#define EMU_LOG_MAX_GID 4
#define EMU_LOG_MAX_DEPTH 15 /* of an SQ or an RQ: indices have 16 bits */
#define EMU_LOG_MAX_CQ_DEPTH 20
#define EMU_LOG_MAX_MR_SIZE 48

/* Requests that go to the software device, or come back, in one call. */
#define EMU_BATCH 64u

/*
 * Keys beyond those that a driver can choose. The vendor's software QP1 knows the first by its
 * upper half, and can send with no other. No region ever has the second.
 */
#define EMU_LOCAL_DMA_KEY 0x4ac00000u
#define EMU_DEAD_KEY ((uint32_t)(EMU_MAX_MR + 1) << 8)

/* ALLOC_DB hands out sets of three host pages from here to the end of the BAR. */
#define EMU_PAGE_SETS_START 0x80000u
#define EMU_MAX_PAGE_SETS ((EMU_BAR_SIZE - EMU_PAGE_SETS_START) / (3 * ERDMA_PAGE_SIZE))
#define EMU_FIXED_PAGES (-1) /* in place of a set's number */

enum emu_page_role {
	EMU_PAGE_SQ,
	EMU_PAGE_RQ,
	EMU_PAGE_CQ,
};

struct emu_eq {
	struct emu_ring ring;
	struct emu_ring record;
	uint32_t pi;
	uint16_t ci;
	uint32_t vector;
	uint32_t users;
	bool exists;
	bool armed;
	bool was_full; /* some CQs or QPs have an entry pending */
};

struct emu_cq {
	struct emu_poll_entry entry;
	struct emu_ring record;
	uint64_t last_record;
	struct emu_ring ring;
	uint32_t pi;
	uint32_t ci;	       /* as of its last arming */
	uint32_t solicited_pi; /* after the last solicited or failed completion */
	bool armed;
	bool solicited_only;
	bool event_pending;
	bool error_pending;
	struct emu_eq *eq;
	int page_set;
	uint32_t users;
	LIST_ENTRY(emu_cq) link;
};

/* An SQ or an RQ. In ring order: done <= head <= pi. */
struct emu_queue {
	struct emu_ring record;
	uint64_t last_record;
	uint16_t pi;   /* as far as the driver has rung */
	uint16_t head; /* as far as the software device has been given */
	uint16_t done; /* as far as it has completed */
	struct emu_cq *cq;
	struct emu_ring ring;
};

/* A software CQ, shared by as many QPs as cannot overflow it. */
struct emu_shared_cq {
	struct plv_cq *cq;
	uint32_t room;
	uint32_t users;
	LIST_ENTRY(emu_shared_cq) link;
};

struct emu_flow {
	struct plv_gid local, remote;
	uint16_t local_port, remote_port;
};

struct emu_qp {
	struct emu_poll_entry entry;
	struct emu_qp *next_sender;
	bool stopped; /* it has failed: only REFLUSH moves its PIs */
	bool datagram;
	bool draining;
	bool event_pending;
	uint8_t event_type;
	struct emu_queue sq, rq;

	struct emu *emu;
	struct plv_qp *soft;
	uint32_t num;
	uint32_t state;	       /* enum plv_qp_state, as the driver last set it */
	uint16_t send_depth;   /* how many sends the software QP holds */
	uint16_t sent, reaped; /* how many it has been given, and has given back */
	bool failed_read;      /* the READ of a READ with invalidate has been reported */
	struct plv_ah *own_ah; /* of a datagram QP, for requests that are made to fail */
	struct emu_shared_cq *shared_cq;
	uint32_t pd;
	int page_set;
	bool has_flow; /* iWARP: from RTS until it stops */
	struct emu_flow flow;
	LIST_ENTRY(emu_qp) link;
};

struct emu_pd {
	struct plv_pd *soft;
	uint32_t users;
};

struct emu_ah {
	struct plv_ah *soft;
	uint32_t pd;
};

struct emu_mr;

/* What the driver's numbers name. Large, and mostly never touched. */
struct emu_objects {
	struct emu_qp *qps[EMU_MAX_QP];
	struct emu_cq *cqs[EMU_MAX_CQ];
	struct emu_mr *mrs[EMU_MAX_MR];
	struct emu_pd pds[ERDMA_MAX_PD];
	struct emu_ah ahs[1u << EMU_LOG_MAX_AH];
};

/* All that a reset clears. */
struct emu_session {
	bool running;
	LIST_HEAD(, emu_qp) qps;
	LIST_HEAD(, emu_cq) cqs; /* without the command CQ */
	struct emu_poll_list qp_list, cq_list;
	LIST_HEAD(, emu_shared_cq) shared_cqs;
	LIST_HEAD(, emu_mr) mrs;
	void *flows; /* a tree of struct emu_flow */
	uint32_t ah_count;
	struct emu_queue commands;
	struct emu_cq command_cq;
	struct emu_eq aeq;
	struct emu_eq eqs[ERDMA_MAX_VECTORS];
	uint32_t path_mtu;
	uint32_t host_page_shift;
	uint32_t gids_set; /* a bit for each of `gids` */
	struct plv_gid gids[1u << EMU_LOG_MAX_GID];
	uint32_t page_sets_used; /* the most that there have been */
	struct {
		bool allocated;
		uint32_t users;
	} page_sets[EMU_MAX_PAGE_SETS];
};

struct emu_erdma {
	struct emu emu;
	uint32_t audit_offset;
	uint64_t requests;
	struct emu_objects *objects;
	struct emu_session now;
	/* Kept, so that reserved bytes are zeroed only once. */
	struct plv_send_wr sends[EMU_BATCH + 1];
	struct plv_pd *own_pd;
	struct emu_mr *local_dma;
};

static inline struct emu_erdma *
emu_erdma(const struct emu *emu)
{
	return (struct emu_erdma *)emu;
}

/* Carries out a command. Returns 0 or a negative errno, which becomes its status. */
typedef int emu_command_fn(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2]);

/* A field of a little-endian 32-bit word. */
#define EMU_GET(mask, word) ((uint32_t)ERDMA_GET(mask, rte_le_to_cpu_32(word)))

static inline uint64_t
emu_join(rte_le32_t low, rte_le32_t high)
{
	return (uint64_t)rte_le_to_cpu_32(high) << 32 | rte_le_to_cpu_32(low);
}

static inline bool
emu_is_roce(const struct emu *emu)
{
	return emu->config.personality == ERDMA_PROTO_ROCE;
}

static inline struct emu_qp *
emu_find_qp(const struct emu *emu, uint64_t qpn)
{
	return qpn < EMU_MAX_QP ? emu_erdma(emu)->objects->qps[qpn] : NULL;
}

static inline struct emu_cq *
emu_find_cq(const struct emu *emu, uint64_t cqn)
{
	return cqn < EMU_MAX_CQ ? emu_erdma(emu)->objects->cqs[cqn] : NULL;
}

static inline void
emu_qp_activate(struct emu_qp *qp)
{
	emu_poll_list_activate(&emu_erdma(qp->emu)->now.qp_list, &qp->entry, qp->emu->rounds);
}

static inline struct emu_ring
emu_record_at(uint64_t iova, const char *name, uint32_t number)
{
	return emu_ring_at(iova, 1, sizeof(uint64_t), false, name, number);
}

/* False after a fault. The acquiring load orders the reads of the entries that it announces. */
static inline bool
emu_record_read(struct emu *emu, struct emu_ring *record, uint64_t *value)
{
	_Atomic uint64_t *word = emu_ring_entry(emu, record, 0);

	if (unlikely(!word))
		return false;
	*value = rte_le_to_cpu_64(plv_load_acquire(word));
	return true;
}

/* The owner bit of the entry at `pi`. */
static inline bool
emu_ring_owner(const struct emu_ring *ring, uint32_t pi)
{
	return !(pi & ring->depth);
}

/* config.c */

int emu_erdma_parse(const struct plv_devargs *args, struct emu_config *config);

/* doorbell.c */

void emu_doorbell_write(struct emu *emu, uint32_t offset, uint64_t value);
/* Without traps: serve the doorbells of EQs and of the command queue, and queues' records. */
bool emu_scan_doorbells(struct emu *emu);
void emu_audit_all_pages(struct emu *emu);
uint32_t emu_scan_rounds(const struct emu *emu);
void emu_audit_next_page(struct emu *emu);
/* The number of the set that has `page` in that role, or a negative errno after a fault. */
int emu_page_set_of(struct emu *emu, uint32_t page, enum emu_page_role role);
void emu_page_set_count(struct emu *emu, int set, int change);
emu_command_fn emu_cmd_conf_device, emu_cmd_alloc_db, emu_cmd_free_db;

/* events.c */

void emu_eq_rung(struct emu *emu, struct emu_eq *eq, uint64_t value);
void emu_cq_rung(struct emu *emu, struct emu_cq *cq, uint64_t value);
/* `entry` is complete but for its owner bit. */
void emu_cq_push(struct emu *emu, struct emu_cq *cq, const void *entry, bool solicited);
void emu_qp_event(struct emu_qp *qp, enum erdma_event_type type);

/* flow.c */

/* Check a connection and claim its flow. Sets the peer and the PSNs in `attr`. */
int emu_flow_open(struct emu_qp *qp, const struct erdma_cmd_modify_iwarp *in,
		  struct plv_qp_attr *attr);
void emu_flow_close(struct emu_qp *qp);

/* cq.c */

void emu_cq_free(struct emu *emu, struct emu_cq *cq);
emu_command_fn emu_cmd_create_eq, emu_cmd_destroy_eq, emu_cmd_create_cq, emu_cmd_destroy_cq;

/* command.c */

void emu_set_link_mtu(struct emu *emu, uint32_t link_mtu);
bool emu_serve_commands(struct emu *emu);

/* region.c */

/* The software PD for a driver's number, made at its first use. */
int emu_pd_get(struct emu *emu, uint32_t number, struct plv_pd **soft);
void emu_pd_put(struct emu *emu, uint32_t number);
int emu_local_dma_create(struct emu *emu);
void emu_local_dma_destroy(struct emu *emu);
void emu_free_regions(struct emu *emu);
/* Whether a key names a region that peers may not write to. */
bool emu_lacks_remote_write(struct emu *emu, uint32_t key);
/* Give a region its new pages, and complete `wr`. Returns an enum erdma_status. */
int emu_fast_register(struct emu *emu, const struct erdma_sqe_reg *sqe, uint32_t blocks,
		      struct plv_send_wr *wr);
emu_command_fn emu_cmd_reg_mr, emu_cmd_dereg_mr;

/* address.c */

int emu_av_decode(struct emu *emu, const struct erdma_av *in, struct plv_av *av);
void emu_free_handles(struct emu *emu);
emu_command_fn emu_cmd_set_gid, emu_cmd_create_ah, emu_cmd_destroy_ah;

/* qp.c */

void emu_qp_free(struct emu_qp *qp);
emu_command_fn emu_cmd_create_qp, emu_cmd_destroy_qp, emu_cmd_reflush;

/* state.c */

/* Move a queue's PI. False, after a fault, if it goes backwards or overruns the ring. */
bool emu_queue_advance(struct emu *emu, struct emu_queue *queue, uint16_t pi);
void emu_queue_rung(struct emu_qp *qp, struct emu_queue *queue, uint64_t value);
/* Take the software QP from RESET to INIT. */
int emu_qp_init(struct emu_qp *qp, uint32_t qkey);
/* Take in what has been rung so far, then nothing more, and flush it. */
void emu_qp_stop(struct emu_qp *qp);
/* Stop a QP for a fault, and tell the driver. */
void emu_qp_break(struct emu_qp *qp);
/* Turn the software device's events into the adapter's. */
bool emu_forward_events(struct emu *emu);
emu_command_fn emu_cmd_modify_qp, emu_cmd_query_qp;

/* send.c and complete.c */

/*
 * The wr_id of a software request. Sends that the driver did not signal are
 * signalled now and then, to free their places.
 */
#define EMU_WR_INDEX ERDMA_BITS(15, 0)
#define EMU_WR_BLOCKS ERDMA_BITS(18, 16)
#define EMU_WR_REPORT ERDMA_BIT(19)	/* the driver wants a CQE on success */
#define EMU_WR_FIRST_HALF ERDMA_BIT(20) /* READ with invalidate is two requests */
#define EMU_WR_SECOND_HALF ERDMA_BIT(21)
#define EMU_WR_OPCODE ERDMA_BITS(28, 24)
#define EMU_WR_STATUS ERDMA_BITS(39, 32) /* it was made to fail, and this is why */
#define EMU_WR_SEQUENCE ERDMA_BITS(63, 48)

/* These return whether they gave the software QP anything. */
bool emu_feed_sends(struct emu_qp *qp);
bool emu_feed_receives(struct emu_qp *qp);
/* Turn the software device's completions into the adapter's. */
bool emu_reap(struct emu *emu);

/* Without traps: act on a queue's record if it has changed. */
static inline void
emu_queue_scan(struct emu_qp *qp, struct emu_queue *queue)
{
	uint64_t value;

	if (qp->stopped || qp->emu->host->traps)
		return;
	if (!emu_record_read(qp->emu, &queue->record, &value))
		emu_qp_break(qp);
	else if (value != queue->last_record)
		emu_queue_rung(qp, queue, value);
}

#endif
