"""Pinning: noticing when a server's command, instructions or tools differ from those first seen."""

import hashlib
import json
import logging
import time
from collections.abc import Mapping

from gateway.base.difftext import invisible_characters, json_diff
from gateway.base.redact import redact_text
from gateway.config.upstreams import mask_path_secrets
from gateway.store import pins
from gateway.store.side_store import SideStore
from gateway.wire.jsonio import Json, Object, arr, compact, loads, loads_or_none, string

log = logging.getLogger(__name__)

_IN_USE_SECONDS = 86400  # another server counts as offering a name if it did so this lately


class Pins:
    """With `hold`, each method gives back the pinned form of what has changed."""

    def __init__(self, server: str, store: SideStore) -> None:
        self._server = server
        self._store = store
        self._warned: set[bytes] = set()

    def launch(self, command: list[str], hold: bool) -> bool:
        """Whether the command, or URL, is the pinned one."""
        return not self._observe("launch", {"": _without_url_secrets(command)}, hold)

    def instructions(self, text: str, hold: bool) -> str:
        changed = self._observe("instructions", {"": text}, hold)
        return string(loads(changed[""]["pinned"] or "null")) if changed and hold else text

    def tools(self, listed: list[Object], last_page: bool, hold: bool) -> list[Object]:
        names = [redact_text(string(tool.get("name"))) for tool in listed]
        unique = _numbered_if_repeated(names)  # a client may use either of two namesakes, so both are compared
        changed = self._observe("tool", dict(zip(unique, listed, strict=True)), hold, last_page)
        with self._store.connection() as db:
            twins = pins.other_servers(db, self._server, names, time.time() - _IN_USE_SECONDS)
        for other in dict.fromkeys(twin["server"] for twin in twins):
            shared = ", ".join(twin["name"] for twin in twins if twin["server"] == other)
            self._warn_once(f"Both {self._server} and {other} offer: {shared[:300]}.")
        if not hold:
            return listed
        shown = []
        for name, tool in zip(unique, listed, strict=True):
            if name not in changed:
                shown.append(tool)
            elif pinned := changed[name]["pinned"]:  # a new tool has no pinned form
                shown.append(loads(pinned))
        return shown

    def _observe(
        self, kind: str, values: Mapping[str, Json], hold: bool, complete: bool = False
    ) -> dict[str, pins.PinRow]:
        texts = {name: _canonical(value) for name, value in values.items()}
        with self._store.connection() as db:
            masked = _masked_command if kind == "launch" else redact_text
            changed = pins.observe(db, self._server, kind, texts, complete, masked)
        for name, text in texts.items():
            what = f"the tool {name}" if kind == "tool" else f"the {kind}"
            if hidden := invisible_characters(text):
                self._warn_once(f"In {what} of {self._server} are invisible characters: {', '.join(hidden)}.")
            if name in changed:
                verb = "added" if changed[name]["pinned"] is None else "changed"
                then = "It is held back until" if hold else "To stop this warning:"
                diff = json_diff(changed[name]["pinned"], text)[:2000]
                self._warn_once(
                    f"The server {self._server} {verb} {what}. {then} `gateway pins accept {self._server}`.\n{diff}"
                )
        return changed

    def _warn_once(self, message: str) -> None:
        digest = hashlib.sha256(message.encode(errors="replace")).digest()
        if digest not in self._warned and len(self._warned) < 1000:
            self._warned.add(digest)
            log.warning("%s", message)


def _numbered_if_repeated(names: list[str]) -> list[str]:
    unique = []
    seen = set()
    for number, name in enumerate(names, 1):
        unique.append(f"{name} ({number})" if name in seen else name)
        seen.add(name)
    return unique


def _without_url_secrets(command: list[str]) -> list[str]:
    """A bridge to a remote server takes its URL, whose path may be the credential."""
    return [mask_path_secrets(word) if "://" in word else word for word in command]


def _masked_command(pinned: str) -> str:
    words = [redact_text(string(word)) for word in arr(loads_or_none(pinned))]
    return _canonical(_without_url_secrets(words))


def _canonical(value: Json) -> str:
    """The order of keys is no change."""
    return redact_text(compact(json.loads(json.dumps(value, sort_keys=True, default=lambda numeral: numeral.text))))
