# SPDX-License-Identifier: BSD-3-Clause
import subprocess
from contextlib import ExitStack

import pytest


@pytest.fixture
def start():
    with ExitStack() as stack:
        def started(*command, **options):
            process = stack.enter_context(subprocess.Popen([str(word) for word in command],
                                                           stdout=subprocess.PIPE, **options))
            stack.callback(process.kill)
            return process

        yield started


@pytest.fixture
def info(program):
    return lambda *arguments: subprocess.run([program("plv-info"), *map(str, arguments)],
                                             capture_output=True, text=True, timeout=60)
