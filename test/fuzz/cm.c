/* SPDX-License-Identifier: BSD-3-Clause */
/* CM messages: the script makes the calls at two CMs, and carries the messages between them. */
#include "cm/internal.h"
#include "fuzz.h"
#include "soft/core/core.h"
#include "unit/cm/node.h"

#define MAX_IDS 16
#define MAX_MESSAGES 64
#define BACKLOG 3
#define TIMEOUT_MS 500

/* Bit 0 of `a` is the CM that acts or receives; the other bits choose its id or message. */
enum op {
	EDIT,
	DELIVER,
	CONNECT, /* a QP of type b; with c odd, the application keeps the QP. y has the options */
	ACCEPT,	 /* the same */
	REJECT,
	ESTABLISH,
	DISCONNECT,
	CLOSE,
	REPLAY,
	DROP,
	RECAST, /* to type b, keeping the fields that the types share; with c odd, to its sender */
	WAIT,	/* x milliseconds */
	OPS,
};

struct mad {
	uint8_t bytes[CM_MAD_SIZE];
};

static struct side {
	struct node node;
	struct plv_cm_id *listeners[2];
	struct connection {
		struct plv_cm_id *id;
		struct plv_qp *qp;
		uint32_t events; /* a bit for each type so far */
		bool awaits_outcome, has_hung_up;
	} connections[MAX_IDS];
	/* Those from `delivered` on are on their way. */
	struct mad messages[MAX_MESSAGES];
	uint32_t connection_count, message_count, delivered;
} sides[2];

static const struct mad *leaving;
static unsigned int established, failed;

static void
enqueue(struct side *to, struct mad mad)
{
	if (to->message_count < MAX_MESSAGES)
		to->messages[to->message_count++] = mad;
}

WRAP(void, cm_encode, (const struct cm_message *message, uint8_t mad[CM_MAD_SIZE]))
{
	if (leaving)
		memcpy(mad, leaving, CM_MAD_SIZE);
	else
		__real_cm_encode(message, mad);
}

WRAP(int, gsi_send,
     (struct gsi * gsi, const struct gsi_route *to __rte_unused, const struct cm_message *message))
{
	struct cm_message decoded;
	struct mad mad;

	cm_encode(message, mad.bytes);
	check(cm_decode(mad.bytes, CM_MAD_SIZE, &decoded) && decoded.type == message->type);
	enqueue(&sides[gsi == &sides[0].node.cm->gsi], mad);
	return 0;
}

static struct connection *
add_connection(struct side *side, struct plv_cm_id *id)
{
	struct connection *connection = &side->connections[side->connection_count++];

	*connection = (struct connection){ .id = id };
	return connection;
}

/* An event names an open id. Each comes once, in order, and nothing follows a failure. */
static void
check_event(struct side *side, const struct plv_cm_event *event)
{
	struct connection *c = side->connections, *end = c + side->connection_count;

	while (c < end && c->id != event->id)
		c++;
	check((c == end) == (event->type == PLV_CM_EVENT_REQUEST));
	if (c == side->connections + MAX_IDS) {
		must(plv_cm_close(event->id));
		return;
	}
	c = c == end ? add_connection(side, event->id) : c;
	check(event->type <= PLV_CM_EVENT_DISCONNECTED && c->events >> event->type == 0);
	check(!(c->events & 1u << PLV_CM_EVENT_FAILED));
	check(event->type != PLV_CM_EVENT_DISCONNECTED ||
	      c->events & 1u << PLV_CM_EVENT_ESTABLISHED || c->has_hung_up);
	check((event->type == PLV_CM_EVENT_FAILED) == (event->status < 0));
	c->events |= 1u << event->type;
	c->awaits_outcome = false;
	established += event->type == PLV_CM_EVENT_ESTABLISHED;
	failed += event->type == PLV_CM_EVENT_FAILED;

	struct plv_cm_info info = info_of(c->id);
	uint32_t state = c->qp ? attr_of(c->qp).state : PLV_QPS_RESET;

	check(info.private_data_len <= PLV_CM_MAX_DATA);
	check(plv_gid_equal(&info.peer.ip, &sides[side == sides].node.addr.ip));
	if (c->qp && info.space == PLV_CM_TCP && event->type >= PLV_CM_EVENT_ESTABLISHED)
		check(c->id->state == CM_ESTABLISHED ? state == PLV_QPS_RTS : state != PLV_QPS_RTS);
}

static void
serve(struct side *side)
{
	struct plv_cm_event event;
	int taken;

	while ((taken = plv_cm_next_event(side->node.cm, &event)) == 1)
		check_event(side, &event);
	must(taken);
}

