# SPDX-License-Identifier: BSD-3-Clause
"""tgt's iSER target, and libiscsi as its initiator."""

import pytest

TARGET = "iqn.2000-01.example:disk"
SESSIONS = 3
WRITTEN = 511 * 512


@pytest.mark.parametrize("layout", ["shm", "one-host", "two-hosts"])
def test_data_arrives_and_no_session_stays(user, compiled, layout, monkeypatch, build_dir):
    if not (build_dir / "tgt/usr/sbin/tgtd").exists():
        pytest.skip("tgt is missing: ./run test unpacks Debian's package")
    for name in ("tgtd", "tgtadm"):
        user.install(build_dir / "tgt/usr/sbin" / name)
    # meson sets this, and libiscsi 1.19 takes the memory of a new connection for zeroed.
    monkeypatch.delenv("MALLOC_PERTURB_", raising=False)
    user.install(compiled("cc", "initiator.c", "-liscsi"))
    output = user.script(f"""
        export TGT_IPC_SOCKET=$PWD/control
        admin() {{ a tgtadm --lld iser "$@"; }}
        is_idle() {{ admin --mode target --op show >shown && ! grep -q 'I_T nexus:' shown; }}
        a truncate -s 1M disk
        $A tgtd --foreground --iser pool_sz_mb=16 >server.log 2>&1 &
        await grep -qs 'listening on RDMA-CM' server.log
        await admin --mode target --op new --tid 1 --targetname {TARGET}
        admin --mode logicalunit --op new --tid 1 --lun 1 --backing-store $PWD/disk
        admin --mode target --op bind --tid 1 --initiator-address ALL
        admin --mode target --op bind --tid 1 --initiator-name iqn.2000-01.example:initiator
        $B initiator iser://$ADDRESS/{TARGET}/1 0 abandon || test $? = 137
        for seed in $(seq {SESSIONS}); do $B initiator iser://$ADDRESS/{TARGET}/1 $seed; done
        await is_idle
        cat shown""", layout)
    assert output.count("checked\n") == SESSIONS + 1 and TARGET in output
    assert (user.work / "disk").read_bytes()[:WRITTEN] == \
        bytes(i % 251 + SESSIONS for i in range(WRITTEN))
