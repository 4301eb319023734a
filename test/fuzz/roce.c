/* SPDX-License-Identifier: BSD-3-Clause */
/* RoCE packets against live QPs: the script stands between two nodes, and repairs each ICRC. */
#include <sanitizer/asan_interface.h>

#include "ledger.h"
#include "soft/roce/tid/tid.h"
#include "unit/roce/net.h"

#define AREA (TID_MIN_REQUEST + 4 * TID_PAGE)
#define HISTORY 64
#define LINK_MTU 9000

/* Bit 0 of `a` is the node that acts or receives; the other bits choose among its packets. */
enum op {
	EDIT,
	RUN,	 /* x one-way trips */
	SEND,	 /* see ledger_send() */
	RECEIVE, /* of x bytes */
	REPLAY,	 /* a recent packet becomes the next to arrive, b times with PSNs y apart */
	DROP,
	RESIZE,	 /* by x bytes before any trailer; or, with b, to x bytes */
	RECAST,	 /* to opcode b, with the length that this needs */
	EDIT_IP, /* the IP and UDP headers */
	WAIT,	 /* x microseconds */
	CHOKE,	 /* the link answers b for a round */
	NARROW,	 /* from now on, packets of more than x bytes are lost */
	OPS,
};

/*
 * The first step: `op` is one of these, `b` the MTU, `c` the depth of READs and `x` the first PSN.
 * Bit 0 of `a` is for IPv6, bit 1 for hides_id, and bit 2 for links of 1500 bytes.
 */
static const struct {
	enum plv_qp_type type;
	uint32_t flags;
} services[] = { { PLV_QPT_RC, 0 },  { PLV_QPT_UC, 0 },	 { PLV_QPT_UD, 0 },
		 { PLV_QPT_GSI, 0 }, { PLV_QPT_DCI, 0 }, { PLV_QPT_RC, PLV_QP_F_TID_RDMA } };

static struct side {
	struct node *node;
	struct ledger end;
	struct flight history[HISTORY];
	uint32_t heard;
} networks[2][2], *sides;

static bool hides_id;
static uint32_t longest;

/* As a UDP socket does, which cannot see the IPv4 identification. */
WRAP(bool, roce_icrc_check, (struct roce_packet * packet))
{
	packet->id_unknown = hides_id && roce_is_ipv4(packet->ip);
	if (packet->id_unknown)
		packet->ip[5] ^= 1;
	return __real_roce_icrc_check(packet);
}

static struct roce_poller *
poller_of(const struct side *side)
{
	return (struct roce_poller *)side->node->poller;
}

static void
record(struct flight *packet)
{
	struct side *to = &sides[packet->from == sides[0].node];

	check(packet->length <= ROCE_MAX_PACKET && packet->length % 4 == 0);
	packet->copies = packet->length <= longest;
	memcpy(&to->history[to->heard++ % HISTORY], packet,
	       offsetof(struct flight, data) + packet->length);
}

/* Returns whether anything was, or is, on its way. */
static bool
run_round(void)
{
	struct flight *packet;
	bool busy = false;

	net.now += PLV_US;
	for (struct side *side = sides; side < sides + 2; side++) {
		/* A parser that reads beyond a packet is then caught. */
		TAILQ_FOREACH(packet, &side->node->coming, link) {
			if (packet->arrival <= net.now)
				ASAN_POISON_MEMORY_REGION(packet->data + packet->length,
							  sizeof(packet->data) - packet->length);
			busy = true;
		}
		busy |= plv_poller_progress(side->node->poller) > 0;
		side->node->refusal = ROCE_TX_OK;
	}
	return busy || !TAILQ_EMPTY(&sides[0].node->coming);
}

static struct flight *
in_flight(struct node *node, unsigned int index)
{
	struct flight *packet = TAILQ_FIRST(&node->coming);

	while (packet && index-- && TAILQ_NEXT(packet, link))
		packet = TAILQ_NEXT(packet, link);
	if (packet)
		ASAN_UNPOISON_MEMORY_REGION(packet->data, sizeof(packet->data));
	return packet;
}

