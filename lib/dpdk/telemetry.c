/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * DPDK's exit handler removes its telemetry sockets, in a child of fork() too, and cannot be
 * withdrawn. So before its first fork a process gives each a second name, from which a child
 * restores it.
 */
#include "dpdk/telemetry.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_eal.h>

#include "base/fork.h"
#include "base/util.h"
#include "dpdk/descriptors.h"
#include "dpdk/eal.h"

#define PATH_SIZE sizeof(((struct sockaddr_un *)NULL)->sun_path)
#define CURRENT_NAME "dpdk_telemetry.v2" /* with a suffix, where processes share a folder */
#define LEGACY_NAME "telemetry"

static struct {
	char path[PATH_SIZE];
	char spare[PATH_SIZE + sizeof("..spare")];
} sockets[2];
static _Atomic size_t socket_count;
static pid_t owner;

static void
keep_if_telemetrys(int fd, void *context __rte_unused)
{
	const char *folder = rte_eal_get_runtime_dir();
	const size_t length = strlen(folder), count = plv_load(&socket_count);
	struct sockaddr_un address = { 0 };
	int listens = 0;

	if (count == RTE_DIM(sockets) || length + 1 >= PATH_SIZE ||
	    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(int) }) < 0 ||
	    !listens || getsockname(fd, &address, &(socklen_t){ sizeof(address) - 1 }) < 0 ||
	    address.sun_family != AF_UNIX || strncmp(address.sun_path, folder, length) != 0 ||
	    address.sun_path[length] != '/')
		return;

	const char *name = address.sun_path + length + 1;

	if (strncmp(name, CURRENT_NAME, strlen(CURRENT_NAME)) != 0 &&
	    strcmp(name, LEGACY_NAME) != 0)
		return;
	/* Nobody would answer in a child that outlives us, and other EALs would wait for it to. */
	plv_withhold_foreign(fd);
	memcpy(sockets[count].path, address.sun_path, PATH_SIZE);
	/* Hidden, or DPDK's client would list it. A process that was killed may have left one. */
	snprintf(sockets[count].spare, sizeof(sockets[count].spare), "%s/.%s.spare", folder, name);
	unlink(sockets[count].spare);
	if (link(sockets[count].path, sockets[count].spare) == 0)
		plv_store_release(&socket_count, count + 1);
}

/* This runs before DPDK's handler. If the parent has ended, another process may have the name. */
static void
follow_successors(int status __rte_unused, void *argument __rte_unused)
{
	struct stat named, spare;

	for (size_t i = 0; getpid() != owner && i < plv_load_acquire(&socket_count); i++) {
		if (stat(sockets[i].path, &named) < 0 ||
		    (stat(sockets[i].spare, &spare) == 0 && spare.st_ino == named.st_ino))
			continue;
		unlink(sockets[i].spare);
		(void)!link(sockets[i].path, sockets[i].spare);
	}
}

static void
keep_sockets(void)
{
	owner = getpid();
	plv_each_descriptor(keep_if_telemetrys, NULL);
	on_exit(follow_successors, NULL);
}

static void
before_fork(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (plv_eal_is_running())
		pthread_once(&once, keep_sockets);
}

static void
restore_sockets(int status __rte_unused, void *argument __rte_unused)
{
	for (size_t i = 0; i < plv_load_acquire(&socket_count); i++)
		(void)!link(sockets[i].spare, sockets[i].path);
}

/* DPDK's handler has run by now, unless EAL started before main(): then it is yet to come. */
static __attribute__((destructor)) void
at_exit(void)
{
	const size_t count = plv_load_acquire(&socket_count);

	if (count && getpid() != owner) {
		restore_sockets(0, NULL);
		on_exit(restore_sockets, NULL);
		return;
	}
	for (size_t i = 0; i < count; i++)
		unlink(sockets[i].spare);
}

void
plv_telemetry_outlive_children(void)
{
	pthread_atfork(before_fork, NULL, NULL);
}
