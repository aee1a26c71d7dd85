"""Install the named programs of tools.toml under .tools/, each in its own environment. None of them is run here."""

import argparse
import json
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

TOOLS = Path(__file__).resolve().parents[1] / ".tools"
TABLE = Path(__file__).with_name("tools.toml")
NPM_ARCH = {"x86_64": "x64", "aarch64": "arm64"}


def load_table() -> dict[str, dict[str, Any]]:
    machine = platform.machine()
    return tomllib.loads(TABLE.read_text().replace("{arch}", NPM_ARCH.get(machine, machine)))


def install_npm(folder: Path, packages: list[str]) -> None:
    if not shutil.which("npm"):
        sys.exit(f"{folder.name} is an npm package, and npm is not on PATH.")
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock", "--loglevel=error"]
    subprocess.run(["npm", "install", "--prefix", folder, *flags, *packages], check=True)


def install_pypi(folder: Path, packages: list[str]) -> None:
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder / "venv/bin/python", *packages], check=True)


def install(name: str, entry: dict[str, Any]) -> None:
    folder = TOOLS / name
    # Written last, so that an interrupted install or a changed pin starts again from nothing.
    stamp, wanted = folder / "installed.json", json.dumps(entry)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {name} in {folder}", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "bin").mkdir(parents=True)
    if "npm" in entry:
        install_npm(folder, entry["npm"])
    else:
        install_pypi(folder, entry["pypi"])
    for command, file in entry["commands"].items():
        if not (folder / file).exists():
            sys.exit(f"{name}: its packages have no {file}; correct {TABLE}.")
        (folder / "bin" / command).symlink_to(Path("..", file))
    stamp.write_text(wanted)


def main() -> None:
    table = load_table()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=table, metavar="NAME", help=", ".join(table))
    names = parser.parse_args().names
    if sys.platform != "linux":
        sys.exit("These programs are only run inside a network namespace, which needs Linux.")
    for name in names:
        try:
            install(name, table[name])
        except subprocess.CalledProcessError as error:
            sys.exit(f"Could not install {name}: the installer exited with {error.returncode}.")


if __name__ == "__main__":
    main()