static void
replay(struct side *side, const struct fuzz_step *step)
{
	const struct flight *old =
		&side->history[(side->heard - 1 -
				step->a / 2 % RTE_MIN(side->heard, (uint32_t)HISTORY)) %
			       HISTORY];

	for (uint32_t i = step->b % 16 + 1; i--;) {
		struct flight *copy = malloc(sizeof(*copy));
		uint32_t word = roce_get32(old->data + 8);

		check(copy);
		memcpy(copy, old, offsetof(struct flight, data) + old->length);
		roce_put32(copy->data + 8,
			   (word & ~PLV_PSN_MASK) | ((word + (i + 1) * step->y) & PLV_PSN_MASK));
		copy->arrival = net.now + PLV_US;
		flight_reseal(copy);
		TAILQ_INSERT_HEAD(&side->node->coming, copy, link);
	}
}

/* Keeps a DC packet's trailer at its end. */
static void
resize(struct flight *packet, uint32_t length)
{
	uint32_t tail = (packet->data[0] & ROCE_SERVICE_MASK) == ROCE_DC
				? ROCE_DC_TRAILER + ROCE_ICRC
				: ROCE_ICRC;

	length %= sizeof(packet->data) + 1;
	tail = RTE_MIN(tail, RTE_MIN(length, packet->length));
	memmove(packet->data + length - tail, packet->data + packet->length - tail, tail);
	if (length > packet->length)
		memset(packet->data + packet->length - tail, 0, length - packet->length);
	packet->length = length;
}

static void
recast(struct flight *packet, uint8_t opcode)
{
	bool is_dc = (opcode & ROCE_SERVICE_MASK) == ROCE_DC;
	uint8_t plain = !is_dc			  ? opcode
			: opcode < ROCE_DC_REFUSE ? opcode & ~ROCE_SERVICE_MASK
			: opcode == ROCE_DC_CNP	  ? ROCE_CNP
						  : opcode;
	static const uint8_t vendor_sizes[256] = {
		[ROCE_DC_REFUSE] = ROCE_BTH + sizeof(struct dc_refusal),
		[ROCE_DC_DISCONNECT] = ROCE_BTH,
		[ROCE_TID_PARAMS] = ROCE_BTH + sizeof(struct tid_params_header),
		[ROCE_TID_WRITE_REQUEST] = ROCE_BTH + sizeof(struct tid_request_header),
		[ROCE_TID_ACK] = ROCE_BTH + sizeof(struct tid_ack_header),
	};
	struct roce_format format = roce_formats[plain];

	format.size += vendor_sizes[plain];
	if (format.size && !(format.traits & ROCE_HAS_DATA)) {
		resize(packet, format.size + (is_dc ? ROCE_DC_TRAILER : 0) + ROCE_ICRC);
		packet->data[1] = 0;
	}
	packet->data[0] = opcode;
}

static void
tamper(struct side *side, const struct fuzz_step *step)
{
	struct flight *packet = in_flight(side->node, step->a / 2);

	if (!packet || packet->length < ROCE_BTH + ROCE_ICRC)
		return;

	const uint8_t version = packet->ip[0];

	switch (step->op % OPS) {
	case DROP:
		TAILQ_REMOVE(&side->node->coming, packet, link);
		free(packet);
		return;
	case RESIZE:
		resize(packet, step->b ? step->x : packet->length + step->x);
		break;
	case RECAST:
		recast(packet, step->b);
		break;
	case EDIT_IP:
		/* A link delivers only its own version, without options. */
		fuzz_edit(packet->ip, roce_headers_size(packet->ip), step);
		packet->ip[0] = version;
		break;
	default:
		fuzz_edit(packet->data, packet->length - ROCE_ICRC, step);
	}
	if (packet->length >= ROCE_BTH + ROCE_ICRC)
		flight_reseal(packet);
}

static void
perform(const struct fuzz_step *step)
{
	struct side *side = &sides[step->a & 1];

	switch (step->op % OPS) {
	case RUN:
		for (uint32_t i = 0; i <= step->x % 8; i++) {
			run_round();
			ledger_poll(&sides[0].end);
			ledger_poll(&sides[1].end);
		}
		break;
	case SEND:
		ledger_send(&side->end, step);
		break;
	case RECEIVE:
		ledger_receive(&side->end, step->x);
		break;
	case REPLAY:
		if (side->heard)
			replay(side, step);
		break;
	case WAIT:
		net.now += step->x % (1u << 21) * PLV_US;
		run_round();
		break;
	case NARROW:
		longest = step->x;
		break;
	case CHOKE:
		side->node->refusal = step->b % (ROCE_TX_UNREACHABLE + 1);
		break;
	default:
		tamper(side, step);
	}
}

