/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The adapter, and what all its queues share.
 *
 * Locks nest in this order: the device's, event_lock, an EQ's, the keys', the command queue's.
 */
#ifndef PLV_ERDMA_DEVICE_H
#define PLV_ERDMA_DEVICE_H

#include <net/ethernet.h>
#include <sys/types.h>

#include <rte_io.h>

#include "erdma/hw.h"
#include "mtt/mtt.h"
#include "pci/pci.h"
#include "verbs/devargs.h"

#define ERDMA_IWARP_PORTS 16

struct erdma_doorbell {
	_Atomic uint64_t *record;
	volatile _Atomic uint64_t *reg;
};

/* A ring, its table and its doorbell record. */
struct erdma_ring {
	struct plv_dma_buffer entries;
	struct plv_dma_buffer record;
	struct plv_mtt mtt;
};

/* Objects by the numbers that the driver gives them. Changed under the device's lock, or the keys'.
 */
struct erdma_table {
	void *_Atomic *objects;
	uint32_t first;
	uint32_t limit;
	uint32_t next;		 /* numbers go round, so that a stale one stays unused for long */
	struct erdma_pool *pool; /* or, if peers see them, they are drawn from here */
};

#define ERDMA_RECENT_KEYS 64

/* What the choice of a key's low byte needs. */
struct erdma_keys {
	/* Also over the table of regions, their keys and their aliases, which a post may add. */
	pthread_mutex_t lock;
	uint32_t dead[ERDMA_RECENT_KEYS]; /* the last to be deregistered */
	uint32_t deaths;
	uint32_t random_count;
	uint8_t random[256]; /* fetched in bulk, as that is a system call */
};

/* One command is outstanding at a time, and is polled for. */
struct erdma_cmdq {
	pthread_mutex_t lock;
	struct erdma_ring sq, cq, eq;
	struct erdma_doorbell doorbell, cq_doorbell, eq_doorbell;
	uint32_t count;	 /* of commands completed */
	uint32_t events; /* taken from the EQ */
	bool eq_armed;
};

struct erdma_eq {
	const struct erdma_eqe *ring; /* NULL until the adapter has it */
	_Atomic uint32_t ci;
	int fd;
	pthread_mutex_t lock; /* of a completion EQ; the AEQ is under event_lock */
	uint32_t armed_cqs;
	struct erdma_doorbell doorbell;
	struct erdma_ring memory;
};

/* What an iWARP READ does about a buffer that lacks the remote write right. */
enum erdma_read_sink {
	ERDMA_READ_SINK_ALIAS,	  /* see sink.h */
	ERDMA_READ_SINK_STRICT,	  /* nothing */
	ERDMA_READ_SINK_WRITABLE, /* all that is locally writable has that right */
};

struct erdma_options {
	uint64_t max_page_shift;
	uint64_t timeout_ms;
	uint64_t link_mtu; /* 0: the interface's */
	uint64_t port_base;
	unsigned int read_sink;
	bool recv_bursts;		  /* one doorbell announces many receives */
	uint8_t next_hop[ETHER_ADDR_LEN]; /* all zero: looked up */
};

/* The paired interface, as it was at opening. All zero if this network namespace has none. */
struct erdma_interface {
	uint32_t index;
	uint32_t mtu;
	char name[16];
	struct plv_gid ip; /* all zero if it has no address to use */
};

enum erdma_count {
	ERDMA_COUNT_COMMANDS,
	ERDMA_COUNT_REFLUSHES,
	ERDMA_COUNT_CQ_EVENTS,
	ERDMA_COUNT_ASYNC_EVENTS,
	ERDMA_COUNT_BAD_COMPLETIONS,
	ERDMA_COUNTS
};

struct erdma_device {
	struct plv_device base;

	/* Every poll reads these, and they rarely change. */
	struct erdma_table qps __rte_aligned(PLV_CACHE_LINE);
	struct erdma_eq aeq;
	_Atomic uint64_t *sinks; /* see sink.h; NULL unless READs use aliases */
	struct erdma_cmdq cmdq;

