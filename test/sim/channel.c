/* SPDX-License-Identifier: BSD-3-Clause */
/* Channels: a pair of QPs or of streams, or one DC QP, through connection, damage and mending. */
#include "sim.h"
#include "soft/roce/tid/tid.h"
#include "verbs/internal.h"

/* Old packets can be told from a new connection's only if its PSNs are far from theirs. */
#define PSN_STRIDE 0x40000u
#define WINDOW_ACCESS (PLV_ACCESS_LOCAL_WRITE | PLV_ACCESS_REMOTE)

const char *const kind_names[KINDS] = { "RC", "RC+TID", "UC", "UD", "DCI", "DCT" };
struct end ends[MAX_ENDS];
static struct request *request_lists[MAX_ENDS][MAX_REQUESTS];

static struct plv_srq *
shared_queue(const struct socket *socket)
{
	struct plv_srq_attr attr = { .size = sizeof(attr),
				     .max_wr = SRQ_DEPTH,
				     .max_sge = MAX_PIECES };
	struct pool *pool = &socket->core->shared;

	if (!pool->srq) {
		must(plv_srq_create(socket->host->pd, socket->core->poller, &attr, &pool->srq));
		pool_init(pool, socket->host, SRQ_DEPTH);
		pool_fill(pool, NULL);
	}
	return pool->srq;
}

static void
create_qp(struct socket *socket, const struct end *end)
{
	static const enum plv_qp_type types[KINDS] = { PLV_QPT_RC, PLV_QPT_RC,	PLV_QPT_UC,
						       PLV_QPT_UD, PLV_QPT_DCI, PLV_QPT_DCT };
	struct plv_qp_init init = {
		.size = sizeof(init),
		.type = types[end->kind],
		.send_cq = socket->core->cq,
		.recv_cq = socket->core->cq,
		.srq = socket->shares ? shared_queue(socket) : NULL,
		.context = socket,
		.flags = (end->kind == KIND_TID ? PLV_QP_F_TID_RDMA : 0) |
			 (end->kind != KIND_DCT && world.seed % 3 == 0 ? PLV_QP_F_ACK_FIRST : 0) |
			 (socket->signals_all ? PLV_QP_F_SIGNAL_ALL : 0),
		.max_send_wr = socket->depth,
		.max_send_sge = MAX_PIECES,
		.max_recv_sge = MAX_PIECES,
		.max_inline = MAX_INLINE,
		.dc_key = end->dc_key,
		.dci_streams = socket->twin ? 2 : 0,
	};

	if (end->kind == KIND_DCT)
		init.max_send_wr = init.max_send_sge = init.max_inline = 0;
	if (end->kind == KIND_DCI)
		init.max_recv_sge = 0;
	must(plv_qp_create(socket->host->pd, &init, &socket->qp));
	if (socket->twin)
		socket->twin->qp = socket->qp;
}

static void
move(const struct end *end, enum plv_qp_state state)
{
	struct plv_qp *qp = end->socket->qp;
	struct plv_qp_attr attr = end->attr;
	bool connects = state != PLV_QPS_RESET && !end->up;

	attr.state = state;
	must(plv_qp_modify(qp, &attr,
			   PLV_QP_STATE |
				   (connects ? plv_required_mask(qp, state - 1, state) : 0)));
	end->host->wake_at = net.now;
}

static void
choose_attributes(struct plv_qp_attr *attr, const struct host *host)
{
	*attr = (struct plv_qp_attr){ .size = sizeof(*attr),
				      .port = 1,
				      .qkey = QKEY,
				      .access = PLV_ACCESS_REMOTE,
				      .av.dgid = host->node->link.gid,
				      .path_mtu = 4096,
				      .max_dest_rd_atomic = 64 };
	attr->timeout = ONE_OF(14, 14, 14, 14, 12, 11, 0);
	attr->retry_count = ONE_OF(7, 7, 7, 3);
	attr->rnr_retry = one_in(10) ? below(7) : 7;
	attr->min_rnr_timer = between(2, 12);
	attr->max_rd_atomic = ONE_OF(1, 2, 16, 64);
}

