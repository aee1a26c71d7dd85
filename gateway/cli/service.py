import asyncio
import os
import time
from collections.abc import Sequence

import click

from gateway.base import paths, units
from gateway.base.errors import UserError, printable
from gateway.cli import output
from gateway.config.options import load_config
from gateway.launch import health
from gateway.service import running
from gateway.service.managers import MANAGERS, ServiceManager, manager_for
from gateway.service.running import RunningGateway
from gateway.service.supervisor import Supervisor

_START_SECONDS = 30
_NETWORK_VARIABLES = ("HTTPS_PROXY", "https_proxy", "SSL_CERT_FILE", "AWS_PROFILE")


@click.group()
def command() -> None:
    """Keep the gateway running, as a systemd user unit or a launchd agent. Its settings are those of gateway.toml."""


@command.command()
@click.option("--print", "only_print", is_flag=True, help="Print the service's file, and change nothing.")
@click.option("--manager", "name", type=click.Choice(list(MANAGERS)), help="Whose file. [default: this system's]")
def install(only_print: bool, name: str | None) -> None:
    """Start the gateway now and at each login. If the service is running, restart it."""
    home = paths.home()
    manager = manager_for(home, name)
    if only_print:
        click.echo(manager.text(), nl=False)
        return
    address = health.address(load_config(home), None)
    is_active = manager.is_active()
    if is_active and _installed_text(manager) == manager.text():
        _restart(manager)
        return
    if is_active:
        manager.stop()
    elif health.health(address):
        raise UserError(f"A gateway is already running at {address}. Stop it first, since the service needs its port.")
    earlier = running.find(paths.private_folder(home))
    _write_and_start(manager)
    click.echo(printable(f"Installed {manager.file}."))
    for variable in filter(os.environ.get, _NETWORK_VARIABLES):
        click.echo(f"Note: the service does not get this shell's {variable}. Add it to the service if it is needed.")
    click.echo(f"The gateway is running at {_new_gateway(manager, earlier).url}.")
    click.echo("Next: `gateway env HARNESS` prints a harness's set-up, and `gateway ui` opens the dashboard.")


@command.command()
def restart() -> None:
    """Take up an upgrade or new settings. Calls in flight finish, and no new one is refused."""
    manager = manager_for(paths.home())
    if not manager.is_active():
        raise UserError("The service is not running. `gateway service install` starts it.")
    _restart(manager)


@command.command()
@output.json_option
def status(as_json: bool) -> None:
    """Say whether the service is installed and answers. Exits with 3 if it does not."""
    manager = manager_for(paths.home())
    is_installed = manager.file.exists()
    is_active = is_installed and manager.is_active()
    gateways = running.find(manager.home)
    if as_json:
        state = {"installed": is_installed, "active": is_active, "file": str(manager.file), "log": manager.log}
        output.print_json(state | {"gateways": [gateway._asdict() for gateway in gateways]})
    else:
        _print_status(manager, is_installed, is_active, gateways)
    raise SystemExit(0 if is_active and gateways else 3)


@command.command()
def remove() -> None:
    """Stop the service once its calls have finished, and delete its file. What was recorded stays."""
    manager = manager_for(paths.home())
    if not manager.file.exists():
        click.echo("The service is not installed.")
        return
    manager.stop()
    manager.file.unlink()
    click.echo("Removed the service. A harness that is still pointed at the gateway will not reach its model.")


@command.command()
def run() -> None:
    """What the service runs. SIGHUP restarts the gateway, and SIGTERM stops it."""
    raise SystemExit(asyncio.run(Supervisor(paths.home()).run()))


def _installed_text(manager: ServiceManager) -> str | None:
    return manager.file.read_text(errors="replace") if manager.file.exists() else None


def _write_and_start(manager: ServiceManager) -> None:
    is_new = not manager.file.exists()
    manager.file.parent.mkdir(parents=True, exist_ok=True)
    manager.file.write_text(manager.text())
    try:
        manager.start()
    except UserError as error:
        if is_new:
            manager.file.unlink()
        raise UserError(
            f"{error}\nThe service was not installed. Any supervisor can run `gateway service run`."
        ) from None


def _restart(manager: ServiceManager) -> None:
    load_config(manager.home)  # a mistake is named here, and not only in the log
    earlier = running.find(manager.home)
    manager.restart()
    click.echo(f"Restarted at {_new_gateway(manager, earlier).url}. The old gateway finishes its calls and exits.")


def _new_gateway(manager: ServiceManager, earlier: Sequence[RunningGateway]) -> RunningGateway:
    known = {gateway.pid for gateway in earlier}
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        for gateway in running.find(manager.home):
            if gateway.pid not in known:
                return gateway
        time.sleep(0.2)
    raise UserError(f"No new gateway answered within {_START_SECONDS} s. For the reason, see {manager.log}")


def _print_status(manager: ServiceManager, is_installed: bool, is_active: bool, gateways: list[RunningGateway]) -> None:
    if is_installed:
        click.echo(printable(f"The service is {'active' if is_active else 'not active'}: {manager.file}"))
        click.echo(printable(f"Its log: {manager.log}"))
    else:
        click.echo("The service is not installed. `gateway service install` starts it.")
    for gateway in gateways:
        click.echo(f"A gateway answers at {gateway.url}, and has recorded {units.plural(gateway.calls, 'call')}.")
    if is_active and not gateways:
        click.echo(printable(f"No gateway answers for {manager.home}."))
