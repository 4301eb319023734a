/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Which socket a packet is for. Its QP number tells, but every process of a group has a QP1. A
 * CM request goes to the listener on its port; any other CM message names its receiver's id.
 */
#include "soft/roce/udp/group.h"
#include "soft/roce/wire/cm_packet.h"

#define AT(field) offsetof(struct roce_cm_packet, field)

/* In ascending order. */
static const uint16_t port_spaces[] = { 0x0106, 0x0111 };

static uint32_t
index_of(uint32_t service)
{
	return (service >> 16 == port_spaces[1]) << 16 | (uint16_t)service;
}

uint32_t
udp_slot_for(const struct udp_group *group, uint32_t sender, const struct roce_packet *packet)
{
	const struct roce_cm_packet *cm = (const struct roce_cm_packet *)packet->data;

	if (roce_bth_qpn(packet->bth) != PLV_GSI_QPN)
		return roce_bth_qpn(packet->bth) >> ROCE_QPN_POLLER_SHIFT;
	if (packet->length < AT(rest_of_request) || cm->class != ROCE_CM_CLASS)
		return sender;

	const uint16_t type = be16toh(cm->attribute);
	const uint32_t id = be32toh(type == ROCE_CM_SIDR_REP ? cm->first_id : cm->receiver_id);

	if (type != ROCE_CM_REQ && type != ROCE_CM_SIDR_REQ)
		return id ? id >> PLV_CM_ID_PROCESS_SHIFT : sender;

	const uint32_t listener = group->table->listeners[index_of(be32toh(cm->service))];

	return listener ? listener - 1 : sender;
}

struct program {
	struct sock_filter code[UDP_MAX_PROGRAM];
	uint32_t length;
};

#define EMIT(program, ...)                                                                         \
	emit(program, (const struct sock_filter[]){ __VA_ARGS__ },                                 \
	     sizeof((const struct sock_filter[]){ __VA_ARGS__ }))
#define LOAD(size, at) BPF_STMT(BPF_LD | (size) | BPF_ABS, at)
#define SKIP_IF(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, count, 0)
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)
#define SHIFT(bits) BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, bits)
#define CHOOSE(socket) BPF_STMT(BPF_RET | BPF_K, socket)
#define CHOOSE_LOADED BPF_STMT(BPF_RET | BPF_A, 0)

/* What does not fit is only counted. */
static void
emit(struct program *program, const struct sock_filter *code, size_t size)
{
	if (program->length + size / sizeof(*code) <= UDP_MAX_PROGRAM)
		memcpy(program->code + program->length, code, size);
	program->length += size / sizeof(*code);
}

/* Any CM can say that nothing listens, so one test covers a whole run of a process's ports. */
static void
emit_listeners(struct program *program, const struct udp_table *table, uint32_t any_cm)
{
	uint32_t current = any_cm;

	for (uint32_t i = 0; i < UDP_PORTS; i++) {
		const uint32_t slot = plv_load(&table->listeners[i]) - 1u;

		if (slot >= UDP_SLOTS || slot == current || !table->slots[slot].is_online)
			continue;
		EMIT(program,
		     SKIP_IF(BPF_JGE, (uint32_t)port_spaces[i >> 16] << 16 | (uint16_t)i, 1),
		     CHOOSE(current));
		current = slot;
	}
	EMIT(program, CHOOSE(current));
}

static void
emit_cm_rules(struct program *program, const struct udp_table *table)
{
	uint32_t any_cm = 0;

	for (uint32_t slot = table->slot_count; slot--;)
		if (table->slots[slot].is_online && table->slots[slot].has_gsi)
			any_cm = slot;
	EMIT(program, LOAD(BPF_B, AT(class)), SKIP_IF(BPF_JEQ, ROCE_CM_CLASS, 1), CHOOSE(any_cm));
	EMIT(program, LOAD(BPF_H, AT(attribute)), SKIP_IF(BPF_JEQ, ROCE_CM_REQ, 9),
	     SKIP_IF(BPF_JEQ, ROCE_CM_SIDR_REQ, 8));
	/* The eight that a request skips. */
	EMIT(program, SKIP_UNLESS(BPF_JEQ, ROCE_CM_SIDR_REP, 2), LOAD(BPF_W, AT(first_id)),
	     BPF_STMT(BPF_JMP | BPF_JA, 1), LOAD(BPF_W, AT(receiver_id)),
	     SKIP_UNLESS(BPF_JEQ, 0, 1), CHOOSE(any_cm), SHIFT(PLV_CM_ID_PROCESS_SHIFT),
	     CHOOSE_LOADED);
	EMIT(program, LOAD(BPF_W, AT(service)));
	emit_listeners(program, table, any_cm);
}

