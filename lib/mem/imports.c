/* SPDX-License-Identifier: BSD-3-Clause */
#include "mem/imports.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/util.h"

#if defined(__x86_64__)
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#define POINTER R_X86_64_64
#elif defined(__aarch64__)
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#define POINTER R_AARCH64_ABS64
#endif

struct pass {
	const struct plv_import *imports;
	size_t count;
	unsigned long long
		loads; /* the loader's count of them; 0 if an object must be seen again */
};

struct object {
	const struct dl_phdr_info *info;
	uintptr_t sealed_start, sealed_end; /* read-only once relocated */
	uintptr_t tags[DT_JMPREL + 1];
};

static _Atomic unsigned long long loads_done;

/* An executable that takes a function's address may have a stub of its own under that name. */
static bool
is_defined_in(void *address, const struct link_map *map)
{
	const struct link_map *owner;
	const ElfW(Sym) * symbol;
	Dl_info info;

	return address && dladdr1(address, &info, (void **)&owner, RTLD_DL_LINKMAP) &&
	       (!map || owner == map) &&
	       dladdr1(address, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol &&
	       symbol->st_shndx != SHN_UNDEF;
}

/* The definition that the loader binds calls to: an allocator may stand before libc. */
static void *
find_definition(const char *name)
{
	void *address = dlsym(RTLD_DEFAULT, name);

	if (!address || is_defined_in(address, NULL))
		return address;
	for (const struct link_map *map = _r_debug.r_map->l_next; map; map = map->l_next) {
		void *handle = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);

		if (!handle)
			continue;
		address = dlsym(handle, name);
		dlclose(handle);
		if (is_defined_in(address, map))
			return address;
	}
	return NULL;
}

/* The loader makes these addresses absolute, but not in a table that is read-only. */
static const void *
table(const struct object *object, int tag)
{
	const uintptr_t at = object->tags[tag], base = object->info->dlpi_addr;

	return (const void *)(at < base ? base + at : at);
}

/* Of a program with gaps between its segments, as on arm64, _dl_find_object() gives only one. */
static bool
lies_in(const struct object *object, const void *address)
{
	const struct dl_phdr_info *info = object->info;

	for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++)
		if (at->p_type == PT_LOAD &&
		    (uintptr_t)address - (info->dlpi_addr + at->p_vaddr) < at->p_memsz)
			return true;
	return false;
}

static void
redirect(const struct object *object, void **entry, bool is_import, const struct plv_import *import)
{
	void *page = RTE_PTR_ALIGN_FLOOR((void *)entry, getpagesize());
	const bool is_sealed =
		(uintptr_t)entry >= object->sealed_start && (uintptr_t)entry < object->sealed_end;
	/* Until its first call, an entry leads to the loader by way of the object's own code. */
	const bool is_unbound = is_import && lies_in(object, *entry);
	/* A sanitizer, which stands before libc, makes such calls with its own locks held. */
	const bool is_interposer =
		lies_in(object, *import->original) && !lies_in(object, gnu_get_libc_version());

	if (!*import->original || is_interposer || *entry == import->replacement ||
	    (*entry != *import->original && !is_unbound))
		return;
	if (is_sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) < 0) {
		plv_log(PLV_LOG_INFO, "cannot watch the calls of \"%s\" to %s: %s",
			object->info->dlpi_name, import->name, strerror(errno));
		return;
	}
	__atomic_store_n(entry, import->replacement, __ATOMIC_RELEASE);
	if (is_sealed)
		mprotect(page, 1, PROT_READ);
}

static void
redirect_table(const struct pass *pass, const struct object *object, int tag, int size_tag)
{
	const ElfW(Sym) *symbols = table(object, DT_SYMTAB);
	const ElfW(Rela) *relocations = table(object, tag);
	const char *names = table(object, DT_STRTAB);

	for (size_t i = 0; i < object->tags[size_tag] / sizeof(*relocations); i++) {
		const ElfW(Rela) *relocation = &relocations[i];
		const uint32_t type = ELF64_R_TYPE(relocation->r_info);

		/* A pointer in the data may have been initialised with the function. */
		if (!IS_IMPORT(type) && (type != POINTER || object->tags[DT_TEXTREL] ||
					 relocation->r_offset % sizeof(void *)))
			continue;

		const char *name = names + symbols[ELF64_R_SYM(relocation->r_info)].st_name;

		for (size_t n = 0; n < pass->count; n++)
			if (strcmp(name, pass->imports[n].name) == 0)
				redirect(object,
					 (void **)(object->info->dlpi_addr + relocation->r_offset),
					 IS_IMPORT(type), &pass->imports[n]);
	}
}

/* The loader runs one thread's callbacks at a time, and unloads nothing meanwhile. */
static int
visit(struct dl_phdr_info *info, size_t size __rte_unused, void *argument)
{
	const uintptr_t page_size = getpagesize();
	struct object object = { .info = info };
	struct dl_find_object found;
	ElfW(Dyn) *dynamic = NULL;
	struct pass *pass = argument;

	if (info->dlpi_adds == plv_load(&loads_done))
		return 1;
	pass->loads = pass->loads ? info->dlpi_adds : 0;
	for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum;
	     at++) {
		const uintptr_t start = info->dlpi_addr + at->p_vaddr;

		if (at->p_type == PT_DYNAMIC)
			dynamic = (ElfW(Dyn) *)start;
		if (at->p_type == PT_GNU_RELRO) {
			object.sealed_start = RTE_ALIGN_FLOOR(start, page_size);
			object.sealed_end = RTE_ALIGN_FLOOR(start + at->p_memsz, page_size);
		}
	}
	if (!dynamic)
		return 0;
	/* This finds no object that another thread is still relocating. */
	if (_dl_find_object(dynamic, &found) < 0) {
		pass->loads = 0;
		return 0;
	}
	for (; dynamic->d_tag != DT_NULL; dynamic++)
		if ((size_t)dynamic->d_tag < RTE_DIM(object.tags))
			object.tags[dynamic->d_tag] =
				dynamic->d_un.d_val | (dynamic->d_tag == DT_TEXTREL);
	redirect_table(pass, &object, DT_JMPREL, DT_PLTRELSZ);
	redirect_table(pass, &object, DT_RELA, DT_RELASZ);
	return 0;
}

void
plv_resolve_imports(const struct plv_import *imports, size_t count)
{
	for (size_t i = 0; i < count; i++)
		*imports[i].original = find_definition(imports[i].name);
}

void
plv_redirect_imports(const struct plv_import *imports, size_t count)
{
	struct pass pass = { .imports = imports, .count = count, .loads = 1 };

	if (dl_iterate_phdr(visit, &pass) == 0)
		plv_store(&loads_done, pass.loads);
}
