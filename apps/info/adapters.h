/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding this machine's ERDMA adapters, and their addresses. */
#ifndef PLV_INFO_ADAPTERS_H
#define PLV_INFO_ADAPTERS_H

#include <net/ethernet.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

#define MAX_ADAPTERS 64

struct adapter {
	char address[32];
	bool bound; /* to vfio-pci */
};

/* Returns how many of the PCI functions in @directory are adapters. Opens none. */
size_t adapters_find(const char *directory, struct adapter found[MAX_ADAPTERS]);

/* The IPv4 address of the interface that has an adapter's MAC address. False if there is none. */
bool adapter_interface_ip(const uint8_t mac[ETH_ALEN], char ip[INET_ADDRSTRLEN]);

/* Add that address to @partial, a device string. Opens the adapter, to read its MAC address. */
int adapter_complete_name(const char *partial, char *name, size_t size);

#endif