/* A QP in INIT, with its receives posted; or a stream of a DCI that has those attributes. */
static void
begin_end(struct socket *socket, enum kind kind, const struct plv_qp_attr *attr)
{
	struct end *end = socket->end = &ends[world.end_count];
	struct host *host = socket->host;

	require(world.end_count < MAX_ENDS, "the simulation has too many QPs");
	*end = (struct end){ .socket = socket,
			     .host = host,
			     .kind = kind,
			     .terse = kind == KIND_DCI && one_in(2),
			     .dc_key = kind == KIND_DCT ? roll(STORY) : 0,
			     .requests = request_lists[world.end_count++] };
	if (!socket->qp)
		create_qp(socket, end);
	end->qpn = plv_qp_num(socket->qp);
	end->src_qpn = sender_of(socket)->num;
	if (attr) {
		end->attr = *attr;
	} else {
		choose_attributes(&end->attr, host);
		move(end, PLV_QPS_INIT);
	}
	if (socket->shares) {
		end->pool = &socket->core->shared;
	} else if (kind != KIND_DCI) {
		end->pool = &end->own;
		pool_init(end->pool, host, is_reliable(end) ? ONE_OF(1, 4, 12) : 12);
		pool_fill(end->pool, socket->qp);
	}
	if (kind == KIND_DCT)
		return;
	end->source =
		region_over(host, world.source, kind == KIND_TID ? MAX_LENGTH : SMALL_SOURCE, 0);
	if (is_reliable(end))
		end->sink =
			region_new(host,
				   kind == KIND_TID ? ONE_OF(MAX_LENGTH, MAX_LENGTH, 2 * MAX_LENGTH)
						    : SMALL_SOURCE / 2,
				   PLV_ACCESS_LOCAL_WRITE);
}

static void
add_target(struct end *end, struct end *peer)
{
	struct target *target = &end->targets[end->target_count++];
	uint32_t length = end->kind == KIND_TID	 ? MAX_LENGTH
			  : end->kind == KIND_UC ? SMALL_SOURCE
						 : ONE_OF(1001, PAGE, 3 * PAGE, 20003, 8 * PAGE);

	target->end = peer;
	if (end->kind != KIND_UD)
		target->window = region_new(peer->host, length, WINDOW_ACCESS);
}

/* Add some of the live QPs of a kind. */
static void
add_targets(struct end *end, enum kind kind)
{
	unsigned int first = below(world.end_count);

	for (unsigned int i = 0; i < world.end_count && end->target_count < MAX_TARGETS; i++) {
		struct end *peer = &ends[(first + i) % world.end_count];

		if (peer->kind == kind && peer->up && !peer->gone)
			add_target(end, peer);
	}
}

static void
begin_connection(struct channel *channel)
{
	uint32_t mtu = channel->kind == KIND_TID ? ONE_OF(4096, 4096, 4096, 2048, 1024)
						 : ONE_OF(256, 512, 1024, 1024, 2048, 4096);

	EACH(socket, channel->sockets, channel->socket_count)
		begin_end(socket, channel->kind, socket->stream ? &socket->twin->end->attr : NULL);
	for (unsigned int i = 0; i < channel->socket_count; i++) {
		struct end *end = channel->sockets[i].end, *peer = channel->sockets[!i].end;

		end->attr.sq_psn = channel->psns[i] + channel->generation * PSN_STRIDE;
		end->attr.rq_psn = channel->psns[!i] + channel->generation * PSN_STRIDE;
		if (end->kind != KIND_DCT)
			end->attr.path_mtu = mtu;
		if (peer && !end->socket->twin) {
			end->attr.av.dgid = peer->host->node->link.gid;
			end->attr.dest_qpn = peer->qpn;
			add_target(end, peer);
		}
		if (end->kind == KIND_UD || end->kind == KIND_DCI)
			add_targets(end, end->kind == KIND_UD ? KIND_UD : KIND_DCT);
	}
	channel->generation++;
}