/* Nothing may stay behind a QP. What a poller has learnt goes too, so that inputs replay alone. */
static void
clear(struct side *side)
{
	struct roce_poller *poller = poller_of(side);
	struct tid_pool *pool = extension_state(side->node->poller, PLV_CAP_TID_RDMA);

	check(!poller->load && TAILQ_EMPTY(&poller->waitq) && LIST_EMPTY(&poller->pending_acks));
	check(!pool || (pool->free_flow_count == TID_FLOWS &&
			pool->free_entry_count == TID_ENTRIES && !pool->load));
	roce_extensions_free(poller);
	poller->srtt = 0;
	poller->soft.dev->next_qp_slot = 0;
	side->heard = 0;
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;
	struct plv_event event;

	sides = networks[steps->a & 1];
	hides_id = steps->a & 2;
	longest = UINT32_MAX;
	for (struct side *side = sides; side < sides + 2; side++)
		must(plv_port_set_mtu(side->node->dev, steps->a & 4 ? 1500 : LINK_MTU));
	net.now = PLV_SECOND;

	struct ledger *a = &sides[0].end, *b = &sides[1].end;
	size_t service = steps->op % RTE_DIM(services);

	ledger_begin(a, b, services[service].type, services[service].flags);
	ledger_connect(a, b, RTE_MIN(4096u >> steps->b % 5, sides->node->dev->port.path_mtu),
		       steps->x, 1 + steps->c % 4);
	for (size_t i = 1; i < count; i++)
		perform(&steps[i]);
	ledger_settle(a, b, run_round, &net.now);

	bool went_well = ledger_went_well(a, b);

	for (struct side *side = sides; side < sides + 2; side++) {
		while (plv_device_next_event(side->node->dev, &event) == 1)
			check(event.object == side->end.qp);
		ledger_flush(&side->end);
	}
	ledger_end(a);
	ledger_end(b);
	/* The parking timer is the only one that outlives a QP. */
	net.now += PLV_SECOND;
	while (run_round())
		continue;
	clear(&sides[0]);
	clear(&sides[1]);
	return went_well;
}

/* Each packet's trip has an edit that does nothing yet. */
static void
seed_trips(unsigned int trips)
{
	for (unsigned int i = 0; i < trips; i++) {
		SEED_STEP(EDIT, 1);
		SEED_STEP(EDIT, 0);
		SEED_STEP(RUN);
	}
}

static void
seed_request(size_t service, uint8_t opcode, uint32_t length, bool is_rough)
{
	bool is_tid = services[service].flags;

	SEED_STEP(service, opcode & 3, is_tid ? is_rough : 2, 1, is_rough ? PLV_PSN_MASK - 1 : 0);
	seed_trips(is_tid ? 4 : 0);
	if (opcode == PLV_WR_SEND_INV)
		SEED_SEND(SEND, 1, PLV_WR_REG_MR, 0);
	SEED_SEND(SEND, 0, opcode, length);
	if (is_rough) {
		SEED_SEND(SEND, 0, PLV_WR_SEND, 10);
		SEED_STEP(EDIT_IP, 1);
		SEED_STEP(RESIZE, 1);
		seed_trips(is_tid ? 2 : 0);
		SEED_STEP(DROP, 3);
		seed_trips(1);
		SEED_STEP(DROP, 2);
		SEED_STEP(REPLAY, 1);
		SEED_STEP(RECEIVE, 1, .x = 100);
		SEED_STEP(CHOKE, 1, ROCE_TX_FULL);
		seed_trips(1);
		SEED_STEP(WAIT, .x = 1500);
		SEED_STEP(REPLAY, 0);
	}
	seed_trips(4);
	fuzz_end_seed();
}

/* An odd length makes the window of type 1. */
static void
seed_window(size_t service, uint32_t length)
{
	SEED_STEP(service, 0, 2, 1);
	SEED_SEND(SEND, 1, PLV_WR_BIND_MW, length);
	SEED_SEND(SEND, 0, PLV_WR_WRITE, length);
	SEED_SEND(SEND, 0, PLV_WR_FETCH_ADD, 0);
	SEED_SEND(SEND, 0, length % 2 ? PLV_WR_SEND : PLV_WR_SEND_INV, 10);
	seed_trips(4);
	fuzz_end_seed();
}

