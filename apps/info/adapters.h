/* SPDX-License-Identifier: BSD-3-Clause */
/* Finding an ERDMA adapter's IP address. */
#ifndef PLV_INFO_ADAPTERS_H
#define PLV_INFO_ADAPTERS_H

#include <net/ethernet.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

/* The IPv4 address of the interface that has an adapter's MAC address. False if there is none. */
bool adapter_interface_ip(const uint8_t mac[ETH_ALEN], char ip[INET_ADDRSTRLEN]);

/* Add that address to @partial, a device string. Opens the adapter, to read its MAC address. */
int adapter_complete_name(const char *partial, char *name, size_t size);

#endif
