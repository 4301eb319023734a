/* SPDX-License-Identifier: BSD-3-Clause */
/* Calls that are newer than the oldest headers that this builds with, so it declares them itself.
 */
#include <netdb.h>
#include <stdatomic.h>

#include "compat/cm/id.h"

#define EVENT_ADDRINFO_RESOLVED 16
#define EVENT_USER 18
#define ASK_SUBNET_ADMINISTRATOR 0x10 /* RAI_SA */

int resolve_addrinfo(struct rdma_cm_id *rdma, const char *node, const char *service,
		     const struct rdma_addrinfo *hints) __asm__("rdma_resolve_addrinfo");
int query_addrinfo(struct rdma_cm_id *rdma,
		   struct rdma_addrinfo **info) __asm__("rdma_query_addrinfo");
int write_cm_event(struct rdma_cm_id *rdma, enum rdma_cm_event_type type, int status,
		   uint64_t argument) __asm__("rdma_write_cm_event");

/* As in librdmacm, the name is looked up before this returns. */
int
resolve_addrinfo(struct rdma_cm_id *rdma, const char *node, const char *service,
		 const struct rdma_addrinfo *hints)
{
	struct rdma_addrinfo *found, *none = NULL;

	if (!rdma)
		return minus_one_if(EINVAL);
	if (hints && hints->ai_flags & ASK_SUBNET_ADMINISTRATOR)
		return minus_one_if(refuse(EOPNOTSUPP, "RoCE has no subnet administrator to ask"));

	const int err = rdma_getaddrinfo(node, service, hints, &found);

	if (err == -1 || err == EAI_SYSTEM)
		return -1;
	if (err)
		return minus_one_if(refuse(ENODATA, "cannot resolve it: %s", gai_strerror(err)));
	if (!atomic_compare_exchange_strong(&id_of(rdma)->resolved, &none, found)) {
		rdma_freeaddrinfo(found);
		return minus_one_if(refuse(EBUSY, "the last result has not been queried"));
	}
	return minus_one_if(post_local_event(id_of(rdma), EVENT_ADDRINFO_RESOLVED));
}

int
query_addrinfo(struct rdma_cm_id *rdma, struct rdma_addrinfo **info)
{
	if (!rdma || !info)
		return minus_one_if(EINVAL);

	struct rdma_addrinfo *found = atomic_exchange(&id_of(rdma)->resolved, NULL);

	if (!found)
		return minus_one_if(refuse(ENOENT, "the id has resolved nothing"));
	*info = found;
	return 0;
}

int
write_cm_event(struct rdma_cm_id *rdma, enum rdma_cm_event_type type, int status, uint64_t argument)
{
	struct rdma_cm_event event = { .id = rdma, .event = type, .status = status };

	if (!rdma || (int)type != EVENT_USER)
		return minus_one_if(refuse(EINVAL, "a program can write only RDMA_CM_EVENT_USER"));
	memcpy(&event.param, &argument, sizeof(argument));
	return minus_one_if(post_programs_event(&event));
}
