import pytest
from pydantic import TypeAdapter

from gateway.store import queries, rows
from gateway.store.database import open_store
from gateway.store.rollup import Rollup, rollup
from tests.support import MESSAGES, answer, ask


@pytest.mark.parametrize(("table", "row"), [("calls", rows.CallRow), ("tool_calls", rows.ToolCallRow)])
def test_a_row_type_has_the_columns_of_its_table(tmp_path, table, row):
    db = open_store(tmp_path)
    assert row.__required_keys__ == set(db[table].columns_dict)
    db.close()


async def test_what_the_queries_return_is_what_their_types_say(gateway, upstream):
    """mypy takes a cast on trust."""
    running = await gateway(upstream.url)
    upstream.reply = answer(input_tokens=250, cache_read_input_tokens=750)
    for model in ("claude-opus-5", "unheard-of"):
        await running.send(MESSAGES, ask(model=model))
    await running.calls(2)
    results = [
        (rows.CallRecord, queries.calls(running.db)),
        (rows.SessionRecord, queries.sessions(running.db)),
        (Rollup, [rollup(running.db, "model")]),
    ]
    for kind, records in results:
        assert records
        # Validation drops a key that the type lacks, so equality finds that too.
        assert TypeAdapter(list[kind]).validate_python(records, strict=True) == records
