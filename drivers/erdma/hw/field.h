/* SPDX-License-Identifier: BSD-3-Clause */
/* Fields of hardware words, each named by its mask. Byte order is the caller's business. */
#ifndef PLV_ERDMA_HW_FIELD_H
#define PLV_ERDMA_HW_FIELD_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>

#include <rte_byteorder.h>

#define ERDMA_BIT(n) (UINT64_C(1) << (n))
#define ERDMA_BITS(high, low) (UINT64_MAX >> (63 - (high)) & UINT64_MAX << (low))

#define ERDMA_GET(mask, word) (((uint64_t)(word) & (mask)) >> __builtin_ctzll(mask))
/* Bits of the value that do not fit are dropped. */
#define ERDMA_PUT(mask, value) ((uint64_t)(value) << __builtin_ctzll(mask) & (mask))
#define ERDMA_MAX(mask) ERDMA_GET(mask, mask)

#define ERDMA_SIZE(type, bytes) static_assert(sizeof(struct type) == (bytes), "size of " #type)
#define ERDMA_AT(type, member, offset)                                                             \
	static_assert(offsetof(struct type, member) == (offset), "offset of " #type "." #member)

#endif
