/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Event queues. Vector 0 serves requests for pages and asynchronous events, and each other vector
 * the completions of some pollers. Whoever clears a vector's eventfd drains its EQs for everybody.
 */
#include <search.h>
#include <sys/eventfd.h>

#include "mlx5/hca.h"
#include "verbs/failure.h"

#define LOG_PAGE_EQ_SIZE 8
#define LOG_ASYNC_EQ_SIZE 14
#define LOG_COMPLETION_EQ_SIZE 12

static const struct {
	uint8_t ours, theirs;
} qp_events[] = {
	{ PLV_EVENT_COMM_EST, CX_EVENT_ESTABLISHED },
	{ PLV_EVENT_QP_FATAL, CX_EVENT_QP_FATAL },
	{ PLV_EVENT_QP_REQ_ERR, CX_EVENT_QP_INVALID_REQUEST },
	{ PLV_EVENT_QP_ACCESS_ERR, CX_EVENT_QP_ACCESS_ERROR },
	{ PLV_EVENT_QP_LAST_WQE_REACHED, CX_EVENT_LAST_WQE },
};

static int
create_eq(struct hca *hca, struct hca_eq *eq, uint32_t log_size, uint32_t vector, uint64_t events)
{
	HCA_INPUT(in, CX_LONG_SIZE, CREATE_EQ);
	struct hca_ring ring = { 0 };
	int err = hca_ring_alloc(hca, sizeof(struct cx_eqe) << log_size, &ring);

	if (err)
		return err;
	for (uint32_t i = 0; i < 1u << log_size; i++)
		((struct cx_eqe *)ring.entries.addr)[i].owner = CX_OWNER;
	cx_set(in, CX_DATA + CX_RING_LOG_DEPTH, log_size);
	cx_set(in, CX_DATA + CX_RING_UAR, hca->uar);
	cx_set(in, CX_DATA + CX_EQC_VECTOR, vector);
	cx_set64(in, CX_EQ_EVENTS, events);
	err = hca_ring_create(hca, &ring, in, CX_DATA + CX_RING_LOG_PAGE, &eq->number);
	if (err)
		return err;
	eq->log_size = log_size;
	eq->vector = vector;
	eq->ring = ring;
	hca_eq_arm(hca, eq);
	return 0;
}

int
hca_events_open(struct hca *hca)
{
	uint64_t events = RTE_BIT64(CX_EVENT_CQ_ERROR) | RTE_BIT64(CX_EVENT_SRQ_LIMIT) |
			  RTE_BIT64(CX_EVENT_PORT_CHANGE);

	for (size_t i = 0; i < RTE_DIM(qp_events); i++)
		events |= RTE_BIT64(qp_events[i].theirs);
	return hca_uar_alloc(hca, &hca->uar)
		?: create_eq(hca, &hca->page_eq, LOG_PAGE_EQ_SIZE, 0, RTE_BIT64(CX_EVENT_PAGE_REQUEST))
		?: create_eq(hca, &hca->async_eq, LOG_ASYNC_EQ_SIZE, 0, events)
		?: plv_watch(hca->base.event_fd, hca->pci->vector_fds[0]);
}

int
hca_completion_eq(struct hca *hca, uint32_t poller, struct hca_eq **eq)
{
	const uint32_t place = poller % (hca->pci->vector_count - 1);

	*eq = &hca->completion_eqs[place];
	return (*eq)->ring.entries.addr ? 0
					: create_eq(hca, *eq, LOG_COMPLETION_EQ_SIZE, place + 1, 0);
}

static void
each_eq(struct hca *hca, void (*visit)(struct hca *hca, struct hca_eq *eq))
{
	for (size_t i = 0; i < RTE_DIM(hca->completion_eqs); i++)
		visit(hca, &hca->completion_eqs[i]);
	visit(hca, &hca->async_eq);
	visit(hca, &hca->page_eq);
}

static void
destroy_eq(struct hca *hca, struct hca_eq *eq)
{
	if (eq->ring.entries.addr)
		hca_ring_destroy(hca, &eq->ring, CX_CMD_DESTROY_EQ, eq->number);
}

static void
free_eq(struct hca *hca, struct hca_eq *eq)
{
	hca_ring_free(hca, &eq->ring);
}

void
hca_events_close(struct hca *hca)
{
	each_eq(hca, destroy_eq);
	if (hca->uar)
		hca_command_on(hca, CX_CMD_DEALLOC_UAR, hca->uar, NULL);
}

void
hca_events_free(struct hca *hca)
{
	each_eq(hca, free_eq);
}

