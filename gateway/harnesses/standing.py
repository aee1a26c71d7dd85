"""Pointing a harness at a gateway that is already running, with nothing temporary to lean on."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gateway.harnesses import SECRET_PREFIX
from gateway.harnesses.launch import prepare
from gateway.harnesses.profile import Profile


@dataclass
class Standing:
    program: str
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)  # to put after the program's name
    by_hand: bool = False  # only an edit of the harness's own files will do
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
    with prepare(profile, [program, *overlay.after[:1]], env, base_url, Path.cwd(), known) as launch:
        upstreams = {key: url for key, url in launch.upstreams.items() if not f"{url}/".startswith(origin)}
        usual = {url for route in profile.launch.routes for url in route.defaults.values()}
        own = {key: url for key, url in upstreams.items() if url not in usual}
        found = Standing(program, upstreams=own, notes=list(launch.notes))
        if others := [f"--upstream {key}={url}" for key, url in upstreams.items() if url in usual]:
            found.notes.append(f"To use its other built-in providers, start the gateway with: {' '.join(others)}")
        found.variables = {key: value for key, value in launch.env.items() if env.get(key) != value}
        temporary = any(os.path.exists(found.variables.get(key, "")) for key in overlay.env)
        found.by_hand = temporary or bool(overlay.after)
        if not found.by_hand:
            # A flag that takes a file takes the same settings as JSON text.
            found.arguments = [Path(word).read_text() if os.path.isfile(word) else word for word in launch.argv[1:]]
    if found.by_hand:  # these serve only the substitute file, which is gone
        found.variables = {
            key: value
            for key, value in found.variables.items()
            if key not in overlay.env and not key.startswith(SECRET_PREFIX)
        }
    return found
