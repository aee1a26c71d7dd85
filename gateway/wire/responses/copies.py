"""A stream gives a call's arguments up to four times, and clients differ in which they read. The last is judged."""

from collections import defaultdict

from gateway.wire import common
from gateway.wire.jsonio import Json, Object, Path, count, dig, has_content, loads_or_none, string
from gateway.wire.responses.request import ARGUMENT_KEYS

# The middle of an event's type -> the place in the item that such events fill.
ARGUMENT_EVENTS: dict[str, Path] = {
    "function_call_arguments": ("arguments",),
    "custom_tool_call_input": ("input",),
    "shell_call_command": ("action", "commands"),
    "apply_patch_call_operation_diff": ("operation", "diff"),
}
_WHOLE_TEXT_KEYS = ("arguments", "input", "command", "diff")


def all_agree(added: Object, events: list[Object], final: Object) -> bool:
    """Whether the item as it was added, the joined deltas and each whole text say nothing but what `final` says."""
    if not all(_is_start_of(added.get(key), final.get(key)) for key in ("type", "name", "namespace", *ARGUMENT_KEYS)):
        return False
    deltas: dict[Path, list[str]] = defaultdict(list)
    texts: list[tuple[Path, Json]] = []
    for event in events:
        path = _path_filled_by(event)
        if path is None:
            continue
        if event.get("name") not in (None, "", final.get("name")):
            return False
        deltas[path].append(common.as_text(event.get("delta")))
        texts += [(path, event[key]) for key in _WHOLE_TEXT_KEYS if key in event]
    texts += [(path, "".join(pieces)) for path, pieces in deltas.items()]
    return all(not text or _is_same(text, dig(final, *path)) for path, text in texts)


def _path_filled_by(event: Object) -> Path | None:
    name, _, _ = string(event.get("type")).removeprefix("response.").partition(".")
    path = ARGUMENT_EVENTS.get(name)
    if path and name == "shell_call_command":
        return (*path, count(event.get("command_index")) or 0)
    return path


def _is_start_of(early: Json, final: Json) -> bool:
    """An item is added with some of its values still empty."""
    if early == final or early == "{}" or not has_content(early):
        return True
    if isinstance(early, dict):
        return all(_is_start_of(value, dig(final, key)) for key, value in early.items())
    return _is_same(early, final)


def _is_same(copy: Json, final: Json) -> bool:
    """JSON may be spaced differently, and no arguments may be written as `{}`."""
    if copy == final:
        return True
    parsed = loads_or_none(common.as_text(copy).strip() or "{}")
    return parsed is not None and parsed == loads_or_none(common.as_text(final) or "{}")
