# SPDX-License-Identifier: BSD-3-Clause
"""Folders made of another Debian system's packages, in a cache. The host is left as it is."""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

SOURCE = Path(__file__).resolve().parents[2]
MAKING_SECONDS = 3600


def fail(text: str) -> NoReturn:
    sys.exit(f"run: {text}")


def output(*command: str | Path, seconds: int = 120) -> str:
    """Run a program to its end. If it fails, so do we, with all that it said."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace",
                              timeout=seconds, env=os.environ | {"LC_ALL": "C"})
    except (OSError, subprocess.TimeoutExpired) as error:
        fail(f"cannot run {command[0]}: {error}")
    if done.returncode:
        fail(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def packages_of(*lists: str) -> list[str]:
    texts = ((SOURCE / f"config/packages/{name}.txt").read_text() for name in lists)
    return sorted(set(re.sub("#.*", "", "\n".join(texts)).split()))


def mirror() -> str:
    """Where the host's apt gets Debian's main archive."""
    found = output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian",
                   "Label: Debian").split()
    if not found:
        fail("apt knows no mirror of Debian; have one among its sources, and run `apt-get update`")
    return found[0]


def proxy_options() -> list[str]:
    settings = output("apt-config", "dump", "--no-empty").splitlines()
    return [f"--aptopt={line}" for line in settings
            if re.match(r"Acquire::https?::Proxy", line, re.IGNORECASE)]


def cached_root(name: str, suite: str, options: list[str],
                finish: Callable[[Path], None] = lambda _: None) -> Path:
    """The root that mmdebstrap makes with these options, made first if it is missing."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pollverbs/systems"
    entry = cache / f"{name}-{hashlib.sha256(repr((suite, options)).encode()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)

    with open(cache / f"{name}.lock", "w", encoding="ascii") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():
            print(f"run: making {entry} from Debian's packages", file=sys.stderr)
            work = cache / f"{name}.partial"
            output("rm", "-rf", "--one-file-system", work)
            output("mmdebstrap", *options, *proxy_options(), '--aptopt=Acquire::Retries "3"',
                   "--format=directory", suite, work, f"deb {mirror()} {suite} main",
                   seconds=MAKING_SECONDS)
            finish(work)
            # An entry appears whole or not at all.
            work.rename(entry)
    return entry
