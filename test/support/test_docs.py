# SPDX-License-Identifier: BSD-3-Clause
"""The manual's links lead somewhere, and its first program runs."""

import re
import subprocess

import pytest

FOLDERS = ("apps", "config", "debian", "docs", "drivers", "lib", "test")


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def leads_somewhere(origin, link):
    path, _, anchor = link.partition("#")
    target = origin.parent / path if path else origin
    if not target.exists() or not anchor:
        return target.exists()
    headings = re.findall(r"(?m)^#+ (.*)", prose(target))
    return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_links_and_anchors_exist(source_dir):
    pages = [*source_dir.glob("*.md"), *source_dir.glob("docs/**/*.md")]
    assert [f"{page}: {link}" for page in pages
            for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page))
            if not leads_somewhere(page, link)] == []


def test_pages_that_the_source_names_exist(source_dir):
    files = [*source_dir.glob("*"), *(f for top in FOLDERS for f in source_dir.glob(f"{top}/**/*"))]
    assert [f"{file}: {link}" for file in files if file.is_file() and file.suffix != ".pyc"
            for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?",
                                   file.read_text(errors="replace"))
            if not leads_somewhere(source_dir / "run", link)] == []


@pytest.mark.parametrize("kind", ["shm", "udp", "emu,personality=roce"])
def test_first_program_sends_its_message(source_dir, build_dir, tmp_path, kind):
    code = re.search(r"(?s)```c\n(.*?)```", (source_dir / "docs/start.md").read_text())[1]
    message = tmp_path / "message"
    subprocess.run(["cc", "-Wall", "-Werror", "-xc", "-", f"-I{source_dir}/lib/verbs/include",
                    f"-L{build_dir}", f"-Wl,-rpath,{build_dir}", "-lpollverbs", "-o", message],
                   input=code, text=True, check=True, timeout=120)
    with subprocess.Popen([message, f"{kind},ip=127.16.0.1"], text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        assert server.stderr.readline() == "listening\n"
        subprocess.run([message, kind, "127.16.0.1:7471", "hello"], check=True, timeout=60)
        assert server.communicate(timeout=60) == ("received: hello\n", "")
    assert server.returncode == 0
