"""Setting up the inspection of a wrapped stdio server."""

import logging
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from gateway.base import paths
from gateway.base.errors import UserError
from gateway.base.redact import credentials_in, is_secret, redact_text
from gateway.config.options import load_config
from gateway.harnesses.profile import load_profiles, toolbox
from gateway.meter.tokens import Counter
from gateway.policy.reloading import Reloading
from gateway.proxy.mcp.inspector import Inspector
from gateway.proxy.mcp.service import Server
from gateway.store.mcp import SideStore

log = logging.getLogger(__name__)


def without_secrets(env: Mapping[str, str], passed: Sequence[str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if not is_secret(name, value) or any(fnmatchcase(name, glob) for glob in passed)
    }


def inspector_for(
    name: str,
    command: Sequence[str],
    env: Mapping[str, str],
    policies: Sequence[str] | None,
    *,
    bodies: bool,
    dry_run: bool,
    workspace: Path | None,
    run: str | None,
    label: str | None,
) -> Inspector:
    """`policies` is None to watch only. Raises UserError if the command has changed and the policy holds changes."""
    config = load_config(paths.home())
    specs = [] if policies is None else [*config.policies, *policies]
    policy = Reloading(list(dict.fromkeys(specs)), toolbox(load_profiles(config.home)) if specs else None, log.warning)
    # The estimator: the vocabulary would cost each wrapped server 80 MB.
    folder = paths.absolute(workspace or Path())
    server = Server(name, config.home, SideStore(config.home), policy.current, Counter(), folder)
    server.run, server.label, server.bodies, server.dry_run = run, label, bodies and config.bodies, dry_run
    server.credentials = credentials_in(env)
    hold = policy.current().mcp_server(name).holds_changes and not dry_run
    if not server.pins.launch([redact_text(word, server.credentials) for word in command], hold) and hold:
        raise UserError(
            f"The command of the server {name} has changed, so it was not started. Review it with `gateway pins`."
        )
    if injections := policy.current().injections:
        log.warning("Injection is ON for %s: %s.", name, ", ".join(one.rule.id for one in injections))
    return Inspector(server)
