/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/udp/errors.h"

bool
udp_errors_collect(struct udp_errors *errors, const struct udp_link *link, int fd)
{
	struct udp_error dropped;
	bool found = false;

	for (int i = 0; i < UDP_HELD_ERRORS; i++) {
		struct udp_error *error =
			errors->count < UDP_HELD_ERRORS ? &errors->held[errors->count] : &dropped;
		const int result = udp_socket_read_error(link, fd, error);

		if (result < 0)
			break;
		found |= error->is_icmp;
		errors->count += result && error != &dropped;
	}
	return found;
}

void
udp_errors_deliver(struct udp_errors *errors, struct soft_poller *poller)
{
	/* The transport may send, and so add to them. */
	for (uint32_t i = 0; i < errors->count; i++) {
		struct udp_error *error = &errors->held[i];

		if (error->mtu)
			roce_on_packet_too_big(poller, &error->packet, error->mtu);
		else
			roce_on_port_unreachable(poller, &error->packet);
	}
	errors->count = 0;
}
