/* SPDX-License-Identifier: BSD-3-Clause */
#include "actor.h"

#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

static char *arguments;

void
give_up(const char *file, int line, const char *condition)
{
	dprintf(STDERR_FILENO, "%s:%d: not true: %s (%s; %s)\n", file, line, condition,
		strerror(errno), last_error());
	_exit(1);
}

const char *
word(void)
{
	const char *next = strsep(&arguments, " \n");

	require(next && *next);
	return next;
}

uint64_t
number(void)
{
	char *end;
	const uint64_t value = strtoull(word(), &end, 10);

	require(!*end);
	return value;
}

void *
address(void)
{
	return (void *)(uintptr_t)number();
}

static const struct step *
find_step(const char *name)
{
	const struct step *const tables[] = { library_steps, traffic_steps, memory_steps,
					      process_steps, NULL };

	for (const struct step *const *table = tables; *table; table++)
		for (const struct step *step = *table; step->name; step++)
			if (strcmp(step->name, name) == 0)
				return step;
	return NULL;
}

int
main(void)
{
	char line[1024];

	/* A stopped actor would not see the end of its input. */
	require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
	while ((arguments = fgets(line, sizeof(line), stdin))) {
		const struct step *step = find_step(word());

		require(step);
		step->take();
		putchar('\n');
		fflush(stdout);
	}
	return 0;
}
