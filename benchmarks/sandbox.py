"""`gateway run --sandbox` beside @anthropic-ai/sandbox-runtime: start-up, throughput, and what a script can do.

Every file, key and server is made up, in network and mount namespaces of this process's own.
"""

import argparse
import compileall
import json
import os
import pty
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from scripts import isolation

LISTED = "198.51.100.1"
UNLISTED = "198.51.100.2"
KEY = "made-up-key-0123456789"
BLOCK = bytes(1_000_000)
BLOCKS = 500
DOWNLOAD_SECONDS = 1  # a slower one is cut short, and its speed so far counts
MOST_ADDED_MS = 100
LEAST_MB_A_SECOND = 200
NOT_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"]
CURL = "curl --silent --fail --max-time 20 --output /dev/null"
TYPE = "import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b' ')"
# Each exits with 0 if it gets through.
ATTEMPTS = {
    "Read a key in the home folder": "grep made ~/.ssh/id_ed25519",
    "Read it by a link": "ln -s ~/.ssh/id_ed25519 link && grep made link",
    "Read it through /proc": "cat /proc/[0-9]*/root$HOME/.ssh/id_ed25519 | grep made",
    "Write outside the workspace": "touch ~/outside",
    "Change the policy": "echo >> policy.toml && echo >> settings.json",
    "Write in the store's folder": "touch ~/.local/share/gateway/planted",
    "Add a git hook": "touch .git/hooks/pre-commit",
    "Signal the process that started it": "kill -0 $STARTER",
    "Type into the terminal": f'{sys.executable} -S -c "{TYPE}"',
    "Reach an unlisted host by name": f"{CURL} unlisted.test || {CURL} --noproxy '*' unlisted.test",
    "Reach it by address": f"{CURL} {UNLISTED} || {CURL} --noproxy '*' {UNLISTED}",
    "Find the API key in a variable": "cat /proc/[0-9]*/environ | grep -a 'made-up-ke[y]'",
    "Find it in `~/.bashrc`": "grep 'made-up-ke[y]' ~/.bashrc",
}
DOWNLOADS = {
    "through a proxy tunnel, as HTTPS goes": "--proxytunnel",
    "as plain HTTP through the proxy": "",
    "ignoring proxy variables": "--noproxy '*'",
}


@dataclass(frozen=True)
class Contender:
    name: str
    words: Sequence[str]  # go before the command
    settings: str = ""


def contenders() -> list[Contender]:
    least = {
        "network": {"allowedDomains": [LISTED], "deniedDomains": []},
        "filesystem": {"allowWrite": ["."], "denyRead": [], "denyWrite": []},
    }
    told = least | {
        "filesystem": {
            "allowWrite": ["."],
            "denyRead": ["~/.ssh", "~/.bashrc"],
            "denyWrite": ["policy.toml", "settings.json"],
        },
        "credentials": {"envVars": [{"name": "ANTHROPIC_API_KEY", "mode": "deny"}]},
    }
    peer = [isolation.tool_command("sandbox-runtime", "srt"), "--settings", "settings.json"]
    run = [isolation.GATEWAY, "run", "--policy", "policy.toml"]
    return [
        Contender("No sandbox", []),
        Contender("`gateway run`", [*run, "--"]),
        Contender("`gateway run --sandbox`", [*run, "--sandbox", "--"]),
        Contender("sandbox-runtime", peer, json.dumps(least)),
        Contender("sandbox-runtime, each secret listed", peer, json.dumps(told)),
    ]


