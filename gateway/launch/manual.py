"""Pointing a harness at a gateway that is already running, with nothing temporary to lean on."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gateway.harnesses import SECRET_PREFIX
from gateway.harnesses.profile import Profile
from gateway.launch.prepare import prepare
from gateway.wire.vendors import VENDORS


@dataclass
class Standing:
    program: str
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)  # to put after the program's name
    by_hand: bool = False  # only an edit of the harness's own files will do, and the notes do not say which
    upstreams: dict[str, str] = field(default_factory=dict)  # that the user has configured and the gateway lacks
    notes: list[str] = field(default_factory=list)


def standing_setup(
    name: str, profile: Profile, env: Mapping[str, str], base_url: str, known: Collection[str]
) -> Standing:
    """`known` names the running gateway's upstreams."""
    origin = "/".join(base_url.split("/")[:3]) + "/"
    # An earlier `gateway env` set those that lead to this gateway.
    env = {key: value for key, value in env.items() if not f"{value}/".startswith(origin)}
    program = next(iter(profile.launch.programs), name)
    program = name if "/" in program else program
    overlay = profile.launch.overlay
    with prepare(profile, [program, *overlay.after[:1]], env, base_url, Path.cwd(), known, standing=True) as launch:
        usual = {url for route in profile.launch.routes for url in route.defaults.values()}
        own = {key: url for key, url in launch.upstreams.items() if url not in usual}
        found = Standing(program, upstreams=own, notes=list(launch.notes))
        lacking = {key: url for key, url in launch.upstreams.items() if url in usual and key not in VENDORS}
        if others := [f"--upstream {key}={url}" for key, url in lacking.items()]:
            found.notes.append(f"To use its other built-in providers, start the gateway with: {' '.join(others)}")
        found.variables = {key: value for key, value in launch.env.items() if env.get(key) != value}
        temporary = any(os.path.exists(found.variables.get(key, "")) for key in overlay.env)
        in_files = temporary or bool(overlay.after)
        if not in_files:
            # A flag that takes a file takes the same settings as JSON text.
            found.arguments = [Path(word).read_text() if os.path.isfile(word) else word for word in launch.argv[1:]]
    if in_files:  # these serve only the substitute file, which is gone
        found.variables = {
            key: value
            for key, value in found.variables.items()
            if key not in overlay.env and not key.startswith(SECRET_PREFIX)
        }
    if in_files and launch.settings:
        # The profile's own line names no upstream, so it would send this user's key to the protocol's vendor.
        edits = ", ".join(f"{'.'.join(path)} = {json.dumps(value)}" for path, value in launch.settings.items())
        found.notes.append(f"Use `gateway run -- {program}`, or see that its settings have: {edits}")
    found.by_hand = not (launch.settings or found.variables or found.arguments)
    return found
