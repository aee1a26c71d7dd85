"""Turn a profile and the user's own set-up into the command and environment that point a harness at the gateway."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gateway.harnesses import configfiles
from gateway.harnesses.command import program_at, program_name
from gateway.harnesses.profile import GENERIC, Profile, load_profiles
from gateway.harnesses.recipe import Route
from gateway.harnesses.settings import Settings, forwardable
from gateway.launch.overlay import lay_over
from gateway.launch.servers import Routing, route_servers
from gateway.wire.vendors import VENDORS


@dataclass
class Launch:
    argv: list[str]
    env: dict[str, str]
    upstreams: dict[str, str] = field(default_factory=dict)  # NAME -> the URL that the user had configured
    servers: dict[str, str] = field(default_factory=dict)  # the same for HTTP MCP servers
    settings: dict[tuple[str, ...], Any] = field(default_factory=dict)  # those of the harness that the overlay sets
    notes: list[str] = field(default_factory=list)  # warnings for the user; more may be added on leaving `prepare`
    hints: list[str] = field(default_factory=list)  # likely causes, should the run record no call


def profile_for(profiles: Mapping[str, Profile], command: Sequence[str]) -> str:
    program = program_name(command[program_at(command)]) if command else ""
    return next((name for name, profile in profiles.items() if program in (name, *profile.launch.programs)), GENERIC)


@contextmanager
def prepare(
    profile: Profile,
    command: Sequence[str],
    env: Mapping[str, str],
    base_url: str,
    cwd: Path,
    overridden: Collection[str] = (),
    mcp: Routing | None = None,
    standing: bool = False,
) -> Iterator[Launch]:
    """`overridden` names the upstreams that the gateway was given; the unnamed one, "", takes every call.

    A `standing` gateway outlasts the harness, so the user's set-up may point at it already.
    """
    recipe = profile.launch
    settings = Settings(recipe, command, env, cwd)
    launch = Launch(list(command), dict(env), notes=list(settings.problems), hints=list(recipe.hints))
    router = _Router(settings, launch, base_url, overridden, standing)
    for route in recipe.routes or load_profiles()[GENERIC].launch.routes:
        router.follow(route)
    settings.values["gateway"] = base_url if "" in overridden else ""
    for rule in recipe.rules:
        if settings.holds(rule):
            launch.env |= {
                name: settings.fill(value) for name, value in rule.env.items() if name not in settings.variables
            }
            router.changes |= {tuple(settings.steps(key)): settings.fill(value) for key, value in rule.settings.items()}
            launch.notes += filter(None, [settings.fill(rule.note)])
    launch.settings = dict(router.changes)
    overlays = [(recipe.overlay, router.changes)]
    if mcp:
        routed = route_servers(recipe.mcp, settings, base_url, mcp)
        launch.servers = routed.urls
        launch.notes += routed.notes
        if recipe.mcp.overlay:
            overlays.append((recipe.mcp.overlay, routed.changes))
        else:
            router.changes |= routed.changes
    with ExitStack() as stack:
        for overlay, changes in overlays:
            if changes:
                lay_over(overlay, changes, settings, launch.argv, launch.env, launch.notes, stack)
        yield launch


@dataclass
class _Router:
    settings: Settings
    launch: Launch
    base_url: str
    overridden: Collection[str]
    standing: bool
    changes: dict[tuple[str, ...], Any] = field(default_factory=dict)
    taken: dict[str, str] = field(default_factory=dict)

    def follow(self, route: Route) -> None:
        settings = self.settings
        for key in self._keys(route):
            setting = tuple(settings.steps(route.setting, key=key))
            if setting in self.changes or not settings.holds(route, key=key):
                continue
            name = re.sub(r"[^\w.-]", "-", settings.fill(route.name, key=key), flags=re.ASCII) or "model"
            url = settings.expand(settings.fill(route.upstream, key=key)).strip()
            if not url and settings.fill(route.doubtful, key=key) and not {"", name} & set(self.overridden):
                advice = "so it is left alone and its calls may go unrecorded. Export it, or pass it as --upstream."
                if (note := f"A project file names a base URL for {name}, {advice}") not in self.launch.notes:
                    self.launch.notes.append(note)
                continue
            if url := url or route.defaults.get(key, ""):
                ours = self._through_gateway(name, url)
            elif route.fallback is not None:
                ours = self.base_url + route.fallback
            else:
                continue
            if not ours:
                continue
            settings.values["routed"] = "yes"
            if setting:
                self.changes[setting] = ours
            for variable in (settings.fill(template, key=key) for template in route.env):
                self.launch.env[variable] = ours
                if variable in settings.pinned and not setting:
                    file = settings.pinned[variable]
                    self.launch.notes.append(f"{variable} in {file} bypasses the gateway. Export it instead.")

    def _keys(self, route: Route) -> list[str]:
        if not route.each:
            return list(route.defaults) or [""]
        found = configfiles.get(self.settings.data, self.settings.steps(route.each))
        return list(
            map(str, range(len(found)) if isinstance(found, list) else found if isinstance(found, dict) else ())
        )

    def _through_gateway(self, name: str, url: str) -> str | None:
        if "" in self.overridden or name in self.overridden:
            version = re.search(r"/v\d[a-z\d]*$", url.partition("?")[0].rstrip("/"))
            return self.base_url + ("" if "" in self.overridden else f"/to/{name}") + (version[0] if version else "")
        if not forwardable(url):
            self.launch.notes.append(
                f"The base URL for {name} is not a plain http(s) URL without a login, so its calls are not recorded."
            )
            return None
        url = url.rstrip("/")
        if self.standing and (parts := urlsplit(url))[:2] == urlsplit(self.base_url)[:2]:
            return self.base_url + re.sub(r"^/s/[^/]+", "", parts.path)
        while self.taken.setdefault(name, url) != url:
            name += "-2"
        if name not in VENDORS or VENDORS[name].url != url:
            self.launch.upstreams[name] = url
        self.settings.values[f"upstream:{name}"] = url
        # Harnesses read meaning into the path, so it stays. The gateway sends what both URLs hold only once.
        return f"{self.base_url}/to/{name}{urlsplit(url).path.rstrip('/')}"
