/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The program is a list of rules, each a run of comparisons with constants, so it is assembled here
 * for the one address and needs no BPF compiler. It takes:
 *
 *   UDP to port 4791 of our address
 *   the same to a group that we have joined
 *   ICMP errors that quote such a packet from our address
 *
 * Fragments, IP options and VLAN tags match no rule.
 */
#include "soft/roce/eth/xdp/program.h"

#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <unistd.h>

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/if_link.h>

#include "config/limits.h"
#include "soft/roce/wire/packet.h"

#define MAX_INSTRUCTIONS 128
#define IP_AT ETHER_HDR_LEN
#define ICMP_SIZE 8
#define V4(field) offsetof(struct roce_ipv4, field)
#define V6(field) offsetof(struct roce_ipv6, field)
/* The kernel detaches the program of a process that has just ended a moment later. */
#define DETACH_WAIT_NS (500 * PLV_MS)
#define DETACH_NAP_US 5000

/* Registers that calls preserve, and one for the field in hand. */
enum {
	CONTEXT = BPF_REG_6,
	FRAME = BPF_REG_7,
	FRAME_END = BPF_REG_8,
	FIELD = BPF_REG_2
};

struct assembler {
	struct bpf_insn code[MAX_INSTRUCTIONS];
	unsigned int count;
	unsigned int rule; /* where the open one starts */
	const struct plv_gid *own;
	bool ipv4;
};

/* A jump's offset until its rule ends. */
#define NEXT_RULE INT16_MIN

static void
emit(struct assembler *a, uint8_t code, uint8_t dst, uint8_t src, int16_t offset, uint32_t value)
{
	assert(a->count < MAX_INSTRUCTIONS);
	a->code[a->count++] = (struct bpf_insn){ code, dst, src, offset, (int32_t)value };
}

static void
point_at(struct assembler *a, uint8_t dst, size_t at)
{
	emit(a, BPF_ALU64 | BPF_MOV | BPF_X, dst, FRAME, 0, 0);
	emit(a, BPF_ALU64 | BPF_ADD, dst, 0, 0, at);
}

/* The map is the call's first argument. */
static void
call(struct assembler *a, enum bpf_func_id function, int map)
{
	emit(a, BPF_LD | BPF_DW, BPF_REG_1, BPF_PSEUDO_MAP_FD, 0, map);
	emit(a, 0, 0, 0, 0, 0);
	emit(a, BPF_JMP | BPF_CALL, 0, 0, 0, function);
}

/* `width` is BPF_B, BPF_H or BPF_W. The mask and the value are in network order. */
static void
expect_bits(struct assembler *a, uint8_t width, size_t at, uint32_t mask, uint32_t value)
{
	emit(a, BPF_LDX | BPF_MEM | width, FIELD, FRAME, (int16_t)at, 0);
	if (mask != UINT32_MAX)
		emit(a, BPF_ALU | BPF_AND, FIELD, 0, 0, mask);
	emit(a, BPF_JMP32 | BPF_JNE, FIELD, 0, NEXT_RULE, value);
}

static void
expect(struct assembler *a, uint8_t width, size_t at, uint32_t value)
{
	expect_bits(a, width, at, UINT32_MAX, value);
}

