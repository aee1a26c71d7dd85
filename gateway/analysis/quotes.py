"""Figures and names for a page that is passed on: nothing that was said, and no home folder.

Text is kept only under the keys that are listed here, so a new key stays out until somebody adds it.
"""

import re
from pathlib import Path

from gateway.wire.jsonio import Json, Object

_IDS_AND_TIMES = ("id", "session", "thread", "parent_thread", "canary", "at", "started_at", "last_at", "ended_at")
_NAMES = ("label", "project", "harness", "model", "models", "unpriced_models", "name", "tool", "tools", "server")
_OF_THE_GUARD = ("verdict", "rule", "decision", "host", "layer", "stage", "encoding")
_OF_THE_METER = ("type", "kind", "purpose", "outcome", "usage_source", "truncated", "cache_break", "cause", "flags")
_OF_THE_BILL = ("currency", "ranked_by", "line", "action", "assumption")
_KEPT = frozenset((*_IDS_AND_TIMES, *_NAMES, *_OF_THE_GUARD, *_OF_THE_METER, *_OF_THE_BILL))
_NUMBERED = {"instruction_files": "File", "skills": "Skill"}  # their names are read from the prompt
_SETTINGS_THAT_NAME_ONLY_TOOLS = ("unused_server", "unused_tools", "large_results", "compact_earlier", "cache_lifetime")
_ANYONES_HOME = r"(?:/home|/Users|[A-Za-z]:\\Users)[/\\][^/\\]+"


def without_quotes(value: Json, key: str = "") -> Json:
    """Of a report, a timeline or a list of findings. `key` is the one that `value` stands under."""
    if isinstance(value, str):
        return _without_home(value) if key in _KEPT else None
    if isinstance(value, list):
        items = [without_quotes(item, key) for item in value]
        if key in _NUMBERED:
            return [item | {"name": f"{_NUMBERED[key]} {number}"} for number, item in enumerate(items, 1)]
        return items
    if not isinstance(value, dict):
        return value
    kept = {name: without_quotes(item, name) for name, item in value.items()}
    if value.get("error"):
        kept["error"] = "error"
    if "saving" in value and "action" in value:
        kept |= _words_of_finding(value)
    return kept


def _words_of_finding(finding: Object) -> Object:
    if finding["kind"] == "instructions":
        return {"title": "An instruction file is long", "setting": None}
    setting = finding["setting"] if finding["kind"] in _SETTINGS_THAT_NAME_ONLY_TOOLS else None
    return {"title": _without_home(finding["title"]), "setting": setting}


def _without_home(name: str) -> str:
    """A local model, for one, may be named by its file."""
    if "/" not in name and "\\" not in name:
        return name
    return re.sub(rf"{re.escape(str(Path.home()))}(?![\w.-])|{_ANYONES_HOME}", "~", name)