/* Whatever is understood is written in a way that reads the same. Less than all is nothing. */
static void
check_codec(const struct mad *mad)
{
	struct cm_message first, second;
	struct mad again;

	check(!cm_decode(mad->bytes, CM_MAD_SIZE - 1, &first));
	if (!cm_decode(mad->bytes, CM_MAD_SIZE, &first))
		return;
	cm_encode(&first, again.bytes);
	check(cm_decode(again.bytes, CM_MAD_SIZE, &second));
	check(memcmp((const char *)&first, (const char *)&second, sizeof(first)) == 0);
}

static void
deliver(struct side *side)
{
	struct node *from = &sides[side == sides].node;

	check_codec(&side->messages[side->delivered]);
	leaving = &side->messages[side->delivered++];
	must(__real_gsi_send(&from->cm->gsi, &(struct gsi_route){ .av.dgid = side->node.addr.ip },
			     NULL));
	leaving = NULL;
	serve(side);
}

static struct plv_cm_param
terms_of(struct side *side, struct connection *c, const struct fuzz_step *step, uint32_t type)
{
	static const uint8_t data[PLV_CM_MAX_DATA] = "private";
	struct plv_qp *qp = node_qp(&side->node, type);

	return (struct plv_cm_param){ .size = sizeof(struct plv_cm_param),
				      .flags = step->c & 2 ? PLV_CM_F_EXACT : 0,
				      .qp = step->c & 1 || c->qp ? NULL : qp,
				      .qp_num = plv_qp_num(qp),
				      .qp_type = type,
				      .private_data = data,
				      .private_data_len = step->x % (PLV_CM_MAX_DATA + 1),
				      .timeout_ms = TIMEOUT_MS,
				      .responder_resources = step->y,
				      .initiator_depth = step->y >> 8 };
}

static void
connect_anew(struct side *side, const struct fuzz_step *step)
{
	const uint32_t type = step->b % (PLV_QPT_UD + 1);
	struct plv_cm_id *id;

	must(plv_cm_bind(side->node.cm, type == PLV_QPT_UD ? PLV_CM_UDP : PLV_CM_TCP, NULL, &id));

	struct connection *c = add_connection(side, id);
	struct plv_cm_param param = terms_of(side, c, step, type);

	c->awaits_outcome =
		explained(plv_cm_connect(id, &sides[side == sides].node.addr, &param)) == 0;
	c->qp = c->awaits_outcome ? param.qp : NULL;
}

/* What a peer has said must give attributes that a QP accepts. */
static void
start_own_qp(struct side *side, struct plv_cm_id *id)
{
	struct plv_qp *qp = node_qp(&side->node, info_of(id).qp_type);
	uint64_t mask;

	for (uint32_t state = PLV_QPS_INIT; state <= PLV_QPS_RTS; state++) {
		struct plv_qp_attr attr = { .size = sizeof(attr), .state = state };

		if (explained(plv_cm_qp_attr(id, &attr, &mask)) < 0)
			return;
		must(plv_qp_modify(qp, &attr, mask));
	}
}

static void
call(struct side *side, struct connection *c, const struct fuzz_step *step)
{
	struct plv_cm_param param;

	switch (step->op % OPS) {
	case ACCEPT:
		param = terms_of(side, c, step, info_of(c->id).qp_type);
		if (explained(plv_cm_accept(c->id, &param)) == 0) {
			c->qp = param.qp;
			c->awaits_outcome = true;
		}
		break;
	case REJECT:
		explained(plv_cm_reject(c->id, step, step->x % sizeof(*step)));
		break;
	case ESTABLISH:
		start_own_qp(side, c->id);
		explained(plv_cm_establish(c->id));
		break;
	case DISCONNECT:
		c->has_hung_up |= explained(plv_cm_disconnect(c->id)) == 0;
		if (c->has_hung_up && c->events >> PLV_CM_EVENT_ESTABLISHED == 1 &&
		    info_of(c->id).space == PLV_CM_TCP)
			c->awaits_outcome = true;
		break;
	default:
		must(plv_cm_close(c->id));
		*c = (struct connection){ 0 };
	}
}

static void
recast(struct side *side, struct mad *mad, const struct fuzz_step *step)
{
	struct cm_message message;
	struct mad answer;

	if (!cm_decode(mad->bytes, CM_MAD_SIZE, &message))
		return;
	message.type = CM_REQ + step->b % (CM_SIDR_REP - CM_REQ + 1);
	message.reason = step->x;
	if (step->c & 1) {
		RTE_SWAP(message.sender_id, message.receiver_id);
		cm_encode(&message, answer.bytes);
		enqueue(&sides[side == sides], answer);
	} else {
		cm_encode(&message, mad->bytes);
	}
}

