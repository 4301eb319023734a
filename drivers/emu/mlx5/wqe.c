/* SPDX-License-Identifier: BSD-3-Clause */
/* Reading and checking send WQEs, and turning them into requests of the software device. */
#include "emu/mlx5/internal.h"

#define KNOWN_FLAGS (CX_WQE_SOLICITED | CX_WQE_SIGNALED | CX_WQE_FENCE_MASK)

bool
vf_wqe_fetch(struct vf_qp *qp, uint16_t index, uint32_t rung, struct vf_wqe *wqe)
{
	wqe->blocks = 0;
	do {
		const void *block =
			emu_ring_entry(&qp->object.vf->emu, &qp->sends.ring, index + wqe->blocks);

		if (!block)
			return false;
		memcpy(wqe->bytes + (size_t)wqe->blocks * CX_BLOCK_SIZE, block, CX_BLOCK_SIZE);
		wqe->length = (rte_be_to_cpu_32(wqe->control.qpn_size) & CX_MAX_SEGMENTS) *
			      CX_SEGMENT_SIZE;
	} while (++wqe->blocks < rung && wqe->blocks * CX_BLOCK_SIZE < wqe->length);
	return true;
}

int
vf_wqe_check(struct vf_qp *qp, const struct vf_wqe *wqe)
{
	uint32_t first = rte_be_to_cpu_32(wqe->control.index_opcode);
	uint32_t second = rte_be_to_cpu_32(wqe->control.qpn_size);
	uint32_t flags = rte_be_to_cpu_32(wqe->control.flags);
	/* perftest names streams even on a DCI that has none. */
	uint32_t stream_bits = qp->type == CX_QP_DCI ? UINT16_MAX << CX_CONTROL_SHIFT : 0;

	if (first >> CX_CONTROL_SHIFT != qp->sends.head ||
	    (second & ~CX_MAX_SEGMENTS) != qp->object.number << CX_CONTROL_SHIFT)
		return vf_malformed(qp, "%#x %#x has the wrong index or QPN", first, second);
	if (!wqe->length || wqe->length > wqe->blocks * CX_BLOCK_SIZE)
		return vf_malformed(qp, "%u bytes in %u blocks", wqe->length, wqe->blocks);
	if ((flags & ~(KNOWN_FLAGS | stream_bits)) || (flags & CX_WQE_FENCE_MASK) > CX_WQE_FENCE)
		return vf_malformed(qp, "flags %#x have reserved bits", flags);
	return 0;
}

/* The part of a WQE that has yet to be decoded. */
struct reader {
	struct vf_qp *qp;
	const uint8_t *next;
	uint32_t left;
};

static int
take(struct reader *reader, void *segment, uint32_t size, const char *what)
{
	if (reader->left < size)
		return vf_malformed(reader->qp, "it ends before its %s", what);
	memcpy(segment, reader->next, size);
	reader->next += size;
	reader->left -= size;
	return 0;
}

static int
decode_address(struct reader *reader, struct plv_send_wr *wr, struct plv_av *av)
{
	struct vf_qp *qp = reader->qp;
	uint32_t remote_qpn, gid_flow;
	struct cx_av in;

	if (take(reader, &in, sizeof(in), "address"))
		return CX_ERR_LOCAL_QP_OP;
	remote_qpn = rte_be_to_cpu_32(in.remote_qpn);
	gid_flow = rte_be_to_cpu_32(in.gid_flow);
	if ((remote_qpn & ~PLV_PSN_MASK) != CX_AV_EXTENDED)
		return vf_malformed(qp, "its address, for QPN %#x, is not extended", remote_qpn);
	/* An address handle can outlive its GID, so this is no fault. */
	if (!vf_gid_is_set(qp->object.vf, (uint8_t)(gid_flow >> CX_AV_GID_SHIFT)))
		return CX_ERR_LOCAL_QP_OP;
	*av = (struct plv_av){
		.dgid = vf_destination(qp->object.vf, in.gid),
		.flow_label = gid_flow & CX_AV_FLOW_MASK,
		.traffic_class = in.traffic_class,
		.hop_limit = in.hop_limit,
		.sl = in.rate_priority >> CX_AV_PRIORITY_SHIFT & CX_AV_PRIORITY_MASK,
	};
	wr->remote_qpn = remote_qpn & PLV_PSN_MASK;
	wr->remote_qkey = rte_be_to_cpu_32(in.qkey);
	wr->dc_key = rte_be_to_cpu_64(in.dc_key);
	wr->pkey_index = (uint16_t)cx_get(qp->context, CX_QPC_PKEY_INDEX);
	return 0;
}

