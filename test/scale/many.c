/* SPDX-License-Identifier: BSD-3-Clause */
/* Many QPs, many regions, and many openings. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "scenarios.h"

#define CELL 200 /* bytes of a message */
#define REGIONS_PER_BLOCK 64
#define WARM_UP_OPENINGS 20

/* The memory of one QP. The first of each two cells is the source. */
struct cells {
	uint8_t sent[2][CELL], written[2][CELL], read[2][CELL];
};

struct crowd {
	size_t count;
	struct link *links;
	struct cells *cells[2];
	struct plv_mr *mrs[2];
};

#define CELL_OF(crowd, side, i, name)                                                              \
	piece_of((crowd)->mrs[side], (crowd)->cells[side][i].name, CELL)

static void *
allocate(size_t count, size_t size)
{
	void *memory = calloc(count, size);

	require(memory, "out of memory");
	return memory;
}

static void
crowd_open(struct crowd *c, size_t count)
{
	c->count = count;
	c->links = allocate(count, sizeof(*c->links));
	c->cells[0] = allocate(count, sizeof(struct cells));
	must(plv_mem_alloc(ends[1].device, count * sizeof(struct cells), (void **)&c->cells[1]));
	for (int side = 0; side < 2; side++)
		c->mrs[side] = region_new(side, c->cells[side], count * sizeof(struct cells));
	for (size_t i = 0; i < count; i++)
		c->links[i] = link_open();
}

static void
crowd_close(struct crowd *c)
{
	for (size_t i = 0; i < c->count; i++)
		link_close(c->links[scattered(i, c->count)]);
	must(plv_mr_dereg(c->mrs[0]));
	must(plv_mr_dereg(c->mrs[1]));
	must(plv_mem_free(ends[1].device, c->cells[1]));
	free(c->cells[0]);
	free(c->links);
}

/* Every QP of @side has a SEND, a WRITE and a READ posted before any completion is taken. */
static void
talk_at_once(const struct crowd *c, int side)
{
	for (size_t i = 0; i < c->count; i++) {
		struct plv_qp *qp = c->links[i].qps[side];

		fill(c->cells[side][i].sent[0], CELL, 3 * i);
		fill(c->cells[side][i].written[0], CELL, 3 * i + 1);
		fill(c->cells[!side][i].read[0], CELL, 3 * i + 2);
		post_receive(c->links[i].qps[!side], CELL_OF(c, !side, i, sent[1]));
		post_request(qp, PLV_WR_SEND, CELL_OF(c, side, i, sent[0]), (struct plv_sge){ 0 });
		post_request(qp, PLV_WR_WRITE, CELL_OF(c, side, i, written[0]),
			     CELL_OF(c, !side, i, written[1]));
		post_request(qp, PLV_WR_READ, CELL_OF(c, side, i, read[1]),
			     CELL_OF(c, !side, i, read[0]));
	}
	await_completions(4 * c->count, true);
	for (size_t i = 0; i < c->count; i++) {
		check_filled(c->cells[!side][i].sent[1], CELL, 3 * i);
		check_filled(c->cells[!side][i].written[1], CELL, 3 * i + 1);
		check_filled(c->cells[side][i].read[1], CELL, 3 * i + 2);
	}
}

/* One message at a time, so that whatever looks at idle QPs shows in the time. */
static void
talk_in_turn(const struct crowd *c)
{
	for (size_t turn = 0; turn < c->count; turn++) {
		size_t i = scattered(turn, c->count);

		fill(c->cells[0][i].sent[0], CELL, ~i);
		post_receive(c->links[i].qps[1], CELL_OF(c, 1, i, sent[1]));
		post_request(c->links[i].qps[0], PLV_WR_SEND, CELL_OF(c, 0, i, sent[0]),
			     (struct plv_sge){ 0 });
		await_completions(2, true);
		check_filled(c->cells[1][i].sent[1], CELL, ~i);
	}
}

/* Every QP fails. Half of the events are taken, and the rest go with their QPs. */
static void
fail_at_once(const struct crowd *c)
{
	double deadline = seconds_on(CLOCK_MONOTONIC) + LONGEST_WAIT_SECONDS;
	struct plv_event event;

	for (size_t i = 0; i < c->count; i++)
		post_request(c->links[i].qps[0], PLV_WR_WRITE, CELL_OF(c, 0, i, sent[0]),
			     piece_of(c->mrs[1], c->cells[1] + c->count, CELL));
	await_completions(c->count, false);
	for (size_t taken = 0; taken < c->count / 2;) {
		require(seconds_on(CLOCK_MONOTONIC) < deadline, "only %zu events came", taken);
		if (plv_device_next_event(ends[1].device, &event) == 1)
			taken += event.type == PLV_EVENT_QP_ACCESS_ERR;
	}
}

