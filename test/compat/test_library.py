# SPDX-License-Identifier: BSD-3-Clause
"""The preloaded library's symbols, and plv-run itself."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

HEADERS = ["infiniband/verbs.h", "rdma/rdma_cma.h", "rdma/rdma_verbs.h", "rdma/rsocket.h"]
OUR_OBJECT = re.compile(
    r"struct (ibv_(device|context|pd|mr|dm|cq|comp_channel|qp|qp_ex|srq|ah|async_event)"
    r"|rdma_(event_channel|cm_id|cm_event|addrinfo))\b")
# No installed header declares these. They convert the kernel's structs, or take an address range.
UNDECLARED = {"ibv_copy_ah_attr_from_kern", "ibv_copy_path_rec_from_kern",
              "ibv_copy_path_rec_to_kern", "ibv_copy_qp_attr_from_kern", "ibv_dofork_range",
              "ibv_dontfork_range", "ibv_get_sysfs_path", "ibv_read_sysfs_file"}
# As rdma-core 65 has them.
NEWER = {"ibv_reg_mr_ex": "IBVERBS_1.15", "ibv_query_port_speed": "IBVERBS_1.16",
         "rdma_query_addrinfo": "RDMACM_1.4", "rdma_resolve_addrinfo": "RDMACM_1.4",
         "rdma_write_cm_event": "RDMACM_1.4"}


def output_of(*argv, **options):
    return subprocess.run(argv, capture_output=True, text=True, check=True, timeout=60,
                          **options).stdout


def functions_of(library):
    """Each exported function, with its default version or ''."""
    listing = output_of("nm", "-D", "--defined-only", library)
    return dict(re.findall(r" [TW] (\w+)(?:@@(\S+))?$", listing, re.MULTILINE))


@pytest.fixture(scope="module", name="library")
def fixture_library(build_dir):
    return build_dir / "lib/compat/libplv-compat.so"


@pytest.fixture(scope="module", name="system")
def fixture_system():
    paths = [output_of("cc", f"-print-file-name={name}.so").strip()
             for name in ("libibverbs", "librdmacm")]
    return functions_of(paths[0]) | functions_of(paths[1])


def test_every_public_function_that_touches_an_object_is_ours(library, system):
    source = "".join(f"#include <{header}>\n" for header in HEADERS)
    declared = re.findall(r"([\w\s*]*?\b(\w+)\s*\([^(){};]*\));",
                          output_of("cc", "-E", "-P", "-", input=source))
    public = {name for name, version in system.items() if "PRIVATE" not in version}
    assert public - {name for _, name in declared} == UNDECLARED
    needed = {name for text, name in declared if name in public and OUR_OBJECT.search(text)}
    assert {"ibv_open_device", "ibv_unimport_dm", "rdma_freeaddrinfo"} <= needed
    assert needed - functions_of(library).keys() == set()


def test_exports_have_the_systems_versions_and_nothing_else_leaks(library, system):
    libc = output_of("cc", "-print-file-name=libc.so.6").strip()
    libcs = set(re.findall(r" (\w+)@", output_of("nm", "-D", "--defined-only", libc)))
    others = functions_of(library).items() - system.items() - NEWER.items()
    assert {version for _, version in others} == {""}
    assert {name for name, _ in others} - libcs == {"__gmon_start__", "ibv_query_gid_type"}


def test_eal_loading_drivers_that_call_verbs_does_not_deadlock(host):
    output = host.script('"$RUN" -d eth,ip=10.9.0.1/24,port=net_ring0 ibv_devinfo -v')
    assert "::ffff:10.9.0.1" in output


def test_device_that_cannot_open_is_explained(host):
    output = host.script('! "$RUN" -d udp,colour=red ibv_devinfo 2>&1')
    assert 'cannot open the device "udp,colour=red"' in output and "ip" in output


@pytest.mark.parametrize("arguments, status, text", [
    ([], 2, "name a program"),
    (["-d"], 2, "-d"),
    (["--colour", "true"], 2, "--colour"),
    (["no-such-program"], 127, "cannot run no-such-program"),
    (["/"], 126, "cannot run /"),
    (["sh", "-c", "echo mine >&2; exit 42"], 42, "mine"),
])
def test_exit_status(program, arguments, status, text):
    done = subprocess.run([program("plv-run"), *arguments], capture_output=True, text=True,
                          timeout=60, check=False)
    assert done.returncode == status and text in done.stderr


@pytest.mark.parametrize("value, speaks", [("", False), ("0", False), ("1", True)])
def test_verbose_variable_is_off_when_empty_or_zero(host, value, speaks):
    output = host.script(f'! PLV_RUN_VERBOSE={value} "$RUN" rping -c -a localhost 2>&1')
    assert ("nothing listens on that port" in output) == speaks


def test_users_own_preload_is_kept(program, library):
    output = output_of(program("plv-run"), "--", "printenv", "LD_PRELOAD",
                       env=os.environ | {"LD_PRELOAD": "libm.so.6"})
    assert output == f"libm.so.6:{library.resolve()}\n"


def test_installed_layout_works_in_a_folder_with_a_space(program, library, build_dir, tmp_path):
    installed = re.search(rb"\.\./(lib[\w/-]*/pollverbs)\0", Path(program("plv-run")).read_bytes())
    prefix = tmp_path / "my prefix"
    for folder, file in (("bin", program("plv-run")), (installed[1].decode(), library)):
        (prefix / folder).mkdir(parents=True)
        shutil.copy(file, prefix / folder)
    output = output_of(prefix / "bin/plv-run", "-d", "shm,ip=192.0.2.77", "ibv_devices",
                       env=os.environ | {"LD_LIBRARY_PATH": str(build_dir)})
    assert "plv0" in output
