/* SPDX-License-Identifier: BSD-3-Clause */
/* A made-up later libibverbs or librdmacm. Its functions crash, as they would on our objects. */
#include <stdlib.h>

#define CRASHING(name)                                                                             \
	void name(void)                                                                            \
	{                                                                                          \
		abort();                                                                           \
	}

CRASHING(ibv_get_device_list)
CRASHING(ibv_create_teleporter)
CRASHING(ibv_query_teleporter)
CRASHING(ibv_teleporter_export_fd)
CRASHING(rdma_teleport)

const char *
ibv_teleporter_str(void)
{
	return "harmless";
}
