/* SPDX-License-Identifier: BSD-3-Clause */
/* From a function that stands in for one of libc's, to that one. */
#ifndef PLV_COMPAT_DISCOVERY_NEXT_H
#define PLV_COMPAT_DISCOVERY_NEXT_H

#include <dlfcn.h>

/*
 * Defines next_NAME(), which returns the function. It is looked up at the start, because dlsym()
 * clears dlerror() and is unsafe in a signal handler; but another library may call sooner.
 */
#define DEFINE_NEXT(name)                                                                          \
	static __typeof__(name) *next_##name(void)                                                 \
	{                                                                                          \
		static void *_Atomic found;                                                        \
                                                                                                   \
		if (!found)                                                                        \
			found = dlsym(RTLD_NEXT, #name);                                           \
		return (__typeof__(name) *)found;                                                  \
	}                                                                                          \
	__attribute__((constructor)) static void find_##name(void)                                 \
	{                                                                                          \
		next_##name();                                                                     \
	}

#endif
