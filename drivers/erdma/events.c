/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Event queues. Several pollers may share a vector, and all share vector 0.
 * Whoever clears a vector's eventfd drains its EQ afterwards, on everybody's
 * behalf: a fired CQ wakes its own poller, and an event the device's descriptor.
 */
#include <sys/eventfd.h>

#include "erdma/objects.h"
#include "verbs/failure.h"

static uint32_t
number_of(const struct erdma_device *dev, const struct erdma_eq *eq)
{
	return (uint32_t)(eq - dev->ceqs) + 1;
}

static union erdma_cmd
eq_command(uint32_t number)
{
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	cmd.eq.vector = cmd.eq.eqn = (uint8_t)number;
	cmd.eq.type = ERDMA_EQ_TYPE_CEQ;
	return cmd;
}

static int
create_ceq(struct erdma_device *dev, struct erdma_eq *eq)
{
	const uint32_t number = number_of(dev, eq);
	union erdma_cmd cmd = eq_command(number);
	int err = erdma_ring_alloc(dev, ERDMA_EQ_DEPTH * sizeof(*eq->ring), NULL, &eq->memory);

	if (err)
		return err;
	cmd.eq.ring = rte_cpu_to_le_64(eq->memory.entries.iova);
	cmd.eq.log_depth = (uint8_t)rte_log2_u32(ERDMA_EQ_DEPTH);
	cmd.eq.record_low = rte_cpu_to_le_32((uint32_t)eq->memory.record.iova);
	cmd.eq.record_high = rte_cpu_to_le_32((uint32_t)(eq->memory.record.iova >> 32));
	err = erdma_command(dev, ERDMA_CMD_CREATE_EQ, &cmd, NULL);
	if (err) {
		erdma_ring_free(dev, &eq->memory);
		return err;
	}
	pthread_mutex_init(&eq->lock, NULL);
	eq->ring = eq->memory.entries.addr;
	eq->fd = dev->pci->vector_fds[number];
	eq->doorbell = erdma_doorbell_of(dev, &eq->memory,
					 ERDMA_REG_EQ_DOORBELL + number * sizeof(uint64_t));
	return 0;
}

int
erdma_ceq_get(struct erdma_device *dev, uint32_t index, struct erdma_eq **eq)
{
	*eq = &dev->ceqs[index % dev->ceq_count];
	return (*eq)->ring ? 0 : create_ceq(dev, *eq);
}

/* No CQ is left, so even an EQ that the adapter keeps is never written again. */
void
erdma_ceqs_destroy(struct erdma_device *dev)
{
	for (struct erdma_eq *eq = dev->ceqs; eq < dev->ceqs + dev->ceq_count; eq++) {
		union erdma_cmd cmd = eq_command(number_of(dev, eq));

		if (!eq->ring)
			continue;
		erdma_command(dev, ERDMA_CMD_DESTROY_EQ, &cmd, NULL);
		erdma_ring_free(dev, &eq->memory);
		pthread_mutex_destroy(&eq->lock);
	}
}

/* Report the entries consumed, and ask for an interrupt at the next. */
static void
arm(struct erdma_eq *eq)
{
	erdma_ring_doorbell(&eq->doorbell, ERDMA_EQ_DB_ARM | (uint16_t)plv_load(&eq->ci));
}

typedef void handler_fn(struct erdma_device *dev, struct erdma_eq *eq, uint32_t header,
			uint32_t data);

/* Under the EQ's lock. One lap at most, so that a device gone wild cannot hold the caller. */
static int
drain(struct erdma_device *dev, struct erdma_eq *eq, handler_fn *handle)
{
	int count;

	for (count = 0; count < ERDMA_EQ_DEPTH && erdma_eq_has_entry(eq); count++) {
		const uint32_t ci = plv_load(&eq->ci);
		const struct erdma_eqe *entry = &eq->ring[ci % ERDMA_EQ_DEPTH];

		/* The entry's data is read after its owner bit. */
		rte_io_rmb();
		handle(dev, eq, rte_le_to_cpu_32(entry->header), rte_le_to_cpu_32(entry->data));
		plv_store(&eq->ci, ci + 1);
	}
	if (count)
		arm(eq);
	return count;
}

