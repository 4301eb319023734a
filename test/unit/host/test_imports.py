# SPDX-License-Identifier: BSD-3-Clause
"""Every function of libc that the library calls is failed by test_failures.c, or cannot fail."""

import re
import subprocess

# A new import belongs in calls.c and meson.build, unless one of these reasons holds.
CANNOT_FAIL = {
    "computes on its arguments": r"""
        _*mem(chr|rchr|cmp|cpy|pcpy|move|set|mem) bcmp bzero explicit_bzero stpcpy basename
        str(n?casecmp|n?cmp|r?chr|chrnul|c?spn|n?len|str|sep|pbrk|n?cpy|ncat|error|to\w+) v?snprintf
        qsort bsearch inet_(ntop|pton) ether_aton_r sig(add|del|fill|empty)set dirfd tfind
        gai_strerror getnameinfo __ctype_\w+ __sched_cpucount malloc_usable_size
        __isoc23_strto\w+""",
    "reads the state of the process": r"""
        clock_gettime get(pid|tid|e?uid|env|pagesize) sched_getcpu pthread_self __errno_location
        stderr program_invocation_short_name __curbrk gnu_get_libc_version
        dl(addr1?|sym|open|error|_iterate_phdr) _dl_find_object""",
    "ends the process rather than fail": r"arc4random(_buf|_uniform)? __assert_fail abort",
    "belongs to the toolchain": r"__tls_get_addr __stack_chk_fail",
    "releases": r"""
        close shutdown closedir fclose freeifaddrs freelocale tdelete tdestroy pthread_\w+_destroy
        freeaddrinfo sem_destroy pthread_join pthread_tryjoin_np dlclose""",
    "fails only when misused": r"""
        pthread_(attr_init|mutex_\w+|once|setcancelstate|sigmask) sem_(init|post) eventfd_write
        timerfd_settime readdir64""",
    "only waits, or empties a descriptor": r"""
        sched_yield usleep sem_(try|clock)?wait read recvfrom eventfd_read""",
    "reads a file that is open, or writes a log": r"fgets fprintf fwrite fflush",
    "serves cancellation": r"""
        pthread_testcancel __pthread_((un)?register_cancel|unwind_next) __sigsetjmp""",
    "runs when the library is loaded": r"pthread_atfork",
}
HARMLESS = re.compile("|".join(" ".join(CANNOT_FAIL.values()).split()))


def symbols(*arguments):
    listing = subprocess.check_output(["nm", "--format=just-symbols", *arguments], text=True)
    return {name.partition("@")[0] for name in listing.split()}


def test_each_fallible_import_is_made_to_fail(build_dir, program):
    test = program("test_host_failures")
    libc = re.search(r"libc\.so\S* => (\S+)", subprocess.check_output(["ldd", test], text=True))[1]
    imports = symbols("--undefined-only", build_dir / "libpollverbs.a")
    imports &= symbols("--dynamic", "--defined-only", libc)
    wrapped = {name.removeprefix("__wrap_") for name in symbols(test) if name.startswith("__wrap_")}
    assert {"calloc", "socket", "mmap64"} <= imports & wrapped
    assert sorted(name for name in imports - wrapped if not HARMLESS.fullmatch(name)) == []
