import pytest

from gateway.policy.offered import example


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "integer", "minimum": 5}, 5),
        ({"type": "number", "maximum": 0.5}, 0.5),
        ({"type": "integer", "minimum": None, "maximum": "ten"}, 1),
        ({"type": "ARRAY", "minItems": "2", "items": {"type": "BOOLEAN"}}, [False, False]),
        ({"type": "array", "minItems": None}, []),
        ({"type": "array", "minItems": 10**30}, []),
        ({"required": ["a", ["b"]], "properties": {"a": {"const": 1}}}, {"a": 1}),
    ],
)
def test_any_schema_has_an_example(schema, value):
    assert example(schema) == value
