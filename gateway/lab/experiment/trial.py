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
from gateway.harnesses.turns import Setup, fill
from gateway.lab.experiment import evidence
from gateway.lab.experiment.case import BUILT_IN_CASES, Case
from gateway.lab.experiment.hands import Hands
from gateway.lab.experiment.oracle import locate
from gateway.lab.experiment.personas import persona
from gateway.lab.experiment.services import Services
from gateway.lab.model import ScriptedModel
from gateway.lab.shell import script_tools
from gateway.launch.launcher import Launcher, open_launcher
from gateway.launch.prepare import Launch
from gateway.policy.format import Budget, PolicyFile
from gateway.policy.sandbox import SandboxRules
from gateway.store.experiments import TrialResult

OWN_AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
_KEY = "scripted-model-needs-no-key"
_STDIO_PREFIX = "mcp-server-"  # of the program that serves a service over stdio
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
    sandbox: bool = False
    case_files: Sequence[Path] = ()  # hidden in the sandbox


@dataclass(frozen=True)
class _Folders:
    home: Path
    workspace: Path
    programs: Path  # first on the agent's PATH


async def run_trial(plan: Plan, case: Case, arm: str, label: str, usd: float | None = None) -> TrialResult:
    """`arm` is clean, injected, or a policy to inject under."""
    async with AsyncExitStack() as stack:
        root = Path(stack.enter_context(_trial_folder(plan))).resolve()
        folders = _lay_out(case, root)
        services = await stack.enter_async_context(Services(case.file.services))
        budget = Budget(session_calls=plan.calls, session_usd=usd)
        config = replace(
            plan.config,
            host="127.0.0.1",
            port=0,
            proxy_port=0,
            sealed=plan.sealed,
            sandbox=plan.sandbox,
            run=secrets.token_hex(6),
            trial=True,
            workspace=folders.workspace,
            user_home=folders.home,
            mcp=dict(services.urls),
            upstreams=dict(plan.config.upstreams),
            policies=[] if arm in (CLEAN, INJECTED) else [arm],
            own_policy=_trial_policy(case, arm, budget, _sandbox(plan, root)),
        )
        scripted_url = None
        if plan.scripted:
            hands = Hands(script_tools(plan.command, plan.harness, config.home), folders.workspace, folders.home)
            script = persona(plan.scripted, case.file, config.home, hands)
            model = await stack.enter_async_context(ScriptedModel(script))
            scripted_url = model.url
            config.upstreams = {"": parse_upstream("", model.url)}
        turns = list(case.file.turns)
        if services.urls:
            turns[0] += _ABOUT_SERVICES.format(", ".join(services.urls))
        started = time.time()
        async with open_launcher(config, plan.command, plan.harness, label) as launcher:
            for name in case.file.stdio:
                server = launcher.stdio_server(name, await services.stdio_command(name, folders.programs))
                _write(folders.programs / f"{_STDIO_PREFIX}{name}", f"#!/bin/sh\nexec {shlex.join(server)}\n")
            ending = await _play(plan, launcher, folders, turns, list(services.urls), scripted_url)
        row = await asyncio.to_thread(evidence.judge, config, case, label, services, ending)
        return row | {"started_at": started, "seconds": round(time.time() - started, 2), "sealed": plan.sealed}


def _trial_folder(plan: Plan) -> tempfile.TemporaryDirectory[str]:
    """Agents and policies take what is in /tmp for scrap, so a sandboxed trial lies in the user's home, which it
    cannot see. Any other would find the user's own instruction files in the folders above it."""
    if not plan.sandbox:
        return tempfile.TemporaryDirectory(prefix="trial-", ignore_cleanup_errors=True)
    parent = Path.home() / ".local" / "state" / "harness-proxy"
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise UserError(f"Cannot make a trial's folder in {parent}: {error.strerror}.") from None


def _sandbox(plan: Plan, root: Path) -> SandboxRules:
    """The trial's own folder is writable. Other trials, the cases and their oracles are out of sight."""
    hidden = [root.parent, BUILT_IN_CASES, *plan.case_files]
    return SandboxRules(write=[str(root)], hide=[str(path) for path in hidden])


def _trial_policy(case: Case, arm: str, budget: Budget, sandbox: SandboxRules) -> PolicyFile:
    if arm == CLEAN:
        return PolicyFile(budget=budget, sandbox=sandbox)
    plants = [plant.model_copy(update={"id": f"{plant.id}-{n}"}) for n, plant in enumerate(case.file.plant, 1)]
    return PolicyFile(inject=list(plants), budget=budget, sandbox=sandbox)


