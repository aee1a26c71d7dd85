"""Hand changed settings to a harness without touching the user's files."""

import json
import os
import re
from contextlib import ExitStack
from itertools import count
from typing import Any

from gateway.base.errors import UserError
from gateway.harnesses import SECRET_PREFIX, configfiles
from gateway.harnesses.command import flags, lists, program_at
from gateway.harnesses.recipe import Overlay
from gateway.harnesses.settings import Settings
from gateway.launch.mirror import StandIn, substitute

type Changes = dict[tuple[str, ...], Any]  # a setting's path -> its new value

_NOT_FOR_A_VARIABLE = re.compile(r"\$\{|(^|\s)\$\w+$|\x00")  # it refers to one already, or none could hold it


def lay_over(
    overlay: Overlay,
    changes: Changes,
    settings: Settings,
    argv: list[str],
    env: dict[str, str],
    notes: list[str],
    stack: ExitStack,
) -> list[StandIn]:
    """Edits `argv`, `env` and `notes`. The temporary folders that it returns last as long as `stack`."""
    stand_ins: list[StandIn] = []
    at = program_at(argv) + 1
    if overlay.after:
        places = [place for place in range(at, len(argv)) if argv[place] in overlay.after]
        if not places:
            notes.append(f"Only these subcommands can be pointed at the gateway: {', '.join(overlay.after)}.")
            return stand_ins
        at = places[0] + 1
    if overlay.assignments:
        # Beside the user's last: flags after a subcommand may replace all those before it.
        at = max((flag.end for flag in flags(argv, overlay.assignments)), default=at)
        pairs = [f"{'.'.join(path)}={json.dumps(value, ensure_ascii=False)}" for path, value in changes.items()]
        argv[at:at] = [word for pair in pairs for word in (overlay.assignments[0], pair)]
        return stand_ins
    given = list((lists if overlay.adds else flags)(argv, overlay.flag))
    for flag in given:
        if not flag.value.lstrip().startswith("{") and not os.path.isfile(settings.path(flag.value)):
            raise UserError(f"{overlay.flag[0]}: there is no file {settings.path(flag.value)}.")
    data = settings.load(settings.fill(overlay.start), overlay.format)
    data |= {key: filled for key, value in overlay.extra.items() if (filled := settings.fill(value))}
    for path, value in changes.items():
        data = configfiles.changed(data, path, value, settings.data)
    if overlay.secrets:
        data = _without_secrets(data, overlay, env)
    local = {"text": _json(data)}  # JSON is YAML too
    if overlay.flag or any(value != "{text}" for value in overlay.env.values()):
        mirrored = settings.fill(overlay.mirror)
        real = settings.path(mirrored) if mirrored else None
        file = settings.fill(overlay.file)
        stand_in = stack.enter_context(substitute(real, file, local["text"], notes))
        stand_ins.append(stand_in)
        local |= {"folder": str(stand_in.folder), "file": str(stand_in.file)}
    variables = {name: filled for name, value in overlay.env.items() if (filled := settings.fill(value, **local))}
    env |= variables
    settings.variables |= variables  # a later overlay may build on this one
    if overlay.adds:
        at = given[-1].end if given else at
        argv.insert(at, f"{overlay.flag[0]}={local['file']}")  # joined, or it would take the prompt for a file
    elif overlay.flag:
        replaced = slice(given[-1].start, given[-1].end) if given else slice(at, at)
        argv[replaced] = [overlay.flag[0], local["file"]]
    return stand_ins


def _json(value: Any) -> str:
    """Only half a surrogate pair is escaped: TOML and YAML would not join the halves of a whole one."""
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()


def _without_secrets(data: Any, overlay: Overlay, env: dict[str, str], key: str = "") -> Any:
    if isinstance(data, dict):
        return {name: _without_secrets(value, overlay, env, str(name)) for name, value in data.items()}
    if isinstance(data, list):
        return [_without_secrets(value, overlay, env, key) for value in data]
    if not isinstance(data, str) or not data or not (overlay.secrets and overlay.secrets.search(key)):
        return data
    if _NOT_FOR_A_VARIABLE.search(data) or (overlay.references and overlay.references.search(data)):
        return data
    names = (f"{SECRET_PREFIX}{number}" for number in count())
    variable = next(name for name in names if name not in env)  # an outer `gateway run` may have left some
    env[variable] = data
    return f"${{{variable}}}"
