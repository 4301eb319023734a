/* SPDX-License-Identifier: BSD-3-Clause */
/* The ICRC of a short packet by CRC instructions, on arm64. */
#ifndef PLV_ROCE_ICRC_WORDS_H
#define PLV_ROCE_ICRC_WORDS_H

#include "soft/roce/wire/packet.h"

/* The longest packet for roce_icrc_words(); 0 if this processor lacks the instructions. */
extern uint32_t roce_icrc_words_limit;

/* Needs a length that is a multiple of 4. */
uint32_t roce_icrc_words(const struct roce_packet *packet);

#endif
