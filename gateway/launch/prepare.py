"""Turn a profile and the user's own set-up into the command and environment that point a harness at the gateway."""

import re
import socket
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from gateway.config.clouds import AWS_SERVICES, AwsKeys, AwsLogin, aws_login
from gateway.config.upstreams import parse_target
from gateway.harnesses import configfiles
from gateway.harnesses.profile import GENERIC, Profile, load_profiles
from gateway.harnesses.recipe import BaseUrlRoute, LaunchRule
from gateway.harnesses.settings import Settings, forwardable
from gateway.launch.mirror import StandIn
from gateway.launch.overlay import Changes, lay_over
from gateway.launch.servers import Routing, route_servers
from gateway.wire.vendors import VENDORS

_KEY = re.compile(r"[^\s${}]+")  # and not a reference that only the harness can follow


@dataclass(frozen=True)
class ModelKey:
    provider: str
    upstream: str  # the name of the one that it is for
    value: str = field(repr=False)


@dataclass
class Launch:
    """A process to start, and what the gateway and the user need to know about it."""

    argv: list[str]
    env: dict[str, str]
    descriptors: Sequence[int] = ()  # for the process to inherit
    channel: socket.socket | None = None  # to the first process of its sandbox
    stand_ins: list[StandIn] = field(default_factory=list)  # the temporary folders that hold its settings
    upstreams: dict[str, str] = field(default_factory=dict)  # NAME -> the URL that the user had configured
    servers: dict[str, str] = field(default_factory=dict)  # the same for HTTP MCP servers
    tunnels: list[str] = field(default_factory=list)  # HOST:PORT of those that the forward proxy is to open
    settings: Changes = field(default_factory=dict)  # those of the harness that point it at the gateway
    url_variables: set[str] = field(default_factory=set)  # those of `env` that do
    keys: list[ModelKey] = field(default_factory=list)
    aws: AwsLogin | None = None  # if the gateway has to sign its requests again
    aws_keys: AwsKeys | None = None  # in its variables, whether it uses them or a profile
    files: list[Path] = field(default_factory=list)  # of settings, the user's and the temporary ones
    masked: dict[Path, bytes] = field(default_factory=dict)  # a file that holds a key -> what a sandbox shows of it
    server_words: set[str] = field(default_factory=set)  # those in the settings of the routed MCP servers
    notes: list[str] = field(default_factory=list)  # warnings for the user; more may be added on leaving `prepare`
    hints: list[str] = field(default_factory=list)  # likely causes, should the run record no call


def labelled_url(url: str, label: str | None) -> str:
    """The base URL under which the gateway at `url` tags calls with `label`."""
    if not label:
        return url
    return f"{url}/s/{quote(label, safe='')}"


@contextmanager
def prepare(
    profile: Profile,
    command: Sequence[str],
    env: Mapping[str, str],
    base_url: str,
    cwd: Path,
    overridden: Collection[str] = (),
    mcp: Routing | None = None,
    long_lived: bool = False,
    run_token: str = "",
    sandboxed: bool = False,
) -> Iterator[Launch]:
    """`overridden` names the upstreams that the gateway was given; the unnamed one, "", takes every call.

    A `long_lived` gateway outlasts the harness, so the user's set-up may point at it already. By `run_token`
    the gateway knows a harness that it started.
    """
    recipe = profile.launch
    settings = Settings(recipe, command, env, cwd)
    launch = Launch(list(command), dict(env), notes=list(settings.problems), hints=list(recipe.hints))
    router = _Router(settings, launch, base_url, overridden, long_lived)
    if obstacle := next(filter(settings.holds, recipe.leave), None):
        launch.notes.append(f"{obstacle.because}, so its calls are not recorded or guarded.")
    else:
        for route in recipe.routes or load_profiles()[GENERIC].launch.routes:
            router.follow(route)
    settings.values["sandboxed"] = "yes" if sandboxed else ""
    settings.values["run_token"] = run_token if launch.aws else ""
    settings.values["gateway"] = base_url if "" in overridden else ""
    for rule in recipe.rules:
        if settings.holds(rule):
            _apply(rule, settings, launch)

    main_changes = dict(launch.settings)
    overlays = [(recipe.overlay, main_changes)]
    beside: dict[str, str] = {}
    if mcp:
        routed = route_servers(recipe.mcp, settings, base_url, mcp)
        launch.servers = routed.urls
        launch.tunnels = routed.tunnels
        beside = routed.beside
        launch.server_words = routed.words
        launch.notes += routed.notes
        if recipe.mcp.overlay:
            overlays.append((recipe.mcp.overlay, routed.changes))
        else:
            main_changes.update(routed.changes)
    with ExitStack() as stack:
        for overlay, changes in overlays:
            if changes:
                launch.stand_ins += lay_over(overlay, changes, settings, launch.argv, launch.env, launch.notes, stack)
        for name, text in beside.items():
            (launch.stand_ins[-1].folder / name).write_text(text, encoding="utf-8")
        launch.files = [*settings.files, *(stand_in.file for stand_in in launch.stand_ins)]
        yield launch


def _apply(rule: LaunchRule, settings: Settings, launch: Launch) -> None:
    for name, template in rule.env.items():
        extends_the_users = f"{{env:{name}}}" in template
        if extends_the_users or name not in settings.variables:
            launch.env[name] = settings.fill(template)
    for key, value in rule.settings.items():
        filled = settings.fill(value) if isinstance(value, str) else [settings.fill(item) for item in value]
        launch.settings[tuple(settings.steps(key))] = filled
    if note := settings.fill(rule.note):
        launch.notes.append(note)


