# SPDX-License-Identifier: BSD-3-Clause
"""plv-info --selftest, on the models of adapters."""

import json
import re
import subprocess

import pytest

ERDMA_LACKS = {"srq", "dc"}


@pytest.fixture
def selftest(program):
    return lambda *arguments: subprocess.run(
        [program("plv-info"), "--selftest", *arguments],
        capture_output=True, text=True, timeout=100)


def checks_of(run):
    return {line["check"]: line for line in map(json.loads, run.stdout.splitlines()[1:])}


@pytest.mark.parametrize("options, skipped, levels", [
    ("personality=iwarp", {"datagram", *ERDMA_LACKS}, "levels 0 1 2 3"),
    ("personality=roce", ERDMA_LACKS, "levels 0 1 2 3"),
    ("personality=roce,via=udp", ERDMA_LACKS, "levels 0 1 2 3"),
    ("atomics=off,mtt_va=off,extend_db=off", {"atomics", "datagram", *ERDMA_LACKS},
     "levels 0 1 1 1"),
    ("model=mlx5", set(), "levels 1 1 1 1"),
])
def test_the_model_passes_every_check_that_it_offers(selftest, options, skipped, levels):
    run = selftest("-d", f"emu,{options}", "--json")
    assert (run.returncode, run.stderr) == (0, ""), run.stdout
    checks = checks_of(run)
    assert {name for name in checks if checks[name]["result"] != "passed"} == skipped
    assert checks["tables"]["detail"] == levels


def test_a_hung_adapter_fails_and_the_manual_lists_each_check(selftest, source_dir):
    run = selftest("-d", "emu,stall_after=30,cmd_timeout_ms=1000")
    assert run.returncode == 1
    assert "timed out" in run.stdout and "send us this report" in run.stderr
    names = re.findall(r"^(?:failed|skipped) +(\S+)", run.stdout, re.MULTILINE)
    for page, lacks in ("erdma", ERDMA_LACKS), ("mlx5", set()):
        manual = (source_dir / f"docs/internals/{page}.md").read_text()
        listed = re.findall(r"^\|[^|]+\| `([a-z-]+)` \|$", manual, re.MULTILINE)
        assert listed == [name for name in names if name not in lacks]


def test_without_a_device_or_an_adapter_it_offers_the_model(selftest, program):
    if "vfio-pci" in subprocess.check_output([program("plv-info")], text=True, timeout=60):
        pytest.skip("this machine has an adapter, which the self-test would reset")
    run = selftest()
    assert (run.returncode, run.stdout) == (1, "")
    assert "no ERDMA adapter" in run.stderr and "-d emu" in run.stderr


def test_noiommu_beside_a_device_string_is_refused(selftest):
    run = selftest("-d", "emu", "--noiommu")
    assert run.returncode == 2 and "noiommu=1" in run.stderr
