/* SPDX-License-Identifier: BSD-3-Clause */
/* The names of the API's constants. */
#include <pollverbs.h>

#include "base/util.h"

#define NAME(prefix, name) [prefix##name] = #name
#define LOOK_UP(names, value)                                                                      \
	((size_t)(value) < RTE_DIM(names) && (names)[value] ? (names)[value] : "UNKNOWN")

const char *
plv_protocol_name(uint32_t protocol)
{
	static const char *const names[] = {
		[PLV_PROTOCOL_SHM] = "shm",	   [PLV_PROTOCOL_ROCE_V2] = "RoCEv2",
		[PLV_PROTOCOL_IWARP] = "iWARP",	   [PLV_PROTOCOL_INFINIBAND] = "InfiniBand",
		[PLV_PROTOCOL_ROCE_V1] = "RoCEv1", [PLV_PROTOCOL_EFA] = "EFA",
	};

	return LOOK_UP(names, protocol);
}

const char *
plv_event_name(uint32_t type)
{
	static const char *const names[] = {
		NAME(PLV_EVENT_, CQ_ERR),
		NAME(PLV_EVENT_, QP_FATAL),
		NAME(PLV_EVENT_, QP_REQ_ERR),
		NAME(PLV_EVENT_, QP_ACCESS_ERR),
		NAME(PLV_EVENT_, COMM_EST),
		NAME(PLV_EVENT_, SQ_DRAINED),
		NAME(PLV_EVENT_, DEVICE_FATAL),
		NAME(PLV_EVENT_, PORT_ACTIVE),
		NAME(PLV_EVENT_, PORT_ERR),
		NAME(PLV_EVENT_, SRQ_LIMIT_REACHED),
		NAME(PLV_EVENT_, QP_LAST_WQE_REACHED),
	};

	return LOOK_UP(names, type);
}

const char *
plv_wc_status_name(uint32_t status)
{
	static const char *const names[] = {
		NAME(PLV_WC_, SUCCESS),	       NAME(PLV_WC_, LOC_LEN_ERR),
		NAME(PLV_WC_, LOC_QP_OP_ERR),  NAME(PLV_WC_, LOC_PROT_ERR),
		NAME(PLV_WC_, WR_FLUSH_ERR),   NAME(PLV_WC_, BAD_RESP_ERR),
		NAME(PLV_WC_, LOC_ACCESS_ERR), NAME(PLV_WC_, REM_INV_REQ_ERR),
		NAME(PLV_WC_, REM_ACCESS_ERR), NAME(PLV_WC_, REM_OP_ERR),
		NAME(PLV_WC_, RETRY_EXC_ERR),  NAME(PLV_WC_, RNR_RETRY_EXC_ERR),
		NAME(PLV_WC_, GENERAL_ERR),    NAME(PLV_WC_, MW_BIND_ERR),
	};

	return LOOK_UP(names, status);
}

const char *
plv_qp_type_name(uint32_t type)
{
	static const char *const names[] = {
		NAME(PLV_QPT_, RC),  NAME(PLV_QPT_, UC),  NAME(PLV_QPT_, UD),
		NAME(PLV_QPT_, GSI), NAME(PLV_QPT_, DCI), NAME(PLV_QPT_, DCT),
	};

	return LOOK_UP(names, type);
}

const char *
plv_qp_state_name(uint32_t state)
{
	static const char *const names[] = {
		NAME(PLV_QPS_, RESET), NAME(PLV_QPS_, INIT), NAME(PLV_QPS_, RTR),
		NAME(PLV_QPS_, RTS),   NAME(PLV_QPS_, SQD),  NAME(PLV_QPS_, SQE),
		NAME(PLV_QPS_, ERR),
	};

	return LOOK_UP(names, state);
}
