/* SPDX-License-Identifier: BSD-3-Clause */
#include "library.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/util.h"

#define DROP_IN "libplv-compat.so"
#define ENTRY(name) { #name, (void **)&verbs_library.name##_ },

struct entry {
	const char *name;
	void **pointer;
};

struct verbs_library verbs_library;

static int
load(const char *file, const char *packages, const struct entry *entries, size_t count)
{
	if (*entries[count - 1].pointer)
		return 0;

	void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);

	if (!library)
		return plv_fail(ENODEV, "%s; install rdma-core (on Debian: %s)", dlerror(),
				packages);
	for (size_t i = 0; i < count; i++) {
		*entries[i].pointer = dlsym(library, entries[i].name);
		if (!*entries[i].pointer) {
			dlclose(library);
			return plv_fail(ENODEV, "%s lacks %s: rdma-core 32 or later is needed",
					file, entries[i].name);
		}
	}
	return 0;
}

int
verbs_load_ibverbs(void)
{
	static const struct entry entries[] = { IBV_FUNCTIONS(ENTRY) };
	void *drop_in = dlopen(DROP_IN, RTLD_LAZY | RTLD_NOLOAD);

	if (!drop_in)
		return load("libibverbs.so.1", "ibverbs-providers", entries, RTE_DIM(entries));
	dlclose(drop_in);
	return plv_fail(ENOTSUP, "a verbs device needs the system's libibverbs, which plv-run "
				 "replaces: start the program without plv-run");
}

int
verbs_load_rdmacm(void)
{
	static const struct entry entries[] = { RDMA_FUNCTIONS(ENTRY) };

	return load("librdmacm.so.1", "librdmacm1", entries, RTE_DIM(entries));
}

int
verbs_load_mlx5(void)
{
	static const struct entry entries[] = { MLX5_FUNCTIONS(ENTRY) };

	return load("libmlx5.so.1", "ibverbs-providers", entries, RTE_DIM(entries));
}
