/* SPDX-License-Identifier: BSD-3-Clause */
/* What stands behind each of libibverbs's structs. A program's pointer is to the first member. */
#ifndef PLV_COMPAT_VERBS_OBJECTS_H
#define PLV_COMPAT_VERBS_OBJECTS_H

#include <infiniband/verbs.h>

#include "compat/adapter.h"

#pragma GCC visibility push(hidden)

/* The header wraps these in macros, and this library defines the functions. */
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

#define QP_NUM_BITS 0xffffffu /* cards ignore the others */
#define NOMINAL_GBITS 25      /* the port's speed */
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

typedef int destroy_fn(void *object);

/* An object's place in its context, which destroys what is left when it closes. */
struct member {
	LIST_ENTRY(member) link;
	void *object;
	destroy_fn *destroy;
	struct unacked events; /* asynchronous ones */
	struct pd *domain;     /* that it keeps from being deallocated, or NULL */
	bool is_window;	       /* it may be bound to a newer region */
};

struct context {
	struct adapter *adapter;
	struct event_queue events;
	LIST_HEAD(, member) members; /* newest first, so each precedes those that it uses */
	LIST_ENTRY(context) link;
	struct verbs_context verbs;
};

/* Also a parent domain, which borrows `plv` from its member's domain. */
struct pd {
	struct ibv_pd ibv;
	struct plv_pd *plv;
	struct td *td; /* NULL but in a parent domain, as is `allocator` */
	const struct plv_allocator *allocator;
	_Atomic uint32_t users;
	struct member member;
};

struct mw {
	struct ibv_mw ibv;
	struct plv_mw *plv;
	struct member member;
};

struct ah {
	struct ibv_ah ibv;
	struct plv_ah *plv;
	struct member member;
};

struct cq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct plv_cq *plv;
	struct adapter *adapter;
	_Atomic bool has_atomic_writes; /* a QP that reports here may post them */
	_Atomic bool has_fired;		/* since it was last armed */
	_Atomic int unpolled;		/* completions, up to the one that this arming fires for */
	uint8_t packet_type;		/* for wc.sl */
	struct ibv_wc current;		/* of ibv_start_poll() */
	uint64_t timestamp, wall_clock; /* of `current` */
	struct plv_cq_attr attr;
	struct plv_poller *poller; /* the adapter's, or its thread domain's */
	_Atomic uint32_t qps;
	struct event_entry firing;
	struct unacked firings;
	struct member member;
};

struct srq {
	struct ibv_srq ibv;
	struct plv_srq *plv;
	struct ibv_srq_attr attr;
	struct member member;
};

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct plv_qp *plv;
	struct adapter *adapter;
	struct batch *batch;		     /* of the ibv_wr_* calls, or NULL */
	struct atomic_writes *atomic_writes; /* NULL unless it was made for them */
	struct ibv_qp_cap cap;
	bool signals_all;
	LIST_HEAD(, attachment) attachments; /* under ibv.mutex */
	struct member member;
};

