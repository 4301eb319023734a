/* SPDX-License-Identifier: BSD-3-Clause */
/* The embedded host: a table of mappings for an IOMMU, eventfds for MSI-X, and a thread. */
#include "emu/embedded.h"

#include <poll.h>
#include <sched.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/thread.h"
#include "emu/erdma/model.h"
#include "erdma/erdma.h"
#include "mem/region.h"
#include "mem/rights.h"
#include "mlx5/mlx5.h"
#include "verbs/driver_list.h"
#include "verbs/gid.h"
#include "verbs/notifier.h"

/*
 * Nothing wakes the thread when the driver rings, so it spins for a while after its
 * last work and then naps, for a share of the time that it has been idle. It naps
 * rather than yields: on a busy core a sleeper gets back in sooner.
 *
 * On the driver's own core spinning only keeps the driver from posting. So each spin
 * that finds nothing halves the next, and a full one is tried again now and then.
 */
#define MAX_SPIN_NS (200 * PLV_US)
#define MIN_SPIN_NS (2 * PLV_US)
#define EMPTY_SPINS_PER_RETRY 64
#define MIN_NAP_NS (10 * PLV_US)
#define MAX_NAP_NS (10 * PLV_MS)
#define NAP_SHARE 8
#define WAKEABLE_NAP_NS (50 * PLV_US) /* for less, asking peers for a wake-up costs too much */
#define ROUNDS_PER_CLOCK_READ 16

struct mapping {
	struct plv_interval iovas;
	uint8_t *memory;
	bool writable;
	bool used; /* the model may remember it */
	struct embedded *owner;
	struct plv_notifier notifier;
};

struct embedded {
	struct plv_pci pci;
	struct emu_host host;
	struct emu *emu;
	struct plv_device *soft;
	pthread_t thread;
	bool has_thread;
	pthread_mutex_t mappings_lock;
	struct plv_interval *mappings;
	alignas(PLV_CACHE_LINE) struct plv_gate gate; /* around every use of `emu` */
	struct plv_memory_user memory_user;
	_Atomic bool has_new_holes;
	_Atomic bool stopping;
};

static struct mapping *
find_mapping(struct embedded *self, uint64_t iova)
{
	struct plv_interval *iovas = plv_interval_find(self->mappings, iova, iova + 1);

	return iovas ? container_of(iovas, struct mapping, iovas) : NULL;
}

/* A card would have pinned the pages. The model loses them, as if their mapping had gone. */
static void
note_hole(struct plv_notifier *notifier)
{
	plv_store_release(&container_of(notifier, struct mapping, notifier)->owner->has_new_holes,
			  true);
}

static int
dma_map(void *context, void *addr, uint64_t iova, size_t length, bool writable)
{
	static const struct plv_notifier_ops notifier_ops = { .invalidate = note_hole };
	struct embedded *self = context;
	struct mapping *mapping;
	int err = plv_check_rights(addr, length, writable);

	if (err)
		return err;
	mapping = malloc(sizeof(*mapping));
	if (!mapping)
		return plv_fail(ENOMEM, "no memory for a DMA mapping");
	*mapping = (struct mapping){
		{ .start = iova, .end = iova + length }, addr, writable, .owner = self
	};
	plv_notifier_add(&mapping->notifier, &notifier_ops, (uintptr_t)addr,
			 (uintptr_t)addr + length);
	GUARD_MUTEX(&self->mappings_lock);
	plv_interval_insert(&self->mappings, &mapping->iovas);
	return 0;
}

static void
dma_unmap(void *context, uint64_t iova, size_t length __rte_unused)
{
	struct embedded *self = context;
	struct mapping *mapping;

	pthread_mutex_lock(&self->mappings_lock);
	mapping = find_mapping(self, iova);
	plv_interval_remove(&self->mappings, &mapping->iovas);
	pthread_mutex_unlock(&self->mappings_lock);
	/* The memory may be gone as soon as this returns, so the model must let go of it first. */
	if (mapping->used && self->emu) {
		plv_gate_lock(&self->gate);
		emu_forget_mappings(self->emu);
		plv_gate_unlock(&self->gate);
	}
	plv_notifier_remove(&mapping->notifier);
	free(mapping);
}

static void *
host_map(struct emu_host *host, uint64_t iova, bool write, uint64_t *run)
{
	struct embedded *self = container_of(host, struct embedded, host);
	GUARD_MUTEX(&self->mappings_lock);
	struct mapping *mapping = find_mapping(self, iova);

	if (!mapping || (write && !mapping->writable))
		return NULL;
	mapping->used = true;
	*run = mapping->iovas.end - iova;
	return plv_notifier_run(&mapping->notifier, mapping->memory + (iova - mapping->iovas.start),
				run);
}

