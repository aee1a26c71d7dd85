"""Reading a store beside which SQLite cannot make its side files: on a read-only mount, or on a full disk."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path


def connect(path: Path, version: int) -> sqlite3.Connection:
    """To the file itself if it is whole and of this format. Otherwise to a temporary copy, which can be migrated."""
    log = Path(f"{path}-wal")
    if log.exists() and log.stat().st_size:  # the latest calls are there
        with tempfile.TemporaryDirectory() as folder:
            for file in (path, log):
                shutil.copyfile(file, Path(folder, file.name))
            return _copy_and_close(sqlite3.connect(Path(folder, path.name)))
    address = f"{path.absolute().as_uri()}?immutable=1"
    connection = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
    if connection.execute("PRAGMA user_version").fetchone() == (version,):
        return connection
    return _copy_and_close(connection)


def _copy_and_close(source: sqlite3.Connection) -> sqlite3.Connection:
    copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    with closing(source):
        source.backup(copy)
    return copy
