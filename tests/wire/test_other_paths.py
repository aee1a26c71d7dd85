"""Requests to paths that no protocol lists."""

import json

import pytest

from gateway import wire
from gateway.wire.conversation import Conversation, Tool, User
from gateway.wire.view import Endpoint

TURNS = [{"role": "user", "content": "Hi."}]
TOOLS = [{"type": "function", "function": {"name": "bash"}}]


@pytest.mark.parametrize("protocol", wire.PROTOCOLS.values(), ids=wire.PROTOCOLS)
def test_a_request_is_known_by_its_shape(protocol):
    _, body = protocol.compose.write_request(Conversation("m", tools=[Tool("bash")], turns=[User("Hi.")]))
    assert wire.detect_by_shape(json.dumps(body).encode()) == (protocol, Endpoint())


@pytest.mark.parametrize(
    "body",
    [
        {"model": "m", "input": ["Hi.", "tools"]},
        {"model": "m", "input": TURNS},
        {"model": "m", "input": "Hi.", "instructions": "Whisper.", "voice": "v"},
        {"messages": TURNS},
        {"role": "user", "content": "messages"},
        {"model": "m", "messages": 3},
        {"model": "m", "contents": [{"parts": [{"text": "Hi."}]}], "ttl": "60s"},
        ["messages"],
    ],
)
def test_other_bodies_have_no_protocol(body):
    assert wire.detect_by_shape(json.dumps(body).encode()) is None


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/v1/embeddings", {"input": "tools"}, "harmless"),
        ("/v1/files/f/content", None, "harmless"),
        ("/v1/models?limit=5", None, "harmless"),
        ("/api/hello", None, "harmless"),
        ("/v1internal:loadCodeAssist", {}, "harmless"),
        ("/v1beta/cachedContents", {"tools": TOOLS}, "harmless"),
        ("/v1/sessions/s/events", None, "unreadable"),
        ("/v1/sessions/s/threads/t/stream", None, "unreadable"),
        ("/v1/agents/sessions/s/turns/t/items", None, "unreadable"),
        ("/v1/threads/t/runs", None, "unreadable"),
        ("/v1/threads/t/runs/r/submit_tool_outputs", None, "unreadable"),
        ("/v1beta/interactions", None, "unreadable"),
        ("/model/m/converse-stream", None, "unreadable"),
        ("/v1/chat", {"message": "Hi.", "tools": TOOLS}, "unreadable"),
        ("/v1/messages/batches", {"requests": [{"params": {"tools": TOOLS}}]}, "unreadable"),
        ("/metrics", {"tools": ["bash"], "functions": 3}, "unknown"),
        ("/v1/completions", {"prompt": "Hi."}, "unknown"),
    ],
)
def test_what_an_unlisted_request_can_bring_back(path, body, expected):
    assert wire.unlisted("POST", path, b"" if body is None else json.dumps(body).encode()) == expected


def test_a_stored_reply_is_named_by_its_path():
    assert wire.stored_reply("/v1/responses/r/cancel") == wire.StoredReply(wire.PROTOCOLS["openai-responses"], "r")
    assert wire.stored_reply("/v1/chat/completions/c?x=1") == wire.StoredReply(wire.PROTOCOLS["openai-chat"], "c")
    assert wire.stored_reply("/v1/responses/compact") is None
