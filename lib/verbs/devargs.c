/* SPDX-License-Identifier: BSD-3-Clause */
#include "verbs/devargs.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/gid.h"

#define MAX_TEXT 1024
#define SPACES " \t\r\n"

static char *
trim(char *text)
{
	text += strspn(text, SPACES);
	for (size_t n = strlen(text); n && strchr(SPACES, text[n - 1]); n--)
		text[n - 1] = '\0';
	return text;
}

static char *
lower(char *text)
{
	for (char *c = text; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	return text;
}

static int
add_pair(struct plv_devargs *args, const char *key, const char *value)
{
	if (plv_devargs_get(args, key))
		return plv_fail(EINVAL, "the device string gives \"%s\" twice", key);
	if (args->count == RTE_DIM(args->pairs))
		return plv_fail(EINVAL, "the device string has more than %u keys", args->count);
	args->pairs[args->count].key = key;
	args->pairs[args->count++].value = value;
	return 0;
}

/* Not rte_kvargs: it misreads a value, such as a file's name, that has a [ or an = in it. */
static int
split(char *rest, struct plv_devargs *args)
{
	while (rest) {
		char *part = rest;
		size_t key_length = strcspn(part, ",=");
		bool has_value = part[key_length] == '=';

		rest = part[key_length] ? part + key_length + 1 : NULL;
		part[key_length] = '\0';

		const char *key = lower(trim(part));

		if (!has_value && !*key)
			continue;
		/* A DPDK port has options of its own. A card's port is a number. */
		if (has_value && strcmp(key, "port") == 0 && strcmp(args->kind, "verbs") != 0) {
			args->port = trim(rest);
			return *args->port ? 0
					   : plv_fail(EINVAL,
						      "\"port\" in the device string has no value");
		}

		const char *value = has_value ? trim(strsep(&rest, ",")) : "";

		if (!*key || !*value)
			return plv_fail(
				EINVAL,
				"\"%s%s\" in the device string is not of the form key=value", key,
				value);
		if (add_pair(args, key, value) < 0)
			return -EINVAL;
	}
	return 0;
}

int
plv_devargs_parse(const char *text, struct plv_devargs *args)
{
	*args = (struct plv_devargs){ 0 };
	if (strlen(text) > MAX_TEXT)
		return plv_fail(EINVAL, "the device string is longer than %d characters", MAX_TEXT);

	char *rest = strdup(text + strspn(text, SPACES));

	if (!rest)
		return plv_fail(ENOMEM, "out of memory");
	args->kind = lower(trim(strsep(&rest, ",")));

	int err = split(rest, args);

	if (err)
		plv_devargs_free(args);
	return err;
}

void
plv_devargs_free(struct plv_devargs *args)
{
	free(args->kind);
	*args = (struct plv_devargs){ 0 };
}

/* The index of `word`, or -1 with all the names joined in `list`. */
static int
find_name(const char *word, const char *const *names, char *list, size_t size)
{
	*list = '\0';
	for (int i = 0; names[i]; i++) {
		if (strcasecmp(word, names[i]) == 0)
			return i;
		snprintf(list + strlen(list), size - strlen(list), "%s%s", i ? ", " : "", names[i]);
	}
	return -1;
}

int
plv_devargs_check(const struct plv_devargs *args, const char *const *known)
{
	char list[384];

	for (unsigned int i = 0; i < args->count + !!args->port; i++) {
		const char *key = i < args->count ? args->pairs[i].key : "port";

		if (find_name(key, known, list, sizeof(list)) < 0)
			return plv_fail(EINVAL, "device %s has no key \"%s\"; its keys are: %s",
					args->kind, key, list);
	}
	return 0;
}

const char *
plv_devargs_get(const struct plv_devargs *args, const char *key)
{
	for (unsigned int i = 0; i < args->count; i++)
		if (strcmp(args->pairs[i].key, key) == 0)
			return args->pairs[i].value;
	return NULL;
}

int
plv_devargs_gid(const struct plv_devargs *args, const char *key, struct plv_gid *gid)
{
	const char *text = plv_devargs_get(args, key);

	if (text && plv_gid_parse(text, gid) < 0)
		return plv_fail(EINVAL, "%s: %s", key, plv_last_error());
	if (text && plv_gid_is_multicast(gid))
		return plv_fail(EINVAL, "%s=%s is not the address of one host", key, text);
	return text != NULL;
}

int
plv_devargs_uint(const struct plv_devargs *args, const char *key, uint64_t min, uint64_t max,
		 uint64_t *value)
{
	const char *text = plv_devargs_get(args, key);
	char *end;

	if (!text)
		return 0;
	errno = 0;

	uint64_t number = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);

	if (!isdigit((unsigned char)*text) || *end || errno || number < min || number > max)
		return plv_fail(EINVAL, "%s: \"%s\" is not a number from %" PRIu64 " to %" PRIu64,
				key, text, min, max);
	*value = number;
	return 1;
}

int
plv_devargs_choice(const struct plv_devargs *args, const char *key, const char *const *names,
		   unsigned int *index)
{
	const char *text = plv_devargs_get(args, key);
	char list[384];

	if (!text)
		return 0;

	int found = find_name(text, names, list, sizeof(list));

	if (found < 0)
		return plv_fail(EINVAL, "%s: \"%s\" is not one of: %s", key, text, list);
	*index = found;
	return 1;
}

int
plv_devargs_switch(const struct plv_devargs *args, const char *key, bool *on)
{
	static const char *const settings[] = { "off", "on", "0", "1", NULL };
	unsigned int index = *on;
	int given = plv_devargs_choice(args, key, settings, &index);

	*on = index % 2;
	return given;
}
