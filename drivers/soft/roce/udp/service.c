/* SPDX-License-Identifier: BSD-3-Clause */
/* What some member of a group must do for the others: any will do, and none is special. */
#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "soft/roce/udp/group.h"
#include "soft/roce/wire/notice.h"

#define TICK_NS (25 * PLV_MS)
#define LOCK_WAIT_NS (2 * PLV_MS)
/* A dead process's slot is left alone while its peers may still be retrying, if others are free. */
#define QUARANTINE_NS (20 * PLV_SECOND)
#define PACKETS_AT_ONCE 64

static void
send_notice(const struct udp_link *link, int fd, const struct plv_gid *from,
	    const struct plv_gid *to, uint32_t qpn, const struct roce_packet *returned)
{
	const struct roce_path path = { .av.dgid = *to,
					.dest_qpn = qpn,
					.src_port = ROCE_UDP_PORT };
	struct roce_notice notice;
	union udp_address address;
	union udp_controls controls;
	struct iovec bytes = { &notice, roce_notice_build(&notice, from, &path, returned) };
	struct msghdr message = { .msg_name = &address,
				  .msg_namelen = udp_address_of(link, to, &address),
				  .msg_iov = &bytes,
				  .msg_iovlen = 1,
				  .msg_control = &controls };

	if (link->binds_all)
		udp_add_source(link, &message, from);
	/* An ICMP error fails the next call, wherever that one sends. */
	if (sendmsg(fd, &message, 0) < 0)
		sendmsg(fd, &message, 0);
}

/* The kernel hands an ICMP error to any socket of the address, and a notice goes to the first. */
static void
relay(const struct udp_group *group, int fd, uint32_t but_for, const struct roce_packet *returned)
{
	const struct plv_gid own = udp_common_gid(group->link);

	for (uint32_t i = 0; i < group->table->slot_count; i++) {
		const struct udp_slot *slot = &group->table->slots[i];

		if (slot->is_first && slot->is_online && slot->owner != but_for)
			send_notice(group->link, fd, &own, &own, i << ROCE_QPN_POLLER_SHIFT,
				    returned);
	}
}

void
udp_relay(struct roce_link *base, const struct roce_packet *returned)
{
	NO_CANCEL;
	const struct udp_link *link = (struct udp_link *)base;

	if (link->group && link->is_online)
		relay(link->group, link->sockets[0], link->group->member, returned);
}

static void
give_up(struct udp_group *group, uint32_t slot)
{
	if (group->adopted[slot] < 0)
		return;
	epoll_ctl(group->epoll_fd, EPOLL_CTL_DEL, group->adopted[slot], NULL);
	plv_close_withheld(group->adopted[slot]);
	group->adopted[slot] = -1;
}

static void
adopt(struct udp_group *group, uint32_t slot)
{
	give_up(group, slot);

	const int fd = udp_socket_of(group, slot);

	if (fd < 0 || epoll_ctl(group->epoll_fd, EPOLL_CTL_ADD, fd,
				&(struct epoll_event){ .events = EPOLLIN, .data.u32 = slot }) < 0) {
		plv_close_withheld(fd);
		return;
	}
	group->adopted[slot] = fd;
	group->table->slots[slot].reader = group->member;
}

/* False if the socket has nothing more. Of a batch, only the first packet is looked at. */
static bool
answer_one(const struct udp_group *group, uint32_t slot)
{
	const struct udp_link *link = group->link;
	const int fd = group->adopted[slot];
	struct udp_error error;
	union udp_address from;
	union udp_controls controls;
	uint8_t ip[ROCE_IPV6_HEADERS];
	const int got = udp_socket_read_error(link, fd, &error);

	if (got > 0 && error.packet.length >= ROCE_BTH)
		relay(group, fd, 0, &error.packet);
	if (got >= 0)
		return true;

	struct msghdr message = { .msg_name = &from,
				  .msg_namelen = sizeof(from),
				  .msg_iov = &(struct iovec){ error.quoted, sizeof(error.quoted) },
				  .msg_iovlen = 1,
				  .msg_control = &controls,
				  .msg_controllen = sizeof(controls) };
	const ssize_t length = syscall(SYS_recvmsg, fd, &message, 0);

	if (length < ROCE_BTH)
		return length >= 0 || errno != EAGAIN;

	const struct plv_gid sender = plv_gid_of_socket(&from, &(uint16_t){ 0 });
	const struct plv_gid own = udp_destination_of(link, &message);
	const struct roce_path to_us = { .av.dgid = own };
	struct roce_packet packet = { .ip = ip, .data = error.quoted, .length = length };

	if (plv_gid_is_any(&own))
		return true;
	if (packet.bth->opcode == ROCE_NOTICE) {
		roce_headers_build(ip, &sender, &to_us);
		if (!plv_gid_equal(&sender, &own) &&
		    roce_notice_parse(&packet, &own, error.ip, &error.packet))
			relay(group, fd, 0, &error.packet);
	} else if (!group->table->slots[slot].owner && roce_deserves_notice(&packet)) {
		roce_headers_build(ip, &own, &to_us);
		packet.returned = ROCE_PROCESS_HAS_GONE;
		send_notice(link, fd, &own, &sender, 0, &packet);
	}
	return true;
}

