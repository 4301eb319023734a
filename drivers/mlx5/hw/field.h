/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Fields of commands and contexts. These are arrays of big-endian 32-bit words, whose bits are
 * counted from the top of the first. A field has at most 32 bits within one word, or is a whole
 * number of bytes.
 *
 * Names start with CX, for ConnectX, so that a file can also include rdma-core's mlx5dv.h.
 */
#ifndef PLV_MLX5_HW_FIELD_H
#define PLV_MLX5_HW_FIELD_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <rte_byteorder.h>

/* Adding the first bit of a context to one of its fields names that field in the command. */
#define CX_FIELD(bit, width) ((width) << 16 | (bit))

#define CX_SIZE(type, bytes) static_assert(sizeof(struct type) == (bytes), "size of " #type)
#define CX_AT(type, member, offset)                                                                \
	static_assert(offsetof(struct type, member) == (offset), "offset of " #type "." #member)

static inline uint32_t
cx_first_bit(uint32_t field)
{
	return field & UINT16_MAX;
}

static inline uint32_t
cx_width(uint32_t field)
{
	return field >> 16;
}

/* Where a context, or a field of whole bytes, starts. */
static inline void *
cx_at(const void *base, uint32_t field)
{
	return (uint8_t *)base + cx_first_bit(field) / 8;
}

/* The number of bits that follow a field in its word. */
static inline uint32_t
cx_shift(uint32_t field)
{
	return 32 - cx_first_bit(field) % 32 - cx_width(field);
}

static inline uint32_t
cx_get(const void *base, uint32_t field)
{
	rte_be32_t word;

	memcpy(&word, cx_at(base, field & ~31u), sizeof(word));
	return rte_be_to_cpu_32(word) >> cx_shift(field) & UINT32_MAX >> (32 - cx_width(field));
}

/* Bits of the value that do not fit are dropped. */
static inline void
cx_set(void *base, uint32_t field, uint32_t value)
{
	uint32_t mask = UINT32_MAX >> (32 - cx_width(field)) << cx_shift(field);
	rte_be32_t word;

	memcpy(&word, cx_at(base, field & ~31u), sizeof(word));
	word = (word & ~rte_cpu_to_be_32(mask)) | rte_cpu_to_be_32(value << cx_shift(field) & mask);
	memcpy(cx_at(base, field & ~31u), &word, sizeof(word));
}

static inline uint64_t
cx_get64(const void *base, uint32_t field)
{
	rte_be64_t word;

	memcpy(&word, cx_at(base, field), sizeof(word));
	return rte_be_to_cpu_64(word);
}

static inline void
cx_set64(void *base, uint32_t field, uint64_t value)
{
	rte_be64_t word = rte_cpu_to_be_64(value);

	memcpy(cx_at(base, field), &word, sizeof(word));
}

/* Between two contexts of one kind. */
static inline void
cx_copy(void *to, const void *from, uint32_t field)
{
	if (cx_width(field) > 32)
		memcpy(cx_at(to, field), cx_at(from, field), cx_width(field) / 8);
	else
		cx_set(to, field, cx_get(from, field));
}

#endif
