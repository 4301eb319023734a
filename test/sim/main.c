/* SPDX-License-Identifier: BSD-3-Clause */
/* Run a range of seeds, or replay one. */
#include <inttypes.h>

#include "sim.h"

static bool
read_number(const char *text, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(text, &end, 10);
	return *text >= '0' && *text <= '9' && !*end && !errno;
}

int
main(int argc, char **argv)
{
	uint64_t first, count = 1, hash = 0;

	verbose = argc > 1 && strcmp(argv[1], "-v") == 0;
	argc -= verbose;
	argv += verbose;
	if (argc < 2 || argc > 3 || !read_number(argv[1], &first) ||
	    (argc == 3 && (!read_number(argv[2], &count) || !count))) {
		fprintf(stderr, "usage: sim [-v] FIRST-SEED [COUNT]\n"
				"  -v  print every request, packet, completion and fault\n");
		return 2;
	}
	for (uint64_t i = 0; i < count; i++)
		hash = mix(hash, sim_run(first + i));
	totals_print();
	printf("trace hash: %016" PRIx64 "\n", hash);
	return 0;
}
