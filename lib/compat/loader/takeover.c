/* SPDX-License-Identifier: BSD-3-Clause */
#include "compat/loader/takeover.h"

#include <stdio.h>

#include "compat/adapter.h"
#include "compat/loader/object.h"

/* The loader holds a lock throughout dl_iterate_phdr(), which covers all of this. */
static unsigned long long loads_seen;
static _Atomic bool has_verbs;

struct takeover {
	struct dl_phdr_info our_info;
	struct object ours;
	struct object theirs;
	int err; /* the first */
};

static int
find_ourselves(struct dl_phdr_info *info, size_t size __rte_unused, void *argument)
{
	struct takeover *takeover = argument;

	takeover->our_info = *info;
	return object_read(&takeover->our_info, &takeover->ours) &&
	       object_contains(&takeover->ours, (Elf64_Addr)find_ourselves);
}

/* Another version of the same name would take other arguments. */
static Elf64_Addr
our_function(const struct object *ours, const char *name, const char *version)
{
	const size_t count = object_symbol_count(ours);

	for (size_t i = 0; i < count; i++) {
		const char *our_version = strcmp(object_symbol_name(ours, i), name) == 0
						  ? object_function_version(ours, i)
						  : NULL;

		if (our_version && (!*our_version || !*version || !strcmp(our_version, version)))
			return object_symbol_address(ours, i);
	}
	return 0;
}

/* For a symbol of theirs; 0 if it stays as it is. */
static Elf64_Addr
replacement_of(const struct takeover *takeover, size_t index)
{
	const struct object *theirs = &takeover->theirs;
	const char *name = object_symbol_name(theirs, index);
	const char *version = object_function_version(theirs, index);

	if (!version)
		return 0;
	return our_function(&takeover->ours, name, version)
		       ?: strstr(version, "PRIVATE") ? 0
						     : (Elf64_Addr)stand_in_for(name);
}

static void
store(struct takeover *takeover, const struct object *object, Elf64_Addr *word, Elf64_Addr value)
{
	const int err = object_store(object, word, value);

	takeover->err = takeover->err ?: err;
}

static void
correct_binding(struct takeover *takeover, const struct object *user, const Elf64_Rela *relocation)
{
	const struct object *theirs = &takeover->theirs;
	const size_t wanted = ELF64_R_SYM(relocation->r_info);
	Elf64_Addr *slot = (void *)(user->info->dlpi_addr + relocation->r_offset);

	if (!wanted || ELF64_ST_TYPE(user->symbols[wanted].st_info) != STT_FUNC ||
	    (uintptr_t)slot % sizeof(*slot) || !object_contains(theirs, *slot))
		return;
	for (size_t i = object_symbol_count(theirs); i--;) {
		if (object_symbol_address(theirs, i) != *slot ||
		    strcmp(object_symbol_name(theirs, i), object_symbol_name(user, wanted)) != 0)
			continue;

		const Elf64_Addr replacement = replacement_of(takeover, i);

		if (replacement)
			store(takeover, user, slot, replacement);
	}
}

static int
correct_bindings(struct dl_phdr_info *info, size_t size __rte_unused, void *takeover)
{
	struct object user;

	if (!object_read(info, &user))
		return 0;
	for (size_t table = 0; table < RTE_DIM(user.relocations); table++)
		for (size_t i = 0; i < user.relocations[table].count; i++)
			correct_binding(takeover, &user, &user.relocations[table].entries[i]);
	return 0;
}

/* The library itself shows it, as it may have been unloaded and loaded again. */
static bool
is_taken_over(const struct object *theirs)
{
	for (size_t i = object_symbol_count(theirs); i--;)
		if (object_function_version(theirs, i) &&
		    !object_contains(theirs, object_symbol_address(theirs, i)))
			return true;
	return false;
}

static int
take_over(struct dl_phdr_info *info, size_t size __rte_unused, void *argument __rte_unused)
{
	struct takeover takeover = { 0 };
	struct object *theirs = &takeover.theirs;

	/* Python's wheels bring copies, with a hash in the name. */
	if (!object_read(info, theirs) ||
	    (strncmp(theirs->soname, "libibverbs", strlen("libibverbs")) != 0 &&
	     strncmp(theirs->soname, "librdmacm", strlen("librdmacm")) != 0) ||
	    is_taken_over(theirs) || !dl_iterate_phdr(find_ourselves, &takeover))
		return 0;
	has_verbs = true;
	dl_iterate_phdr(correct_bindings, &takeover);
	for (size_t i = object_symbol_count(theirs); i--;) {
		const Elf64_Addr replacement = replacement_of(&takeover, i);

		if (replacement)
			store(&takeover, theirs, &theirs->symbols[i].st_value,
			      replacement - info->dlpi_addr);
	}
	if (takeover.err)
		fprintf(stderr, "pollverbs: cannot rebind %s, so dlsym() misses the device: %s\n",
			info->dlpi_name, strerror(takeover.err));
	return 0;
}

static int
take_over_if_changed(struct dl_phdr_info *first, size_t size __rte_unused, void *argument)
{
	if (first->dlpi_adds != loads_seen) {
		loads_seen = first->dlpi_adds;
		dl_iterate_phdr(take_over, argument);
	}
	return 1;
}

__attribute__((constructor)) void
take_over_libraries(void)
{
	const int saved = errno;

	dl_iterate_phdr(take_over_if_changed, NULL);
	errno = saved;
}

bool
has_loaded_verbs(void)
{
	return has_verbs;
}

/* Instrumented code cannot run until the sanitizer's own library has started. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
static bool can_run;

__attribute__((constructor)) static void
allow_running(void)
{
	can_run = true;
}
#else
static const bool can_run = true;
#endif

/*
 * The profiler's hook, which glibc's start-up code calls in each library after relocation and
 * before its constructors. Wrapping dlopen() or dlsym() instead would change whose RUNPATH is
 * searched, and what RTLD_NEXT means.
 */
void __gmon_start__(void); /* NOLINT(bugprone-reserved-identifier) */

__attribute__((no_sanitize("address", "thread"))) void
__gmon_start__(void) /* NOLINT(bugprone-reserved-identifier) */
{
	if (can_run)
		take_over_libraries();
}
