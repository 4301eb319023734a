/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Gives the second end of a release's conformance program a library of its own: the one in the
 * folder $RESPONDER_LIBRARY_PATH. Link with --wrap=fork, --wrap=socketpair and -no-pie.
 *
 * The child of the first fork() executes the program again. That run gets the inherited socket from
 * socketpair() and 0 from fork(), and so goes on as the child would have. The ends name tests by
 * their addresses, which are the same at both only if the program is not position-independent.
 */
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SOCKET_VARIABLE "RESPONDER_SOCKET"

int __real_socketpair(int domain, int type, int protocol, int sockets[2]);
int __wrap_socketpair(int domain, int type, int protocol, int sockets[2]);
pid_t __real_fork(void);
pid_t __wrap_fork(void);

static char **arguments;
static int responder_socket = -1;
static bool has_split; /* later calls are the tests' own */

__attribute__((constructor)) static void
keep_arguments(int argc, char **argv)
{
	(void)argc;
	arguments = argv;
}

int
__wrap_socketpair(int domain, int type, int protocol, int sockets[2])
{
	const char *inherited = getenv(SOCKET_VARIABLE);

	if (inherited && !has_split) {
		sockets[0] = -1;
		sockets[1] = strtol(inherited, NULL, 10);
		return 0;
	}
	if (__real_socketpair(domain, type, protocol, sockets) != 0)
		return -1;
	responder_socket = sockets[1];
	return 0;
}

pid_t
__wrap_fork(void)
{
	const char *folder = getenv("RESPONDER_LIBRARY_PATH");
	char number[16];
	pid_t child;

	if (has_split)
		return __real_fork();
	has_split = true;
	if (getenv(SOCKET_VARIABLE))
		return 0;
	if (!folder)
		errx(2, "set RESPONDER_LIBRARY_PATH to the folder of the second end's library");
	child = __real_fork();
	if (child != 0)
		return child;
	snprintf(number, sizeof(number), "%d", responder_socket);
	if (fcntl(responder_socket, F_SETFD, 0) == 0 && setenv(SOCKET_VARIABLE, number, 1) == 0 &&
	    setenv("LD_LIBRARY_PATH", folder, 1) == 0)
		execv("/proc/self/exe", arguments);
	err(1, "cannot start the responder");
}
