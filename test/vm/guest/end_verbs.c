/* SPDX-License-Identifier: BSD-3-Clause */
#include "end_verbs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <sys/mman.h>

#include "must.h"

#define SKEW 2008
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

/* At least a second. It must outlast the ACK timeout, as each post restarts soft-RoCE's timer. */
#define STALLED_POLLS 5000

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cqs[2];
static struct ibv_qp *qp, *datagram_qp;
static struct ibv_ah *ah;
static struct ibv_mr *mr;
static uint8_t gid_index;
static struct end_record local, remote;

static struct ibv_context *
open_named(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *found = NULL;

	MUST(list);
	for (size_t i = 0; list[i]; i++)
		if (strcmp(ibv_get_device_name(list[i]), name) == 0)
			found = ibv_open_device(list[i]);
	MUST(found);
	ibv_free_device_list(list);
	return found;
}

/* The first IPv4 address, or the first global IPv6 one. */
static void
find_gid(bool ipv6)
{
	struct in6_addr address;
	union ibv_gid gid;

	for (;; gid_index++) {
		MUST(ibv_query_gid(context, 1, gid_index, &gid) == 0);
		memcpy(&address, &gid, sizeof(address));
		if (IN6_IS_ADDR_V4MAPPED(&address) ? !ipv6 : ipv6 && address.s6_addr[0] == 0x20)
			break;
	}
	memcpy(local.gid, &gid, sizeof(local.gid));
}

/* Pages of 4 KiB, touched out of order, so that Linux's table has an entry for each. */
static uint8_t *
map_small_pages(size_t size)
{
	uint8_t *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	MUST(map != MAP_FAILED);
	MUST(madvise(map, size, MADV_NOHUGEPAGE) == 0);
	for (size_t at = 0; at < size; at += 8192)
		map[at] = 0;
	return map;
}

uint8_t *
end_open(const char *name, size_t size, struct end_record *self)
{
	uint8_t *region = map_small_pages(SKEW + size) + SKEW;

	context = open_named(name);
	find_gid(getenv("END_IPV6") != NULL);
	MUST(pd = ibv_alloc_pd(context));
	MUST(cqs[0] = ibv_create_cq(context, END_QUEUE_DEPTH, NULL, NULL, 0));
	MUST(cqs[1] = ibv_create_cq(context, END_QUEUE_DEPTH, NULL, NULL, 0));
	MUST(mr = ibv_reg_mr(pd, region, size, IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS));

	struct ibv_qp_init_attr init = { .send_cq = cqs[0],
					 .recv_cq = cqs[1],
					 .qp_type = IBV_QPT_RC,
					 .cap = { END_QUEUE_DEPTH, END_QUEUE_DEPTH, 1, 1, 64 } };

	MUST(qp = ibv_create_qp(pd, &init));
	local.addr = (uintptr_t)region;
	local.key = mr->rkey;
	local.qp_num = qp->qp_num;
	*self = local;
	return region;
}

struct ibv_qp *
end_verbs_qp(void)
{
	return qp;
}

static void
move_to(struct ibv_qp *which, struct ibv_qp_attr *attr, enum ibv_qp_state state, int mask)
{
	attr->qp_state = state;
	MUST(ibv_modify_qp(which, attr, IBV_QP_STATE | mask) == 0);
}

