/* SPDX-License-Identifier: BSD-3-Clause */
/* Steps that change the process. */
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "actor.h"

#define DESCRIPTOR_LIMIT 128
#define CHILD_SECONDS 120

static struct rlimit usual_limit;

/* The test cannot kill a child of ours, so one that hangs must end by itself. */
static void
start_afresh(void)
{
	alarm(CHILD_SECONDS);
	forget_objects();
}

/* The child takes the next steps. The parent keeps its objects, and ends as the child does. */
static void
step_fork(void)
{
	const pid_t child = fork();
	int status;

	require(child >= 0);
	if (child) {
		require(waitpid(child, &status, 0) == child);
		exit(status != 0);
	}
	start_afresh();
}

static void
step_daemon(void)
{
	require(daemon(1, 1) == 0);
	start_afresh();
}

static void
step_closefrom(void)
{
	closefrom(STDERR_FILENO + 1);
}

/* LeakSanitizer opens files at the end. */
static void
restore_limit(void)
{
	setrlimit(RLIMIT_NOFILE, &usual_limit);
}

/* The answer is how many descriptors were free. */
static void
step_use_up_descriptors(void)
{
	int taken = 0;

	if (!usual_limit.rlim_max)
		require(getrlimit(RLIMIT_NOFILE, &usual_limit) == 0 && atexit(restore_limit) == 0);
	require(!setrlimit(RLIMIT_NOFILE,
			   &(struct rlimit){ DESCRIPTOR_LIMIT, usual_limit.rlim_max }));
	while (dup(STDIN_FILENO) >= 0)
		taken++;
	require(errno == EMFILE);
	say("%d", taken);
}

static void
step_exit(void)
{
	exit(0);
}

uint16_t cm_port = 7471;

static void
step_port(void)
{
	cm_port = number();
}

const struct step process_steps[] = {
	{ "port", step_port },
	{ "fork", step_fork },
	{ "daemon", step_daemon },
	{ "closefrom", step_closefrom },
	{ "use_up_descriptors", step_use_up_descriptors },
	{ "exit", step_exit },
	{ 0 },
};
