/* SPDX-License-Identifier: BSD-3-Clause */
/* What the status table says of pollers and QPs, and the QPs' counters. */
#include "base/probe.h"
#include "verbs/internal.h"

void
plv_poller_publish(struct plv_poller *poller)
{
	struct plv_row *row = poller->row;

	GUARD_ROW(poller->dev, row);
	row->kind = PLV_ROW_POLLER;
	row->poller = poller->index;
	row->type = poller->mode;
	row->is_thread_safe = plv_poller_is_thread_safe(poller);
}

/* With the row guarded. */
static void
publish_state(struct plv_qp *qp)
{
	const uint32_t state = plv_load(&qp->state);

	if (state != qp->row->state)
		PLV_PROBE(qp_state, qp->num, (uint32_t)qp->row->state, state);
	qp->row->state = state;
}

/* The queues are empty. */
static void
start_afresh(struct plv_qp *qp)
{
	const _Atomic uint64_t *stats = qp->row->stats;

	plv_qp_set(qp, PLV_STAT_SENDS_ENDED, plv_load(&stats[PLV_STAT_TX_MESSAGES]));
	plv_qp_set(qp, PLV_STAT_RECVS_FAILED,
		   plv_load(&stats[PLV_STAT_RECVS_POSTED]) -
			   plv_load(&stats[PLV_STAT_RX_MESSAGES]));
	plv_qp_set(qp, PLV_STAT_RTT_NS, 0);
	plv_qp_set(qp, PLV_STAT_WINDOW, 0);
	plv_qp_set(qp, PLV_STAT_BACKLOG, 0);
}

void
plv_qp_publish(struct plv_qp *qp, bool is_fresh)
{
	struct plv_row *row = qp->row;

	GUARD_ROW(qp->pd->dev, row);
	if (is_fresh)
		qp->failure = (struct plv_last_failure){ 0 };
	if (qp->owner)
		return;
	row->kind = PLV_ROW_QP;
	row->type = qp->init.type;
	row->has_srq = qp->init.srq != NULL;
	row->num = qp->num;
	row->poller = qp->poller->index;
	row->max_send_wr = qp->init.max_send_wr * (qp->init.dci_streams ?: 1);
	row->max_recv_wr = qp->init.max_recv_wr;
	if (plv_qp_is_connected(qp)) {
		row->peer = qp->attr.av.dgid;
		row->peer_qpn = qp->attr.dest_qpn;
		row->path_mtu = qp->attr.path_mtu;
	}
	publish_state(qp);
	if (is_fresh)
		start_afresh(qp);
}

void
plv_qp_failed(struct plv_qp *qp)
{
	NO_CANCEL;
	GUARD_ROW(qp->pd->dev, qp->row);
	if (!qp->owner)
		publish_state(qp);
	if (qp->watcher)
		qp->watcher->on_failure(qp->watcher);
}

void
plv_qp_note_retransmit(const struct plv_qp *qp)
{
	plv_qp_count(qp, PLV_STAT_RETRANSMITS, 1);
	PLV_PROBE(retransmit, qp->num, qp->attr.dest_qpn);
}

void
plv_qp_note_rnr_wait(const struct plv_qp *qp)
{
	plv_qp_count(qp, PLV_STAT_RNR_WAITS, 1);
	plv_qp_set(qp, PLV_STAT_RNR_WAITING, 1);
	PLV_PROBE(rnr_wait, qp->num, qp->attr.dest_qpn);
}

void
plv_qp_report_backlog(struct plv_qp *qp, uint64_t backlog, uint64_t refusals)
{
	plv_qp_set(qp, PLV_STAT_BACKLOG, backlog);
	plv_qp_count(qp, PLV_STAT_REFUSALS, refusals);
}

int
plv_qp_counters(struct plv_qp *qp, struct plv_counter *counters, unsigned int capacity)
{
	struct plv_counters list = { .out = counters, .capacity = capacity };

	PLV_REQUIRE(qp);
	PLV_REQUIRE_OWNER(qp->pd->dev);
	if (capacity)
		PLV_REQUIRE(counters);
	GUARD_MUTEX(&qp->pd->dev->event_lock);
	for (size_t i = 0; i < RTE_DIM(plv_qp_counter_list); i++) {
		const struct plv_qp_counter *counter = &plv_qp_counter_list[i];

		if (plv_counter_is_kept(counter, qp->pd->dev->qp_counts))
			plv_counters_add(&list, counter->name,
					 plv_row_stat(qp->row, counter->stat));
	}
	return (int)list.count;
}