int
udp_steer(struct udp_link *link)
{
	struct udp_table *table = link->group ? link->group->table : NULL;
	struct program program;

	if (table ? !udp_socket_count(link->group) : link->socket_count < 2)
		return 0;
	program.length = 0;
	EMIT(&program, LOAD(BPF_W, AT(bth.qpn)), BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ROCE_QPN_MASK),
	     SKIP_IF(BPF_JEQ, PLV_GSI_QPN, 2), SHIFT(ROCE_QPN_POLLER_SHIFT), CHOOSE_LOADED);
	if (table)
		emit_cm_rules(&program, table);
	else
		EMIT(&program, CHOOSE(link->gsi_poller));
	if (program.length > UDP_MAX_PROGRAM)
		return plv_fail(ENOSPC, "the processes of %s listen on too many interleaved ports",
				link->base.name);

	const size_t size = program.length * sizeof(*program.code);
	const struct sock_fprog attached = { program.length, program.code };

	if (table && table->program_length == program.length &&
	    !memcmp(table->program, program.code, size))
		return 0;

	/* A member that is not online has no bound socket of its own. */
	const int fd = link->is_online ? link->sockets[0] : udp_socket_of(link->group, 0);
	int err = RTE_MIN(fd, 0);

	if (table)
		table->program_length = 0;
	if (!err &&
	    setsockopt(fd, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &attached, sizeof(attached)) < 0) {
		/* qemu-user lacks the option, but a lone socket gets every packet anyway. */
		if (errno != ENOPROTOOPT || !table || udp_socket_count(link->group) > 1)
			err = plv_fail_errno("cannot steer packets to their pollers");
	} else if (!err && table) {
		memcpy(table->program, program.code, size);
		table->program_length = program.length;
	}
	if (!link->is_online)
		plv_close_withheld(fd);
	return err;
}

static struct udp_group *
group_of(struct plv_shared_address *address)
{
	return container_of(address, struct udp_group, address);
}

static int
claim_port(struct plv_shared_address *address, uint32_t service)
{
	struct udp_group *group = group_of(address);
	_Atomic uint32_t *owner = &group->table->port_owners[index_of(service)];
	uint32_t holder = *owner;

	do
		if (udp_is_alive(group, holder))
			return plv_fail(EADDRINUSE, "port %u of %s is taken", (uint16_t)service,
					group->link->base.name);
	while (!atomic_compare_exchange_strong(owner, &holder, group->member));
	group->table->listeners[index_of(service)] = 0;
	return 0;
}

static int
listen_on_port(struct plv_shared_address *address, uint32_t service)
{
	struct udp_group *group = group_of(address);
	_Atomic uint8_t *listener = &group->table->listeners[index_of(service)];
	int err = udp_group_lock(group, UDP_GROUP_WAIT_NS);

	if (err)
		return err;
	*listener = address->gsi_process + 1;
	err = udp_steer(group->link);
	if (err)
		*listener = 0;
	udp_group_unlock(group);
	return err;
}

/* The kernel may go on sending its requests here, where they are rejected as anywhere. */
static void
release_port(struct plv_shared_address *address, uint32_t service)
{
	struct udp_table *table = group_of(address)->table;

	table->listeners[index_of(service)] = 0;
	table->port_owners[index_of(service)] = 0;
}

void
udp_ports_init(struct udp_group *group)
{
	group->address.claim = claim_port;
	group->address.listen = listen_on_port;
	group->address.release = release_port;
}
