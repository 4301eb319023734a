/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two DPDK ports on one cable, which are as exacting as the drivers of real NICs. The linker puts
 * them in place of ethdev's functions, so the library sees two PCI ports that its host has probed.
 */
#ifndef TEST_ETH_STRICT_NIC_H
#define TEST_ETH_STRICT_NIC_H

#include <stdbool.h>
#include <stdint.h>

#define STRICT_NIC_NAME "fffe:00:0%u.0"
#define STRICT_NIC_GROUPS 4 /* that its filter can list */

enum strict_buffers {
	BUFFERS_OF_WHOLE_KIB,
	BUFFERS_OF_A_POWER_OF_TWO,
	BUFFERS_OF_4094_UNCHAINED,
};

enum strict_all_multicast {
	ALL_MULTICAST_WORKS,
	ALL_MULTICAST_REFUSED,
	ALL_MULTICAST_IGNORED,
};

/* Every model rounds a burst down to 8, and keeps sent mbufs until its ring is nearly full. */
struct strict_model {
	const char *driver;
	uint16_t max_mtu;
	bool limit_omits_crc;
	bool has_two_rx_rings;
	bool writes_back_late; /* while its interrupt is masked: four frames at a time */
	enum strict_buffers buffers;
	enum strict_all_multicast all_multicast;
};

struct strict_counts {
	unsigned int chained_frames, interrupts, resets;
	unsigned int violations; /* of ethdev's rules; each is printed */
	bool is_started, has_listener;
};

void strict_nics_plug_in(const struct strict_model *model);
struct strict_counts strict_nic_counts(unsigned int nic);

/* Go deaf and mute, and ask for a reset. The first `failures` of those fail. */
void strict_nic_break(unsigned int nic, unsigned int failures, bool changes_mac);

void strict_nic_fail_next_start(unsigned int nic);

#endif
