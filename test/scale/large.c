/* SPDX-License-Identifier: BSD-3-Clause */
/* Large regions, which stay sparse, and large messages. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "scenarios.h"

#define LIST_PAGE (2 * MIB)
#define PROBE_GAP (16 * MIB)
#define PROBE (2 * KIB)
/* Of a message's data. No power of two is a multiple, so an offset that wraps reads wrongly. */
#define PERIOD (64 * KIB * 61)
#define SHIFT 24 /* from one message's data to the next's */
/* More than a pool of hugepages usually holds, so that it stays sparse and leaves them alone. */
#define SPARSE_ALLOCATION (10 * GIB)

/* The same memory as a region of each end. */
struct span {
	uint8_t *memory;
	size_t length;
	bool reversed; /* the region lists its pages from last to first */
	struct plv_mr *mrs[2];
};

static uint8_t *
byte_at(const struct span *span, size_t offset)
{
	size_t page = offset / LIST_PAGE, last = span->length / LIST_PAGE - 1;

	return span->memory + (span->reversed ? last - page : page) * LIST_PAGE +
	       offset % LIST_PAGE;
}

static struct plv_sge
piece_at(const struct span *span, int side, size_t offset, size_t length)
{
	return piece_of(span->mrs[side], span->memory + offset, length);
}

static void
span_register(struct span *span)
{
	struct plv_mr_layout layout = { .size = sizeof(layout),
					.iova = (uintptr_t)span->memory,
					.length = span->length,
					.addr = span->memory };
	void **pages = NULL;

	if (span->reversed) {
		layout.addr = NULL;
		layout.page_size = LIST_PAGE;
		layout.page_count = span->length / LIST_PAGE;
		layout.pages = pages = calloc(layout.page_count, sizeof(*pages));
		require(pages, "out of memory");
		for (size_t i = 0; i < layout.page_count; i++)
			pages[i] = byte_at(span, i * LIST_PAGE);
	}
	for (int side = 0; side < 2; side++)
		must(plv_mr_reg_layout(ends[side].pd, &layout, ALL_RIGHTS, &span->mrs[side]));
	free(pages);
}

static void
span_deregister(struct span *span)
{
	must(plv_mr_dereg(span->mrs[0]));
	must(plv_mr_dereg(span->mrs[1]));
}

/* Between two parts of one span. A READ goes the same way as the others, asked by the other end. */
static void
move(struct link link, uint8_t opcode, const struct span *from, size_t from_offset,
     const struct span *to, size_t to_offset, size_t length)
{
	struct plv_sge source = piece_at(from, 0, from_offset, length);
	struct plv_sge sink = piece_at(to, 1, to_offset, length);

	if (opcode == PLV_WR_SEND)
		post_receive(link.qps[1], sink);
	if (opcode == PLV_WR_READ)
		post_request(link.qps[1], opcode, sink, source);
	else
		post_request(link.qps[0], opcode, source, sink);
	await_completions(opcode == PLV_WR_SEND ? 2 : 1, true);
}

static const uint8_t opcodes[] = { PLV_WR_WRITE, PLV_WR_SEND, PLV_WR_READ };

/* Each operation to a place that straddles @edge, from the far side of the region. */
static void
probe(struct link link, const struct span *span, size_t edge)
{
	size_t source = span->length - edge + PROBE, half = PROBE / 2;
	uint64_t *word = (uint64_t *)byte_at(span, edge), *old = (uint64_t *)byte_at(span, source);

	for (size_t i = 0; i < sizeof(opcodes); i++) {
		fill(byte_at(span, source), half, edge + 2 * i);
		fill(byte_at(span, source + half), half, edge + 2 * i + 1);
		move(link, opcodes[i], span, source, span, edge - half, PROBE);
		check_filled(byte_at(span, edge - half), half, edge + 2 * i);
		check_filled(byte_at(span, edge), half, edge + 2 * i + 1);
	}
	*word = edge;
	post_request(link.qps[0], PLV_WR_FETCH_ADD, piece_at(span, 0, source, sizeof(*old)),
		     piece_at(span, 1, edge, sizeof(*word)));
	await_completions(1, true);
	require(*old == edge && *word == edge + 1, "an atomic at offset %zu went wrong", edge);
}

