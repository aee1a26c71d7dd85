"""Opening the store for reading, with every price that is known by now."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from gateway.base.errors import UserError, printable
from gateway.store import pricing
from gateway.store.database import open_store
from gateway.store.library import Database


@contextmanager
def priced_store(home: Path) -> Iterator[Database]:
    with ExitStack() as stack:
        db = stack.enter_context(closing(open_store(home, create=False)))
        if pricing.last_unpriced(db) and (copy := _catch_up(db, home)):
            db = stack.enter_context(closing(copy))
        yield db


def _catch_up(db: Database, home: Path) -> Database | None:
    """Returns a priced copy if the store itself could not take the new prices."""
    from gateway.config.options import load_config  # these are slow to import, and most stores have no need of them
    from gateway.record import repricing

    try:
        unsaved = repricing.price_unpriced(db, load_config(home).prices)
    except UserError as error:
        logging.getLogger("gateway").warning("No new prices were applied. %s", printable(str(error)))
        return None
    return pricing.priced_copy(db, unsaved) if unsaved else None
