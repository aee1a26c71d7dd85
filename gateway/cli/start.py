import asyncio
import os
import signal
import socket
from contextlib import aclosing, suppress
from typing import Any

import click

from gateway.base import units
from gateway.base.errors import UserError
from gateway.cli import wording
from gateway.cli.serving import Printer, configure, run_loop, serving_options, settle
from gateway.config.upstreams import without_path_secrets
from gateway.harnesses.profile import GENERIC
from gateway.policy.egress import EgressPolicy
from gateway.proxy.host_check import is_loopback
from gateway.proxy.server import Gateway
from gateway.service import running
from gateway.web.site import Site


@click.command()
@serving_options
@click.option("--listener", "listeners", type=int, multiple=True, hidden=True)  # the service's sockets
def command(listeners: tuple[int, ...], **options: Any) -> None:
    """Relay model calls unchanged, and record each. Listens on port 8787 unless told otherwise.

    SIGTERM lets calls in flight finish. Ctrl-C, or a second signal, gives them one second.
    """
    printer = Printer()
    try:
        config = configure(options)
        if options["intercept"] and config.proxy_port is None:
            raise UserError("--intercept works in the forward proxy. Open that with --proxy-port PORT.")
        config.attended = os.isatty(2)
        gateway = Gateway(config)
        if listeners:
            relay, *forward = map(_inherited_socket, listeners)
            gateway.serve_on(relay, forward[0] if forward else None, tap=None)
        run_loop(_serve(gateway, printer, is_service=bool(listeners)))
    finally:
        printer.finish()


def _inherited_socket(descriptor: int) -> socket.socket:
    try:
        listener = socket.socket(fileno=descriptor)
    except (OSError, ValueError, OverflowError):
        raise UserError(f"--listener {descriptor} is no socket.") from None
    listener.set_inheritable(False)
    return listener


def _stop_signals() -> asyncio.Queue[str]:
    """The name of each as it comes."""
    signals: asyncio.Queue[str] = asyncio.Queue()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):  # as under nohup
            with suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, name)
    return signals


async def _finish_calls(gateway: Gateway, printer: Printer, signals: asyncio.Queue[str]) -> None:
    if count := len(gateway.pipeline.in_flight):
        printer.say(f"Stopping once {units.plural(count, 'call')} in flight can finish. Another signal stops at once.")
    waits = [asyncio.create_task(gateway.drain()), asyncio.create_task(signals.get())]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()


async def _serve(gateway: Gateway, printer: Printer, is_service: bool) -> None:
    """A service's output goes to a log that an agent could read, so it has neither the token nor a line a call."""
    signals = _stop_signals()
    site = Site(gateway.config.home)
    gateway.pages = site.handle
    async with aclosing(site), gateway:
        if not is_service:
            gateway.recorder.listeners.append(lambda call: printer.say(wording.live_line(call)))
        with running.announced(gateway.config.home, gateway.url):
            printer.say(_banner(gateway, "run `gateway ui`" if is_service else site.address(gateway.url)))
            settle()
            first_signal = await signals.get()
        if first_signal != "SIGINT":
            await _finish_calls(gateway, printer, signals)
    recorder = gateway.recorder
    lost = f", {recorder.lost} lost" if recorder.lost else ""
    printer.say(
        f"Stopped: {units.plural(recorder.recorded, 'call')} recorded, {recorder.unrecognised} unrecognised{lost}."
    )


def _banner(gateway: Gateway, dashboard: str) -> str:
    config = gateway.config
    text = [
        f"gateway is listening on {gateway.url}",
        f"Recording {'to' if config.bodies else 'counts only, to'} {config.home}",
        f"Dashboard: {dashboard}",
    ]
    if not is_loopback(config.host):
        text.append(f"Warning: {config.host} is not loopback, so other machines can send calls through this gateway.")
    for name, upstream in config.upstreams.items():
        route = f"/to/{name}" if name else "for all calls"
        text.append(f"Upstream {route}: {upstream.url}")
    text += [
        f"MCP server {name}: {gateway.url}/mcp/{name} for {without_path_secrets(url)}"
        for name, url in config.mcp.items()
    ]
    if gateway.proxy_url:
        text.append(f"Forward proxy: {gateway.proxy_url} (it sees only programs that honour HTTPS_PROXY)")
        if config.intercept:
            text.append("Opening TLS to: " + ", ".join(config.intercept))
        if not is_loopback(config.host):
            text.append("Warning: through the forward proxy, other machines can reach whatever this one can.")
    elif gateway.policy.egress != EgressPolicy():
        text.append("Warning: the policy's [egress] rules are not enforced without --proxy-port.")
    if config.policies:
        mode = " (dry run: tool calls and budgets are not enforced)" if config.dry_run else ""
        text.append(f"Policy: {', '.join(config.policies)}, {units.plural(len(gateway.policy.rules), 'rule')}{mode}")
    text += filter(None, [wording.injection_notice(gateway.policy)])
    if gateway.addons:
        text.append("Addons: " + ", ".join(addon.name for addon in gateway.addons))
    text += ["", "Point a harness at it, in another terminal:"]
    for _, profile in sorted(gateway.profiles.items(), key=lambda item: (item[0] == GENERIC, item[0])):
        if profile.setup:
            text.append(f"  {profile.title:15} {profile.setup.replace('{url}', gateway.url)}")
    return "\n".join([*text, ""])