/* Under the lock, so that no packet is taken from a slot's new owner. */
static void
answer_for(struct udp_group *group, uint32_t slot)
{
	if (group->table->slots[slot].reader != group->member)
		give_up(group, slot);
	for (int n = 0; n < PACKETS_AT_ONCE && group->adopted[slot] >= 0; n++)
		if (!answer_one(group, slot))
			break;
}

static void
free_slot(struct udp_table *table, uint32_t index)
{
	struct udp_slot *slot = &table->slots[index];

	for (uint32_t port = 0; slot->has_gsi && port < UDP_PORTS; port++)
		if (plv_load(&table->listeners[port]) == index + 1)
			atomic_compare_exchange_strong(&table->listeners[port],
						       &(uint8_t){ index + 1 }, 0);
	slot->is_online = slot->is_first = slot->has_gsi = false;
	slot->freed_at = plv_now_ns();
	slot->owner = 0;
}

/* Under the lock: free the slots of the dead, and see that every socket has a reader. */
static int
review(struct udp_group *group)
{
	struct udp_table *table = group->table;
	const uint32_t sockets = udp_socket_count(group);
	struct itimerspec ticks = { 0 };

	for (uint32_t i = 0; i < table->slot_count; i++) {
		const struct udp_slot *slot = &table->slots[i];

		if (slot->owner && !udp_is_alive(group, slot->owner))
			free_slot(table, i);
		if (i < sockets && !udp_is_alive(group, slot->reader))
			adopt(group, i);
		if (slot->owner && slot->owner != group->member)
			ticks.it_value = ticks.it_interval = plv_timespec(TICK_NS);
	}
	timerfd_settime(group->fds[UDP_TIMER], 0, &ticks, NULL);
	return udp_steer(group->link);
}

/* Without the lock, which a process that is stopped here would keep from the others. */
static bool
has_lost_a_member(const struct udp_group *group)
{
	for (uint32_t i = 0; i < group->table->slot_count; i++) {
		const uint32_t owner = group->table->slots[i].owner;

		if (owner && !udp_is_alive(group, owner))
			return true;
	}
	return false;
}

/* False once the thread is to stop. Linux limits how many nested epoll sets may have one file. */
static bool
serve(struct udp_group *group, int timeout_ms)
{
	enum {
		STOP,
		JOINER,
		TICK,
		ADOPTED
	};
	struct pollfd fds[] = { [STOP] = { .fd = group->stop_signal, .events = POLLIN },
				[JOINER] = { .fd = group->fds[UDP_LISTENER], .events = POLLIN },
				[TICK] = { .fd = group->fds[UDP_TIMER], .events = POLLIN },
				[ADOPTED] = { .fd = group->epoll_fd, .events = POLLIN } };
	struct epoll_event event;
	uint64_t ticks;

	if (poll(fds, RTE_DIM(fds), timeout_ms) < 1 || fds[STOP].revents)
		return !fds[STOP].revents;
	if (fds[JOINER].revents)
		udp_group_admit(group);

	const bool has_death = fds[TICK].revents && read(fds[TICK].fd, &ticks, sizeof(ticks)) > 0 &&
			       has_lost_a_member(group);

	if ((!has_death && !fds[ADOPTED].revents) || udp_group_lock(group, LOCK_WAIT_NS))
		return true;
	if (has_death)
		review(group);
	if (epoll_wait(group->epoll_fd, &event, 1, 0) == 1)
		answer_for(group, event.data.u32);
	udp_group_unlock(group);
	return true;
}

void
udp_serve(struct udp_group *group)
{
	NO_CANCEL;

	serve(group, 0);
}

static void *
run(void *group)
{
	while (serve(group, -1))
		;
	return NULL;
}

static int
set_thread(struct udp_group *group, bool wanted)
{
	eventfd_t ignored;

	if (wanted && !group->has_thread) {
		const int err = plv_thread_start(&group->thread, "a shared address", PLV_ANY_CPU,
						 run, group);

		if (err)
			return err;
		pthread_setname_np(group->thread, "plv-udp");
	} else if (!wanted && group->has_thread) {
		eventfd_write(group->stop_signal, 1);
		pthread_join(group->thread, NULL);
		eventfd_read(group->stop_signal, &ignored);
	}
	group->has_thread = wanted;
	return 0;
}

int
udp_service_follow(struct udp_group *group, const struct plv_poller *poller)
{
	group->allows_threads |= plv_poller_allows_threads(poller);

	const int err = set_thread(group, group->allows_threads);

	if (err || group->has_thread)
		return err;
	return plv_watch(poller->engine_fd, group->fds[UDP_LISTENER])
		       ?: plv_watch(poller->engine_fd, group->fds[UDP_TIMER])
		       ?: plv_watch(poller->engine_fd, group->epoll_fd);
}