void
end_add_datagrams(struct end_record *self)
{
	struct ibv_qp_attr attr;
	struct ibv_qp_init_attr init;

	MUST(ibv_query_qp(qp, &attr, IBV_QP_CAP, &init) == 0);
	init.qp_type = IBV_QPT_UD;
	MUST(datagram_qp = ibv_create_qp(pd, &init));
	attr = (struct ibv_qp_attr){ .port_num = 1, .qkey = END_QKEY };
	move_to(datagram_qp, &attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
	move_to(datagram_qp, &attr, IBV_QPS_RTR, 0);
	move_to(datagram_qp, &attr, IBV_QPS_RTS, IBV_QP_SQ_PSN);
	self->datagram_qp_num = datagram_qp->qp_num;
}

void
end_serve(void)
{
}

void
end_connect(const struct end_record *peer)
{
	struct ibv_qp_attr attr = {
		.qp_access_flags = REMOTE_ACCESS,
		.port_num = 1,
		.path_mtu = getenv("END_MTU_4096") ? IBV_MTU_4096 : IBV_MTU_1024,
		.dest_qp_num = peer->qp_num,
		.rq_psn = END_PSN,
		.sq_psn = END_PSN,
		.timeout = datagram_qp ? 14 : 18, /* soft-RoCE takes 7 retries to mean any number */
		.retry_cnt = 7,
		.rnr_retry = 7,
		.min_rnr_timer = 12,
		.max_rd_atomic = datagram_qp ? 4 : 1,
		.max_dest_rd_atomic = datagram_qp ? 4 : 1,
		.ah_attr = { .is_global = 1,
			     .port_num = 1,
			     .grh = { .sgid_index = gid_index, .hop_limit = 64 } },
	};

	remote = *peer;
	memcpy(&attr.ah_attr.grh.dgid, peer->gid, sizeof(peer->gid));
	if (datagram_qp)
		MUST(ah = ibv_create_ah(pd, &attr.ah_attr));
	move_to(qp, &attr, IBV_QPS_INIT, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
	move_to(qp, &attr, IBV_QPS_RTR,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	move_to(qp, &attr, IBV_QPS_RTS,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_MAX_QP_RD_ATOMIC);
}

void
end_post_recv(bool datagram, size_t offset, uint32_t length)
{
	struct ibv_sge sge = { local.addr + offset, length, mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	MUST(ibv_post_recv(datagram ? datagram_qp : qp, &wr, &bad) == 0);
}

void
end_post_send(const struct end_request *request)
{
	static const enum ibv_wr_opcode opcodes[] = {
		[END_WRITE] = IBV_WR_RDMA_WRITE,
		[END_WRITE_IMM] = IBV_WR_RDMA_WRITE_WITH_IMM,
		[END_SEND_IMM] = IBV_WR_SEND_WITH_IMM,
		[END_SEND] = IBV_WR_SEND,
		[END_DATAGRAM] = IBV_WR_SEND_WITH_IMM,
		[END_READ] = IBV_WR_RDMA_READ,
		[END_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
		[END_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	struct ibv_sge sge = { local.addr + request->local, request->length, mr->lkey };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = opcodes[request->op],
					.send_flags = IBV_SEND_SIGNALED,
					.imm_data = htonl(request->imm) };

	if (request->op > END_READ) {
		wr.wr.atomic.remote_addr = remote.addr + request->remote;
		wr.wr.atomic.rkey = remote.key;
		wr.wr.atomic.compare_add = request->compare_add;
		wr.wr.atomic.swap = request->swap;
	} else if (request->op == END_DATAGRAM) {
		wr.wr.ud.ah = ah;
		wr.wr.ud.remote_qpn = remote.datagram_qp_num;
		wr.wr.ud.remote_qkey = END_QKEY;
	} else {
		wr.wr.rdma.remote_addr = remote.addr + request->remote;
		wr.wr.rdma.rkey = remote.key;
	}
	if (request->op < END_READ && request->length <= 64)
		wr.send_flags |= IBV_SEND_INLINE;
	MUST(ibv_post_send(request->op == END_DATAGRAM ? datagram_qp : qp, &wr, &bad) == 0);
}

/*
 * Soft-RoCE takes an ACK of a message that it is in the middle of sending again, but completes the
 * message only at a later ACK. If that one is lost it has nothing to repeat, and waits for ever.
 */
static void
ask_for_an_ack(void)
{
	struct ibv_send_wr *bad,
		wr = { .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { remote.addr, remote.key } };
	const int result = ibv_post_send(qp, &wr, &bad);

	MUST(!result || result == ENOSPC || result == ENOMEM);
}

bool
end_poll(bool receive, struct end_completion *completion)
{
	static unsigned int empty_polls;
	struct ibv_wc wc;
	int count = ibv_poll_cq(cqs[receive], 1, &wc);

	MUST(count >= 0);
	empty_polls = count ? 0 : empty_polls + 1;
	if (datagram_qp && !receive && empty_polls % STALLED_POLLS == STALLED_POLLS - 1)
		ask_for_an_ack();
	if (!count)
		return false;
	if (wc.status != IBV_WC_SUCCESS)
		errx(EXIT_FAILURE, "a request ended with: %s", ibv_wc_status_str(wc.status));
	*completion = (struct end_completion){ wc.byte_len, ntohl(wc.imm_data) };
	return true;
}

void
end_close(void)
{
	MUST(ibv_destroy_qp(qp) == 0);
	if (datagram_qp)
		MUST(ibv_destroy_qp(datagram_qp) == 0 && ibv_destroy_ah(ah) == 0);
	MUST(ibv_dereg_mr(mr) == 0);
	MUST(ibv_destroy_cq(cqs[0]) == 0);
	MUST(ibv_destroy_cq(cqs[1]) == 0);
	MUST(ibv_dealloc_pd(pd) == 0);
	MUST(ibv_close_device(context) == 0);
}
