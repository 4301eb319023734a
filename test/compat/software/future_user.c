/* SPDX-License-Identifier: BSD-3-Clause */
/* A program, or a plug-in, that was built against future.c. */
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

void **ibv_get_device_list(int *count);
void *ibv_create_teleporter(void *device);
int ibv_query_teleporter(void *device);
int ibv_teleporter_export_fd(void *device);
int rdma_teleport(void *device);
const char *ibv_teleporter_str(void);

/* A binding in data, as a table of operations has. */
static int (*volatile query)(void *device) = ibv_query_teleporter;

int
main(void)
{
	void *device = ibv_get_device_list(NULL)[0];

	assert(device);
	errno = 0;
	assert(!ibv_create_teleporter(device) && errno == EOPNOTSUPP);
	assert(ibv_query_teleporter(device) == EOPNOTSUPP && query(device) == EOPNOTSUPP);
	assert(ibv_teleporter_export_fd(device) == -1);
	errno = 0;
	assert(rdma_teleport(device) == -1 && errno == EOPNOTSUPP);
	puts(ibv_teleporter_str());
	return fflush(stdout);
}