static void
perform(const struct fuzz_step *step)
{
	struct side *side = &sides[step->a & 1];
	struct connection *c = &side->connections[step->a / 2 % (side->connection_count ?: 1)];
	struct mad *next =
		side->delivered < side->message_count ? &side->messages[side->delivered] : NULL;
	const enum op op = step->op % OPS;

	if (op == EDIT && next)
		fuzz_edit(next, sizeof(*next), step);
	else if (op == DELIVER && next)
		deliver(side);
	else if (op == DROP && next)
		side->delivered++;
	else if (op == RECAST && next)
		recast(side, next, step);
	else if (op == REPLAY && side->message_count)
		enqueue(side, side->messages[step->a / 2 % side->message_count]);
	else if (op == CONNECT && side->connection_count < MAX_IDS)
		connect_anew(side, step);
	else if (op >= ACCEPT && op <= CLOSE && side->connection_count && c->id)
		call(side, c, step);
	else if (op == WAIT)
		fuzz_now += step->x % (1u << 17) * PLV_MS;
	if (op != EDIT)
		serve(side);
}

/* With the peer silent for as long as anything is waited for or remembered. */
static void
outwait(struct side *side)
{
	for (int i = 0; i < 3; i++) {
		fuzz_now += CM_LONGEST_WAIT_NS + PLV_SECOND;
		serve(side);
	}
}

/* Every attempt ends, and a CM whose ids are closed forgets all. */
static void
finish(struct side *side)
{
	outwait(side);
	for (struct connection *c = side->connections;
	     c < side->connections + side->connection_count; c++) {
		check(!c->awaits_outcome);
		if (c->id)
			must(plv_cm_close(c->id));
	}
	side->connection_count = 0;
	must(plv_cm_close(side->listeners[PLV_CM_TCP]));
	must(plv_cm_close(side->listeners[PLV_CM_UDP]));
	outwait(side);
	check(!side->node.cm->open_count && !side->node.cm->closed_count && !side->node.cm->tree);
	while (side->node.qp_count)
		must(plv_qp_destroy(side->node.qps[--side->node.qp_count]));
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;

	established = failed = 0;
	for (struct side *side = sides; side < sides + 2; side++) {
		side->message_count = side->delivered = 0;
		((struct soft_device *)side->node.device)->next_qp_slot = 0;
		side->listeners[PLV_CM_TCP] = node_listen(&side->node, PLV_CM_TCP, BACKLOG);
		side->listeners[PLV_CM_UDP] = node_listen(&side->node, PLV_CM_UDP, BACKLOG);
	}
	for (size_t i = 0; i < count; i++)
		perform(&steps[i]);

	bool went_well = established == 2 || (!established && failed);

	finish(&sides[0]);
	finish(&sides[1]);
	return went_well;
}

static void
seed_trip(uint8_t to)
{
	SEED_STEP(EDIT, to);
	SEED_STEP(EDIT, to, .c = 64);
	SEED_STEP(DELIVER, to);
}

static void
make_seed(uint8_t type, bool keeps_qp, bool is_rough, bool is_refused)
{
	SEED_STEP(CONNECT, 0, type, keeps_qp, 20);
	seed_trip(1);
	if (is_rough) {
		SEED_STEP(WAIT, 0, .x = TIMEOUT_MS / 2);
		seed_trip(1);
		seed_trip(0);
	}
	SEED_STEP(is_refused ? REJECT : ACCEPT, 1, type, keeps_qp, 10);
	if (is_rough) {
		SEED_STEP(DROP, 0);
		SEED_STEP(REPLAY, 1);
		seed_trip(1);
	}
	seed_trip(0);
	SEED_STEP(ESTABLISH, 0);
	seed_trip(1);
	SEED_STEP(is_rough ? CLOSE : DISCONNECT, 0);
	seed_trip(1);
	SEED_STEP(RECAST, 0, CM_DREP - CM_REQ);
	seed_trip(0);
	fuzz_end_seed();
}

static void
start(void)
{
	node_open(&sides[0].node, "shm", PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
	node_open(&sides[1].node, "shm", PLV_POLLER_CALLER, PLV_POLLER_F_NO_THREAD);
	for (int type = 0; type <= PLV_QPT_UD; type++)
		for (int variant = 0; variant < 8; variant++)
			make_seed(type, variant & 1, variant & 2, variant & 4);
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
