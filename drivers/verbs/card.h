/* SPDX-License-Identifier: BSD-3-Clause */
/* A port of a card that Linux drives, and the objects that have no data path of their own. */
#ifndef PLV_VERBS_CARD_H
#define PLV_VERBS_CARD_H

#include "library.h"
#include "mlx5/queues/queues.h"
#include "verbs/connector.h"
#include "verbs/driver_list.h"
#include "verbs/multicast.h"

/* What libibverbs does not tell. describe.c knows it of each maker. */
enum verbs_trait {
	VERBS_GENERAL_ERR_SPARES = 1 << 0,  /* a general error may leave its QP ready */
	VERBS_SINK_IS_REMOTE = 1 << 1,	    /* a READ's buffer needs the remote write right */
	VERBS_READS_FALL_BEHIND = 1 << 2,   /* later requests may complete before a READ */
	VERBS_RETRIES_FOR_EVER = 1 << 3,    /* it takes a retry_count of 7 for no limit */
	VERBS_RECEIVE_NEEDS_PIECE = 1 << 4, /* if only an empty one */
	VERBS_IGNORES_IOVA = 1 << 5,	    /* a region answers only at its own addresses */
	VERBS_OMITS_LAST_WQE = 1 << 6,	    /* it never raises that event */
};

struct verbs_device {
	struct plv_device base;
	struct plv_ops ops;
	struct ibv_context *context;
	uint32_t vendor;       /* its IEEE number */
	uint32_t traits;       /* enum verbs_trait */
	bool is_direct;	       /* it has our own data path: see direct.h */
	struct cx_route route; /* without that, only its counts are used */
	uint8_t port;
	_Atomic uint8_t gid_index; /* of base.port.gids[0], in the card's table */
	bool needs_grh;		   /* also within an InfiniBand subnet */
	uint32_t interface;	   /* the network interface's index, or 0 */
	struct plv_gid ip;	   /* zeroes if the port has none */

	pthread_mutex_t regions_lock;
	void *regions;		   /* a tree of struct verbs_mr, by local key */
	_Atomic uint64_t departed; /* how many have left it */

	struct plv_counter *first_counts; /* the kernel's, when the device was opened */
	unsigned int counter_count;

	struct verbs_rendezvous *rendezvous; /* NULL until an iWARP QP is exported */
	LIST_ENTRY(verbs_device) link;
};

struct verbs_pd {
	struct plv_pd base;
	struct ibv_pd *ibv;
	LIST_HEAD(, direct_backing) backings; /* those that fast regions share */
};

struct verbs_mr {
	struct plv_mr base;
	struct ibv_mr *ibv;
	struct ibv_mr *sink; /* the same memory for READs to fill; see verbs_sink_key() */
	struct ibv_mw *window;
};

struct verbs_ah {
	struct plv_ah base;
	struct ibv_ah *ibv;
};

#define VERBS_OF(type, object) ((struct verbs_##type *)(object))

static inline bool
verbs_is_iwarp(const struct plv_device *dev)
{
	return dev->info.protocol == PLV_PROTOCOL_IWARP;
}

/* libibverbs returns an errno, and some of its providers a negative one, or -1 with errno. */
static inline int
verbs_errno(int result)
{
	return result == -1 ? -plv_negative_errno() : abs(result);
}

/* Yield 0 for a result of 0, and otherwise fail with "NAME cannot `what`: its text". */
int verbs_check(const struct plv_device *dev, int result, const char *what);

/* The same for a call that gives NULL and errno. */
static inline int
verbs_check_made(const struct plv_device *dev, const void *object, const char *what)
{
	return object ? 0 : verbs_check(dev, -1, what) ?: -EIO;
}

/* port.c */
int verbs_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
/* Choose the port's GID and IP address, and with them the protocol. `ip` may be NULL. */
int verbs_choose_address(struct verbs_device *dev, const struct plv_gid *ip);
void verbs_port_refresh(struct plv_device *base);
int verbs_path_to(const struct verbs_device *dev, const struct plv_av *av, bool is_datagram,
		  struct ibv_ah_attr *path);
struct plv_av verbs_av_of(const struct ibv_ah_attr *path);
int verbs_group_join(struct plv_group *group);
void verbs_group_leave(struct plv_group *group);
int verbs_stop_blocking(int fd);

/* describe.c: fill in the device's limits, capabilities and traits. */
int verbs_describe(struct verbs_device *dev);

/* counters.c */
int verbs_counters_start(struct verbs_device *dev);
int verbs_counters(struct plv_device *base, struct plv_counters *counters);

/* memory.c */
int verbs_pd_create(struct plv_pd *base);
void verbs_pd_destroy(struct plv_pd *base);
/* Sets the last-error text. */
int verbs_register(struct plv_pd *pd, void *addr, uint64_t length, uint64_t iova, uint32_t access,
		   struct ibv_mr **made);
int verbs_mr_reg(struct plv_mr *base, const struct plv_mr_layout *layout);
int verbs_mw_create(struct plv_mr *base);
int verbs_mr_dereg(struct plv_mr *base);
struct plv_mr *verbs_mr_find(struct plv_device *base, uint32_t key);
int verbs_mr_prefetch(struct plv_pd *pd, const struct plv_sge *sge, uint32_t flags);
/* Replace a local key by one under which a READ may fill its region. From any thread. */
int verbs_sink_key(struct plv_pd *pd, uint32_t *key);
int verbs_ah_create(struct plv_ah *base);
int verbs_ah_destroy(struct plv_ah *base);

/* connector.c */
struct verbs_link {
	struct plv_cm_link base;
	struct verbs_meeting *meeting; /* if it is rendezvous.c's, and not the CM's */
};

extern const struct plv_connector_ops verbs_connector_ops;

#endif
