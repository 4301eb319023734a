/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Watching ports from EAL's interrupt thread. The carrier is polled, as few
 * virtual ports announce it. Everything static here belongs to that thread.
 */
#include <unistd.h>

#include "dpdk/eal.h"
#include "soft/roce/eth/memif.h"
#include "soft/roce/eth/port.h"

#define TICK_US 100000
#define CONNECTING_TICK_US 10000
/* How long a memif client waits between handshakes. It doubles with each that fails. */
#define MIN_BACKOFF_NS (50 * PLV_MS)
#define MAX_BACKOFF_NS (2 * PLV_SECOND)
/*
 * Hanging up on a plain DPDK server that is about to greet us would abort it; see memif.c. One
 * that is still making its pools can be slow just then, so a silent server gets this long.
 */
#define HANDSHAKE_TIMEOUT_NS (5 * PLV_SECOND)
/* Only a lack of memory can keep an alarm from being set. It gets a second to pass. */
#define ALARM_ATTEMPTS 100
#define ALARM_RETRY_US 10000

static LIST_HEAD(, eth_port) ports = LIST_HEAD_INITIALIZER(ports);

void
eth_watch_look(struct eth_port *port)
{
	bool up = eth_port_sense(port);

	if (up == plv_load(&port->link_up))
		return;
	plv_store(&port->link_up, up);
	if (port->watcher)
		port->watcher->carrier_changed(port->watcher, up);
}

static void
admit(struct eth_port *port, bool admitted)
{
	if (port->driver != ETH_DRIVER_MEMIF || port->channels[0].running == admitted)
		return;
	if (admitted)
		eth_memif_populate();
	eth_port_hold(port);
	for (unsigned int i = 0; i < port->channel_count; i++)
		port->channels[i].running = admitted;
	eth_port_release(port);
}

static void
exclude_pollers(void)
{
	struct eth_port *port;

	LIST_FOREACH(port, &ports, watched)
		admit(port, false);
}

/*
 * Pollers may use a memif port while its connection runs through us, and the driver has
 * nothing to act on. Several ports may share a socket, so that means on any connection.
 */
static void
review(struct eth_port *port)
{
	if (port->driver != ETH_DRIVER_MEMIF)
		return;
	if (!eth_memif_has_relay(port->id))
		plv_store(&port->handshake_deadline, 0);
	if (!eth_port_sense(port))
		admit(port, false);
	else if (!port->channels[0].running && eth_memif_is_quiet())
		admit(port, eth_memif_take_relays(port->id) && eth_memif_is_quiet());
}

static void
review_ports(void)
{
	struct eth_port *port;

	LIST_FOREACH(port, &ports, watched) {
		review(port);
		if (pthread_mutex_trylock(&port->lock) == 0) {
			eth_watch_look(port);
			pthread_mutex_unlock(&port->lock);
		}
	}
}

static int
restart(struct eth_port *port)
{
	eth_port_hold(port);

	const int err = eth_port_restart(port);

	eth_port_release(port);
	eth_memif_flush();
	return err;
}

/* A memif client tries to connect once when it starts, and never again. */
static void
reconnect(struct eth_port *port)
{
	uint64_t now = plv_now_ns();

	if (plv_load(&port->link_up)) {
		port->reconnect_at = 0;
		port->backoff_ns = MIN_BACKOFF_NS;
		plv_store(&port->handshake_deadline, 0);
		return;
	}
	if (now < port->reconnect_at || now < plv_load(&port->handshake_deadline))
		return;
	plv_eal_catch_errors();
	if (restart(port) == 0) {
		/* If this fails, review() tries again once there is a carrier. */
		eth_memif_take_relays(port->id);
		plv_store(&port->handshake_deadline, now + HANDSHAKE_TIMEOUT_NS);
		port->reconnect_at = now + port->backoff_ns;
		port->backoff_ns = RTE_MIN(2 * port->backoff_ns, MAX_BACKOFF_NS);
	}
	plv_eal_caught(0);
}

static void
tick(void *argument)
{
	struct eth_port *port = argument;

	if (port->driver == ETH_DRIVER_MEMIF)
		eth_memif_flush();
	review(port);
	/* The thread is the host's too, so it does not wait for a port that is being set up. */
	if (pthread_mutex_trylock(&port->lock) == 0) {
		eth_watch_look(port);
		if (port->is_client)
			reconnect(port);
		eth_reset_tend(port);
		if (port->watcher)
			port->watcher->tick(port->watcher);
		pthread_mutex_unlock(&port->lock);
	}

	const bool connects = port->driver == ETH_DRIVER_MEMIF && !port->listener;
	const uint64_t us = connects && !port->channels[0].running ? CONNECTING_TICK_US : TICK_US;

	for (int attempt = 0; attempt < ALARM_ATTEMPTS; attempt++) {
		if (plv_eal_alarm_set(us, tick, port))
			return;
		usleep(ALARM_RETRY_US);
	}
	plv_log(PLV_LOG_ERROR, "no memory to watch DPDK port %u: open its device again", port->id);
}

static void
begin_watching(void *argument)
{
	struct eth_port *port = argument;

	port->reconnect_at = 0;
	port->backoff_ns = MIN_BACKOFF_NS;
	eth_memif_set_callbacks(exclude_pollers, review_ports);
	LIST_INSERT_HEAD(&ports, port, watched);
	tick(port);
}

int
eth_watch_start(struct eth_port *port, struct eth_watcher *watcher)
{
	port->watcher = watcher;

	int err = plv_eal_call(begin_watching, port);

	if (err)
		port->watcher = NULL;
	return err;
}

static void
end_watching(void *argument)
{
	struct eth_port *port = argument;

	port->watcher = NULL;
	LIST_REMOVE(port, watched);
	plv_eal_alarm_cancel(tick, port);
	admit(port, false);
	/* On any other thread, hanging up could race with the peer's doing the same. */
	if (port->driver != ETH_DRIVER_MEMIF || !port->devargs)
		return;
	plv_eal_catch_errors();
	if (port->keeps_listening)
		eth_port_restart(port);
	else
		rte_eth_dev_stop(port->id);
	plv_eal_caught(0);
	eth_memif_flush();
}

static void
finish_connecting(struct eth_port *port)
{
	pthread_mutex_lock(&port->lock);
	port->reconnect_at = UINT64_MAX;
	pthread_mutex_unlock(&port->lock);
	while (plv_now_ns() < plv_load(&port->handshake_deadline) && !plv_load(&port->link_up))
		usleep(CONNECTING_TICK_US / 50);
}

bool
eth_watch_stop(struct eth_port *port)
{
	if (!port->watcher)
		return true;
	if (port->is_client)
		finish_connecting(port);
	for (int attempt = 0; attempt < ALARM_ATTEMPTS; attempt++) {
		if (plv_eal_call(end_watching, port) == 0) {
			eth_reset_finish(port);
			return true;
		}
		usleep(ALARM_RETRY_US);
	}
	pthread_mutex_lock(&port->lock);
	port->watcher = NULL;
	pthread_mutex_unlock(&port->lock);
	plv_log(PLV_LOG_ERROR, "no memory to release DPDK port %u: it stays open", port->id);
	return false;
}
