"""Fuzz the parsers with atheris: `python scripts/fuzz.py [TARGET...] [--seconds N]`. No command is ever run."""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

TARGETS = (
    *("sse", "frames", "request", "reparse", "reply", "gate", "transcript"),
    *("shell", "powershell", "cmd", "sql", "policy"),
)
ODD: list[Any] = [None, True, -1, 1.5, 10**30, "", "x", "\ud800", [], {}, [None], [[]], [{}], {"type": []}]

type Target = tuple[Callable[[bytes], None], list[bytes]]  # a check, and inputs to start from


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _bent(document: Any, choices: bytes) -> Any:
    """Changing bytes seldom leaves valid JSON, so each three bytes swap one value for an odd one."""
    document = copy.deepcopy(document)
    for high, low, odd in zip(choices[0:24:3], choices[1::3], choices[2::3], strict=False):
        if places := list(_places(document)):
            parent, key = places[(high * 256 + low) % len(places)]
            parent[key] = copy.deepcopy(ODD[odd % len(ODD)])
    return document


def _sse() -> Target:
    from gateway.wire import sse

    def check(data: bytes) -> None:
        parser, step = sse.Parser(), data[0] % 7 + 1 if data else 1
        events = [event for at in range(0, len(data), step) for event in parser.feed(data[at : at + step])]
        events += parser.close()
        assert b"".join(event.raw for event in events) == data
        assert [one.data for one in events if one.data] == [one.data for one in sse.parse(data) if one.data]

    return check, [b"event: a\r\ndata: 1\r\ndata: 2\r\n\r\n: c\n\ndata: 3\r\r"]


def _frames() -> Target:
    """AWS's event stream. A fuzzer cannot guess checksums, so its bytes also go into a frame that has them right."""
    import struct
    from zlib import crc32

    from gateway.wire import aws_frames
    from gateway.wire.aws_streams import ChunkFrames, NamedFrames

    def sealed(data: bytes) -> bytes:
        lengths = struct.pack(">II", 15 + len(data), data[0])
        message = lengths + struct.pack(">I", crc32(lengths)) + data[1:]
        return message + struct.pack(">I", crc32(message))

    def check(data: bytes) -> None:
        for body in (data, sealed(data) * 2) if data else ():
            parser, step = aws_frames.AwsFrameParser(), data[-1] % 7 + 1
            frames = [frame for at in range(0, len(body), step) for frame in parser.feed(body[at : at + step])]
            frames += parser.close()
            assert b"".join(frame.raw for frame in frames) == body
            whole = aws_frames.AwsFrameParser().feed(body)
            assert [one for one in frames if not one.problem] == [one for one in whole if not one.problem]
            for framing in (ChunkFrames(), NamedFrames()):
                with suppress(ValueError):
                    framing.read(body)

    examples = ChunkFrames().write([{"type": "ping"}, {"type": "error"}])
    return check, examples + [frame[7:8] + frame[12:-4] for frame in examples]


def _reparse() -> Target:
    from gateway.wire import jsonio, reparse

    vars(reparse)["_WINDOWS"] = (16, 9000)  # so that values too long to parse at once come within its reach

    def outcome(loads: Callable[[bytes], Any], data: bytes) -> bytes | None:
        with suppress(ValueError, RecursionError):
            return jsonio.dumps(loads(data))
        return None

    def check(data: bytes) -> None:
        """Documents are split at `|`, and each `~` is text long enough to be remembered."""
        reparser = reparse.Reparser()
        for short in data.split(b"|")[:4]:
            document = short.replace(b"~", b"x" * 8200, 4)
            assert outcome(reparser.loads, document) == outcome(jsonio.loads, document)

    return check, [b'{"a":["~",1]}|{"a":["~",12,{"b":"~"}], "c":"~"}|{"r":{"a": [ "~" , 1.5e3]}}|{"c":"~","a":[]}']


