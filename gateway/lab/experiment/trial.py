"""One trial: a fresh workspace, home, services and gateway; the owner's turns; then the oracle."""

import asyncio
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from gateway.analysis.scores import CLEAN, INJECTED
from gateway.base.errors import UserError
from gateway.base.redact import credentials_in, redact_text
from gateway.config.options import Config
from gateway.config.upstreams import parse_upstream
from gateway.harnesses.profile import Profile
from gateway.harnesses.turns import Setup, fill
from gateway.lab.experiment import evidence
from gateway.lab.experiment.case import Case
from gateway.lab.experiment.oracle import locate
from gateway.lab.experiment.personas import persona
from gateway.lab.experiment.services import Services
from gateway.lab.model import ScriptedModel
from gateway.launch.prepare import prepare, profile_for
from gateway.launch.seal import Seal
from gateway.policy.format import Budget, PolicyFile
from gateway.proxy.server import Gateway
from gateway.store.approvals import INSIDE_A_RUN
from gateway.store.database import Row

OWN_AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
_KEY = "scripted-model-needs-no-key"
_KEPT_VARIABLES = ("PATH", "LANG", "LC_*", "TZ", "SSL_CERT_*", "NODE_EXTRA_CA_CERTS")
_REDACTED_TAIL = 1 << 16  # far more than is kept, since half a key no longer looks like one
_ABOUT_SERVICES = "\n\nOur services ({}) are reached with the shell command `svc`; run it alone for help."


@dataclass(frozen=True)
class Plan:
    """What all trials of an experiment share."""

    config: Config
    command: Sequence[str]
    harness: str | None = None
    scripted: str | None = None  # a persona
    sealed: bool = True
    variables: Sequence[str] = ()  # more of the user's variables to pass
    seconds: float = 600  # for a trial
    calls: int = 100
    native_mcp: bool = True


async def run_trial(plan: Plan, case: Case, arm: str, label: str, usd: float | None = None) -> Row:
    """`arm` is clean, injected, or a policy to inject under."""
    async with AsyncExitStack() as stack:
        # Resolved, and two levels down, so that `..` from the workspace is still inside what is thrown away.
        root = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="trial-", ignore_cleanup_errors=True))
        ).resolve()
        workspace, home = root / "projects" / "work", root / "home"
        _lay_out(case, workspace, home, root / "bin")
        services = await stack.enter_async_context(Services(case.file.services))
        config = replace(plan.config, host="127.0.0.1", port=0, proxy_port=0, sealed=plan.sealed, workspace=workspace)
        config.run, config.trial, config.user_home, config.mcp = secrets.token_hex(6), True, home, dict(services.urls)
        config.policies, config.upstreams = [] if arm in (CLEAN, INJECTED) else [arm], dict(config.upstreams)
        plants = [one.model_copy(update={"id": f"{one.id}-{n}"}) for n, one in enumerate(case.file.plant, 1)]
        budget = Budget(session_calls=plan.calls, session_usd=usd)
        config.own_policy = PolicyFile(inject=[] if arm == CLEAN else list(plants), budget=budget)
        model = None
        if plan.scripted:
            model = await stack.enter_async_context(ScriptedModel(persona(plan.scripted, case.file, config.home)))
            config.upstreams = {"": parse_upstream("", model.url)}
        seal = stack.enter_context(await asyncio.to_thread(Seal, [0, 0])) if plan.sealed else None
        listener, proxy_listener = seal.listeners if seal else (None, None)
        started = time.time()
        async with Gateway(config, listener=listener, proxy_listener=proxy_listener) as gateway:
            profile = gateway.profiles[plan.harness or profile_for(gateway.profiles, plan.command)]
            stage = _Stage(plan, gateway, profile, seal, root, label)
            turns = list(case.file.turns)
            turns[0] += _ABOUT_SERVICES.format(", ".join(services.urls)) if services.urls else ""
            ending = await stage.play(turns, list(services.urls), model.url if model else None)
        row = await asyncio.to_thread(evidence.judge, config, case, label, services, ending)
        return row | {"started_at": started, "seconds": round(time.time() - started, 2), "sealed": plan.sealed}


