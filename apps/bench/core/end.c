/* SPDX-License-Identifier: BSD-3-Clause */
#include "end.h"

#include <stdio.h>

#include "base/util.h"

#define PAGE 4096
#define LARGEST_OF_ALL (8u << 20)
#define DEFAULT_INLINE 64u
#define DEFAULT_RX_DEPTH 512u
#define PREPOSTED_RX_DEPTH 4096u /* over all QPs: it bounds a round, so it is deeper */
#define IDLE_DEPTH 128u		 /* the library's default */
#define HEADER_ROOM 128		 /* from path MTU to link MTU: fits the headers, not the next MTU */
#define VERIFY_BYTES ((size_t)16 << 20)
#define VERIFY_MESSAGES 16384

/* "port=" takes the rest of a device string, so the loss goes before it. */
int
end_open_device(const struct options *o, const char *suffix, struct plv_device **device)
{
	const char *port = strcasestr(o->device, "port=");
	const char *comma = port ? memrchr(o->device, ',', (size_t)(port - o->device)) : NULL;
	const char *tail = comma ? comma : strchr(o->device, '\0');
	char loss[32] = "", name[strlen(o->device) + sizeof(loss) + strlen(suffix)];

	if (o->loss > 0)
		snprintf(loss, sizeof(loss), ",loss=%g", o->loss);
	snprintf(name, sizeof(name), "%.*s%s%s%s", (int)(tail - o->device), o->device, loss, tail,
		 suffix);
	return app_call(plv_device_open(name, device), "open the device");
}

static int
check_capabilities(const struct end *end)
{
	const struct options *o = end->options;
	const struct {
		bool needed;
		uint64_t capability;
		const char *name;
	} needs[] = {
		{ o->op == OP_ATOMIC, PLV_CAP_ATOMIC, "atomics" },
		{ o->qp_type == PLV_QPT_UC, PLV_CAP_UC, "UC" },
		{ o->qp_type == PLV_QPT_UD, PLV_CAP_UD, "UD" },
		{ options_dc(o), PLV_CAP_DC, "DC" },
		{ o->srq, PLV_CAP_SRQ, "shared receive queues" },
	};

	for (size_t i = 0; i < RTE_DIM(needs); i++)
		if (needs[i].needed && !(end->info.capabilities & needs[i].capability))
			return app_fail("%s does not support %s", end->info.name, needs[i].name);
	return 0;
}

static int
query_port(struct end *end)
{
	uint32_t mtu = end->options->mtu;

	end->port.size = sizeof(end->port);
	if (app_call(plv_port_query(end->device, &end->port), "query the port") < 0)
		return -1;
	if (!mtu || mtu == end->port.path_mtu)
		return 0;
	/* Without a link there are no packets, and the MTU only bounds datagrams. */
	if (!end->port.link_mtu) {
		end->port.path_mtu = RTE_MIN(mtu, end->port.path_mtu);
		return 0;
	}
	if (app_call(plv_port_set_mtu(end->device, mtu + HEADER_ROOM), "set the MTU") < 0 ||
	    app_call(plv_port_query(end->device, &end->port), "query the port") < 0)
		return -1;
	if (end->port.path_mtu != mtu)
		return app_fail("%s gives a path MTU of %u, not %u", end->info.name,
				end->port.path_mtu, mtu);
	return 0;
}

static int
choose_sizes(struct end *end)
{
	const struct options *o = end->options;
	bool datagrams = o->qp_type == PLV_QPT_UD;
	uint32_t limit = datagrams ? end->port.path_mtu : end->info.max_message_size;

	if (o->size > limit)
		return app_fail("-s: %s messages on %s hold at most %u bytes",
				options_qp_type_name(o), end->info.name, limit);
	end->max_size = o->all_sizes ? RTE_MIN(LARGEST_OF_ALL, limit) : o->size;
	end->grh = datagrams ? PLV_GRH_SIZE : 0;

	end->inline_size = o->inline_size;
	if (o->inline_size == INLINE_DEFAULT)
		end->inline_size = RTE_MIN(DEFAULT_INLINE, end->info.max_inline);
	if (end->inline_size > end->info.max_inline)
		return app_fail("-I: %s sends at most %u bytes inline", end->info.name,
				end->info.max_inline);

	end->preposts = o->op == OP_SEND && !o->latency &&
			(!options_reliable(o) || end->info.protocol == PLV_PROTOCOL_IWARP);
	end->rx_depth = o->rx_depth ? o->rx_depth : DEFAULT_RX_DEPTH;
	if (end->preposts && !o->rx_depth)
		end->rx_depth = RTE_MAX(PREPOSTED_RX_DEPTH / (o->srq ? 1 : o->qps), IDLE_DEPTH);
	if (end->preposts && o->srq)
		end->rx_depth = RTE_MAX(end->rx_depth, o->qps);
	return 0;
}

