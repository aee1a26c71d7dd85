"""Faults in watching never harm a call. They are counted, shown and stored."""

import logging
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable

from gateway.base.redact import redact_text

log = logging.getLogger(__name__)

_QUIET_SECONDS = 10  # between repeats of one kind on the terminal


class Faults:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._unsaved: dict[str, tuple[str, int]] = {}
        self._shown: dict[str, tuple[float, str]] = {}

    def report(self, kind: str, message: str, credentials: Iterable[str] = ()) -> None:
        """`credentials` are those of the call at fault, which an error's text could quote."""
        if sys.exception():
            log.debug("A fault of the kind %r:", kind, exc_info=True)
        message = redact_text(message[:4000], credentials)[:500]
        with self._lock:
            self.counts[kind] += 1
            self._unsaved[kind] = message, self._unsaved.get(kind, ("", 0))[1] + 1
            at, last = self._shown.get(kind, (-math.inf, ""))
            if time.monotonic() - at < _QUIET_SECONDS and (last == message or self.counts[kind] > 20):
                return
            self._shown[kind] = time.monotonic(), message
        log.warning("%s%s", message, f" ({self.counts[kind]} such faults so far)" if self.counts[kind] > 1 else "")

    def unsaved(self) -> dict[str, tuple[str, int]]:
        """By kind: the latest message, and how many there were."""
        with self._lock:
            return dict(self._unsaved)

    def saved(self, kind: str, count: int) -> None:
        with self._lock:
            message, total = self._unsaved.pop(kind)
            if total > count:
                self._unsaved[kind] = message, total - count


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
