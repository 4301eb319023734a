/* SPDX-License-Identifier: BSD-3-Clause */
/* libc's calls that take a path. libc calls itself directly, so each one needs its own. */

/* These would rename or wrap the functions that are defined here. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "compat/discovery/discovery.h"
#include "compat/discovery/next.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses) */

/* `parameters` has `path`, and `arguments` has HERE or AT(folder) in its place. */
#define REDIRECTED(type, name, parameters, arguments)                                              \
	type name parameters;                                                                      \
	DEFINE_NEXT(name)                                                                          \
	type name parameters                                                                       \
	{                                                                                          \
		char room[PATH_ROOM];                                                              \
                                                                                                   \
		return next_##name() arguments;                                                    \
	}
#define AT(folder) redirect(folder, path, room)
#define HERE AT(AT_FDCWD)

/* The mode is there only if the flags ask for it. */
#define OPENER(name, parameters, arguments)                                                        \
	DEFINE_NEXT(name)                                                                          \
	int name parameters                                                                        \
	{                                                                                          \
		char room[PATH_ROOM];                                                              \
		va_list rest;                                                                      \
                                                                                                   \
		va_start(rest, flags);                                                             \
		const mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;           \
		va_end(rest);                                                                      \
		return next_##name() arguments;                                                    \
	}

/* clang-format off */

