# SPDX-License-Identifier: BSD-3-Clause
"""An ordinary user's programs find the device where they would find a card."""

import pytest

DEVICE = "/sys/class/infiniband/plv0"
TREES = "find /dev/shm -maxdepth 1 -name 'pollverbs-sysfs-*' | wc -l"


@pytest.mark.parametrize("layout, flags, interface", [
    ("udp", "-U_FORTIFY_SOURCE", "plv0"), ("shm", "-D_FILE_OFFSET_BITS=64", "plv0"),
    ("one-host", "-D_FORTIFY_SOURCE=2", "plv0"),
    ("two-hosts", "-D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64", "v0"),
    ("two-hosts-ip", "-U_FORTIFY_SOURCE", "v0")])
def test_every_route_of_libc(user, compiled, layout, flags, interface):
    user.install(compiled("cc", "routes.c", "-lrdmacm", "-libverbs", *flags.split()))
    assert user.script(f"$A routes; {TREES}", layout) == f"{interface}\n0\n"


def test_files_say_what_the_verbs_say(user):
    output = user.script(f"""
        $A ls /sys/class/infiniband
        $A ls -lR /dev/infiniband {DEVICE}/ >/dev/null
        $A ls {DEVICE}/device/net
        $A sh -c 'cd {DEVICE}/ports/1; cat state link_layer gids/0 gid_attrs/*/0'
        $A python3 -c 'import pathlib; print(pathlib.Path("{DEVICE}/node_guid").read_text())'
        $A ibv_devinfo""", "two-hosts-ip")
    *lines, guid, _, rest = output.split("\n", 9)
    assert lines == ["plv0", "v0", "4: ACTIVE", "Ethernet",
                     "0000:0000:0000:0000:0000:ffff:c000:0201", "v0", "RoCE v2"]
    assert f"node_guid:\t\t\t{guid}\n" in rest


def test_programs_without_verbs_see_the_hosts_own_interfaces(user):
    assert user.script("$A hostname -I").strip() == ""


def test_looking_does_not_open_a_device_that_one_process_owns(user):
    assert user.script(f"a plv-run -d 0000:ff:1f.7 cat {DEVICE}/node_type 2>&1") == "1: CA\n"


def test_killed_process_leaves_files_only_until_the_next_one_ends(user):
    assert user.script(f"""
        mkfifo -m 666 pipe
        $A bash -c 'cd {DEVICE}; echo >$HOME/pipe; read <$HOME/pipe; cat node_type; true' &
        read <pipe
        for i in 1 2 3; do $A bash -c 'test -d {DEVICE} && kill -9 $$' || true; done
        {TREES}
        $A true
        {TREES}
        echo >pipe
        wait $!
        {TREES}""").split("\n") == ["2", "1", "1: CA", "0", ""]


def test_files_return_after_a_program_has_closed_every_descriptor(user):
    assert user.script(f"""$A python3 -c 'if True:
        import os
        os.stat("{DEVICE}")
        os.closerange(3, 1000)
        os.system("true")
        print(*os.listdir("/sys/class/infiniband"))'
        {TREES}""") == "plv0\n0\n"


def test_files_go_to_tmp_where_dev_shm_is_read_only(user):
    assert user.script("mount -o remount,ro /dev/shm; $A ls /sys/class/infiniband") == "plv0\n"
