/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * QP1 under iWARP, where the adapter has no datagrams. In its "compat mode" the vendor's driver
 * runs that QP in software, as RoCEv2 on the paired interface. So does the udp device.
 */
#include <stdio.h>

#include "erdma/device.h"
#include "verbs/driver_list.h"
#include "verbs/gid.h"

int
erdma_open_stand_in(struct plv_device *base, struct plv_device **stand_in)
{
	char ip[PLV_GID_TEXT_SIZE], name[sizeof("udp,share=off,ip=") + sizeof(ip)];

	snprintf(name, sizeof(name), "udp,share=off,ip=%s",
		 plv_gid_format(&base->port.gids[0], ip));

	const int err = plv_driver_open(name, stand_in);

	if (err == -EADDRINUSE)
		return plv_fail(
			EADDRINUSE,
			"under iWARP it needs UDP port 4791 of %s, which is taken: stop the "
			"program that has it, or unload the vendor's erdma module or rdma_rxe",
			ip);
	return err ? plv_fail(-err, "under iWARP it needs the host's UDP: %s", plv_last_error())
		   : 0;
}
