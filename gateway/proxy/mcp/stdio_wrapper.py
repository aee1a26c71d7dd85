"""The process that a harness starts in place of a stdio server. It passes on the server's stderr and exit status.

This only moves lines between two pipes and the socket to stdio_door.py, so it imports nothing heavy.
"""

import json
import os
import queue
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from gateway.base.processes import startable
from gateway.proxy.mcp.stdio_frames import HEADER, MAX_LINE, READ_AT_ONCE, FrameKind, Hello, Welcome

_MAX_BACKLOG = 256 << 20  # bytes of copies that wait for the guard
_LOADING_SECONDS = 5
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")
_HANDSHAKE_METHODS = {
    *("initialize", "notifications/initialized", "server/discover", "ping"),
    *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
}


class Wrapper:
    """With `waits_for_guard` a message passes only once inspected; without, the guard gets copies.

    The guard may load while the handshake passes, and its welcome can turn the flag on.
    """

    def __init__(self, link: socket.socket, hello: Hello, waits_for_guard: bool, may_load: threading.Event) -> None:
        self.waits_for_guard = waits_for_guard
        self.failure: str | None = None  # why there is no guard, or no longer one
        self.dropped_copies = 0
        self._link = link
        self._may_load = may_load
        self._welcome: Welcome | None = None
        self._answered_hello = threading.Event()
        self._is_opening = True  # no message has had to wait for the guard yet
        self._is_ending = False
        self._child: subprocess.Popen[bytes] | None = None
        self._to_guard = _Outlet(link.makefile("wb", 0))
        self._to_client = _Outlet(open(1, "wb", 0, closefd=False))  # noqa: SIM115
        self._last_from_server: float | None = None  # None while a line of the server's is being passed on
        self._tell(FrameKind.HELLO, json.dumps(hello).encode())
        self._listener = _in_thread(self._listen)

    def welcome(self) -> Welcome | None:
        """Waits for the guard. None if it failed."""
        self._may_load.set()
        self._answered_hello.wait()
        self._is_opening = False
        return self._welcome

    def run(self, command: Sequence[str], env: Mapping[str, str]) -> int:
        """Until the server ends. Returns its status, negative for a signal. Raises OSError if it cannot start."""
        command = startable(command, env)
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, bufsize=0)
        assert child.stdin and child.stdout
        for name in _FORWARDED:
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda number, _: child.send_signal(number))
        self._child = child
        self._to_server = _Outlet(child.stdin)
        self._last_from_server = 0
        self._stop_if_unguarded()
        with _killed_with_this_process(child):
            _in_thread(self._relay_client)
            server_relay = _in_thread(self._relay_server, child.stdout)
            status = child.wait()
        # What the server wrote must all be delivered, but a process that it left behind may hold the pipe open.
        ended_at = time.monotonic()
        while server_relay.is_alive():
            last = self._last_from_server
            if last is not None and time.monotonic() - max(last, ended_at) > 1:
                break
            server_relay.join(0.05)
        self._is_ending = True
        self._may_load.set()
        self._tell(FrameKind.SERVER_ENDED)
        self._listener.join()
        self._to_client.drain()
        return status

    def _relay_client(self) -> None:
        for line in _lines(0):
            if self.waits_for_guard and not (self._is_opening and _is_handshake(line)):
                self._have_inspected(FrameKind.FROM_CLIENT, line)
            else:
                self._copy_from_client(line)
            self._to_server.drain()
        if self.waits_for_guard and not self._is_opening:
            self._tell(FrameKind.CLIENT_ENDED)
        else:
            self._to_server.close()

    def _copy_from_client(self, line: bytes) -> None:
        if not self._answered_hello.is_set() and b"tools/call" in line:
            # A harness may kill its servers half a second after the last answer, which is less than loading takes.
            self._may_load.set()
            self._answered_hello.wait(_LOADING_SECONDS)
            self._answered_hello.set()  # so that only the first call waits
        self._copy(FrameKind.COPY_FROM_CLIENT, line)
        self._to_server.send(line)

    def _relay_server(self, output: IO[bytes]) -> None:
        for line in _lines(output.fileno()):
            self._last_from_server = None
            if self.waits_for_guard and not self._is_opening:
                self._have_inspected(FrameKind.FROM_SERVER, line)
            else:
                self._copy(FrameKind.COPY_FROM_SERVER, line)
                self._to_client.send(line)
            is_read = self._to_client.drain()
            self._may_load.set()
            self._last_from_server = time.monotonic()
            if not is_read:
                break
        output.close()

    def _have_inspected(self, kind: FrameKind, line: bytes) -> None:
        self._is_opening = False
        self._may_load.set()
        self._tell(kind, line)
        self._to_guard.drain()

    def _copy(self, kind: FrameKind, line: bytes) -> None:
        if self._to_guard.backlog > _MAX_BACKLOG:
            self.dropped_copies += 1
        else:
            self._tell(kind, line)

    def _tell(self, kind: FrameKind, data: bytes = b"") -> None:
        self._to_guard.send(HEADER.pack(kind, time.time(), len(data)) + data)

    def _listen(self) -> None:
        """It never waits for a pipe, so a server that is slow to read cannot hold up its own answers."""
        with suppress(OSError), self._link.makefile("rb") as frames:
            while len(header := frames.read(HEADER.size)) == HEADER.size:
                kind, _, size = HEADER.unpack(header)
                self._obey(kind, frames.read(size))
        if not (self._is_ending and self._welcome):
            self.failure = self.failure or "The gateway that inspects this server's messages has stopped."
        self._answered_hello.set()
        self._stop_if_unguarded()

    def _obey(self, kind: int, data: bytes) -> None:
        match kind:
            case FrameKind.WELCOME:
                welcome: Welcome = json.loads(data)
                self.waits_for_guard = self.waits_for_guard or welcome["waits_for_guard"]
                self._welcome = welcome
                self._answered_hello.set()
            case FrameKind.REFUSED:
                self.failure = data.decode()
            case FrameKind.TO_SERVER:
                self._to_server.send(data)
            case FrameKind.TO_CLIENT:
                self._to_client.send(data)
            case FrameKind.END_SERVER_INPUT:
                self._to_server.close()

    def _stop_if_unguarded(self) -> None:
        if self.waits_for_guard and self.failure and self._child:
            self._child.kill()


