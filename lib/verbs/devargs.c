/* SPDX-License-Identifier: BSD-3-Clause */
#include "verbs/devargs.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include <rte_kvargs.h>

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

/* Rewrite what follows the kind as rte_kvargs expects it, and set `port` aside. */
static int
tidy(char *rest, char *pairs, size_t size, const char **port)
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
		if (has_value && strcmp(key, "port") == 0) {
			*port = trim(rest);
			return **port ? 0
				      : plv_fail(EINVAL,
						 "\"port\" in the device string has no value");
		}

		const char *value = has_value ? trim(strsep(&rest, ",")) : "";

		if (!*key || !*value)
			return plv_fail(
				EINVAL,
				"\"%s%s\" in the device string is not of the form key=value", key,
				value);
		snprintf(pairs + strlen(pairs), size - strlen(pairs), "%s=%s,", key, value);
	}
	return 0;
}

static int
refuse_repeats(const struct rte_kvargs *pairs)
{
	for (unsigned int i = 0; i < pairs->count; i++)
		if (rte_kvargs_count(pairs, pairs->pairs[i].key) > 1)
			return plv_fail(EINVAL, "the device string gives \"%s\" twice",
					pairs->pairs[i].key);
	return 0;
}

int
plv_devargs_parse(const char *text, struct plv_devargs *args)
{
	char pairs[MAX_TEXT + 2] = "";

	*args = (struct plv_devargs){ 0 };
	if (strlen(text) > MAX_TEXT)
		return plv_fail(EINVAL, "the device string is longer than %d characters", MAX_TEXT);

	char *rest = strdup(text + strspn(text, SPACES));

	if (!rest)
		return plv_fail(ENOMEM, "out of memory");
	args->kind = lower(trim(strsep(&rest, ",")));

	int err = tidy(rest, pairs, sizeof(pairs), &args->port);

	if (!err) {
		errno = 0;
		args->pairs = rte_kvargs_parse(pairs, NULL);
		err = args->pairs ? refuse_repeats(args->pairs)
		      : errno == ENOMEM
			      ? plv_fail(ENOMEM, "out of memory")
			      : plv_fail(EINVAL, "cannot read the device string \"%s\"", text);
	}
	if (err)
		plv_devargs_free(args);
	return err;
}

void
plv_devargs_free(struct plv_devargs *args)
{
	rte_kvargs_free(args->pairs);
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

	for (unsigned int i = 0; i < args->pairs->count + !!args->port; i++) {
		const char *key = i < args->pairs->count ? args->pairs->pairs[i].key : "port";

		if (find_name(key, known, list, sizeof(list)) < 0)
			return plv_fail(EINVAL, "device %s has no key \"%s\"; its keys are: %s",
					args->kind, key, list);
	}
	return 0;
}

const char *
plv_devargs_get(const struct plv_devargs *args, const char *key)
{
	return rte_kvargs_get(args->pairs, key);
}

int
plv_devargs_gid(const struct plv_devargs *args, const char *key, struct plv_gid *gid)
{
	const char *text = plv_devargs_get(args, key);

	if (text && plv_gid_parse(text, gid) < 0)
		return plv_fail(EINVAL, "%s: %s", key, plv_last_error());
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
