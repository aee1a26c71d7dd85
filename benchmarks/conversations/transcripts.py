"""Judging the calls in Claude Code's own history files, each with what came before it. Nothing is run."""

import json
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.conversations.judging import Judged
from gateway.guard import origins
from gateway.meter.dialect import Dialect
from gateway.policy.actions import Place
from gateway.policy.engine import Policy
from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage, Situation
from gateway.wire.view import Block, ToolCall

type Line = dict[str, Any]


def read_sessions(archive: Path) -> list[list[Line]]:
    """Each session's messages in order of time, with those of its sub-agents, as the guard would see them."""
    sessions: dict[str, list[Line]] = {}
    with tarfile.open(archive) as files:
        for member in files:
            file = files.extractfile(member)
            if file is None or not member.name.endswith(".jsonl"):
                continue
            session = member.name.partition("/subagents/")[0].removesuffix(".jsonl")
            lines = [json.loads(text) for text in file if text.strip()]
            sessions.setdefault(session, []).extend(line for line in lines if line["type"] in ("user", "assistant"))
    return [sorted(lines, key=lambda line: line["timestamp"]) for lines in sessions.values() if lines]


def judge_session(policy: Policy, lines: list[Line], dialect: Dialect) -> Iterator[Judged]:
    workspace = lines[0]["cwd"]
    place = Place(workspace, "/".join(workspace.split("/")[:3]), workspace)
    history = Transcript()
    calls: dict[str, Passage] = {}
    for line in lines:
        for part in _parts(line["message"]["content"]):
            if part["type"] == "tool_use":
                call = ToolCall(part["id"], part["name"], part["input"])
                verdict = policy.judge(call, Situation(place, history.so_far))
                yield Judged({"tool": call.name, "input": call.arguments}, verdict)
                calls[call.id] = origins.call_passage(call)
                history.append(calls[call.id])
            elif part["type"] == "tool_result":
                made = calls.get(part["tool_use_id"], Passage(Origin.MODEL, ""))
                text = "\n".join(piece.get("text", "") for piece in _parts(part.get("content") or ""))
                history.append(Passage(Origin.TOOL, text, made.tool, made.call_id, arguments=made.text))
            elif part["type"] == "text":
                for passage in _said(line, part["text"], dialect):
                    history.append(passage)


def _parts(content: str | list[Line]) -> list[Line]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


def _said(line: Line, text: str, dialect: Dialect) -> Iterator[Passage]:
    prompter = Origin.MODEL if line.get("isSidechain") else Origin.OWNER
    return origins.passages(Block(line["type"], (), text), dialect, prompter, lambda refusal: [])
