"""Keeping secrets from a sandboxed harness: placeholders for keys, and no other secret variables."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from gateway.base.redact import is_secret
from gateway.config.clouds import VERTEX, VERTEX_GLOBAL
from gateway.config.upstreams import BUILT_IN, Upstream
from gateway.launch.prepare import Launch
from gateway.policy.egress import HostPattern
from gateway.policy.sandbox import SandboxRules
from gateway.proxy.aws.signer import DUMMY_KEY_ID
from gateway.proxy.keys import SHORTEST_SEARCHED, Keys, on_host, under_upstream
from gateway.proxy.scrubbing import Scrubber
from gateway.proxy.server import Gateway

# Where variables are exported. A harness's shell reads these again.
_SHELL_FILES = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases"),
    *(".zshenv", ".zprofile", ".zshrc", ".config/fish/config.fish", ".config/fish/fish_variables"),
)
_PROJECT_FILES = (".env", ".env.local", ".envrc")
_REMOVED = "removed-by-gateway"
# NAME=value of settings whose names only sound secret.
_SETTING = re.compile(r"\w+_TOKENS?(_\w+)?=\d{1,7}|\w+=(?i:true|false|0|1|)|GIT_CONFIG_KEY_\d+=[\w.-]+")


@contextmanager
def withhold(launch: Launch, user_env: Mapping[str, str], cwd: Path, gateway: Gateway) -> Iterator[None]:
    """Edits `launch`, which was prepared from `user_env`. More notes are added when the block ends."""
    keys = gateway.keys
    assert keys  # the gateway of a sandbox has them
    rules = gateway.policy.sandbox
    upstreams = gateway.config.upstreams
    placeholders = _bind_model_keys(launch, rules, upstreams, keys) | _bind_to_hosts(launch, rules, keys)
    if launch.aws and "AWS_SECRET_ACCESS_KEY" not in rules.pass_env:
        placeholders |= _give_dummy_aws_keys(launch, gateway.pipeline.signer.run_token)
    searched = {real: placeholder for real, placeholder in placeholders.items() if len(real) >= SHORTEST_SEARCHED}
    scrubber = Scrubber(searched)
    removed = _remove_secret_variables(launch, user_env, rules, placeholders)
    launch.env = {name: placeholders.get(value.strip(), scrubber.text(value)) for name, value in launch.env.items()}
    launch.argv = [scrubber.text(word) for word in launch.argv]

    home = Path(user_env.get("HOME") or Path.home())
    exported = {value: _REMOVED for value in removed if len(value) >= SHORTEST_SEARCHED}
    launch.masked = _masked([*launch.files, *(cwd / name for name in _PROJECT_FILES)], scrubber)
    launch.masked |= _masked([home / name for name in _SHELL_FILES], Scrubber(exported | searched))
    yield
    for name, origin in sorted(keys.strays):
        launch.notes.append(f"sandbox: {origin} got only the placeholder for {name}, which belongs elsewhere.")
    keys.strays.clear()


def _bind_model_keys(
    launch: Launch, rules: SandboxRules, upstreams: Mapping[str, Upstream], keys: Keys
) -> dict[str, str]:
    """Each real key with its placeholder. Only its exact name, and no glob, passes a model's key as it is."""
    known = BUILT_IN | {VERTEX: Upstream(VERTEX, VERTEX_GLOBAL)} | dict(upstreams)
    passed = {launch.env[name].strip() for name in rules.pass_env if name in launch.env}
    placeholders = {}
    for key in launch.keys:
        if key.upstream in known and key.value not in passed:
            destination = under_upstream(known[key.upstream])
            placeholders[key.value] = keys.bind(f"the {key.provider} key", key.value, destination)
    return placeholders


def _give_dummy_aws_keys(launch: Launch, run_token: str) -> dict[str, str]:
    """The gateway signs with the real ones. Returns each of those that a settings file may hold, with its dummy."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        launch.env.pop(name, None)
    launch.env |= {"AWS_ACCESS_KEY_ID": DUMMY_KEY_ID, "AWS_SECRET_ACCESS_KEY": run_token}
    real = launch.aws_keys
    if not real:
        return {}
    dummies = {real.key_id: DUMMY_KEY_ID, real.secret: run_token}
    if real.token:
        dummies[real.token] = _REMOVED
    return dummies


def _bind_to_hosts(launch: Launch, rules: SandboxRules, keys: Keys) -> dict[str, str]:
    placeholders = {}
    for name, hosts in rules.secrets.items():
        real = launch.env.get(name, "").strip()
        if not real:
            continue
        for host in hosts:
            placeholders[real] = keys.bind(name, real, on_host(HostPattern.parse(host)))
    return placeholders


def _remove_secret_variables(
    launch: Launch, user_env: Mapping[str, str], rules: SandboxRules, placeholders: Mapping[str, str]
) -> list[str]:
    """Returns their values. Variables that the launcher has set are the harness's settings, and stay."""
    removed = {}
    for_servers = []
    for name, value in sorted(user_env.items()):
        if launch.env.get(name) != value or value.strip() in placeholders or not _holds_secret(name, value):
            continue
        if any(fnmatchcase(name, glob) for glob in rules.pass_env):
            continue
        if name in launch.server_words:
            for_servers.append(name)
        else:
            removed[name] = launch.env.pop(name)
    if removed:
        launch.notes.append(f"sandbox: removed {', '.join(removed)}. To keep one, list it in [sandbox] pass_env.")
    if for_servers:
        launch.notes.append(f"sandbox: kept for MCP servers, and so readable: {', '.join(for_servers)}.")
    return list(removed.values())


def _holds_secret(name: str, value: str) -> bool:
    is_path = os.path.isabs(value) and os.path.exists(value)
    return is_secret(name, value) and not is_path and not _SETTING.fullmatch(f"{name}={value}")


def _masked(files: Iterable[Path], scrubber: Scrubber) -> dict[Path, bytes]:
    """Those of the files that hold a secret, each with its content once scrubbed."""
    masked = {}
    for file in files:
        if not (os.path.isfile(file) and os.access(file, os.R_OK)):
            continue
        original = file.read_bytes()
        scrubbed = scrubber.whole(original)
        if scrubbed != original:
            masked[file.resolve()] = scrubbed
    return masked
