/* SPDX-License-Identifier: BSD-3-Clause */
/* The eth link's frames: Ethernet, VLAN, IP and UDP headers, ARP, neighbour discovery and ICMP. */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <stdio.h>

#include "ledger.h"
#include "port.h"
#include "soft/roce/common/transport.h"
#include "soft/roce/eth/internal.h"
#include "support/poller.h"

#define AREA (2 * LEDGER_PAGE)
#define HISTORY 16
#define VLAN 5
#define HOP_BY_HOP_SIZE 8
#define ICMP_SIZE 8u
#define ICMP_CHECKSUM 2
#define KEEP_CHECKSUMS 0x80 /* in an editing step's `b` */

/* Bit 0 of `a` is the host that acts or receives; the other bits choose among its frames. */
enum op {
	EDIT,
	RUN,
	SEND,
	REPLAY,
	DROP,
	RESIZE,	 /* by x bytes; with b, the IP and UDP lengths follow */
	PING,	 /* with x bytes; or, with b, "too big", which quotes as many of the last frame */
	OFFLOAD, /* the port has stripped the VLAN tag x, or vouches for the checksum */
	PAUSE,	 /* x milliseconds */
	OPS,
};

struct frame {
	size_t length;
	uint8_t bytes[PORT_ROOM];
};

/* The first step's `op` chooses a pair: bit 0 is for IPv6, and bit 1 for a VLAN. */
static struct host {
	struct plv_device *dev;
	struct eth_link *link;
	struct port *port;
	struct ledger end;
	struct frame history[HISTORY];
	uint32_t heard;
} all_hosts[PORT_COUNT], *hosts;
static unsigned int pings, pongs;

static size_t
ip_offset(const struct frame *frame)
{
	return eth_get16(frame->bytes + 2 * RTE_ETHER_ADDR_LEN) == RTE_ETHER_TYPE_VLAN
		       ? ETH_MAX_L2_HEADER
		       : RTE_ETHER_HDR_LEN;
}

static void
put_checksum(uint8_t *field, const uint8_t *bytes, size_t length, uint32_t sum)
{
	eth_put16(field, 0);
	for (size_t i = 0; i < length; i++)
		sum += bytes[i] << (i % 2 ? 0 : 8);
	eth_put16(field, sum ? ~((sum - 1) % UINT16_MAX + 1) : UINT16_MAX);
}

/* Make the checksums right, as far as the lengths allow. Returns the ICMP type, or -1. */
static int
repair(struct frame *frame)
{
	uint8_t *ip = frame->bytes + ip_offset(frame);
	const uint16_t type = eth_get16(ip - RTE_ETHER_TYPE_LEN);
	const bool v4 = type == RTE_ETHER_TYPE_IPV4;
	size_t header = v4 ? IPV4_SIZE : IPV6_SIZE;
	const size_t total = v4 ? eth_get16(ip + IPV4(total_length))
				: eth_get16(ip + IPV6(payload_len)) + header;
	const uint8_t protocol = ip[v4 ? IPV4(next_proto_id) : IPV6(proto)];
	uint32_t sum = v4 ? 0 : total - header + protocol;

	if (v4)
		put_checksum(ip + IPV4(hdr_checksum), ip, header, 0);
	if ((!v4 && type != RTE_ETHER_TYPE_IPV6) || total < header + ICMP_SIZE ||
	    ip + total > frame->bytes + frame->length || roce_is_ipv4(ip) != v4)
		return -1;
	if (protocol == IPPROTO_UDP) {
		if (total >= roce_headers_size(ip) + ROCE_BTH + ROCE_ICRC)
			roce_icrc_seal(
				&(struct roce_packet){ .ip = ip,
						       .data = ip + roce_headers_size(ip),
						       .length = total - roce_headers_size(ip) });
		return -1;
	}
	/* MLD follows a hop-by-hop header. */
	if (!v4 && protocol == IPPROTO_HOPOPTS && total >= header + HOP_BY_HOP_SIZE + ICMP_SIZE) {
		header += HOP_BY_HOP_SIZE;
		sum = total - header + IPPROTO_ICMPV6;
	}
	for (size_t i = IPV6(src_addr); !v4 && i < IPV6_SIZE; i += 2)
		sum += eth_get16(ip + i);
	put_checksum(ip + header + ICMP_CHECKSUM, ip + header, total - header, sum);
	return ip[header];
}

