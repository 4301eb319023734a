/* SPDX-License-Identifier: BSD-3-Clause */
/* plv-run: start a program with the libibverbs and librdmacm drop-in preloaded. */
#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <pollverbs.h>

#include "app.h"
#include "compat/environment.h"

#define LIBRARY "libplv-compat.so"
#define BUILT_DIR "../../lib/compat"

/* As a shell reports them. */
#define CANNOT_EXECUTE 126
#define NOT_FOUND 127

static const char usage[] =
	"Usage: plv-run [-d DEVICE] [-v] [--] PROGRAM [ARGUMENT...]\n"
	"Run an unmodified libibverbs or librdmacm program. It sees one device, plv0.\n"
	"\n"
	"  -d, --device DEVICE  udp, shm, emu, eth,... or a PCI address. The default, "
	"udp,ip=auto,\n"
	"                       has the host's address, and reaches local peers by shared memory\n"
	"  -v, --verbose        print why a call fails, and when RDMA-CM listens\n"
	"  -V, --version        print the version\n"
	"  -h, --help           print this\n";

/* Relative to this program, so that a build or an installation can be moved. */
static int
find_library(char found[PATH_MAX])
{
	static const char *const places[] = { BUILT_DIR, INSTALLED_DIR };
	char self[PATH_MAX], path[2 * PATH_MAX];

	if (!realpath("/proc/self/exe", self))
		return app_fail("cannot find my own file: %s", strerror(errno));

	const char *home = dirname(self);

	for (size_t i = 0; i < sizeof(places) / sizeof(*places); i++) {
		snprintf(path, sizeof(path), "%s/%s/" LIBRARY, *places[i] == '/' ? "" : home,
			 places[i]);
		if (realpath(path, found))
			return 0;
	}
	return app_fail("cannot find %s: build or install it", path);
}

static int
set_variable(const char *name, const char *value)
{
	return setenv(name, value, 1) ? app_fail("cannot set %s: %m", name) : 0;
}

/* At the end, because a sanitizer's runtime must stay first. */
static int
append_to(const char *name, const char *item)
{
	const char *before = getenv(name) ?: "";
	char joined[strlen(before) + strlen(item) + sizeof(":")];

	snprintf(joined, sizeof(joined), "%s%s%s", before, *before ? ":" : "", item);
	return set_variable(name, joined);
}

static int
preload(char *library)
{
	if (strpbrk(library, ":;"))
		return app_fail("the loader cannot take a path with ':' or ';': move %s", library);
	if (!strchr(library, ' '))
		return append_to("LD_PRELOAD", library);
	/* LD_PRELOAD is split at spaces, but the search path is not. */
	return append_to("LD_LIBRARY_PATH", dirname(library)) ?: append_to("LD_PRELOAD", LIBRARY);
}

int
main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "device", required_argument, NULL, 'd' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "version", no_argument, NULL, 'V' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	const char *device = COMPAT_DEFAULT_DEVICE;
	char library[PATH_MAX];
	int option, err = 0;

	while ((option = getopt_long(argc, argv, "+:d:vVh", options, NULL)) != -1) {
		if (option == 'd') {
			device = optarg;
		} else if (option == 'v') {
			err = set_variable(COMPAT_VERBOSE_VARIABLE, "1");
		} else if (option == 'h' || option == 'V') {
			if (option == 'h')
				fputs(usage, stdout);
			else
				printf("plv-run %s\n", plv_version());
			return app_flush() ? app_complain(APP_FAILED) : APP_OK;
		} else {
			app_bad_option(option, argv);
			return app_complain(APP_USAGE);
		}
	}
	if (optind == argc)
		return app_refuse(APP_USAGE, "name a program to run, such as ibv_devinfo");
	if (err || find_library(library) || preload(library) ||
	    set_variable(COMPAT_DEVICE_VARIABLE, device))
		return app_complain(APP_FAILED);
	execvp(argv[optind], argv + optind);
	err = errno;
	app_refuse(APP_FAILED, "cannot run %s: %s", argv[optind], strerror(err));
	return err == ENOENT ? NOT_FOUND : CANNOT_EXECUTE;
}
