"""Real replies that call tools, bent in the ways that vendors and their gateways bend them."""

import copy
import json
import random
from dataclasses import dataclass
from functools import cache

from gateway.wire import PROTOCOLS, replies, sse
from gateway.wire.view import ToolCall
from tests.support import shared_data
from tests.wire.gating import as_body

CANARY = "c4nary"
SIBLINGS = (
    *("custom", "function", "function_call", "functionCall", "tool_calls", "name", "arguments", "input", "args"),
    *("response", "output", "item", "message", "delta", "content", "content_block", "choices", "candidates"),
    *("index", "output_index", "item_id", "id", "type", "action", "execution", "environment", "error", "tools"),
)
EMPTY = (None, "", {}, [], {"name": "", "input": ""}, {"name": "", "arguments": ""})


@dataclass
class Mutant:
    name: str
    protocol: str
    row: dict  # a real exchange of that protocol
    body: bytes
    pieces: set  # of the original's streamed arguments

    def leaks_into(self, sent):
        return CANARY.encode() in sent or any(piece in sent.replace(b'": "', b'":"') for piece in self.pieces)


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(child)


def marked(documents):
    """Puts the canary at the start of every copy of a call's arguments. Returns the streamed pieces as JSON."""
    pieces = set()
    for node in list(objects_in(documents)):
        kind = str(node.get("type"))
        if isinstance(node.get("functionCall"), dict):
            node["functionCall"].setdefault("args", {})[CANARY] = 1
        if kind == "tool_use" and len(documents) == 1:
            node["input"][CANARY] = 1
        for key in ("arguments", "partial_json", *(["delta"] if "arguments" in kind else [])):
            text = node.get(key)
            if isinstance(text, dict):
                text[CANARY] = 1
            elif isinstance(text, str) and text.startswith("{"):
                node[key] = f'{{"{CANARY}":1' + ("}" if text == "{}" else "," + text[1:])
            elif isinstance(text, str) and len(text) > 3:
                pieces.add(f'"{key}":{json.dumps(text)}'.encode())
    return pieces


@cache
def originals():
    rows = []
    for row in shared_data("exchanges.jsonl.gz"):
        body = row["body"].encode()
        if row["status"] != 200 or len(body) > 30_000 or body.startswith(b"["):
            continue
        reply = replies.read(PROTOCOLS[row["protocol"]], body)
        # The arguments of the provider's own tools do reach the client.
        if not reply.tool_calls or any(isinstance(item, ToolCall) and item.hosted for item in reply.items):
            continue
        texts = [event.data for event in sse.parse(body) if event.data] if reply.streamed else [body]
        documents = [json.loads(text) for text in texts if text != b"[DONE]"]
        pieces = marked(documents)
        if CANARY in json.dumps(documents):  # a streamed call may have no arguments at all
            rows.append((row, documents, reply.streamed, pieces))
    return rows


def near_a_call(chance, documents):
    """The position of an event that has part of a call."""
    words = ("tool_use", "partial_json", "_call", "functionCall")
    return chance.choice([at for at, one in enumerate(documents) if any(word in json.dumps(one) for word in words)])


def add_sibling(chance, documents):
    document = documents[near_a_call(chance, documents)]
    around_call = [node for node in objects_in(document) if CANARY in json.dumps(node)] or list(objects_in(document))
    chance.choice(around_call).setdefault(chance.choice(SIBLINGS), copy.deepcopy(chance.choice(EMPTY)))


def lose_name(chance, documents):
    everywhere = chance.random() < 0.5
    for node in objects_in(documents if everywhere else documents[near_a_call(chance, documents)]):
        if "name" in node:
            node["name"] = chance.choice([None, ""])
            if chance.random() < 0.5:
                del node["name"]


def move_index(chance, documents):
    for node in objects_in(documents[near_a_call(chance, documents)]):
        for key in ("index", "output_index", "item_id"):
            if key in node and chance.random() < 0.7:
                node[key] = chance.choice([0, 1, 7, None, "0", -1])


def wrap(chance, documents):
    key = chance.choice(["data", "response", "result", "message", "body", "output"])
    listed = chance.random() < 0.3
    for at in range(len(documents)) if chance.random() < 0.5 else [near_a_call(chance, documents)]:
        documents[at] = {key: [documents[at]] if listed else documents[at]}


def repeat_or_drop(chance, documents):
    at = near_a_call(chance, documents)
    if len(documents) > 1:
        documents.insert(chance.randrange(len(documents) + 1), copy.deepcopy(documents[at]))
        if chance.random() < 0.5:
            del documents[at]


def mutants(seed, count):
    chance = random.Random(seed)
    groups = {}
    for original in originals():
        groups.setdefault((original[0]["protocol"], original[2]), []).append(original)
    for number in range(count):
        row, documents, streamed, pieces = chance.choice(chance.choice(list(groups.values())))
        documents = json.loads(json.dumps(documents))
        bends = chance.choices([add_sibling, lose_name, move_index, wrap, repeat_or_drop], [4, 1, 2, 1, 1], k=2)
        bends = bends[: chance.randint(1, 2)]
        for bend in bends:
            bend(chance, documents)
        name = f"{number}: {[bend.__name__ for bend in bends]} of {row['source']}"
        if chance.random() < 0.15:  # the answer to a request in what may be another protocol
            row = chance.choice(originals())[0]
        yield Mutant(name, row["protocol"], row, as_body(documents if streamed else documents[0]), pieces)