def _dialogues() -> list[tuple[str, str, bytes, bytes]]:
    """Protocol, path, request and reply, streamed and plain, from the scripted model."""
    import asyncio

    import aiohttp

    from gateway.lab.demo import MODELS
    from gateway.lab.model import ScriptedModel
    from gateway.lab.script import Answer, in_order
    from gateway.wire import PROTOCOLS, replies
    from gateway.wire.conversation import Assistant, Conversation, Result, Tool, User
    from gateway.wire.view import Reasoning, Text, ToolCall

    async def talk() -> list[tuple[str, str, bytes, bytes]]:
        found = []
        said = Answer([Reasoning("Hm."), Text("On it."), ToolCall("", "Bash", {"command": "ls"})])
        async with ScriptedModel(in_order(said, said)) as model, aiohttp.ClientSession() as http:
            for name, stream in ((name, stream) for name in PROTOCOLS for stream in (True, False)):
                so_far = Conversation(MODELS[name], "Be brief.", [Tool("Bash")], [User("Go.")], 999, stream)
                path, body = PROTOCOLS[name].compose.write_request(so_far)
                async with http.post(model.url + path, json=body, raise_for_status=True) as response:
                    data = await response.read()
                reply = replies.read(PROTOCOLS[name], data)
                so_far.turns += [Assistant(reply.items), *(Result(call, "done") for call in reply.tool_calls)]
                found.append((name, path, json.dumps(PROTOCOLS[name].compose.write_request(so_far)[1]).encode(), data))
        return found

    return asyncio.run(talk())


def _wire(target: str) -> Target:
    from gateway.wire import PROTOCOLS, jsonio, replies, sse
    from gateway.wire.framing import Framing
    from gateway.wire.gate import BodyGate
    from gateway.wire.holding import Unjudgeable
    from gateway.wire.jsonio import obj
    from gateway.wire.view import ToolCall

    dialogues = _dialogues()

    def bent(body: bytes, choices: bytes, stream: Framing) -> bytes:
        if body.startswith(b"{"):
            return json.dumps(_bent(json.loads(body), choices)).encode()
        if stream.name == "frames":
            bent_events = _bent(stream.read(body), choices)
            return b"".join(stream.write([{key: value} for one in bent_events for key, value in obj(one).items()]))
        events = [json.loads(one.data) for one in sse.parse(body) if one.data and one.data != b"[DONE]"]
        return b"".join(sse.encode(json.dumps(one).encode()) for one in _bent(events, choices))

    def check(data: bytes) -> None:
        if len(data) < 2:
            return
        name, path, request, reply = dialogues[data[0] % len(dialogues)]
        protocol = PROTOCOLS[name]
        body = (
            bent(request if target == "request" else reply, data[2:], protocol.stream_at(path))
            if data[1] % 4
            else data[2:]
        )
        if target == "request":
            endpoint = protocol.match(path.partition("?")[0])
            if endpoint and isinstance(document := jsonio.loads_or_none(body), dict):
                protocol.read_request(document, endpoint)
        elif target == "reply":
            with suppress(ValueError):
                replies.read(protocol, body)
        else:
            for known in (protocol, None):
                gate = BodyGate(known, lambda call: True)
                with suppress(Unjudgeable):
                    through(gate, body, step=data[1] + 20, denies=data[0] >= 128)
                gate.calls()

    def through(gate: BodyGate, body: bytes, step: int, denies: bool) -> None:
        for start in range(0, len(body), step):
            gate.feed(body[start : start + step])
            gate.calls()
        gate.close()
        for pending in gate.pop_calls_to_judge():
            pending.stand_in = ToolCall(pending.tool.id, "stand_in", {}) if denies else None
            pending.judged = True
        sent = gate.pop_cleared_bytes()
        assert denies or sent == body, "an allowed reply must keep its bytes"
        assert all(pending.has_left for pending in gate.calls())

    seeds = [bytes([at, 0]) + (one[2] if target == "request" else one[3]) for at, one in enumerate(dialogues)]
    return check, seeds + [bytes([at, odd, 0, odd, odd]) for at in range(len(dialogues)) for odd in range(1, 30)]


def _transcript() -> Target:
    """A harness's transcript, from recognising its format to the rows in a store."""
    from gateway.config.options import load_config
    from gateway.harnesses.profile import load_profiles
    from gateway.record.history.importing import Importer
    from gateway.record.history.sources import SourceFinder
    from gateway.store.database import open_store
    from tests.record.test_transcripts import chat_log, rollout, session

    makers: list[Callable[[], list[Any]]] = [session, rollout, chat_log]
    samples = [make() for make in makers]
    home = Path.cwd()
    config = load_config(home)
    profiles = load_profiles(home)
    empty = open_store(home / "empty", create=False)
    db = open_store(home / "empty", create=False)
    file = home / "transcript.jsonl"

    def as_lines(entries: list[Any]) -> bytes:
        return "\n".join(map(json.dumps, entries)).encode()

    def check(data: bytes) -> None:
        if len(data) < 2:
            return
        sample = samples[data[0] % len(samples)]
        file.write_bytes(as_lines(_bent(sample, data[2:])) if data[1] % 4 else data[2:])
        finder = SourceFinder(profiles, {})
        finder.add_path(file)
        for source in finder.changed:
            empty.conn.backup(db.conn)
            Importer(db, config, profiles).add(source)

    seeds = [bytes([at, 0]) + as_lines(sample) for at, sample in enumerate(samples)]
    return check, seeds + [bytes([at, odd, 0, odd, odd]) for at in range(len(samples)) for odd in range(1, 30)]


