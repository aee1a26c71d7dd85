"""Reading another store, or an export in any of its JSON forms, as the lines of an export."""

import errno
import gzip
import io
import json
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from gateway.base.errors import UserError
from gateway.store.database import FILE_NAME, is_busy, is_full, open_store
from gateway.store.migrations import MIGRATIONS
from gateway.store.portable import Exporter
from gateway.wire.encoding import zstd
from gateway.wire.jsonio import Json, loads

_SQLITE = b"SQLite format 3\0"
_GZIP = b"\x1f\x8b"
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, sqlite3.Error, zstd.ZstdError)


class Line(NamedTuple):
    place: str  # for messages
    value: Json


def read_lines(path: Path) -> Generator[Line]:
    if path.is_dir():
        path = path / FILE_NAME
    with path.open("rb") as file:
        start = file.peek(len(_SQLITE))
        if start.startswith(_SQLITE):
            yield from _store_lines(path)
        elif start.startswith(_GZIP):
            yield from _export_lines(path, gzip.GzipFile(fileobj=file))
        else:
            yield from _export_lines(path, file)


@contextmanager
def blaming(place: str, outcome: str) -> Iterator[None]:
    """Turns whatever bad input raises into a message that names its place, and ends with `outcome`."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        if is_out_of_room(error):
            raise
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {place}: {cause}. {outcome}") from None
    except KeyError as error:
        raise UserError(f"{place}: the key {error} is missing. {outcome}") from None
    except RecursionError:
        raise UserError(f"{place}: it is nested too deeply. {outcome}") from None
    except _MALFORMED as error:
        if isinstance(error, sqlite3.Error) and (is_busy(error) or is_full(error)):
            raise
        raise UserError(f"{place}: {error}. {outcome}") from None


def is_out_of_room(error: Exception) -> bool:
    if isinstance(error, sqlite3.Error):
        return is_full(error)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def refuse_newer(version: object) -> None:
    if not isinstance(version, int):
        raise ValueError(f"the format should be a whole number, not {version!r}")
    if version > len(MIGRATIONS):
        raise ValueError(f"it is from a newer gateway (format {version}; this one reads up to {len(MIGRATIONS)})")


def _export_lines(path: Path, file: io.BufferedReader | gzip.GzipFile) -> Iterator[Line]:
    texts = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)))  # PowerShell's `>` writes UTF-16
    for number, text in enumerate(texts, 1):
        if text.lstrip().startswith("["):  # as `export --json` writes
            entries = _parse(path, number, text + texts.read(), "a JSON array")
            for position, entry in enumerate(entries, 1):
                yield Line(f"{path}, entry {position}", entry)
        elif text.strip():
            yield Line(f"{path}:{number}", _parse(path, number, text.rstrip(), "a line of JSON"))


def _parse(path: Path, first_line: int, text: str, expected: str) -> Json:
    try:
        return loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}:{first_line + error.lineno - 1}: not {expected} ({error.msg}). "
            "Give a gateway.db, or a JSONL or JSON export. Nothing was imported."
        ) from None


def _store_lines(path: Path) -> Iterator[Line]:
    """From a copy, since reading an older store means migrating it."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / FILE_NAME
        _copy_store(path, copy)
        _check_store(copy)
        with closing(open_store(Path(folder))) as db:
            exporter = Exporter(db, bodies=True)
            for line in exporter.lines():
                yield Line(f"{path}, call {line['id']}", line)
            # The first call carries these too, but a store need not have a call.
            yield Line(str(path), {"store": {"format": len(MIGRATIONS), **exporter.strays()}})


def _copy_store(path: Path, copy: Path) -> None:
    if Path(f"{path}-shm").exists():  # it may be in use, so SQLite must take the snapshot
        with (
            closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)
        return
    shutil.copyfile(path, copy)
    if Path(f"{path}-wal").exists():
        shutil.copyfile(f"{path}-wal", f"{copy}-wal")


def _check_store(path: Path) -> None:
    with closing(sqlite3.connect(path)) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        refuse_newer(version)
        if not version or not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'contents'").fetchall():
            raise ValueError("this SQLite file is not a gateway's store")
