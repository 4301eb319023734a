/* SPDX-License-Identifier: BSD-3-Clause */
#include "compat/loader/object.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#define VERSION_IS_HIDDEN 0x8000

static const Elf64_Phdr *
find_segment(const struct object *object, Elf64_Word type, Elf64_Addr address)
{
	const struct dl_phdr_info *info = object->info;

	for (int i = 0; i < info->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &info->dlpi_phdr[i];

		if (segment->p_type == type &&
		    address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return segment;
	}
	return NULL;
}

bool
object_contains(const struct object *object, Elf64_Addr address)
{
	return find_segment(object, PT_LOAD, address);
}

static Elf64_Xword
value_of(const Elf64_Dyn *entry, Elf64_Sxword tag)
{
	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

/* The loader has added the object's base to some of these entries. */
static void *
table_of(const struct object *object, const Elf64_Dyn *entries, Elf64_Sxword tag)
{
	const Elf64_Addr value = value_of(entries, tag);

	if (!value)
		return NULL;
	return (void *)(object_contains(object, value) ? value : object->info->dlpi_addr + value);
}

bool
object_read(const struct dl_phdr_info *info, struct object *object)
{
	const Elf64_Dyn *entries = NULL;

	*object = (struct object){ .info = info };
	for (int i = 0; i < info->dlpi_phnum; i++)
		if (info->dlpi_phdr[i].p_type == PT_DYNAMIC)
			entries = (const void *)(info->dlpi_addr + info->dlpi_phdr[i].p_vaddr);
	if (!entries)
		return false;
	object->strings = table_of(object, entries, DT_STRTAB);
	object->symbols = table_of(object, entries, DT_SYMTAB);
	if (!object->strings || !object->symbols)
		return false;
	object->soname = object->strings + value_of(entries, DT_SONAME);
	object->versions = table_of(object, entries, DT_VERSYM);
	object->definitions = table_of(object, entries, DT_VERDEF);
	object->hash = table_of(object, entries, DT_HASH);
	object->gnu_hash = table_of(object, entries, DT_GNU_HASH);
	object->relocations[0].entries = table_of(object, entries, DT_RELA);
	object->relocations[0].count = value_of(entries, DT_RELASZ) / sizeof(Elf64_Rela);
	object->relocations[1].entries = table_of(object, entries, DT_JMPREL);
	object->relocations[1].count = value_of(entries, DT_PLTRELSZ) / sizeof(Elf64_Rela);
	return true;
}

/* GNU's table has no count: the symbols end with the last chain, whose last hash is odd. */
size_t
object_symbol_count(const struct object *object)
{
	const struct {
		Elf64_Word buckets, first_symbol, filter_words, filter_shift;
		Elf64_Xword filter[];
	} *table = (const void *)object->gnu_hash;

	if (!table)
		return object->hash ? object->hash[1] : 0;

	const Elf64_Word *buckets = (const void *)(table->filter + table->filter_words);
	const Elf64_Word *hashes = buckets + table->buckets;
	size_t last = 0;

	for (size_t i = 0; i < table->buckets; i++)
		last = buckets[i] > last ? buckets[i] : last;
	if (!last)
		return 0;
	while (!(hashes[last - table->first_symbol] & 1))
		last++;
	return last + 1;
}

const char *
object_function_version(const struct object *object, size_t index)
{
	const Elf64_Sym *symbol = &object->symbols[index];
	const Elf64_Half number = object->versions ? object->versions[index] : VER_NDX_GLOBAL;
	const Elf64_Verdef *version = object->definitions;

	if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx == SHN_UNDEF ||
	    number & VERSION_IS_HIDDEN)
		return NULL;
	while (version && version->vd_ndx != number)
		version = version->vd_next
				  ? (const void *)((const char *)version + version->vd_next)
				  : NULL;
	if (!version || version->vd_flags & VER_FLG_BASE)
		return "";

	const Elf64_Verdaux *name = (const void *)((const char *)version + version->vd_aux);

	return object->strings + name->vda_name;
}

int
object_store(const struct object *object, Elf64_Addr *word, Elf64_Addr value)
{
	const size_t page_size = getpagesize();
	const Elf64_Addr page = (Elf64_Addr)word & -page_size;
	const Elf64_Word flags = find_segment(object, PT_LOAD, (Elf64_Addr)word)->p_flags;
	/* The loader protects a page after relocation only if the range covers its end. */
	const bool is_writable =
		flags & PF_W && !find_segment(object, PT_GNU_RELRO, page + page_size - 1);
	const int protection = PROT_READ | (flags & PF_X ? PROT_EXEC : 0);

	if (!is_writable && mprotect((void *)page, page_size, protection | PROT_WRITE))
		return errno;
	*word = value;
	return !is_writable && mprotect((void *)page, page_size, protection) ? errno : 0;
}
