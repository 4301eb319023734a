/* SPDX-License-Identifier: BSD-3-Clause */
/* The QP state tables (InfiniBand Architecture, volume 1, "Modify Queue Pair"). */
#include <inttypes.h>

#include "verbs/internal.h"

#define CUR PLV_QP_CUR_STATE
#define ACCESS PLV_QP_ACCESS
#define PKEY PLV_QP_PKEY_INDEX
#define PORT PLV_QP_PORT
#define QKEY PLV_QP_QKEY
#define RNR_TIMER PLV_QP_MIN_RNR_TIMER
#define PATH (PLV_QP_AV | PLV_QP_PATH_MTU | PLV_QP_RQ_PSN | PLV_QP_DEST_QPN)
#define RETRIES (PLV_QP_TIMEOUT | PLV_QP_RETRY_COUNT | PLV_QP_RNR_RETRY | PLV_QP_MAX_RD_ATOMIC)
#define RESPONDER (RNR_TIMER | PLV_QP_MAX_DEST_RD_ATOMIC)

struct cell {
	uint32_t required, optional;
};

/* The standard's bits for alternate paths are left out: no device has them. */
static const struct transition {
	uint8_t from, to;
	struct cell cells[3]; /* RC, UC, UD; the GSI QP is UD without PORT */
} transitions[] = {
	/* clang-format off */
	{ PLV_QPS_RESET, PLV_QPS_INIT, { { ACCESS | PKEY | PORT, 0 },
				       { ACCESS | PKEY | PORT, 0 },
				       { PKEY | PORT | QKEY, 0 } } },
	{ PLV_QPS_INIT, PLV_QPS_INIT,  { { 0, ACCESS | PKEY | PORT },
				       { 0, ACCESS | PKEY | PORT },
				       { 0, PKEY | PORT | QKEY } } },
	{ PLV_QPS_INIT, PLV_QPS_RTR,   { { PATH | RESPONDER, ACCESS | PKEY },
				       { PATH, ACCESS | PKEY },
				       { 0, PKEY | QKEY } } },
	{ PLV_QPS_RTR, PLV_QPS_RTS,    { { PLV_QP_SQ_PSN | RETRIES, CUR | ACCESS | RNR_TIMER },
				       { PLV_QP_SQ_PSN, CUR | ACCESS },
				       { PLV_QP_SQ_PSN, CUR | QKEY } } },
	{ PLV_QPS_RTS, PLV_QPS_RTS,    { { 0, CUR | ACCESS | RNR_TIMER },
				       { 0, CUR | ACCESS },
				       { 0, CUR | QKEY } } },
	{ PLV_QPS_RTS, PLV_QPS_SQD,    { { 0, PLV_QP_SQD_NOTIFY },
				       { 0, PLV_QP_SQD_NOTIFY },
				       { 0, PLV_QP_SQD_NOTIFY } } },
	{ PLV_QPS_SQD, PLV_QPS_RTS,    { { 0, CUR | ACCESS | RNR_TIMER },
				       { 0, CUR | ACCESS },
				       { 0, CUR | QKEY } } },
	{ PLV_QPS_SQD, PLV_QPS_SQD,    { { 0, ACCESS | PKEY | PORT | PLV_QP_AV | RETRIES | RESPONDER },
				       { 0, ACCESS | PKEY | PLV_QP_AV },
				       { 0, PKEY | QKEY } } },
	/* clang-format on */
};

/* As on mlx5, but that a DCT may also go to ERR. Every DC mask needs PLV_QP_STATE. */
static const struct {
	uint8_t type, from, to;
	struct cell cell;
} dc_transitions[] = {
	{ PLV_QPT_DCI, PLV_QPS_RESET, PLV_QPS_INIT, { PKEY | PORT, 0 } },
	{ PLV_QPT_DCI, PLV_QPS_INIT, PLV_QPS_INIT, { 0, PKEY | PORT } },
	{ PLV_QPT_DCI, PLV_QPS_INIT, PLV_QPS_RTR, { PLV_QP_PATH_MTU, PKEY | PLV_QP_AV } },
	{ PLV_QPT_DCI, PLV_QPS_RTR, PLV_QPS_RTS, { PLV_QP_SQ_PSN | RETRIES, RNR_TIMER } },
	{ PLV_QPT_DCI, PLV_QPS_RTS, PLV_QPS_RTS, { 0, RNR_TIMER } },
	{ PLV_QPT_DCT, PLV_QPS_RESET, PLV_QPS_INIT, { ACCESS | PKEY | PORT, 0 } },
	{ PLV_QPT_DCT, PLV_QPS_INIT, PLV_QPS_RTR, { RNR_TIMER | PLV_QP_PATH_MTU | PLV_QP_AV, 0 } },
};

