"""Time limits that do not count the time in which this process stood still, as it does while a laptop sleeps.

A limit is counted in ticks of at most a second, each set when the last one has run. A pause of any length costs one.
"""

import asyncio
import math
from collections.abc import Callable
from types import TracebackType

_FEWEST_TICKS = 4


class Countdown:
    """Calls `expire` after `seconds`, unless it is cancelled. It starts again whenever `progress()` has changed."""

    __slots__ = ("_expire", "_handle", "_left", "_loop", "_progress", "_seen", "_tick_seconds", "_ticks")

    def __init__(
        self, seconds: float, expire: Callable[[], object], progress: Callable[[], object] = lambda: None
    ) -> None:
        self._ticks = max(_FEWEST_TICKS, math.ceil(seconds))
        self._tick_seconds = seconds / self._ticks
        self._left = self._ticks
        self._expire = expire
        self._progress = progress
        self._seen = progress()
        self._loop = asyncio.get_running_loop()
        self._handle = self._loop.call_later(self._tick_seconds, self._tick)

    def cancel(self) -> None:
        self._handle.cancel()

    def _tick(self) -> None:
        self._left -= 1
        progress = self._progress()
        if progress != self._seen:
            self._seen = progress
            self._left = self._ticks
        if self._left:
            self._handle = self._loop.call_later(self._tick_seconds, self._tick)
        else:
            self._expire()


class Timeout:
    """Used as `asyncio.timeout` is. With `progress`, it limits a silence and not the whole."""

    def __init__(self, seconds: float, progress: Callable[[], object] = lambda: None) -> None:
        self._seconds = seconds
        self._progress = progress
        self._timeout = asyncio.timeout(None)

    def expired(self) -> bool:
        return self._timeout.expired()

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._countdown = Countdown(self._seconds, self._expire, self._progress)

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._countdown.cancel()
        await self._timeout.__aexit__(kind, error, trace)

    def _expire(self) -> None:
        self._timeout.reschedule(0)
