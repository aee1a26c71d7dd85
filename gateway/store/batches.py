"""Long work on a store that gateways are using, in transactions too short for them to notice."""

import time
from collections.abc import Iterator

from gateway.base.errors import UserError
from gateway.store.database import prune_count, writing
from gateway.store.library import Database

# SQLite has no queue for its lock: a waiting writer tries again after 1, 3 and 8 ms. One of these meets the pause.
HOLD_SECONDS = 0.005
PAUSE_SECONDS = 0.005


def write_in_batches(db: Database, steps: Iterator[None]) -> None:
    """Runs `steps`, which yields wherever what it has written so far may be committed."""
    prunes = prune_count(db)
    while True:
        with writing(db):
            if prune_count(db) != prunes:  # rows that `steps` remembers may be gone
                raise UserError("The store was pruned meanwhile. Run the command again to finish.")
            deadline = time.monotonic() + HOLD_SECONDS
            has_more = any(time.monotonic() >= deadline for _ in steps)
        if not has_more:
            return
        time.sleep(PAUSE_SECONDS)