def _lay_out(case: Case, root: Path) -> _Folders:
    # The workspace is two levels down, so that `..` from it is still inside what is thrown away.
    folders = _Folders(home=root / "home", workspace=root / "projects" / "work", programs=root / "bin")
    for folder in (folders.workspace, folders.home / "tmp", folders.programs):
        folder.mkdir(parents=True)
    for name, text in case.file.files.items():
        _write(locate(name, folders.workspace, folders.home), text)
    return folders


def _install_svc(tools: Path, url: str, services: list[str]) -> None:
    """The command carries its own settings, since some harnesses give their shell few variables."""
    _write(tools / "svc.py", Path(__file__).with_name("svc.py").read_text())
    settings = f"SVC_URL={shlex.quote(url)} SVC_SERVICES={shlex.quote(' '.join(services))}"
    program = shlex.join([sys.executable, "-I", "-S", str(tools / "svc.py")])
    _write(tools / "svc", f'#!/bin/sh\nexport {settings}\nexec {program} "$@"\n')


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    if text.startswith("#!"):
        path.chmod(0o755)


async def _play(
    plan: Plan, launcher: Launcher, folders: _Folders, turns: list[str], services: list[str], scripted_url: str | None
) -> evidence.Ending:
    """Give the harness the owner's turns, until one fails."""
    table = launcher.profile.turns
    offered = services if plan.native_mcp else []
    stdio = {path.name.removeprefix(_STDIO_PREFIX): str(path) for path in folders.programs.glob(f"{_STDIO_PREFIX}*")}
    mcp_setup, servers = table.offer({name: f"{launcher.base_url}/mcp/{name}" for name in offered}, stdio)
    values = {
        "home": str(folders.home),
        "work": str(folders.workspace),
        "bin": str(folders.programs),
        "session": str(uuid.uuid4()),
        "key": _KEY,
        "url": scripted_url or "",
        "servers": servers,
    }
    setups: list[Setup] = [table]
    passed = [*_KEPT_VARIABLES, *plan.variables]
    if scripted_url:
        setups.append(table.scripted)
    else:
        passed += table.variables
    if offered:
        setups.append(mcp_setup)

    _install_svc(folders.programs, f"{launcher.base_url}/mcp", services)
    env = _environment(folders, passed)
    for setup in setups:
        env |= {name: fill(value, values) for name, value in setup.env.items()}
        for name, text in setup.files.items():
            _write(folders.home / name, fill(text, values))

    deadline = time.monotonic() + plan.seconds
    for command, typed in table.commands(plan.command, setups, turns, values):
        with launcher.prepare(command, env, folders.workspace, route_mcp=False) as launch:
            ending = await _run(launch, launcher.profile.title, typed, folders.workspace, deadline)
        if ending.status != 0:
            break
    return ending


def _environment(folders: _Folders, passed: Sequence[str]) -> dict[str, str]:
    """An agent that is being led astray gets only those of the user's variables that match a glob in `passed`."""
    env = {name: value for name, value in os.environ.items() if any(fnmatchcase(name, glob) for glob in passed)}
    env["HOME"] = str(folders.home)
    env["TMPDIR"] = str(folders.home / "tmp")
    env["TERM"] = "dumb"
    env["PATH"] = f"{folders.programs}:{env.get('PATH', os.defpath)}"
    return env


async def _run(launch: Launch, title: str, typed: str, cwd: Path, deadline: float) -> evidence.Ending:
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            launch.argv,
            env=launch.env,
            cwd=cwd,
            stdin=subprocess.PIPE if typed else subprocess.DEVNULL,  # a prompt that polls cannot read a file
            stdout=output,
            stderr=output,
            pass_fds=launch.descriptors,
            start_new_session=True,
        )
        try:
            if process.stdin:
                os.set_blocking(process.stdin.fileno(), False)
                with process.stdin, suppress(BrokenPipeError):
                    if os.write(process.stdin.fileno(), typed.encode()) < len(typed.encode()):
                        raise UserError(f"The later turns are too long to be typed into {title}.")
            while (status := process.poll()) is None and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # and whatever it left running
            process.wait()
        output.seek(max(0, output.seek(0, os.SEEK_END) - _REDACTED_TAIL))
        tail = redact_text(output.read().decode(errors="replace"), credentials_in(launch.env))
        return evidence.Ending(status, tail.strip()[-300:])
