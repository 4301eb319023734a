/* SPDX-License-Identifier: BSD-3-Clause */
/* Endpoint records, and connecting with one call. */
#include <sys/random.h>

#include <rte_byteorder.h>

#include "base/retry.h"
#include "verbs/gid_table.h"
#include "verbs/internal.h"

#define RECORD_MAGIC "PLVE"
#define RECORD_VERSION 1

#define DEFAULT_QKEY 0x11111111u

/*
 * The record, version 1. Readers ignore the bytes that they do not know, so a
 * later release may use those; `version` rises only if old readers must refuse.
 */
struct record {
	char magic[4];
	uint8_t version;
	uint8_t protocol;
	uint8_t qp_type;
	uint8_t max_rd_atomic;
	rte_be32_t qp_num;
	rte_be32_t psn;
	rte_be32_t qkey;
	rte_be16_t path_mtu;
	uint8_t mac[6];
	struct plv_gid gid;
	rte_be16_t lid;
	rte_be16_t tcp_port;
	uint8_t reserved[80]; /* written as zero */
};
static_assert(sizeof(struct record) == sizeof(struct plv_endpoint), "the record is frozen");

/* Go to the next state, setting just the attributes that the tables require. */
static int
advance(struct plv_qp *qp, struct plv_qp_attr *attr, uint32_t state)
{
	attr->state = state;
	return plv_qp_modify(qp, attr, PLV_QP_STATE | plv_required_mask(qp, state - 1, state));
}

static int
enter_init(struct plv_qp *qp)
{
	struct plv_qp_attr attr = {
		.size = sizeof(attr),
		.port = 1,
		.access = PLV_ACCESS_REMOTE,
		.qkey = qp->init.type == PLV_QPT_GSI ? PLV_GSI_QKEY : DEFAULT_QKEY,
	};

	if (!(qp->pd->dev->info.capabilities & PLV_CAP_ATOMIC))
		attr.access &= ~PLV_ACCESS_REMOTE_ATOMIC;
	return advance(qp, &attr, PLV_QPS_INIT);
}

static int
prepare(struct plv_qp *qp)
{
	uint32_t state = plv_load(&qp->state);

	if (state > PLV_QPS_INIT)
		return plv_fail(EISCONN, "QP %u is in state %s: reset it before connecting again",
				qp->num, plv_qp_state_name(state));
	if (!qp->exported && getrandom(&qp->exported_psn, sizeof(qp->exported_psn), 0) < 0)
		return plv_fail_errno("cannot choose a sequence number");

	int err = state == PLV_QPS_RESET ? enter_init(qp) : 0;

	qp->exported = !err;
	return err;
}

static int
export_qp(struct plv_qp *qp, uint8_t gid_index, struct plv_endpoint *endpoint)
{
	struct plv_port_info port = { .size = sizeof(port) };

	PLV_REQUIRE(endpoint);

	if (!qp->num)
		return plv_fail(ENOTCONN,
				"on %s a DCT has no number until it is connected: call "
				"plv_qp_connect first",
				qp->pd->dev->info.name);

	bool serves = qp->init.type == PLV_QPT_DCT && plv_load(&qp->state) == PLV_QPS_RTR;
	int err = plv_port_query(qp->pd->dev, &port) ?: serves ? 0 : prepare(qp);
	uint16_t tcp_port = 0;

	if (!err && qp->pd->dev->ops->qp_listen) {
		GUARD_POLLER(qp->poller);
		err = qp->pd->dev->ops->qp_listen(qp, &tcp_port);
	}
	if (err)
		return err;

	struct record record = {
		.magic = RECORD_MAGIC,
		.version = RECORD_VERSION,
		.protocol = qp->pd->dev->info.protocol,
		.qp_type = qp->init.type,
		.max_rd_atomic = qp->pd->dev->info.max_rd_atomic,
		.qp_num = rte_cpu_to_be_32(qp->num),
		.psn = rte_cpu_to_be_32(qp->exported_psn & PLV_PSN_MASK),
		.qkey = rte_cpu_to_be_32(qp->attr.qkey),
		.path_mtu = rte_cpu_to_be_16(port.path_mtu),
		.gid = *plv_gid_at(qp->pd->dev, gid_index),
		.lid = rte_cpu_to_be_16(port.lid),
		.tcp_port = rte_cpu_to_be_16(tcp_port),
	};

	memcpy(record.mac, port.mac, sizeof(record.mac));
	memcpy(endpoint, &record, sizeof(record));
	qp->exported_gid_index = gid_index;
	return 0;
}

int
plv_qp_export(struct plv_qp *qp, struct plv_endpoint *endpoint)
{
	PLV_REQUIRE(qp);
	return export_qp(qp, 0, endpoint);
}

int
plv_qp_export_at(struct plv_qp *qp, const struct plv_gid *local, struct plv_endpoint *endpoint)
{
	PLV_REQUIRE(qp);
	PLV_REQUIRE(local);

	const int index = plv_gid_index(qp->pd->dev, local);

	return index < 0 ? index : export_qp(qp, index, endpoint);
}

