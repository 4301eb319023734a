/* SPDX-License-Identifier: BSD-3-Clause */
/* The system's libibverbs, librdmacm and libmlx5, loaded on demand. They stay loaded. */
#ifndef PLV_VERBS_LIBRARY_H
#define PLV_VERBS_LIBRARY_H

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

/* clang-format off */
#define IBV_FUNCTIONS(F) \
	F(ibv_get_device_list) F(ibv_free_device_list) F(ibv_open_device) F(ibv_close_device) \
	F(ibv_query_device) F(ibv_query_port) F(_ibv_query_gid_table) F(ibv_query_pkey) \
	F(ibv_get_async_event) F(ibv_ack_async_event) F(ibv_alloc_pd) F(ibv_dealloc_pd) \
	F(ibv_reg_mr_iova2) F(ibv_dereg_mr) F(ibv_create_ah) F(ibv_destroy_ah) \
	F(ibv_create_comp_channel) F(ibv_destroy_comp_channel) F(ibv_get_cq_event) \
	F(ibv_ack_cq_events) F(ibv_create_cq) F(ibv_resize_cq) F(ibv_destroy_cq) \
	F(ibv_create_qp) F(ibv_modify_qp) F(ibv_query_qp) F(ibv_destroy_qp) \
	F(ibv_create_srq) F(ibv_modify_srq) F(ibv_destroy_srq) \
	F(ibv_attach_mcast) F(ibv_detach_mcast)

#define RDMA_FUNCTIONS(F) \
	F(rdma_create_event_channel) F(rdma_destroy_event_channel) F(rdma_get_cm_event) \
	F(rdma_ack_cm_event) F(rdma_create_id) F(rdma_destroy_id) F(rdma_set_option) \
	F(rdma_bind_addr) F(rdma_listen) F(rdma_resolve_addr) F(rdma_resolve_route) \
	F(rdma_connect) F(rdma_accept) F(rdma_reject) F(rdma_establish) F(rdma_disconnect) \
	F(rdma_init_qp_attr)

#define MLX5_FUNCTIONS(F) \
	F(mlx5dv_is_supported) F(mlx5dv_init_obj) F(mlx5dv_create_cq) F(mlx5dv_create_qp) \
	F(mlx5dv_create_mkey) F(mlx5dv_destroy_mkey)
/* clang-format on */

#define VERBS_POINTER(name) __typeof__(name) *name##_;

extern struct verbs_library {
	IBV_FUNCTIONS(VERBS_POINTER)
	RDMA_FUNCTIONS(VERBS_POINTER)
	MLX5_FUNCTIONS(VERBS_POINTER)
} verbs_library;

/* CALL(ibv_alloc_pd, context). What the headers define inline is called directly. */
#define CALL(name, ...) verbs_library.name##_(__VA_ARGS__)

/* Under the registry's lock. */
int verbs_load_ibverbs(void);
int verbs_load_rdmacm(void);
int verbs_load_mlx5(void);

#endif
