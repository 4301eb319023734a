/* SPDX-License-Identifier: BSD-3-Clause */
#include "verbs/check.h"

#include <inttypes.h>

#include "mem/rights.h"
#include "verbs/internal.h"

int
plv_refuse_state(const struct plv_qp *qp, const char *what)
{
	return plv_fail(ENOTCONN,
			"cannot post %s to QP %u in state %s: export and connect it first", what,
			qp->num, plv_qp_state_name(plv_load(&qp->state)));
}

int
plv_refuse_recv_sges(const struct plv_recv_wr *wr, uint32_t max_sge)
{
	return plv_fail(EINVAL,
			"the receive has %u pieces, but its queue was made for %u (max_recv_sge)",
			wr->num_sge, max_sge);
}

static int
refuse_opcode(const struct plv_qp *qp, unsigned int opcode)
{
	if (opcode > PLV_WR_BIND_MW)
		return plv_fail(EINVAL, "opcode %u is unknown", opcode);
	if (opcode == PLV_WR_BIND_MW)
		return plv_check_capability(qp->pd->dev, PLV_CAP_MW, "memory windows")
			       ?: plv_fail(EINVAL,
					   "QP %u cannot bind a window: that needs RC or UC",
					   qp->num);
	if (!plv_qp_is_reliable(qp))
		return plv_fail(EINVAL, "opcode %u is not allowed on QP %u: it needs an RC QP",
				opcode, qp->num);
	return plv_fail(ENOTSUP, "%s does not support %s", qp->pd->dev->info.name,
			plv_op_in(opcode, PLV_OPS_ATOMIC) ? "atomics"
			: plv_op_in(opcode, PLV_OPS_IMMEDIATE)
				? "immediate data"
				: "fast registration or invalidation");
}

static int
check_registration(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	if (!wr->mr || !wr->mr->max_pages)
		return plv_fail(EINVAL, "PLV_WR_REG_MR needs a region from plv_mr_alloc");
	if (wr->mr->pd->dev != qp->pd->dev)
		return plv_fail(EINVAL, "PLV_WR_REG_MR names a region of another device");
	if (!wr->mr->info.length)
		return plv_fail(EINVAL,
				"PLV_WR_REG_MR names an empty region: call plv_mr_map first");
	if (wr->access & (PLV_ACCESS_REMOTE_ATOMIC | PLV_ACCESS_MW_BIND | PLV_ACCESS_ON_DEMAND))
		return plv_fail(
			EINVAL,
			"PLV_WR_REG_MR cannot grant atomic access, windows or on-demand paging");

	int err = plv_check_access(qp->pd->dev, wr->access);

	if (err || !wr->mr->maybe_read_only || !(wr->access & PLV_ACCESS_LOCAL_WRITE))
		return err;
	return plv_check_rights_for_io(wr->mr->maybe_read_only, wr->mr->info.length, true);
}

/* What depends on the state of the window or the region is the device's to check, in its turn. */
static int
check_bind(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	if (!wr->mw || (wr->bind_length && !wr->mr))
		return plv_fail(
			EINVAL,
			"PLV_WR_BIND_MW needs a window, and a region unless bind_length is 0");
	if (wr->mw->mr.pd->dev != qp->pd->dev ||
	    (wr->bind_length && wr->mr->pd->dev != qp->pd->dev))
		return plv_fail(EINVAL,
				"PLV_WR_BIND_MW names a window or region of another device");
	if ((wr->rkey ^ wr->mw->mr.rkey) > PLV_KEY_BYTE)
		return plv_fail(EINVAL, "%#x is not a key of the window: use plv_mw_next_key",
				wr->rkey);
	if (wr->access & ~(PLV_ACCESS_REMOTE | PLV_ACCESS_ZERO_BASED))
		return plv_fail(EINVAL, "access %#x has bits that a window cannot have",
				wr->access);
	return 0;
}

static int
check_destination(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	if (!wr->ah || wr->ah->pd != qp->pd)
		return plv_fail(
			EINVAL,
			"a request on a UD QP or a DCI needs an address handle of its QP's PD");
	if (wr->remote_qpn > PLV_PSN_MASK)
		return plv_fail(EINVAL, "remote_qpn %u has more than 24 bits", wr->remote_qpn);
	if (qp->init.type == PLV_QPT_GSI)
		return plv_check_limit(qp->pd->dev, "pkey_index", wr->pkey_index,
				       qp->pd->dev->port.pkey_count - 1);
	return 0;
}

static int64_t
check_length(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	/* A datagram may use an MTU that has been raised. */
	const uint32_t max_message = RTE_MAX(qp->max_message, plv_load(&qp->pd->dev->path_mtu));
	uint32_t max_sge = qp->init.max_send_sge;
	int64_t length = 0;

	if (wr->opcode == PLV_WR_READ)
		max_sge = RTE_MIN(max_sge, qp->pd->dev->info.max_read_sge);
	if (wr->num_sge > max_sge)
		return plv_fail(EINVAL,
				"the request has %u pieces, but QP %u takes %u (max_send_sge, "
				"max_read_sge)",
				wr->num_sge, qp->num, max_sge);
	for (unsigned int i = 0; i < wr->num_sge; i++)
		length += wr->sg_list[i].length;
	if (wr->flags & PLV_SEND_INLINE && length > qp->init.max_inline)
		return plv_fail(EMSGSIZE,
				"%" PRId64
				" bytes are inline, but QP %u was made for %u (max_inline)",
				length, qp->num, qp->init.max_inline);
	if (length > max_message)
		return plv_fail(EMSGSIZE,
				"the message has %" PRId64
				" bytes, but QP %u carries at most %u (%s)",
				length, qp->num, max_message,
				plv_qp_is_datagram(qp) ? "path_mtu" : "max_message_size");
	if (plv_op_in(wr->opcode, PLV_OPS_ATOMIC) &&
	    (wr->num_sge != 1 || length != sizeof(uint64_t)))
		return plv_fail(EINVAL, "an atomic needs one piece of 8 bytes for its result");
	return length;
}

int64_t
plv_check_send(const struct plv_qp *qp, const struct plv_send_wr *wr)
{
	if (unlikely(!plv_op_in(wr->opcode, qp->opcodes)))
		return refuse_opcode(qp, wr->opcode);
	if (unlikely(wr->flags & PLV_SEND_INJECT_ERROR) &&
	    plv_check_capability(qp->pd->dev, PLV_CAP_GENERAL_ERR, "injecting errors"))
		return -ENOTSUP;
	if (unlikely(wr->flags & ~(PLV_SEND_FLAGS | PLV_SEND_INJECT_ERROR)))
		return plv_fail(EINVAL, "send flags %#x have unknown bits", wr->flags);
	if (unlikely(wr->flags & PLV_SEND_INLINE &&
		     !plv_op_in(wr->opcode, PLV_OPS_SEND | PLV_OPS_WRITE)))
		return plv_fail(EINVAL, "only a SEND or a WRITE can be inline");
	if (plv_op_in(wr->opcode, PLV_OPS_LOCAL))
		return wr->opcode == PLV_WR_REG_MR    ? check_registration(qp, wr)
		       : wr->opcode == PLV_WR_BIND_MW ? check_bind(qp, wr)
						      : 0;

	int err = plv_qp_is_connected(qp) ? 0 : check_destination(qp, wr);

	return err ?: check_length(qp, wr);
}
