/* SPDX-License-Identifier: BSD-3-Clause */
/* The kernel's counters for the port. They count the traffic of every process. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "card.h"

#define MOST_COUNTERS 120

static const char *const folders[] = { "counters", "hw_counters" };

static void
folder_path(const struct verbs_device *dev, const char *folder, const char *name,
	    char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/ports/%u/%s/%s", dev->context->device->ibdev_path, dev->port,
		 folder, name);
}

/* A counter that the card lacks reads as "N/A". */
static bool
read_counter(const struct verbs_device *dev, const char *name, uint64_t *value)
{
	char path[PATH_MAX], text[32] = "";
	int fd = -1;

	for (size_t i = 0; i < RTE_DIM(folders) && fd < 0; i++) {
		folder_path(dev, folders[i], name, path);
		fd = open(path, O_RDONLY | O_CLOEXEC);
	}

	const bool is_number =
		fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && text[0] >= '0' && text[0] <= '9';

	close(fd);
	if (is_number)
		*value = strtoull(text, NULL, 10);
	return is_number;
}

int
verbs_counters_start(struct verbs_device *dev)
{
	dev->first_counts = calloc(MOST_COUNTERS, sizeof(*dev->first_counts));
	if (!dev->first_counts)
		return plv_fail(ENOMEM, "out of memory");
	for (size_t i = 0; i < RTE_DIM(folders); i++) {
		char path[PATH_MAX];

		folder_path(dev, folders[i], "", path);

		DIR *folder = opendir(path);

		for (const struct dirent *file;
		     folder && dev->counter_count < MOST_COUNTERS && (file = readdir(folder));) {
			struct plv_counter *counter = &dev->first_counts[dev->counter_count];

			snprintf(counter->name, sizeof(counter->name), "%.55s", file->d_name);
			/* That one is a setting. */
			dev->counter_count += strcmp(counter->name, "lifespan") != 0 &&
					      read_counter(dev, counter->name, &counter->value);
		}
		if (folder)
			closedir(folder);
	}
	return 0;
}

int
verbs_counters(struct plv_device *base, struct plv_counters *counters)
{
	const struct verbs_device *dev = VERBS_OF(device, base);

	cx_add_counters(&dev->route, counters);
	for (unsigned int i = 0; i < dev->counter_count; i++) {
		const struct plv_counter *first = &dev->first_counts[i];
		uint64_t value = first->value;

		if (counters->capacity)
			read_counter(dev, first->name, &value);
		/* An administrator may have cleared it. */
		plv_counters_add(counters, first->name,
				 value < first->value ? value : value - first->value);
	}
	return 0;
}
