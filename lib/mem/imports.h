/* SPDX-License-Identifier: BSD-3-Clause */
/* Redirecting the calls that the process's objects make to functions of other objects. */
#ifndef PLV_MEM_IMPORTS_H
#define PLV_MEM_IMPORTS_H

#include <stddef.h>

struct plv_import {
	const char *name;
	void *replacement;
	void **original;
};

/* Set each `original`, once, before anything is redirected. */
void plv_resolve_imports(const struct plv_import *imports, size_t count);

/*
 * Rewrite the global offset tables of the objects that have been loaded since the last call, which
 * must have had the same list. An entry that somebody else has redirected is left alone.
 */
void plv_redirect_imports(const struct plv_import *imports, size_t count);

#endif