class _Outlet:
    """Writes to a file from a thread of its own, in order."""

    def __init__(self, file: IO[bytes] | socket.SocketIO) -> None:
        self._file = file
        self._queue: queue.Queue[bytes | None] = queue.Queue()
        self._queued = self._written = 0  # bytes
        self._is_open = True
        _in_thread(self._work)

    @property
    def backlog(self) -> int:
        return self._queued - self._written

    def send(self, data: bytes) -> None:
        self._queued += len(data)
        self._queue.put(data)

    def close(self) -> None:
        self._queue.put(None)

    def drain(self) -> bool:
        """Wait until all is written. False if the reader has gone."""
        self._queue.join()
        return self._is_open

    def _work(self) -> None:
        while True:
            data = self._queue.get()
            try:
                if data is None:
                    self._file.close()
                else:
                    self._written += len(data)
                    self._write(memoryview(data))
            except (OSError, ValueError):
                self._is_open = False
            self._queue.task_done()

    def _write(self, data: memoryview) -> None:
        while data:
            written = self._file.write(data)
            if written is None:  # the other side made the pipe non-blocking
                time.sleep(0.001)
            data = data[written or 0 :]


@contextmanager
def _killed_with_this_process(child: subprocess.Popen[bytes]) -> Iterator[None]:
    """SIGKILL cannot be passed on, so a shell waits for the end of a pipe that only this process holds."""
    if os.name != "posix":
        yield
        return
    command = ["/bin/sh", "-c", f"read _; kill -9 {child.pid}"]
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, env={}, start_new_session=True
    ) as watcher:
        yield
        watcher.kill()


def _in_thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def _is_handshake(line: bytes) -> bool:
    try:
        return json.loads(line.decode())["method"] in _HANDSHAKE_METHODS
    except (ValueError, TypeError, KeyError, RecursionError):
        return False


def _lines(descriptor: int) -> Iterator[bytes]:
    """Each with its line end. A line over the limit comes in pieces, none of which is JSON."""
    buffer = bytearray()
    while True:
        try:
            chunk = os.read(descriptor, READ_AT_ONCE)
        except BlockingIOError:
            time.sleep(0.001)
            continue
        except OSError:
            chunk = b""
        *whole, rest = chunk.split(b"\n")
        for line in whole:
            yield bytes(buffer) + line + b"\n"
            buffer.clear()
        buffer += rest
        if buffer and (not chunk or len(buffer) > MAX_LINE):
            yield bytes(buffer)
            buffer.clear()
        if not chunk:
            return
