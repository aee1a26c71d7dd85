"""Reading only what is new must give what reading everything gives."""

import copy
import json
import random

import pytest

from gateway import wire
from gateway.config.upstreams import Target
from gateway.harnesses.profile import load_profiles
from gateway.record.exchange import Exchange
from gateway.record.requests import RequestReader
from gateway.wire import frames, jsonio
from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
from gateway.wire.view import Endpoint, Reasoning, Text, ToolCall
from tests.support import shared_data

PROFILES = load_profiles()


def exchange_of(protocol, data):
    return Exchange("POST", Target(None, None, "/", "", protocol, Endpoint()), {}, request=data)


@pytest.fixture
def check():
    """Holds a reader that has seen every earlier body against one that has seen none, and returns its request."""
    reader = RequestReader(PROFILES)

    def check(protocol, body):
        data = json.dumps(body).encode()
        reading = reader.read(exchange_of(protocol, data))
        fresh = protocol.read_request(jsonio.loads(data), Endpoint())
        assert reading.request == fresh
        assert reading == RequestReader(PROFILES).describe(exchange_of(protocol, data), fresh)
        assert frames.frame_of(reading.request) == frames.frame_of(fresh)
        assert reading.request.body == jsonio.loads(data)
        return reading.request

    return check


def conversation():
    return Conversation(
        "m", "Be good. " * 900, [Tool(f"t{n}", "Does it. " * 99) for n in range(3)], [User("Go. " * 300)]
    )


def add_turn(talk, rng):
    call = ToolCall(f"call_{rng.randrange(10**9)}", rng.choice(talk.tools).name, {"a": rng.choice([1, True, 1.0])})
    talk.turns += [Assistant([Reasoning("Hm."), Text("Next."), call]), Result(call, "out " * rng.randrange(400))]


@pytest.mark.parametrize("protocol", wire.PROTOCOLS.values(), ids=wire.PROTOCOLS)
def test_conversations_that_grow_fork_and_are_rewritten(check, protocol):
    rng, talks = random.Random(3), [conversation()]
    for _ in range(120):
        talk = rng.choice(talks)
        match rng.randrange(9):
            case 0:
                talks.append(copy.deepcopy(talk))
            case 1:
                del talk.turns[rng.randrange(len(talk.turns)) + 1 :]
            case 2:
                talk.turns[rng.randrange(len(talk.turns))] = User("A summary.")
            case 3:
                talk.tools.reverse()
            case _:
                add_turn(talk, rng)
        body = protocol.compose.write_request(talk)[1]
        if protocol.name == "anthropic" and rng.random() < 0.3:
            body["cache_control"] = {"type": "ephemeral", "ttl": "1h"}  # marks whichever block is last
        if protocol.name == "anthropic" and rng.random() < 0.2:
            body["tools"][-1]["defer_loading"] = True
        check(protocol, body)


@pytest.mark.parametrize("protocol", wire.PROTOCOLS.values(), ids=wire.PROTOCOLS)
def test_unchanged_history_is_not_read_again(check, protocol):
    rng, talk = random.Random(0), conversation()
    requests = []
    for _ in range(4):
        add_turn(talk, rng)
        requests.append(check(protocol, protocol.compose.write_request(talk)[1]))
    before, after = (next(block for block in one.blocks if block.call) for one in requests[-2:])
    assert before is after


def test_real_requests_as_their_history_grows(check):
    for row in shared_data("exchanges.jsonl.gz")[::3]:
        body = {"padding": " " * 8000} | jsonio.obj(row["request"])
        key = next((key for key in ("messages", "input", "contents") if isinstance(body.get(key), list)), None)
        for length in (-2, -1, None, None) if key else ():
            check(wire.PROTOCOLS[row["protocol"]], body | {key: body[key][:length]})


def test_a_list_that_a_request_holds_twice_is_kept_in_both_places(check):
    messages = [{"role": "user", "content": "Go. " * 3000}]
    check(wire.PROTOCOLS["openai-chat"], {"messages": messages, "metadata": {"messages": messages}})


def test_contents_that_an_earlier_request_held_beside_its_envelope_are_read(check):
    body = {"contents": [{"parts": [{"text": "Go. " * 3000}]}]}
    check(wire.PROTOCOLS["gemini"], body | {"generateContentRequest": {"contents": [{"parts": [{"text": "Hi."}]}]}})
    assert len(check(wire.PROTOCOLS["gemini"], body).blocks) == 1
