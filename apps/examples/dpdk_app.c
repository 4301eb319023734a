/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Inside a DPDK application: it starts its own EAL, runs the pollers on a worker
 * lcore, and sends from and receives into its mbuf pool, with no buffer in between.
 *
 * Usage: dpdk-app -l 0,1 [EAL OPTIONS] -- [SENDER-DEVICE [RECEIVER-DEVICE]]
 */
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_launch.h>
#include <rte_mbuf.h>

#include "example.h"

#define MESSAGES 4096
#define BURST 32
#define LENGTH 1000
#define MAX_CHUNKS 64

/* A pool's memory comes in chunks: a region for each. */
struct pool_keys {
	struct end *end;
	struct {
		const char *start;
		size_t length;
		struct plv_mr *mr;
	} chunks[MAX_CHUNKS];
};

static struct end sender, receiver;
static atomic_bool stop;

static void
register_chunk(struct rte_mempool *pool __rte_unused, void *arg, struct rte_mempool_memhdr *chunk,
	       unsigned int index)
{
	struct pool_keys *keys = arg;

	if (index == MAX_CHUNKS)
		errx(1, "the pool has more than %d chunks", MAX_CHUNKS);
	keys->chunks[index].start = chunk->addr;
	keys->chunks[index].length = chunk->len;
	check(plv_mr_reg(keys->end->pd, chunk->addr, chunk->len, LOCAL_WRITE,
			 &keys->chunks[index].mr));
}

static struct plv_sge
data_of(const struct pool_keys *keys, struct rte_mbuf *mbuf)
{
	const char *data = rte_pktmbuf_mtod(mbuf, char *);
	int i = 0;

	while ((uintptr_t)data - (uintptr_t)keys->chunks[i].start >= keys->chunks[i].length)
		i++;
	return (struct plv_sge){ (uintptr_t)data, LENGTH, plv_mr_lkey(keys->chunks[i].mr) };
}

static int
poll_devices(void *arg __rte_unused)
{
	/* An lcore that has its CPU to itself need not yield. */
	while (!atomic_load(&stop))
		if (!(plv_poller_progress(sender.poller) | plv_poller_progress(receiver.poller)))
			sched_yield();
	return 0;
}

static void
move_burst(struct rte_mempool *pool, const struct pool_keys keys[2], int first)
{
	struct rte_mbuf *mbufs[2 * BURST], **in = mbufs + BURST;

	if (rte_pktmbuf_alloc_bulk(pool, mbufs, RTE_DIM(mbufs)) < 0)
		errx(1, "the pool is empty");
	for (int i = 0; i < BURST; i++) {
		memset(rte_pktmbuf_mtod(mbufs[i], char *), 1 + (first + i) % 251, LENGTH);
		post_receive(&receiver, i, data_of(&keys[1], in[i]));
		post(&sender,
		     (struct plv_send_wr){ .opcode = PLV_WR_SEND,
					   .flags = i == BURST - 1 ? PLV_SEND_SIGNALED : 0 },
		     data_of(&keys[0], mbufs[i]));
	}
	for (int i = 0; i < BURST; i++)
		if (next_receive(&receiver).byte_len != LENGTH ||
		    memcmp(rte_pktmbuf_mtod(in[i], char *), rte_pktmbuf_mtod(mbufs[i], char *),
			   LENGTH) != 0)
			errx(1, "message %d arrived changed", first + i);
	/* The mbufs are the device's until their sends have completed. */
	next_completion(&sender);
	rte_pktmbuf_free_bulk(mbufs, RTE_DIM(mbufs));
}

int
main(int argc, char **argv)
{
	static struct pool_keys keys[2] = { { .end = &sender }, { .end = &receiver } };
	int used = rte_eal_init(argc, argv);

	if (used < 0 || rte_lcore_count() < 2)
		errx(2, "EAL needs valid options, with two lcores (-l 0,1)");
	argc -= used;
	argv += used;

	const char *device = argc > 1 ? argv[1] : "shm";
	struct rte_mempool *pool =
		rte_pktmbuf_pool_create("app", 511, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);

	if (!pool)
		errx(1, "cannot make the mbuf pool: %s", rte_strerror(rte_errno));
	open_end(&sender, device, PLV_POLLER_EXTERNAL);
	open_end(&receiver, argc > 2 ? argv[2] : device, PLV_POLLER_EXTERNAL);
	connect_ends(&sender, &receiver);
	rte_mempool_mem_iter(pool, register_chunk, &keys[0]);
	rte_mempool_mem_iter(pool, register_chunk, &keys[1]);
	rte_eal_remote_launch(poll_devices, NULL, rte_get_next_lcore(-1, 1, 0));
	for (int sent = 0; sent < MESSAGES; sent += BURST)
		move_burst(pool, keys, sent);
	atomic_store(&stop, true);
	rte_eal_mp_wait_lcore();
	printf("%d messages of %d bytes went from mbuf to mbuf\n", MESSAGES, LENGTH);
	return 0;
}