static void
host_interrupt(struct emu_host *host, unsigned int vector)
{
	eventfd_write(container_of(host, struct embedded, host)->pci.vector_fds[vector], 1);
}

static void
enter(struct embedded *self)
{
	plv_gate_enter(&self->gate);
	if (unlikely(plv_load(&self->has_new_holes)) &&
	    atomic_exchange(&self->has_new_holes, false))
		emu_forget_mappings(self->emu);
}

static bool
run_round(struct embedded *self)
{
	bool worked;

	enter(self);
	worked = emu_run(self->emu);
	plv_gate_leave(&self->gate);
	return worked;
}

/* Returns how many rounds must come before the next nap: after a long one, all queues get a look.
 */
static uint32_t
nap(struct embedded *self, uint64_t idle_ns)
{
	uint64_t ns = RTE_MAX(idle_ns / NAP_SHARE, MIN_NAP_NS);
	struct timespec length = { .tv_nsec = (long)RTE_MIN(ns, MAX_NAP_NS) };
	struct pollfd peers = { .fd = -1, .events = POLLIN };
	uint32_t lap = 0;
	bool quiet = true;

	if (ns >= WAKEABLE_NAP_NS) {
		enter(self);
		quiet = emu_prepare_sleep(self->emu, &peers.fd);
		lap = emu_rounds_per_lap(self->emu);
		plv_gate_leave(&self->gate);
	}
	if (quiet)
		ppoll(&peers, 1, &length, NULL);
	return lap;
}

/* Run until there is work or the function stops. Returns how long that took, roughly. */
static uint64_t
await_work(struct embedded *self, uint64_t spin_ns)
{
	uint64_t since = 0, idle_ns = 0;
	uint32_t lap = 0;

	for (uint32_t round = 1; !plv_load(&self->stopping) && !run_round(self); round++) {
		if (round % ROUNDS_PER_CLOCK_READ == 0 || idle_ns > spin_ns) {
			uint64_t now = plv_now_ns();

			since = since ?: now - 1;
			idle_ns = now - since;
		}
		if (lap)
			lap--;
		else if (idle_ns > spin_ns)
			lap = nap(self, idle_ns);
	}
	return idle_ns;
}

static void *
run_model(void *context)
{
	struct embedded *self = context;
	uint64_t spin_ns = MAX_SPIN_NS;
	uint32_t empty_spins = 0;

	prctl(PR_SET_NAME, "plv-emu");
	prctl(PR_SET_TIMERSLACK, PLV_US);
	while (!plv_load(&self->stopping)) {
		bool retry = empty_spins % EMPTY_SPINS_PER_RETRY == 0;
		uint64_t limit = retry ? MAX_SPIN_NS : spin_ns;
		uint64_t idle_ns = await_work(self, limit);

		if (idle_ns > limit) {
			spin_ns = RTE_MAX(spin_ns / 2, MIN_SPIN_NS);
			empty_spins++;
		} else if (idle_ns) {
			spin_ns = MAX_SPIN_NS;
		}
	}
	return NULL;
}

static int
start_thread(struct embedded *self, const struct plv_devargs *args)
{
	uint64_t cpu = 0;
	int pinned = plv_devargs_uint(args, "cpu", 0, CPU_SETSIZE - 1, &cpu);
	int err;

	if (pinned < 0)
		return pinned;
	err = plv_thread_start(&self->thread, "the adapter model", pinned ? (long)cpu : PLV_ANY_CPU,
			       run_model, self);
	self->has_thread = err == 0;
	return err == -EINVAL ? plv_fail(EINVAL, "cpu=%u: %s", (unsigned int)cpu, plv_last_error())
			      : err;
}

static void
stop_function(struct plv_pci *pci)
{
	struct embedded *self = container_of(pci, struct embedded, pci);

	plv_store(&self->stopping, true);
	if (self->has_thread)
		pthread_join(self->thread, NULL);
	self->has_thread = false;
}

static void
close_function(struct plv_pci *pci)
{
	struct embedded *self = container_of(pci, struct embedded, pci);

	stop_function(pci);
	if (self->emu)
		emu_destroy(self->emu);
	self->emu = NULL;
	plv_dma_space_destroy(pci->dma);
	for (uint32_t i = 0; i < pci->vector_count; i++)
		close(pci->vector_fds[i]);
	self->soft->ops->close(self->soft);
	pthread_mutex_destroy(&self->mappings_lock);
	plv_memory_user_remove(&self->memory_user);
	plv_gate_fini(&self->gate);
	free(self);
}

