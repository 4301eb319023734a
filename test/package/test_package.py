# SPDX-License-Identifier: BSD-3-Clause
"""What is committed, packaged and installed outside the checkout, as users would get it."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MESON = "/usr/bin/meson"
TOOLS = ["plv-bench", "plv-emu", "plv-info", "plv-run", "plv-setup"]


def run(*command, cwd=None, **env):
    done = subprocess.run([str(word) for word in command], cwd=cwd, env=os.environ | env,
                          capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


class Installation:
    def __init__(self, prefix, sysroot=""):
        self.prefix = prefix
        self.libdir = next(prefix.glob("lib/**/libpollverbs.a")).parent
        self.env = {"LD_LIBRARY_PATH": str(self.libdir), "PKG_CONFIG_SYSROOT_DIR": str(sysroot),
                    "PKG_CONFIG_PATH": str(self.libdir / "pkgconfig")}
        # Only a package that is not where it belongs needs help to find the library.
        self.tool_env = self.env if sysroot else {"LD_LIBRARY_PATH": ""}

    def flags(self, *options):
        return shlex.split(run("pkg-config", *options, "pollverbs", **self.env))


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A clone that is configured for clang; the package is built by gcc."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", ROOT.as_uri(), folder / "source")
    run(MESON, "setup", folder / "build", folder / "source", f"--prefix={folder / 'prefix'}",
        "-Dtests=false", "-Doptimization=1", "-Ddebug=false", CC="clang")
    return folder


def install_from_clone(clone):
    run(MESON, "install", "-C", clone / "build")
    return Installation(clone / "prefix")


def install_from_package(clone):
    run(MESON, "dist", "-C", clone / "build", "--no-tests")
    folder = clone / "debian"
    shutil.unpack_archive(next(clone.glob("build/meson-dist/*.tar.xz")), folder)
    run("dpkg-buildpackage", "--build=binary", "--no-sign", cwd=next(folder.iterdir()),
        DEB_BUILD_OPTIONS="noautodbgsym", PATH="/usr/bin:/bin")
    packages = Path(os.environ["PLV_BUILD_DIR"]) / "packages"
    packages.mkdir(exist_ok=True)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "--extract", package, folder / "root")
        shutil.copy(package, packages)
    return Installation(folder / "root/usr", folder / "root")


@pytest.fixture(scope="module", params=[install_from_clone, install_from_package])
def installed(request, clone):
    return request.param(clone)


@pytest.mark.parametrize("test", ["send_lat", "write_bw"])
def test_installed_benchmark_moves_verified_data_through_the_driver(installed, test):
    result = json.loads(run(installed.prefix / "bin/plv-bench", test, "-d", "emu", "--pair",
                            "--verify", "-n", "2000", "--json", cwd="/", **installed.tool_env))
    assert (result["verified"], result["errors"], result["iterations"]) == (True, 0, 2000)


@pytest.mark.parametrize("compiler", [["gcc", "-std=c11"], ["g++", "-x", "c++", "-std=c++17"]])
def test_hello_builds_with_pkg_config(installed, compiler, tmp_path):
    run(*compiler, "-Wall", "-Werror", installed.prefix / "share/pollverbs/examples/hello.c",
        *installed.flags("--cflags", "--libs"), "-o", tmp_path / "hello")
    assert run(tmp_path / "hello", **installed.env) == "SUCCESS: hello, RDMA\n"


def test_hello_links_with_the_static_library(installed, tmp_path):
    flags = [flag.replace("-lpollverbs", "-l:libpollverbs.a")
             for flag in installed.flags("--cflags", "--libs", "--static")]
    run("gcc", installed.prefix / "share/pollverbs/examples/hello.c", *flags, "-o",
        tmp_path / "hello")
    assert run(tmp_path / "hello", "emu") == "SUCCESS: hello, RDMA\n"


def test_cmake_finds_the_package_for_c_and_cxx(installed, tmp_path):
    run("cmake", "-S", Path(__file__).parent / "cmake", "-B", tmp_path,
        f"-DCMAKE_PREFIX_PATH={installed.prefix}")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "hello") == run(tmp_path / "hello-static") == "SUCCESS: hello, RDMA\n"
    assert "max_message is 1:" in run(tmp_path / "sized")


def test_static_library_has_the_symbols_of_the_shared_one_and_no_others(installed):
    def defined(option, name):
        symbols = run("nm", "--defined-only", option, installed.libdir / name)
        return set(re.findall(r"(?m)^\w+ [^A] (\w+)", symbols))

    assert defined("--extern-only", "libpollverbs.a") == defined("--dynamic", "libpollverbs.so")


def test_installed_launcher_finds_the_drop_in(installed):
    assert "plv0" in run(installed.prefix / "bin/plv-run", "-d", "shm", "ibv_devices", cwd="/",
                         **installed.tool_env)


def test_shared_library_has_a_soname_and_versioned_symbols(installed):
    dump = run("objdump", "-pT", installed.libdir / "libpollverbs.so").split()
    assert dump[dump.index("SONAME") + 1] == "libpollverbs.so.0"
    assert dump[dump.index("plv_post_send") - 1] == "POLLVERBS_0"


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_runs_and_has_a_man_page(installed, tool):
    assert tool in run(installed.prefix / "bin" / tool, "--help", **installed.tool_env)
    page = next(installed.prefix.glob(f"share/man/man1/{tool}.1*"))
    assert tool.upper() in run("zcat", "--force", page)
