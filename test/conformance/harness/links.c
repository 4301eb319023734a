/* SPDX-License-Identifier: BSD-3-Clause */
/* Connecting QPs and posting to them. */
#include "objects.h"

#define PERFORMED_ID 0xd0d0
#define TRAFFIC_ID 0xf10

static struct plv_endpoint
swap_records(struct plv_qp *qp)
{
	struct plv_endpoint record;

	check_ok(plv_qp_export(qp, &record));
	exchange(&record);
	return record;
}

struct plv_endpoint_info
meet(struct plv_qp *qp)
{
	struct plv_endpoint record = swap_records(qp);
	struct plv_endpoint_info peer = { .size = sizeof(peer) };

	check_ok(plv_endpoint_parse(&record, &peer));
	return peer;
}

struct plv_qp *
qp_connect(struct plv_qp *qp)
{
	struct plv_endpoint record = swap_records(qp);

	check_ok(plv_qp_connect(qp, &record));
	barrier();
	return qp;
}

struct plv_qp_attr
attributes_for_peer(struct plv_qp *qp)
{
	struct plv_endpoint_info peer = meet(qp);

	return (struct plv_qp_attr){
		.size = sizeof(struct plv_qp_attr),
		.access = all_rights() & ACCESS_REMOTE,
		.qkey = 0x1234,
		.path_mtu = MIN(peer.path_mtu, self.port.path_mtu),
		.dest_qpn = peer.qp_num,
		.rq_psn = self.is_requester ? 1000 : 2000,
		.sq_psn = self.is_requester ? 2000 : 1000,
		.av = peer.av,
		.port = 1,
		.timeout = 17, /* half a second, as the peer may be waiting for a core */
		.retry_count = 7,
		.rnr_retry = 7,
		.min_rnr_timer = 10, /* 0.32 ms */
		.max_rd_atomic = 4,
		.max_dest_rd_atomic = 4,
	};
}

void
qp_make_ready_to_receive(struct plv_qp *qp, struct plv_qp_attr attr)
{
	attr.state = PLV_QPS_RTR;
	check_ok(plv_qp_modify(qp, &attr,
			       PLV_QP_STATE | PLV_QP_ACCESS | PLV_QP_AV | PLV_QP_PATH_MTU |
				       PLV_QP_RQ_PSN | PLV_QP_MIN_RNR_TIMER |
				       PLV_QP_MAX_DEST_RD_ATOMIC | PLV_QP_DEST_QPN));
}

void
qp_start(struct plv_qp *qp, struct plv_qp_attr attr)
{
	qp_make_ready_to_receive(qp, attr);
	attr.state = PLV_QPS_RTS;
	check_ok(plv_qp_modify(qp, &attr,
			       PLV_QP_STATE | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT |
				       PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC | PLV_QP_SQ_PSN));
	barrier();
}

void
qp_move(struct plv_qp *qp, enum plv_qp_state state)
{
	struct plv_qp_attr attr = { .size = sizeof(attr), .state = state };

	check_ok(plv_qp_modify(qp, &attr, PLV_QP_STATE));
}

enum plv_qp_state
qp_state(struct plv_qp *qp)
{
	struct plv_qp_attr attr = { .size = sizeof(attr) };

	check_ok(plv_qp_query(qp, &attr, NULL));
	return attr.state;
}

struct plv_send_wr
request(uint64_t id, uint8_t opcode, const struct plv_sge *local, struct remote remote)
{
	return (struct plv_send_wr){
		.wr_id = id,
		.sg_list = local,
		.opcode = opcode,
		.num_sge = local != NULL,
		.flags = PLV_SEND_SIGNALED,
		.remote_addr = remote.addr,
		.rkey = remote.rkey,
	};
}

void
post(struct plv_qp *qp, struct plv_send_wr wr)
{
	if (has(PLV_CAP_NO_IMMEDIATE) &&
	    (wr.opcode == PLV_WR_SEND_IMM || wr.opcode == PLV_WR_WRITE_IMM)) {
		check_fails(plv_post_send(qp, &wr, 1), ENOTSUP);
		skip_test("the device has no immediate data");
	}
	check_eq(plv_post_send(qp, &wr, 1), 1);
}

void
post_one(struct plv_qp *qp, uint64_t id, uint8_t opcode, struct plv_sge local, struct remote remote)
{
	post(qp, request(id, opcode, &local, remote));
}

void
post_receive(struct plv_qp *qp, uint64_t id, struct plv_sge local)
{
	struct plv_recv_wr wr = { .wr_id = id, .sg_list = &local, .num_sge = 1 };

	check_eq(plv_post_recv(qp, &wr, 1), 1);
}

struct plv_wc
perform_one(struct plv_qp *qp, uint8_t opcode, struct plv_sge local, struct remote remote)
{
	post_one(qp, PERFORMED_ID, opcode, local, remote);
	return expect_send(PERFORMED_ID, PLV_WC_SUCCESS);
}

void
check_traffic_flows(struct plv_qp *qp)
{
	const size_t length = 5000;
	struct buffer buffer = buffer_new(2 * length);

	memcpy(buffer.data, pattern(self.is_requester), length);
	post_receive(qp, TRAFFIC_ID, piece(&buffer, length, length));
	barrier();
	perform(qp, PLV_WR_SEND, piece(&buffer, 0, length), NOWHERE);
	check_eq(expect_receive(TRAFFIC_ID, PLV_WC_SUCCESS).byte_len, length);
	check_bytes(buffer.data + length, pattern(!self.is_requester), length);
	barrier();
}

/* An RC message follows them through the same pollers. */
void
await_stragglers(void)
{
	struct plv_cq *sent = cq_new(1), *received = cq_new(1);
	struct plv_qp *qp = connected_qp(.send_cq = sent, .recv_cq = received, .max_send_wr = 1,
					 .max_recv_wr = 1);

	check_eq(plv_post_recv(qp, &(struct plv_recv_wr){ .wr_id = TRAFFIC_ID }, 1), 1);
	barrier();
	post(qp, request(TRAFFIC_ID, PLV_WR_SEND, NULL, NOWHERE));
	expect_on(sent, TRAFFIC_ID, PLV_WC_SUCCESS);
	expect_on(received, TRAFFIC_ID, PLV_WC_SUCCESS);
	barrier();
	destroy(qp);
	destroy(sent);
	destroy(received);
}

struct plv_send_wr
bind_request(struct plv_mw *mw, const struct buffer *buffer, size_t offset, size_t length,
	     uint32_t access)
{
	struct plv_send_wr wr =
		request(1, PLV_WR_BIND_MW, NULL,
			(struct remote){ (uintptr_t)buffer->data + offset, plv_mw_next_key(mw) });

	wr.mw = mw;
	wr.mr = buffer->mr;
	wr.bind_length = length;
	wr.access = access;
	return wr;
}

struct remote
bind_window(struct plv_qp *qp, struct plv_send_wr bind)
{
	post(qp, bind);
	check_eq(expect_send(bind.wr_id, PLV_WC_SUCCESS).opcode, PLV_WC_BIND_MW);
	return (struct remote){ bind.access & PLV_ACCESS_ZERO_BASED ? 0 : bind.remote_addr,
				bind.rkey };
}
