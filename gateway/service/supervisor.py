"""The process that a service manager starts. It holds the ports, and a `gateway start` serves them.

On SIGHUP it starts another gateway, from the code and settings now on disk. Only when that one is ready is the old one
told to finish its calls and go. So no connection is refused, and a mistake in the settings leaves the old one at work.
"""

import asyncio
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from gateway.base.errors import UserError
from gateway.base.listening import listen
from gateway.config.options import load_config
from gateway.service import running

type _Address = tuple[str, int]


class Supervisor:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._listeners: dict[tuple[str, _Address], socket.socket] = {}  # by the setting and its value
        self._serving: asyncio.subprocess.Process | None = None
        self._watchers: set[asyncio.Task[None]] = set()  # one for each gateway that is still alive
        self._events: asyncio.Queue[str] = asyncio.Queue()

    async def run(self) -> int:
        """Returns the exit status. It is 1 if the gateway died, and the service manager then starts all anew."""
        if sys.platform == "win32":
            raise UserError("The service needs Unix signals. On Windows, have your system run `gateway start`.")
        loop = asyncio.get_running_loop()
        for number, event in ((signal.SIGHUP, "restart"), (signal.SIGTERM, "stop"), (signal.SIGINT, "stop")):
            loop.add_signal_handler(number, self._events.put_nowait, event)
        await self.replace_gateway()
        while (event := await self._events.get()) == "restart":
            try:
                await self.replace_gateway()
            except UserError as error:
                with suppress(OSError):  # the log's disk may be full, and the old gateway must go on
                    print(f"Not restarted: {error}", file=sys.stderr, flush=True)
        self._close_listeners(keep=[])
        self._retire(successor=None)
        await asyncio.gather(*self._watchers)
        return 0 if event == "stop" else 1

    async def replace_gateway(self) -> None:
        """Raises UserError if the new one does not start. The old one, and its ports, then stay as they were."""
        in_use = list(self._listeners.values())
        try:
            listeners = self._listen()
            process = await self._start_gateway(listeners)
        except UserError:
            self._close_listeners(keep=in_use)
            raise
        self._retire(successor=process)
        self._close_listeners(keep=listeners)
        watcher = asyncio.create_task(self._watch(process))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)

    async def _start_gateway(self, listeners: list[socket.socket]) -> asyncio.subprocess.Process:
        """Returns once it serves."""
        descriptors = [listener.fileno() for listener in listeners]
        command = [sys.executable, "-P", "-m", "gateway", "start"]
        command += [word for descriptor in descriptors for word in ("--listener", str(descriptor))]
        try:
            process = await asyncio.create_subprocess_exec(*command, pass_fds=descriptors)
        except OSError as error:
            raise UserError(f"Cannot run {sys.executable}: {error.strerror}.") from None
        while not running.is_announced(self._home, process.pid):
            if process.returncode is not None:
                raise UserError("The gateway did not start. Its reason is above.")
            await asyncio.sleep(0.05)
        return process

    def _listen(self) -> list[socket.socket]:
        """The relay's socket, then the forward proxy's if it has one."""
        config = load_config(self._home)
        listeners = []
        for setting, port in (("port", config.port), ("proxy_port", config.proxy_port)):
            if port is None:
                continue
            key = (setting, (config.host, port))
            if key not in self._listeners:
                self._listeners[key] = listen(config.host, port, f"`{setting}` in gateway.toml")
            listeners.append(self._listeners[key])
        return listeners

    def _close_listeners(self, keep: list[socket.socket]) -> None:
        for key, listener in list(self._listeners.items()):
            if listener not in keep:
                self._listeners.pop(key).close()

    def _retire(self, successor: asyncio.subprocess.Process | None) -> None:
        if self._serving and self._serving.returncode is None:
            self._serving.terminate()
        self._serving = successor

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        await process.wait()
        running.forget(self._home, process.pid)
        if process is self._serving:
            self._events.put_nowait("died")
