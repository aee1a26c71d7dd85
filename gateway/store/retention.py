"""Deleting what is older than `retention` in gateway.toml."""

import time
from contextlib import closing
from pathlib import Path

from gateway.store import prune
from gateway.store.database import open_store, scalar

_DAY = 86_400


def apply(home: Path, seconds: float) -> int:
    """Returns the number of sessions deleted. All gateways together do it once a day, and after a change of period."""
    now = time.time()
    stamp = f"{now // _DAY:.0f} {seconds:.0f}"
    with closing(open_store(home)) as db:
        if scalar(db, "SELECT value FROM meta WHERE key = 'retention'") == stamp:
            return 0
        sessions = prune.sessions_before(db, now - seconds)
        if sessions or prune.has_strays_before(db, now - seconds):
            prune.delete(db, sessions, now - seconds)
        db.execute("INSERT OR REPLACE INTO meta VALUES ('retention', ?)", [stamp])
        return len(sessions)
