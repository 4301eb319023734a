/* SPDX-License-Identifier: BSD-3-Clause */
/* Makes the mistake that its argument names, for a sanitizer to report. */
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static char *volatile block;
static volatile int number = INT_MAX;

static void *
store(void *argument)
{
	number = 0;
	return argument;
}

int
main(int argc, char **argv)
{
	const char *mistake = argc > 1 ? argv[1] : "";
	pthread_t thread;

	/* Many, as a register may still point to one. */
	for (int i = 0; i < 100; i++) {
		block = malloc(number & 1);
		if (strcmp(mistake, "leak") != 0)
			free(block);
	}
	if (strcmp(mistake, "use-after-free") == 0)
		*block = 0; /* NOLINT(clang-analyzer-unix.Malloc) */
	if (strcmp(mistake, "overflow") == 0)
		number++;
	if (strcmp(mistake, "race") == 0 && !pthread_create(&thread, NULL, store, NULL)) {
		for (int seen = 1; seen;)
			seen = number;
		pthread_join(thread, NULL);
	}
	return 0;
}
