import asyncio
import os
import signal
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
from gateway.web.site import Site


@click.command()
@serving_options
def command(**options: Any) -> None:
    """Relay model calls unchanged, and record each. Listens on port 8787 unless told otherwise."""
    printer = Printer()
    try:
        config = configure(options)
        if options["intercept"] and config.proxy_port is None:
            raise UserError("--intercept works in the forward proxy. Open that with --proxy-port PORT.")
        config.attended = os.isatty(2)
        run_loop(_serve(Gateway(config), printer))
    finally:
        printer.finish()


async def _serve(gateway: Gateway, printer: Printer) -> None:
    stop = asyncio.Event()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and not (name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN):  # as under nohup
            with suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
    site = Site(gateway.config.home)
    gateway.pages = site.handle
    async with aclosing(site), gateway:
        gateway.recorder.listeners.append(lambda call: printer.say(wording.live_line(call)))
        printer.say(_banner(gateway, site))
        settle()
        await stop.wait()
    recorder = gateway.recorder
    lost = f", {recorder.lost} lost" if recorder.lost else ""
    printer.say(
        f"Stopped: {units.plural(recorder.recorded, 'call')} recorded, {recorder.unrecognised} unrecognised{lost}."
    )


def _banner(gateway: Gateway, site: Site) -> str:
    config = gateway.config
    text = [
        f"gateway is listening on {gateway.url}",
        f"Recording {'to' if config.bodies else 'counts only, to'} {config.home}",
        f"Dashboard: {site.address(gateway.url)}",
    ]
    if not is_loopback(config.host):
        text.append(f"Warning: {config.host} is not loopback, so other machines can send calls through this gateway.")
    text += [
        f"Upstream {f'/to/{name}' if name else 'for all calls'}: {one.url}" for name, one in config.upstreams.items()
    ]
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