static int
decode_remote(struct reader *reader, struct plv_send_wr *wr)
{
	struct cx_remote in;

	if (take(reader, &in, sizeof(in), "remote address"))
		return CX_ERR_LOCAL_QP_OP;
	wr->remote_addr = rte_be_to_cpu_64(in.addr);
	wr->rkey = rte_be_to_cpu_32(in.key);
	return in.reserved ? vf_malformed(reader->qp, "its remote address has reserved bits") : 0;
}

static int
decode_operands(struct reader *reader, struct plv_send_wr *wr)
{
	struct cx_operands in;

	if (!reader->qp->object.vf->now.host_order_atomics)
		return vf_malformed(reader->qp, "atomics have not been set to the host's order");
	if (take(reader, &in, sizeof(in), "operands"))
		return CX_ERR_LOCAL_QP_OP;
	wr->swap = rte_be_to_cpu_64(in.swap_add);
	wr->compare_add = wr->opcode == PLV_WR_FETCH_ADD ? wr->swap : rte_be_to_cpu_64(in.compare);
	return 0;
}

static int
decode_data(struct reader *reader, struct plv_send_wr *wr, struct plv_sge *sges)
{
	uint32_t count = reader->left / CX_SEGMENT_SIZE;
	struct cx_pointer pointer;

	for (uint32_t i = 0; i < count; i++) {
		uint32_t length;

		memcpy(&pointer, reader->next + i * sizeof(pointer), sizeof(pointer));
		length = rte_be_to_cpu_32(pointer.length);
		if (!(length & CX_INLINE) && i < VF_MAX_SGE) {
			sges[wr->num_sge++] = vf_sge_of(&pointer);
			continue;
		}
		length &= ~CX_INLINE;
		if (i || RTE_ALIGN_CEIL(sizeof(length) + length, CX_SEGMENT_SIZE) != reader->left)
			return vf_malformed(reader->qp,
					    "%u segments are neither pointers nor inline data",
					    count);
		sges[wr->num_sge++] =
			(struct plv_sge){ (uintptr_t)reader->next + sizeof(length), length, 0 };
		wr->flags |= PLV_SEND_INLINE;
		break;
	}
	return 0;
}

static const struct operation {
	uint8_t opcode, soft_opcode;
	bool has_remote, has_operands;
} operations[] = {
	{ CX_OP_WRITE, PLV_WR_WRITE, true, false },
	{ CX_OP_SEND, PLV_WR_SEND, false, false },
	{ CX_OP_READ, PLV_WR_READ, true, false },
	{ CX_OP_WRITE_IMM, PLV_WR_WRITE_IMM, true, false },
	{ CX_OP_SEND_IMM, PLV_WR_SEND_IMM, false, false },
	{ CX_OP_SEND_INV, PLV_WR_SEND_INV, false, false },
	{ CX_OP_COMPARE_SWAP, PLV_WR_COMPARE_SWAP, true, true },
	{ CX_OP_FETCH_ADD, PLV_WR_FETCH_ADD, true, true },
};

int
vf_wqe_decode(struct vf_qp *qp, const struct vf_wqe *wqe, struct plv_send_wr *wr,
	      struct plv_sge sges[VF_MAX_SGE], struct plv_av *av)
{
	struct reader reader = { qp, wqe->bytes + CX_SEGMENT_SIZE, wqe->length - CX_SEGMENT_SIZE };
	uint8_t opcode = (uint8_t)rte_be_to_cpu_32(wqe->control.index_opcode);
	uint32_t flags = rte_be_to_cpu_32(wqe->control.flags);
	const struct operation *operation = operations;
	int syndrome = 0;

	while (operation->opcode != opcode)
		if (++operation == operations + RTE_DIM(operations))
			return vf_malformed(qp, "opcode %#x", opcode);
	/* The small fence is always in force: a UMR finishes before the next WQE is read. */
	*wr = (struct plv_send_wr){
		.sg_list = sges,
		.opcode = operation->soft_opcode,
		.flags = (flags & CX_WQE_SOLICITED ? PLV_SEND_SOLICITED : 0) |
			 ((flags & CX_WQE_FENCE_MASK) > CX_WQE_SMALL_FENCE ? PLV_SEND_FENCE : 0),
		.imm = rte_be_to_cpu_32(wqe->control.imm),
	};
	if (!vf_qp_is_connected(qp))
		syndrome = decode_address(&reader, wr, av);
	if (!syndrome && operation->has_remote)
		syndrome = decode_remote(&reader, wr);
	if (!syndrome && operation->has_operands)
		syndrome = decode_operands(&reader, wr);
	return syndrome ?: decode_data(&reader, wr, sges);
}
