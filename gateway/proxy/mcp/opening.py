"""A guard that loads while the client and the server introduce themselves.

A harness waits for its servers at every start, and loading a policy takes several times as long as the rest of ours.
"""

import json
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gateway.base import paths

if TYPE_CHECKING:
    from gateway.proxy.mcp.inspector import Inspector

_OPENING = {
    *("initialize", "notifications/initialized", "server/discover", "ping"),
    *("tools/list", "prompts/list", "resources/list", "resources/templates/list"),
}
_MAX_WAITING = 4 << 20
_BEYOND_CALLS = re.compile(r"^\[*(mcp|inject)\b", re.MULTILINE)


def only_judges_calls(specs: Sequence[str]) -> bool:
    """Whether these are built-in packs that leave the opening alone. A user's file is read first: it may be wrong."""
    packs = {f"builtin:{path.stem}": path for path in paths.bundled("policies").glob("*.toml")}
    return packs.keys() >= set(specs) and not any(
        _BEYOND_CALLS.search(one.read_text("utf-8")) for one in packs.values()
    )


class Guard:
    """Until the inspector is loaded, the opening's messages pass and are kept for it. Every other one waits."""

    def __init__(self, make: Callable[[], "Inspector"]) -> None:
        self._make = make
        self._inspector: Inspector | None = None
        self.failure: Exception | None = None
        self._loading, self._lock = threading.Lock(), threading.Lock()
        self._kept: list[tuple[bool, bytes, float]] = []
        self._kept_bytes = 0
        self.answered = threading.Event()

    @property
    def is_loading(self) -> bool:
        return not (self._inspector or self.failure)

    def keeps(self, from_client: bool, line: bytes) -> bool:
        """Whether this message may pass as it is, to be inspected later."""
        if self._inspector or self._kept_bytes + len(line) > _MAX_WAITING or (from_client and not _opens(line)):
            return False
        with self._lock:
            if not self.is_loading:
                return False
            self._kept.append((from_client, line, time.time()))
            self._kept_bytes += len(line)
        return True

    def inspector(self) -> "Inspector | None":
        """Waits for the loading. None if that failed."""
        with self._loading:
            if self.is_loading:
                try:
                    self._load()
                except Exception as error:
                    self.failure = error
        return self._inspector

    def _load(self) -> None:
        inspector = self._make()
        with self._lock:
            for from_client, line, at in self._kept:
                (inspector.from_client if from_client else inspector.from_server)(line, at)
            self._inspector, self._kept = inspector, []


def _opens(line: bytes) -> bool:
    try:
        return json.loads(line.decode())["method"] in _OPENING
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
