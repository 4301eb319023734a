#!/usr/bin/python3 -S
# SPDX-License-Identifier: BSD-3-Clause
"""Print the physical number of each free 2 MiB page. With `scatter`, first withhold the odd."""

import ctypes
import mmap
import os
import sys

HUGE = 2 << 20


def map_free_pages(fd: int) -> tuple[mmap.mmap, list[int]]:
    with open("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "rb") as count:
        size = int(count.read()) * HUGE
    os.ftruncate(fd, size)
    memory = mmap.mmap(fd, size, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    pagemap = os.open("/proc/self/pagemap", os.O_RDONLY)
    entries = [os.pread(pagemap, 8, at // 4096 * 8) for at in range(start, start + size, HUGE)]
    return memory, [int.from_bytes(entry, "little") % (1 << 55) // 512 for entry in entries]


def scatter() -> None:
    """The file keeps its pages when this process ends."""
    memory, numbers = map_free_pages(os.open("/dev/hugepages/odd", os.O_RDWR | os.O_CREAT))
    for index, number in enumerate(numbers):
        if number % 2 == 0:
            memory.madvise(mmap.MADV_REMOVE, index * HUGE, HUGE)


if __name__ == "__main__":
    if sys.argv[1:] == ["scatter"]:
        scatter()
    print(*map_free_pages(os.memfd_create("free", os.MFD_HUGETLB))[1])