static int
set_up(struct embedded *self, const struct emu_config *config, const struct plv_devargs *args)
{
	const struct plv_dma_backend backend = {
		.map = dma_map,
		.unmap = dma_unmap,
		.context = self,
		.node = PLV_ANY_NODE,
	};
	struct plv_pci *pci = &self->pci;
	int err = plv_fence_init() ?: plv_dma_space_create(&backend, &pci->dma);

	err = err ?: emu_create(config, &self->host, self->soft, &self->emu);
	if (err)
		return err;
	for (; pci->vector_count < config->vectors; pci->vector_count++) {
		pci->vector_fds[pci->vector_count] = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
		if (pci->vector_fds[pci->vector_count] < 0)
			return plv_fail_errno("cannot make the adapter model's interrupts");
	}
	pci->bars[0] = (struct plv_pci_bar){ emu_bar(self->emu), config->model->bar_size };
	return start_thread(self, args);
}

/* Takes `soft` over: it is closed with the function, or at once on failure. */
static int
open_function(const struct emu_config *config, const struct plv_devargs *args,
	      struct plv_device *soft, struct plv_pci **pci)
{
	struct embedded *self = plv_zalloc(sizeof(*self));
	int err;

	if (!self) {
		soft->ops->close(soft);
		return plv_fail(ENOMEM, "no memory for the adapter model");
	}
	self->pci = (struct plv_pci){
		.name = "emu",
		.node = PLV_ANY_NODE,
		.stop = stop_function,
		.close = close_function,
	};
	self->host = (struct emu_host){ .map = host_map, .interrupt = host_interrupt };
	self->soft = soft;
	pthread_mutex_init(&self->mappings_lock, NULL);
	plv_gate_init(&self->gate);
	plv_memory_user_add(&self->memory_user, &self->gate);
	err = set_up(self, config, args);
	if (err)
		close_function(&self->pci);
	else
		*pci = &self->pci;
	return err;
}

/* Only the model uses this device, so it goes past the registry's list of open ones. */
static int
open_soft(const struct plv_devargs *args, struct plv_device **soft)
{
	char *name;
	int err = emu_soft_name(args, &name);

	if (err)
		return err;
	err = plv_driver_open(name, soft);
	free(name);
	return err;
}

/* The adapter's driver, on its model, on a software device. */
static int
open_emu(const struct plv_devargs *args, struct plv_device **dev)
{
	const char *personality = plv_devargs_get(args, "personality");
	const char *via = plv_devargs_get(args, "via");
	char name[sizeof((*dev)->info.name)], text[PLV_GID_TEXT_SIZE];
	/* The software device finds its own next hops, so any will do where there is no interface.
	 */
	static const uint8_t gateway[] = { 0xee, 0xff, 0xff, 0xff, 0xff, 0xff };
	static const char *const mlx5_keys[] = { EMU_COMMON_KEYS, "cpu", HCA_KEYS, NULL };
	struct emu_config config;
	struct plv_device *soft;
	struct plv_pci *pci;
	struct plv_gid ip;
	int err = emu_config_parse(args, &config);
	const bool is_erdma = err || config.model == &emu_erdma_model;

	err = err ?: is_erdma ? 0 : plv_devargs_check(args, mlx5_keys);
	err = err ?: open_soft(args, &soft);
	if (err)
		return err;
	ip = soft->port.gids[0];
	snprintf(name, sizeof(name), "emu,ip=%s,%s=%s%s%s", plv_gid_format(&ip, text),
		 is_erdma ? "personality" : "model",
		 is_erdma ? personality ?: "iwarp" : config.model->name, via ? ",via=" : "",
		 via ?: "");
	return open_function(&config, args, soft, &pci)
		       ?: (is_erdma ? erdma_open : hca_open)(pci, &ip, gateway, name, args, dev);
}

/* With cpu=N the thread runs on that CPU. Otherwise it may run wherever its opener may. */
static const char *const keys[] = { EMU_KEYS, "cpu", ERDMA_KEYS, NULL };
PLV_DRIVER(emu, .keys = keys, .open = open_emu);

void
emu_embedded_stats(struct plv_pci *pci, struct emu_stats *stats)
{
	struct embedded *self = container_of(pci, struct embedded, pci);

	plv_gate_lock(&self->gate);
	emu_audit_doorbells(self->emu);
	*stats = *emu_stats(self->emu);
	plv_gate_unlock(&self->gate);
}

void
emu_embedded_stall(struct plv_pci *pci, bool stalled)
{
	struct embedded *self = container_of(pci, struct embedded, pci);

	plv_gate_lock(&self->gate);
	emu_stall(self->emu, stalled);
	plv_gate_unlock(&self->gate);
}