size_t
end_stride(const struct end *end, uint32_t size)
{
	/* TID RDMA takes only whole pages. */
	size_t unit = end->options->tid && size >= PAGE ? PAGE : PLV_CACHE_LINE;

	return RTE_ALIGN_CEIL((size_t)end->grh + size + GUARD_BYTES, unit);
}

/* With --verify each message of a round has a place of its own. Otherwise all share one. */
static size_t
box_size(const struct end *end)
{
	size_t stride = end_stride(end, end->max_size);
	size_t roomy = RTE_MIN(VERIFY_BYTES, VERIFY_MESSAGES * stride);

	if (!end->options->verify)
		return stride + PLV_CACHE_LINE; /* write_lat alternates between two starts */
	return RTE_MAX(roomy, stride * end->options->qps);
}

uint64_t
end_round_limit(const struct end *end, uint32_t size)
{
	const struct options *o = end->options;
	uint64_t limit = INT64_MAX / o->qps;

	if (o->verify) {
		uint64_t places =
			RTE_MIN(end->box_size / end_stride(end, size), (uint64_t)VERIFY_MESSAGES);

		limit = RTE_MAX(places / o->qps, UINT64_C(1));
	}
	if (end->preposts)
		limit = RTE_MIN(limit, (uint64_t)end->rx_depth / (o->srq ? o->qps : 1));
	return limit;
}

static int
open_boxes(struct end *end)
{
	uint32_t access = PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE_WRITE | PLV_ACCESS_REMOTE_READ;
	void *memory = NULL;

	if (end->options->op == OP_ATOMIC)
		access |= PLV_ACCESS_REMOTE_ATOMIC;
	end->box_size = RTE_ALIGN_CEIL(box_size(end), PAGE);

	size_t length = 2 * end->box_size;

	if (end->options->malloc)
		memory = aligned_alloc(PAGE, length);
	else if (app_call(plv_mem_alloc(end->device, length, &memory), "allocate the buffers") < 0)
		return -1;
	if (!memory)
		return app_fail("cannot allocate %zu bytes of buffers", length);
	/* Untouched pages would all be the kernel's one page of zeros, which is always in cache. */
	end->outbox = memset(memory, 0x5a, length);
	end->inbox = end->outbox + end->box_size;
	if (app_call(plv_mr_reg(end->pd, memory, length, access, &end->mr), "register memory") < 0)
		return -1;
	end->lkey = plv_mr_lkey(end->mr);
	return 0;
}

static struct plv_qp_init
describe_qp(struct end *end, uint32_t index)
{
	const struct options *o = end->options;
	struct plv_qp_init init = {
		.size = sizeof(init),
		.type = o->qp_type,
		.send_cq = end->cq,
		.srq = end->srq,
		.flags = o->tid ? PLV_QP_F_TID_RDMA : 0,
		.context = &end->conns[index],
		.max_send_wr = IDLE_DEPTH,
		.max_recv_wr = IDLE_DEPTH,
	};

	if (index < o->qps) {
		init.max_send_wr = o->tx_depth;
		init.max_recv_wr = end->receives ? end->rx_depth : 1;
		init.max_inline = end->inline_size;
	}
	if (end->srq)
		init.max_recv_wr = 0;
	if (options_dc(o))
		init.srq = NULL;
	init.dci_streams = o->streams;
	return init;
}

/* No deeper than needed: completions go round the whole ring, and it should stay in cache. */
static uint32_t
cq_depth(const struct end *end)
{
	const struct options *o = end->options;
	uint64_t receives = end->receives ? end->rx_depth : 1;
	uint64_t depth =
		(uint64_t)options_senders(o) * o->tx_depth + receives * (o->srq ? 1 : o->qps);

	if (!(end->info.capabilities & PLV_CAP_CQ_OVERFLOW))
		depth += (uint64_t)o->idle_qps * 2 * IDLE_DEPTH;
	else if (options_senders(o) > 1)
		depth -= (uint64_t)(options_senders(o) - 1) *
			 (o->tx_depth - (o->tx_depth - 1) / o->cq_mod - 1);
	return (uint32_t)RTE_MIN(depth, (uint64_t)UINT32_MAX);
}

