/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The processes of one user that share an address. If that is the wildcard, a member may still
 * have only one address of its own, and then ignores packets for the others.
 *
 * Each poller has a slot, which is the top byte of its QP numbers and the index of its socket in
 * the address's SO_REUSEPORT group. The kernel renumbers that group when a socket closes, so none
 * may close while the group lasts: all wait, unread, in a UNIX socket that every member holds.
 *
 * A member is alive while it holds the lock on the table's byte of its number.
 *
 *   service.c  lets processes in, notices deaths, and answers for the dead
 *   local.c    packets between members, through rings
 *   steer.c    which slot a packet is for; the CM's ports
 *   group.c    founding and joining, the lock, and the sockets
 */
#ifndef PLV_ROCE_UDP_GROUP_H
#define PLV_ROCE_UDP_GROUP_H

#include <sys/un.h>

#include <linux/filter.h>

#include "soft/roce/udp/socket.h"

#define UDP_GROUP_VERSION 1 /* of all that members share */
#define UDP_SLOTS 250
#define UDP_PORTS (2 << 16) /* the CM's, in both port spaces */
#define UDP_MAX_PROGRAM 2048
#define UDP_RING_SIZE (256 << 10)
#define UDP_GROUP_WAIT_NS (5 * PLV_SECOND)

struct udp_slot {
	_Atomic uint32_t owner; /* a member, or 0 */
	_Atomic uint32_t
		reader; /* of its socket: its owner if that is online, or else any member */
	uint64_t freed_at;
	_Atomic bool is_online, is_first; /* of its owner's */
	_Atomic bool has_gsi;
	char doorbell[8];				 /* the name of a UNIX socket */
	_Atomic uint64_t senders[(UDP_SLOTS + 63) / 64]; /* slots that have used their ring to it */
	_Alignas(PLV_CACHE_LINE) _Atomic bool is_asleep;
};

/* The start of the group's memory. The rings follow, in the order of their first use. */
struct udp_table {
	_Atomic uint32_t last_member;
	_Atomic uint32_t slot_count; /* that have ever been used */
	_Atomic uint32_t socket_count, ring_count;
	struct udp_slot slots[UDP_SLOTS];
	uint32_t rings[UDP_SLOTS][UDP_SLOTS]; /* by receiver and sender: from 1, or 0 for none */
	uint32_t program_length;
	struct sock_filter program[UDP_MAX_PROGRAM]; /* as last attached */
	_Atomic uint32_t port_owners[UDP_PORTS];     /* members, perhaps dead ones */
	_Atomic uint8_t listeners[UDP_PORTS];	     /* slot + 1, or 0 */
};

#define UDP_TABLE_SIZE RTE_ALIGN_CEIL(sizeof(struct udp_table), (size_t)UDP_RING_SIZE)

/* What every member holds. The listener is last, as the group ends with it. */
enum udp_shared_fd {
	UDP_MEMORY,
	UDP_VAULT_IN,
	UDP_VAULT_OUT,
	UDP_TIMER, /* ticks while there are several members */
	UDP_LISTENER,
	UDP_SHARED_FDS,
};

struct udp_group {
	struct plv_shared_address address;
	struct udp_link *link;
	struct udp_table *table;
	int fds[UDP_SHARED_FDS];
	int locks; /* the memory again, as an open file of this member's own */
	uint32_t member;
	pthread_mutex_t mutex;
	/* By poller, for the link's socket_count. */
	uint8_t slots[SOFT_MAX_POLLERS];
	int doorbells[SOFT_MAX_POLLERS];

	int stop_signal;
	int epoll_fd;		/* of those that follow */
	int adopted[UDP_SLOTS]; /* others' sockets that this member reads; -1 for none */
	pthread_t thread;
	_Atomic bool has_thread;
	bool allows_threads; /* one of its pollers has */
};

/* group.c */
/* Whether processes of this user have the port on every address of the link's family. */
bool udp_wildcard_group_exists(const struct udp_link *link);
/* Join the group of the link's address, or found it. udp_group_leave() follows in any case. */
int udp_group_enter(struct udp_group *group);
void udp_group_leave(struct udp_group *group);
/* Answer a process that asks to join, if there is one. */
void udp_group_admit(struct udp_group *group);
/* Changes of the table that are not one atomic step are made under this. -ETIMEDOUT. */
int udp_group_lock(struct udp_group *group, uint64_t timeout);
void udp_group_unlock(struct udp_group *group);
bool udp_is_alive(const struct udp_group *group, uint32_t member);
uint32_t udp_socket_count(const struct udp_group *group);
/* Under the lock: a descriptor of a slot's socket, which is bound if need be; or an error. */
int udp_socket_of(struct udp_group *group, uint32_t slot);

/* steer.c */
/* The slot that a packet from this member's `sender` is for. */
uint32_t udp_slot_for(const struct udp_group *group, uint32_t sender,
		      const struct roce_packet *packet);
/* Have the kernel choose sockets by the same rule. In a group, under its lock. */
int udp_steer(struct udp_link *link);
void udp_ports_init(struct udp_group *group);

/* service.c */
int udp_service_open(struct udp_group *group);
void udp_service_close(struct udp_group *group);
/* Give the poller after the last a slot. The link has its socket, not yet bound. */
int udp_slot_take(struct udp_group *group, uint32_t poller_index);
/* Run the service on a thread, unless every poller so far forbids threads. */
int udp_service_follow(struct udp_group *group, const struct plv_poller *poller);
/* Do what is due, without waiting. */
void udp_serve(struct udp_group *group);
void udp_relay(struct roce_link *link, const struct roce_packet *returned);

/* Wake the slot's poller. `fd` is any UNIX datagram socket. */
void udp_ring_doorbell(int fd, const struct udp_slot *slot);

#endif
