/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The 32-bit numbers in a secret order: a counter, encrypted. None comes twice
 * before all have come, which random draws cannot promise, and a draw makes no
 * system call, which matters where each I/O takes a new key.
 *
 * The cipher is Speck32 (Beaulieu and others, 2013), with independent round keys.
 */
#ifndef PLV_SOFT_SHUFFLE_H
#define PLV_SOFT_SHUFFLE_H

#include <stdint.h>

#define SOFT_SHUFFLE_ROUNDS 22

/* Fill it with random bytes to begin. */
struct soft_shuffle {
	uint32_t counter;
	uint16_t round_keys[SOFT_SHUFFLE_ROUNDS];
};

static inline uint32_t
soft_shuffle_next(struct soft_shuffle *shuffle)
{
	uint16_t x = shuffle->counter >> 16, y = shuffle->counter;

	shuffle->counter++;
	for (int i = 0; i < SOFT_SHUFFLE_ROUNDS; i++) {
		x = (uint16_t)((x >> 7 | x << 9) + y) ^ shuffle->round_keys[i];
		y = (uint16_t)(y << 2 | y >> 14) ^ x;
	}
	return (uint32_t)x << 16 | y;
}

#endif