/* `bits` is empty or 64. Programs that were built before glibc 2.33 call the last three. */
#define WITH_OFFSETS_OF(bits)                                                                      \
	OPENER(open##bits, (const char *path, int flags, ...), (HERE, flags, mode))                \
	OPENER(openat##bits, (int at, const char *path, int flags, ...),                           \
	       (at, AT(at), flags, mode))                                                          \
	REDIRECTED(int, __open##bits##_2, (const char *path, int flags), (HERE, flags))            \
	REDIRECTED(int, __openat##bits##_2, (int at, const char *path, int flags),                 \
		   (at, AT(at), flags))                                                            \
	REDIRECTED(FILE *, fopen##bits, (const char *path, const char *mode), (HERE, mode))        \
	REDIRECTED(FILE *, freopen##bits, (const char *path, const char *mode, FILE *file),        \
		   (HERE, mode, file))                                                             \
	REDIRECTED(int, stat##bits, (const char *path, struct stat##bits *out), (HERE, out))       \
	REDIRECTED(int, lstat##bits, (const char *path, struct stat##bits *out), (HERE, out))      \
	REDIRECTED(int, fstatat##bits,                                                             \
		   (int at, const char *path, struct stat##bits *out, int flags),                  \
		   (at, AT(at), out, flags))                                                       \
	REDIRECTED(int, statfs##bits, (const char *path, struct statfs##bits *out), (HERE, out))   \
	REDIRECTED(int, statvfs##bits, (const char *path, struct statvfs##bits *out), (HERE, out)) \
	REDIRECTED(int, scandir##bits, (const char *path, SCANNING(bits)),                         \
		   (HERE, list, filter, order))                                                    \
	REDIRECTED(int, scandirat##bits, (int at, const char *path, SCANNING(bits)),               \
		   (at, AT(at), list, filter, order))                                              \
	GLOBBER(bits)                                                                              \
	OLD_STAT(__xstat##bits, stat##bits, (HEAD, struct stat##bits *out), (path, out))           \
	OLD_STAT(__lxstat##bits, lstat##bits, (HEAD, struct stat##bits *out), (path, out))         \
	OLD_STAT(__fxstatat##bits, fstatat##bits,                                                  \
		 (VERSION, int at, const char *path, struct stat##bits *out, int flags),           \
		 (at, path, out, flags))

#define SCANNING(bits)                                                                             \
	struct dirent##bits ***list, int (*filter)(const struct dirent##bits *),                   \
	int (*order)(const struct dirent##bits **, const struct dirent##bits **)

/* 64-bit machines have had only one struct stat. */
#define VERSION int version __rte_unused
#define HEAD VERSION, const char *path
#define OLD_STAT(name, successor, parameters, arguments)                                           \
	int name parameters;                                                                       \
	int name parameters                                                                        \
	{                                                                                          \
		return successor arguments;                                                        \
	}

/* glob() can be told which functions to read with, so its results have the program's paths. */
#define GLOBBER(bits)                                                                              \
	DEFINE_NEXT(glob##bits)                                                                    \
	static struct dirent##bits *read_folder##bits(void *folder)                                \
	{                                                                                          \
		return readdir##bits(folder);                                                      \
	}                                                                                          \
	int glob##bits(const char *pattern, int flags, int (*on_error)(const char *, int),         \
		       glob##bits##_t *found)                                                      \
	{                                                                                          \
		if (flags & GLOB_ALTDIRFUNC || !may_be_ours(pattern))                              \
			return next_glob##bits()(pattern, flags, on_error, found);                 \
		found->gl_opendir = open_folder;                                                   \
		found->gl_readdir = read_folder##bits;                                             \
		found->gl_closedir = close_folder;                                                 \
		found->gl_stat = stat##bits;                                                       \
		found->gl_lstat = lstat##bits;                                                     \
                                                                                                   \
		const int err = next_glob##bits()(pattern, flags | GLOB_ALTDIRFUNC, on_error,      \
						  found);                                          \
                                                                                                   \
		found->gl_flags &= ~GLOB_ALTDIRFUNC;                                               \
		return err;                                                                        \
	}

static void *
open_folder(const char *path)
{
	return opendir(path);
}

static void
close_folder(void *folder)
{
	closedir(folder);
}

WITH_OFFSETS_OF()
WITH_OFFSETS_OF(64)
REDIRECTED(int, statx, (int at, const char *path, int flags, unsigned int mask, struct statx *out),
	   (at, AT(at), flags, mask, out))
REDIRECTED(int, access, (const char *path, int mode), (HERE, mode))
REDIRECTED(int, eaccess, (const char *path, int mode), (HERE, mode))
REDIRECTED(int, euidaccess, (const char *path, int mode), (HERE, mode))
REDIRECTED(int, faccessat, (int at, const char *path, int mode, int flags),
	   (at, AT(at), mode, flags))
REDIRECTED(DIR *, opendir, (const char *path), (HERE))
REDIRECTED(int, chdir, (const char *path), (HERE))
REDIRECTED(ssize_t, readlink, (const char *path, char *out, size_t size), (HERE, out, size))
REDIRECTED(ssize_t, readlinkat, (int at, const char *path, char *out, size_t size),
	   (at, AT(at), out, size))
REDIRECTED(ssize_t, __readlink_chk, (const char *path, char *out, size_t size, size_t most),
	   (HERE, out, size, most))
REDIRECTED(ssize_t, __readlinkat_chk,
	   (int at, const char *path, char *out, size_t size, size_t most),
	   (at, AT(at), out, size, most))
REDIRECTED(ssize_t, getxattr, (const char *path, const char *name, void *out, size_t size),
	   (HERE, name, out, size))
REDIRECTED(ssize_t, lgetxattr, (const char *path, const char *name, void *out, size_t size),
	   (HERE, name, out, size))
REDIRECTED(ssize_t, listxattr, (const char *path, char *out, size_t size), (HERE, out, size))
REDIRECTED(ssize_t, llistxattr, (const char *path, char *out, size_t size), (HERE, out, size))

char *__realpath_chk(const char *path, char *resolved, size_t size);
DEFINE_NEXT(realpath)
DEFINE_NEXT(__realpath_chk)

/* clang-format on */

char *
realpath(const char *path, char *resolved)
{
	char room[PATH_ROOM];
	const char *actual = HERE;

	/* A device node is where the program named it. */
	if (actual != path && actual != room)
		return resolved ? memcpy(resolved, room, strlen(room) + 1) : strdup(room);

	char *found = next_realpath()(actual, resolved);
	const char *shown = found && actual == room ? tree_strip(found) : NULL;

	return shown ? memmove(found, shown, strlen(shown) + 1) : found;
}

char *
__realpath_chk(const char *path, char *resolved, size_t size)
{
	return size < PATH_MAX ? next___realpath_chk()(path, resolved, size)
			       : realpath(path, resolved);
}

char *
canonicalize_file_name(const char *path)
{
	return realpath(path, NULL);
}

/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
