/* SPDX-License-Identifier: BSD-3-Clause */
/* What the DC cases share. The requester has the DCIs, and the responder the DCTs. */
#ifndef PLV_TEST_CONFORMANCE_DC_H
#define PLV_TEST_CONFORMANCE_DC_H

#include "harness/objects.h"

#define DC .needs = PLV_CAP_DC
#define KEY UINT64_C(0xfeedc0de12345678)

struct target {
	struct plv_qp *qp; /* this end's: both make one, and the requester's is not used */
	struct plv_srq *srq;
	struct plv_ah *ah;
	uint32_t number;
	uint64_t key;
	uint16_t stream;
};

static inline struct target
target_new(uint64_t key)
{
	struct plv_srq *srq = srq_new((struct plv_srq_attr){ 0 });
	struct plv_qp *qp = qp_new(.type = PLV_QPT_DCT, .srq = srq, .dc_key = key);

	check_ok(plv_qp_connect(qp, NULL));

	struct plv_endpoint_info peer = meet(qp);

	return (struct target){ qp, srq, ah_new(&peer.av), peer.qp_num, key, 0 };
}

static inline struct plv_qp *
dci_new(void)
{
	struct plv_qp *qp = qp_new(.type = PLV_QPT_DCI);

	check_ok(plv_qp_connect(qp, NULL));
	return qp;
}

/* From RESET or INIT, with the caller's timers. Returns `qp`. */
static inline struct plv_qp *
dci_start(struct plv_qp *qp, uint8_t timeout, uint8_t rnr_retry)
{
	struct plv_qp_attr attr = { .size = sizeof(attr),
				    .state = PLV_QPS_INIT,
				    .port = 1,
				    .path_mtu = self.port.path_mtu,
				    .timeout = timeout,
				    .retry_count = 7,
				    .rnr_retry = rnr_retry,
				    .max_rd_atomic = 4 };

	check_ok(plv_qp_modify(qp, &attr, PLV_QP_STATE | PLV_QP_PKEY_INDEX | PLV_QP_PORT));
	attr.state = PLV_QPS_RTR;
	check_ok(plv_qp_modify(qp, &attr, PLV_QP_STATE | PLV_QP_PATH_MTU));
	attr.state = PLV_QPS_RTS;
	check_ok(plv_qp_modify(qp, &attr,
			       PLV_QP_STATE | PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT |
				       PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC | PLV_QP_SQ_PSN));
	return qp;
}

static inline void
dci_recover(struct plv_qp *qp)
{
	check_eq(qp_state(qp), PLV_QPS_ERR);
	qp_move(qp, PLV_QPS_RESET);
	check_ok(plv_qp_connect(qp, NULL));
}

static inline struct plv_send_wr
addressed(struct target target, struct plv_send_wr wr)
{
	wr.ah = target.ah;
	wr.remote_qpn = target.number;
	wr.dc_key = target.key;
	wr.stream = target.stream;
	return wr;
}

/* An immediate is the request's id, and an atomic adds 1. */
static inline void
post_to(struct plv_qp *dci, struct target target, uint64_t id, uint8_t opcode, struct plv_sge local,
	struct remote remote)
{
	struct plv_send_wr wr = addressed(target, request(id, opcode, &local, remote));

	wr.imm = id;
	wr.compare_add = 1;
	post(dci, wr);
}

static inline void
stock(struct target target, uint64_t id, struct plv_sge local)
{
	struct plv_recv_wr wr = { .wr_id = id, .sg_list = &local, .num_sge = 1 };

	check_eq(plv_post_srq_recv(target.srq, &wr, 1), 1);
}

/* Both ends: a SEND arrives whole. */
static inline void
check_serves(struct plv_qp *dci, struct target target)
{
	struct buffer buffer = buffer_new(5000);

	if (self.is_requester) {
		memcpy(buffer.data, pattern(9), buffer.length);
		post_to(dci, target, 99, PLV_WR_SEND, whole(&buffer), NOWHERE);
		expect_send(99, PLV_WC_SUCCESS);
	} else {
		stock(target, 99, whole(&buffer));
		expect_receive(99, PLV_WC_SUCCESS);
		check_holds_only(&buffer, 0, pattern(9), buffer.length);
		check_eq(qp_state(target.qp), PLV_QPS_RTR);
	}
	barrier();
}

#define check_init_refused(...)                                                                    \
	check_fails(plv_qp_create(self.pd,                                                         \
				  &(struct plv_qp_init){ .size = sizeof(struct plv_qp_init),       \
							 __VA_ARGS__ },                            \
				  &(struct plv_qp *){ NULL }),                                     \
		    EINVAL)

#endif
