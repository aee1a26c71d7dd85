"""Wrapping a stdio server. Its stderr is ours, and so are its exit status and its crash.

A harness waits for its servers at every start, so this module imports nothing heavy.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from gateway.proxy.mcp.opening import Guard

if TYPE_CHECKING:
    from gateway.proxy.mcp.inspector import Inspector, Step

MAX_LINE = 128 << 20
_MAX_BACKLOG = 256 << 20
_LOADING_SECONDS = 5
_FORWARDED = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")


class Watcher:
    """Inspects copies of the messages on its own thread, so that, once it has loaded, nothing waits for it."""

    def __init__(self, make: Callable[[], "Inspector"]) -> None:
        self._queue: queue.SimpleQueue[tuple[bool, bytes, float] | None] = queue.SimpleQueue()
        self._put = [0, 0]  # bytes, by direction; each has one writer
        self._taken = self._dropped = 0
        self._answered, self._loaded = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, args=[make], daemon=True)
        self._thread.start()

    def saw(self, from_client: bool, line: bytes) -> None:
        if sum(self._put) - self._taken > _MAX_BACKLOG:
            self._dropped += 1
            return
        self._put[from_client] += len(line)
        if from_client and not self._loaded.is_set() and b"tools/call" in line:
            # A harness may kill its servers half a second after the last answer, which is less than loading takes.
            self._answered.set()
            self._loaded.wait(_LOADING_SECONDS)
            self._loaded.set()
        self._queue.put((from_client, line, time.time()))

    def passed_on(self) -> None:
        self._answered.set()

    def close(self) -> None:
        self._answered.set()
        self._queue.put(None)
        self._thread.join()
        if self._dropped:
            print(f"gateway: {self._dropped} MCP messages were relayed but not recorded.", file=sys.stderr)

    def _run(self, make: Callable[[], "Inspector"]) -> None:
        self._answered.wait(1)  # loading competes for the interpreter, so the handshake goes first
        try:
            inspector = make()
        except Exception as error:
            print(f"gateway: MCP calls are relayed but not recorded: {error}", file=sys.stderr)
            return
        finally:
            self._loaded.set()
        while item := self._queue.get():
            from_client, line, at = item
            self._taken += len(line)
            (inspector.from_client if from_client else inspector.from_server)(line, at)
        inspector.close("the server ended before it answered")
        inspector.server.store.close()


def wrap(command: Sequence[str], env: Mapping[str, str], guard: Guard | None, watcher: Watcher | None) -> int:
    """Relay until the server ends, and return its status; negative for a signal. Raises OSError if it cannot start."""
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, bufsize=0)
    assert child.stdin and child.stdout
    for name in _FORWARDED:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: child.send_signal(number))
    to_server, to_client = _Sink(child.stdin), _Sink(open(1, "wb", 0, closefd=False))  # noqa: SIM115
    held: list[threading.Thread] = []

    def take(step: "Step") -> None:
        if step.forward is not None:
            to_server.send(step.forward)
        if step.reply is not None:
            to_client.send(step.reply)

    def inspector_for(from_client: bool, line: bytes) -> "Inspector | None":
        """None if the line passes as it is. Raises EOFError if nothing may pass."""
        if guard is None or guard.keeps(from_client, line):
            return None
        if inspector := guard.inspector():
            return inspector
        raise EOFError

    def load(guard: Guard) -> None:
        guard.answered.wait(1)  # loading competes for the interpreter, so the handshake goes first
        if not guard.inspector():
            child.kill()

    def from_client() -> None:
        for line in _lines(0):
            if watcher:
                watcher.saw(True, line)
            try:
                inspector = inspector_for(True, line)
            except EOFError:
                break
            if inspector is None:
                to_server.send(line, exact=True)
            elif wait := (step := inspector.from_client(line)).wait:
                held.append(threading.Thread(target=lambda wait: take(wait()), args=[wait], daemon=True))
                held[-1].start()
            else:
                take(step)
        for thread in held:
            thread.join()
        to_server.close()

    def from_server(descriptor: int) -> None:
        for line in _lines(descriptor):
            if watcher:
                watcher.saw(False, line)
            try:
                inspector = inspector_for(False, line)
            except EOFError:
                break
            edited = inspector.from_server(line) if inspector else line
            if not to_client.send(edited, exact=edited is line):
                break
            if watcher:
                watcher.passed_on()
            if guard:
                guard.answered.set()
        assert child.stdout
        child.stdout.close()

    if guard:
        threading.Thread(target=load, args=[guard], daemon=True).start()
    threading.Thread(target=from_client, daemon=True).start()
    reader = threading.Thread(target=from_server, args=[child.stdout.fileno()], daemon=True)
    reader.start()
    status = child.wait()
    if guard and guard.is_loading:  # the server's last message may be waiting for it
        guard.inspector()
        to_client.last = time.monotonic()
    # A process that the server left behind may hold the pipe open, but what the server wrote must all be delivered.
    while reader.is_alive() and (to_client.busy or time.monotonic() - to_client.last < 1):
        reader.join(0.05)
    reader.join(0.5)
    return status


class _Sink:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self.last = time.monotonic()

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    def send(self, line: bytes, exact: bool = False) -> bool:
        """False if the reader has gone."""
        rest = memoryview(line if exact or line.endswith(b"\n") else line + b"\n")
        with self._lock:
            try:
                while rest:
                    written = self._file.write(rest)
                    rest = rest[written or 0 :]
                    if written is None:  # the other side made the pipe non-blocking
                        time.sleep(0.001)
            except (OSError, ValueError):
                return False
            self.last = time.monotonic()
        return True

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._file.close()


def _lines(descriptor: int) -> Iterator[bytes]:
    """Each with its line end. A line over the limit comes in pieces, none of which is JSON."""
    buffer = bytearray()
    while True:
        try:
            chunk = os.read(descriptor, 1 << 20)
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
