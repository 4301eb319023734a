# SPDX-License-Identifier: BSD-3-Clause
"""The run script installs only what is missing. apt-get and sudo are stand-ins here."""

import os
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs Debian's dpkg")


@pytest.fixture
def run(tmp_path, source_dir):
    shutil.copy(source_dir / "run", tmp_path)
    (tmp_path / "config/packages").mkdir(parents=True)
    (tmp_path / "calls").touch()
    for name, body in ("sudo", 'exec "$@"'), ("apt-get", f'echo "$*" >>"{tmp_path}/calls"; false'):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def call(command, packages):
        (tmp_path / "config/packages/build.txt").write_text(packages)
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        done = subprocess.run([tmp_path / "run", command], env=env, capture_output=True, text=True)
        return done, (tmp_path / "calls").read_text().splitlines()
    return call


def test_installed_packages_need_no_apt(run):
    done, calls = run("build", "# comment\ndpkg # installed\n\nbash\n")
    assert calls == []
    assert "meson.build" in done.stderr  # it went on to configure


def test_failed_install_updates_the_index_retries_and_names_the_remedy(run):
    done, calls = run("build", "dpkg\nplv-absent\n")
    assert [call.split()[-1] for call in calls] == ["plv-absent", "update", "plv-absent"]
    assert done.returncode == 1
    assert "apt-get install --no-install-recommends plv-absent\n" in done.stderr


def test_unreadable_list_is_an_error(run):
    done, _ = run("lint", "dpkg\n")
    assert done.returncode == 1
    assert "cannot tell which packages are missing" in done.stderr


def test_unknown_command_gives_the_usage(run):
    done, calls = run("tset", "plv-absent\n")
    assert (done.returncode, calls) == (2, [])
    assert "unknown command 'tset'" in done.stderr