	/* Over the AEQ, a QP's failure, and the removal of a QP or CQ from its table. */
	pthread_mutex_t event_lock;
	struct plv_pci *pci;
	bool started; /* the adapter has been given memory */
	bool confirms_reset;
	bool roce;
	_Atomic uint32_t async_interrupts; /* how often a sleeper has emptied vector 0's eventfd */
	uint8_t flags;			   /* ERDMA_CAP_* */
	uint8_t congestion;
	struct erdma_options options;
	struct erdma_interface interface;
	int link_changes; /* a netlink socket, or -1 without that interface */
	struct erdma_table cqs, pds, mrs, ahs;
	struct erdma_keys keys;
	uint32_t ceq_count;
	struct erdma_eq ceqs[ERDMA_MAX_VECTORS - 1]; /* entry n has EQN n + 1 */
	int port_sockets[ERDMA_IWARP_PORTS];
	uint32_t port_socket_count;
	uint64_t statistics_at_open[ERDMA_STAT_COUNT];
	_Atomic uint64_t counts[ERDMA_COUNTS];
};

struct erdma_poller {
	struct plv_poller base;
	struct erdma_eq *eq;
	/* Where its queues ring: offsets in BAR0. */
	size_t sq_doorbells, rq_doorbells, cq_doorbells;
	bool spread;	/* a queue's number picks its doorbell within the page */
	bool has_pages; /* of its own, which commands name as below */
	uint16_t sq_page, rq_page, cq_page;
};

#define erdma_device_of(dev) container_of(dev, struct erdma_device, base)
#define erdma_poller_of(poller) container_of(poller, struct erdma_poller, base)

static inline void
erdma_ring_doorbell(const struct erdma_doorbell *doorbell, uint64_t value)
{
	const rte_le64_t word = rte_cpu_to_le_64(value);

	/*
	 * The adapter may act on the record or on the register, so the ring's entries must land
	 * before either, or it would fetch the last lap's. BAR0 is mapped uncached.
	 */
	rte_io_wmb();
	plv_store_release(doorbell->record, word);
	rte_io_wmb();
	plv_store_release(doorbell->reg, word);
}

static inline void *
erdma_table_get(const struct erdma_table *table, uint32_t number)
{
	return likely(number < table->limit) ? plv_load_acquire(&table->objects[number]) : NULL;
}

static inline bool
erdma_eqe_is_new(const struct erdma_eqe *ring, uint32_t depth, uint32_t ci)
{
	const _Atomic uint32_t *header = (const _Atomic uint32_t *)&ring[ci % depth];

	return !(rte_le_to_cpu_32(plv_load_acquire(header)) & ERDMA_EQE_OWNER) == !!(ci & depth);
}

/* Needs no lock: the answer may be stale, but an entry that stays is seen. */
static inline bool
erdma_eq_has_entry(const struct erdma_eq *eq)
{
	return erdma_eqe_is_new(eq->ring, ERDMA_EQ_DEPTH, plv_load(&eq->ci));
}

static inline void
erdma_count(struct erdma_device *dev, enum erdma_count what)
{
	atomic_fetch_add_explicit(&dev->counts[what], 1, memory_order_relaxed);
}

/* table.c */
int erdma_table_init(struct erdma_table *table, uint32_t first, uint32_t limit);
/* Have an empty table draw its numbers at random. */
int erdma_table_randomize(struct erdma_table *table);
/* Never draw this number. False if the table would not have anyway. */
bool erdma_table_reserve(struct erdma_table *table, uint32_t number);
void erdma_table_fini(struct erdma_table *table);
/* Take a free number. With `object` NULL it is only chosen, until erdma_table_set(). */
int erdma_table_add(struct erdma_table *table, void *object, uint32_t *number);
void erdma_table_set(struct erdma_table *table, uint32_t number, void *object);

/* ring.c */
/* A contiguous ring, or with `rules` one that its table describes. All zero if this fails. */
int erdma_ring_alloc(struct erdma_device *dev, size_t bytes, const struct plv_mtt_rules *rules,
		     struct erdma_ring *ring);