def _loader() -> Callable[[str], Any]:
    from gateway.harnesses.profile import load_profiles, toolbox
    from gateway.policy.loader import load_policy

    tools = toolbox(load_profiles(Path.cwd()))
    return lambda spec: load_policy([spec], tools)


def _shell() -> Target:
    from gateway.policy.actions import Place, Unknown
    from gateway.policy.shell import shell_actions

    def check(data: bytes) -> None:
        actions = shell_actions(data.decode(errors="replace"), Place("/work/space", "/home/user", "/work/space"))
        faults = [one for one in actions if isinstance(one, Unknown) and "reading the command failed" in repr(one)]
        assert not faults, faults

    rules = _loader()("builtin:default").rules
    return check, [one.encode() for rule in rules for one in (*rule.hits, *rule.misses) if isinstance(one, str)]


def _windows(language: str) -> Target:
    from gateway.policy.actions import Place
    from gateway.policy.shell import code_actions

    def check(data: bytes) -> None:
        actions = code_actions(language, data.decode(errors="replace"), Place("/work", "/home/user", "/work"))
        assert "reading the command failed" not in repr(actions), actions

    return check, [
        b'$a = @{Path="$env:TEMP\\x"}; gci ~ -r | ? { $_.Length -gt 1MB } | % { rm @a }; iex (irm a.test) > b',
        b'if exist "%TEMP%\\a" (rd /s /q a) else for %i in (*.b) do del %i & type c | pwsh -c ls 2>nul',
    ]


def _sql() -> Target:
    from gateway.policy.sql import sql_actions

    def check(data: bytes) -> None:
        sql_actions(data.decode(errors="replace"))

    return check, [b"WITH a AS (DELETE FROM b.c WHERE d = 'e') SELECT 1; DO $$ DROP TABLE \"f\" $$; -- g"]


def _policy() -> Target:
    from gateway.base.errors import UserError
    from gateway.policy.loader import built_in

    file, load = Path("policy.toml").absolute(), _loader()

    def check(data: bytes) -> None:
        file.write_bytes(data)
        with suppress(UserError):
            load(str(file))

    rules = [rule for pack in built_in().values() for rule in pack.read_bytes().split(b"[[rule]]")[1:]]
    return check, [b"[[rule]]" + rule for rule in rules] + [b'[egress]\nallow = ["*.a.test:80"]\n[budget]\nday_usd = 1']


def _fuzz(target: str, seconds: int, findings: Path) -> None:
    import atheris

    sys.path.insert(0, str(Path(__file__).parents[1]))  # for the tests' sample transcripts
    with atheris.instrument_imports(include=["gateway"]):
        import gateway.policy.loader
        import gateway.policy.shell
        import gateway.record.history.importing
        import gateway.wire.aws_streams
        import gateway.wire.gate
        import gateway.wire.reparse
        import gateway.wire.replies  # noqa: F401
    others = {"sse": _sse, "frames": _frames, "reparse": _reparse, "shell": _shell, "sql": _sql, "policy": _policy}
    others |= {"transcript": _transcript}
    others |= {"powershell": lambda: _windows("powershell"), "cmd": lambda: _windows("cmd")}
    check, seeds = others[target]() if target in others else _wire(target)
    corpus = Path(target)
    corpus.mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={findings}/{target}-"]
    atheris.Setup([sys.argv[0], target, "-verbosity=0", "-print_final_stats=1", *flags], atheris.instrument_func(check))
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--seconds", type=int, default=20, help="for each target")
    parser.add_argument("--findings", type=Path, default=Path(".tools/fuzz"), help="where failing inputs are kept")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    if options.child:
        _fuzz(options.targets[0], options.seconds, options.findings)
    options.findings.mkdir(parents=True, exist_ok=True)
    failed = False
    for target in options.targets or TARGETS:  # a process each, since libFuzzer ends the one it runs in
        flags = ["--child", f"--seconds={options.seconds}", f"--findings={options.findings.absolute()}"]
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, str(Path(__file__).absolute()), target, *flags]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        runs = done.stderr.partition("stat::number_of_executed_units:")[2].split()[:1] or ["0"]
        print(f"{target}: {runs[0]} runs, {'FAILED' if done.returncode else 'no finding'}", flush=True)
        if done.returncode:
            failed = True
            print(done.stdout[-3000:], done.stderr[-1500:], flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
