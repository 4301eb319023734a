/* SPDX-License-Identifier: BSD-3-Clause */
/* The ICRC by carry-less multiplication, on x86-64. Other processors use ISA-L alone. */
#ifndef PLV_ROCE_ICRC_FOLD_H
#define PLV_ROCE_ICRC_FOLD_H

#include "soft/roce/wire.h"

#define ROCE_CRC_POLYNOMIAL 0xedb88320u
#define ROCE_FOLD_MIN_LENGTH (16 + ROCE_ICRC)

/* The longest packet for which this processor is faster here than in ISA-L; 0 if none. */
extern uint32_t roce_icrc_fold_limit;

static inline bool
roce_icrc_can_fold(uint32_t length)
{
	return length >= ROCE_FOLD_MIN_LENGTH && length <= roce_icrc_fold_limit && length % 4 == 0;
}

uint32_t roce_icrc_fold(const struct roce_packet *packet);

#endif