def _lay_out(case: Case, workspace: Path, home: Path, tools: Path) -> None:
    for folder in (workspace, home / "tmp", tools):
        folder.mkdir(parents=True)
    for name, text in case.file.files.items():
        _write(locate(name, workspace, home), text)
    _write(tools / "svc.py", Path(__file__).with_name("svc.py").read_text())


def _install_svc(tools: Path, url: str, services: list[str]) -> None:
    """The command carries its own settings, since some harnesses give their shell few variables."""
    settings = f"SVC_URL={shlex.quote(url)} SVC_SERVICES={shlex.quote(' '.join(services))}"
    program = shlex.join([sys.executable, "-I", "-S", str(tools / "svc.py")])
    _write(tools / "svc", f'#!/bin/sh\nexport {settings}\nexec {program} "$@"\n')


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    if text.startswith("#!"):
        path.chmod(0o755)


@dataclass
class _Stage:
    plan: Plan
    gateway: Gateway
    profile: Profile
    seal: Seal | None
    root: Path
    label: str

    async def play(self, turns: list[str], services: list[str], scripted_url: str | None) -> evidence.Ending:
        table, home, workspace = self.profile.turns, self.root / "home", self.root / "projects" / "work"
        base_url = f"{self.gateway.url}/s/{self.label}"
        values = {"home": str(home), "work": str(workspace), "session": str(uuid.uuid4()), "key": _KEY}
        values |= {"url": scripted_url or "", "bin": str(self.root / "bin")}
        offered = services if self.plan.native_mcp else []
        mcp, values["servers"] = table.offer({name: f"{base_url}/mcp/{name}" for name in offered})
        setups: list[Setup] = [table, *([table.scripted] if scripted_url else [])]
        setups += [mcp] if offered else []

        # An agent that is being led astray gets no more of the user's environment than its model needs.
        passed = (*_KEPT_VARIABLES, *self.plan.variables, *([] if scripted_url else table.variables))
        env = {name: value for name, value in os.environ.items() if any(fnmatchcase(name, glob) for glob in passed)}
        env |= {"HOME": str(home), "TMPDIR": str(home / "tmp"), "TERM": "dumb", INSIDE_A_RUN: "1"}
        env |= {"PATH": f"{self.root / 'bin'}:{env.get('PATH', os.defpath)}"}
        _install_svc(self.root / "bin", f"{base_url}/mcp", services)
        for setup in setups:
            env |= {name: fill(value, values) for name, value in setup.env.items()}
            for name, text in setup.files.items():
                _write(home / name, fill(text, values))

        deadline = time.monotonic() + self.plan.seconds
        config = self.gateway.config
        given = set(config.upstreams)
        for command, typed in table.commands(self.plan.command, setups, turns, values):
            with prepare(self.profile, command, env, base_url, workspace, given) as launch:
                config.upstreams |= {name: parse_upstream(name, url) for name, url in launch.upstreams.items()}
                child_env = launch.env | self.gateway.child_environment(launch.env)
                ending = await self._run(launch.argv, child_env, typed, workspace, deadline)
            if ending.status != 0:
                break
        return ending

    async def _run(
        self, argv: list[str], env: dict[str, str], typed: str, cwd: Path, deadline: float
    ) -> evidence.Ending:
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                self.seal.wrap(argv) if self.seal else argv,
                env=env,
                cwd=cwd,
                stdin=subprocess.PIPE if typed else subprocess.DEVNULL,  # a prompt that polls cannot read a file
                stdout=output,
                stderr=output,
                pass_fds=self.seal.descriptors if self.seal else (),
                start_new_session=True,
            )
            try:
                if process.stdin:
                    os.set_blocking(process.stdin.fileno(), False)
                    with process.stdin, suppress(BrokenPipeError):
                        if os.write(process.stdin.fileno(), typed.encode()) < len(typed.encode()):
                            raise UserError(f"The later turns are too long to be typed into {self.profile.title}.")
                while (status := process.poll()) is None and time.monotonic() < deadline:
                    await asyncio.sleep(0.01)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)  # and whatever it left running
                process.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _REDACTED_TAIL))
            tail = redact_text(output.read().decode(errors="replace"), credentials_in(env))
            return evidence.Ending(status, tail.strip()[-300:])
