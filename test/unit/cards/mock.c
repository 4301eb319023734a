/* SPDX-License-Identifier: BSD-3-Clause */
#include "mock.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#undef ibv_query_port
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum card {
	HNS,
	HFI1,
	EFA,
	CXGB4,
};

struct cq {
	struct ibv_cq ibv;
	struct ibv_wc wcs[MOCK_QUEUE];
	int made, polled;
};

struct mock mock;

static struct ibv_device cards[] = {
	[HNS] = { .name = "hns_0", .transport_type = IBV_TRANSPORT_IB },
	[HFI1] = { .name = "hfi1_0", .transport_type = IBV_TRANSPORT_IB },
	[EFA] = { .name = "efa_0", .transport_type = IBV_TRANSPORT_UNSPECIFIED },
	[CXGB4] = { .name = "cxgb4_0", .transport_type = IBV_TRANSPORT_IWARP },
};

static enum card
card_of(const struct ibv_context *context)
{
	return context->device - cards;
}

static int
outcome(void)
{
	return mock.countdown > 0 && !--mock.countdown ? errno = EIO : 0;
}

static void *
make(const void *value, size_t size)
{
	if (outcome())
		return NULL;
	mock.objects++;
	return memcpy(malloc(size), value, size);
}

#define MAKE(type, ...) make(&(struct type){ __VA_ARGS__ }, sizeof(struct type))
#define DESTROYER(name, type)                                                                      \
	int name(struct type *object)                                                              \
	{                                                                                          \
		return unmake(object);                                                             \
	}

static int
unmake(void *object)
{
	mock.objects--;
	free(object);
	return 0;
}

DESTROYER(ibv_dealloc_pd, ibv_pd)
DESTROYER(ibv_dereg_mr, ibv_mr)
DESTROYER(ibv_destroy_ah, ibv_ah)
DESTROYER(ibv_destroy_cq, ibv_cq)
DESTROYER(ibv_destroy_qp, ibv_qp)
DESTROYER(ibv_destroy_srq, ibv_srq)

void
mock_complete(struct ibv_wc wc)
{
	struct cq *cq = (struct cq *)mock.qp->send_cq;

	wc.qp_num = mock.qp->qp_num;
	cq->wcs[cq->made++ % MOCK_QUEUE] = wc;
}

void
mock_fire(void)
{
	if (mock.is_armed)
		eventfd_write(mock.qp->send_cq->channel->fd, 1);
	mock.is_armed = false;
}

static int
poll_cq(struct ibv_cq *ibv, int count, struct ibv_wc *wcs)
{
	struct cq *cq = (struct cq *)ibv;
	int polled = 0;

	while (polled < count && cq->polled < cq->made)
		wcs[polled++] = cq->wcs[cq->polled++ % MOCK_QUEUE];
	return polled;
}

static int
notify(struct ibv_cq *cq, int solicited_only)
{
	mock.is_armed = true;
	mock.is_solicited = solicited_only;
	return 0;
}

static int
post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	for (const struct ibv_send_wr *first = wr; wr; wr = wr->next) {
		if (mock.post_error && wr != first) {
			*bad = wr;
			return mock.post_error;
		}
		mock.pieces[mock.send_count % MOCK_QUEUE] = *wr->sg_list;
		mock.sends[mock.send_count++ % MOCK_QUEUE] = *wr;
	}
	return 0;
}

static int
post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	for (; wr; wr = wr->next)
		mock.receives[mock.receive_count++ % MOCK_QUEUE] = wr->wr_id;
	return 0;
}

static struct ibv_mw *
alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	return MAKE(ibv_mw, .context = pd->context, .pd = pd, .rkey = 0x77ff, .type = type);
}

static DESTROYER(dealloc_mw, ibv_mw)

	static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	mw->rkey = ibv_inc_rkey(mw->rkey);
	mock.sends[mock.send_count++ % MOCK_QUEUE] =
		(struct ibv_send_wr){ .wr_id = bind->wr_id,
				      .opcode = IBV_WR_DRIVER1,
				      .bind_mw = { mw, mw->rkey, bind->bind_info } };
	return 0;
}

struct ibv_device **
ibv_get_device_list(int *count)
{
	static struct ibv_device *list[] = { cards, cards + 1, cards + 2, cards + 3, NULL };

	return outcome() ? NULL : list;
}

void
ibv_free_device_list(struct ibv_device **list)
{
}

struct ibv_context *
ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = MAKE(ibv_context, .device = device,
					   .ops = { .alloc_mw = alloc_mw,
						    .dealloc_mw = dealloc_mw,
						    .bind_mw = bind_mw,
						    .poll_cq = poll_cq,
						    .req_notify_cq = notify,
						    .post_send = post_send,
						    .post_recv = post_recv });

	if (context)
		context->async_fd = eventfd(0, EFD_CLOEXEC);
	return context;
}

int
ibv_close_device(struct ibv_context *context)
{
	close(context->async_fd);
	return unmake(context);
}