static void
probe_all(struct span span)
{
	struct link link = link_open();

	require(span.length % PROBE_GAP == 0, "the size must be a multiple of 16 MiB");
	span_register(&span);
	for (size_t edge = PROBE_GAP; edge < span.length; edge += PROBE_GAP)
		probe(link, &span, edge);
	fill(byte_at(&span, 0), PROBE, 0);
	move(link, PLV_WR_WRITE, &span, 0, &span, span.length - PROBE, PROBE);
	check_filled(byte_at(&span, span.length - PROBE), PROBE, 0);
	post_request(link.qps[0], PLV_WR_WRITE, piece_at(&span, 0, 0, 2),
		     piece_at(&span, 1, span.length - 1, 2));
	await_completions(1, false);
	note_peak();
	link_close(link);
	span_deregister(&span);
}

static void
probe_mapping(const char *device, size_t length, bool reversed)
{
	uint8_t *memory = map_sparse(length + LIST_PAGE);

	pair_open(device, 1);
	note_start();
	probe_all((struct span){ .memory = memory + -(uintptr_t)memory % LIST_PAGE,
				 .length = length,
				 .reversed = reversed });
	pair_close();
	munmap(memory, length + LIST_PAGE);
}

void
large_region(const char *device, size_t length)
{
	probe_mapping(device, length, false);
}

void
large_page_list(const char *device, size_t length)
{
	probe_mapping(device, length, true);
}

void
large_fast_region(const char *device, size_t length)
{
	void *memory;

	pair_open(device, 1);
	note_start();
	must(plv_mem_alloc(ends[1].device, length, &memory));
	probe_all((struct span){ .memory = memory, .length = length });
	must(plv_mem_free(ends[1].device, memory));
	pair_close();
}

static size_t
source_length(size_t length)
{
	return roundup(length + SHIFT * sizeof(opcodes), PERIOD);
}

static void
move_all_ways(void *from, void *to, size_t length)
{
	struct span source = { .memory = from, .length = source_length(length) };
	struct span sink = { .memory = to, .length = length + 1 };
	struct link link = link_open();

	span_register(&source);
	span_register(&sink);
	for (size_t i = 0; i < sizeof(opcodes); i++) {
		move(link, opcodes[i], &source, i * SHIFT, &sink, 0, length);
		require(!memcmp(sink.memory, source.memory + i * SHIFT, length) &&
				!sink.memory[length],
			"opcode %u moved wrong data", opcodes[i]);
	}
	check_filled(from, PERIOD, 0);
	note_peak();
	link_close(link);
	span_deregister(&source);
	span_deregister(&sink);
}

/* The source is one period mapped over and over. Every byte of the sink is real. */
void
large_message(const char *device, size_t length)
{
	uint8_t *from = map_sparse(source_length(length)), *to = map_sparse(length + 1);
	int file = memfd_create("period", MFD_CLOEXEC);

	require(file >= 0 && ftruncate(file, PERIOD) == 0, "cannot make a file: %m");
	for (size_t at = 0; at < source_length(length); at += PERIOD)
		require(mmap(from + at, PERIOD, PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED,
			"cannot map a file: %m");
	fill(from, PERIOD, 0);
	madvise(to, length, MADV_HUGEPAGE);
	madvise(to, length, MADV_POPULATE_WRITE);
	pair_open(device, 1);
	note_start();
	move_all_ways(from, to, length);
	pair_close();
	munmap(from, source_length(length));
	munmap(to, length + 1);
	close(file);
}

/* On shm this is one copy, by the initiator or the receiver. */
void
large_fast_message(const char *device, size_t length)
{
	uint8_t *memory;

	pair_open(device, 1);
	must(plv_mem_alloc(ends[1].device, SPARSE_ALLOCATION, (void **)&memory));
	fill(memory, PERIOD, 0);
	for (size_t at = PERIOD; at < source_length(length); at += PERIOD)
		memcpy(memory + at, memory, PERIOD);
	note_start();
	move_all_ways(memory, memory + SPARSE_ALLOCATION / 2, length);
	must(plv_mem_free(ends[1].device, memory));
	pair_close();
}
