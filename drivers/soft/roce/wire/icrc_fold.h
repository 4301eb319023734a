/* SPDX-License-Identifier: BSD-3-Clause */
/* The ICRC by carry-less multiplication, on x86-64. */
#ifndef PLV_ROCE_ICRC_FOLD_H
#define PLV_ROCE_ICRC_FOLD_H

#include "soft/roce/wire/packet.h"

#define ROCE_CRC_POLYNOMIAL 0xedb88320u
#define ROCE_FOLD_MIN_LENGTH (16 + ROCE_ICRC)

/* The longest packet for which each way is this processor's best; 0 if it lacks that way. */
extern uint32_t roce_icrc_weigh_limit, roce_icrc_fold_limit;

/* The shortest packet for roce_icrc_fold_512(); above any if this processor lacks it. */
extern uint32_t roce_icrc_fold_512_from;

/* All need a length that is a multiple of 4, and ROCE_FOLD_MIN_LENGTH or more. */
uint32_t roce_icrc_weigh(const struct roce_packet *packet);
uint32_t roce_icrc_fold(const struct roce_packet *packet);
uint32_t roce_icrc_fold_512(const struct roce_packet *packet);
/* The same, in the one pass that copies `data` to between the BTH and the ICRC. */
uint32_t roce_icrc_fill_512(const struct roce_packet *packet, const uint8_t *data);

#endif
