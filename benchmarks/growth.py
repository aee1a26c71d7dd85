"""How the commands that read a whole session grow with its length: the `growth` part of benchmarks.scale."""

import json
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean

from benchmarks import report, routes, services, workload
from benchmarks.one_command import PAGE, Cost, Job
from gateway.store.database import FILE_NAME
from gateway.wire import PROTOCOLS
from gateway.wire.jsonio import dumps
from gateway.wire.view import Reply, Text, ToolCall, Usage
from scripts import isolation

SESSION = "long"
# {store} is the folder of the recorded store, and {new} an empty one. An import goes into that.
COMMANDS = {
    "`gateway report`": f"report {SESSION}",
    "`gateway report --html`": f"report {SESSION} --html {{new}}/report.html",
    "The session's page": f"{PAGE} session/{SESSION}",
    "`gateway export`": "export -o {store}/export.jsonl",
    "`gateway import` of that export": "import {store}/export.jsonl",
    "`gateway import` of the store": "import {store}",
    "`gateway policy replay`, strict": f"policy replay {SESSION} --policy builtin:strict",
}
_MOST_TIMES = 12
_MOST_MEGABYTES = 300
_RUNS = 2
_WARM_UP_CALLS = 28  # enough for every kind of step
_RESULT_BYTES = 400
_CALLS_A_PROMPT = 25
_CALLS_A_BREAK = 97
_COMMANDS = [*workload.COMMANDS, "curl -s https://docs.example.org/{path}", "git push origin work-{path}"]


def _calls(author: workload.Author, count: int) -> Iterator[tuple[bytes, list[bytes]]]:
    """Requests and replies of one conversation that is never compacted, so that each call carries all before it."""
    compose = PROTOCOLS["anthropic"].compose
    head = {"model": workload.MODEL, "max_tokens": 8192, "stream": True, "tools": author.tools}
    system = author.prose(workload.SYSTEM_BYTES)
    messages = [dumps({"role": "user", "content": author.prose(200)})]
    cached = 0
    for step in range(1, count + 1):
        if step % _CALLS_A_BREAK == 0:
            system += " Noted."
            cached = 0
        request = dumps(head | workload.CACHE_MARK | {"system": system})[:-1]
        request += b',"messages":[%s]}' % b",".join(messages)
        path, code = author.pieces[0]
        author.pieces.append(author.pieces.pop(0))
        call = ToolCall(f"{workload.ID_PREFIX}{step:010}", f"tool_{1 + step % 5}", {"path": path})
        if step % 2:
            call.name = workload.SHELL
            call.arguments = {"command": _COMMANDS[step // 2 % len(_COMMANDS)].format(path=path)}
        words = author.prose(80)
        tokens = len(request) // 4
        usage = Usage(input=tokens, cache_read=cached, cache_write=tokens - cached, output=50)
        reply = Reply(id=f"msg_{step:010}", model=workload.MODEL, items=[Text(words), call], usage=usage)
        events = compose.events(compose.write_reply(reply, streamed=True), 200)
        yield request, compose.frames(events, "/v1/messages", {})[1]
        cached = tokens
        use = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        answer = [{"type": "tool_result", "tool_use_id": call.id, "content": f"{step}: {code[:_RESULT_BYTES]}"}]
        if step % _CALLS_A_PROMPT == 0:
            answer.append({"type": "text", "text": author.prose(200)})
        messages.append(dumps({"role": "assistant", "content": [{"type": "text", "text": words}, use]}))
        messages.append(dumps({"role": "user", "content": answer}))


def _record(folder: Path, upstream: str, author: workload.Author, sizes: list[int]) -> list[Path]:
    """Records the session through a real gateway, and returns a copy of its store at each of the sizes."""
    home = folder / "recording"
    copies = []
    with services.gateway(home, upstream) as gateway:
        for number, (request, frames) in enumerate(_calls(author, max(sizes)), 1):
            services.script(upstream, frames)
            services.post(f"{gateway.url}/s/{SESSION}/v1/messages", request)
            if number % 10 == 0 or number in sizes:
                services.await_rows(home, number)
            if number in sizes:
                copies.append(_copy(next(home.rglob(FILE_NAME)), folder / str(number)))
    return copies


def _copy(store: Path, folder: Path) -> Path:
    folder.mkdir()
    with closing(sqlite3.connect(store)) as source, closing(sqlite3.connect(folder / FILE_NAME)) as copy:
        source.backup(copy)
    return folder


def _job(command: str, store: Path, new: Path) -> str:
    new.mkdir()
    words = [word.format(store=store, new=new) for word in command.split()]
    return json.dumps(Job(str(new if words[0] == "import" else store), words))


def _cost(command: str, warm_up: Path, store: Path) -> Cost:
    with tempfile.TemporaryDirectory(dir=store.parent) as name:
        folder = Path(name)
        jobs = [_job(command, warm_up, folder / "warm-up"), _job(command, store, folder / "timed")]
        environment = {**isolation.empty_environment(folder), **isolation.GATEWAY_ENVIRONMENT, **routes.PROJECT}
        program = [sys.executable, "-m", "benchmarks.one_command", *jobs]
        printed = subprocess.run(program, env=environment, cwd=folder, capture_output=True, check=True).stdout
    return Cost(*json.loads(printed))


def _overall(runs: Sequence[Cost]) -> Cost:
    """The mean, since on a busy machine the best of a few runs would favour the shorter job."""
    return Cost(fmean(run.cpu_seconds for run in runs), max(run.peak_bytes for run in runs))


def measure(folder: Path, upstream: str, size: int) -> report.Part:
    sizes = [size // 10, size]
    author = workload.Author()  # it goes on to other text, so the warm-up leaves no answer in a cache
    (warm_up,) = _record(folder / "growth-warm-up", upstream, author, [_WARM_UP_CALLS])
    stores = _record(folder / "growth", upstream, author, sizes)
    rows = []
    checks: list[report.Check] = []
    for name, command in COMMANDS.items():
        rounds = [[_cost(command, warm_up, store) for store in stores] for _ in range(_RUNS)]
        short, long = map(_overall, zip(*rounds, strict=True))
        times = long.cpu_seconds / short.cpu_seconds
        megabytes = long.peak_bytes / 1e6
        rows.append([name, f"{short.cpu_seconds:.2f}", f"{long.cpu_seconds:.2f}", f"{times:.1f}", f"{megabytes:.0f}"])
        target = f"at most {_MOST_TIMES} times as long for ten times the calls, in under {_MOST_MEGABYTES} MB"
        is_met = times <= _MOST_TIMES and megabytes < _MOST_MEGABYTES
        checks.append((is_met, f"{name} takes {target} ({times:.1f} times, {megabytes:.0f} MB)"))
    columns = ["One session", *(f"CPU seconds, {calls:,} calls" for calls in sizes), "Times", "Peak memory MB"]
    return report.markdown(columns, rows), checks
