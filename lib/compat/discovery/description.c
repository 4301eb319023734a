/* SPDX-License-Identifier: BSD-3-Clause */
/* What sysfs and the list of interfaces say of the device: whatever its verbs do. */
#include "compat/discovery/discovery.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct description latest;
static bool has_asked;

static void
ask(struct ibv_context *context, struct description *found)
{
	memset(found, 0, sizeof(*found));
	found->is_known = !ibv_query_device(context, &found->device) &&
			  !query_port(context, PORT_NUMBER, &found->port, sizeof(found->port)) &&
			  !ibv_query_pkey(context, PORT_NUMBER, 0, &found->pkey);
	for (int i = 0; i < PLV_MAX_GIDS; i++) {
		union ibv_gid gid = { 0 };

		ibv_query_gid(context, PORT_NUMBER, i, &gid);
		memcpy(&found->gids[i], &gid, sizeof(gid));
		if (!plv_gid_is_any(&found->gids[i]))
			interface_of(&found->gids[i], found->interfaces[i]);
	}
}

/* A shell that only looks must not take a card or a DPDK port from the program that it starts. */
void
describe_device(struct description *description)
{
	GUARD_MUTEX(&lock);
	if (adapter_is_running() || (!has_asked && adapter_is_light())) {
		struct ibv_context *context = open_the_device();

		if (context) {
			ask(context, &latest);
			ibv_close_device(context);
		}
		has_asked = true;
	}
	memcpy(description, &latest, sizeof(latest));
}

/* The child may get another address. */
static void
forget_parents_device(void)
{
	pthread_mutex_init(&lock, NULL);
	has_asked = false;
}

RUN_IN_FORKED_CHILD(forget_parents_device)
