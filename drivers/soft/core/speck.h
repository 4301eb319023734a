/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The 32-bit numbers in a secret order: a counter, encrypted. None comes twice
 * before all have come, which random draws cannot promise, and a draw makes no
 * system call, which matters where each I/O takes a new key.
 *
 * The cipher is Speck32 (Beaulieu and others, 2013), with independent round keys.
 */
#ifndef PLV_SOFT_SPECK_H
#define PLV_SOFT_SPECK_H

#include <stdint.h>

#define SOFT_SPECK_ROUNDS 22

/* Fill it with random bytes to begin. */
struct soft_speck {
	uint32_t counter;
	uint16_t round_keys[SOFT_SPECK_ROUNDS];
};

static inline uint32_t
soft_speck_next(struct soft_speck *speck)
{
	uint16_t x = speck->counter >> 16, y = speck->counter;

	speck->counter++;
	for (int i = 0; i < SOFT_SPECK_ROUNDS; i++) {
		x = (uint16_t)((x >> 7 | x << 9) + y) ^ speck->round_keys[i];
		y = (uint16_t)(y << 2 | y >> 14) ^ x;
	}
	return (uint32_t)x << 16 | y;
}

#endif
