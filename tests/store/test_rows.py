import pytest

from gateway.store import rows
from gateway.store.database import open_store


@pytest.mark.parametrize(("table", "row"), [("calls", rows.CallRow), ("tool_calls", rows.ToolCallRow)])
def test_a_row_type_has_the_columns_of_its_table(tmp_path, table, row):
    db = open_store(tmp_path)
    assert row.__required_keys__ == set(db[table].columns_dict)
    db.close()
