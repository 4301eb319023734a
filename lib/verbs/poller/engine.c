/* SPDX-License-Identifier: BSD-3-Clause */
/* Running a poller's engine, excluding it, and waking the thread that sleeps on it. */
#include <sys/eventfd.h>

#include "verbs/internal.h"

bool
plv_poller_allows_threads(const struct plv_poller *poller)
{
	return !(poller->flags & PLV_POLLER_F_NO_THREAD);
}

void
plv_poller_unlock_and_wake(struct plv_poller *poller)
{
	plv_gate_wake(&poller->gate);
	plv_gate_unlock(&poller->gate);
	plv_poller_wake(poller);
}

struct plv_pause
plv_poller_pause(struct plv_poller *poller)
{
	const struct plv_pause pause = { poller, plv_poller_lock(poller) };

	plv_gate_lock(&poller->gate);
	return pause;
}

void
plv_poller_resume(const struct plv_pause *pause)
{
	/* The operation may have started a timer or released queued work. */
	plv_poller_unlock_and_wake(pause->poller);
	plv_poller_unlock(pause->mark);
}

void
plv_cq_exclude_engine(struct plv_cq *cq)
{
	if (plv_cq_runs_engine(cq))
		plv_gate_enter(&cq->poller->gate);
	else
		plv_gate_lock(&cq->poller->gate);
}

void
plv_cq_admit_engine(struct plv_cq *cq)
{
	if (plv_cq_runs_engine(cq))
		plv_gate_leave(&cq->poller->gate);
	else
		plv_gate_unlock(&cq->poller->gate);
}

void
plv_device_quiesce(struct plv_device *dev)
{
	struct plv_poller *poller;

	LIST_FOREACH(poller, &dev->pollers, link) {
		plv_gate_lock(&poller->gate);
		plv_gate_unlock(&poller->gate);
	}
}

void
plv_poller_kick(struct plv_poller *poller)
{
	NO_CANCEL;

	plv_store(&poller->asleep, false);
	eventfd_write(poller->kick_signal, 1);
}

void
plv_poller_expect_kick(struct plv_poller *poller)
{
	eventfd_t ignored;

	eventfd_read(poller->kick_signal, &ignored);
	plv_store(&poller->asleep, true);
}

int
plv_engine_step(struct plv_poller *poller)
{
	plv_gate_enter(&poller->gate);

	int work = poller->dev->ops->progress(poller);

	plv_gate_leave(&poller->gate);
	return work;
}

bool
plv_engine_may_sleep(struct plv_poller *poller)
{
	const struct plv_ops *ops = poller->dev->ops;

	return !ops->progress(poller) && ops->prepare_sleep(poller);
}

int
plv_poller_progress(struct plv_poller *poller)
{
	if (unlikely(plv_poller_is_remote(poller)))
		return poller->mode == PLV_POLLER_EXTERNAL ? plv_engine_step(poller) : 0;
	plv_store(&poller->polled, true);
	if (likely(!plv_poller_is_thread_safe(poller)))
		return plv_engine_step(poller);

	_Atomic bool *mark = plv_biased_lock(&poller->lock);
	int work = plv_engine_step(poller);

	plv_biased_unlock(mark);
	plv_poller_wake(poller);
	return work;
}