static size_t
address_size(bool ipv4)
{
	return ipv4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

static const uint8_t *
address_of(const struct plv_gid *gid)
{
	return gid->raw + (plv_gid_is_ipv4(gid) ? PLV_GID_IPV4_OFFSET : 0);
}

static void
expect_own_address(struct assembler *a, size_t at)
{
	uint32_t word;

	for (size_t i = 0; i < address_size(a->ipv4); i += sizeof(word)) {
		memcpy(&word, address_of(a->own) + i, sizeof(word));
		expect(a, BPF_W, at + i, word);
	}
}

static void
expect_ip(struct assembler *a, size_t at, uint8_t protocol)
{
	expect(a, BPF_B, at + (a->ipv4 ? V4(protocol) : V6(next_header)), protocol);
	expect_bits(a, BPF_B, at, a->ipv4 ? UINT32_MAX : 0xf0, a->ipv4 ? 0x45 : 0x60);
	if (a->ipv4)
		expect_bits(a, BPF_H, at + V4(fragment), htobe16(IP_MF | IP_OFFMASK), 0);
}

static void
expect_roce(struct assembler *a, size_t at)
{
	expect_ip(a, at, IPPROTO_UDP);
	expect(a, BPF_H, at + (a->ipv4 ? V4(udp.dst_port) : V6(udp.dst_port)),
	       htobe16(ROCE_UDP_PORT));
}

/* The rule reads `size` bytes from the IP header on. */
static void
begin_rule(struct assembler *a, size_t size)
{
	a->rule = a->count;
	point_at(a, FIELD, IP_AT + size);
	emit(a, BPF_JMP | BPF_JGT | BPF_X, FIELD, FRAME_END, NEXT_RULE, 0);
	expect(a, BPF_H, offsetof(struct ether_header, ether_type),
	       htobe16(a->ipv4 ? ETHERTYPE_IP : ETHERTYPE_IPV6));
}

/* A frame that has come this far goes to the socket of its queue. */
static void
end_rule(struct assembler *a, int sockets)
{
	emit(a, BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, CONTEXT,
	     offsetof(struct xdp_md, rx_queue_index), 0);
	emit(a, BPF_ALU64 | BPF_MOV, BPF_REG_3, 0, 0, XDP_PASS);
	call(a, BPF_FUNC_redirect_map, sockets);
	emit(a, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
	for (unsigned int i = a->rule; i < a->count; i++)
		if (a->code[i].off == NEXT_RULE)
			a->code[i].off = (int16_t)(a->count - i - 1);
}

static void
assemble(struct assembler *a, const struct xdp_program *program)
{
	const size_t headers = a->ipv4 ? ROCE_IPV4_HEADERS : ROCE_IPV6_HEADERS;
	const size_t destination = IP_AT + (a->ipv4 ? V4(dst) : V6(dst));
	const size_t icmp = IP_AT + (a->ipv4 ? V4(udp) : V6(udp)), quote = icmp + ICMP_SIZE;

	emit(a, BPF_ALU64 | BPF_MOV | BPF_X, CONTEXT, BPF_REG_1, 0, 0);
	emit(a, BPF_LDX | BPF_MEM | BPF_W, FRAME, CONTEXT, offsetof(struct xdp_md, data), 0);
	emit(a, BPF_LDX | BPF_MEM | BPF_W, FRAME_END, CONTEXT, offsetof(struct xdp_md, data_end),
	     0);

	begin_rule(a, headers);
	expect_roce(a, IP_AT);
	expect_own_address(a, destination);
	end_rule(a, program->sockets);

	begin_rule(a, headers);
	expect_roce(a, IP_AT);
	point_at(a, BPF_REG_2, destination);
	call(a, BPF_FUNC_map_lookup_elem, program->groups);
	emit(a, BPF_JMP | BPF_JEQ, BPF_REG_0, 0, NEXT_RULE, 0);
	end_rule(a, program->sockets);

	begin_rule(a, quote - IP_AT + headers);
	expect_ip(a, IP_AT, a->ipv4 ? IPPROTO_ICMP : IPPROTO_ICMPV6);
	expect_own_address(a, destination);
	if (a->ipv4)
		expect(a, BPF_B, icmp, ICMP_DEST_UNREACH);
	else
		expect_bits(a, BPF_B, icmp, ~(ICMP6_DST_UNREACH | ICMP6_PACKET_TOO_BIG), 0);
	expect_roce(a, quote);
	expect_own_address(a, quote + (a->ipv4 ? V4(src) : V6(src)));
	end_rule(a, program->sockets);

	emit(a, BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, XDP_PASS);
	emit(a, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

/* libbpf fails with a negative errno. */
#define withhold_bpf(make) plv_withhold(RTE_MAX((make), -1))

int
xdp_program_load(struct xdp_program *program, const struct plv_gid *own)
{
	/* With this, drivers take it at any MTU. It reads only a frame's first buffer. */
	LIBBPF_OPTS(bpf_prog_load_opts, options, .prog_flags = BPF_F_XDP_HAS_FRAGS);
	struct assembler a = { .own = own, .ipv4 = plv_gid_is_ipv4(own) };

	program->sockets =
		withhold_bpf(bpf_map_create(BPF_MAP_TYPE_XSKMAP, "plv_sockets", sizeof(uint32_t),
					    sizeof(int), XDP_MAX_CHANNELS, NULL));
	if (program->sockets >= 0)
		program->groups = withhold_bpf(bpf_map_create(BPF_MAP_TYPE_HASH, "plv_groups",
							      address_size(a.ipv4), sizeof(int),
							      SOFT_MAX_MCAST_GROUPS, NULL));
	if (program->groups >= 0) {
		assemble(&a, program);
		program->code = withhold_bpf(bpf_prog_load(BPF_PROG_TYPE_XDP, "pollverbs", "BSD",
							   a.code, a.count, &options));
	}
	if (program->code >= 0)
		return 0;
	if (errno == EPERM)
		return plv_fail(EPERM, "loading an XDP program needs CAP_BPF and CAP_NET_ADMIN, "
				       "outside any user namespace; the udp device needs neither");
	return plv_fail_errno("cannot load the XDP program, which needs Linux 5.18 or later");
}

static int
refuse_taken(const char *name)
{
	return plv_fail(EBUSY,
			"%s already has an XDP program, and can run only one: see `ip link "
			"show %s`, or use the udp device",
			name, name);
}

int
xdp_program_check_vacancy(const char *name, uint32_t interface)
{
	for (const uint64_t deadline = plv_now_ns() + DETACH_WAIT_NS;; usleep(DETACH_NAP_US)) {
		LIBBPF_OPTS(bpf_xdp_query_opts, found);

		if (bpf_xdp_query((int)interface, 0, &found) < 0)
			return plv_fail_errno("cannot query %s", name);
		if (!found.drv_prog_id && !found.skb_prog_id)
			return 0;
		if (plv_now_ns() > deadline)
			return refuse_taken(name);
	}
}

static int
try_attach(struct xdp_program *program, uint32_t interface, uint32_t flags)
{
	LIBBPF_OPTS(bpf_link_create_opts, options, .flags = flags);

	program->attachment =
		withhold_bpf(bpf_link_create(program->code, (int)interface, BPF_XDP, &options));
	/* EEXIST is for a program in the other mode, or on a device above this one. */
	return program->attachment >= 0 ? 0 : errno == EEXIST ? -EBUSY : plv_negative_errno();
}

int
xdp_program_attach(struct xdp_program *program, const char *name, uint32_t interface,
		   enum xdp_mode mode)
{
	const uint32_t flags = mode == XDP_MODE_GENERIC ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE;
	int err = try_attach(program, interface, flags);

	/* Drivers that have XDP also refuse it, for their MTU, offloads or number of queues. */
	if (err && err != -EBUSY && mode == XDP_MODE_AUTO) {
		plv_log(PLV_LOG_INFO, "the driver of %s refuses XDP (%s): using generic XDP", name,
			strerror(-err));
		err = try_attach(program, interface, XDP_FLAGS_SKB_MODE);
	}
	if (err == -EBUSY)
		return refuse_taken(name);
	if (err && mode == XDP_MODE_NATIVE)
		return plv_fail(-err, "the driver of %s refuses XDP (%s): try xdp=generic", name,
				strerror(-err));
	return err ? plv_fail(-err, "cannot attach an XDP program to %s: %s", name, strerror(-err))
		   : 0;
}

void
xdp_program_close(struct xdp_program *program)
{
	/* Closing would not do while a child that has yet to exec has the descriptor. */
	if (program->attachment >= 0)
		bpf_link_detach(program->attachment);
	plv_close_withheld(program->attachment);
	plv_close_withheld(program->code);
	plv_close_withheld(program->groups);
	plv_close_withheld(program->sockets);
}

int
xdp_program_add_socket(const struct xdp_program *program, uint32_t queue, int fd)
{
	if (bpf_map_update_elem(program->sockets, &queue, &fd, BPF_ANY) < 0)
		return plv_fail_errno("cannot give the XDP program a socket for queue %u", queue);
	return 0;
}

int
xdp_program_count_member(const struct xdp_program *program, const struct plv_gid *group, int change)
{
	int members = 0;

	bpf_map_lookup_elem(program->groups, address_of(group), &members);
	members += change;
	if (members > 0 ? bpf_map_update_elem(program->groups, address_of(group), &members, BPF_ANY)
			: bpf_map_delete_elem(program->groups, address_of(group)))
		return plv_fail_errno("cannot change the XDP program's multicast groups");
	return 0;
}
