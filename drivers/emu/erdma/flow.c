/* SPDX-License-Identifier: BSD-3-Clause */
/* iWARP: the TCP flow that MODIFY_QP gives a QP, in terms of the software QP's peer and PSNs. */
#include <search.h>

#include "emu/erdma/internal.h"
#include "verbs/gid.h"

#define PEER_BITS (ERDMA_PEER_IPV6 | ERDMA_PEER_WRITE_IMM_HINT | ERDMA_PEER_QPN)

static int
compare_flows(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct emu_flow));
}

static int
decode(struct emu *emu, const struct erdma_cmd_modify_iwarp *in, struct emu_flow *flow)
{
	const uint32_t congestion = EMU_GET(ERDMA_MODIFY_CONGESTION, in->target);

	*flow = (struct emu_flow){ plv_gid_of_ipv4(&in->local_ipv4),
				   plv_gid_of_ipv4(&in->remote_ipv4),
				   rte_be_to_cpu_16(in->local_port),
				   rte_be_to_cpu_16(in->remote_port) };
	if (congestion > ERDMA_CC_HPCC_INT)
		return emu_bad_command(emu, "there is no congestion control %u", congestion);
	if (rte_le_to_cpu_32(in->peer) & ~PEER_BITS)
		return emu_bad_command(emu, "the peer's cookie %#x has unknown bits",
				       rte_le_to_cpu_32(in->peer));
	if (!EMU_GET(ERDMA_PEER_IPV6, in->peer))
		return 0;
	if (!(emu->config.capabilities & ERDMA_CAP_IWARP_IPV6))
		return emu_bad_command(emu, "this adapter has no iWARP over IPv6");
	memcpy(flow->local.raw, in->local_ipv6, sizeof(flow->local));
	memcpy(flow->remote.raw, in->remote_ipv6, sizeof(flow->remote));
	return 0;
}

static int
find_peer(const struct emu *emu, const struct emu_flow *flow, struct plv_gid *peer)
{
	const bool is_loop = plv_gid_equal(&flow->local, &flow->remote);
	char text[2][PLV_GID_TEXT_SIZE];

	*peer = is_loop ? emu->address : flow->remote;
	if (is_loop || plv_gid_equal(&flow->local, &emu->address))
		return 0;
	plv_log(PLV_LOG_WARNING, "emu: cannot connect from %s: peers know this adapter as %s",
		plv_gid_format(&flow->local, text[0]), plv_gid_format(&emu->address, text[1]));
	return -EADDRNOTAVAIL;
}

/* TCP could not tell two QPs apart. It is the application that has given both the same peer. */
static int
claim(struct emu_qp *qp, const struct emu_flow *flow)
{
	qp->flow = *flow;

	struct emu_flow **holder =
		tsearch(&qp->flow, &emu_erdma(qp->emu)->now.flows, compare_flows);

	qp->has_flow = holder && *holder == &qp->flow;
	if (!holder || qp->has_flow)
		return holder ? 0 : -ENOMEM;
	plv_log(PLV_LOG_WARNING,
		"emu: cannot connect QP %u: QP %u has the same addresses and ports", qp->num,
		container_of(*holder, struct emu_qp, flow)->num);
	return -EADDRINUSE;
}

/*
 * The first PSN of one direction of a TCP connection. Two ends agree on it, and
 * so can talk, only if their ports and sequence numbers mirror each other.
 */
static uint32_t
psn_of(rte_le32_t next, uint32_t from_port, uint32_t to_port)
{
	const uint32_t sequence = rte_le_to_cpu_32(next);

	return (sequence + (sequence >> 24) + (from_port << 8 ^ to_port)) & PLV_PSN_MASK;
}

/* One command serves Linux's MPA handshake and connecting out of band: a cookie is a QPN. */
int
emu_flow_open(struct emu_qp *qp, const struct erdma_cmd_modify_iwarp *in, struct plv_qp_attr *attr)
{
	struct emu_flow flow;

	if (qp->has_flow)
		return emu_bad_command(qp->emu, "QP %u is connected already", qp->num);

	const int err = decode(qp->emu, in, &flow) ?: find_peer(qp->emu, &flow, &attr->av.dgid);

	if (err)
		return err;
	attr->dest_qpn = EMU_GET(ERDMA_PEER_QPN, in->peer);
	attr->sq_psn = psn_of(in->send_next, flow.local_port, flow.remote_port);
	attr->rq_psn = psn_of(in->recv_next, flow.remote_port, flow.local_port);
	if (attr->dest_qpn == qp->num && plv_gid_equal(&attr->av.dgid, &qp->emu->address))
		attr->rq_psn = attr->sq_psn;
	return claim(qp, &flow);
}

void
emu_flow_close(struct emu_qp *qp)
{
	if (qp->has_flow)
		tdelete(&qp->flow, &emu_erdma(qp->emu)->now.flows, compare_flows);
	qp->has_flow = false;
}
