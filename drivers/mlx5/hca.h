/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The host channel adapter (HCA), and its objects.
 *
 * Locks nest in this order: the device's, event_lock, command_lock.
 */
#ifndef PLV_MLX5_HCA_H
#define PLV_MLX5_HCA_H

#include <net/ethernet.h>
#include <net/if.h>

#include "mlx5/hw/commands.h"
#include "mlx5/hw/contexts.h"
#include "mlx5/queues/queues.h"
#include "mtt/mtt.h"
#include "pci/pci.h"
#include "verbs/devargs.h"

#define HCA_OF(type, object) ((struct hca_##type *)(object))
#define hca_of(dev) ((struct hca *)(dev))

/* A queue's buffer and its doorbell record. */
struct hca_ring {
	struct plv_dma_buffer entries, record;
	struct plv_mtt_shape pages;
};

/* A slot of the command queue, with mailboxes for its input and then its output. */
struct hca_slot {
	struct cx_slot *entry;
	uint32_t index;
	struct plv_dma_buffer mailboxes;
};

struct hca_eq {
	struct hca_ring ring; /* all zero until the adapter has it */
	uint32_t number, log_size, vector;
	_Atomic uint32_t ci;
	uint32_t armed_cqs;
};

/* What an event can name: a member of one of the HCA's trees. */
struct hca_name {
	uint32_t number;
	void *object;
};

enum hca_stage {
	HCA_OFF,
	HCA_ENABLED,
	HCA_RUNNING,
};

struct hca {
	struct plv_device base;
	struct cx_route route;
	struct plv_pci *pci;
	enum hca_stage stage;
	uint64_t timeout_ms;
	uint32_t log_max_message;
	bool has_real_clock;
	uint8_t key_byte; /* of the last region; under the device's lock */

	/* One command runs at a time, and is polled for. The firmware may want pages meanwhile. */
	pthread_mutex_t command_lock;
	struct plv_dma_buffer command_queue;
	struct hca_slot slot, page_slot;
	uint8_t token;
	struct hca_eq page_eq;
	SLIST_HEAD(, hca_loan) loans;
	uint32_t lent_pages;
	_Atomic uint64_t commands;

	/* Over the other EQs, and the trees. */
	pthread_mutex_t event_lock;
	uint32_t uar; /* of all EQs; 0 if there is none yet */
	struct hca_eq async_eq, completion_eqs[PLV_PCI_MAX_VECTORS - 1];
	void *cqs, *qps, *srqs;
	_Atomic bool link_may_have_changed;

	uint8_t next_hop[ETHER_ADDR_LEN];
	char interface[IF_NAMESIZE]; /* empty if none was named */
};

struct hca_poller {
	struct plv_poller base;
	struct hca_eq *eq;
	uint32_t uar;
	struct cx_doorbell doorbell;
};

struct hca_pd {
	struct plv_pd base;
	uint32_t number;
};

struct hca_mr {
	struct cx_fast_mr base; /* only its public part, unless it is a fast region */
	struct plv_dma_range *range;
	struct plv_dma_buffer table;
};

struct hca_cq {
	struct cx_cq base;
	struct hca_ring ring;
	struct hca_name name;
	/* Under event_lock. */
	uint32_t events;
	bool is_armed;
};

struct hca_srq {
	struct cx_srq base;
	struct hca_ring ring;
	struct hca_name name;
};

struct hca_qp {
	struct cx_qp base;
	struct hca_ring ring;
	struct hca_name name;
	bool exists; /* in the adapter */
};

static inline uint8_t *
hca_uar(const struct hca *hca, uint32_t uar)
{
	return (uint8_t *)hca->pci->bars[0].addr + (size_t)uar * CX_PAGE_SIZE;
}

static inline uint32_t
hca_read(const struct hca *hca, uint32_t reg)
{
	const uint32_t value = rte_be_to_cpu_32(
		plv_load_acquire((volatile _Atomic uint32_t *)(hca_uar(hca, 0) + reg)));

	rte_io_rmb();
	return value;
}

static inline void
hca_write(struct hca *hca, size_t offset, uint32_t value)
{
	rte_io_wmb();
	plv_store_release((volatile _Atomic uint32_t *)(hca_uar(hca, 0) + offset),
			  rte_cpu_to_be_32(value));
}

/* The next entry, or NULL. It needs no lock: the answer may be stale, but an entry that stays is
 * seen. */
static inline const struct cx_eqe *
hca_eq_peek(const struct hca_eq *eq)
{
	const uint32_t ci = plv_load(&eq->ci);
	const struct cx_eqe *entry = eq->ring.entries.addr;

	if (!entry)
		return NULL;
	entry += ci & ((1u << eq->log_size) - 1);
	if ((plv_load_acquire((const _Atomic uint8_t *)&entry->owner) ^ ci >> eq->log_size) &
	    CX_OWNER)
		return NULL;
	rte_io_rmb();
	return entry;
}

/* Report the entries that have been taken, and ask for an interrupt at the next. */
static inline void
hca_eq_arm(struct hca *hca, const struct hca_eq *eq)
{
	hca_write(hca, (size_t)hca->uar * CX_PAGE_SIZE + CX_UAR_EQ_ARM,
		  eq->number << CX_EQ_DOORBELL_EQN_SHIFT | (plv_load(&eq->ci) & CX_INDEX_MASK));
}

