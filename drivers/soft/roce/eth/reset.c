/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Bringing a port back when its driver asks for a reset, as a VF's does after its PF's. Each
 * attempt has a thread of its own: it can take seconds, and some drivers need EAL's interrupt
 * thread to run meanwhile.
 */
#include "base/thread.h"
#include "soft/roce/eth/port.h"

#define MIN_BACKOFF_NS (50 * PLV_MS)
#define MAX_BACKOFF_NS PLV_SECOND

static void *
attempt(void *argument)
{
	struct eth_port *port = argument;
	struct eth_reset *reset = &port->reset;

	pthread_setname_np(pthread_self(), "plv-reset");
	GUARD_MUTEX(&port->lock);
	/* A request that comes from now on may be for a later fault. */
	plv_store(&reset->is_due, false);
	if (eth_port_reset(port) == 0) {
		plv_log(PLV_LOG_INFO, "DPDK port %s has been reset", port->devargs);
		reset->backoff_ns = 0;
		return NULL;
	}
	if (!reset->backoff_ns)
		plv_log(PLV_LOG_WARNING, "%s; trying again", plv_last_error());
	plv_store(&reset->is_due, true);
	reset->backoff_ns = RTE_MIN(2 * reset->backoff_ns ?: MIN_BACKOFF_NS, MAX_BACKOFF_NS);
	reset->retry_at = plv_now_ns() + reset->backoff_ns;
	return NULL;
}

void
eth_reset_tend(struct eth_port *port)
{
	struct eth_reset *reset = &port->reset;

	if (reset->has_thread && pthread_tryjoin_np(reset->thread, NULL) != 0)
		return;
	/* The carrier goes first, so that neighbours are told when it is back. */
	reset->has_thread =
		plv_load(&reset->is_due) && !plv_load(&port->link_up) &&
		plv_now_ns() >= reset->retry_at &&
		plv_thread_start(&reset->thread, "a port's reset", PLV_ANY_CPU, attempt, port) == 0;
}

void
eth_reset_finish(struct eth_port *port)
{
	if (port->reset.has_thread)
		pthread_join(port->reset.thread, NULL);
	port->reset.has_thread = false;
}