/* A DCT refuses only when it is full, so an ACK is made to say so. */
static void
seed_dc_refusal(size_t service)
{
	SEED_STEP(service);
	SEED_SEND(SEND, 0, PLV_WR_WRITE, 100);
	SEED_STEP(RUN);
	SEED_STEP(RECAST, 0, ROCE_DC_REFUSE);
	SEED_STEP(EDIT, 0, FUZZ_SET, ROCE_BTH, .y = ROCE_DC_NO_SESSION);
	SEED_STEP(EDIT, 0, FUZZ_SET | 3, ROCE_BTH + 12, .y = ROCE_DC_LEASE);
	seed_trips(3);
	fuzz_end_seed();
}

/* Requests that wait behind a first, each with a change of target, share a connection. */
static void
seed_dc_shared(size_t service)
{
	SEED_STEP(service);
	for (uint32_t i = 0; i < 5; i++)
		SEED_STEP(SEND, 0, i % (PLV_WR_SEND_IMM + 1), .x = 9 + i, .y = i);
	seed_trips(6);
	fuzz_end_seed();
}

/* Probes and their echoes, then pieces, and a request that is sized for the path. */
static void
seed_narrow_path(uint8_t opcode)
{
	SEED_STEP(0, 4, 2, 1);
	SEED_SEND(SEND, 0, PLV_WR_WRITE, 40000);
	seed_trips(3);
	SEED_SEND(SEND, 0, opcode, 3333);
	seed_trips(3);
	SEED_STEP(NARROW, .x = 1000);
	SEED_SEND(SEND, 0, opcode, 3333);
	for (int i = 0; i < 9; i++) {
		SEED_STEP(WAIT, .x = 150);
		seed_trips(2);
	}
	SEED_STEP(RESIZE, opcode != PLV_WR_READ);
	seed_trips(2);
	fuzz_end_seed();
}

/* Short requests that have waited for the link leave in a bundle, once features are known. */
static void
seed_bundle(void)
{
	SEED_STEP(0, 4, 2, 1);
	SEED_SEND(SEND, 0, PLV_WR_WRITE, 40000);
	seed_trips(3);
	SEED_STEP(CHOKE, 0, ROCE_TX_FULL);
	for (int opcode = PLV_WR_WRITE; opcode <= PLV_WR_SEND_IMM; opcode++)
		SEED_SEND(SEND, 0, opcode, 9 + opcode);
	seed_trips(5);
	fuzz_end_seed();
}

static void
make_seeds(void)
{
	seed_bundle();
	seed_narrow_path(PLV_WR_WRITE_IMM);
	seed_narrow_path(PLV_WR_READ);
	for (size_t service = 0; service < RTE_DIM(services); service++) {
		enum plv_qp_type type = services[service].type;
		bool is_datagram = type == PLV_QPT_UD || type == PLV_QPT_GSI;
		uint8_t last =
			type == PLV_QPT_UC || is_datagram ? PLV_WR_SEND_IMM : PLV_WR_FETCH_ADD;

		if (type == PLV_QPT_DCI) {
			seed_dc_refusal(service);
			seed_dc_shared(service);
		}
		for (uint32_t length = 1111; type == PLV_QPT_RC && length <= 1112; length++)
			seed_window(service, length);
		for (int is_rough = 0; is_rough < 2; is_rough++) {
			if (services[service].flags) {
				seed_request(service, PLV_WR_WRITE, AREA, is_rough);
				seed_request(service, PLV_WR_READ, AREA, is_rough);
				continue;
			}
			for (uint8_t opcode = is_datagram ? PLV_WR_SEND : 0; opcode <= last;
			     opcode++)
				seed_request(service, opcode, is_datagram ? 99 : 3333, is_rough);
			if (type == PLV_QPT_RC)
				seed_request(service, PLV_WR_SEND_INV, 1111, is_rough);
		}
	}
}

static void
start(void)
{
	static const char *const addresses[2][2] = { { "192.0.2.1", "192.0.2.2" },
						     { "2001:db8::1", "2001:db8::2" } };

	net_setup(NULL);
	net.latency = PLV_US;
	net.tamper = record;
	for (int i = 0; i < 4; i++) {
		struct side *side = &networks[i / 2][i % 2];
		struct node *node = node_new(addresses[i / 2][i % 2], LINK_MTU, "pkeys=ffff:1");

		static_assert(LEDGER_MEMORY(AREA) <= NET_MEMORY, "the areas fit a node's memory");
		side->node = node;
		ledger_open(&side->end, node->dev, node->poller, node->memory, AREA);
		clear(side);
	}
	make_seeds();
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