int
ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	static const uint32_t vendors[] = { 0x19e5, 0x1175, 0x1d0f, 0x1425 };
	const enum card card = card_of(context);

	*attr = (struct ibv_device_attr){
		.vendor_id = vendors[card],
		.phys_port_cnt = card == HFI1 ? 2 : 1,
		.atomic_cap = card <= HFI1 ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
		.device_cap_flags =
			card == HNS ? IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B : 0,
		.max_mr_size = UINT64_MAX,
		.max_sge = 2,
		.max_sge_rd = 2,
		.max_mcast_grp = card == HFI1 ? 16 : 0,
	};
	attr->max_qp = attr->max_cq = attr->max_pd = attr->max_mr = attr->max_ah = 100;
	attr->max_qp_wr = attr->max_cqe = 4096;
	attr->max_qp_rd_atom = attr->max_qp_init_rd_atom = card == EFA ? 0 : 16;
	return outcome();
}

int
ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compat)
{
	const enum card card = card_of(context);

	*(struct ibv_port_attr *)compat = (struct ibv_port_attr){
		.state = card == HFI1 && port == 1 ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
		.active_mtu = card == HNS ? IBV_MTU_1024 : IBV_MTU_4096,
		.max_msg_sz = UINT32_MAX,
		.pkey_tbl_len = card != CXGB4,
		.lid = card == HFI1 ? MOCK_LID : 0,
		.link_layer = card == HFI1  ? IBV_LINK_LAYER_INFINIBAND
			      : card == EFA ? IBV_LINK_LAYER_UNSPECIFIED
					    : IBV_LINK_LAYER_ETHERNET,
	};
	return 0;
}

ssize_t
_ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t most,
		     uint32_t flags, size_t size)
{
	static const char *const roce[] = { "fe80::1", "2001:db8::1", "::ffff:192.0.2.1" };
	const enum card card = card_of(context);
	const uint32_t count = card == HNS ? 6 : card == HFI1 ? 2 : 1;

	for (uint32_t i = 0; i < count; i++) {
		entries[i] = (struct ibv_gid_entry){
			.gid_index = card == HNS ? i : 0,
			.port_num = card == HNS ? 1 : 1 + i,
			.gid_type = card == HNS ? IBV_GID_TYPE_ROCE_V1 + i % 2 : IBV_GID_TYPE_IB,
			.ndev_ifindex = card == CXGB4 ? if_nametoindex("lo") : 0,
		};
		inet_pton(AF_INET6, card == HNS ? roce[i / 2] : "fe80::11:7501", &entries[i].gid);
	}
	return count;
}

int
ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	*pkey = htons(0xffff);
	return 0;
}

int
ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	eventfd_t count;

	*event = (struct ibv_async_event){ .event_type = IBV_EVENT_DEVICE_FATAL };
	return eventfd_read(context->async_fd, &count);
}

void
mock_die(void)
{
	eventfd_write(mock.qp->context->async_fd, 1);
}

void
ibv_ack_async_event(struct ibv_async_event *event)
{
}

struct ibv_pd *
ibv_alloc_pd(struct ibv_context *context)
{
	return MAKE(ibv_pd, .context = context);
}

struct ibv_mr *
ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	mock.access = access;
	mock.key += 0x100;
	return MAKE(ibv_mr, .pd = pd, .addr = addr, .lkey = mock.key, .rkey = mock.key);
}

struct ibv_ah *
ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	mock.ah = *attr;
	return MAKE(ibv_ah, .pd = pd);
}

struct ibv_comp_channel *
ibv_create_comp_channel(struct ibv_context *context)
{
	struct ibv_comp_channel *channel = MAKE(ibv_comp_channel, .context = context);

	if (channel)
		channel->fd = eventfd(0, EFD_CLOEXEC);
	return channel;
}

int
ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	close(channel->fd);
	return unmake(channel);
}

int
ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
	if (eventfd_read(channel->fd, &(eventfd_t){ 0 }) < 0)
		return -1;
	*cq = mock.qp->send_cq;
	*context = (*cq)->cq_context;
	return 0;
}

void
ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
}

struct ibv_cq *
ibv_create_cq(struct ibv_context *context, int depth, void *own, struct ibv_comp_channel *channel,
	      int vector)
{
	return MAKE(
		cq,
		.ibv = { .context = context, .channel = channel, .cq_context = own, .cqe = depth });
}

int
ibv_resize_cq(struct ibv_cq *cq, int depth)
{
	return card_of(cq->context) == EFA ? EOPNOTSUPP : 0;
}

struct ibv_qp *
ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	static uint32_t last_number = 1;
	const enum card card = card_of(pd->context);

	if (attr->cap.max_inline_data > MOCK_MAX_INLINE ||
	    (card == EFA && attr->qp_type != IBV_QPT_UD) ||
	    (card == HNS && attr->qp_type == IBV_QPT_UC)) {
		errno = EINVAL;
		return NULL;
	}
	return mock.qp = MAKE(ibv_qp, .context = pd->context, .send_cq = attr->send_cq,
			      .qp_num = ++last_number);
}

int
ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (outcome())
		return errno;
	if (attr->qp_state == IBV_QPS_RTR)
		mock.path = *attr;
	qp->state = attr->qp_state;
	return 0;
}

int
ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	*attr = (struct ibv_qp_attr){ .qp_state = qp->state };
	return 0;
}

struct ibv_srq *
ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr)
{
	abort();
}

int
ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	abort();
}

int
ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	abort();
}

int
ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	abort();
}
