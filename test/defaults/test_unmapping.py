# SPDX-License-Identifier: BSD-3-Clause
"""Registered memory goes away. Requests for it fail, and what comes there next is left alone."""

import mmap
import os

import pytest

from actors import KIB, MIB, READ, RECEIVE, SEND, SUCCESS, WRITE, connect, request

AT_ONCE = 4
SIZE, PIECE, STREAM_DEPTH = 2 * MIB, 16 * KIB, 8
OLD, SENT, NEW = 1, 2, 3
DEVICES = ["shm", "udp", "emu", "drop-in-shm", "drop-in-udp"]
# Where in a region the requests go. Every way of losing memory loses the PIECE there.
AIM = SIZE - 4 * PIECE


def pages_of(buffer):
    """The whole pages of it."""
    start = -(-buffer.address // mmap.PAGESIZE) * mmap.PAGESIZE
    return buffer.part(start - buffer.address,
                       (buffer.address + buffer.length - start) // mmap.PAGESIZE * mmap.PAGESIZE)


def aim_at(region):
    return pages_of(region).part(AIM, PIECE)


def refill(actor, region):
    """Map new memory where the requests go. It must be vacant."""
    actor.do("mmap_in_hole", *aim_at(region)[:2])


def by_munmap(actor, region):
    actor.do("munmap", *region[:2])
    refill(actor, region)


def by_partial_munmap(actor, region):
    actor.do("munmap", *aim_at(region)[:2])
    refill(actor, region)


def by_mmap_fixed(actor, region):
    actor.do("mmap_over", *region[:2])


def by_mremap_away(actor, region):
    actor.do("mremap", *region[:2], SIZE, actor.do("mmap", SIZE))
    refill(actor, region)


def by_mremap_onto(actor, region):
    actor.do("mremap", actor.do("mmap", PIECE), PIECE, PIECE, aim_at(region).address)


def by_mremap_shrinking(actor, region):
    actor.do("mremap", *region[:2], SIZE // 2, 0)
    refill(actor, region)


def by_mremap_growing(actor, region):
    """The region's last page is in the way, so the rest must move."""
    actor.do("mremap", region.address, SIZE - mmap.PAGESIZE, 2 * SIZE, 0)
    refill(actor, region)


def by_shmdt(actor, region):
    actor.do("shmdt", region.address)
    refill(actor, region)


def by_free_through_a_pointer(actor, region):
    actor.do("free_by_pointer", region.address)
    refill(actor, region)


def by_free(actor, region):
    actor.do("free", region.address)
    refill(actor, region)


def by_realloc_growing(actor, region):
    actor.do("realloc", region.address, 8 * SIZE)
    refill(actor, region)


def by_realloc_shrinking(actor, region):
    actor.do("realloc", region.address, SIZE // 2)
    refill(actor, region)


def regrow_heap(actor, region):
    assert int(actor.do("break")) <= aim_at(region).address
    while int(actor.do("break")) < region.address + SIZE:
        actor.do("realloc", 0, 4 * SIZE)


def by_free_that_trims(actor, region):
    actor.do("free", region.address)
    regrow_heap(actor, region)


def by_malloc_trim(actor, region):
    actor.do("free", region.address)
    actor.do("malloc_trim")
    regrow_heap(actor, region)


def check_loss_under_stream(requester, target, region, lose):
    connect(requester, target)
    aim = target.fill(aim_at(region), OLD)
    local = requester.buffer(STREAM_DEPTH * PIECE).part(0, PIECE)
    requester.fill(local, SENT)
    assert requester.do("stream", *request(0, WRITE, local, aim), NEW) == "flowing"
    lose(target, region)
    target.fill(aim, NEW)
    error, disclosed = map(int, requester.answer().split())
    assert error != SUCCESS and disclosed == 0
    # The first failure flushed the others, so try each kind of request by itself.
    for opcode in WRITE, READ:
        connect(requester, target)
        assert requester.perform(opcode, local, aim) != SUCCESS
    assert target.holds(aim, NEW) and requester.holds(local, SENT)


def cases(kinds):
    """Each way on shm, udp and emu. The drop-in has the same mechanism, so it gets the first."""
    return pytest.mark.parametrize("device, memory, lose", [
        (device, *kind) for device in DEVICES
        for kind in (kinds[:1] if device.startswith("drop-in") else kinds)])


@cases([("mmap", by_munmap), ("mmap", by_mmap_fixed), ("mmap", by_mremap_away),
        ("mmap", by_mremap_onto), ("mmap", by_mremap_shrinking), ("mmap", by_mremap_growing),
        ("shmat", by_shmdt)])
def test_target_survives_unmapping_under_a_stream(stage, device, memory, lose):
    requester, target = stage.pair(device)
    check_loss_under_stream(requester, target, target.buffer(SIZE, memory), lose)


@pytest.mark.parametrize("device", ["shm", "udp", "emu"])
@pytest.mark.parametrize("lose", [by_munmap, by_mmap_fixed])
def test_target_survives_unmapping_of_fast_memory(stage, device, lose):
    requester, target = stage.pair(device)
    check_loss_under_stream(requester, target, target.buffer(SIZE, "plv_mem_alloc"), lose)


@cases([("malloc", by_free), ("malloc", by_free_through_a_pointer), ("malloc", by_realloc_growing),
        ("malloc", by_realloc_shrinking)])
def test_target_survives_when_glibc_unmaps_a_block(stage, device, memory, lose):
    requester, target = stage.pair(device)
    check_loss_under_stream(requester, target, target.buffer(SIZE, memory), lose)


@pytest.mark.parametrize("device", ["shm", "udp", "emu"])
@pytest.mark.parametrize("lose, threshold", [(by_free_that_trims, MIB), (by_malloc_trim, 1 << 30)])
def test_target_survives_when_glibc_trims_the_heap(stage, device, lose, threshold):
    requester, target = stage.pair(device)
    region = target.register(int(target.do("malloc_at_break", SIZE, threshold)), SIZE)
    check_loss_under_stream(requester, target, region, lose)


@pytest.mark.parametrize("device", DEVICES)
def test_rest_of_a_partly_unmapped_region_works(stage, device):
    requester, target = stage.pair(device)
    region = target.buffer(SIZE)
    check_loss_under_stream(requester, target, region, by_partial_munmap)
    connect(requester, target)
    local = requester.buffer(2 * PIECE)
    source, copy = requester.fill(local.part(0, PIECE), SENT), local.part(PIECE, PIECE)
    for neighbour in region.part(AIM - PIECE, PIECE), region.part(AIM + PIECE, PIECE):
        requester.fill(copy, OLD)
        assert requester.perform(WRITE, source, neighbour) == SUCCESS
        assert requester.perform(READ, copy, neighbour) == SUCCESS
        assert target.holds(neighbour, SENT) and requester.holds(copy, SENT)
    assert requester.perform(WRITE, source, region.part(AIM - PIECE + 1, PIECE)) != SUCCESS
    assert target.holds(aim_at(region), NEW)


@pytest.mark.parametrize("device", DEVICES)
def test_requests_with_unmapped_local_buffers_fail(stage, device):
    owner, peer = stage.pair(device)
    theirs = peer.fill(peer.buffer(PIECE), SENT)
    for opcode in SEND, WRITE, READ, RECEIVE:
        connect(owner, peer)
        region = owner.buffer(SIZE)
        local = aim_at(region)
        if opcode == RECEIVE:
            owner.post(1, RECEIVE, local)
        by_munmap(owner, region)
        owner.fill(local, NEW)
        if opcode == RECEIVE:
            assert peer.perform(SEND, theirs) != SUCCESS
            assert owner.completion().status != SUCCESS
        else:
            assert owner.perform(opcode, local, theirs) != SUCCESS
        assert owner.holds(local, NEW) and peer.holds(theirs, SENT)


@pytest.mark.parametrize("device", ["shm", "udp", "emu"])
def test_send_that_waits_for_a_receive_does_not_carry_new_memory(stage, device):
    sender, receiver = stage.pair(device)
    connect(sender, receiver, "one-call")
    region, inbox = sender.fill(sender.buffer(SIZE), OLD), receiver.buffer(SIZE)
    sender.post(1, SEND, region)
    by_munmap(sender, region)
    sender.fill(aim_at(region), NEW)
    receiver.post(2, RECEIVE, inbox)
    assert sender.completion().status != SUCCESS
    assert not receiver.has_traces(inbox, NEW)


@pytest.mark.parametrize("device", ["shm", "udp", "emu", "drop-in-udp"])
def test_programs_own_userfaultfd_sees_faults_and_the_unmapping(stage, device):
    requester, target = stage.pair(device)
    region = target.buffer(SIZE)
    page = aim_at(region).part(0, mmap.PAGESIZE)
    if error := int(target.do("userfaultfd", *page[:2])):
        pytest.skip(f"no userfaultfd: {os.strerror(error)}")
    connect(requester, target)
    requester.post(1, WRITE, requester.fill(requester.buffer(page.length), SENT), page)
    assert target.numbers("supply_page") == [page.address]
    assert requester.completion().status == SUCCESS and target.holds(page, SENT)

    def lose(actor, region):
        start = page.address
        assert actor.numbers("munmap_watched", start, PIECE) == [start, start + PIECE]
        refill(actor, region)
    check_loss_under_stream(requester, target, region, lose)
