"""What the released gateway wrote and printed. write_fixtures.py makes the files."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from gateway.cli import main

FORMAT5 = Path(__file__).with_name("format5")
EVERY_KEY = Path(__file__).with_name("every_key")


def fixture_bytes(name):
    return gzip.decompress((FORMAT5 / f"{name}.gz").read_bytes())


def fixture_json(name):
    return json.loads(fixture_bytes(name))


def unpack(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(fixture_bytes(name))
    return folder / name


def run(*words):
    """The command line in this process, which spares each command a second of imports. Returns what it printed."""
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0 or result.stdout, result.stderr
    return result.stdout


def printed(*words):
    return json.loads(run(*words, "--json"))


def tables(store):
    """Every row of every table, read without the gateway."""
    with closing(sqlite3.connect(store)) as db:
        db.row_factory = sqlite3.Row
        sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'search_words_*'"  # FTS5's own
        names = [row["name"] for row in db.execute(sql)]
        return {name: [dict(row) for row in db.execute(f"SELECT * FROM {name}")] for name in names}


def differences(released, now, place=""):
    """Where `now` lacks a key that was released, or has another value. New keys are welcome."""
    if isinstance(released, dict) and isinstance(now, dict):
        missing = [f"{place}.{key} is gone" for key in released if key not in now]
        shared = [key for key in released if key in now]
        return missing + [line for key in shared for line in differences(released[key], now[key], f"{place}.{key}")]
    if isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        pairs = enumerate(zip(released, now, strict=True))
        return [line for index, pair in pairs for line in differences(*pair, f"{place}[{index}]")]
    if isinstance(released, float) and isinstance(now, int | float) and abs(released - now) < 1e-9:
        return []
    if released == now and isinstance(released, bool) == isinstance(now, bool):
        return []
    return [f"{place} was {released!r:.200} and is {now!r:.200}"]