@dataclass
class _Router:
    """Replaces each of a harness's base URLs with one on the gateway that leads to the same place."""

    settings: Settings
    launch: Launch
    base_url: str
    overridden: Collection[str]
    long_lived: bool
    urls_by_name: dict[str, str] = field(default_factory=dict)

    def follow(self, route: BaseUrlRoute) -> None:
        for outer in self._entries(route.outer) if route.outer else [""]:
            self.settings.values["outer"] = outer
            self._follow_each(route)

    def _follow_each(self, route: BaseUrlRoute) -> None:
        for key in self._keys(route):
            setting = tuple(self.settings.steps(route.setting, key=key))
            if setting in self.launch.settings or not self.settings.holds(route, key=key):
                continue
            login = self._aws_login(route, key)
            new_url = self._replacement(route, key, login.region if login else "")
            if not new_url:
                continue
            self.settings.values["routed"] = "yes"
            self.settings.values[f"routed:{self._name(route, key)}"] = "yes"
            if route.aws and not self.settings.fill(route.aws.unsigned):
                self.launch.aws = login
                self.launch.aws_keys = aws_login(self.settings.variables).keys
            self._note_keys(route, key, new_url)
            if setting:
                self.launch.settings[setting] = new_url
            for template in route.env:
                variable = self.settings.fill(template, key=key)
                self.launch.env[variable] = new_url
                self.launch.url_variables.add(variable)
                if variable in self.settings.pinned and not setting:
                    file = self.settings.pinned[variable]
                    self.launch.notes.append(f"{variable} in {file} bypasses the gateway. Export it instead.")

    def _aws_login(self, route: BaseUrlRoute, key: str) -> AwsLogin | None:
        if not route.aws:
            return None
        settings = self.settings
        login = aws_login(settings.variables, settings.fill(route.aws.profile), settings.fill(route.aws.region))
        service = AWS_SERVICES.get(self._name(route, key))
        return replace(login, region=login.region or route.aws.default_region, service=service)

    def _note_keys(self, route: BaseUrlRoute, key: str, new_url: str) -> None:
        provider = self._name(route, key)
        upstream = parse_target(new_url.removeprefix(self.base_url)).name
        if upstream is None:
            upstream = "" if "" in self.overridden else provider
        for template in route.keys:
            value = self.settings.expand(self.settings.fill(template, key=key))
            value = self.settings.variables.get(value, value).strip()  # a setting may be a variable's bare name
            if _KEY.fullmatch(value):
                self.launch.keys.append(ModelKey(provider, upstream, value))

    def _name(self, route: BaseUrlRoute, key: str) -> str:
        return re.sub(r"[^\w.-]", "-", self.settings.fill(route.name, key=key), flags=re.ASCII) or "model"

    def _keys(self, route: BaseUrlRoute) -> list[str]:
        if not route.each:
            return list(route.defaults) or [""]
        return self._entries(route.each)

    def _entries(self, table: str) -> list[str]:
        entries = configfiles.get(self.settings.data, self.settings.steps(table))
        if isinstance(entries, list):
            return [str(index) for index in range(len(entries))]
        if isinstance(entries, dict):
            return [str(key) for key in entries]
        return []

    def _replacement(self, route: BaseUrlRoute, key: str, region: str) -> str | None:
        """None if this base URL is to be left alone."""
        settings = self.settings
        name = self._name(route, key)
        url = settings.expand(settings.fill(route.upstream, key=key)).strip()
        if not url and settings.fill(route.doubtful, key=key) and not {"", name} & set(self.overridden):
            note = (
                f"A project file names a base URL for {name}, so it is left alone and its calls may go unrecorded. "
                "Export it, or pass it as --upstream."
            )
            if note not in self.launch.notes:
                self.launch.notes.append(note)
            return None
        url = url or route.defaults.get(key, "") or settings.fill(route.default, key=key, region=region)
        if url and route.root:
            root = self._through_gateway(name, url.rstrip("/").removesuffix(_version_suffix(url)))
            return root and root + _version_suffix(url)
        if url:
            return self._through_gateway(name, url)
        if route.fallback is None:
            return None
        if "" in self.overridden:
            return self.base_url + route.fallback.removeprefix(f"/to/{name}")
        return self.base_url + route.fallback

    def _through_gateway(self, name: str, url: str) -> str | None:
        if "" in self.overridden:
            return self.base_url + _version_suffix(url)
        if name in self.overridden:
            return f"{self.base_url}/to/{name}{_version_suffix(url)}"
        if not forwardable(url):
            self.launch.notes.append(
                f"The base URL for {name} is not a plain http(s) URL without a login, so its calls are not recorded."
            )
            return None
        url = url.rstrip("/")
        path = urlsplit(url).path.rstrip("/")
        if self._is_own(url):
            return self.base_url + re.sub(r"^/s/[^/]+", "", path)  # only its label changes
        while self.urls_by_name.setdefault(name, url) != url:
            name += "-2"
        if name not in VENDORS or VENDORS[name].url != url:
            self.launch.upstreams[name] = url
        self.settings.values[f"upstream:{name}"] = url
        # Harnesses read meaning into the path, so it stays. The gateway sends what both URLs hold only once.
        return f"{self.base_url}/to/{name}{path}"

    def _is_own(self, url: str) -> bool:
        """Whether the user, or an earlier `gateway env`, has pointed this URL at the gateway."""
        return self.long_lived and urlsplit(url)[:2] == urlsplit(self.base_url)[:2]


def _version_suffix(url: str) -> str:
    version = re.search(r"/v\d[a-z\d]*$", url.partition("?")[0].rstrip("/"))
    return version[0] if version else ""
