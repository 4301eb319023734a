/* SPDX-License-Identifier: BSD-3-Clause */
/* Run one shape, and print the outcome as JSON. */
#include <stdio.h>

#include "shapes.h"

static struct shape shape;

#define KEY(name, least, most)                                                                     \
	{                                                                                          \
#name, &shape.name, least, most                                                    \
	}
static const struct key {
	const char *name;
	uint32_t *value;
	uint32_t least, most;
} keys[] = {
	KEY(mbit, 1, 400000),	    KEY(access_mbit, 1, 400000),
	KEY(rtt_us, 0, 1000000),    KEY(buffer_kib, 1, 1 << 20),
	KEY(jitter_us, 0, 1000000), KEY(loss_ppm, 0, 500000),
	KEY(mark_kib, 0, 1 << 20),  KEY(senders, 0, MAX_SENDERS),
	KEY(link_mtu, 576, 9000),   KEY(message, 1, 1 << 20),
	KEY(reads, 1, 128),	    KEY(standard, 0, 1),
	KEY(go_back_n, 0, 1),	    KEY(cubic, 0, 1),
	KEY(warm_up_ms, 0, 600000), KEY(ms, 1, 600000),
	KEY(seed, 0, UINT32_MAX),   KEY(trace_us, 0, UINT32_MAX),
	KEY(timeout, 1, 31),	    KEY(reorder_us, 0, 1000000),
};

static bool
read_setting(const char *text)
{
	if (strcmp(text, "send") == 0 || strcmp(text, "read") == 0) {
		shape.opcode = *text == 's' ? PLV_WR_SEND : PLV_WR_READ;
		return true;
	}
	for (const struct key *key = keys; key < keys + RTE_DIM(keys); key++) {
		const size_t length = strlen(key->name);
		char *end;

		if (strncmp(text, key->name, length) != 0 || text[length] != '=')
			continue;

		const unsigned long value = strtoul(text + length + 1, &end, 10);

		*key->value = value;
		return end > text + length + 1 && !*end && value >= key->least &&
		       value <= key->most;
	}
	return false;
}

static int
usage(const char *culprit)
{
	fprintf(stderr, "cannot use '%s'\nusage: shape wide|incast [send|read] [KEY=NUMBER]...\n",
		culprit);
	for (const struct key *key = keys; key < keys + RTE_DIM(keys); key++)
		fprintf(stderr, "  %-12s %u to %u\n", key->name, key->least, key->most);
	return 2;
}

int
main(int argc, char **argv)
{
	const char *name = argc > 1 ? argv[1] : "";

	if (strcmp(name, "wide") != 0 && strcmp(name, "incast") != 0)
		return usage(name);
	shape = *name == 'w' ? wide_area : incast;
	for (int i = 2; i < argc; i++)
		if (!read_setting(argv[i]))
			return usage(argv[i]);

	const struct outcome outcome = shape_run(&shape);

	printf("{\"link_share\": %.3f, \"cubic_share\": %.3f, \"fairness\": %.3f, "
	       "\"overflows\": %.4f, \"queue_us\": %.0f, \"resent\": %.4f}\n",
	       outcome.link_share, outcome.cubic_share, outcome.fairness, outcome.overflows,
	       outcome.queue_us, outcome.resent);
	return 0;
}
