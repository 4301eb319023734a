/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/udp/source.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/filter.h>

/* So that a device with every poller stays within the usual limit of 1,024 descriptors. */
#define POLLERS_WITH_ALL 16
#define SOURCES_OF_THE_REST 4

static uint32_t
count_for(const struct udp_link *link, uint32_t poller_index)
{
	if (link->source_ports)
		return link->source_ports;
	if (udp_is_loopback(link))
		return 1;
	return poller_index < POLLERS_WITH_ALL ? UDP_MAX_SOURCES : SOURCES_OF_THE_REST;
}

int
udp_sources_open(struct udp_sources *sources, const struct udp_link *link, uint32_t poller_index,
		 int first)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	const struct sock_fprog deaf = { 1, &drop };

	sources->all[0] = (struct udp_source){ .buffer.socket = first, .port = ROCE_UDP_PORT };
	for (sources->count = 1; sources->count < count_for(link, poller_index);) {
		const int fd = udp_socket_new(link);

		if (fd < 0)
			return fd;
		sources->all[sources->count++] = (struct udp_source){ .buffer.socket = fd };
		if (setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &deaf, sizeof(deaf)) < 0)
			return plv_fail_errno("cannot make a UDP socket that only sends");
	}
	return 0;
}

void
udp_sources_close(struct udp_sources *sources)
{
	for (uint32_t i = 1; i < sources->count; i++)
		plv_close_withheld(sources->all[i].buffer.socket);
}

/* At first use, as a process that stays on its host opens no port. */
static __attribute__((cold)) void
bind_source(struct udp_source *source, const struct udp_link *link)
{
	const int fd = source->buffer.socket;
	union udp_address address;
	const struct plv_gid gid = udp_bound_gid(link);
	socklen_t size = udp_address_of(link, &gid, &address);

	address.v4.sin_port = 0; /* IPv6's is in the same place */
	if (bind(fd, &address.any, size) == 0 && getsockname(fd, &address.any, &size) == 0)
		source->port = be16toh(address.v4.sin_port);
}

uint32_t
udp_source_for(struct udp_sources *sources, const struct udp_link *link, uint16_t wish)
{
	if (wish == ROCE_UDP_PORT || sources->count == 1 || !plv_load_acquire(&link->is_online))
		return 0;

	const uint32_t index = 1 + wish % (sources->count - 1);

	if (unlikely(!sources->all[index].port))
		bind_source(&sources->all[index], link);
	/* A host may have run out of ports. */
	return sources->all[index].port ? index : 0;
}

uint32_t
udp_sources_with_errors(const struct udp_sources *sources)
{
	struct pollfd fds[UDP_MAX_SOURCES];
	uint32_t found = 0;

	if (sources->count == 1)
		return 1;
	for (uint32_t i = 0; i < sources->count; i++)
		fds[i] = (struct pollfd){ .fd = sources->all[i].buffer.socket };
	if (syscall(SYS_ppoll, fds, sources->count, &(struct timespec){ 0 }, NULL, 0) < 0)
		return (1u << sources->count) - 1;
	for (uint32_t i = 0; i < sources->count; i++)
		found |= (uint32_t) !!(fds[i].revents & POLLERR) << i;
	return found;
}
