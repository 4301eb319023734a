/* SPDX-License-Identifier: BSD-3-Clause */
/* The model's options in a device string. */
#include <stdio.h>

#include <rte_ether.h>

#include "base/retry.h"
#include "emu/config.h"
#include "emu/erdma/model.h"

#define MAX_TIMEOUT 31

static int
parse_mac(const char *text, uint8_t mac[RTE_ETHER_ADDR_LEN])
{
	struct rte_ether_addr address;

	if (!text)
		return 0;
	if (rte_ether_unformat_addr(text, &address) != 0)
		return plv_fail(EINVAL, "mac=%s is not an address such as 52:54:00:12:34:56", text);
	memcpy(mac, address.addr_bytes, RTE_ETHER_ADDR_LEN);
	return 0;
}

int
emu_config_parse(const struct plv_devargs *args, struct emu_config *config)
{
	const struct emu_model *model = &emu_erdma_model;
	uint64_t vectors = model->max_vectors;
	uint64_t exponent = PLV_DEFAULT_ACK_TIMEOUT;

	*config = (struct emu_config){ .model = model, .stall_after = EMU_ANSWER_ALWAYS };
	if (plv_devargs_uint(args, "vectors", 1, model->max_vectors, &vectors) < 0 ||
	    plv_devargs_uint(args, "timeout", 1, MAX_TIMEOUT, &exponent) < 0 ||
	    plv_devargs_uint(args, "stall_after", 0, UINT32_MAX, &config->stall_after) < 0 ||
	    model->parse(args, config) < 0)
		return -EINVAL;
	config->vectors = (uint32_t)vectors;
	config->timeout = (uint8_t)exponent;
	return parse_mac(plv_devargs_get(args, "mac"), config->mac);
}

int
emu_soft_name(const struct plv_devargs *args, char **name)
{
	static const char *const kinds[] = { "shm", "udp", "eth", NULL };
	const char *ip = plv_devargs_get(args, "ip");
	const char *gateway = plv_devargs_get(args, "gw");
	unsigned int kind = 0;

	if (plv_devargs_choice(args, "via", kinds, &kind) < 0)
		return -EINVAL;

	/* The model's driver chooses the QP numbers, so they cannot be shared out. */
	const char *alone = strcmp(kinds[kind], "udp") == 0 ? ",share=off" : "";

	if (asprintf(name, "%s%s%s%s%s%s%s%s", kinds[kind], alone, ip ? ",ip=" : "", ip ? ip : "",
		     gateway ? ",gw=" : "", gateway ? gateway : "", args->port ? ",port=" : "",
		     args->port ? args->port : "") < 0)
		return plv_fail(ENOMEM, "no memory for a device string");
	return 0;
}
