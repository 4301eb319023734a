# SPDX-License-Identifier: BSD-3-Clause
"""The check of the layout refuses includes against the layers, and cycles."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from layers import check_cycles, check_includes


def function(name, body="", kind="void"):
    return f"{kind}\n{name}(void)\n{{\n\t{body}\n}}\n\n"


def include(*names):
    return "".join(f'#include "{name}"\n' for name in names)


@pytest.fixture
def check(tmp_path):
    def write_and_check(sources, only=None):
        for name, text in sources.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        files = [Path(name) for name in only or sources]
        return check_includes(tmp_path, files) + check_cycles(tmp_path, files)
    return write_and_check


@pytest.mark.parametrize("path, header", [
    ("lib/verbs/a.c", "lib/mem/b.h"),
    ("drivers/newcard/a.c", "lib/pci/b.h"),
    ("drivers/newcard/a.c", "drivers/newcard/hw/b.h"),
    ("drivers/soft/newtransport/a.c", "drivers/soft/core/b.h"),
    ("drivers/soft/roce/newlink/a.c", "drivers/soft/roce/b.h"),
    ("apps/newtool/a.c", "apps/common/b.h"),
])
def test_an_include_that_points_down_passes(check, path, header):
    assert check({path: include(header), header: ""}) == []


@pytest.mark.parametrize("path, header", [
    ("lib/mem/a.c", "lib/verbs/b.h"),
    ("lib/pci/a.c", "lib/mtt/b.h"),
    ("drivers/newcard/a.c", "drivers/erdma/b.h"),
    ("drivers/newcard/a.c", "lib/cm/b.h"),
    ("drivers/newcard/hw/a.h", "drivers/newcard/b.h"),
    ("drivers/newcard/hw/a.h", "lib/verbs/b.h"),
    ("drivers/soft/core/a.c", "drivers/soft/shm/b.h"),
    ("drivers/registry.c", "drivers/newcard/b.h"),
    ("drivers/soft/roce/rc/a.c", "drivers/soft/roce/dc/b.h"),
    ("lib/compat/a.c", "lib/verbs/b.h"),
    ("apps/bench/a.c", "lib/cm/b.h"),
    ("apps/bench/a.c", "apps/info/b.h"),
])
def test_an_include_that_points_up_sideways_or_past_the_api_is_named(check, path, header):
    assert check({path: include(header), header: ""}) == [
        f"{path}: may not include {header}; see test/support/layers.py"]


@pytest.mark.parametrize("line", ["#include <verbs/b.h>", '# include "../verbs/b.h"'])
def test_another_spelling_hides_no_include(check, line):
    assert check({"lib/mem/a.c": line, "lib/verbs/b.h": ""})


def test_eal_is_refused_outside_its_folder(check):
    assert check({"lib/dpdk/a.c": "#include <rte_eal.h>"}) == []
    assert check({"drivers/newcard/a.c": "#include <rte_eal.h>"}) == [
        "drivers/newcard/a.c: may not include rte_eal.h; EAL is used through lib/dpdk"]


def test_public_headers_in_a_ring_are_named(check):
    problems = check({f"lib/verbs/include/pollverbs/{a}.h": f"#include <pollverbs/{b}.h>"
                      for a, b in ("ab", "ba")})
    assert len(problems) == 1 and problems[0].startswith("include cycle: ")


def test_a_library_outside_the_table_is_named(check):
    assert check({"lib/new/a.c": ""}) == [
        "lib/new/a.c: its folder has no place in test/support/layers.py"]


@pytest.mark.parametrize("folder", ["lib/verbs", "drivers/newcard", "apps/bench/shell"])
def test_headers_in_a_ring_are_named(check, folder):
    problems = check({f"{folder}/{a}.h": include(f"{b}.h") for a, b in ("ab", "bc", "ca")})
    assert problems == [
        f"include cycle: {folder}/a.h -> {folder}/b.h -> {folder}/c.h -> {folder}/a.h "
        "(a.h includes b.h; b.h includes c.h; c.h includes a.h)"]


MODULES = {"lib/mem/a.c": include("a.h", "b.h"), "lib/mem/a.h": "",
           "lib/mem/b.c": include("a.h", "b.h"), "lib/mem/b.h": "", "lib/mem/other.c": ""}


def test_modules_in_a_ring_are_named(check):
    assert check(MODULES) == ["include cycle of modules: lib/mem/a -> lib/mem/b -> lib/mem/a "
                              "(a.c includes b.h; b.c includes a.h)"]


def test_a_check_of_some_files_names_only_their_rings(check):
    assert check(MODULES, only=["lib/mem/b.c"])
    assert not check(MODULES, only=["lib/mem/other.c"])


def test_folders_in_a_ring_are_named(check):
    assert check({"apps/x/main.c": include("sub/a.h"), "apps/x/sub/a.h": include("../b.h"),
                  "apps/x/b.h": ""}) == [
        "include cycle of folders: apps/x -> apps/x/sub -> apps/x "
        "(main.c includes a.h; a.h includes b.h)"]


@pytest.mark.parametrize("way_back", [
    function("g", "f();"),
    function("g", "through();"),
    function("g") + "static const struct ops ops = {\n\t.run = f,\n};\n",
])
def test_a_common_header_hides_no_ring_of_calls(check, way_back):
    problem, = check({"apps/x/all.h": function("through", "f();", "static inline void"),
                      "apps/x/a.c": include("all.h") + function("f", "g();"),
                      "apps/x/b.c": include("all.h") + way_back})
    assert problem.startswith("call cycle: apps/x/a -> apps/x/b -> apps/x/a (f uses g; ")


@pytest.mark.parametrize("no_way_back", [
    function("g", '/* f() */ puts("f()");'),
    function("g", "struct f *p = q->f;"),
    function("f", kind="static void") + function("g", "f();"),
])
def test_a_name_that_is_not_the_function_makes_no_ring(check, no_way_back):
    assert check({"apps/x/a.c": function("f", "g();"), "apps/x/b.c": no_way_back}) == []


@pytest.mark.parametrize("sources, message", [
    ({"lib/mem/a.h": include("b.h"), "lib/mem/b.h": include("a.h")},
     "include cycle: lib/mem/a.h -> lib/mem/b.h -> lib/mem/a.h"),
    ({"lib/mem/a.h": include("verbs/b.h"), "lib/verbs/b.h": ""},
     "lib/mem/a.h: may not include lib/verbs/b.h"),
    ({"lib/mem/a.h": "", "lib/verbs/b.h": include("mem/a.h")}, None),
])
@pytest.mark.skipif(not shutil.which("clang-format"), reason="needs the tools of ./run lint")
def test_lint_fails_on_a_cycle_and_on_an_include_against_the_layers(tmp_path, sources, message):
    support = tmp_path / "test/support"
    support.mkdir(parents=True)
    for name in ("lint.py", "layers.py"):
        shutil.copy(Path(__file__).with_name(name), support)
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("/* SPDX-License-Identifier: BSD-3-Clause */\n" + text)
    (tmp_path / "compile_commands.json").write_text("[]")
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    done = subprocess.run([sys.executable, support / "lint.py", tmp_path, tmp_path / "lib"],
                          capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == bool(message), done.stdout + done.stderr
    assert (message or "0 failed checks") in done.stdout
