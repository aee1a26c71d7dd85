"""Settings: `gateway.toml`, with the command line laid over it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from gateway.base import units
from gateway.base.errors import UserError
from gateway.base.paths import expanded
from gateway.base.userfiles import Strict, TomlFile
from gateway.config.upstreams import NAME, Upstream, parse_upstream
from gateway.policy.format import BUILT_IN, Host, PolicyFile

FILE_NAME = "gateway.toml"
MEGABYTE = 1 << 20
DRAIN_SECONDS = 600  # that a gateway which is told to stop waits for its calls
_LEAST_RETENTION = 86_400
_PLAIN_KEYS = (
    "host",
    "port",
    "proxy_port",
    "intercept",
    "bodies",
    "timeout",
    "max_body_mb",
    "allow_hosts",
    "allow_origins",
)


class _File(Strict):
    host: str | None = None
    port: int | None = Field(default=None, ge=0, le=65535)
    proxy_port: int | None = Field(default=None, ge=0, le=65535)
    intercept: list[Host] = Field(default=[])
    policies: list[str] = Field(default=[])
    upstream: str | None = None
    upstreams: dict[str, str] = Field(default={})
    mcp: dict[str, str] = Field(default={})
    addons: list[str] = Field(default=[])
    options: dict[str, dict[str, Any]] = Field(default={})
    prices: str | None = None
    bodies: bool | None = None
    ca_file: str | None = None
    timeout: float | None = Field(default=None, gt=0)
    max_body_mb: int | None = Field(default=None, ge=1)
    allow_hosts: list[str] = Field(default=[])
    allow_origins: list[str] = Field(default=[])
    retention: str | None = None


@dataclass
class Config:
    home: Path
    host: str = "127.0.0.1"
    port: int = 8787
    proxy_port: int | None = None  # of the forward door; None keeps it shut
    intercept: list[str] = field(default_factory=list)
    policies: list[str] = field(default_factory=list)
    sealed: bool = False
    sandbox: bool = False
    dry_run: bool = False  # record verdicts, enforce nothing
    workspace: Path | None = None  # None: the folder that the harness's prompt names
    user_home: Path | None = None  # what ~ means to the harness, if not ours
    own_policy: PolicyFile | None = None  # an experiment's
    trial: bool = False  # its calls never come back under another label
    attended: bool = False  # somebody sees the gateway's output, and so its questions
    upstreams: dict[str, Upstream] = field(default_factory=dict)  # the unnamed one is under ""
    mcp: dict[str, str] = field(default_factory=dict)  # the URLs of MCP servers, by name; read at each request
    addons: list[str] = field(default_factory=list)
    options: dict[str, dict[str, Any]] = field(default_factory=dict)  # by addon
    prices: Path | None = None
    bodies: bool = True
    ca_file: Path | None = None
    timeout: float = 900  # seconds that an upstream may stay silent
    max_body_mb: int = 128
    allow_hosts: list[str] = field(default_factory=list)
    allow_origins: list[str] = field(default_factory=list)
    retention: float | None = None  # seconds after its last call that a session is deleted
    replay: str | None = None  # the session whose replies are served in place of any upstream's
    run: str | None = None  # marks the calls of one `gateway run`
    own_ports: list[int] = field(default_factory=list)  # those that the gateway listens on, once it does

    @property
    def agent_home(self) -> str:
        return str(self.user_home or Path.home())

    @property
    def has_own_network(self) -> bool:
        """Whether the harness runs in a network namespace whose only way out is the gateway."""
        return self.sealed or self.sandbox

    @property
    def max_body(self) -> int:
        return self.max_body_mb * MEGABYTE

    def add_upstreams(self, specs: Sequence[str]) -> None:
        """Each is URL or NAME=URL."""
        self.upstreams |= _by_name("--upstream", specs, parse_upstream)

    def add_mcp(self, specs: Sequence[str]) -> None:
        """Each is NAME=URL."""
        self.mcp |= _by_name("--mcp", specs, _mcp_url)

    def set_options(self, specs: Sequence[str]) -> None:
        """Each is ADDON.KEY=VALUE. A value that reads as TOML is taken so; any other is text."""
        for spec in specs:
            parts = re.fullmatch(r"([^.=]+)\.([^=]+)=(.*)", spec, re.DOTALL)
            if not parts:
                raise UserError(f"--set: {spec!r} should look like ADDON.KEY=VALUE, as in cap-output.tokens=4096.")
            addon, key, text = parts.groups()
            try:
                value = TomlFile("", f"value = {text}").data()["value"]
            except UserError:
                value = text
            self.options.setdefault(addon.replace("_", "-"), {})[key] = value


def _by_name[Parsed](flag: str, specs: Sequence[str], parse: Callable[[str, str], Parsed]) -> dict[str, Parsed]:
    """`parse` takes a name and a URL, and raises ValueError with the cause."""
    given: dict[str, Parsed] = {}
    for spec in specs:
        named = re.fullmatch(r"([^=:/]*)=(.*)", spec, re.DOTALL)
        name, url = named.groups() if named else ("", spec)
        try:
            parsed = parse(name, url)
        except ValueError as error:
            raise UserError(f"{flag}: {error}.") from None
        if given.setdefault(name, parsed) != parsed:
            raise UserError(f"{flag}: {name or 'the unnamed upstream'} is given twice. Name each: NAME=URL.")
    return given


def _mcp_url(name: str, url: str) -> str:
    """Raises ValueError with the cause."""
    if not name.strip("."):
        raise ValueError("a server needs a name, as in docs=https://mcp.example.com/mcp")
    parse_upstream(name, url)
    return url.strip()


def usual_prices(home: Path) -> Path | None:
    return next((path for path in (home / "prices.toml", home / "prices.csv") if path.exists()), None)


def load_config(home: Path) -> Config:
    config = Config(home)
    config.prices = usual_prices(home)
    if not (home / FILE_NAME).exists():
        return config
    source = TomlFile.read(home / FILE_NAME)
    file = source.load(_File)
    for key in _PLAIN_KEYS:
        if (value := getattr(file, key)) is not None:
            setattr(config, key, value)
    for key in ("prices", "ca_file"):
        if value := getattr(file, key):
            setattr(config, key, home / expanded(value))
    if file.retention is not None:
        config.retention = units.duration(file.retention) or 0
        if config.retention < _LEAST_RETENTION:  # "6m" is six minutes, and was surely meant as months
            raise source.error(("retention",), 'give a day or more, in days or weeks, such as "90d" or "12w".')
    config.addons = [
        name if NAME.fullmatch(name) and not name.endswith(".py") else str(home / expanded(name))
        for name in file.addons
    ]
    config.policies = [spec if spec.startswith(BUILT_IN) else str(home / expanded(spec)) for spec in file.policies]
    config.options = {name.replace("_", "-"): dict(values) for name, values in file.options.items()}
    unnamed = {} if file.upstream is None else {"": file.upstream}
    for name, url in (unnamed | file.upstreams).items():
        try:
            config.upstreams[name] = parse_upstream(name, url)
        except ValueError as error:
            raise source.error(("upstreams", name) if name else ("upstream",), f"{error}.") from None
    for name, url in file.mcp.items():
        try:
            config.mcp[name] = _mcp_url(name, url)
        except ValueError as error:
            raise source.error(("mcp", name), f"{error}.") from None
    return config
