/* SPDX-License-Identifier: BSD-3-Clause */
/* Which processes have which devices. */
#include <ctype.h>
#include <stdio.h>

#include "process.h"

typedef bool match_fn(const struct plv_table_header *device, const char *text);

static bool
has_kind(const struct plv_table_header *device, const char *string)
{
	const size_t length = strcspn(string, ",[");

	return strcspn(device->name, ",") == length && strncmp(device->name, string, length) == 0;
}

/* The list has a line for each way to open eth. */
static bool
is_listed_as(const struct plv_table_header *device, const char *kind)
{
	return has_kind(device, kind) &&
	       (!has_kind(device, "eth") ||
		!strstr(device->name, "iface=") == !strstr(kind, "iface="));
}

static bool
has_name(const struct plv_table_header *device, const char *name)
{
	return strcmp(device->name, name) == 0;
}

static bool
is_pci_function(const struct plv_table_header *device)
{
	return memchr(device->name, ':', strcspn(device->name, ","));
}

enum reach {
	WHOLE_HOST,
	OUR_NETWORK, /* and PCI functions, which are in none */
};

static json_t *
holders(const struct processes *all, enum reach reach, match_fn *matches, const char *text)
{
	json_t *list = json_array();

	for (size_t p = 0; p < all->count; p++)
		for (size_t d = 0; d < all->list[p].device_count; d++) {
			const struct process *process = &all->list[p];
			const struct seen_device *device = &process->devices[d];

			if ((reach == WHOLE_HOST || process->shares_network ||
			     is_pci_function(&device->header)) &&
			    matches(&device->header, text))
				json_array_append_new(
					list,
					json_pack("{si ss ss sI}", "pid", process->pid, "command",
						  process->command, "device", device->header.name,
						  "qps", (json_int_t)device->qp_count));
		}
	return list;
}

json_t *
holders_of_kind(const struct processes *all, const char *kind)
{
	return holders(all, WHOLE_HOST, is_listed_as, kind);
}

json_t *
holders_of_name(const struct processes *all, const char *name)
{
	return holders(all, OUR_NETWORK, has_name, name);
}

void
print_holders(const struct processes *all)
{
	if (!all->count)
		return;
	printf("\n%7s %-15s %6s %s\n", "PID", "COMMAND", "QPS", "DEVICE");
	for (size_t p = 0; p < all->count; p++)
		for (size_t d = 0; d < all->list[p].device_count; d++)
			printf("%7d %-15s %6zu %s\n", all->list[p].pid, all->list[p].command,
			       all->list[p].devices[d].qp_count,
			       all->list[p].devices[d].header.name);
	puts("\nplv-info --pid PID shows the QPs of one of these.");
}

/* Whether `text` has these bytes, and not as part of a longer address or name. */
static bool
has_word(const char *text, const char *word, size_t length)
{
	for (const char *at = text; length && (at = memmem(at, strlen(at), word, length)); at++) {
		const char *end = at + length;

		if ((at == text || strchr(" =,", at[-1])) &&
		    !isalnum((unsigned char)end[*end == ':' || *end == '.']))
			return true;
	}
	return false;
}

/* Whether the text names the device's address, interface or PCI function. */
static bool
is_named_in(const struct plv_table_header *device, const char *text)
{
	const char *interface = strstr(device->name, "iface=");
	const size_t kind_length = strcspn(device->name, ",");
	char address[PLV_GID_TEXT_SIZE];

	plv_gid_format(&device->address, address);
	return has_word(text, address, strlen(address)) ||
	       (interface && has_word(text, interface, strcspn(interface, ","))) ||
	       (is_pci_function(device) && has_word(text, device->name, kind_length));
}

/* Kinds can have one address without a clash, so the same kind is the likeliest. */
static bool
is_same_kind_named_in(const struct plv_table_header *device, const char *text)
{
	return has_kind(device, text) && is_named_in(device, text);
}

void
blame_holder(const char *device_string)
{
	char reason[512], text[1024];
	struct processes all;

	snprintf(reason, sizeof(reason), "%s", app_error());
	snprintf(text, sizeof(text), "%.500s, %s", device_string, reason);
	processes_read(&all);

	json_t *found = holders(&all, OUR_NETWORK, is_same_kind_named_in, text),
	       *others = holders(&all, OUR_NETWORK, is_named_in, text);
	const json_t *holder = json_array_get(found, 0) ?: json_array_get(others, 0);
	const json_int_t pid = json_integer_value(json_object_get(holder, "pid"));

	if (holder)
		app_set_error("cannot open the device: process %lld (%s) has %s: plv-info --pid "
			      "%lld shows it",
			      pid, json_string_value(json_object_get(holder, "command")),
			      json_string_value(json_object_get(holder, "device")), pid);
	else
		app_set_error("%s", reason);
	json_decref(found);
	json_decref(others);
	processes_free(&all);
}