static void
crowd(struct end *dct)
{
	struct core *core = dct->socket->core;
	const struct dc_poller *dc = extension_state(core->poller, PLV_CAP_DC);

	if (!core->has_dct && one_in(4)) {
		dc->holder->soft.session_count = SOFT_MAX_DC_SESSIONS - below(3);
		core->crowded = true;
	}
	core->has_dct = true;
	dct->crowded = one_in(3);
	if (dct->crowded)
		((struct soft_qp *)dct->socket->qp)->session_count =
			SOFT_MAX_DC_SESSIONS - between(1, 2);
	dct->crowded |= core->crowded;
}

/*
 * Start the engine where only a long or a large run would bring it: its 32-bit PSNs about to
 * wrap, most of a DCT's sessions taken, and most of a poller's TID flows.
 */
static void
age(struct end *end)
{
	const uint32_t laps = ~(uint32_t)PLV_PSN_MASK;
	struct roce_qp *qp = (struct roce_qp *)sender_of(end->socket);
	struct tid_pool *pool = extension_state(qp->soft.base.poller, PLV_CAP_TID_RDMA);
	struct core *core = end->socket->core;

	if (one_in(2)) {
		qp->req.unacked += laps;
		qp->req.next += laps;
		qp->req.recover_psn += laps;
		qp->resp.expected += laps;
	}
	if (end->kind == KIND_DCT)
		crowd(end);
	if (pool && !core->flows)
		core->flows = pool->free_flow_count = ONE_OF(1, 3, TID_FLOWS);
}

static void
note_up(struct end *end)
{
	age(end);
	end->up = true;
	end->up_at = net.now;
}

static void
bring_up(struct end *end)
{
	if (end->up)
		return;
	say("connect %s QP %u of host %u: MTU %u, PSN %06x, timeout %u", kind_names[end->kind],
	    end->qpn, end->host->index, end->attr.path_mtu, end->attr.sq_psn & PLV_PSN_MASK,
	    end->attr.timeout);
	move(end, PLV_QPS_RTR);
	if (end->kind != KIND_DCT)
		move(end, PLV_QPS_RTS);
	note_up(end);
	if (end->socket->twin)
		note_up(end->socket->twin->end);
}

void
channel_open(enum kind kind, struct host *a, struct host *b)
{
	struct channel *channel = &world.channels[world.channel_count++];

	channel->kind = kind;
	channel->socket_count = kind == KIND_DCT || (kind == KIND_DCI && one_in(2)) ? 1 : 2;
	for (unsigned int i = 0; i < channel->socket_count; i++) {
		struct socket *socket = &channel->sockets[i];

		socket->host = i ? b : a;
		socket->core = &socket->host->cores[below(socket->host->core_count)];
		socket->depth = ONE_OF(1, 5, 16, 16, 64, 128);
		socket->shares =
			kind == KIND_DCT || (kind != KIND_DCI && kind != KIND_UC && one_in(4));
		socket->signals_all = kind != KIND_DCT && one_in(8);
		channel->psns[i] = one_in(4) ? roll(STORY) : -below(60);
		channel->psns[i] -= one_in(4) ? PSN_STRIDE : 0;
	}
	if (kind == KIND_DCI && channel->socket_count == 2) {
		channel->sockets[1] = channel->sockets[0];
		channel->sockets[1].stream = 1;
		channel->sockets[1].twin = &channel->sockets[0];
		channel->sockets[0].twin = &channel->sockets[1];
	}
	begin_connection(channel);
	EACH(socket, channel->sockets, channel->socket_count)
		bring_up(socket->end);
}

static void
note_gone(struct end *end)
{
	end->gone = true;
	end->cut_short = true;
	totals.discarded += end->posted - end->retired;
	while (end->retired != end->posted)
		model_abandon(end->requests[end->retired++]);
	EACH(slot, end->own.slots, end->own.depth)
		adopt(slot);
}

/* Completions are polled first, so that the model knows which requests are discarded. */
static void
finish_end(struct end *end, bool destroy)
{
	struct socket *socket = end->socket;

	if (end->kind == KIND_DCT && !end->failed)
		end_fail(end);
	host_serve(end->host);
	if (end->failed)
		judge_flushed(end);
	if (socket->twin && socket->twin->end->failed)
		judge_flushed(socket->twin->end);
	destroy |= end->kind == KIND_DCT;
	say("%s QP %u", destroy ? "destroy" : "reset", end->qpn);
	totals.mishaps[destroy ? MISHAP_DESTROY : MISHAP_RESET] += !world.calm;
	if (destroy) {
		must(plv_qp_destroy(socket->qp));
		socket->qp = NULL;
		end->host->wake_at = net.now;
	} else {
		move(end, PLV_QPS_RESET);
	}
	note_gone(end);
	if (socket->twin) {
		socket->twin->qp = socket->qp;
		note_gone(socket->twin->end);
	}
}

