/* SPDX-License-Identifier: BSD-3-Clause */
/* Which paths lead into the tree. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "compat/discovery/discovery.h"

bool
may_be_ours(const char *path)
{
	return path && strstr(path, "infiniband") && !adapter_is_opening;
}

/* Store where a path starts, with no slash at the end. */
static bool
find_start(int folder, const char *path, char start[PATH_ROOM])
{
	char link[sizeof("/proc/self/fd/-2147483648")];
	ssize_t length = 0;

	if (*path != '/' && folder == AT_FDCWD) {
		length = getcwd(start, PATH_ROOM) ? (ssize_t)strlen(start) : -1;
	} else if (*path != '/') {
		snprintf(link, sizeof(link), "/proc/self/fd/%d", folder);
		length = readlink(link, start, PATH_ROOM);
	}
	if (length < 0 || length == PATH_ROOM)
		return false;
	start[length == 1 ? 0 : length] = '\0';
	return true;
}

static bool
leads_up(const char *path)
{
	path += strspn(path, "/");
	return strcspn(path, "/") == 2 && strncmp(path, "..", 2) == 0;
}

/* Follow `path` from `place` to a top folder, and return what is left of it; or NULL. */
static const char *
walk_to_top(char place[PATH_ROOM], const char *path)
{
	while (!sysfs_is_top(place)) {
		const size_t used = strlen(place);

		path += strspn(path, "/");

		const size_t length = strcspn(path, "/");

		if (!length || used + 1 + length >= PATH_ROOM)
			return NULL;
		if (leads_up(path))
			*(strrchr(place, '/') ?: place) = '\0';
		else if (length != 1 || *path != '.')
			snprintf(place + used, PATH_ROOM - used, "/%.*s", (int)length, path);
		path += length;
	}
	return path;
}

static bool
append(char path[PATH_ROOM], const char *more)
{
	const size_t used = strlen(path);

	return (size_t)snprintf(path + used, PATH_ROOM - used, "%s", more) < PATH_ROOM - used;
}

__attribute__((noinline)) static const char *
translate(int folder, const char *path, char room[PATH_ROOM])
{
	char plain[PATH_ROOM];
	const char *rest = find_start(folder, path, plain) ? walk_to_top(plain, path) : NULL;

	if (!rest || !append(plain, rest))
		return path;
	if (sysfs_is_node(plain)) {
		memcpy(room, plain, PATH_ROOM);
		return STAND_IN_NODE;
	}
	return !tree_provide(room) && append(room, plain) ? room : path;
}

const char *
redirect(int folder, const char *path, char room[PATH_ROOM])
{
	if (!may_be_ours(path))
		return path;

	const int saved = errno;

	path = translate(folder, path, room);
	errno = saved;
	return path;
}
