"""What a sealed command sends without the proxy: TCP joins the forward door's tunnels, and the rest is refused."""

import asyncio
import errno
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial

from gateway.policy.egress import EgressPolicy, is_local
from gateway.proxy.capacity import Full
from gateway.proxy.forward import machine
from gateway.proxy.forward.dialer import Refusal, canonical
from gateway.proxy.forward.door import ForwardDoor
from gateway.proxy.forward.names import NameServer
from gateway.proxy.forward.packets import Endpoint, Packet
from gateway.proxy.forward.streams import Stream
from gateway.proxy.forward.tap import Tap
from gateway.record.faults import describe

_DNS_PORT = 53
_HANDSHAKE_SECONDS = 5
_ONLY_TCP = "only TCP can leave a sealed network"
_REPEAT_SECONDS = 1

type _Ends = tuple[Endpoint, Endpoint]  # a connection's source and destination


class DirectDoor:
    def __init__(self, tap: Tap, forward: ForwardDoor, policy: Callable[[], EgressPolicy]) -> None:
        self._tap = tap
        self._forward = forward
        self._policy = policy
        self._names = NameServer(policy, forward.ledger)
        self._opening: dict[_Ends, asyncio.Future[Stream]] = {}
        self._just_refused: set[tuple[str, Endpoint]] = set()
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(self._tap.log, self._read_log)
        for sockets in self._tap.families.values():
            sockets.names.setblocking(False)
            loop.add_reader(sockets.names, self._answer_datagram, sockets.names)
            server = await asyncio.start_server(self._accept, sock=sockets.listener, backlog=2048, limit=1 << 18)
            self._servers.append(server)

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(self._tap.log)
        for sockets in self._tap.families.values():
            loop.remove_reader(sockets.names)
        for server in self._servers:
            server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _read_log(self) -> None:
        try:
            packets = list(self._tap.stopped_packets())
        except OSError as error:
            if error.errno == errno.ENOBUFS:
                self._forward.faults.report("relay", "Packets came too fast, so some were refused without a row.")
            return
        for packet in packets:
            ends = packet.source, packet.destination
            if packet.protocol != "tcp":
                self._record_other_protocol(packet)
            elif ends not in self._opening:  # else it was sent again while we dial
                self._opening[ends] = asyncio.get_running_loop().create_future()
                self._spawn(self._connect(packet))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _record_other_protocol(self, packet: Packet) -> None:
        stream = packet.protocol, packet.destination
        if stream in self._just_refused:
            return
        self._just_refused.add(stream)
        asyncio.get_running_loop().call_later(_REPEAT_SECONDS, self._just_refused.discard, stream)
        address, port = packet.destination
        row = self._forward.ledger.open(self._names.name_at(address) or address, port, packet.protocol, None)
        row.rule = _ONLY_TCP
        self._forward.ledger.close(row)

    async def _connect(self, opening: Packet) -> None:
        ends = opening.source, opening.destination
        arrival = self._opening[ends]
        try:
            with self._forward.capacity:
                await self._serve(opening)
        except (Refusal, Full, OSError, EOFError):
            pass  # the row or a fault says why, or the client left
        except Exception as error:
            self._forward.faults.report("relay", f"A direct connection failed inside the gateway: {describe(error)}")
        finally:
            if self._opening.get(ends) is arrival:
                del self._opening[ends]
                self._tap.refuse(opening)
            else:
                arrival.result().close()

    async def _serve(self, opening: Packet) -> None:
        address, port = opening.destination
        if port == _DNS_PORT:
            await self._answer_stream(await self._admit(opening))
            return
        host = self._names.name_at(address) or self._listed_name(canonical(address), port)
        # With no server on either loopback, this is a program that waits for its own to start, and no egress.
        if is_local(address) and not await self._is_meant_for_the_host(host, address, port):
            return
        row = self._forward.ledger.open(host, port, "tcp", None)
        await self._forward.tunnel(row, partial(self._admit, opening))

    def _listed_name(self, address: str, port: int) -> str:
        """The address's name in /etc/hosts if the policy speaks of it, or else the address."""
        policy = self._policy()
        names = machine.names_in_hosts_file(address)
        for pattern in (*policy.deny, *policy.allow):
            for name in (address, *names):
                if pattern.matches(name, port):
                    return name
        return address

    async def _is_meant_for_the_host(self, host: str, address: str, port: int) -> bool:
        if self._policy().by_address(host, address, port).allowed:
            return True
        return await asyncio.to_thread(machine.is_listening, address, port)

    async def _admit(self, opening: Packet) -> Stream:
        arrival = self._opening[opening.source, opening.destination]
        self._tap.admit(opening)
        return await asyncio.wait_for(asyncio.shield(arrival), _HANDSHAKE_SECONDS)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        source, destination = map(writer.get_extra_info, ("peername", "sockname"))
        arrival = source and destination and self._opening.pop((source[:2], destination[:2]), None)
        if not arrival:
            writer.close()
            return
        arrival.set_result(Stream(reader, writer))
        with suppress(OSError):
            writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _answer_datagram(self, server: socket.socket) -> None:
        with suppress(OSError):
            message, asked_at, _, client = server.recvmsg(4096, 64)
            if reply := self._names.reply(message):
                server.sendmsg([reply], asked_at, 0, client)

    async def _answer_stream(self, client: Stream) -> None:
        while True:
            length = int.from_bytes(await client.reader.readexactly(2))
            reply = self._names.reply(await client.reader.readexactly(length))
            if reply is None:
                return
            client.write(len(reply).to_bytes(2) + reply)
            await client.drain()
