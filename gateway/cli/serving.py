"""What the commands that serve share: their options, their event loop, and output that cannot stall them."""

import asyncio
import gc
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from gateway.base import paths
from gateway.base.errors import UserError
from gateway.cli.logs import GATEWAY_LOG, LineFormatter, be_verbose
from gateway.cli.parameters import Positive, with_options
from gateway.config.options import Config, load_config
from gateway.policy.egress import HostPattern

_FILE = click.Path(path_type=Path)
_OPTIONS = [
    click.option("--port", type=click.IntRange(0, 65535), help="The port to listen on; 0 picks a free one."),
    click.option("--host", help="The address to listen on. [default: 127.0.0.1]"),
    click.option(
        "--upstream", multiple=True, metavar="[NAME=]URL", help="Where calls go; with NAME, those under /to/NAME."
    ),
    click.option("--mcp", multiple=True, metavar="NAME=URL", help="An MCP server to front, at /mcp/NAME."),
    click.option("--policy", multiple=True, metavar="FILE|builtin:NAME", help="A policy to enforce."),
    click.option(
        "--proxy-port", type=click.IntRange(0, 65535), help="The port of the forward proxy, which records egress."
    ),
    click.option(
        "--dry-run", is_flag=True, help="Record the policy's verdicts on tool calls and budgets; enforce none."
    ),
    click.option("--workspace", type=_FILE, metavar="DIR", help="The folder that the policy takes as the agent's own."),
    click.option("--intercept", multiple=True, metavar="HOST", help="Open TLS to this host in the forward proxy."),
    click.option("--addon", multiple=True, metavar="FILE|NAME", help="An addon script, or a built-in one's name."),
    click.option("--set", "settings", multiple=True, metavar="ADDON.KEY=VALUE", help="An addon's option."),
    click.option("--prices", type=_FILE, metavar="FILE", help="Your own price list."),
    click.option("--replay", metavar="SESSION", help="Answer from this recorded session, and call no upstream."),
    click.option("--no-bodies", is_flag=True, help="Keep counts only, no text."),
    click.option("--verbose", is_flag=True, help="Log each decision, and the traceback of any internal fault."),
    click.option("--ca-file", type=_FILE, metavar="FILE", help="Another certificate authority to trust upstream."),
    click.option(
        "--timeout",
        type=Positive(1e7),
        metavar="SECONDS",
        help="How long an upstream may stay silent. [default: 900]",
    ),
]


serving_options = with_options(_OPTIONS)


def configure(options: dict[str, Any]) -> Config:
    """`gateway.toml`, then the flags."""
    if options["verbose"]:
        be_verbose()
    config = load_config(paths.home())
    for key in ("port", "proxy_port", "host", "prices", "ca_file", "timeout", "replay"):
        if options[key] is not None:
            setattr(config, key, options[key])
    config.bodies = config.bodies and not options["no_bodies"]
    config.dry_run = options["dry_run"]
    config.workspace = options["workspace"] and paths.absolute(options["workspace"])
    config.policies += options["policy"]
    for host in options["intercept"]:
        try:
            config.intercept.append(HostPattern.parse(host).text)
        except ValueError as error:
            raise UserError(f"--intercept: {error}.") from None
    config.addons += options["addon"]
    config.add_upstreams(options["upstream"])
    config.add_mcp(options["mcp"])
    config.set_options(options["settings"])
    loaded = {Path(addon).stem.replace("_", "-") for addon in config.addons}
    for setting in options["settings"]:
        if (name := setting.partition(".")[0].replace("_", "-")) not in loaded:
            raise UserError(f"--set {setting}: no addon {name!r} is loaded. Add --addon {name}.")
    return config


def run_loop[Result](main: Coroutine[Any, Any, Result]) -> Result:
    # The recorder shares the interpreter; at the default of 5 ms it could hold up a stream for that long.
    sys.setswitchinterval(0.0002)
    try:
        import uvloop
    except ImportError:
        return asyncio.run(main)
    return uvloop.run(main)


def settle() -> None:
    """Call once everything is loaded: the collector then never walks the price tables again."""
    gc.collect()
    gc.freeze()
    # A full collection walks every kept request, for 50 ms or more. So it waits for a pause (base/memory.py) if it can.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)


class Printer(logging.Handler):
    """Prints from its own thread, and drops lines rather than wait on a pipe that nobody reads."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(LineFormatter())
        self._lines: queue.Queue[tuple[int, str] | None] = queue.Queue(10_000)
        self._kept_back: list[str] | None = None
        self._thread = threading.Thread(target=self._run, name="printer", daemon=True)
        self._thread.start()
        GATEWAY_LOG.addHandler(self)

    def say(self, line: str, descriptor: int = 1) -> None:
        if not self._lines.full():
            self._lines.put((descriptor, line))

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record)
        kept_back = self._kept_back
        if kept_back is None:
            self.say(line, 2)
        elif len(kept_back) < (5000 if GATEWAY_LOG.isEnabledFor(logging.DEBUG) else 50):
            kept_back.append(line)

    @contextmanager
    def keeping_back(self) -> Iterator[None]:
        """Keep warnings back while another program has the terminal."""
        deadline = time.monotonic() + 1
        while self._lines.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.002)
        self._kept_back = [] if os.isatty(2) else None
        try:
            yield
        finally:
            kept_back = self._kept_back or []
            self._kept_back = None
            for line in kept_back:
                self.say(line, 2)

    def finish(self) -> None:
        GATEWAY_LOG.removeHandler(self)
        if not self._lines.full():
            self._lines.put(None)
        self._thread.join(2)

    def _run(self) -> None:
        while item := self._lines.get():
            with suppress(OSError):
                os.write(item[0], item[1].encode(errors="replace") + b"\n")
            self._lines.task_done()
