# SPDX-License-Identifier: BSD-3-Clause
"""Tell a udp device on loopback that its packets came back. Run it in the test's namespace.

Usage: icmp.py DEVICE_IP PEER_IP [CODE:PAYLOAD_IN_HEX]...
"""

import socket
import struct
import sys

UNREACHABLE, ROCE_PORT = 3, 4791


def with_checksum(data: bytes, offset: int) -> bytes:
    checksum = 0xffff - int.from_bytes(data, "big") % 0xffff
    return data[:offset] + checksum.to_bytes(2, "big") + data[offset + 2:]


def main(device: str, peer: str, *errors: str) -> None:
    assert device.startswith("127.")
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP) as raw:
        for error in errors:
            code, text = error.split(":")
            payload = bytes.fromhex(text)
            udp = struct.pack("!4H", ROCE_PORT, ROCE_PORT, 8 + len(payload), 0) + payload
            header = struct.pack("!2B3H2BH4s4s", 0x45, 0, 20 + len(udp), 0, 0x4000, 64,
                                 socket.IPPROTO_UDP, 0, socket.inet_aton(device),
                                 socket.inet_aton(peer))
            message = struct.pack("!2B6x", UNREACHABLE, int(code)) + with_checksum(header, 10) + udp
            raw.sendto(with_checksum(message, 2), (device, 0))


if __name__ == "__main__":
    main(*sys.argv[1:])
