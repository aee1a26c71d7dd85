"""Loading addon scripts. A bad one fails here, before any traffic."""

import importlib.util
import sys
import traceback
from collections.abc import Mapping, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from gateway.base import paths
from gateway.base.errors import UserError, suggestion
from gateway.guard.hooks import HOOKS, Addon
from gateway.record.faults import describe


def bundled_addons() -> dict[str, Path]:
    return {_name(path): path for path in sorted(paths.bundled("addons").glob("*.py"))}


def load_addons(specs: Sequence[str], options: Mapping[str, Mapping[str, Any]]) -> list[Addon]:
    files = dict.fromkeys(_find(spec) for spec in specs)
    return [_load(path, dict(options.get(_name(path), {}))) for path in files]


def _name(path: Path) -> str:
    return path.stem.replace("_", "-")


def _find(spec: str) -> Path:
    known = bundled_addons()
    if (name := spec.replace("_", "-")) in known:
        return known[name]
    if (path := paths.expanded(spec)).is_file():
        return path.resolve()
    raise UserError(f"No addon {spec!r}: it is not a file, nor one of {', '.join(known)}.{suggestion(spec, known)}")


def _load(path: Path, options: dict[str, Any]) -> Addon:
    name = _name(path)
    loader = SourceFileLoader(f"gateway_addon_{path.stem}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
        hooks = getattr(module, "addon", module)
        if not any(callable(getattr(hooks, hook, None)) for hook in HOOKS):
            raise UserError(f"it defines none of {', '.join(HOOKS)}")
        if configure := getattr(hooks, "configure", None):
            configure(options)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        if isinstance(error, UserError):
            raise UserError(f"Addon {name}: {error}.") from None
        raise UserError(
            f"Addon {name} failed to load at {path}{f':{line}' if line else ''}: {describe(error)}"
        ) from None
    return Addon(name, hooks)
