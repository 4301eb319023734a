/* SPDX-License-Identifier: BSD-3-Clause */
/* Built against rdma-core 65: its calls either work or fail cleanly. */
#include <assert.h>
#include <errno.h>
#include <rdma/rdma_cma.h>

static void
verbs(struct ibv_context *context)
{
	static char buffer[64];
	struct ibv_mr_init_attr region = { .length = sizeof(buffer),
					   .comp_mask = IBV_REG_MR_MASK_ADDR,
					   .addr = buffer };
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr_ex(pd, &region);
	struct ibv_comp_cntr_caps caps;
	struct ibv_buf *handle;
	uint64_t speed;

	assert(mr && mr->addr == buffer && mr->length == sizeof(buffer) && !ibv_dereg_mr(mr));
	region.comp_mask = IBV_REG_MR_MASK_FD;
	assert(!ibv_reg_mr_ex(pd, &region) && errno == EOPNOTSUPP);
	assert(ibv_query_port_speed(context, 1, &speed) == 0 && speed == 250);
	assert(ibv_query_port_speed(context, 257, &speed) == EINVAL);

	assert(!ibv_alloc_dmah(context, &(struct ibv_dmah_init_attr){ 0 }) && errno == EOPNOTSUPP);
	assert(!ibv_create_comp_cntr(context, &(struct ibv_comp_cntr_init_attr){ 0 }));
	assert(!ibv_alloc_buf(pd, 1, &handle));
	assert(ibv_query_comp_cntr_caps(context, &caps) == EOPNOTSUPP);
}

static void
connection_manager(struct rdma_event_channel *channel)
{
	struct rdma_addrinfo *info;
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	assert(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0);
	assert(rdma_query_addrinfo(id, &info) == -1 && errno == ENOENT);
	assert(rdma_resolve_addrinfo(id, "127.0.0.1", "7471", NULL) == 0);
	assert(rdma_resolve_addrinfo(id, "127.0.0.1", "1", NULL) == -1 && errno == EBUSY);
	assert(rdma_get_cm_event(channel, &event) == 0);
	assert(event->event == RDMA_CM_EVENT_ADDRINFO_RESOLVED && !rdma_ack_cm_event(event));
	assert(rdma_query_addrinfo(id, &info) == 0);
	assert(((struct sockaddr_in *)info->ai_dst_addr)->sin_port == htobe16(7471));
	rdma_freeaddrinfo(info);

	assert(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0) == -1 && errno == EINVAL);
	assert(rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 5, UINT64_MAX - 1) == 0);
	assert(rdma_get_cm_event(channel, &event) == 0 && event->event == RDMA_CM_EVENT_USER);
	assert(event->id == id && event->status == 5 && event->param.arg == UINT64_MAX - 1);
	assert(!rdma_ack_cm_event(event) && !rdma_destroy_id(id));
}

int
main(void)
{
	verbs(ibv_open_device(ibv_get_device_list(NULL)[0]));
	connection_manager(rdma_create_event_channel());
	return 0;
}
