/* SPDX-License-Identifier: BSD-3-Clause */
/* The settings, and how a client passes them to its server. */
#include "base/util.h"
#include "shell.h"

static const struct number {
	const char *name;
	size_t offset; /* of a uint32_t in struct options */
} numbers[] = {
	{ "burst", offsetof(struct options, post_list) },
	{ "size", offsetof(struct options, size) },
	{ "qps", offsetof(struct options, qps) },
	{ "depth", offsetof(struct options, tx_depth) },
	{ "mtu", offsetof(struct options, mtu) },
};

int
settings_set(struct options *o, const char *name, const char *text)
{
	const struct number *number = numbers;

	while (strcmp(number->name, name) != 0)
		number++;
	if (options_set(o, (char *)o + number->offset, name, text) < 0)
		return -1;
	return o->mtu & (o->mtu - 1) ? app_fail("mtu is 256, 512, 1024, 2048 or 4096") : 0;
}

/* Settings that a mode has no use for are kept for the next mode, not refused. */
int
settings_resolve(const struct options *settings, struct options *run)
{
	*run = *settings;
	if (run->op == OP_ATOMIC)
		run->size = 0;
	if (run->op != OP_SEND)
		run->srq = false;
	if (run->latency) {
		run->qps = run->post_list = 1;
		run->bidirectional = false;
	} else {
		run->interval = run->gap = 0;
	}
	if (run->post_list > run->tx_depth)
		return app_fail("a burst of %u does not fit a depth of %u", run->post_list,
				run->tx_depth);
	return options_finish(run);
}

/* As text, so that the server reads them as if they had been typed there. */
json_t *
settings_export(const struct options *o)
{
	json_t *values = json_pack("{ss}", "fwd", o->test);

	for (const struct number *n = numbers; n < numbers + RTE_DIM(numbers); n++) {
		uint32_t value = *(const uint32_t *)((const char *)o + n->offset);

		if (value)
			json_object_set_new(values, n->name, json_sprintf("%u", value));
	}
	return values;
}

/* Errors quote the text, so it must be fit for a terminal. */
static const char *
imported_word(const json_t *value)
{
	const char *text = json_string_value(value);

	return text && !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789_")] ? text : "?";
}

int
settings_import(struct options *o, const json_t *values)
{
	o->mtu = 0;
	for (const struct number *n = numbers; n < numbers + RTE_DIM(numbers); n++) {
		const json_t *value = json_object_get(values, n->name);

		if (value && settings_set(o, n->name, imported_word(value)) < 0)
			return -1;
	}
	return options_set_test(o, imported_word(json_object_get(values, "fwd")));
}
