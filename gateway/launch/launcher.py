"""The one way to start a harness behind a gateway of its own, for `gateway run` and for experiment trials."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from importlib.util import find_spec
from pathlib import Path

from gateway.base.errors import UserError
from gateway.config.options import Config
from gateway.config.upstreams import parse_upstream
from gateway.harnesses.profile import GENERIC, Profile, named_profile, profile_for
from gateway.harnesses.recipe import Recipe
from gateway.harnesses.settings import Settings
from gateway.launch.prepare import Launch, labelled_url, prepare
from gateway.launch.sandbox import bubblewrap
from gateway.launch.sandbox.confine import confine
from gateway.launch.sandbox.plan import Planner
from gateway.launch.seal import Seal
from gateway.launch.servers import Routing, wrapped
from gateway.launch.withholding import withhold
from gateway.proxy.aws.signer import NO_EXTRA
from gateway.proxy.mcp import stdio_frames
from gateway.proxy.server import Gateway
from gateway.store.approvals import INSIDE_A_RUN


class Launcher:
    """Turns a harness's command line into one that goes through a running gateway."""

    def __init__(self, gateway: Gateway, profile: Profile, label: str | None, seal: Seal | None) -> None:
        self.gateway = gateway
        self.profile = profile
        self.base_url = labelled_url(gateway.url, label)
        self._config = gateway.config
        self._label = label
        self._seal = seal
        # Noted now, as each launch adds the upstreams that the harness is set up with.
        self._given_upstreams = set(gateway.config.upstreams)

    def for_any_program(self) -> "Launcher":
        """The same gateway and confinement, without the harness's own flags and settings."""
        return Launcher(self.gateway, self.gateway.profiles[GENERIC], self._label, self._seal)

    @contextmanager
    def prepare(self, command: Sequence[str], env: Mapping[str, str], cwd: Path, route_mcp: bool) -> Iterator[Launch]:
        """The process to start. Its temporary settings files last until the block ends."""
        routing = self._mcp_routing() if route_mcp else None
        signer = self.gateway.pipeline.signer
        with (
            ExitStack() as sandbox,  # left last, to see all that the run has written
            prepare(
                self.profile,
                command,
                env,
                self.base_url,
                cwd,
                self._given_upstreams,
                routing,
                run_token=signer.run_token,
                sandboxed=self._config.sandbox,
            ) as launch,
        ):
            self._add_destinations(launch, command[0])
            if launch.aws:
                if self._config.replay is None and not find_spec("botocore"):
                    raise UserError(f"{command[0]} is set to use AWS, and {NO_EXTRA}")
                signer.use(launch.aws)
            launch.env |= self._child_variables(launch.env)
            if self._config.sandbox:
                sandbox.enter_context(withhold(launch, env, cwd, self.gateway))
                settings = Settings(Recipe(values=self.profile.launch.values), command, env, cwd)
                sandbox.enter_context(confine(launch, Planner(self.gateway, self.profile, launch, settings), cwd))
            self._enter_seal(launch)
            yield launch

    def stdio_server(self, name: str, command: list[str]) -> list[str]:
        """The command that runs a stdio MCP server through this gateway."""
        return wrapped(name, command, self._mcp_routing())

    def _add_destinations(self, launch: Launch, program: str) -> None:
        self._config.mcp |= launch.servers
        self.gateway.intercept(launch.tunnels)
        for name, url in launch.upstreams.items():
            try:
                self._config.upstreams[name] = parse_upstream(name, url)
            except ValueError as error:
                raise UserError(f"The base URL that {program} is set up with cannot be used: {error}.") from None

    def _child_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        variables = self.gateway.child_environment(env)
        variables[INSIDE_A_RUN] = "1"
        if self.gateway.mcp_link:
            variables[stdio_frames.SOCKET_VARIABLE] = str(self.gateway.mcp_link)
        return variables

    def _enter_seal(self, launch: Launch) -> None:
        if self._seal:
            launch.argv = self._seal.wrap(launch.argv)
            launch.descriptors = [*launch.descriptors, *self._seal.descriptors]
            if self._seal.why_no_tap:
                launch.notes.append(self._seal.limits)

    def _mcp_routing(self) -> Routing:
        return Routing(self._run_options(), self._guard_options(), self._allows_host, bool(self.gateway.proxy_url))

    def _run_options(self) -> list[str]:
        """The options of `gateway mcp` that make a server part of this run."""
        options = []
        if self._config.run:
            options += ["--run", self._config.run]
        if self._label:
            options += ["--label", self._label]
        if self.gateway.mcp_link:
            options += ["--link", str(self.gateway.mcp_link)]
        return options

    def _guard_options(self) -> list[str]:
        """The options of `gateway mcp` that repeat this gateway's settings."""
        config = self._config
        options = ["--home", str(config.home.absolute())]
        if config.workspace:
            options += ["--workspace", str(config.workspace)]
        for policy in config.policies:
            options += ["--policy", stdio_frames.absolute_spec(policy)]
        if config.dry_run:
            options.append("--dry-run")
        if not config.bodies:
            options.append("--no-bodies")
        return options

    def _allows_host(self, host: str, port: int) -> bool:
        decision = self.gateway.egress().by_name(host, port)
        return decision is not None and decision.allowed


def _seal_for(config: Config, stack: AsyncExitStack) -> Seal:
    return stack.enter_context(Seal([config.port, config.proxy_port or 0]))


@asynccontextmanager
async def open_launcher(
    config: Config, command: Sequence[str], harness: str | None, label: str | None
) -> AsyncIterator[Launcher]:
    """Serve a gateway until the block ends. Raises SealError if `config` asks for a seal that cannot be made.

    `harness` names the profile; without it, `command` shows which.
    """
    async with AsyncExitStack() as stack:
        # Both wait for other processes, so they run while the gateway loads its profiles and policies.
        with ThreadPoolExecutor() as pool:
            probing = pool.submit(bubblewrap.find) if config.sandbox else None
            sealing = pool.submit(_seal_for, config, stack) if config.has_own_network else None
            gateway = Gateway(config)
        if probing:
            probing.result()
        seal = sealing.result() if sealing else None
        if seal:
            listener, proxy_listener = seal.listeners
            gateway.serve_on(listener, proxy_listener, seal.tap)
        name = named_profile(gateway.profiles, harness) if harness else profile_for(gateway.profiles, command)
        await stack.enter_async_context(gateway)
        yield Launcher(gateway, gateway.profiles[name], label, seal)
