/* SPDX-License-Identifier: BSD-3-Clause */
/* The ERDMA model's own options. */
#include "emu/erdma/internal.h"

static int
parse_capabilities(const struct plv_devargs *args, uint32_t *capabilities)
{
	static const struct {
		const char *key;
		uint32_t flag;
	} switches[] = {
		{ "atomics", ERDMA_CAP_ATOMIC },
		{ "mtt_va", ERDMA_CAP_MTT_VA },
		{ "extend_db", ERDMA_CAP_EXTEND_DB },
		{ "ipv6", ERDMA_CAP_IWARP_IPV6 },
	};

	for (size_t i = 0; i < RTE_DIM(switches); i++) {
		bool on = true;

		if (plv_devargs_switch(args, switches[i].key, &on) < 0)
			return -EINVAL;
		if (on)
			*capabilities |= switches[i].flag;
	}
	return 0;
}

int
emu_erdma_parse(const struct plv_devargs *args, struct emu_config *config)
{
	static const char *const personalities[] = {
		[ERDMA_PROTO_IWARP] = "iwarp",
		[ERDMA_PROTO_ROCE] = "roce",
		NULL,
	};
	uint64_t qp_blocks = EMU_QP_BLOCKS, version = 1;

	if (plv_devargs_choice(args, "personality", personalities, &config->personality) < 0 ||
	    plv_devargs_uint(args, "qp_blocks", 1, EMU_QP_BLOCKS, &qp_blocks) < 0 ||
	    plv_devargs_uint(args, "version", 1, UINT8_MAX, &version) < 0 ||
	    plv_devargs_switch(args, "loose_cqes", &config->loose_cqes) < 0)
		return -EINVAL;
	config->qp_blocks = (uint32_t)qp_blocks;
	config->version = (uint32_t)version;
	return parse_capabilities(args, &config->capabilities);
}
