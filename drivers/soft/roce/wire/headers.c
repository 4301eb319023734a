/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/wire/headers.h"

#define ONLY (ROCE_FIRST | ROCE_LAST)
#define DATA(extra, traits, opcode)                                                                \
	{                                                                                          \
		ROCE_BTH + (extra) + ((traits)&ROCE_HAS_RETH ? ROCE_RETH : 0) +                    \
			((traits)&ROCE_HAS_IMM ? ROCE_IMM : 0),                                    \
			ROCE_HAS_DATA | (traits), opcode                                           \
	}
#define CONNECTED(operation, traits, opcode)                                                       \
	[ROCE_RC | (operation)] = DATA(0, traits, opcode),                                         \
		   [ROCE_UC | (operation)] = DATA(0, traits, opcode)

const struct roce_format roce_formats[256] = {
	CONNECTED(ROCE_SEND_FIRST, ROCE_FIRST, PLV_WR_SEND),
	CONNECTED(ROCE_SEND_MIDDLE, 0, PLV_WR_SEND),
	CONNECTED(ROCE_SEND_LAST, ROCE_LAST, PLV_WR_SEND),
	CONNECTED(ROCE_SEND_LAST_IMM, ROCE_LAST | ROCE_HAS_IMM, PLV_WR_SEND_IMM),
	CONNECTED(ROCE_SEND_ONLY, ONLY, PLV_WR_SEND),
	CONNECTED(ROCE_SEND_ONLY_IMM, ONLY | ROCE_HAS_IMM, PLV_WR_SEND_IMM),
	CONNECTED(ROCE_WRITE_FIRST, ROCE_FIRST | ROCE_HAS_RETH, PLV_WR_WRITE),
	CONNECTED(ROCE_WRITE_MIDDLE, 0, PLV_WR_WRITE),
	CONNECTED(ROCE_WRITE_LAST, ROCE_LAST, PLV_WR_WRITE),
	CONNECTED(ROCE_WRITE_LAST_IMM, ROCE_LAST | ROCE_HAS_IMM, PLV_WR_WRITE_IMM),
	CONNECTED(ROCE_WRITE_ONLY, ONLY | ROCE_HAS_RETH, PLV_WR_WRITE),
	CONNECTED(ROCE_WRITE_ONLY_IMM, ONLY | ROCE_HAS_RETH | ROCE_HAS_IMM, PLV_WR_WRITE_IMM),
	[ROCE_SEND_LAST_INV] = DATA(0, ROCE_LAST | ROCE_HAS_IMM, PLV_WR_SEND_INV),
	[ROCE_SEND_ONLY_INV] = DATA(0, ONLY | ROCE_HAS_IMM, PLV_WR_SEND_INV),
	[ROCE_UD | ROCE_SEND_ONLY] = DATA(ROCE_DETH, ONLY, PLV_WR_SEND),
	[ROCE_UD | ROCE_SEND_ONLY_IMM] = DATA(ROCE_DETH, ONLY | ROCE_HAS_IMM, PLV_WR_SEND_IMM),

	[ROCE_READ_REQUEST] = { ROCE_BTH + ROCE_RETH, ROCE_IS_FETCH, PLV_WR_READ },
	[ROCE_COMPARE_SWAP] = { ROCE_BTH + ROCE_ATOMIC_ETH, ROCE_IS_FETCH, PLV_WR_COMPARE_SWAP },
	[ROCE_FETCH_ADD] = { ROCE_BTH + ROCE_ATOMIC_ETH, ROCE_IS_FETCH, PLV_WR_FETCH_ADD },

	[ROCE_READ_FIRST] = DATA(ROCE_AETH, ROCE_IS_RESPONSE, PLV_WR_READ),
	[ROCE_READ_MIDDLE] = DATA(0, ROCE_IS_RESPONSE, PLV_WR_READ),
	[ROCE_READ_LAST] = DATA(ROCE_AETH, ROCE_IS_RESPONSE, PLV_WR_READ),
	[ROCE_READ_ONLY] = DATA(ROCE_AETH, ROCE_IS_RESPONSE, PLV_WR_READ),
	[ROCE_ACK] = { ROCE_BTH + ROCE_AETH, ROCE_IS_RESPONSE, 0 },
	[ROCE_ATOMIC_ACK] = { ROCE_BTH + ROCE_AETH + sizeof(uint64_t), ROCE_IS_RESPONSE, 0 },
	[ROCE_CNP] = { ROCE_BTH + ROCE_CNP_BODY, 0, 0 },
	[ROCE_MTU_PROBE] = DATA(sizeof(struct roce_mtu_probe), 0, 0),
	[ROCE_MTU_ECHO] = DATA(sizeof(struct roce_mtu_probe), 0, 0),
	[ROCE_PIECE] = DATA(sizeof(struct roce_piece), 0, 0),
	[ROCE_BUNDLE] = DATA(0, 0, 0),
	[ROCE_SACK] = { ROCE_BTH, ROCE_HAS_DATA, 0 },
	[ROCE_ANNOUNCE] = { ROCE_BTH + sizeof(struct roce_announcement), 0, 0 },
};

bool
roce_is_fitted_read(const struct roce_bth *bth, uint32_t size)
{
	const struct roce_read_sizes *sizes = roce_read_sizes_of(bth);

	if (bth->opcode != ROCE_READ_REQUEST || !roce_is_fitted(bth) ||
	    bth->flags >> ROCE_BTH_PAD_SHIFT & 3 ||
	    size != ROCE_BTH + ROCE_RETH + sizeof(*sizes) + ROCE_ICRC)
		return false;

	const uint32_t payload = be16toh(sizes->payload), limit = be16toh(sizes->limit);

	return payload >= ROCE_MIN_PAYLOAD && payload <= ROCE_MAX_PAYLOAD &&
	       limit >= ROCE_MIN_LIMIT && !((payload | limit) % 4);
}