static bool
stops(uint32_t from, uint32_t to)
{
	return to == PLV_QPS_RESET || (to == PLV_QPS_ERR && from != PLV_QPS_RESET);
}

static bool
find_dc_cell(uint32_t type, uint32_t from, uint32_t to, struct cell *cell)
{
	bool found = stops(from, to) && (type == PLV_QPT_DCI || to == PLV_QPS_ERR);

	for (size_t i = 0; i < RTE_DIM(dc_transitions); i++) {
		if (dc_transitions[i].type == type && dc_transitions[i].from == from &&
		    dc_transitions[i].to == to) {
			*cell = dc_transitions[i].cell;
			found = true;
		}
	}
	cell->required |= PLV_QP_STATE;
	return found;
}

static bool
find_cell(uint32_t type, uint32_t from, uint32_t to, struct cell *cell)
{
	*cell = (struct cell){ 0 };
	if (type == PLV_QPT_DCI || type == PLV_QPT_DCT)
		return find_dc_cell(type, from, to, cell);
	if (stops(from, to))
		return true;
	for (size_t i = 0; i < RTE_DIM(transitions); i++) {
		if (transitions[i].from != from || transitions[i].to != to)
			continue;
		*cell = transitions[i].cells[type == PLV_QPT_GSI ? PLV_QPT_UD : type];
		if (type == PLV_QPT_GSI) {
			cell->required &= ~PORT;
			cell->optional &= ~PORT;
		}
		return true;
	}
	return false;
}

static const char *
first_bit_name(uint64_t bits)
{
#define BIT(name)                                                                                  \
	{                                                                                          \
		PLV_QP_##name, "PLV_QP_" #name                                                     \
	}
	static const struct {
		uint64_t bit;
		const char *name;
	} names[] = {
		BIT(STATE),
		BIT(CUR_STATE),
		BIT(SQD_NOTIFY),
		BIT(ACCESS),
		BIT(PKEY_INDEX),
		BIT(PORT),
		BIT(QKEY),
		BIT(AV),
		BIT(PATH_MTU),
		BIT(TIMEOUT),
		BIT(RETRY_COUNT),
		BIT(RNR_RETRY),
		BIT(RQ_PSN),
		BIT(MAX_RD_ATOMIC),
		BIT(MIN_RNR_TIMER),
		BIT(SQ_PSN),
		BIT(MAX_DEST_RD_ATOMIC),
		BIT(DEST_QPN),
	};

	for (size_t i = 0; i < RTE_DIM(names); i++)
		if (bits & names[i].bit)
			return names[i].name;
	return "an unknown bit";
}

int
plv_check_transition(const struct plv_qp *qp, uint32_t from, uint32_t to, uint64_t mask)
{
	const char *from_name = plv_qp_state_name(from), *to_name = plv_qp_state_name(to);
	struct cell cell;

	if (!find_cell(qp->init.type, from, to, &cell))
		return plv_fail(EINVAL, "QP %u cannot go from %s to %s", qp->num, from_name,
				to_name);

	uint64_t missing = cell.required & ~mask;
	uint64_t extra = mask & ~(uint64_t)(cell.required | cell.optional | PLV_QP_STATE);

	if (missing || extra)
		return plv_fail(EINVAL, "QP %u: going from %s to %s %s %s (mask %#" PRIx64 ")",
				qp->num, from_name, to_name, missing ? "needs" : "does not allow",
				first_bit_name(missing ?: extra), mask);
	return 0;
}

uint64_t
plv_required_mask(const struct plv_qp *qp, uint32_t from, uint32_t to)
{
	struct cell cell;

	find_cell(qp->init.type, from, to, &cell);
	return cell.required;
}

int
plv_qp_change(struct plv_qp *qp, const struct plv_qp_attr *next, uint64_t mask)
{
	const struct plv_ops *ops = qp->pd->dev->ops;
	const bool is_fresh = next->state == PLV_QPS_RESET || plv_load(&qp->state) == PLV_QPS_RESET;
	const int err = ops->qp_modify(qp, next, mask);

	if (err)
		return err;
	qp->attr = *next;
	if (next->state == PLV_QPS_RESET) {
		memset(&qp->attr, 0, sizeof(qp->attr));
		qp->exported = false;
	}
	plv_store_release(&qp->state, next->state);
	if (ops->qp_modified)
		ops->qp_modified(qp);
	plv_qp_publish(qp, is_fresh);
	return 0;
}
