"""systemd and launchd: the file that each reads, and the commands that load it."""

import os
import plistlib
import re
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from gateway.base.errors import UserError
from gateway.config.options import DRAIN_SECONDS

_STOP_SECONDS = DRAIN_SECONDS + 30
_COMMAND = [sys.executable, "-P", "-m", "gateway", "service", "run"]


class ServiceManager(ABC):
    """There is one service for each user, and it uses the home folder that it was installed with."""

    file: Path
    log: str  # where a person reads the service's output

    def __init__(self, home: Path) -> None:
        self.home = home

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def is_active(self) -> bool: ...

    @abstractmethod
    def start(self) -> None:
        """Now, and at each login."""

    @abstractmethod
    def restart(self) -> None:
        """Sends the supervisor its SIGHUP."""

    @abstractmethod
    def stop(self) -> None:
        """And do not start again."""


class Systemd(ServiceManager):
    _UNIT = "gateway.service"
    log = f"journalctl --user -u {_UNIT}"

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        settings = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        self.file = Path(settings, "systemd", "user", self._UNIT)

    def text(self) -> str:
        command = " ".join(map(_systemd_word, _COMMAND))
        return f"""[Unit]
Description=gateway, a local proxy for coding agents

[Service]
ExecStart={command}
ExecReload=/bin/kill -HUP $MAINPID
Environment={_systemd_word(f"GATEWAY_HOME={self.home}")}
Restart=on-failure
RestartSec=3
KillMode=mixed
TimeoutStopSec={_STOP_SECONDS}

[Install]
WantedBy=default.target
"""

    def is_active(self) -> bool:
        return _run("systemctl", "--user", "is-active", self._UNIT, check=False)

    def start(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", "--now", self._UNIT)

    def restart(self) -> None:
        _run("systemctl", "--user", "reload", self._UNIT)

    def stop(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self._UNIT)


class Launchd(ServiceManager):
    _LABEL = "local.gateway"

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{self._LABEL}.plist"
        self.log = str(home / "service.log")

    def text(self) -> str:
        agent = {
            "Label": self._LABEL,
            "ProgramArguments": _COMMAND,
            "EnvironmentVariables": {"GATEWAY_HOME": str(self.home)},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": _STOP_SECONDS,
            "ProcessType": "Interactive",  # or launchd would slow it down as background work
            "StandardOutPath": self.log,
            "StandardErrorPath": self.log,
        }
        return plistlib.dumps(agent, sort_keys=False).decode()

    def is_active(self) -> bool:
        return _run("launchctl", "print", self._target(), check=False)

    def start(self) -> None:
        _run("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self.file))

    def restart(self) -> None:
        _run("launchctl", "kill", "SIGHUP", self._target())

    def stop(self) -> None:
        if self.is_active():
            _run("launchctl", "bootout", self._target())

    def _target(self) -> str:
        return f"gui/{os.getuid()}/{self._LABEL}"


MANAGERS: dict[str, type[ServiceManager]] = {"systemd": Systemd, "launchd": Launchd}


def manager_for(home: Path, name: str | None = None) -> ServiceManager:
    """By default, this system's."""
    if not str(home).isprintable():
        raise UserError(f"A service file cannot name the folder {str(home)!r}. Set GATEWAY_HOME to another.")
    name = name or {"linux": "systemd", "darwin": "launchd"}.get(sys.platform)
    if name is None:
        raise UserError("A service needs systemd or launchd. Have your system start `gateway start` instead.")
    return MANAGERS[name](home)


def _systemd_word(word: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%") + '"'


def _run(*command: str, check: bool = True) -> bool:
    """Whether it succeeded. With `check`, it must."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        if not check:
            return False
        raise UserError(f"Cannot run {command[0]}: {error.strerror}.") from None
    if check and result.returncode:
        raise UserError(f"`{' '.join(command)}` failed: {result.stderr.strip() or result.returncode}")
    return not result.returncode
