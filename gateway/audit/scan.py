"""Finding the files to audit, and running every check on each."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gateway.audit import permissions, servers
from gateway.audit.document import Document, select
from gateway.audit.findings import Audit
from gateway.audit.layout import Layout, load_layouts
from gateway.base.errors import UserError
from gateway.base.userfiles import read_text
from gateway.harnesses import configfiles
from gateway.harnesses.recipe import Format

type Files = list[tuple[Path, str]]  # with the harness, where the path tells it


def scan(paths: Sequence[Path], user_env: Mapping[str, str] | None = None) -> Audit:
    """With `user_env`, the user's own files are read too."""
    audit, layouts = Audit(), load_layouts()
    groups = [_files(path, layouts, audit) for path in paths]
    if user_env is not None:
        own = [(file, name) for name, layout in layouts.items() for file in layout.user_files(user_env)]
        groups.append(_present(own, audit))
    seen: set[tuple[str, str]] = set()
    for group in groups:
        read: dict[str, list[Document]] = {}
        for path, harness in group:
            if (identity := (os.path.realpath(path), harness)) in seen:
                continue
            seen.add(identity)
            try:
                document = _read(path, harness, layouts, audit)
                audit.files.append(str(path))
                permissions.check(document)
                servers.check(document)
                read.setdefault(document.harness, []).append(document)
            except UserError as error:
                audit.problems.append(str(error))
            except RecursionError:
                audit.problems.append(f"{path} is nested too deeply.")
        for documents in read.values():
            permissions.check_env_is_denied(documents)
    return audit


def _files(path: Path, layouts: dict[str, Layout], audit: Audit) -> Files:
    known = [(file, name) for name, layout in layouts.items() for file in layout.project]
    whole = Path(os.path.abspath(path))
    if not os.path.isdir(path):
        return [(path, next((name for file, name in known if whole.match(file)), ""))]
    files = [(path / file, name) for file, name in known]
    files += [(path / Path(file).name, name) for file, name in known if Path(file).parent.name == whole.name != ""]
    return _present(files, audit)


def _present(files: Files, audit: Audit) -> Files:
    found = []
    for path, harness in files:
        try:
            path.lstat()
            found.append((path, harness))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            audit.problems.append(f"Cannot read {path}: {error.strerror}.")
    return found


def _read(path: Path, harness: str, layouts: dict[str, Layout], audit: Audit) -> Document:
    if os.path.exists(path) and not configfiles.is_file(path):  # a pipe or a device might never end
        raise UserError(f"Cannot read {path}: it is not a regular file.")
    text = read_text(path)
    format: Format = layouts[harness].format if harness else "toml" if ".toml" in path.name.lower() else "json"
    try:
        data = configfiles.parse(text, format, str(path))
    except UserError as error:
        # The TOML parser's own words can quote the file, so only its position is kept.
        if cause := re.search(r" is not valid TOML \(.*?(?:at line (\d+), column \d+\))?\)\.$", str(error)):
            line = cause[1] or text.rstrip("\n").count("\n") + 1
            raise UserError(f"{path}:{line} is not valid TOML.") from None
        raise
    harness = harness or _guess(path, data, {name: each for name, each in layouts.items() if each.format == format})
    return Document(path, text, data, harness, layouts[harness], audit)


def _guess(path: Path, data: dict[str, Any], layouts: dict[str, Layout]) -> str:
    scores = {name: sum(any(select(data, mark)) for mark in layout.marks) for name, layout in layouts.items()}
    best = max(scores, key=lambda name: scores[name])
    if data and not scores[best]:
        raise UserError(f"Cannot tell which harness {path} is for: it has neither a known name nor a known key.")
    return best
