/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Filling the bulk area. If the reader shares a cache with us, ordinary stores are three times
 * as fast as those that go straight to memory. If not, they are half as fast, as each must take
 * its line back first. Threads move, even under a virtual CPU, so the two are timed in turn.
 */
#include <rte_vect.h>

#include "soft/shm/ring.h"

#define PIECES_PER_TRIAL 32
#define WINS_TO_CHANGE 3 /* one may be an interrupt's doing */

static void
copy_non_temporal(uint8_t *to, const uint8_t *from)
{
#ifdef RTE_ARCH_X86
	for (size_t at = 0; at < SHM_FRAGMENT; at += sizeof(__m128i))
		_mm_stream_si128((__m128i *)(to + at),
				 _mm_loadu_si128((const __m128i *)(from + at)));
	_mm_sfence(); /* a release store does not order these */
#else
	memcpy(to, from, SHM_FRAGMENT);
#endif
}

void
shm_restart_bulk(struct shm_producer *p)
{
	if (plv_load_acquire(&p->ring->consumed) != p->head)
		return;
	p->bulk_head = 0;
	for (uint32_t at = p->tail; at != p->head + 1; at++)
		p->bulk_marks[at % SHM_SLOTS] = 0;
}

void
shm_stream_fragment(struct shm_stream *stream, uint8_t *to, const uint8_t *from)
{
	const uint32_t turn = stream->pieces++ % PIECES_PER_TRIAL;
	const bool is_timed = turn >= PIECES_PER_TRIAL - 2, is_trial = turn == PIECES_PER_TRIAL - 1;
	const uint64_t start = is_timed ? plv_now_ns() : 0;

	if (stream->non_temporal != is_trial)
		copy_non_temporal(to, from);
	else
		memcpy(to, from, SHM_FRAGMENT);
	if (!is_timed)
		return;

	const uint64_t took = plv_now_ns() - start;

	if (!is_trial) {
		stream->usual_ns = took;
		return;
	}

	/* Going past the cache slows the reader too, so it must win by a wide margin. */
	const bool wins = stream->non_temporal ? 2 * took < 3 * stream->usual_ns
					       : 2 * took < stream->usual_ns;

	stream->wins = wins ? stream->wins + 1 : 0;
	if (stream->wins == WINS_TO_CHANGE) {
		stream->wins = 0;
		stream->non_temporal = !stream->non_temporal;
	}
}
