/* SPDX-License-Identifier: BSD-3-Clause */
/* The dynamic tables of a loaded program or library. */
#ifndef PLV_COMPAT_LOADER_OBJECT_H
#define PLV_COMPAT_LOADER_OBJECT_H

#include <link.h>
#include <stdbool.h>

#pragma GCC visibility push(hidden)

struct object {
	const struct dl_phdr_info *info;
	const char *soname; /* empty if it has none */
	const char *strings;
	Elf64_Sym *symbols;
	const Elf64_Half *versions;
	const Elf64_Verdef *definitions;
	const Elf64_Word *hash, *gnu_hash;
	struct {
		const Elf64_Rela *entries;
		size_t count;
	} relocations[2]; /* of data, and of the PLT */
};

/* Returns false if it has no dynamic symbols. */
bool object_read(const struct dl_phdr_info *info, struct object *object);
bool object_contains(const struct object *object, Elf64_Addr address);
size_t object_symbol_count(const struct object *object);

/*
 * If the symbol is a function that the object defines and new programs link to: its version, which
 * may be empty. Otherwise NULL.
 */
const char *object_function_version(const struct object *object, size_t index);

/* Store a word in the object, even where it is read-only. Returns 0 or a positive errno. */
int object_store(const struct object *object, Elf64_Addr *word, Elf64_Addr value);

static inline const char *
object_symbol_name(const struct object *object, size_t index)
{
	return object->strings + object->symbols[index].st_name;
}

static inline Elf64_Addr
object_symbol_address(const struct object *object, size_t index)
{
	return object->info->dlpi_addr + object->symbols[index].st_value;
}

#pragma GCC visibility pop

#endif
