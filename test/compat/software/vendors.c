/* SPDX-License-Identifier: BSD-3-Clause */
/* Vendors' libraries load, and refuse the device. */
#include <assert.h>
#include <infiniband/efadv.h>
#include <infiniband/mlx5dv.h>

int
main(void)
{
	struct ibv_device *device = ibv_get_device_list(NULL)[0];
	struct ibv_context *context = ibv_open_device(device);
	struct mlx5dv_context_attr wanted = { 0 };
	struct mlx5dv_context mlx5 = { 0 };
	struct efadv_device_attr efa;

	assert(context && !mlx5dv_is_supported(device) && !mlx5dv_open_device(device, &wanted));
	assert(mlx5dv_query_device(context, &mlx5) == EOPNOTSUPP);
	assert(!mlx5dv_devx_alloc_uar(context, 0));
	assert(efadv_query_device(context, &efa, sizeof(efa)) == EOPNOTSUPP);
	return ibv_close_device(context);
}
