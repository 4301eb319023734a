/* SPDX-License-Identifier: BSD-3-Clause */
/* Addresses under RoCEv2: the GID table, address vectors and address handles. */
#include "emu/erdma/internal.h"
#include "verbs/gid.h"

static bool
gid_is_set(const struct emu *emu, uint32_t index)
{
	return index < RTE_DIM(emu_erdma(emu)->now.gids) &&
	       (emu_erdma(emu)->now.gids_set >> index & 1);
}

int
emu_cmd_set_gid(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	uint32_t index = EMU_GET(ERDMA_GID_INDEX, cmd->set_gid.entry);
	struct plv_gid gid;

	if (index >= RTE_DIM(emu_erdma(emu)->now.gids))
		return emu_bad_command(emu, "GID index %u is beyond the table", index);
	if (EMU_GET(ERDMA_GID_DELETE, cmd->set_gid.entry)) {
		emu_erdma(emu)->now.gids_set &= ~(1u << index);
		return 0;
	}
	memcpy(gid.raw, cmd->set_gid.gid, sizeof(gid));
	if (EMU_GET(ERDMA_GID_IPV6, cmd->set_gid.entry) == plv_gid_is_ipv4(&gid))
		return emu_bad_command(emu, "GID %u is not of the type that it is given", index);
	emu_erdma(emu)->now.gids[index] = gid;
	emu_erdma(emu)->now.gids_set |= 1u << index;
	return 0;
}

int
emu_av_decode(struct emu *emu, const struct erdma_av *in, struct plv_av *av)
{
	static const uint8_t no_mac[sizeof(in->dest_mac)];

	*av = (struct plv_av){
		.flow_label = EMU_GET(ERDMA_AV_FLOW_LABEL, in->flow),
		.traffic_class = in->traffic_class,
		.hop_limit = in->hop_limit,
		.sl = in->service_level,
	};
	memcpy(av->dgid.raw, in->dest_gid, sizeof(av->dgid));
	if (!gid_is_set(emu, rte_le_to_cpu_16(in->source_gid_index)))
		return emu_bad_command(emu, "source GID %u has not been set",
				       rte_le_to_cpu_16(in->source_gid_index));
	if (memcmp(in->dest_mac, no_mac, sizeof(no_mac)) == 0)
		return emu_bad_command(emu, "an address vector has no destination MAC address");
	/* The software device has one address, which stands for all of the adapter's. */
	for (uint32_t i = 0; i < RTE_DIM(emu_erdma(emu)->now.gids); i++)
		if (gid_is_set(emu, i) && plv_gid_equal(&emu_erdma(emu)->now.gids[i], &av->dgid))
			av->dgid = emu->address;
	return 0;
}

static struct emu_ah *
handle_of(struct emu *emu, const struct erdma_cmd_ah *in)
{
	uint32_t number = rte_le_to_cpu_32(in->number);

	return number < RTE_DIM(emu_erdma(emu)->objects->ahs)
		       ? &emu_erdma(emu)->objects->ahs[number]
		       : NULL;
}

int
emu_cmd_create_ah(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	struct emu_ah *ah = handle_of(emu, &cmd->ah);
	struct plv_pd *pd;
	struct plv_av av;
	int err;

	if (!ah || ah->soft)
		return emu_bad_command(emu, "AH number %u is out of range or in use",
				       rte_le_to_cpu_32(cmd->ah.number));
	ah->pd = rte_le_to_cpu_32(cmd->ah.pd);
	err = emu_av_decode(emu, &cmd->ah.av, &av) ?: emu_pd_get(emu, ah->pd, &pd);
	if (err)
		return err;
	err = plv_ah_create(pd, &av, &ah->soft);
	if (err)
		emu_pd_put(emu, ah->pd);
	else
		emu_erdma(emu)->now.ah_count++;
	return err;
}

static void
free_handle(struct emu *emu, struct emu_ah *ah)
{
	plv_ah_destroy(ah->soft);
	ah->soft = NULL;
	emu_pd_put(emu, ah->pd);
	emu_erdma(emu)->now.ah_count--;
}

int
emu_cmd_destroy_ah(struct emu *emu, const union erdma_cmd *cmd, uint64_t result[2] __rte_unused)
{
	struct emu_ah *ah = handle_of(emu, &cmd->ah);

	if (!ah || !ah->soft || ah->pd != rte_le_to_cpu_32(cmd->ah.pd))
		return emu_bad_command(emu, "there is no AH %u in PD %u",
				       rte_le_to_cpu_32(cmd->ah.number),
				       rte_le_to_cpu_32(cmd->ah.pd));
	free_handle(emu, ah);
	return 0;
}

void
emu_free_handles(struct emu *emu)
{
	for (struct emu_ah *ah = emu_erdma(emu)->objects->ahs; emu_erdma(emu)->now.ah_count; ah++)
		if (ah->soft)
			free_handle(emu, ah);
}
