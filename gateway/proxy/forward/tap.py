"""The gateway's end of a sealed network, which launch/seal_make.py sets up.

The kernel drops the first packet of a connection and logs it here. Sent again with a mark, it either reaches our
listener or is reset. So `connect` succeeds inside only when it has succeeded outside.
"""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from gateway.proxy.forward.packets import Packet, logged_packets
from gateway.proxy.forward.streams import Stream

_ADMITTED = 1
_REFUSED = 2
_OUR_OWN = 3


class FamilySockets(NamedTuple):
    listener: socket.socket  # takes admitted connections, each with the address that it was meant for
    names: socket.socket  # UDP port 53 of every address
    raw: socket.socket


@dataclass(frozen=True)
class Tap:
    log: socket.socket
    families: dict[socket.AddressFamily, FamilySockets]
    supply: socket.socket  # answers an address family with a new socket of the sealed network

    def stopped_packets(self) -> Iterator[Packet]:
        """Raises OSError if the log overflowed, or is empty."""
        return logged_packets(self.log.recv(1 << 17, socket.MSG_DONTWAIT))

    def admit(self, opening: Packet) -> None:
        self._send_again(opening, _ADMITTED)

    def refuse(self, opening: Packet) -> None:
        self._send_again(opening, _REFUSED)

    async def connect_inside(self, addresses: list[str], port: int) -> Stream | None:
        """A connection to a server on the sealed network's own loopback, if there is one."""
        for address in addresses:
            with suppress(OSError):
                return await self._connect_inside(address, port)
        return None

    async def _connect_inside(self, address: str, port: int) -> Stream:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        if family not in self.families:
            raise OSError("IPv6 is turned off")
        self.supply.settimeout(1)
        self.supply.send(bytes([family]))
        _, descriptors, _, _ = socket.recv_fds(self.supply, 1, 1)
        if not descriptors:
            raise OSError("the seal's maker has ended")
        with socket.socket(fileno=descriptors[0]) as inner:
            inner.setblocking(False)
            inner.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, _OUR_OWN)
            await asyncio.get_running_loop().sock_connect(inner, (address, port))
            return Stream(*await asyncio.open_connection(sock=inner.dup()))

    def _send_again(self, opening: Packet, mark: int) -> None:
        raw = self.families[opening.family].raw
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
        raw.sendto(opening.with_checksum(), (opening.destination[0], 0))
