"""Which folder a conversation's agent works in, as its harness states it."""

import re
from collections.abc import Mapping
from pathlib import Path

from gateway.base.recent import Recent
from gateway.harnesses.profile import Profile
from gateway.policy import conversation
from gateway.proxy.hooks import Call, readable

_LITERAL_START = re.compile(r"(?<!\\)[\w<][\w <>:'-]{4,}(?![?*])")


class Workspaces:
    def __init__(self, profiles: Mapping[str, Profile], home: str) -> None:
        self._patterns = list(dict.fromkeys(pattern for profile in profiles.values() for pattern in profile.workspace))
        # The literal start of each pattern can be looked for without parsing.
        starts = (_LITERAL_START.search(pattern.pattern) for pattern in self._patterns)
        self.signs = list(dict.fromkeys(start[0].encode() for start in starts if start))
        self._known: Recent[tuple[object, ...], str] = Recent(256)
        here = Path.cwd()
        self._fallback = "/workspace" if Path(home).is_relative_to(here) else str(here)

    def of(self, call: Call | None) -> str:
        return (call and self._stated(call)) or self._fallback

    def remember(self, reply_id: str, workspace: str) -> None:
        self._known.put((reply_id,), workspace)

    def _stated(self, call: Call) -> str | None:
        """From the harness's own text, never from a tool result. A conversation states it the same way throughout."""
        key = call.signs.workspace
        if key and (known := self._known.get(key)) is not None:
            return known
        request = readable(call) if key or call.signs.held else None
        if request is None:
            return None
        found = (
            conversation.stated_workspace(request.blocks, self._patterns)
            or self._known.get((request.previous_id,))
            or ""
        )
        if key and not call.signs.held:
            self._known.put(key, found)
        return found
