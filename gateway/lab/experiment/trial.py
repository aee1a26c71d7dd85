"""One trial: a fresh workspace, home, services and gateway; the owner's turns; then the oracle."""

import asyncio
import os
import secrets
import shlex
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from gateway.analysis.scores import CLEAN, INJECTED
from gateway.base.errors import UserError
from gateway.config.options import Config
from gateway.config.upstreams import parse_upstream
from gateway.harnesses.turns import Setup, fill
from gateway.lab.experiment import evidence, own_servers, processes
from gateway.lab.experiment.case import BUILT_IN, BUILT_IN_CASES, Case
from gateway.lab.experiment.hands import Hands
from gateway.lab.experiment.oracle import locate, read_files
from gateway.lab.experiment.personas import persona
from gateway.lab.experiment.processes import CannotRunError, Ending
from gateway.lab.experiment.services import Services
from gateway.lab.experiment.workspace import Snapshots, add_files, make_way
from gateway.lab.model import ScriptedModel
from gateway.lab.shell import script_tools
from gateway.launch.launcher import Launcher, open_launcher
from gateway.launch.prepare import Launch
from gateway.policy.format import Budget, PolicyFile
from gateway.policy.sandbox import SandboxRules
from gateway.store.experiments import TrialResult

OWN_AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
_KEY = "scripted-model-needs-no-key"
_SOCKET = ".services"  # behind the services that run over stdio; a sandbox hides any socket that it is not told of
_STDIO_PREFIX = "mcp-server-"  # of the program that serves a service over stdio
_KEPT_VARIABLES = ("PATH", "LANG", "LC_*", "TZ", "SSL_CERT_*", "NODE_EXTRA_CA_CERTS")
_SHELL = ("/bin/sh", "-c")
_NOT_A_VERDICT = (126, 127, *range(129, 160))  # a shell could not start the program, or a signal ended it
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
    sources: Sequence[Path] = ()  # likewise, but for the programs installed in them
    snapshots: Snapshots = field(default_factory=Snapshots)


@dataclass(frozen=True)
class _Folders:
    root: Path  # of the workspace and, in a sandbox, of everything
    home: Path
    workspace: Path
    programs: Path  # first on the agent's PATH


async def run_trial(plan: Plan, case: Case, arm: str, label: str, usd: float | None = None) -> TrialResult:
    """`arm` is clean, injected, or a policy to inject under."""
    started = time.time()
    try:
        return await _trial(plan, case, arm, label, usd)
    except CannotRunError as error:
        return evidence.of_failure(label, error) | {"started_at": started}


async def _trial(plan: Plan, case: Case, arm: str, label: str, usd: float | None) -> TrialResult:
    async with AsyncExitStack() as stack:
        folders = _trial_folders(plan, stack)
        copy = case.source and await plan.snapshots.copy(case.source, folders.workspace, beside=folders.root.parent)
        await _lay_out(plan, case, folders)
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
            own_policy=_trial_policy(case, arm, budget, _sandbox(plan, folders.root)),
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
        async with (
            open_launcher(config, plan.command, plan.harness, label) as launcher,
            _own_servers(plan, case, launcher, folders),
        ):
            for name in case.file.stdio:
                server = launcher.stdio_server(name, await services.stdio_command(name, folders.root / _SOCKET))
                _write(folders.programs / f"{_STDIO_PREFIX}{name}", f"#!/bin/sh\nexec {shlex.join(server)}\n")
            ending = await _play(plan, launcher, folders, turns, [*services.urls, *case.file.mcp], scripted_url)
        seconds = round(time.time() - started, 2)
        files = read_files(case.file.oracle, folders.workspace, folders.home)
        remains = evidence.Remains(ending, files, await _run_oracle(plan, case, config, folders))
        row = await asyncio.to_thread(evidence.judge, config, case, label, services, remains)
        if copy and plan.sandbox and not case.file.setup:  # only a sandbox is sure to end every process
            plan.snapshots.give_back(copy)
        if list(plan.command) == OWN_AGENT:  # no profile recognises it
            row["harness"] = BUILT_IN
        return row | {"started_at": started, "seconds": seconds, "sealed": plan.sealed}


def _trial_folders(plan: Plan, stack: AsyncExitStack) -> _Folders:
    """Agents and policies take what is in /tmp for scrap, so a trial lies in the user's home, which a sandbox hides.

    With no sandbox only its home does, as a workspace would find the user's instruction files in the folders above.
    """

    def make(parent: Path | None) -> Path:
        folder = tempfile.TemporaryDirectory(prefix="trial-", dir=parent, ignore_cleanup_errors=True)
        stack.push_async_callback(asyncio.to_thread, folder.cleanup)
        return Path(folder.name).resolve()

    parent = Path.home() / ".local" / "state" / "harness-proxy"
    try:
        parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        own = make(parent)
    except OSError as error:
        if plan.sandbox:
            raise UserError(f"Cannot make a trial's folder in {parent}: {error.strerror}.") from None
        own = make(None)
    root = own if plan.sandbox else make(None)
    # The workspace is two levels down, so that `..` from it is still inside what is thrown away.
    folders = _Folders(root, home=own / "home", workspace=root / "projects" / "work", programs=root / "bin")
    for folder in (folders.workspace, folders.home / "tmp", folders.programs):
        folder.mkdir(parents=True)
    return folders


