"""The little of IP, TCP and netfilter's log that the tap needs. No I/O."""

import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass

_LOGGED_PACKET = 0x400  # NFULNL_MSG_PACKET
_PAYLOAD = 9  # NFULA_PAYLOAD
_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}
_TCP_HEADER = 20

type Endpoint = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Packet:
    family: socket.AddressFamily
    protocol: str  # tcp, udp, icmp or ip
    source: Endpoint
    destination: Endpoint  # the port is 0 where the protocol has none
    header: bytes
    segment: bytes

    def with_checksum(self) -> bytes:
        """A TCP packet, fit to be sent again. On the loopback the kernel leaves its checksum unfinished."""
        addresses = self.header[12:20] if self.family == socket.AF_INET else self.header[8:40]
        blank = self.segment[:16] + bytes(2) + self.segment[18:]
        summed = addresses + struct.pack("!HH", socket.IPPROTO_TCP, len(blank)) + blank + bytes(len(blank) % 2)
        checksum = -int.from_bytes(summed) % 0xFFFF
        return self.header + blank[:16] + checksum.to_bytes(2) + blank[18:]


def logged_packets(messages: bytes) -> Iterator[Packet]:
    for message in _records(messages, "IH"):
        if struct.unpack_from("IH", message)[1] != _LOGGED_PACKET:
            continue
        for attribute in _records(message[20:], "HH"):
            if struct.unpack_from("HH", attribute)[1] == _PAYLOAD:
                yield _packet(attribute[4:])


def _records(data: bytes, head: str) -> Iterator[bytes]:
    """Netlink's messages, and their attributes: each begins with its length, and is padded to four bytes."""
    while data:
        length = struct.unpack_from(head, data)[0]
        yield data[:length]
        data = data[length + -length % 4 :]


def _packet(data: bytes) -> Packet:
    if data[0] >> 4 == 4:
        family = socket.AF_INET
        header_length = (data[0] & 15) * 4
        number = data[9]
        addresses = data[12:16], data[16:20]
    else:
        family = socket.AF_INET6
        header_length = 40
        number = data[6]
        addresses = data[8:24], data[24:40]
    protocol = _PROTOCOLS.get(number, "ip")
    segment = data[header_length:]
    if protocol == "tcp" and len(segment) < _TCP_HEADER:
        protocol = "ip"
    ports = segment[:4] if protocol in ("tcp", "udp") else b""
    source = socket.inet_ntop(family, addresses[0]), int.from_bytes(ports[:2])
    destination = socket.inet_ntop(family, addresses[1]), int.from_bytes(ports[2:])
    return Packet(family, protocol, source, destination, data[:header_length], segment)
