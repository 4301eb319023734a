/* SPDX-License-Identifier: BSD-3-Clause */
/* A poller's doorbell pages and interrupt vector. */
#include <sys/epoll.h>
#include <unistd.h>

#include "erdma/device.h"

static void
free_pages(struct erdma_device *dev, struct erdma_poller *poller)
{
	union erdma_cmd cmd = ERDMA_BLANK_CMD;

	if (!poller->has_pages)
		return;
	cmd.free_db.which = rte_cpu_to_le_32(ERDMA_DB_ALL);
	cmd.free_db.sq_page = rte_cpu_to_le_16(poller->sq_page);
	cmd.free_db.rq_page = rte_cpu_to_le_16(poller->rq_page);
	cmd.free_db.cq_page = rte_cpu_to_le_16(poller->cq_page);
	if (erdma_released(erdma_command(dev, ERDMA_CMD_FREE_DB, &cmd, NULL)))
		plv_log(PLV_LOG_WARNING, "%s", plv_last_error());
}

static int
adopt_pages(struct erdma_device *dev, struct erdma_poller *poller, uint64_t pages)
{
	const size_t page_size = (size_t)getpagesize();

	poller->has_pages = true;
	poller->sq_page = ERDMA_GET(ERDMA_DB_SQ_PAGE, pages);
	poller->rq_page = ERDMA_GET(ERDMA_DB_RQ_PAGE, pages);
	poller->cq_page = ERDMA_GET(ERDMA_DB_CQ_PAGE, pages);
	poller->sq_doorbells = poller->sq_page * page_size;
	/* Crosswise, as Linux rings them: the only use of these pages that is known to work. */
	poller->rq_doorbells = poller->cq_page * page_size;
	poller->cq_doorbells = poller->rq_page * page_size;

	const size_t offsets[] = { poller->sq_doorbells, poller->rq_doorbells,
				   poller->cq_doorbells };

	for (size_t i = 0; i < RTE_DIM(offsets); i++)
		if (offsets[i] < ERDMA_SQ_SPACE ||
		    offsets[i] + ERDMA_PAGE_SIZE > dev->pci->bars[ERDMA_BAR].size)
			return plv_fail(EIO, "%s gave a doorbell page at %#zx, outside their space",
					dev->base.info.name, offsets[i]);
	return 0;
}

static int
find_doorbells(struct erdma_device *dev, struct erdma_poller *poller)
{
	uint64_t results[2];

	poller->spread = true;
	poller->sq_doorbells = ERDMA_SQ_SPACE;
	poller->rq_doorbells = ERDMA_RQ_SPACE;
	poller->cq_doorbells = ERDMA_CQ_SPACE;
	if (!(dev->flags & ERDMA_CAP_EXTEND_DB))
		return 0;

	int err = erdma_command_word(dev, ERDMA_CMD_ALLOC_DB, ERDMA_DB_ALL, results);

	if (err != -EIO)
		return err ?: adopt_pages(dev, poller, results[0]);
	/* None are left. The three doorbells of Linux's own queues need no allocation. */
	poller->spread = false;
	poller->sq_doorbells = ERDMA_KERNEL_SQ_PAGE;
	return 0;
}

/* A sleeper must wake for the AEQ too, or a failed QP's requests would not be flushed. */
static int
watch_vectors(struct erdma_device *dev, struct erdma_poller *poller)
{
	const int fd = epoll_create1(EPOLL_CLOEXEC);

	if (fd < 0)
		return plv_fail_errno("cannot make the poller's descriptor");

	int err = plv_watch(fd, poller->eq->fd) ?: plv_watch(fd, dev->aeq.fd);

	if (err)
		close(fd);
	else
		poller->base.engine_fd = fd;
	return err;
}

int
erdma_poller_create(struct plv_poller *base)
{
	struct erdma_device *dev = erdma_device_of(base->dev);
	struct erdma_poller *poller = erdma_poller_of(base);
	int err = erdma_ceq_get(dev, base->index, &poller->eq) ?: find_doorbells(dev, poller);

	if (!err)
		err = watch_vectors(dev, poller);
	if (err)
		free_pages(dev, poller);
	return err;
}

void
erdma_poller_destroy(struct plv_poller *base)
{
	close(base->engine_fd);
	free_pages(erdma_device_of(base->dev), erdma_poller_of(base));
}
