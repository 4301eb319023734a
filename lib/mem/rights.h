/* SPDX-License-Identifier: BSD-3-Clause */
/* Asking now whether memory can be touched later, where nothing pins it. */
#ifndef PLV_MEM_RIGHTS_H
#define PLV_MEM_RIGHTS_H

#include <stdbool.h>
#include <stddef.h>

/*
 * -EFAULT unless every page of the range is mapped and readable, and writable if
 * asked. Populates two pages at most, so sparse memory stays sparse.
 */
int plv_check_rights(void *addr, size_t length, bool writable);
/* The same for memory that is about to be used: quick up to 1024 pages, which it populates. */
int plv_check_rights_for_io(void *addr, size_t length, bool writable);
/* The same, populating all of it where the kernel can. */
int plv_populate(void *addr, size_t length, bool writable);
/* The same for a list of pages, none of which it populates. */
int plv_check_pages(void *const *pages, size_t count, size_t page_size, bool writable);

/* The length of the mapping that begins at `start`, or 0. */
size_t plv_mapping_length(const void *start);

#endif
