/* SPDX-License-Identifier: BSD-3-Clause */
/* A model's life, and the calls of its host. */
#include <sys/mman.h>

#include "emu/common/core.h"

static void
choose_mac(struct emu *emu)
{
	static const uint8_t unset[sizeof(emu->config.mac)];
	uint8_t *mac = emu->config.mac;

	if (memcmp(mac, unset, sizeof(unset)) != 0)
		return;
	mac[0] = 0x02; /* locally administered */
	memcpy(mac + 2, emu->address.raw + sizeof(emu->address) - sizeof(uint32_t),
	       sizeof(uint32_t));
}

static int
set_up(struct emu *emu)
{
	const struct plv_poller_attr no_thread = { .size = sizeof(no_thread),
						   .flags = PLV_POLLER_F_NO_THREAD };
	struct plv_port_info port = { .size = sizeof(port) };
	void *bar = mmap(NULL, emu->config.model->bar_size, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (bar == MAP_FAILED)
		return plv_fail_errno("cannot map the model's registers");
	emu->bar = bar;
	err = plv_port_query(emu->soft, &port)
		      ?: plv_poller_create(emu->soft, &no_thread, &emu->poller);
	if (err)
		return err;
	emu->address = port.gids[0];
	emu->soft_path_mtu = port.path_mtu;
	choose_mac(emu);
	return emu->config.model->init(emu);
}

int
emu_create(const struct emu_config *config, struct emu_host *host, struct plv_device *soft,
	   struct emu **result)
{
	struct emu *emu = plv_zalloc(config->model->size);
	int err;

	if (!emu)
		return plv_fail(ENOMEM, "no memory for the model");
	emu->config = *config;
	emu->host = host;
	emu->soft = soft;
	/* It makes QPs fail on purpose, and its driver tells why. */
	soft->logs_failures = false;
	emu->stalled = config->stall_after == 0;
	err = set_up(emu);
	if (err) {
		emu_destroy(emu);
		return err;
	}
	*result = emu;
	return 0;
}

void
emu_destroy(struct emu *emu)
{
	if (emu->poller) {
		emu->config.model->fini(emu);
		plv_poller_destroy(emu->poller);
	}
	if (emu->bar)
		munmap(emu->bar, emu->config.model->bar_size);
	free(emu);
}

void
emu_reset(struct emu *emu)
{
	emu->config.model->reset(emu);
}

void *
emu_bar(struct emu *emu)
{
	return emu->bar;
}

uint64_t
emu_bar_read(struct emu *emu, uint64_t offset, unsigned int size)
{
	return emu->config.model->bar_read(emu, offset, size);
}

void
emu_bar_write(struct emu *emu, uint64_t offset, uint64_t value, unsigned int size)
{
	emu->config.model->bar_write(emu, offset, value, size);
}

bool
emu_run(struct emu *emu)
{
	return likely(!emu->stalled) && emu->config.model->run(emu);
}

uint32_t
emu_rounds_per_lap(const struct emu *emu)
{
	return emu->config.model->rounds_per_lap(emu);
}

bool
emu_prepare_sleep(struct emu *emu, int *fd)
{
	struct plv_cq *fired;

	*fd = -1;
	if (emu->stalled)
		return true;
	while (plv_poller_next_cq(emu->poller, &fired) > 0)
		continue;
	*fd = plv_poller_fd(emu->poller);
	return emu->config.model->prepare_sleep(emu);
}

bool
emu_watches_memory(const struct emu *emu)
{
	return emu->watches_memory;
}

void
emu_audit_doorbells(struct emu *emu)
{
	if (emu->config.model->audit_doorbells)
		emu->config.model->audit_doorbells(emu);
}

void
emu_stall(struct emu *emu, bool stalled)
{
	emu->stalled = stalled;
}

const struct emu_stats *
emu_stats(const struct emu *emu)
{
	return &emu->stats;
}