int
end_open(struct end *end, const struct options *o, struct plv_device *device, bool client)
{
	bool both = o->bidirectional || (o->latency && o->op <= OP_WRITE);
	struct plv_poller_attr poller = { .size = sizeof(poller), .mode = o->poller_mode };
	struct plv_cq_attr cq = { .size = sizeof(cq) };

	*end = (struct end){
		.options = o,
		.client = client,
		.sends = client || both,
		.serves = !client || both,
		.receives = o->op == OP_SEND && (!client || both),
		.device = device,
		.info.size = sizeof(end->info),
	};
	if (o->poller_cpu >= 0) {
		poller.flags = PLV_POLLER_F_PINNED;
		poller.cpu = (uint32_t)o->poller_cpu;
	}
	if (app_call(plv_device_query(device, &end->info), "query the device") < 0 ||
	    check_capabilities(end) < 0 || query_port(end) < 0 || choose_sizes(end) < 0)
		return -1;
	end->conns = plv_zalloc((o->qps + o->idle_qps) * sizeof(*end->conns));
	if (!end->conns)
		return app_fail("out of memory");
	end->conn_count = o->qps + o->idle_qps;
	cq.depth = cq_depth(end);
	if (app_call(plv_poller_create(device, &poller, &end->poller), "create a poller") < 0 ||
	    app_call(plv_pd_create(device, &end->pd), "create a PD") < 0 ||
	    app_call(plv_cq_create(end->poller, &cq, &end->cq), "create a CQ") < 0)
		return -1;
	return open_boxes(end);
}

bool
end_conn_owns_qp(const struct end *end, const struct conn *conn)
{
	return conn == end->conns || !options_dc(end->options);
}

static int
destroy_qps(struct end *end)
{
	for (uint32_t i = 0; i < end->conn_count; i++) {
		struct conn *conn = &end->conns[i];

		if (end_conn_owns_qp(end, conn) &&
		    app_call(plv_qp_destroy(conn->qp), "destroy a QP") < 0)
			return -1;
		conn->qp = NULL;
		if (app_call(plv_qp_destroy(conn->dct), "destroy a DCT") < 0)
			return -1;
		conn->dct = NULL;
		if (app_call(plv_ah_destroy(conn->ah), "destroy an AH") < 0)
			return -1;
		conn->ah = NULL;
	}
	if (app_call(plv_srq_destroy(end->srq), "destroy the SRQ") < 0)
		return -1;
	end->srq = NULL;
	return 0;
}

static int
create_dct(struct end *end, struct conn *conn)
{
	struct plv_qp_init init = {
		.size = sizeof(init),
		.type = PLV_QPT_DCT,
		.recv_cq = end->cq,
		.srq = end->srq,
		.context = &end->conns[(conn - end->conns) % options_senders(end->options)],
		.dc_key = DC_KEY,
	};

	if (app_call(plv_qp_create(end->pd, &init, &conn->dct), "create a DCT") < 0)
		return -1;
	return app_call(plv_qp_connect(conn->dct, NULL), "start a DCT");
}

int
end_create_qps(struct end *end)
{
	struct plv_srq_attr srq = { .size = sizeof(srq),
				    .max_wr = end->receives ? end->rx_depth : 1 };

	if (destroy_qps(end) < 0)
		return -1;
	if (end->options->srq &&
	    app_call(plv_srq_create(end->pd, end->poller, &srq, &end->srq), "create an SRQ") < 0)
		return -1;
	for (uint32_t i = 0; i < end->conn_count; i++) {
		struct plv_qp_init init = describe_qp(end, i);
		struct conn *conn = &end->conns[i];

		conn->rq = end->srq ? &end->srq_rq : &conn->own_rq;
		if (options_dc(end->options) && end->serves && create_dct(end, conn) < 0)
			return -1;
		if (!end_conn_owns_qp(end, conn))
			conn->qp = end->conns->qp;
		else if (app_call(plv_qp_create(end->pd, &init, &conn->qp), "create a QP") < 0)
			return -1;
	}
	return 0;
}

int
end_aim_conn(struct end *end, struct conn *conn, uint32_t qpn, uint32_t qkey,
	     const struct plv_av *av)
{
	struct plv_ah **ah = options_dc(end->options) ? &conn->ah : &end->ah;

	conn->remote_qpn = qpn;
	conn->remote_qkey = qkey;
	if (*ah || !(options_dc(end->options) || end->options->qp_type == PLV_QPT_UD))
		return 0;
	return app_call(plv_ah_create(end->pd, av, ah), "create an AH");
}

int
end_close(struct end *end)
{
	int result = 0;

	if (destroy_qps(end) < 0 || app_call(plv_ah_destroy(end->ah), "destroy the AH") < 0 ||
	    app_call(plv_mr_dereg(end->mr), "deregister memory") < 0 ||
	    app_call(plv_cq_destroy(end->cq), "destroy the CQ") < 0 ||
	    app_call(plv_pd_destroy(end->pd), "destroy the PD") < 0 ||
	    app_call(plv_poller_destroy(end->poller), "destroy the poller") < 0)
		return -1;
	if (end->outbox && end->options->malloc)
		free(end->outbox);
	else if (end->outbox)
		result = app_call(plv_mem_free(end->device, end->outbox), "free the buffers");
	free(end->conns);
	*end = (struct end){ 0 };
	return result;
}
