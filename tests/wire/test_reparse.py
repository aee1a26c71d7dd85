import json
import operator
import random

import pytest

from gateway.wire import jsonio, reparse
from gateway.wire.reparse import Reparser

STYLES = [{"separators": (",", ":"), "ensure_ascii": False}, {}, {"indent": 1}]
ODD = [1, 1.0, True, 12, 10**30, "é😀", 'a"],\\', [], {}, None, {"a": 1, "b": 2}, {"b": 2, "a": 1}, [[1], "x"]]


def outcome(loads, data):
    try:
        return jsonio.dumps(loads(data))
    except ValueError as error:
        return str(error)


def conversation(rng):
    tools = [{"name": f"t{n}", "description": "d" * 2000} for n in range(5)]
    members = [("model", "m"), ("tools", tools), ("system", "s" * 1500), ("messages", []), ("meta", {"a b": [1]})]
    rng.shuffle(members)
    return dict(members)


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_a_plain_parse_as_conversations_grow_change_and_break(seed, monkeypatch):
    if seed >= 6:  # so that most values count as too large to parse at once
        monkeypatch.setattr(reparse, "_WINDOWS", (8, 40))
    rng, reparser = random.Random(seed), Reparser()
    bodies = [conversation(rng) for _ in range(3)]
    for _ in range(150):
        body = rng.choice(bodies)
        entries = body[rng.choice(["messages"] * 4 + ["tools"])]
        new = rng.choice([*ODD, *[{"content": "c" * rng.randrange(1500), "odd": rng.choice(ODD)}] * 12])
        at = rng.choice([len(entries), len(entries), len(entries) - 1, rng.randrange(len(entries) + 1)])
        entries[at : at + rng.choice([0, 1, 3])] = [new]
        data = json.dumps({"request": body} if seed % 2 else body, **STYLES[seed % 3]).encode()
        if rng.random() < 0.4:
            at = rng.choice([len(data), *(place for place, byte in enumerate(data) if byte in b'[]{},:"')])
            data = data[:at] + rng.choice([b"", b",", b"]", b"}", b" ", b"1", b"\xff", b"\\ud800"]) + data[at + 1 :]
        assert outcome(reparser.loads, data) == outcome(jsonio.loads, data)


@pytest.mark.parametrize("style", STYLES)
def test_what_is_repeated_comes_back_as_the_same_object(style):
    reparser, body = Reparser(), conversation(random.Random(0))
    body["messages"] += [{"content": "é" * 2000}, {"content": "marked", "cache_control": {}}]
    first = reparser.loads(json.dumps(body, **style).encode())
    body["messages"][1:] = [{"content": "marked"}, {"content": "new"}]
    second = reparser.loads(json.dumps(body, **style).encode())
    assert second == body
    assert second["messages"][0] is first["messages"][0]
    assert second["tools"][4] is first["tools"][4]
    assert second["system"] is first["system"]


def test_a_change_at_the_start_of_a_list_leaves_the_rest_shared():
    reparser, history = Reparser(), [{"content": str(number) * 2000} for number in range(9)]
    first, second = (reparser.loads(jsonio.dumps({"messages": [time, *history]})) for time in ("9:59", "10:00"))
    assert second == {"messages": ["10:00", *history]}
    assert all(map(operator.is_, first["messages"][1:], second["messages"][1:]))


def test_twenty_conversations_of_a_megabyte_are_all_remembered():
    reparser = Reparser()
    bodies = [jsonio.dumps({"messages": [{"content": f"{number:04}" * 250_000}]}) for number in range(20)]
    first, second = ([reparser.loads(body)["messages"][0] for body in bodies] for _ in range(2))
    assert all(map(operator.is_, first, second))


@pytest.mark.parametrize("number", [b"9999999.9999919999", b"1e-400", b"1e400", b"0.5"])
def test_a_number_is_read_alike_whatever_stands_beside_it(number):
    data = b'{"a":["%s",999999999999999900000000,%s]}' % (b"x" * 9000, number)
    assert outcome(Reparser().loads, data) == outcome(jsonio.loads, data)
    assert b"1e-" in number or number in outcome(jsonio.loads, data)


def test_writing_in_pieces_gives_the_same_bytes():
    body = {"a": [{"b": [ODD, {"c": ODD}], "\ud800": {}}, []], "d": jsonio.Numeral("1.00000000000000000001")}
    assert jsonio.dumps_in_pieces(body) == jsonio.dumps(body)


def test_a_repeated_key_and_a_number_that_grew_are_read_as_a_plain_parse_reads_them():
    reparser, start = Reparser(), b'{"a":["' + b"x" * 9000 + b'",1'
    for rest in (b"]}", b"2]}", b'2],"b":1,"a":[3]}', b"2.5]}", b"2.5]} x"):
        assert outcome(reparser.loads, start + rest) == outcome(jsonio.loads, start + rest)


def test_a_document_of_very_many_members_is_parsed_whole():
    """Each member is compared with all that are known, which would take the square of their number."""
    reparser, body = Reparser(), {f"k{n}": "x" * 1000 for n in range(2000)}
    first, second = (reparser.loads(jsonio.dumps(body)) for _ in range(2))
    assert first == second == body
    assert not any(first[key] is second[key] for key in body)