/* Its twin goes on meanwhile. */
static void
reset_stream(struct end *end)
{
	struct socket *socket = end->socket;

	host_serve(end->host);
	judge_flushed(end);
	say("reset stream %u of QP %u", socket->stream, end->qpn);
	totals.mishaps[MISHAP_STREAM_RESET]++;
	must(plv_qp_reset_stream(socket->qp, socket->stream));
	note_gone(end);
	begin_end(socket, KIND_DCI, &end->attr);
	add_targets(socket->end, KIND_DCT);
	note_up(socket->end);
}

void
end_fail(struct end *end)
{
	host_serve(end->host);
	say("fail QP %u", end->qpn);
	move(end, PLV_QPS_ERR);
	end->failed = true;
	if (end->socket->twin)
		end->socket->twin->end->failed = true;
}

void
end_drain(struct end *end, bool drains)
{
	if (end->drains == drains || !end->up || end->gone || end->kind >= KIND_DCI)
		return;
	host_serve(end->host);
	if (end->failed)
		return;
	say("%s QP %u", drains ? "drain" : "resume", end->qpn);
	move(end, drains ? PLV_QPS_SQD : PLV_QPS_RTS);
	end->drains = drains;
}

static void
deregister_something(struct end *end)
{
	struct region *choices[] = { end->source, end->sink, end->own.region,
				     end->targets[end->aim].window, end->targets[0].window };
	struct region *region = choices[below(RTE_DIM(choices))];
	const struct end *peer = end->targets[0].end;

	if (!region)
		return;
	region_deregister(region);
	region->host->wake_at = net.now;
	/* A fast registration may still expose the same pages. */
	if (region == end->targets[0].window && peer->exposed.mr)
		region->frozen = false;
}

void
channel_break(struct channel *channel)
{
	struct end *end = channel->sockets[below(channel->socket_count)].end;

	if (end->gone || !end->up)
		return;
	if (one_in(2)) {
		deregister_something(end);
	} else if (end->kind != KIND_DCT && one_in(4)) {
		end_fail(end);
	} else {
		finish_end(end, one_in(2));
	}
}

static bool
is_dead(const struct region *region)
{
	return region && region->dead;
}

static bool
is_damaged(const struct end *end)
{
	if (!end->up || end->gone || end->failed || is_dead(end->source) || is_dead(end->sink) ||
	    is_dead(end->own.region))
		return true;
	EACH(target, end->targets, end->target_count)
		if (is_dead(target->window) || provokes(end, target->end) ||
		    (end->kind == KIND_DCI && target->end->gone))
			return true;
	return end->kind == KIND_DCI && !end->target_count;
}

bool
channel_is_damaged(const struct channel *channel)
{
	EACH(socket, channel->sockets, channel->socket_count)
		if (is_damaged(socket->end))
			return true;
	return false;
}

/* Both ends are reset before either connects again, but each in its own time. */
void
channel_mend(struct channel *channel)
{
	unsigned int first = below(channel->socket_count);
	struct end *one = channel->sockets[first].end, *other = channel->sockets[!first].end ?: one;

	if (!one->up || !other->up) {
		bring_up(one->up ? other : one);
	} else if (one->socket->twin && !one->gone && one->failed != other->failed) {
		reset_stream(one->failed ? one : other);
	} else if (!one->gone || !other->gone) {
		finish_end(one->gone ? other : one, one_in(3));
	} else {
		begin_connection(channel);
		bring_up(channel->sockets[first].end);
	}
}

void
channel_close(struct channel *channel)
{
	EACH(socket, channel->sockets, channel->socket_count) {
		if (!socket->end->gone)
			finish_end(socket->end, true);
		socket->end->cut_short = false;
	}
}
