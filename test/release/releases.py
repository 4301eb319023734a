# SPDX-License-Identifier: BSD-3-Clause
"""Export each commit of config/releases from the history, and build what the tests run of it.

Usage: releases.py BUILD_DIR
"""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MESON = "/usr/bin/meson"
PROGRAMS = {
    "hello": "apps/examples",
    "tick-to-order": "apps/examples",
    "block-store": "apps/examples",
    "dpdk-app": "apps/examples",
    "plv-bench": "apps/bench",
    "plv-info": "apps/info",
    "conformance": "test/conformance",
}


def commits() -> list[str]:
    lines = (ROOT / "config/releases").read_text().splitlines()
    return [commit for line in lines if (commit := line.partition("#")[0].strip())]


def run(*command: str | Path) -> None:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}release: {shlex.join(words)} has failed")


class Release:
    def __init__(self, build_dir: Path, commit: str) -> None:
        self.commit = commit
        self.folder = build_dir / "releases" / commit
        self.source = self.folder / "source"
        self.build = self.folder / "build"  # has the shared library

    def program(self, name: str) -> Path:
        return self.build / PROGRAMS[name] / name if name in PROGRAMS else self.folder / name

    def export(self) -> None:
        found = subprocess.run(["git", "-C", ROOT, "cat-file", "-e", f"{self.commit}^{{commit}}"],
                               capture_output=True, text=True)
        if found.returncode:
            sys.exit(f"{found.stderr}release: commit {self.commit} of config/releases is not in "
                     f"the git history of {ROOT}; use a full clone, or run git fetch --unshallow")
        if self.source.exists():
            return
        archive, partial = self.folder / "source.tar", self.folder / "partial"
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        run("git", "-C", ROOT, "archive", "--output", archive, self.commit)
        shutil.unpack_archive(archive, partial)
        archive.unlink()
        partial.rename(self.source)

    def compile(self) -> None:
        if not (self.build / "build.ninja").exists():
            print(f"release: building {self.commit[:7]} in {self.folder}", file=sys.stderr)
            # A later compiler's warnings cannot be mended in a release.
            run(MESON, "setup", self.build, self.source, "-Ddebug=false", "-Dwerror=false")
        run(MESON, "compile", "-C", self.build, *PROGRAMS)

        cc = ["cc", "-O1", "-D_GNU_SOURCE", f"-I{self.source}/lib/verbs/include"]
        library = [f"-L{self.build}", "-lpollverbs"]
        run(*cc, "-o", self.program("cm-peer"), HERE / "cm_peer.c", *library)
        objects = sorted(self.program("conformance").with_suffix(".p").glob("*.o"))
        run(*cc, "-o", self.program("conformance-split"), HERE / "second_end.c", *objects,
            "-no-pie", "-Wl,--wrap=fork,--wrap=socketpair", *library, "-lcmocka", "-pthread")


def main() -> None:
    if not commits():
        sys.exit("release: config/releases names no commit")
    for commit in commits():
        release = Release(Path(sys.argv[1]).resolve(), commit)
        release.export()
        release.compile()


if __name__ == "__main__":
    main()
