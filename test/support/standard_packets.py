# SPDX-License-Identifier: BSD-3-Clause
"""Check, from a capture, that a host has sent only what the InfiniBand standard defines."""

import ipaddress
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

BTH, RETH, AETH, IMMEDIATE, ICRC = 12, 16, 4, 4, 4
CNP, DATAGRAMS = 0x81, (0x64, 0x65)

# By opcode: its name, and the bytes of headers after the BTH.
RC = {
    0x00: ("SEND FIRST", 0), 0x01: ("SEND MIDDLE", 0),
    0x02: ("SEND LAST", 0), 0x03: ("SEND LAST", IMMEDIATE),
    0x04: ("SEND ONLY", 0), 0x05: ("SEND ONLY", IMMEDIATE),
    0x06: ("WRITE FIRST", RETH), 0x07: ("WRITE MIDDLE", 0),
    0x08: ("WRITE LAST", 0), 0x09: ("WRITE LAST", IMMEDIATE),
    0x0a: ("WRITE ONLY", RETH), 0x0b: ("WRITE ONLY", RETH + IMMEDIATE),
    0x0c: ("READ", RETH),
    0x0d: ("RESPONSE FIRST", AETH), 0x0e: ("RESPONSE MIDDLE", 0),
    0x0f: ("RESPONSE LAST", AETH), 0x10: ("RESPONSE ONLY", AETH),
    0x11: ("ACK", AETH), 0x12: ("ACK", AETH + 8), 0x13: ("ATOMIC", 28), 0x14: ("ATOMIC", 28),
    0x16: ("SEND LAST", 4), 0x17: ("SEND ONLY", 4),
}


def _sent_by(capture: Path, address: str) -> Iterator[bytes]:
    """Each IPv4 packet's UDP payload, from a file that `capture=` has written."""
    data, at, source = capture.read_bytes(), 24, ipaddress.IPv4Address(address).packed
    while at < len(data):
        (length,) = struct.unpack_from("I", data, at + 8)
        packet = data[at + 16:at + 16 + length]
        at += 16 + length
        if packet[12:16] == source:
            yield packet[28:]


def _fault(packet: bytes, path_mtu: int) -> str:
    if packet[0] not in RC:
        return "its opcode is not RC's"
    name, headers = RC[packet[0]]
    size = len(packet) - BTH - headers - ICRC - (packet[1] >> 4 & 3)
    least, most = {"FIRST": (path_mtu, path_mtu), "MIDDLE": (path_mtu, path_mtu),
                   "LAST": (1, path_mtu), "ONLY": (0, path_mtu)}.get(name.split()[-1], (0, 0))
    if packet[1] & 0xf or packet[4] & 0x3f or packet[8] & 0x7f:
        return "it has reserved bits set"
    if len(packet) % 4 or not least <= size <= most:
        return f"{name} has {size} bytes of data"
    if name == "WRITE ONLY" and struct.unpack_from("!I", packet, BTH + 12)[0] != size:
        return "its RETH has another length"
    # An ACK, an RNR NAK, or one of RC's four NAKs.
    if name.startswith(("ACK", "RESPONSE")) and headers and not (
            packet[BTH] < 0x40 or 0x60 <= packet[BTH] <= 0x63):
        return "its syndrome is reserved"
    return ""


def standard_packets(capture: Path, address: str, path_mtu: int = 1024) -> Counter[str]:
    """How many RC packets of each kind the host sent. ValueError names one that is not standard."""
    counts: Counter[str] = Counter()
    for packet in _sent_by(capture, address):
        if packet[0] == CNP or packet[0] in DATAGRAMS:
            continue
        if fault := _fault(packet, path_mtu):
            raise ValueError(f"{address} sent {packet[:32].hex()}: {fault}")
        counts[RC[packet[0]][0]] += 1
    return counts