int
plv_endpoint_parse(const struct plv_endpoint *endpoint, struct plv_endpoint_info *info)
{
	struct record record;

	PLV_REQUIRE(endpoint);
	PLV_REQUIRE(info);
	memcpy(&record, endpoint, sizeof(record));
	if (memcmp(record.magic, RECORD_MAGIC, sizeof(record.magic)) != 0)
		return plv_fail(EINVAL,
				"these bytes are not an endpoint record from plv_qp_export");
	if (record.version != RECORD_VERSION)
		return plv_fail(ENOTSUP,
				"the endpoint record has version %u; pollverbs %s reads version %u",
				record.version, PLV_VERSION, RECORD_VERSION);

	struct plv_endpoint_info ours = {
		.protocol = record.protocol,
		.qp_type = record.qp_type,
		.qp_num = rte_be_to_cpu_32(record.qp_num),
		.qkey = rte_be_to_cpu_32(record.qkey),
		.psn = rte_be_to_cpu_32(record.psn),
		.path_mtu = rte_be_to_cpu_16(record.path_mtu),
		.max_rd_atomic = record.max_rd_atomic,
		.av = { .dgid = record.gid,
			.dlid = rte_be_to_cpu_16(record.lid),
			.tcp_port = rte_be_to_cpu_16(record.tcp_port) },
	};

	memcpy(ours.av.dmac, record.mac, sizeof(record.mac));
	if (!ours.qp_num || (ours.qp_num | ours.psn) > PLV_PSN_MASK || ours.path_mtu < 256 ||
	    ours.path_mtu > 4096 || !rte_is_power_of_2(ours.path_mtu))
		return plv_fail(EINVAL, "the endpoint record is damaged: QP %u, PSN %u, MTU %u",
				ours.qp_num, ours.psn, ours.path_mtu);
	return plv_sized_out(info, &ours, sizeof(ours), "plv_endpoint_info");
}

static int
read_peer(const struct plv_qp *qp, const struct plv_endpoint *endpoint,
	  struct plv_endpoint_info *peer)
{
	const struct plv_device *dev = qp->pd->dev;

	if (!endpoint)
		return plv_fail(EINVAL, "QP %u needs its peer's endpoint record", qp->num);
	if (!qp->exported)
		return plv_fail(EINVAL,
				"QP %u has not been exported, so no peer can know it: call "
				"plv_qp_export first",
				qp->num);

	int err = plv_endpoint_parse(endpoint, peer);

	if (err)
		return err;
	if (peer->protocol != dev->info.protocol)
		return plv_fail(EINVAL, "the peer's protocol is %s, but that of %s is %s",
				plv_protocol_name(peer->protocol), dev->info.name,
				plv_protocol_name(dev->info.protocol));
	if (peer->qp_type != qp->init.type)
		return plv_fail(EINVAL, "the peer's QP has type %s, but QP %u has type %s",
				plv_qp_type_name(peer->qp_type), qp->num,
				plv_qp_type_name(qp->init.type));
	return 0;
}

/* The shortest `timeout` whose tries take at least that long together. */
static uint8_t
timeout_for(uint32_t ms)
{
	uint8_t timeout = 1;

	while (timeout < PLV_MAX_ACK_TIMEOUT &&
	       (UINT64_C(4096) << timeout) * (PLV_MAX_RETRIES + 1) < ms * PLV_MS)
		timeout++;
	return timeout;
}

int
plv_qp_connect_with(struct plv_qp *qp, const struct plv_endpoint *peer,
		    const struct plv_connect_attr *attr)
{
	struct plv_connect_attr choices;
	struct plv_endpoint_info info = { .size = sizeof(info),
					  .path_mtu = UINT32_MAX,
					  .max_rd_atomic = UINT32_MAX };
	struct plv_port_info port = { .size = sizeof(port) };

	PLV_REQUIRE(qp);

	int err = plv_sized_in(&choices, sizeof(choices), attr, "plv_connect_attr")
			  ?: plv_check_zero("reserved", choices.reserved, sizeof(choices.reserved));

	if (!err && plv_qp_is_connected(qp))
		err = read_peer(qp, peer, &info);
	err = err ?: prepare(qp) ?: plv_port_query(qp->pd->dev, &port);
	if (err)
		return err;

	uint8_t depth = RTE_MIN(info.max_rd_atomic, qp->pd->dev->info.max_rd_atomic);
	struct plv_qp_attr next = {
		.size = sizeof(next),
		.av = info.av,
		.path_mtu = RTE_MIN(info.path_mtu, port.path_mtu),
		.dest_qpn = info.qp_num,
		.rq_psn = info.psn,
		.sq_psn = qp->exported_psn,
		.max_rd_atomic = depth,
		.max_dest_rd_atomic = depth,
		/* Wait for a receive for as long as the peer keeps answering. */
		.min_rnr_timer = PLV_SHORT_RNR_TIMER,
		.timeout = choices.timeout_ms ? timeout_for(choices.timeout_ms)
					      : PLV_DEFAULT_ACK_TIMEOUT,
		.retry_count = PLV_MAX_RETRIES,
		.rnr_retry = PLV_MAX_RETRIES,
	};

	next.av.sgid_index = qp->exported_gid_index;
	next.av.flow_label = choices.flow_label;
	next.av.traffic_class = choices.traffic_class;
	next.av.sl = choices.sl;
	err = advance(qp, &next, PLV_QPS_RTR);
	return err || qp->init.type == PLV_QPT_DCT ? err : advance(qp, &next, PLV_QPS_RTS);
}

int
plv_qp_connect(struct plv_qp *qp, const struct plv_endpoint *peer)
{
	return plv_qp_connect_with(qp, peer, NULL);
}
