/* SPDX-License-Identifier: BSD-3-Clause */
/* The card's queues, as objects. What posting and polling keep in them is in datapath.h. */
#ifndef PLV_VERBS_QUEUES_H
#define PLV_VERBS_QUEUES_H

#include "datapath.h"

#define VERBS_QP_BUCKETS 1024
/* A card has this long to flush a failed QP. Some never flush what was posted after it failed. */
#define VERBS_FLUSH_GRACE_NS (250 * PLV_MS)

struct verbs_poller {
	struct plv_poller base;
	struct ibv_comp_channel *channel;
	uint32_t awaited; /* CQs from which the card owes an event */
	LIST_HEAD(, verbs_cq) cqs;
	LIST_HEAD(, verbs_qp) qps[VERBS_QP_BUCKETS];

	/* QPs fail, and on iWARP connect, on any thread. This covers what that changes. */
	pthread_mutex_t lock;
	int timer; /* a timerfd: the card has had its time to flush */
	_Atomic bool timer_runs;
};

/* The context of a CQ in libibverbs. */
struct verbs_arming {
	struct plv_cq *cq;
	uint32_t events; /* that have been taken */
	bool is_armed;	 /* for us: the next completion fires it */
	bool is_awaited; /* in the card, which cannot be disarmed */
};

struct verbs_cq {
	struct plv_cq base;
	struct ibv_cq *ibv;
	struct verbs_backlog backlog;
	uint32_t senders; /* QPs whose send_cq it is */
	struct verbs_arming arming;
	bool is_solicited; /* the arming is */
	bool has_news;	   /* a completion has been taken from the card, or made, since then */
	LIST_ENTRY(verbs_cq) link;
};

struct verbs_qp {
	struct plv_qp base;
	struct ibv_qp *ibv;
	_Atomic bool is_open; /* the card takes its sends */
	struct verbs_sender sender;
	struct verbs_ring sq, rq;
	_Atomic uint64_t failed_at; /* 0 unless it has failed since its last reset */
	struct verbs_meeting *meeting;
	LIST_ENTRY(verbs_qp) link;
};

struct verbs_srq {
	struct plv_srq base;
	struct ibv_srq *ibv;
	struct verbs_pool pool;
};

static inline struct verbs_qp *
verbs_find_qp(const struct plv_poller *poller, uint32_t num)
{
	struct verbs_qp *qp;

	LIST_FOREACH(qp, &VERBS_OF(poller, poller)->qps[num % VERBS_QP_BUCKETS], link)
		if (qp->base.num == num)
			break;
	return qp;
}

/* failure.c: these run on any thread. */
/* Put the QP in ERR. Its oldest send that the card does not complete gets `status`. */
void verbs_qp_fail(struct verbs_qp *qp, enum plv_wc_status status);
/* Ask the card whether it has failed. */
void verbs_qp_refresh(struct plv_qp *base);
/* Under the poller's lock: have polls flush a failed QP's ring. */
void verbs_await_flush(struct verbs_ring *ring);

/* cq.c */
int verbs_cq_create(struct plv_cq *base);
int verbs_cq_resize(struct plv_cq *base, uint32_t depth);
int verbs_cq_destroy(struct plv_cq *base);
int verbs_cq_destroy_in_card(struct ibv_cq *ibv);
int verbs_vector_of(const struct plv_poller *poller);

/* events.c */
int verbs_poller_create(struct plv_poller *base);
void verbs_poller_destroy(struct plv_poller *base);
int verbs_progress(struct plv_poller *base);
bool verbs_prepare_sleep(struct plv_poller *base);
/* The card has been told to arm the CQ. */
void verbs_note_arming(struct verbs_arming *arming);
int verbs_cq_arm(struct plv_cq *base, uint32_t flags);
void verbs_collect_events(struct plv_device *base);

/* qp.c */
int verbs_qp_create(struct plv_qp *base);
int verbs_qp_destroy(struct plv_qp *base);
int verbs_qp_modify(struct plv_qp *base, const struct plv_qp_attr *attr, uint64_t mask);
void verbs_qp_modified(struct plv_qp *base);

/* attributes.c */
enum ibv_qp_type verbs_type_of(const struct plv_qp *qp);
int verbs_modify_in_card(struct plv_qp *qp, const struct plv_qp_attr *attr, uint64_t mask);
bool verbs_has_failed_in_card(struct plv_qp *qp);
void verbs_qp_observe(struct plv_qp *base, struct plv_qp_attr *attr);
int verbs_qp_attach(struct plv_qp *base, const struct plv_gid *group);
int verbs_qp_detach(struct plv_qp *base, const struct plv_gid *group);

/* srq.c */
int verbs_srq_create(struct plv_srq *base);
void verbs_srq_destroy(struct plv_srq *base);
int verbs_srq_resize(struct plv_srq *base, uint32_t max_wr);
int verbs_srq_arm_in_card(struct plv_srq *base, struct ibv_srq *ibv, uint32_t limit);
int verbs_srq_arm(struct plv_srq *base, uint32_t limit);

/* rendezvous.c: under the device's lock. */
int verbs_qp_listen(struct plv_qp *base, uint16_t *tcp_port);
/* Start to connect an iWARP QP to the peer that `attr` names. */
int verbs_meeting_start(struct verbs_qp *qp, const struct plv_qp_attr *attr);
/* End its connection, or the attempt. */
void verbs_meeting_end(struct verbs_qp *qp);
void verbs_rendezvous_close(struct verbs_device *dev);

#endif
