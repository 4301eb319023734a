/* SPDX-License-Identifier: BSD-3-Clause */
#include "compat/cm/localhost.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/un.h>
#include <unistd.h>

#define ANSWER_SECONDS 5

struct claim {
	int fd;
	LIST_ENTRY(claim) link;
};

/* Keeps a claim's descriptor from being closed and reused while it is answered. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, claim) claims;
static struct plv_gid own_address;

static void
answer(struct service *service)
{
	struct epoll_event ready;

	LOCKED(&lock);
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
	struct claim *claim;

	LIST_FOREACH(claim, &claims, link)
		close(claim->fd);
	LIST_INIT(&claims);
	if (callers.fd >= 0)
		close(callers.fd);
	callers.fd = -1;
	pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void
watch_forks(void)
{
	pthread_atfork(NULL, NULL, drop_parents_claims);
}

static socklen_t
name_of(const struct adapter *adapter, uint32_t space, uint16_t port, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "pollverbs/cm/%s/%x/%u",
			adapter->info.driver, space, port);
}

static int
watch(struct adapter *adapter, struct claim *claim)
{
	struct epoll_event readable = { .events = EPOLLIN, .data.fd = claim->fd };

	if (callers.fd < 0) {
		callers.fd = epoll_create1(EPOLL_CLOEXEC);
		if (callers.fd < 0)
			return errno;
		own_address = adapter->address;
		adapter_serve(adapter, SERVICE_LOCALHOST, &callers);
	}
	if (epoll_ctl(callers.fd, EPOLL_CTL_ADD, claim->fd, &readable) < 0)
		return errno;
	LIST_INSERT_HEAD(&claims, claim, link);
	return 0;
}

int
localhost_claim(struct adapter *adapter, uint32_t space, uint16_t port, struct claim **made)
{
	struct sockaddr_un name;
	const socklen_t size = name_of(adapter, space, port, &name);
	struct claim *claim = malloc(sizeof(*claim));

	if (!claim)
		return ENOMEM;
	pthread_mutex_lock(&lock);
	claim->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	int err = claim->fd < 0 || bind(claim->fd, &name, size) < 0 ||
				  listen(claim->fd, SOMAXCONN) < 0
			  ? errno
			  : watch(adapter, claim);

	pthread_mutex_unlock(&lock);
	if (!err) {
		*made = claim;
		return 0;
	}
	close(claim->fd);
	free(claim);
	return refuse(err, "cannot listen on port %u of localhost: %s", port, strerror(err));
}

void
localhost_release(struct claim *claim)
{
	if (!claim)
		return;
	pthread_mutex_lock(&lock);
	epoll_ctl(callers.fd, EPOLL_CTL_DEL, claim->fd, NULL);
	close(claim->fd);
	LIST_REMOVE(claim, link);
	pthread_mutex_unlock(&lock);
	free(claim);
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
