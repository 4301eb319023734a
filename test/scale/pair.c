/* SPDX-License-Identifier: BSD-3-Clause */
#include "pair.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define EMPTY_POLLS_PER_CLOCK 256

struct end ends[2];

static bool
is_one_adapter(void)
{
	return ends[0].info.capabilities & PLV_CAP_OFFLOAD;
}

void
pair_open(const char *device, size_t connections)
{
	uint32_t depth = (uint32_t)connections * 4 * QUEUE_DEPTH;

	end_open(&ends[0], device, 0, getpid(), depth);
	if (is_one_adapter())
		ends[1] = ends[0];
	else
		end_open(&ends[1], device, 1, getpid(), depth);
	end_await_link(&ends[0]);
	end_await_link(&ends[1]);
}

void
pair_close(void)
{
	if (!is_one_adapter())
		end_close(&ends[1]);
	end_close(&ends[0]);
}

struct link
link_open(void)
{
	struct plv_endpoint records[2];
	struct link link;

	for (int side = 0; side < 2; side++) {
		must(plv_qp_create(ends[side].pd,
				   PLV_SIZED(plv_qp_init, .send_cq = ends[side].cq,
					     .max_send_wr = QUEUE_DEPTH,
					     .max_recv_wr = QUEUE_DEPTH),
				   &link.qps[side]));
		must(plv_qp_export(link.qps[side], &records[side]));
	}
	for (int side = 0; side < 2; side++)
		connect_patiently(link.qps[side], &records[!side]);
	return link;
}

void
link_close(struct link link)
{
	must(plv_qp_destroy(link.qps[0]));
	must(plv_qp_destroy(link.qps[1]));
}

struct plv_mr *
region_new(int side, void *addr, size_t length)
{
	struct plv_mr *mr;

	must(plv_mr_reg(ends[side].pd, addr, length, ALL_RIGHTS, &mr));
	return mr;
}

struct plv_sge
piece_of(const struct plv_mr *mr, const void *addr, size_t length)
{
	return (struct plv_sge){ (uintptr_t)addr, (uint32_t)length, plv_mr_lkey(mr) };
}

void
post_request(struct plv_qp *qp, uint8_t opcode, struct plv_sge local, struct plv_sge remote)
{
	struct plv_send_wr wr = {
		.wr_id = local.length,
		.sg_list = &local,
		.opcode = opcode,
		.num_sge = 1,
		.flags = PLV_SEND_SIGNALED,
		.remote_addr = remote.addr,
		.rkey = remote.lkey,
		.compare_add = 1,
	};

	require(plv_post_send(qp, &wr, 1) == 1, "cannot post: %s", plv_last_error());
}

void
post_receive(struct plv_qp *qp, struct plv_sge local)
{
	struct plv_recv_wr wr = { .wr_id = local.length, .sg_list = &local, .num_sge = 1 };

	require(plv_post_recv(qp, &wr, 1) == 1, "cannot post a receive: %s", plv_last_error());
}

static size_t
take_completions(struct plv_cq *cq, bool succeed)
{
	struct plv_wc wcs[64];
	int count = plv_cq_poll(cq, wcs, 64);

	must(count);
	for (const struct plv_wc *wc = wcs; wc < wcs + count; wc++) {
		require((wc->status == PLV_WC_SUCCESS) == succeed, "a request ended with %s",
			plv_wc_status_name(wc->status));
		if (succeed && (wc->opcode == PLV_WC_RECV || wc->opcode == PLV_WC_READ))
			require(wc->byte_len == wc->wr_id, "a completion reports %u of %zu bytes",
				wc->byte_len, (size_t)wc->wr_id);
	}
	return count;
}

void
await_completions(size_t count, bool succeed)
{
	double deadline = seconds_on(CLOCK_MONOTONIC) + LONGEST_WAIT_SECONDS;
	unsigned int empty_polls = 0;

	while (count) {
		size_t taken = take_completions(ends[0].cq, succeed) +
			       take_completions(ends[1].cq, succeed);

		require(taken <= count, "there are too many completions");
		count -= taken;
		if (taken || ++empty_polls % EMPTY_POLLS_PER_CLOCK)
			continue;
		require(seconds_on(CLOCK_MONOTONIC) < deadline, "%zu completions never came",
			count);
		if (is_one_adapter())
			usleep(1);
	}
}

void *
map_sparse(size_t length)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	require(memory != MAP_FAILED, "cannot map %zu bytes: %m", length);
	madvise(memory, length, MADV_NOHUGEPAGE);
	return memory;
}

void
fill(void *addr, size_t length, uint64_t seed)
{
	seed = draw(&seed);
	for (size_t at = 0; at < length; at += sizeof(seed)) {
		uint64_t word = draw(&seed);

		memcpy((char *)addr + at, &word, MIN(sizeof(word), length - at));
	}
}

void
check_filled(const void *addr, size_t length, uint64_t seed)
{
	uint64_t state = seed;

	state = draw(&state);
	for (size_t at = 0; at < length; at += sizeof(seed)) {
		uint64_t word = draw(&state);

		require(!memcmp((const char *)addr + at, &word, MIN(sizeof(word), length - at)),
			"message %zu is wrong at byte %zu", (size_t)seed, at);
	}
}