static int
compare_names(const void *a, const void *b)
{
	return (int)((const struct hca_name *)a)->number -
	       (int)((const struct hca_name *)b)->number;
}

static void *
find(void *const *tree, rte_be32_t number)
{
	struct hca_name *const *found =
		tfind(&(struct hca_name){ .number = rte_be_to_cpu_32(number) & CX_INDEX_MASK },
		      tree, compare_names);

	return found ? (*found)->object : NULL;
}

static void
pass_on_async(struct hca *hca, const struct cx_eqe *entry)
{
	void *object;

	for (size_t i = 0; i < RTE_DIM(qp_events); i++)
		if (entry->type == qp_events[i].theirs && (object = find(&hca->qps, entry->number)))
			plv_qp_pass_on(object, qp_events[i].ours);
	if (entry->type == CX_EVENT_SRQ_LIMIT && (object = find(&hca->srqs, entry->number)))
		plv_raise_event(&hca->base, PLV_EVENT_SRQ_LIMIT_REACHED, object, 0);
	if (entry->type == CX_EVENT_CQ_ERROR && (object = find(&hca->cqs, entry->subject))) {
		plv_store(&CX_OF(cq, object)->is_broken, true);
		plv_raise_event(&hca->base, PLV_EVENT_CQ_ERR, object, entry->cq_syndrome);
	}
	/* The port's state is under the device's lock, so the next to collect events looks. */
	if (entry->type == CX_EVENT_PORT_CHANGE) {
		plv_store(&hca->link_may_have_changed, true);
		eventfd_write(hca->pci->vector_fds[0], 1);
	}
}

static void
fire(struct hca *hca, struct hca_eq *eq, const struct cx_eqe *entry)
{
	struct hca_cq *cq = find(&hca->cqs, entry->number);

	if (!cq)
		return;
	eq->armed_cqs -= cq->is_armed;
	cq->is_armed = false;
	cq->events++;
	plv_cq_fire(&cq->base.base);
}

/* One lap at most, so that an adapter gone wild cannot hold the caller. */
int
hca_drain(struct hca *hca, struct hca_eq *eq)
{
	NO_CANCEL;
	const struct cx_eqe *entry;
	int count = 0;

	for (; count < 1 << eq->log_size && (entry = hca_eq_peek(eq)); count++, eq->ci++) {
		if (eq == &hca->async_eq)
			pass_on_async(hca, entry);
		else
			fire(hca, eq, entry);
	}
	if (count)
		hca_eq_arm(hca, eq);
	return count;
}

/* An earlier object of that number may have left events. */
int
hca_name_add(struct hca *hca, void **tree, struct hca_name *name, void *object)
{
	GUARD_MUTEX(&hca->event_lock);
	hca_drain(hca, &hca->async_eq);
	name->object = object;
	return tsearch(name, tree, compare_names) ? 0 : plv_fail(ENOMEM, "out of memory");
}

void
hca_name_remove(struct hca *hca, void **tree, struct hca_name *name)
{
	GUARD_MUTEX(&hca->event_lock);
	tdelete(name, tree, compare_names);
}

/* An interrupt disarms its EQ, and may come after its entry has been taken, so it always arms
 * again. */
static int
serve(struct hca *hca, struct hca_eq *eq, bool was_interrupted)
{
	if (!was_interrupted && !hca_eq_peek(eq))
		return 0;
	GUARD_MUTEX(&hca->event_lock);

	const int count = hca_drain(hca, eq);

	if (!count)
		hca_eq_arm(hca, eq);
	return count;
}

static void
serve_pages(struct hca *hca)
{
	NO_CANCEL;

	if (!hca_eq_peek(&hca->page_eq))
		return;
	GUARD_MUTEX(&hca->command_lock);
	hca_serve_page_requests(hca);
}

static bool
take_interrupt(const struct hca *hca, const struct hca_eq *eq)
{
	NO_CANCEL;

	return eventfd_read(hca->pci->vector_fds[eq->vector], &(eventfd_t){ 0 }) == 0;
}

int
hca_progress(struct plv_poller *base)
{
	struct hca *hca = hca_of(base->dev);

	serve_pages(hca);
	return serve(hca, HCA_OF(poller, base)->eq, false) + serve(hca, &hca->async_eq, false);
}

bool
hca_prepare_sleep(struct plv_poller *base)
{
	struct hca_eq *eq = HCA_OF(poller, base)->eq;

	return !serve(hca_of(base->dev), eq, take_interrupt(hca_of(base->dev), eq));
}

void
hca_collect_events(struct hca *hca)
{
	serve(hca, &hca->async_eq, take_interrupt(hca, &hca->async_eq));
	serve_pages(hca);
}
