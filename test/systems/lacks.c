/* SPDX-License-Identifier: BSD-3-Clause */
/* Print a line for each thing that this system lacks: the probe's name, and the reason. */
#include <stdio.h>

#include "support/lacks.h"

#define PROBE(name) report(#name, lacks_##name())

static void
report(const char *name, const char *reason)
{
	if (reason)
		printf("%s %s\n", name, reason);
}

int
main(void)
{
	PROBE(process_vm);
	PROBE(robust_futexes);
	PROBE(madvise);
	PROBE(steering);
	PROBE(shared_addresses);
	PROBE(udp_groups);
	PROBE(packet_rings);
	PROBE(a_real_processor);
	return 0;
}