/* Under the lock. The socket takes the place, and the number, of the link's unbound one. */
static int
take_socket(struct udp_group *group, uint32_t poller_index)
{
	const uint32_t index = group->slots[poller_index];
	struct udp_slot *slot = &group->table->slots[index];

	if (slot->is_online)
		return 0;

	const int fd = udp_socket_of(group, index);

	if (fd < 0)
		return fd;

	const int err =
		dup3(fd, group->link->sockets[poller_index], O_CLOEXEC) < 0
			? plv_fail_errno("cannot take a socket of %s", group->link->base.name)
			: 0;

	plv_close_withheld(fd);
	if (err)
		return err;
	give_up(group, index);
	slot->reader = group->member;
	slot->is_online = true;
	return 0;
}

static int
go_online(struct plv_shared_address *address)
{
	struct udp_group *group = container_of(address, struct udp_group, address);
	struct udp_link *link = group->link;

	if (link->is_online)
		return 0;

	int err = udp_group_lock(group, UDP_GROUP_WAIT_NS);

	if (err)
		return err;
	for (uint32_t i = 0; i < link->socket_count && !err; i++)
		err = take_socket(group, i);
	err = review(group) ?: err;
	link->is_online = !err;
	/* Sleepers must add their sockets to what they wait for. */
	for (uint32_t i = 0; i < link->socket_count && !err; i++)
		udp_ring_doorbell(group->doorbells[i], &group->table->slots[group->slots[i]]);
	udp_group_unlock(group);
	return err;
}

/* The lowest that has been free for long, or else the one that has been free longest. */
static uint32_t
choose_slot(const struct udp_table *table)
{
	const uint64_t now = plv_now_ns();
	uint32_t best = UDP_SLOTS;

	for (uint32_t i = 0; i < UDP_SLOTS; i++) {
		const struct udp_slot *slot = &table->slots[i];

		if (slot->owner)
			continue;
		if (!slot->freed_at || now - slot->freed_at > QUARANTINE_NS)
			return i;
		if (best == UDP_SLOTS || slot->freed_at < table->slots[best].freed_at)
			best = i;
	}
	return best;
}

/* The kernel chooses its name. */
static int
make_doorbell(struct udp_slot *slot)
{
	const int fd = plv_withhold(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	if (fd < 0 || bind(fd, &name, sizeof(name.sun_family)) < 0 ||
	    getsockname(fd, &name, &(socklen_t){ sizeof(name) }) < 0) {
		plv_close_withheld(fd);
		return plv_fail_errno("cannot make the poller's descriptors");
	}
	memcpy(slot->doorbell, name.sun_path + 1, sizeof(slot->doorbell));
	return fd;
}

static int
take_slot(struct udp_group *group, uint32_t poller_index)
{
	struct udp_table *table = group->table;
	const uint32_t index = choose_slot(table);

	if (index == UDP_SLOTS)
		return plv_fail(ENOSPC, "the processes of %s have %d pollers, which is the limit",
				group->link->base.name, UDP_SLOTS);

	struct udp_slot *slot = &table->slots[index];
	const int doorbell = make_doorbell(slot);

	if (doorbell < 0)
		return doorbell;
	group->slots[poller_index] = index;
	table->slot_count = RTE_MAX(table->slot_count + 0, index + 1);
	/* First, so that it is freed should this process die on the way. */
	slot->owner = group->member;

	const int err = group->link->is_online ? take_socket(group, poller_index) : 0;

	if (err) {
		slot->owner = 0;
		plv_close_withheld(doorbell);
		return err;
	}
	slot->is_first = !poller_index;
	group->doorbells[poller_index] = doorbell;
	group->link->socket_count = poller_index + 1;
	return 0;
}

int
udp_slot_take(struct udp_group *group, uint32_t poller_index)
{
	int err = udp_group_lock(group, UDP_GROUP_WAIT_NS);

	if (err)
		return err;
	review(group);
	err = take_slot(group, poller_index) ?: review(group);
	udp_group_unlock(group);
	return err;
}

int
udp_service_open(struct udp_group *group)
{
	group->address.go_online = go_online;
	group->epoll_fd = plv_withhold(epoll_create1(EPOLL_CLOEXEC));
	group->stop_signal = plv_withhold(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (group->epoll_fd < 0 || group->stop_signal < 0)
		return plv_fail_errno("cannot make the descriptors of %s", group->link->base.name);
	return set_thread(group, true);
}

void
udp_service_close(struct udp_group *group)
{
	set_thread(group, false);
	for (uint32_t slot = 0; slot < UDP_SLOTS; slot++)
		give_up(group, slot);
	for (uint32_t i = 0; i < group->link->socket_count; i++)
		plv_close_withheld(group->doorbells[i]);
	plv_close_withheld(group->epoll_fd);
	plv_close_withheld(group->stop_signal);
}
