"""Pointing a harness at a gateway that is already running, with nothing temporary to lean on."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gateway.config.clouds import AWS_SERVICES
from gateway.harnesses import SECRET_PREFIX
from gateway.harnesses.profile import Profile
from gateway.launch.prepare import prepare
from gateway.wire.vendors import VENDORS


@dataclass
class ManualSetup:
    """What a user has to put in their shell, or in the harness's settings."""

    program: str
    notes: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    arguments: list[str] = field(default_factory=list)  # to put after the program's name
    by_hand: bool = False  # only an edit of the harness's own files will do, and the notes do not say which
    upstreams: dict[str, str] = field(default_factory=dict)  # that the user has configured and the gateway lacks


def manual_setup(
    name: str, profile: Profile, env: Mapping[str, str], base_url: str, known: Collection[str]
) -> ManualSetup:
    """`known` names the running gateway's upstreams."""
    program = next(iter(profile.launch.programs), name)
    if "/" in program:  # a package's name
        program = name
    overlay = profile.launch.overlay
    with prepare(profile, [program, *overlay.after[:1]], env, base_url, Path.cwd(), known, long_lived=True) as launch:
        setup = ManualSetup(program, list(launch.notes))
        for key, value in launch.env.items():
            if key in launch.url_variables or value != env.get(key):
                setup.variables[key] = value
        needs_file = bool(overlay.after) or any(os.path.exists(setup.variables.get(key, "")) for key in overlay.env)
        if not needs_file:
            # A flag that takes a file takes the same settings as JSON text.
            setup.arguments = [
                Path(word).read_text("utf-8") if os.path.isfile(word) else word for word in launch.argv[1:]
            ]
    upstreams = launch.upstreams
    if launch.aws:  # a signature names its region, so the gateway finds AWS's own hosts by itself
        upstreams = {name: url for name, url in upstreams.items() if not _is_at_aws(name, url, launch.aws.region)}
    _add_missing_upstreams(setup, profile, upstreams)
    if needs_file:
        for key in list(setup.variables):
            if key in overlay.env or key.startswith(SECRET_PREFIX):  # it serves only the temporary file, which is gone
                del setup.variables[key]
    if needs_file and launch.settings:
        # The profile's own line names no upstream, so it would send this user's key to the protocol's vendor.
        edits = ", ".join(f"{'.'.join(path)} = {json.dumps(value)}" for path, value in launch.settings.items())
        setup.notes.append(f"Use `gateway run -- {program}`, or see that its settings have: {edits}")
    setup.by_hand = not (launch.settings or setup.variables or setup.arguments)
    return setup


def _is_at_aws(name: str, url: str, region: str) -> bool:
    return name in AWS_SERVICES and f"{url}/".startswith(AWS_SERVICES[name].origin(region) + "/")


def _add_missing_upstreams(setup: ManualSetup, profile: Profile, upstreams: Mapping[str, str]) -> None:
    """The user's own must be given to the gateway. The harness's built-in ones may never be used, so get a note."""
    built_in = {url for route in profile.launch.routes for url in route.defaults.values()}
    flags = []
    for name, url in upstreams.items():
        if url not in built_in:
            setup.upstreams[name] = url
        elif name not in VENDORS:
            flags.append(f"--upstream {name}={url}")
    if flags:
        setup.notes.append(f"To use its other built-in providers, start the gateway with: {' '.join(flags)}")
