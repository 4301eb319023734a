/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * An exchange WRITEs ticks into a trader's book, with the symbol as the immediate.
 * The trader answers each with an order by SEND. Prints the tick-to-order times.
 *
 * Usage: tick-to-order [EXCHANGE-DEVICE [TRADER-DEVICE [TICKS]]]
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "example.h"

#define SYMBOLS 256
#define RECEIVES 16
#define SIGNAL_EVERY 32 /* a completion frees the send queue's places before it */

struct tick {
	uint64_t number, bid, ask;
};

struct order {
	uint64_t tick, price;
};

static struct end exchange, trader;
static struct tick *book;
static long ticks = 100000;

static uint16_t
flags_of(long n)
{
	return PLV_SEND_INLINE | (n % SIGNAL_EVERY ? 0 : PLV_SEND_SIGNALED);
}

static void *
trade(void *unused)
{
	for (long n = 0; n < ticks; n++) {
		const struct tick *tick = &book[next_receive(&trader).imm % SYMBOLS];
		struct order order = { tick->number, (tick->bid + tick->ask) / 2 };

		post(&trader, (struct plv_send_wr){ .opcode = PLV_WR_SEND, .flags = flags_of(n) },
		     (struct plv_sge){ (uintptr_t)&order, sizeof(order), 0 });
		post_receive(&trader, 0, (struct plv_sge){ 0 });
	}
	/* A lossy link may need the last order sent again, so go on serving until the exit. */
	while (plv_poller_wait(trader.poller, NULL, TIMEOUT_MS) == 0)
		;
	return unused;
}

static int
compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

int
main(int argc, char **argv)
{
	struct plv_mr *book_mr, *order_mr;
	pthread_t thread;

	ticks = argc > 3 ? strtol(argv[3], NULL, 10) : ticks;

	double *times = ticks > 0 ? calloc(ticks, sizeof(*times)) : NULL;

	if (!times)
		errx(2, "cannot time \"%s\" ticks", argv[argc - 1]);
	open_end(&exchange, argc > 1 ? argv[1] : "shm", PLV_POLLER_CALLER);
	open_end(&trader, argc > 2 ? argv[2] : argc > 1 ? argv[1] : "shm", PLV_POLLER_CALLER);
	connect_ends(&exchange, &trader);
	book = registered_memory(&trader, SYMBOLS * sizeof(*book),
				 LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE, &book_mr);

	struct order *order = registered_memory(&exchange, sizeof(*order), LOCAL_WRITE, &order_mr);

	for (int i = 0; i < RECEIVES; i++)
		post_receive(&trader, 0, (struct plv_sge){ 0 });
	if (pthread_create(&thread, NULL, trade, NULL) || pthread_detach(thread))
		errx(1, "cannot start the trader");
	for (long n = 0; n < ticks; n++) {
		struct tick tick = { n, 1000 + n % 7, 1010 + n % 7 };
		struct plv_send_wr write = { .opcode = PLV_WR_WRITE_IMM,
					     .flags = flags_of(n),
					     .imm = n % SYMBOLS,
					     .remote_addr = (uintptr_t)&book[n % SYMBOLS],
					     .rkey = plv_mr_rkey(book_mr) };

		post_receive(&exchange, 0,
			     (struct plv_sge){ (uintptr_t)order, sizeof(*order),
					       plv_mr_lkey(order_mr) });

		double start = now();

		post(&exchange, write, (struct plv_sge){ (uintptr_t)&tick, sizeof(tick), 0 });
		next_receive(&exchange);
		times[n] = (now() - start) * 1e6;
		if (order->tick != tick.number || order->price != tick.bid + 5)
			errx(1, "the order for tick %ld is wrong", n);
	}
	qsort(times, ticks, sizeof(*times), compare);
	printf("%ld orders; tick to order in us: p50 %.2f, p99 %.2f, p99.9 %.2f, max %.2f\n", ticks,
	       times[ticks / 2], times[ticks * 99 / 100], times[ticks * 999 / 1000],
	       times[ticks - 1]);
	free(times);
	return 0;
}