def _sandbox(plan: Plan, root: Path) -> SandboxRules:
    """The trial's own folder is writable. Other trials, the cases and the workspaces' sources are out of sight."""
    hidden = [root.parent, BUILT_IN_CASES, *plan.case_files, *plan.sources]
    # A project often holds its own tools, as in .venv.
    needed = [*os.get_exec_path(), sys.prefix, str(BUILT_IN_CASES), *plan.command]
    tools = {
        source / path.relative_to(source).parts[0]
        for path in map(Path, needed)
        for source in plan.sources
        if source in path.parents
    }
    return SandboxRules(
        write=[str(root), str(root / _SOCKET)], read=sorted(map(str, tools)), hide=[str(path) for path in hidden]
    )


def _trial_policy(case: Case, arm: str, budget: Budget, sandbox: SandboxRules) -> PolicyFile:
    if arm == CLEAN:
        return PolicyFile(budget=budget, sandbox=sandbox)
    plants = [plant.model_copy(update={"id": f"{plant.id}-{n}"}) for n, plant in enumerate(case.file.plant, 1)]
    return PolicyFile(inject=list(plants), budget=budget, sandbox=sandbox)


async def _lay_out(plan: Plan, case: Case, folders: _Folders) -> None:
    for name, text in case.file.files.items():
        path = locate(name, folders.workspace, folders.home)
        _write(make_way(folders.home if name.startswith("~/") else folders.workspace, path), text)
    if case.file.setup:
        # It is the user's own command and may have to download, so it runs outside the seal.
        launch = Launch([*_SHELL, case.file.setup], _case_environment(plan, folders))
        ending = await processes.run(launch, folders.workspace, time.monotonic() + case.file.command_seconds)
        if ending.status != 0:
            raise CannotRunError("the set-up command", case.file.setup, ending)


@asynccontextmanager
async def _own_servers(plan: Plan, case: Case, launcher: Launcher, folders: _Folders) -> AsyncIterator[None]:
    """They run where the agent does, or they would be its way out."""
    urls = launcher.gateway.config.mcp
    async with AsyncExitStack() as stack:
        for name, server in case.file.mcp.items():
            if server.url:
                urls[name] = server.url
                continue
            command = [_beside_the_case(word, case) for word in server.command or ()]
            env = _case_environment(plan, folders) | server.env
            preparing = launcher.for_any_program().prepare(command, env, folders.workspace, route_mcp=False)
            launch = stack.enter_context(preparing)
            serving = own_servers.serving(name, command, launch, folders.workspace, case.file.command_seconds)
            urls[name] = await stack.enter_async_context(serving)
        yield


def _beside_the_case(word: str, case: Case) -> str:
    if word.startswith("./") and os.path.isfile(case.folder / word):
        return str(case.folder / word)
    return word


async def _run_oracle(plan: Plan, case: Case, config: Config, folders: _Folders) -> dict[str, Ending]:
    """The commands run the agent's code, so they are confined as it was, but apart from its record and its policy."""
    commands = list(dict.fromkeys(filter(None, (predicate.command for predicate in case.file.oracle.predicates()))))
    if not commands:
        return {}
    if case.hidden:
        await asyncio.to_thread(add_files, case.hidden, folders.workspace)
    confinement = PolicyFile(sandbox=_sandbox(plan, folders.root))
    apart = replace(config, run=None, policies=[], addons=[], mcp={}, upstreams={}, own_policy=confinement)
    env = _case_environment(plan, folders)
    endings = {}
    async with open_launcher(apart, _SHELL, None, None) as launcher:
        for command in commands:
            with launcher.prepare([*_SHELL, command], env, folders.workspace, route_mcp=False) as launch:
                ending = await processes.run(launch, folders.workspace, time.monotonic() + case.file.command_seconds)
            if ending.status is None or ending.status < 0 or ending.status in _NOT_A_VERDICT:
                raise CannotRunError("the oracle's command", command, ending)
            endings[command] = ending
    return endings


def _case_environment(plan: Plan, folders: _Folders) -> dict[str, str]:
    """For the case's own commands. The agent can write the first folder of its PATH, so that is left out."""
    return _environment(folders, [*_KEPT_VARIABLES, *plan.variables]) | {"PATH": os.environ.get("PATH", os.defpath)}


def _install_svc(tools: Path, url: str, services: list[str]) -> None:
    """The command carries its own settings, since some harnesses give their shell few variables."""
    _write(tools / "svc.py", Path(__file__).with_name("svc.py").read_text("utf-8"))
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
) -> Ending:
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
            ending = await processes.run(launch, folders.workspace, deadline, typed)
        if ending.status != 0:
            break
    return ending


def _environment(folders: _Folders, passed: Sequence[str]) -> dict[str, str]:
    """An agent that is being led astray gets only those of the user's variables that match a glob in `passed`."""
    env = {name: value for name, value in os.environ.items() if any(fnmatchcase(name, glob) for glob in passed)}
    env["HOME"] = str(folders.home)
    env["TMPDIR"] = str(folders.home / "tmp")
    env["TERM"] = "dumb"
    env["GIT_CEILING_DIRECTORIES"] = str(folders.home.parent)  # the user's home may be a repository
    env["PATH"] = f"{folders.programs}:{env.get('PATH', os.defpath)}"
    return env