/* Whatever has provoked it, a frame that leaves is a host's own, and needs no repair. */
static void
inspect(unsigned int from, const uint8_t *bytes, size_t length)
{
	struct host *to = &all_hosts[from ^ 1];
	struct frame *frame = &to->history[to->heard++ % HISTORY];

	check(length > ETH_MAX_L2_HEADER && length <= PORT_ROOM);
	check(memcmp(bytes + RTE_ETHER_ADDR_LEN, &all_hosts[from].link->mac, RTE_ETHER_ADDR_LEN) ==
	      0);
	*frame = (struct frame){ .length = length };
	memcpy(frame->bytes, bytes, length);
	check((ip_offset(frame) == ETH_MAX_L2_HEADER) == (to->link->vlan != 0));

	int icmp = repair(frame);

	pongs += icmp == ICMP_ECHOREPLY || icmp == ICMP6_ECHO_REPLY;
	check(memcmp(frame->bytes, bytes, length) == 0);
}

static void
ping(struct host *host, const struct host *from, size_t size, bool is_too_big)
{
	const bool v4 = host->link->ipv4;
	struct frame frame = { 0 };

	memcpy(frame.bytes, &host->link->mac, RTE_ETHER_ADDR_LEN);
	memcpy(frame.bytes + RTE_ETHER_ADDR_LEN, &from->link->mac, RTE_ETHER_ADDR_LEN);
	eth_put16(frame.bytes + 2 * RTE_ETHER_ADDR_LEN, host->link->vlan ? RTE_ETHER_TYPE_VLAN : 0);
	eth_put16(frame.bytes + RTE_ETHER_HDR_LEN, VLAN);

	uint8_t *ip = frame.bytes + ip_offset(&frame);
	size_t headers = roce_headers_build(ip, &from->link->base.gid,
					    &(struct roce_path){ .av.dgid = host->link->base.gid });

	/* An ICMP header is as long as a UDP header, whose place it takes. */
	size %= PORT_ROOM - ip_offset(&frame) - headers + 1;
	eth_put16(ip - RTE_ETHER_TYPE_LEN, v4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6);
	roce_headers_set_length(ip, size);
	ip[v4 ? IPV4(next_proto_id) : IPV6(proto)] = v4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
	ip[headers - ICMP_SIZE] = v4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST;
	if (is_too_big && from->heard) {
		const struct frame *last = &from->history[(from->heard - 1) % HISTORY];
		uint8_t *icmp = ip + headers - ICMP_SIZE;

		icmp[0] = v4 ? ICMP_DEST_UNREACH : ICMP6_PACKET_TOO_BIG;
		icmp[1] = v4 ? ICMP_FRAG_NEEDED : 0;
		memcpy(icmp + ICMP_SIZE, last->bytes + ip_offset(last),
		       RTE_MIN(size, PORT_ROOM - ip_offset(last)));
	} else {
		pings++;
	}
	frame.length = ip + headers + size - frame.bytes;
	repair(&frame);
	port_insert(host->port, 0, frame.bytes, frame.length);
}

static void
tamper(struct port *port, const struct fuzz_step *step)
{
	const unsigned int index = step->a / 2 % port->count;
	struct rte_mbuf *mbuf = port->frames[index];
	struct frame frame = { .length = mbuf->data_len };

	if (step->op % OPS == OFFLOAD) {
		mbuf->ol_flags =
			step->b & 1 ? RTE_MBUF_F_RX_VLAN_STRIPPED : RTE_MBUF_F_RX_IP_CKSUM_GOOD;
		mbuf->vlan_tci = step->x;
		return;
	}
	memcpy(frame.bytes, mbuf->buf_addr, frame.length);
	port_remove(port, index);
	if (step->op % OPS == DROP)
		return;

	uint8_t *ip = frame.bytes + ip_offset(&frame);

	if (step->op % OPS == EDIT) {
		fuzz_edit(frame.bytes, frame.length, step);
	} else {
		frame.length = (uint32_t)(frame.length + step->x) % (PORT_ROOM + 1);
		if (step->b & 1)
			roce_headers_set_length(ip, frame.bytes + frame.length - ip -
							    roce_headers_size(ip));
	}
	if (!(step->b & KEEP_CHECKSUMS))
		repair(&frame);
	port_insert(port, index, frame.bytes, frame.length);
}

