/* SPDX-License-Identifier: BSD-3-Clause */
#include <pollverbs.h>
#include <string.h>

#include "end.h"
#include "must.h"

#define SKEW 1000
#define REMOTE_ACCESS (PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ | PLV_ACCESS_REMOTE_ATOMIC)

static struct plv_device *device;
static struct plv_poller *poller;
static struct plv_pd *pd;
static struct plv_cq *cqs[2];
static struct plv_qp *qp, *datagram_qp;
static struct plv_ah *ah;
static struct plv_mr *mr;
static void *memory;
static struct end_record local, remote;

uint8_t *
end_open(const char *name, size_t size, struct end_record *self)
{
	struct plv_port_info port = { .size = sizeof(port) };

	MUST_PLV(plv_device_open(name, &device));
	MUST_PLV(plv_port_query(device, &port));
	MUST_PLV(plv_poller_create(device, NULL, &poller));
	MUST_PLV(plv_pd_create(device, &pd));
	MUST_PLV(plv_cq_create(poller, NULL, &cqs[0]));
	MUST_PLV(plv_cq_create(poller, NULL, &cqs[1]));
	MUST_PLV(plv_mem_alloc(device, SKEW + size, &memory));

	uint8_t *region = (uint8_t *)memory + SKEW;
	struct plv_qp_init init = { .size = sizeof(init),
				    .send_cq = cqs[0],
				    .recv_cq = cqs[1],
				    .flags = PLV_QP_F_SIGNAL_ALL,
				    .max_send_wr = END_QUEUE_DEPTH,
				    .max_recv_wr = END_QUEUE_DEPTH };

	if (getenv("END_TID"))
		init.flags |= PLV_QP_F_TID_RDMA;
	MUST_PLV(plv_mr_reg(pd, region, size, PLV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS, &mr));
	MUST_PLV(plv_qp_create(pd, &init, &qp));
	local = (struct end_record){ .addr = (uintptr_t)region,
				     .key = plv_mr_rkey(mr),
				     .qp_num = plv_qp_num(qp) };
	memcpy(local.gid, port.gids[0].raw, sizeof(local.gid));
	*self = local;
	return region;
}

static void
move_to(struct plv_qp *which, struct plv_qp_attr *attr, enum plv_qp_state state, uint64_t mask)
{
	attr->state = state;
	MUST_PLV(plv_qp_modify(which, attr, PLV_QP_STATE | mask));
}

void
end_add_datagrams(struct end_record *self)
{
	struct plv_qp_attr attr = { .size = sizeof(attr), .port = 1, .qkey = END_QKEY };
	struct plv_qp_init init = { .size = sizeof(init) };

	MUST_PLV(plv_qp_query(qp, NULL, &init));
	init.type = PLV_QPT_UD;
	init.flags &= ~PLV_QP_F_TID_RDMA;
	MUST_PLV(plv_qp_create(pd, &init, &datagram_qp));
	move_to(datagram_qp, &attr, PLV_QPS_INIT, PLV_QP_PKEY_INDEX | PLV_QP_PORT | PLV_QP_QKEY);
	move_to(datagram_qp, &attr, PLV_QPS_RTR, 0);
	move_to(datagram_qp, &attr, PLV_QPS_RTS, PLV_QP_SQ_PSN);
	self->datagram_qp_num = plv_qp_num(datagram_qp);
}

void
end_serve(void)
{
	MUST_PLV(plv_poller_progress(poller));
}

void
end_connect(const struct end_record *peer)
{
	struct plv_qp_attr attr = { .size = sizeof(attr),
				    .access = REMOTE_ACCESS,
				    .port = 1,
				    .path_mtu = getenv("END_MTU_4096") ? 4096 : 1024,
				    .dest_qpn = peer->qp_num,
				    .rq_psn = END_PSN,
				    .sq_psn = END_PSN,
				    .timeout = 18,
				    .retry_count = 7,
				    .rnr_retry = 7,
				    .min_rnr_timer = 12,
				    .max_rd_atomic = datagram_qp ? 4 : 1,
				    .max_dest_rd_atomic = datagram_qp ? 4 : 1 };

	remote = *peer;
	memcpy(attr.av.dgid.raw, peer->gid, sizeof(peer->gid));
	if (datagram_qp)
		MUST_PLV(plv_ah_create(pd, &attr.av, &ah));
	move_to(qp, &attr, PLV_QPS_INIT, PLV_QP_ACCESS | PLV_QP_PKEY_INDEX | PLV_QP_PORT);
	move_to(qp, &attr, PLV_QPS_RTR,
		PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_DEST_QPN | PLV_QP_RQ_PSN |
			PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_MIN_RNR_TIMER);
	move_to(qp, &attr, PLV_QPS_RTS,
		PLV_QP_SQ_PSN | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY |
			PLV_QP_MAX_RD_ATOMIC);
}

void
end_post_recv(bool datagram, size_t offset, uint32_t length)
{
	struct plv_sge sge = { local.addr + offset, length, plv_mr_lkey(mr) };
	struct plv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 };

	MUST_PLV(plv_post_recv(datagram ? datagram_qp : qp, &wr, 1) - 1);
}

void
end_post_send(const struct end_request *request)
{
	static const uint8_t opcodes[] = {
		[END_WRITE] = PLV_WR_WRITE,	    [END_WRITE_IMM] = PLV_WR_WRITE_IMM,
		[END_SEND_IMM] = PLV_WR_SEND_IMM,   [END_READ] = PLV_WR_READ,
		[END_SEND] = PLV_WR_SEND,	    [END_DATAGRAM] = PLV_WR_SEND_IMM,
		[END_FETCH_ADD] = PLV_WR_FETCH_ADD, [END_COMPARE_SWAP] = PLV_WR_COMPARE_SWAP,
	};
	struct plv_sge sge = { local.addr + request->local, request->length, plv_mr_lkey(mr) };
	struct plv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = opcodes[request->op],
				  .imm = request->imm,
				  .remote_addr = remote.addr + request->remote,
				  .rkey = remote.key,
				  .compare_add = request->compare_add,
				  .swap = request->swap,
				  .ah = ah,
				  .remote_qpn = remote.datagram_qp_num,
				  .remote_qkey = END_QKEY };

	if (request->op < END_READ && request->length <= 64)
		wr.flags = PLV_SEND_INLINE;
	MUST_PLV(plv_post_send(request->op == END_DATAGRAM ? datagram_qp : qp, &wr, 1) - 1);
}

bool
end_poll(bool receive, struct end_completion *completion)
{
	struct plv_wc wc;
	int count = plv_cq_poll(cqs[receive], &wc, 1);

	MUST_PLV(count);
	if (!count)
		return false;
	if (wc.status != PLV_WC_SUCCESS)
		errx(EXIT_FAILURE, "a request ended with: %s", plv_wc_status_name(wc.status));
	*completion = (struct end_completion){ wc.byte_len, wc.imm };
	return true;
}

void
end_close(void)
{
	MUST_PLV(plv_qp_destroy(qp));
	MUST_PLV(plv_qp_destroy(datagram_qp));
	MUST_PLV(plv_ah_destroy(ah));
	MUST_PLV(plv_mr_dereg(mr));
	MUST_PLV(plv_mem_free(device, memory));
	MUST_PLV(plv_cq_destroy(cqs[0]));
	MUST_PLV(plv_cq_destroy(cqs[1]));
	MUST_PLV(plv_pd_destroy(pd));
	MUST_PLV(plv_poller_destroy(poller));
	MUST_PLV(plv_device_close(device));
}
