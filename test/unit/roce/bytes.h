/* SPDX-License-Identifier: BSD-3-Clause */
/* Big-endian fields by their offsets, so that tests do not share the product's layouts. */
#ifndef PLV_TEST_ROCE_BYTES_H
#define PLV_TEST_ROCE_BYTES_H

#include <stdint.h>

static inline uint16_t
roce_get16(const uint8_t *at)
{
	return at[0] << 8 | at[1];
}

static inline uint32_t
roce_get32(const uint8_t *at)
{
	return (uint32_t)roce_get16(at) << 16 | roce_get16(at + 2);
}

static inline uint64_t
roce_get64(const uint8_t *at)
{
	return (uint64_t)roce_get32(at) << 32 | roce_get32(at + 4);
}

static inline void
roce_put32(uint8_t *at, uint32_t value)
{
	for (int i = 3; i >= 0; i--, value >>= 8)
		at[i] = value;
}

static inline void
roce_put64(uint8_t *at, uint64_t value)
{
	roce_put32(at, value >> 32);
	roce_put32(at + 4, value);
}

#endif