static inline struct context *
context_of(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

static inline struct adapter *
adapter_of(struct ibv_context *context)
{
	return context_of(context)->adapter;
}

static inline struct plv_pd *
pd_of(struct ibv_pd *pd)
{
	return ((struct pd *)pd)->plv;
}

#define SEND_FLAGS (PLV_SEND_FENCE | PLV_SEND_SIGNALED | PLV_SEND_SOLICITED)

/* A count that does not fit becomes one that the library refuses. */
static inline uint8_t
piece_count(size_t count)
{
	return RTE_MIN(count, (size_t)UINT8_MAX);
}

/* Opcodes and flags have the standard's numbers. Cards ignore INLINE where it means nothing. */
static inline void
send_start(struct plv_send_wr *wr, uint64_t id, unsigned int opcode, unsigned int flags)
{
	const bool has_data = opcode <= PLV_WR_SEND_IMM || opcode == PLV_WR_SEND_INV;

	/* Piece by piece: compilers clear a whole struct of this size with a slow string store. */
	memset(wr, 0, offsetof(struct plv_send_wr, swap));
	memset(&wr->swap, 0, sizeof(*wr) - offsetof(struct plv_send_wr, swap));
	wr->wr_id = id;
	wr->opcode = opcode;
	wr->flags = flags & (SEND_FLAGS | (has_data ? PLV_SEND_INLINE : 0));
}

static inline void
send_to(struct plv_send_wr *wr, struct ibv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
	wr->ah = ah ? ((struct ah *)ah)->plv : NULL;
	wr->remote_qpn = qp_num & QP_NUM_BITS;
	wr->remote_qkey = qkey;
}

static inline const struct plv_allocator *
allocator_of(struct ibv_pd *pd)
{
	return pd ? ((struct pd *)pd)->allocator : NULL;
}

static inline struct td *
td_of(struct ibv_pd *pd)
{
	return pd ? ((struct pd *)pd)->td : NULL;
}

/* Until context_remove(). `pd` may be NULL. */
static inline void
member_use_domain(struct member *member, struct ibv_pd *pd)
{
	member->domain = (struct pd *)pd;
	if (pd)
		member->domain->users++;
}

/* Unless they say otherwise, these return 0 or a positive errno, as verbs do. */

/* context.c */
struct ibv_context *open_the_device(void);
void context_add(struct ibv_context *context, struct member *member, void *object,
		 destroy_fn *destroy);
/* After the library's object is gone: drop its events, and await those that were taken. */
void context_remove(struct ibv_context *context, struct member *member);
/* The same, and free the object. Returns 0. */
int context_free(struct ibv_context *context, struct member *member);
int context_check_owner(struct ibv_context *context);

/* query.c */
int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
		    struct ibv_device_attr_ex *attr, size_t size);
int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr,
	       size_t size);
int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values);
enum ibv_mtu mtu_code(uint32_t bytes);

/* address.c */
uint16_t own_lid(const struct adapter *adapter);
int av_from_ibv(const struct adapter *adapter, const struct ibv_ah_attr *attr, struct plv_av *av);
struct ibv_ah_attr av_to_ibv(const struct plv_av *av);

/* domain.c */
struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int dealloc_td(struct ibv_td *td);
struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
				   struct ibv_parent_domain_init_attr *attr);
/* Bring the CQs of a new QP to the one poller that suits it. */
int place_queues(const struct ibv_qp_init_attr_ex *attr);
void td_note_srq(struct td *td);

/* memory.c */
struct plv_mr *mr_of(struct ibv_mr *mr);
int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
	      struct ibv_sge *sges, uint32_t count);

/* window.c */
struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int dealloc_mw(struct ibv_mw *mw);
int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
/* Make a request that has been started bind a window of type 2. */
int bind_type_2(struct plv_send_wr *wr, struct ibv_mw *mw, uint32_t rkey,
		const struct ibv_mw_bind_info *info);

/* cq.c */
struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr);
int req_notify_cq(struct ibv_cq *cq, int solicited_only);

/* poll.c */
int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wcs);
void cq_extend(struct cq *cq, bool is_single_threaded);

/* qp.c */
struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
void qp_attr_to_ibv(const struct plv_qp_attr *ours, struct ibv_qp_attr *attr);

/* post.c */
int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
/* Post all of them or none. `marks` says which are atomic writes. */
int submit_all(struct qp *qp, struct plv_send_wr *wrs, const bool *marks, unsigned int count);

/* batch.c: make the ibv_wr_* calls work for the operations in `ops`. free() undoes it. */
int batch_create(struct qp *qp, uint64_t ops);

/* atomic_write.c */
int atomic_writes_create(struct qp *qp);
/* As plv_post_send(); but with `marks` it takes all or none. */
int atomic_writes_post(struct qp *qp, const struct plv_send_wr *wrs, const bool *marks,
		       unsigned int count);
void atomic_writes_reset(struct qp *qp);
/* Poll a CQ whose has_atomic_writes is set. They get the opcode IBV_WC_ATOMIC_WRITE. */
int atomic_writes_poll(struct cq *cq, struct plv_wc *wcs, unsigned int count);

#pragma GCC visibility pop

#endif