static void
handle_completion(struct erdma_device *dev, struct erdma_eq *eq, uint32_t header,
		  uint32_t data __rte_unused)
{
	struct erdma_cq *cq = erdma_table_get(&dev->cqs, ERDMA_GET(ERDMA_CEQE_CQN, header));

	if (!cq || cq->eq != eq)
		return;
	eq->armed_cqs -= cq->armed;
	cq->armed = false;
	cq->event_count++;
	erdma_count(dev, ERDMA_COUNT_CQ_EVENTS);
	plv_cq_fire(&cq->base);
}

/* Under iWARP, a peer that closes its connection also stops the QP. */
static void
note_failure(struct erdma_qp *qp, bool is_access_error, uint32_t code)
{
	struct plv_failure failure = { .subject = PLV_FAILED_QP, .vendor_err = code };

	if (is_access_error) {
		failure.subject = PLV_FAILED_PEER_REQUEST;
		failure.why =
			"its rkey, range or right is wrong; check that it lies in a region of "
			"the QP's PD that has the remote right for it";
	}
	failure.may_be_normal = !is_access_error;
	plv_qp_note_failure(&qp->base, &failure);
}

static void
handle_async(struct erdma_device *dev, struct erdma_eq *eq __rte_unused, uint32_t header,
	     uint32_t number)
{
	const uint32_t type = ERDMA_GET(ERDMA_AEQE_TYPE, header);
	const uint32_t code = type << 8 | ERDMA_GET(ERDMA_AEQE_SUBTYPE, header);

	erdma_count(dev, ERDMA_COUNT_ASYNC_EVENTS);
	if (type == ERDMA_EVENT_CQ_ERROR) {
		struct erdma_cq *cq = erdma_table_get(&dev->cqs, number);

		if (!cq)
			return;
		plv_store(&cq->broken, true);
		plv_raise_event(&dev->base, PLV_EVENT_CQ_ERR, &cq->base, code);
		return;
	}

	struct erdma_qp *qp = erdma_table_get(&dev->qps, number);

	if (!qp || !qp->exists)
		return;
	if (!plv_load(&qp->failed))
		note_failure(qp, type == ERDMA_EVENT_ACCESS, code);
	erdma_qp_fail(qp);
	plv_raise_event(&dev->base,
			type == ERDMA_EVENT_ACCESS ? PLV_EVENT_QP_ACCESS_ERR : PLV_EVENT_QP_FATAL,
			&qp->base, code);
}

int
erdma_drain_ceq_locked(struct erdma_device *dev, struct erdma_eq *eq)
{
	return drain(dev, eq, handle_completion);
}

int
erdma_drain_aeq_locked(struct erdma_device *dev)
{
	return drain(dev, &dev->aeq, handle_async);
}

/*
 * An interrupt disarms its EQ, and may come after its entry has been consumed by polling,
 * so with `interrupted` the EQ is armed even if it is empty.
 */
static int
serve(struct erdma_device *dev, struct erdma_eq *eq, bool interrupted)
{
	const bool async = eq == &dev->aeq;
	pthread_mutex_t *lock = async ? &dev->event_lock : &eq->lock;

	if (!interrupted && !erdma_eq_has_entry(eq))
		return 0;
	GUARD_MUTEX(lock);

	const int count = drain(dev, eq, async ? handle_async : handle_completion);

	if (!count && interrupted)
		arm(eq);
	return count;
}

static int
serve_interrupt(struct erdma_device *dev, struct erdma_eq *eq)
{
	eventfd_t interrupts;
	const bool interrupted = eventfd_read(eq->fd, &interrupts) == 0;

	if (interrupted && eq == &dev->aeq)
		atomic_fetch_add_explicit(&dev->async_interrupts, 1, memory_order_relaxed);
	return serve(dev, eq, interrupted);
}

int
erdma_drain_aeq(struct erdma_device *dev)
{
	return serve(dev, &dev->aeq, false);
}

int
erdma_progress(struct plv_poller *base)
{
	struct erdma_device *dev = erdma_device_of(base->dev);
	const int fired = serve(dev, erdma_poller_of(base)->eq, false);

	return fired + serve(dev, &dev->aeq, false);
}

bool
erdma_prepare_sleep(struct plv_poller *base)
{
	struct erdma_device *dev = erdma_device_of(base->dev);
	const int fired = serve_interrupt(dev, erdma_poller_of(base)->eq);

	return fired + serve_interrupt(dev, &dev->aeq) == 0;
}

void
erdma_collect_events(struct plv_device *base)
{
	struct erdma_device *dev = erdma_device_of(base);

	serve_interrupt(dev, &dev->aeq);
	erdma_refresh_link(base);
}