/* Declare the zeroed input of a command. */
#define HCA_INPUT(name, size, command)                                                             \
	uint8_t name[size] = { CX_CMD_##command >> 8, CX_CMD_##command & UINT8_MAX }

/* A dead adapter holds nothing, so a command that releases something has then succeeded. */
static inline int
hca_released(int err)
{
	return err == -ETIMEDOUT ? 0 : err;
}

/* slot.c: under command_lock. */
struct hca_call {
	const uint8_t *in;
	size_t in_length;
	uint8_t *out;
	size_t out_length;
};

int hca_slot_start(struct hca *hca, struct hca_slot *slot, const struct hca_call *call);
bool hca_slot_is_done(const void *slot);
/* Once it is done. -ENOSPC: the adapter has no room. -EIO: it has refused. */
int hca_slot_finish(struct hca *hca, struct hca_slot *slot, const struct hca_call *call);
/* The command may yet run, on memory that its caller is about to free, so the adapter must stop. */
int hca_give_up(struct hca *hca, const struct hca_call *call);

/* pages.c: under command_lock, or while nothing else runs. */
int hca_lend_pages(struct hca *hca, uint32_t count);
int hca_serve_page_requests(struct hca *hca);
int hca_reclaim_pages(struct hca *hca);
/* The adapter has stopped. */
void hca_free_pages(struct hca *hca);

/* cmdq.c */
int hca_cmdq_open(struct hca *hca);
void hca_cmdq_close(struct hca *hca);
/* Run a command, from any thread. -ETIMEDOUT: the adapter is dead. */
int hca_execute(struct hca *hca, const uint8_t *in, size_t in_length, uint8_t *out,
		size_t out_length);
/* One whose output has at most the number of a new object. `made` may be NULL. */
int hca_command(struct hca *hca, const uint8_t *in, size_t in_length, uint32_t *made);
/* One whose input has at most the number of an object, or 0. */
int hca_command_on(struct hca *hca, enum cx_command command, uint32_t number, uint32_t *made);
/* CX_LONG_SIZE bytes of input, and then the addresses of a range's pages. */
int hca_command_with_pages(struct hca *hca, const uint8_t *in, const struct plv_dma_range *range,
			   const struct plv_mtt_shape *pages, uint32_t *made);

/* ring.c */
int hca_ring_alloc(struct hca *hca, size_t bytes, struct hca_ring *ring);
void hca_ring_free(struct hca *hca, struct hca_ring *ring);
/* Run the CREATE of a queue, whose context has `log_page`. The ring is freed if that fails. */
int hca_ring_create(struct hca *hca, struct hca_ring *ring, uint8_t *in, uint32_t log_page,
		    uint32_t *number);
/* Run its DESTROY, and free the ring if that succeeds. */
int hca_ring_destroy(struct hca *hca, struct hca_ring *ring, enum cx_command command,
		     uint32_t number);
/* A UAR that lies within BAR0. */
int hca_uar_alloc(struct hca *hca, uint32_t *uar);

/* start.c */
/* Bring the firmware up, and fill in what the device can do. */
int hca_start(struct hca *hca);
/* After that has succeeded or failed, with no object left. */
void hca_stop(struct hca *hca);

/* events.c */
int hca_events_open(struct hca *hca);
void hca_events_close(struct hca *hca);
/* The adapter has stopped: free the EQs that it would not destroy. */
void hca_events_free(struct hca *hca);
/* The EQ for a poller's completions, which is created at its first use. */
int hca_completion_eq(struct hca *hca, uint32_t poller, struct hca_eq **eq);
/* Let events reach an object. */
int hca_name_add(struct hca *hca, void **tree, struct hca_name *name, void *object);
void hca_name_remove(struct hca *hca, void **tree, struct hca_name *name);
/* Act on an EQ's entries, under event_lock. Returns how many. */
int hca_drain(struct hca *hca, struct hca_eq *eq);
int hca_progress(struct plv_poller *base);
bool hca_prepare_sleep(struct plv_poller *base);
void hca_collect_events(struct hca *hca);

/* port.c */
int hca_port_start(struct hca *hca, const struct plv_gid *ip, uint32_t link_mtu);
/* Bring port.link_up up to date, and raise an event if it changes. Under the device's lock. */
void hca_port_refresh(struct plv_device *base);
int hca_set_mtu(struct plv_device *base, uint32_t link_mtu);
/* `entropy` stands in for a flow label of 0. */
int hca_fill_av(struct hca *hca, const struct plv_av *from, uint32_t entropy, struct cx_av *av);
int hca_ah_create(struct plv_ah *base);

/* queues.c */
int hca_poller_create(struct plv_poller *base);
void hca_poller_destroy(struct plv_poller *base);
int hca_cq_create(struct plv_cq *base);
int hca_cq_destroy(struct plv_cq *base);
int hca_cq_arm(struct plv_cq *base, uint32_t flags);
int hca_srq_create(struct plv_srq *base);
void hca_srq_destroy(struct plv_srq *base);
int hca_srq_arm(struct plv_srq *base, uint32_t limit);

/* qp.c */
int hca_qp_create(struct plv_qp *base);
int hca_qp_destroy(struct cx_qp *base);
int hca_dct_create(struct hca_qp *dct, const struct plv_qp_attr *attr);
/* What CREATE_QP and each transition say alike. */
void hca_describe_qp(const struct hca_qp *qp, uint8_t *context);

/* state.c */
int hca_qp_modify(struct cx_qp *base, const struct plv_qp_attr *attr, uint64_t mask);
bool hca_qp_has_failed(struct cx_qp *base);
void hca_qp_observe(struct plv_qp *base, struct plv_qp_attr *attr);

/* mr.c */
int hca_pd_create(struct plv_pd *base);
void hca_pd_destroy(struct plv_pd *base);
int hca_mr_reg(struct plv_mr *base, const struct plv_mr_layout *layout);
int hca_mr_alloc(struct plv_mr *base);
int hca_mr_map(struct plv_mr *base, const struct plv_mr_layout *layout);
int hca_mr_dereg(struct plv_mr *base);

#endif
