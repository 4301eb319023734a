/* SPDX-License-Identifier: BSD-3-Clause */
/* From a device string to a model and its options. */
#ifndef PLV_EMU_CONFIG_H
#define PLV_EMU_CONFIG_H

#include "emu/common/model.h"

/*
 * The keys of emu_config_parse() and emu_soft_name():
 *   model        erdma or mlx5
 *   via          the kind of software device, which gets ip, gw, port and pkeys
 *   mac
 *   vectors      MSI-X vectors
 *   stall_after  stop answering after so many commands; with 0, never answer
 * ERDMA's own:
 *   timeout      a silent peer gets 8 times 4.096 us * 2^timeout
 *   personality  iwarp or roce
 *   atomics, mtt_va, extend_db, ipv6   capabilities: on or off
 *   version      the VERSION register; only 2 confirms a reset
 *   loose_cqes   on: send completions have the plainest opcode of their kind, and come twice
 *   qp_blocks    the QPs that it reports, in blocks of 1024; CQs, regions and AHs follow
 */
#define EMU_ERDMA_KEYS                                                                             \
	"timeout", "personality", "atomics", "mtt_va", "extend_db", "ipv6", "qp_blocks",           \
		"version", "loose_cqes"
#define EMU_COMMON_KEYS "model", "via", "pkeys", "ip", "gw", "port", "mac", "vectors", "stall_after"
#define EMU_KEYS EMU_COMMON_KEYS, EMU_ERDMA_KEYS

/* Fill in all of `config`. */
int emu_config_parse(const struct plv_devargs *args, struct emu_config *config);

/* The device string of the software device that is to carry the traffic. The caller frees it. */
int emu_soft_name(const struct plv_devargs *args, char **name);

#endif