static bool
run_round(void)
{
	bool busy = false;

	fuzz_now += PLV_US;
	for (struct host *host = hosts; host < hosts + 2; host++)
		busy |= host->port->count + plv_poller_progress(host->end.poller) > 0;
	return busy || hosts[0].port->count || hosts[1].port->count;
}

static void
perform(const struct fuzz_step *step)
{
	struct host *host = &hosts[step->a & 1];
	const struct frame *old =
		&host->history[step->a / 2 % RTE_MIN(host->heard ?: 1, (uint32_t)HISTORY)];

	switch (step->op % OPS) {
	case RUN:
		plv_poller_progress(host->end.poller);
		break;
	case SEND:
		ledger_send(&host->end, step);
		break;
	case REPLAY:
		if (host->heard)
			port_insert(host->port, 0, old->bytes, old->length);
		break;
	case PING:
		ping(host, &hosts[~step->a & 1], step->x, step->b);
		break;
	case PAUSE:
		fuzz_now += step->x % (1u << 16) * PLV_MS;
		/* As the port's watcher does, every second. */
		eth_neighbours_renew(&host->link->neighbours, false);
		break;
	default:
		if (host->port->count)
			tamper(host->port, step);
	}
}

static bool
run(const void *input, size_t count)
{
	const struct fuzz_step *steps = input;

	hosts = &all_hosts[steps->op % (PORT_COUNT / 2) * 2];
	pings = pongs = 0;
	for (struct host *host = hosts; host < hosts + 2; host++) {
		memset(&host->link->neighbours, 0, sizeof(host->link->neighbours));
		host->link->announce = true;
		host->heard = 0;
		((struct soft_device *)host->dev)->next_qp_slot = 0;
	}

	struct ledger *a = &hosts[0].end, *b = &hosts[1].end;

	ledger_begin(a, b, steps->a & 1 ? PLV_QPT_UD : PLV_QPT_RC, 0);
	ledger_connect(a, b, 1024, 0, 1);
	for (size_t i = 1; i < count; i++)
		perform(&steps[i]);
	ledger_settle(a, b, run_round, &fuzz_now);

	bool went_well = ledger_went_well(a, b) && b->successes && pongs == pings;

	ledger_flush(a);
	ledger_flush(b);
	ledger_end(a);
	ledger_end(b);
	fuzz_now += PLV_SECOND;
	while (run_round())
		continue;
	return went_well;
}

static void
make_seed(uint8_t pair, bool datagrams)
{
	SEED_STEP(pair, datagrams);
	SEED_SEND(SEND, 0, PLV_WR_SEND, 50);
	for (int i = 0; i < 8; i++) {
		if (i == 5)
			SEED_STEP(PING, 0, .x = 21);
		if (i == 7)
			SEED_STEP(PING, 0, true, .x = 70);
		if (i == 6) {
			SEED_STEP(REPLAY, 1);
			SEED_STEP(OFFLOAD, 1);
		}
		SEED_STEP(EDIT, ~i & 1);
		SEED_STEP(RESIZE, ~i & 1);
		SEED_STEP(RUN, ~i & 1);
		SEED_STEP(PAUSE, .x = i == 2);
	}
	fuzz_end_seed();
}

static void
start(void)
{
	for (int i = 0; i < PORT_COUNT; i++) {
		struct host *host = &all_hosts[i];
		struct plv_poller *poller;
		char name[128];

		snprintf(name, sizeof(name), "eth,ip=%s%d/%d,%sport=list",
			 i & 2 ? "2001:db8::" : "192.0.2.", i + 1, i & 2 ? 61 : 27,
			 i & 4 ? "vlan=" RTE_STR(VLAN) "," : "");
		must(plv_device_open(name, &host->dev));
		must(plv_poller_create(host->dev, STEPPED_POLLER, &poller));
		host->link = (struct eth_link *)((struct roce_device *)host->dev)->link;
		host->port = &ports[i];
		ledger_open(&host->end, host->dev, poller,
			    aligned_alloc(LEDGER_PAGE, LEDGER_MEMORY(AREA)), AREA);
		make_seed(i / 2, i % 2);
	}
	port_on_send = inspect;
}

const struct fuzz_target fuzz_target = { sizeof(struct fuzz_step), start, run };
