/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * "localhost" between processes.
 *
 * With a card, all the processes of a host share one address and one set of ports.
 * Here each has a loopback address of its own, and 127.0.0.1 goes to whichever came
 * first. So a listener claims its port for the host with an abstract UNIX socket,
 * which tells callers its real address and vanishes with the process.
 */
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#include "compat/cm/id.h"

#define ANSWER_SECONDS 5

/* Keeps a claim's descriptor from being closed and reused while it is answered. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, id) claims;
static struct plv_gid own_address;

static void
answer(struct service *service)
{
	struct epoll_event ready;

	GUARD_MUTEX(&lock);
	if (epoll_wait(service->fd, &ready, 1, 0) == 1) {
		int caller = accept4(ready.data.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (caller >= 0) {
			send(caller, &own_address, sizeof(own_address), MSG_NOSIGNAL);
			close(caller);
		}
	}
}

static struct service callers = { .fd = -1, .serve = answer };

/* A child that kept the sockets would hold the ports after its parent had gone. */
static void
drop_parents_claims(void)
{
	struct id *id;

	LIST_FOREACH(id, &claims, claim_link)
		close(id->claim_fd);
	LIST_INIT(&claims);
	if (callers.fd >= 0)
		close(callers.fd);
	callers.fd = -1;
	pthread_mutex_init(&lock, NULL);
}

RUN_IN_FORKED_CHILD(drop_parents_claims)

static socklen_t
name_of(const struct adapter *adapter, uint32_t space, uint16_t port, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "pollverbs/cm/%s/%x/%u",
			adapter->info.driver, space, port);
}

static int
watch(struct adapter *adapter, int fd)
{
	struct epoll_event readable = { .events = EPOLLIN, .data.fd = fd };

	if (callers.fd < 0) {
		callers.fd = epoll_create1(EPOLL_CLOEXEC);
		if (callers.fd < 0)
			return errno;
		own_address = adapter->address;
		adapter_serve(adapter, SERVICE_LOCALHOST, &callers);
	}
	return epoll_ctl(callers.fd, EPOLL_CTL_ADD, fd, &readable) < 0 ? errno : 0;
}

int
localhost_claim(struct id *id, uint16_t port)
{
	struct sockaddr_un name;
	const socklen_t size = name_of(id->manager->adapter, id->rdma.ps, port, &name);

	GUARD_MUTEX(&lock);

	const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const bool listens = fd >= 0 && bind(fd, &name, size) == 0 && listen(fd, SOMAXCONN) == 0;
	const int err = listens ? watch(id->manager->adapter, fd) : errno;

	if (err) {
		close(fd);
		return refuse(err, "cannot listen on port %u of localhost: %s", port,
			      strerror(err));
	}
	id->has_claim = true;
	id->claim_fd = fd;
	LIST_INSERT_HEAD(&claims, id, claim_link);
	return 0;
}

void
localhost_release(struct id *id)
{
	if (!id->has_claim)
		return;
	GUARD_MUTEX(&lock);
	epoll_ctl(callers.fd, EPOLL_CTL_DEL, id->claim_fd, NULL);
	close(id->claim_fd);
	LIST_REMOVE(id, claim_link);
	id->has_claim = false;
}

bool
localhost_find(const struct adapter *adapter, uint32_t space, uint16_t port, struct plv_gid *ip)
{
	const struct timeval timeout = { .tv_sec = ANSWER_SECONDS };
	struct sockaddr_un name;
	const socklen_t size = name_of(adapter, space, port, &name);
	const int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct plv_gid said;

	if (fd < 0)
		return false;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));

	/* Anyone can bind the name, so its answer must not lead off the host. */
	const bool found =
		connect(fd, &name, size) == 0 &&
		TEMP_FAILURE_RETRY(recv(fd, &said, sizeof(said), MSG_WAITALL)) == sizeof(said) &&
		plv_gid_is_loopback(&said);

	if (found)
		*ip = said;
	close(fd);
	return found;
}
