"""Installs the gateway as a user would, outside the checkout, and tries each part that ships as data.

The wheel is built from the work tree; the git URL gives the last commit. Dependencies are not pinned, as for a user.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = (sys.executable, "-m", "uv", "--no-python-downloads")


def run(*command: object, env: dict[str, str] | None = None) -> str:
    done = subprocess.run([str(word) for word in command], env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout + done.stderr


def expect(part: str, text: str, *wanted: str) -> None:
    if missing := [words for words in wanted if words not in text]:
        sys.exit(f"{part}: {missing} not found in:\n{text}")
    print(f"  ok  {part}", flush=True)


def install(source: str, installer: str, python: str, folder: Path) -> Path:
    if source == "wheel":
        run(*UV, "build", "--wheel", "--python", python, "--out-dir", folder, ROOT)
        package = str(next(folder.glob("*.whl")))
    else:
        package = f"git+{ROOT.as_uri()}"
    if installer == "pip":
        run(python, "-m", "venv", folder)
        run(folder / "bin/python", "-m", "pip", "install", "--no-compile", package)
    else:
        places = {"UV_TOOL_DIR": str(folder / "tools"), "UV_TOOL_BIN_DIR": str(folder / "bin")}
        run(*UV, "tool", "install", "--python", python, package, env=os.environ | places)
    return folder / "bin/gateway"


@contextmanager
def dashboard(*command: object, env: dict[str, str]) -> Iterator[tuple[str, str]]:
    """The address and the token that the command prints."""
    with subprocess.Popen([str(word) for word in command], env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stdout or ():
                if found := re.search(r"(http://127\.0\.0\.1:\d+)\S*token=([\w-]+)", line):
                    yield found[1], found[2]
                    return
            sys.exit(f"gateway {command[1]} ended without printing the dashboard's address.")
        finally:
            process.terminate()


def fetch(url: str, token: str) -> str:
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return str(reply.read().decode())


def check(gateway: Path, home: Path) -> None:
    env = {"PATH": os.defpath, "HOME": str(home), "GATEWAY_HOME": str(home / "state"), "GATEWAY_OFFLINE": "1"}

    def say(*words: object) -> str:
        return run(gateway, *words, env=env)

    expect("version", say("--version"), "gateway, version")
    expect("demo", say("demo"), "$ gateway report", "Nothing was kept")
    expect("demo --injection", say("demo", "--injection"), "blocked")
    verdict = say("policy", "check", "--policy", "builtin:strict", "--shell", "git push --force", "--json")
    expect("packs", verdict, '"verdict": "deny"')
    expect("profiles", say("env", "claude"), "ANTHROPIC_BASE_URL")
    cases = len(list((ROOT / "gateway/lab/cases").rglob("*.toml")))
    expect("cases", say("experiment", "run", "builtin", "--scripted", "obey", "--estimate"), f" {cases} cases")
    addons = ("--addon", "cap-output", "--addon", "no-thinking", "--addon", "drop-tools")
    with dashboard(gateway, "start", "--port", 0, *addons, "--set", "drop-tools.names=x", env=env) as (url, token):
        expect("addons", fetch(f"{url}/_gateway/health", token), '"ok"')
    say("import", ROOT / "recordings/demo-anthropic.jsonl")
    with dashboard(gateway, "ui", "--no-open", env=env) as (url, token):
        pages = fetch(f"{url}/_gateway/", token) + fetch(f"{url}/_gateway/style.css", token)
        expect("dashboard", pages, "demo-anthropic", "prefers-color-scheme")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    parser.add_argument("--source", choices=["wheel", "git"], default="wheel")
    parser.add_argument("--installer", choices=["pip", "uv"], default="pip")
    options = parser.parse_args()
    python = os.path.abspath(options.python) if os.sep in options.python else options.python
    with tempfile.TemporaryDirectory(prefix="gateway-install-") as folder:
        os.chdir(folder)
        print(f"Installing from {options.source} by {options.installer}, for {python}", flush=True)
        check(install(options.source, options.installer, python, Path(folder, "install")), Path(folder))
        os.chdir(ROOT)


if __name__ == "__main__":
    main()
