/* SPDX-License-Identifier: BSD-3-Clause */
/* An MPI program that checks every word of point-to-point, collective and one-sided traffic. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_WORDS 70000

/* From inline, through eager, to rendezvous. */
static const int lengths[] = { 1, 200, 3000, MOST_WORDS };
static int rank, ranks, left, right;
static long *out, *in;

static long
word(int from, int to, int index)
{
	return from * 1000003L + to * 10007L + index * 31L + 1;
}

static void
expect(const char *what, long found, long wanted)
{
	if (found == wanted)
		return;
	fprintf(stderr, "rank %d, %s: %ld is not %ld\n", rank, what, found, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void
fill(long *words, int from, int to, int length)
{
	for (int i = 0; i < length; i++)
		words[i] = word(from, to, i);
}

/* It clears them, so that stale data cannot pass the next check. */
static void
check(const char *what, long *words, int from, int to, int length)
{
	for (int i = 0; i < length; i++) {
		expect(what, words[i], word(from, to, i));
		words[i] = 0;
	}
}

static void
point_to_point(int length)
{
	for (int step = 1; step < ranks; step++) {
		const int to = (rank + step) % ranks, from = (rank + ranks - step) % ranks;

		fill(out, rank, to, length);
		MPI_Sendrecv(out, length, MPI_LONG, to, step, in, length, MPI_LONG, from, step,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		check("send", in, from, rank, length);
	}
}

static void
collectives(int length)
{
	if (rank == 1)
		fill(in, 1, 0, length);
	MPI_Bcast(in, length, MPI_LONG, 1, MPI_COMM_WORLD);
	check("broadcast", in, 1, 0, length);

	fill(out, rank, 0, length);
	MPI_Allreduce(out, in, length, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < length; i++)
		expect("reduce", in[i], (word(0, 0, i) + word(ranks - 1, 0, i)) * ranks / 2);

	for (int to = 0; to < ranks; to++)
		fill(out + to * length, rank, to, length);
	MPI_Alltoall(out, length, MPI_LONG, in, length, MPI_LONG, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		check("all to all", in + from * length, from, rank, length);
}

static void
put_and_get(MPI_Win window, long *exposed, int length)
{
	fill(out, rank, right, length);
	MPI_Win_fence(0, window);
	MPI_Put(out, length, MPI_LONG, right, 0, length, MPI_LONG, window);
	MPI_Win_fence(0, window);
	check("put", exposed, left, rank, length);

	fill(exposed, rank, left, length);
	MPI_Win_fence(0, window);
	MPI_Get(in, length, MPI_LONG, right, 0, length, MPI_LONG, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	check("get", in, right, rank, length);
}

/* Each rank draws a ticket from rank 0's counter, and no two may be the same. */
static void
draw_tickets(MPI_Win window, long *exposed)
{
	const long one = 1;
	long ticket, drawn;

	exposed[0] = 0;
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
	MPI_Win_unlock(0, window);
	ticket = 1L << ticket;
	MPI_Allreduce(&ticket, &drawn, 1, MPI_LONG, MPI_BOR, MPI_COMM_WORLD);
	expect("tickets", drawn, (1L << ranks) - 1);
}

int
main(int argc, char **argv)
{
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	out = calloc(ranks, MOST_WORDS * sizeof(long));
	in = calloc(ranks, MOST_WORDS * sizeof(long));

	long *exposed = calloc(MOST_WORDS, sizeof(long));

	expect("memory", out && in && exposed, 1);
	MPI_Win_create(exposed, MOST_WORDS * sizeof(long), sizeof(long), MPI_INFO_NULL,
		       MPI_COMM_WORLD, &window);
	for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
		point_to_point(lengths[i]);
		collectives(lengths[i]);
		put_and_get(window, exposed, lengths[i]);
	}
	draw_tickets(window, exposed);
	MPI_Win_free(&window);
	MPI_Finalize();
	printf("rank %d of %d checked\n", rank, ranks);
	return 0;
}
