"""Reading policy files, with what they include, into one policy. A bad file fails here, before any traffic."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gateway.base import paths
from gateway.base.errors import UserError, suggestion
from gateway.base.userfiles import TomlFile
from gateway.policy.egress import EgressPolicy, HostPattern
from gateway.policy.format import PolicyFile

BUILT_IN = "builtin:"


@dataclass(frozen=True)
class Policy:
    files: Sequence[Path] = ()
    egress: EgressPolicy = field(default_factory=EgressPolicy)


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(paths.bundled("policies").glob("*.toml"))}


def load_policy(specs: Sequence[str]) -> Policy:
    """Each is a file or builtin:NAME."""
    loaded: dict[Path, tuple[TomlFile, PolicyFile]] = {}  # what a file includes comes before it
    for spec in specs:
        try:
            _read(_locate(spec, Path()), loaded, ())
        except LookupError as error:
            raise UserError(f"--policy: {error.args[0]}") from None
    tables = [file.egress for _, file in loaded.values()]
    egress = EgressPolicy(
        allow=[HostPattern.parse(text) for table in tables for text in table.allow],
        deny=[HostPattern.parse(text) for table in tables for text in table.deny],
        default_rule='egress.default = "deny"' if any(table.default == "deny" for table in tables) else None,
    )
    return Policy(list(loaded), egress)


def _locate(spec: str, folder: Path) -> Path:
    if not spec.startswith(BUILT_IN):
        path = folder / Path(spec).expanduser()
        if not path.exists():
            hint = f" Did you mean '{BUILT_IN}{spec}'?" if spec in built_in() else ""
            raise LookupError(f"there is no file {path}.{hint}")
        return path.resolve()
    known, name = built_in(), spec.removeprefix(BUILT_IN)
    if name not in known:
        raise LookupError(f"there is no built-in policy {name!r}.{suggestion(name, known)} Known: {', '.join(known)}.")
    return known[name]


def _read(path: Path, loaded: dict[Path, tuple[TomlFile, PolicyFile]], including: tuple[Path, ...]) -> None:
    if path in loaded:
        return
    source = TomlFile.read(path)
    file = source.load(PolicyFile)
    for index, spec in enumerate(file.include):
        try:
            included = _locate(spec, path.parent)
        except LookupError as error:
            raise source.error(("include", index), error.args[0]) from None
        if included in (*including, path):
            raise source.error(("include", index), f"{spec!r} includes this file in turn.")
        _read(included, loaded, (*including, path))
    loaded[path] = source, file