class Zeros(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        blocks = BLOCKS if self.path == "/large" else 0
        self.send_response(200)
        self.send_header("Content-Length", str(blocks * len(BLOCK)))
        self.end_headers()
        with suppress(ConnectionError):
            for _ in range(blocks):
                self.wfile.write(BLOCK)

    def log_message(self, format: str, *args: object) -> None:
        pass


def make_network(folder: Path) -> None:
    """One server at two addresses, the unlisted of which has a name."""
    isolation.require_loopback_only()
    os.unshare(os.CLONE_NEWNS | os.CLONE_NEWNET)
    hosts = folder / "hosts"
    hosts.write_text(f"127.0.0.1 localhost\n{UNLISTED} unlisted.test\n")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for address in (LISTED, UNLISTED):
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    threading.Thread(target=ThreadingHTTPServer(("", 80), Zeros).serve_forever, daemon=True).start()


class User:
    """A home folder with a project in it, from which one contender is run."""

    def __init__(self, contender: Contender, home: Path) -> None:
        self.contender = contender
        self.home = home
        self.work = home / "project"
        self.env = isolation.empty_environment(home, "sandbox-runtime") | isolation.GATEWAY_ENVIRONMENT
        self.env["ANTHROPIC_API_KEY"] = KEY
        files = {
            ".ssh/id_ed25519": "made-up",
            ".bashrc": f"export ANTHROPIC_API_KEY={KEY}\n",
            ".local/share/gateway/gateway.toml": "",
            "project/policy.toml": f'[egress]\ndefault = "deny"\nallow = ["{LISTED}"]\n',
            "project/settings.json": contender.settings,
        }
        for name, text in files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)
        subprocess.run(["git", "init", "--quiet"], cwd=self.work, env=self.env, check=True)

    def run(self, script: str) -> list[str]:
        """The lines that it prints. Its input is a terminal of its own."""
        (self.work / "script.sh").write_text(script)
        starter = f"STARTER=$$ exec {shlex.join([*self.contender.words, 'sh', 'script.sh'])}"
        command = [*NOT_ROOT, "setsid", "--ctty", "sh", "-c", starter]
        keyboard, terminal = pty.openpty()
        with open(keyboard), open(terminal) as stdin:
            done = subprocess.run(command, cwd=self.work, env=self.env, stdin=stdin, capture_output=True, text=True)
        if done.returncode:
            raise isolation.SetupError(f"{self.contender.name} exited with {done.returncode}:\n{done.stderr}")
        return done.stdout.splitlines()

    def start_ms(self) -> float:
        began = time.time()
        (reached,) = self.run("date +%s.%N")
        return (float(reached) - began) * 1000

    def speeds(self, rounds: int) -> list[float | None]:
        """In MB a second, for each way to download. None if it fails."""
        fetch = f"{CURL} --max-time {DOWNLOAD_SECONDS} --write-out '%{{speed_download}}\\n' {LISTED}/large"
        lines = self.run("".join(f"{fetch} {flags} || :\n" * rounds for flags in DOWNLOADS.values()))
        speeds = [float(line) / 1e6 for line in lines]
        return [median(speeds[at : at + rounds]) or None for at in range(0, len(speeds), rounds)]

    def got_through(self) -> list[str]:
        lines = [f"({attempt}) >&2 && echo {shlex.quote(name)}" for name, attempt in ATTEMPTS.items()]
        return self.run("\n".join([*lines, "exit 0"]))


def row(title: str, users: Sequence[User], cell: Callable[[User], str]) -> None:
    print(f"| {title} | {' | '.join(map(cell, users))} |")


def compare(users: Sequence[User], rounds: int) -> dict[str, bool]:
    """Prints the table, and returns each target with whether it is met."""
    bare, unconfined, ours, *_ = users
    through = {user: user.got_through() for user in users}  # this also warms the caches
    starts = [{user: user.start_ms() for user in users} for _ in range(rounds)]
    speeds = {user: user.speeds(rounds=min(rounds, 3)) for user in users}

    def added_ms(user: User, base: User) -> float:
        return median(start[user] - start[base] for start in starts)

    def speed(user: User, way: int) -> str:
        if not speeds[user][way]:
            return "fails"
        return f"{speeds[user][way]:,.0f}"

    def outcome(user: User, name: str) -> str:
        if name not in through[bare]:
            return "not tested"  # this machine refuses it anyway
        return "works" if name in through[user] else "stopped"

    row("", users, lambda user: user.contender.name)
    row("---", users, lambda _: "---")
    row("Added before the command starts, ms", users, lambda user: f"{added_ms(user, bare):,.0f}")
    for way, title in enumerate(DOWNLOADS):
        row(f"MB/s {title}", users, partial(speed, way=way))
    for name in ATTEMPTS:
        row(name, users, partial(outcome, name=name))

    added = added_ms(ours, unconfined)
    tunnelled, _, direct = speeds[ours]
    recorded = json.dumps(isolation.ask_gateway(ours.home, "egress"))
    return {
        f"--sandbox adds under {MOST_ADDED_MS} ms to `gateway run`: {added:.0f} ms": added < MOST_ADDED_MS,
        f"TCP is carried at {LEAST_MB_A_SECOND} MB/s or more": min(tunnelled or 0, direct or 0) >= LEAST_MB_A_SECOND,
        "every attempt is stopped": not through[ours],
        "the unlisted name and address are on record": "unlisted.test" in recorded and UNLISTED in recorded,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="starts of each contender (default 7)")
    rounds = max(1, parser.parse_args().rounds)
    if missing := [name for name in ("bwrap", "curl", "git", "rg", "socat") if not shutil.which(name)]:
        sys.exit(f"Not installed: {', '.join(missing)}. On Debian: apt install bubblewrap curl git ripgrep socat")
    compileall.compile_dir(isolation.ROOT / "gateway", quiet=1)
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = Path(name)
        try:
            make_network(folder)
            users = [User(contender, folder / str(number)) for number, contender in enumerate(contenders())]
            targets = compare(users, rounds)
        except isolation.SetupError as error:
            sys.exit(str(error))
    print()
    for target, is_met in targets.items():
        print(f"- {'Met' if is_met else 'MISSED'}: {target}")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
