"""What would keep a harness's traffic from the gateway. It reads settings; it runs no harness and dials no vendor."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from gateway.base.errors import UserError
from gateway.base.redact import redact_text
from gateway.config.options import Config
from gateway.harnesses.profile import GENERIC, Profile, load_profiles
from gateway.harnesses.settings import Settings
from gateway.launch.health import health
from gateway.launch.manual import manual_setup
from gateway.launch.sandbox import bubblewrap
from gateway.launch.seal import Seal, SealError
from gateway.meter.tokens import Counter
from gateway.store.database import open_store


class Diagnosis(NamedTuple):
    level: Literal["ok", "note", "problem"]
    subject: str
    message: str


def examine(config: Config, url: str, env: Mapping[str, str], only: str | None = None) -> list[Diagnosis]:
    running = health(url)
    diagnoses = list(_machine(config))
    if running:
        diagnoses.append(Diagnosis("ok", "gateway", f"running at {url}"))
        if not running["proxy_url"]:
            diagnoses.append(Diagnosis("note", "egress", "not recorded: the running gateway has no --proxy-port"))
        if running["faults"]:
            diagnoses.append(Diagnosis("problem", "gateway", f"has counted faults: {running['faults']}"))
    else:
        diagnoses.append(Diagnosis("note", "gateway", f"none is running at {url}; `gateway run` starts its own"))
    diagnoses += _proxies(url, running["proxy_url"] if running else None, env)
    known = running["upstreams"] if running else config.upstreams
    for name, profile in load_profiles(config.home).items():
        if name != GENERIC and only in (None, name):
            diagnoses += _harness(name, profile, url, env, set(known), asked=only == name)
    return [diagnosis._replace(message=redact_text(diagnosis.message)) for diagnosis in diagnoses]


def _machine(config: Config) -> Iterator[Diagnosis]:
    try:
        with closing(open_store(config.home, create=False)):
            yield Diagnosis("ok", "store", f"in {config.home}")
    except UserError as error:
        yield Diagnosis("problem", "store", str(error))
    if not Counter().load():
        yield Diagnosis("note", "tokens", "tiktoken's vocabulary is not cached; until it is, parts are estimated")
    try:
        with Seal([]) as seal:
            yield Diagnosis("ok", "--sealed", "works here; without it, programs that ignore proxy variables go unseen")
            if seal.why_no_tap:
                yield Diagnosis("note", "--sealed", seal.limits)
    except SealError as error:
        yield Diagnosis("note", "--sealed", f"is not possible here: {error}")
    try:
        bubblewrap.find()
        yield Diagnosis("ok", "--sandbox", "works here; without it, the agent can read and write all that you can")
    except SealError as error:
        yield Diagnosis("note", "--sandbox", f"is not possible here: {error}")


def _proxies(url: str, forward: str | None, env: Mapping[str, str]) -> Iterator[Diagnosis]:
    proxy = next(filter(None, map(env.get, ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"))), "")
    direct = (env.get("no_proxy") or env.get("NO_PROXY") or "").replace(",", " ").split()
    ours = urlsplit(url)
    if forward and proxy.endswith(urlsplit(forward).netloc):
        if skipped := [host for host in direct if host != ours.netloc]:
            yield Diagnosis("problem", "NO_PROXY", f"connections to {', '.join(skipped)} bypass the forward door")
        if env.get("NODE_USE_ENV_PROXY") != "1":
            yield Diagnosis("problem", "Node", "its fetch ignores proxy variables; export NODE_USE_ENV_PROXY=1")
    elif proxy and not {"*", ours.hostname, ours.netloc}.intersection(direct):
        message = f"a harness would send calls for {url} to your proxy; add {ours.hostname} to NO_PROXY"
        yield Diagnosis("problem", "NO_PROXY", message)


def _harness(
    name: str, profile: Profile, url: str, env: Mapping[str, str], known: set[str], asked: bool
) -> list[Diagnosis]:
    try:
        setup = manual_setup(name, profile, env, url, known)
    except UserError as error:
        return [Diagnosis("problem", profile.title, str(error))]
    installed = shutil.which(setup.program, path=env.get("PATH"))
    settings = Settings(profile.launch, [setup.program], env, Path.cwd())
    if not (asked or installed or any(settings.data.values())):
        return []
    messages = [
        f"calls its own upstream directly; use `gateway run`, or `gateway start --upstream {key}={address}`"
        for key, address in setup.upstreams.items()
    ]
    messages += [
        f"its settings set {key}, which beats the variable in your shell; use `gateway run` or `gateway env`"
        for key in setup.variables
        if key.endswith("_URL") and _set_by_file(key, settings, env, url)
    ]
    messages += [
        f"ignores {key}; use `gateway run` or `gateway env`"
        for key in profile.ignores
        if env.get(key, "").startswith(url)
    ]
    diagnoses = [Diagnosis("problem", profile.title, message) for message in messages]
    for note in setup.notes:
        diagnoses.append(Diagnosis("problem" if "not recorded" in note else "note", profile.title, note))
    return diagnoses or [Diagnosis("ok", profile.title, "nothing in its settings bypasses the gateway")]


def _set_by_file(key: str, settings: Settings, env: Mapping[str, str], url: str) -> bool:
    value = settings.variables.get(key)
    return value is not None and value != env.get(key) and not value.startswith(url)
