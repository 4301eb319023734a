/* SPDX-License-Identifier: BSD-3-Clause */
/* The model's options in a device string. */
#include <stdio.h>

#include <rte_ether.h>

#include "base/retry.h"
#include "emu/config.h"
#include "emu/erdma/model.h"
#include "emu/mlx5/model.h"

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

static const struct emu_model *
choose_model(const struct plv_devargs *args)
{
	static const struct emu_model *const models[] = { &emu_erdma_model, &emu_mlx5_model };
	static const char *const erdma_keys[] = { EMU_ERDMA_KEYS };
	const char *const names[] = { models[0]->name, models[1]->name, NULL };
	unsigned int choice = 0;

	if (plv_devargs_choice(args, "model", names, &choice) < 0)
		return NULL;
	for (size_t i = 0; choice && i < RTE_DIM(erdma_keys); i++) {
		if (plv_devargs_get(args, erdma_keys[i])) {
			(void)plv_fail(EINVAL, "%s= is only for model=erdma", erdma_keys[i]);
			return NULL;
		}
	}
	return models[choice];
}

int
emu_config_parse(const struct plv_devargs *args, struct emu_config *config)
{
	const struct emu_model *model = choose_model(args);
	uint64_t vectors;
	uint64_t exponent = PLV_DEFAULT_ACK_TIMEOUT;

	if (!model)
		return -EINVAL;
	vectors = model->max_vectors;
	*config = (struct emu_config){ .model = model, .stall_after = EMU_ANSWER_ALWAYS };
	if (plv_devargs_uint(args, "vectors", 1, model->max_vectors, &vectors) < 0 ||
	    plv_devargs_uint(args, "timeout", 1, MAX_TIMEOUT, &exponent) < 0 ||
	    plv_devargs_uint(args, "stall_after", 0, UINT32_MAX, &config->stall_after) < 0 ||
	    (model->parse && model->parse(args, config) < 0))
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
	const char *pkeys = plv_devargs_get(args, "pkeys");
	unsigned int kind = 0;

	if (plv_devargs_choice(args, "via", kinds, &kind) < 0)
		return -EINVAL;

	/* The model's driver chooses the QP numbers, so they cannot be shared out. */
	const char *alone = strcmp(kinds[kind], "udp") == 0 ? ",share=off" : "";

	if (asprintf(name, "%s%s%s%s%s%s%s%s%s%s", kinds[kind], alone, ip ? ",ip=" : "",
		     ip ? ip : "", gateway ? ",gw=" : "", gateway ? gateway : "",
		     pkeys ? ",pkeys=" : "", pkeys ?: "", args->port ? ",port=" : "",
		     args->port ? args->port : "") < 0)
		return plv_fail(ENOMEM, "no memory for a device string");
	return 0;
}