void erdma_ring_free(struct erdma_device *dev, struct erdma_ring *ring);
/* The doorbell of a ring, whose register is at `offset` in BAR0. */
struct erdma_doorbell erdma_doorbell_of(const struct erdma_device *dev,
					const struct erdma_ring *ring, size_t offset);

/* cmdq.c */
uint32_t erdma_read32(const struct erdma_device *dev, enum erdma_register reg);
/* Reset the adapter, give it the command queue and the AEQ, and start it. */
int erdma_start(struct erdma_device *dev);
/* Reset the adapter and free those rings, after erdma_start() has succeeded or failed. */
void erdma_stop(struct erdma_device *dev);
/*
 * Run a command, whose unused bytes are zero; `results` may be NULL. From any thread.
 * -EIO: the adapter refused. -ETIMEDOUT: it is dead.
 */
int erdma_command(struct erdma_device *dev, enum erdma_command command, union erdma_cmd *cmd,
		  uint64_t results[2]);
int erdma_command_word(struct erdma_device *dev, enum erdma_command command, uint32_t value,
		       uint64_t results[2]);
/* A command that answers into a buffer. `size` is that of the response's struct. */
int erdma_query(struct erdma_device *dev, enum erdma_command command, uint32_t index,
		void *response, size_t size);

/* A dead adapter holds nothing, so a command that releases something has then succeeded. */
static inline int
erdma_released(int err)
{
	return err == -ETIMEDOUT ? 0 : err;
}

/* Any other initialiser would zero only one member of the union. */
#define ERDMA_BLANK_CMD ((union erdma_cmd){ .bytes = { 0 } })

/* events.c */
/* The completion EQ of a poller's index, created at its first use. */
int erdma_ceq_get(struct erdma_device *dev, uint32_t index, struct erdma_eq **eq);
void erdma_ceqs_destroy(struct erdma_device *dev);
/* Fire the CQs that an EQ names, under its lock. Returns how many. */
int erdma_drain_ceq_locked(struct erdma_device *dev, struct erdma_eq *eq);
/* Fail the QPs and CQs that the AEQ names, and raise their events. Returns how many. */
int erdma_drain_aeq(struct erdma_device *dev) __attribute__((cold));
int erdma_drain_aeq_locked(struct erdma_device *dev);
int erdma_progress(struct plv_poller *base);
bool erdma_prepare_sleep(struct plv_poller *base);
void erdma_collect_events(struct plv_device *base);

/* gsi.c */
int erdma_open_stand_in(struct plv_device *base, struct plv_device **stand_in);

/* poller.c */
int erdma_poller_create(struct plv_poller *base);
void erdma_poller_destroy(struct plv_poller *base);

/* congestion.c */
/* Replace the adapter's default, once that is known, by the user's choice. */
int erdma_choose_congestion(struct erdma_device *dev, const struct plv_devargs *args);

/* interface.c */
/* `wanted`, the adapter's address, may be NULL. */
int erdma_find_interface(const uint8_t mac[ETHER_ADDR_LEN], const struct plv_gid *wanted,
			 struct erdma_interface *interface);
/* The MAC address to which RoCEv2 packets for a peer go. It may wait a second. */
int erdma_next_hop(const struct erdma_device *dev, const struct plv_av *av,
		   uint8_t mac[ETHER_ADDR_LEN]);

/* link.c */
int erdma_watch_link(struct erdma_device *dev);
/* Bring port.link_up up to date, and raise an event if it changes. Under the device's lock. */
void erdma_refresh_link(struct plv_device *base);

/* configure.c */
int erdma_read_options(const struct plv_devargs *args, struct erdma_options *options);
/* Find the port's addresses. With `ip` NULL it has the paired interface's. */
int erdma_find_port(struct erdma_device *dev, const struct plv_gid *ip);
/* Ask a started adapter what it can do, fill the public part, and set the adapter up. */
int erdma_configure(struct erdma_device *dev);
int erdma_set_mtu(struct plv_device *base, uint32_t link_mtu);
int erdma_counters(struct plv_device *base, struct plv_counters *counters);

#endif