/* An ordinary shutdown: the QPs go with their flushed receives unpolled. */
static void
leave_completions(const struct crowd *c)
{
	for (size_t i = 0; i < c->count; i++)
		for (int n = 0; n < QUEUE_DEPTH; n++)
			post_receive(c->links[i].qps[0], CELL_OF(c, 0, i, sent[1]));
}

void
many_qps(const char *device, size_t count)
{
	struct plv_event event;
	struct crowd crowd;

	pair_open(device, count);
	note_start();
	crowd_open(&crowd, count);
	talk_at_once(&crowd, 0);
	talk_at_once(&crowd, 1);
	talk_in_turn(&crowd);
	fail_at_once(&crowd);
	leave_completions(&crowd);
	note_peak();
	crowd_close(&crowd);
	require(plv_cq_poll(ends[0].cq, &(struct plv_wc){ 0 }, 1) == 0,
		"a completion outlived its QP");
	require(plv_device_next_event(ends[1].device, &event) == 0 || !event.object,
		"an event outlived its QP");
	pair_close();
}

struct target {
	struct plv_mr *mr;
	uint8_t *memory;
};

/* Blocks of regions are from malloc and from plv_mem_alloc() in turn. */
static bool
is_fast(size_t region)
{
	return region / REGIONS_PER_BLOCK % 2;
}

static void
write_to_each(const struct target *targets, size_t count)
{
	static uint8_t sources[QUEUE_DEPTH][CELL];
	struct plv_mr *mr = region_new(0, sources, sizeof(sources));
	struct link link = link_open();

	for (size_t first = 0; first < count; first += QUEUE_DEPTH) {
		size_t burst = MIN(QUEUE_DEPTH, count - first);

		for (size_t n = 0; n < burst; n++) {
			size_t i = scattered(first + n, count);

			fill(sources[n], CELL, i);
			post_request(link.qps[0], PLV_WR_WRITE, piece_of(mr, sources[n], CELL),
				     piece_of(targets[i].mr, targets[i].memory, CELL));
		}
		await_completions(burst, true);
	}
	for (size_t i = 0; i < count; i++)
		check_filled(targets[i].memory, CELL, i);
	link_close(link);
	must(plv_mr_dereg(mr));
}

void
many_regions(const char *device, size_t count)
{
	struct target *targets = allocate(count, sizeof(*targets));

	pair_open(device, 1);
	note_start();
	for (size_t i = 0; i < count; i++) {
		struct target *t = &targets[i];

		if (i % REGIONS_PER_BLOCK)
			t->memory = t[-1].memory + CELL;
		else if (is_fast(i))
			must(plv_mem_alloc(ends[1].device, (size_t)REGIONS_PER_BLOCK * CELL,
					   (void **)&t->memory));
		else
			t->memory = allocate(REGIONS_PER_BLOCK, CELL);
		t->mr = region_new(1, t->memory, CELL);
	}
	write_to_each(targets, count);
	note_peak();
	for (size_t i = 0; i < count; i++)
		must(plv_mr_dereg(targets[scattered(i, count)].mr));
	for (size_t i = 0; i < count; i += REGIONS_PER_BLOCK) {
		if (is_fast(i))
			must(plv_mem_free(ends[1].device, targets[i].memory));
		else
			free(targets[i].memory);
	}
	free(targets);
	pair_close();
}

/* How much free memory malloc keeps resident swings by megabytes from one opening to the next. */
void
many_openings(const char *device, size_t count)
{
	for (size_t i = 0; i < WARM_UP_OPENINGS + count; i++) {
		struct crowd crowd;

		if (i == WARM_UP_OPENINGS) {
			malloc_trim(0);
			note_start();
		}
		pair_open(device, 2);
		crowd_open(&crowd, 2);
		talk_at_once(&crowd, (int)(i % 2));
		crowd_close(&crowd);
		pair_close();
	}
	malloc_trim(0);
	note_peak();
}

/* Connections that fail, and are destroyed one by one while the others' completions are polled. */
void
many_departures(const char *device, size_t count)
{
	struct link *links = allocate(count, sizeof(*links));
	struct plv_wc wc;

	pair_open(device, count);
	note_start();
	for (size_t i = 0; i < count; i++) {
		links[i] = link_open();
		for (int n = 0; n < 4; n++)
			must(plv_post_recv(links[i].qps[0], &(struct plv_recv_wr){ .wr_id = i },
					   1));
		must(plv_qp_modify(links[i].qps[0], PLV_SIZED(plv_qp_attr, .state = PLV_QPS_ERR),
				   PLV_QP_STATE));
	}
	note_peak();
	for (size_t i = 0; i < count; i++) {
		const size_t leaving = scattered(i, count);

		link_close(links[leaving]);
		links[leaving].qps[0] = NULL;

		const int polled = plv_cq_poll(ends[0].cq, &wc, 1);

		must(polled);
		require(!polled || links[wc.wr_id].qps[0],
			"a destroyed QP has completed a receive");
	}
	free(links);
	pair_close();
}
