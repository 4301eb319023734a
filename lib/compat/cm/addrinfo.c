/* SPDX-License-Identifier: BSD-3-Clause */
/* Looking names up. The system's rdma_getaddrinfo() would look for a kernel device first. */
#include <netdb.h>

#include "compat/cm/id.h"

/* Each part is an allocation of its own, as programs replace them. False without memory. */
static bool
keep_address(struct sockaddr **to, socklen_t *to_length, const struct sockaddr *addr,
	     socklen_t length)
{
	if (!addr || !length || *to)
		return true;
	*to = malloc(length);
	if (*to)
		memcpy(*to, addr, *to_length = length);
	return *to;
}

static struct rdma_addrinfo *
make_result(const struct rdma_addrinfo *asked, bool datagrams, const struct addrinfo *found)
{
	const bool passive = asked->ai_flags & RAI_PASSIVE;
	struct rdma_addrinfo *info = calloc(1, sizeof(*info));

	if (!info)
		return NULL;
	info->ai_flags = asked->ai_flags;
	info->ai_qp_type = asked->ai_qp_type ?: datagrams ? IBV_QPT_UD : IBV_QPT_RC;
	info->ai_port_space = asked->ai_port_space ?: datagrams ? RDMA_PS_UDP : RDMA_PS_TCP;
	if ((found && !keep_address(passive ? &info->ai_src_addr : &info->ai_dst_addr,
				    passive ? &info->ai_src_len : &info->ai_dst_len, found->ai_addr,
				    found->ai_addrlen)) ||
	    !keep_address(&info->ai_src_addr, &info->ai_src_len, asked->ai_src_addr,
			  asked->ai_src_len) ||
	    (!found && !keep_address(&info->ai_dst_addr, &info->ai_dst_len, asked->ai_dst_addr,
				     asked->ai_dst_len))) {
		rdma_freeaddrinfo(info);
		return NULL;
	}

	const struct sockaddr *either = info->ai_dst_addr ?: info->ai_src_addr;

	info->ai_family = either ? either->sa_family : asked->ai_family;
	return info;
}

/* Failures are getaddrinfo()'s. */
int
rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		 struct rdma_addrinfo **result)
{
	const struct rdma_addrinfo asked = hints ? *hints : (struct rdma_addrinfo){ 0 };
	const bool datagrams = asked.ai_port_space == RDMA_PS_UDP || asked.ai_qp_type == IBV_QPT_UD;
	const struct addrinfo wanted = {
		.ai_flags = (asked.ai_flags & RAI_PASSIVE ? AI_PASSIVE : 0) |
			    (asked.ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = asked.ai_family == AF_IB ? AF_UNSPEC : asked.ai_family,
		.ai_socktype = datagrams ? SOCK_DGRAM : SOCK_STREAM,
	};
	struct addrinfo *found = NULL;

	if (!node && !service && !hints)
		return minus_one_if(EINVAL);

	const int err = node || service ? getaddrinfo(node, service, &wanted, &found) : 0;

	if (err)
		return err;

	struct rdma_addrinfo *info = make_result(&asked, datagrams, found);

	if (found)
		freeaddrinfo(found);
	if (info)
		*result = info;
	return minus_one_if(info ? 0 : ENOMEM);
}

void
rdma_freeaddrinfo(struct rdma_addrinfo *info)
{
	for (struct rdma_addrinfo *next; info; info = next) {
		next = info->ai_next;
		free(info->ai_src_addr);
		free(info->ai_dst_addr);
		free(info->ai_src_canonname);
		free(info->ai_dst_canonname);
		free(info->ai_route);
		free(info->ai_connect);
		free(info);
	}
}
