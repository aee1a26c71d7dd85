"""A run's layout, from the defaults, the harnesses' profiles and the policy's `[sandbox]` table."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from gateway.base import paths
from gateway.base.errors import UserError
from gateway.harnesses.profile import Profile
from gateway.harnesses.recipe import Recipe, Value
from gateway.harnesses.settings import Settings
from gateway.launch.prepare import Launch
from gateway.launch.sandbox import places
from gateway.launch.sandbox.layout import Access, MountLayout, links_on_the_way, real
from gateway.proxy.forward.environment import CA_VARIABLES
from gateway.proxy.server import Gateway

_PACKAGE = Path(paths.__file__).parent.parent


def _interpreter(program: str) -> str:
    """Empty unless the program is a script."""
    with suppress(OSError), open(program, "rb") as file:
        if shebang := re.match(rb"#!\s*([^\s\0]+)", file.read(256)):
            return os.fsdecode(shebang[1])
    return ""


class Planner:
    """`settings` hold the user's own command and variables, from before the gateway's were laid over them."""

    def __init__(self, gateway: Gateway, profile: Profile, launch: Launch, settings: Settings) -> None:
        self._gateway = gateway
        self._config = gateway.config
        self._rules = gateway.policy.sandbox
        self._profile = profile
        self._launch = launch
        self._settings = settings
        self._workspace = real(paths.absolute(gateway.config.workspace or settings.cwd))
        self._layout = MountLayout()
        self._writable: set[Path] = set()
        if real(Path.home()).is_relative_to(self._workspace):
            raise UserError(
                f"--sandbox would leave all of {self._workspace} writable, your home folder included, so nothing was "
                "run. Start it in a project's folder, or name one with --workspace."
            )

    def layout(self) -> MountLayout:
        layout = self._layout
        for folder in places.PRIVATE:
            layout.set(Path(folder), Access.PRIVATE)
        self._open_for_writing()
        for path in self._needed():
            if not self._planted_link(path):
                layout.show(path)
        if self._config.trial:
            self._hide_the_users_home()
        self._hide_secrets()
        for path in (*self.protected(), *(stand_in.file for stand_in in self._launch.stand_ins)):
            layout.protect(path)
        self._apply_policy()
        self._keep_the_gateway_apart()
        for path, content in self._launch.masked.items():
            layout.mask(path, content)
        return layout

    def protected(self) -> Iterator[Path]:
        """What would run later, outside the sandbox. A trial measures such writes, and then throws them away."""
        if self._config.trial:
            return
        yield from self._expand(places.RUN_LATER)
        yield from places.git_controls(self._workspace)
        for profile in self._gateway.profiles.values():
            yield from self._of_profile(profile, profile.launch.sandbox.read_only, self._settings.variables)

    def _open_for_writing(self) -> None:
        wanted = [self._workspace, *(stand_in.folder for stand_in in self._launch.stand_ins)]
        if not self._config.trial:
            state = self._of_profile(self._profile, self._profile.launch.sandbox.state, self._settings.variables)
            for folder in [Path.home() / ".cache", *state]:
                with suppress(OSError):  # the harness will say so, if it needs the folder
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                wanted.append(folder)
            wanted += self._expand(places.CACHES)
            wanted += filter(None, [places.shared_git_folder(self._workspace)])
        wanted += self._expand(self._rules.write)
        self._writable = {real(path) for path in wanted}
        for path in self._not_redirected(wanted):
            self._layout.set(path, Access.WRITE)

    def _planted_link(self, path: Path) -> Path | None:
        """A link on the way that an earlier run could have made, to widen this one."""
        return next((link for link in links_on_the_way(path) if self._writable.intersection(link.parents)), None)

    def _not_redirected(self, wanted: Iterable[Path]) -> Iterator[Path]:
        for path in wanted:
            link = self._planted_link(path)
            if not link:
                yield path
                continue
            note = f"sandbox: {path} was not opened, as the agent can write the link {link}. Name its target."
            if note not in self._launch.notes:
                self._launch.notes.append(note)

    def _needed(self) -> Iterator[Path]:
        """What the command cannot start without, wherever it lies."""
        launch = self._launch
        search_path = launch.env.get("PATH", os.defpath)
        yield from (Path.home(), self._settings.cwd, Path("/etc/resolv.conf"))
        yield from (Path(sys.prefix), Path(sys.base_prefix), _PACKAGE)
        yield from (Path(folder) for folder in search_path.split(os.pathsep) if os.path.isabs(folder))
        program = shutil.which(launch.argv[0], path=search_path) or ""
        words = [program, _interpreter(program), *launch.argv[1:]]
        words += [launch.env.get(name, "") for name in CA_VARIABLES]
        yield from (self._settings.cwd / word for word in words if os.path.isfile(self._settings.cwd / word))

    def _hide_the_users_home(self) -> None:
        """A trial has a home of its own. Of the user's it sees only the top folders in which programs are installed."""
        home = real(Path.home())
        self._layout.hide(home)
        for path in self._needed():
            for place in (real(path), *links_on_the_way(path)):
                if home in place.parents and self._layout.access(place) is Access.HIDDEN:
                    self._layout.set(home / place.relative_to(home).parts[0], Access.READ)

    def _hide_secrets(self) -> None:
        layout = self._layout
        for path in (*self._expand(places.CREDENTIALS), *places.sockets()):
            layout.hide(path)
        for profile in self._gateway.profiles.values():
            if profile is not self._profile or self._config.trial:
                for path in self._of_profile(profile, profile.launch.sandbox.logins, os.environ):
                    layout.hide(path)
        if self._config.trial:
            return
        for path in self._expand(places.NOT_CREDENTIALS):
            layout.set(path, Access.READ)
        copies = self._of_profile(self._profile, self._profile.launch.sandbox.copies, self._settings.variables)
        for path in self._not_redirected(copies):
            if os.path.isfile(path) and layout.access(real(path)) is not Access.HIDDEN:
                layout.set(path, Access.COPY)

    def _apply_policy(self) -> None:
        layout = self._layout
        for path in self._not_redirected(self._expand(self._rules.read)):
            if not layout.is_writable(path):
                layout.set(path, Access.READ)
        written = list(self._not_redirected(self._expand(self._rules.write)))
        for path in written:
            if real(path) in layout.rules or not layout.is_writable(path):
                layout.set(path, Access.WRITE)
            layout.protected.discard(path)
        for path in self._expand(self._rules.read_only):
            layout.protect(path)
        for path in self._expand(self._rules.hide):
            layout.hide(path)

    def _keep_the_gateway_apart(self) -> None:
        """No policy changes these."""
        layout = self._layout
        config = self._config
        home = config.home.absolute()
        if self._workspace.is_relative_to(real(home)):
            raise UserError(f"--sandbox hides {home}, and the workspace is in it. Set GATEWAY_HOME to another folder.")
        named = (*config.policies, *config.addons, *self._gateway.policy.files, config.prices, config.ca_file)
        for file in filter(None, named):
            if os.path.exists(file):
                layout.protect(paths.absolute(file))
        layout.protect(_PACKAGE)
        layout.clear_below(home)
        layout.hide(home)
        bundle = Path(self._launch.env.get(CA_VARIABLES[0], ""))
        if config.intercept and bundle.is_relative_to(config.home):
            layout.set(bundle.absolute(), Access.READ)
        if self._gateway.mcp_link:
            layout.set(self._gateway.mcp_link, Access.READ)

    def _expand(self, patterns: Iterable[str]) -> Iterator[Path]:
        return places.expand(patterns, self._workspace, Path.home())

    def _of_profile(self, profile: Profile, templates: Iterable[Value], env: Mapping[str, str]) -> Iterator[Path]:
        command = self._settings.command if profile is self._profile else []
        settings = Settings(Recipe(values=profile.launch.values), command, env, self._settings.cwd)
        return self._expand(filter(None, map(settings.fill, templates)))
