import hashlib
from contextlib import closing

from gateway.meter.parts import PARTS
from gateway.store.database import open_store
from gateway.store.library import Database
from gateway.store.migrations import MIGRATIONS

# For each released migration, digests of its SQL and of the schema that it leaves. Add a line at each release.
RELEASED = [
    ("9c54300b54f0ebf0", "ca4845b6f11f88a6"),
    ("6afceb491bbc3587", "1d80f6cae108d461"),
    ("781cb2ac8e239571", "35dbaefe40378412"),
    ("ddf48edb8d0df23a", "7d9ec2f3c12c722a"),
    ("2e6d0b618dc9fba3", "f280aa2f705c44f3"),
]


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def run(migration, db):
    statements = []
    with db.tracer(lambda sql, _: statements.append(sql)):
        migration(db)
    return digest(";".join(statements)), digest(db.schema)


def test_released_migrations_never_change():
    with closing(Database(memory=True)) as db:
        assert [run(migration, db) for migration in MIGRATIONS[: len(RELEASED)]] == RELEASED


def test_every_part_has_its_column(home):
    with closing(open_store(home)) as db:
        assert {f"part_{part}" for part in PARTS} <= db["calls"].columns_dict.keys()
