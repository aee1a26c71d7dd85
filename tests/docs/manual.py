"""Reads the code blocks of a page of the manual, and follows them as a reader would.

```toml        whose first line is `# PATH` is saved under that path.
```console     has commands after `$ `, each with what it prints. A line `...` stands for any lines.
               A command must exit with 0, unless `echo $?` follows it.
```console harness NAME...    needs those real harnesses, and is run by tests/harnesses/real/test_guides.py.
```sh          needs a key or changes the machine, so its commands are only parsed.
"""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs" / "guides").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
VARYING = {
    "ID": r"\b(gw)?[0-9a-f]{6,}\b",
    "DATE": r"\b[A-Z][a-z]{2} +\d\d?\b(?= \d\d:|$)",
    "TIME": r"(?<=DATE )\d\d:\d\d|\b\d\d:\d\d:\d\d\b",
}
NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")


@dataclass(frozen=True)
class Block:
    language: str
    harnesses: list[str]
    text: str

    def commands(self):
        """Each command, with the lines shown as its output."""
        text = self.text.replace("\\\n", "")
        if self.language == "sh":
            return [(line, []) for line in text.splitlines()]
        if self.language == "console":
            steps = [step.splitlines() for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
            return [(command, shown) for command, *shown in steps]
        return []


def blocks(page):
    fences = FENCE.findall(page.read_text(encoding="utf-8"))
    return [Block(language, words.split()[1:], text) for language, words, text in fences]


def masked(line):
    for name, pattern in VARYING.items():
        line = re.sub(pattern, name, line.rstrip())
    return line


def same_line(shown, real):
    return masked(shown) == masked(real)


def nearly_same_line(shown, real):
    """A real harness names its folders and the date in its prompt, which moves its figures a little."""
    shown, real = (" ".join(masked(line).split()) for line in (shown, real))
    if NUMBER.sub("N", shown) != NUMBER.sub("N", real):
        return False
    figures = ([float(text.replace(",", "")) for text in NUMBER.findall(line)] for line in (shown, real))
    return all(abs(one - other) <= 0.05 * one for one, other in zip(*figures, strict=True))


def fits(shown, real, same=same_line):
    if not shown:
        return not real
    if shown[0] == "...":
        return any(fits(shown[1:], real[cut:], same) for cut in range(len(real) + 1))
    return bool(real) and same(shown[0], real[0]) and fits(shown[1:], real[1:], same)


class Terminal:
    """A shell that keeps its folder and variables from one command to the next."""

    def __init__(self, folder, env):
        self.folder = folder
        self.env = env
        self._state = folder / ".variables"

    def follow(self, block, same=same_line):
        if name := re.match(r"# (\S+\.toml)\n", block.text):
            (self.folder / name[1]).write_text(block.text, encoding="utf-8")
        if block.language != "console":
            return
        status, output = 0, ""
        for command, shown in block.commands():
            if command == "echo $?":
                status, output = 0, str(status)
            else:
                assert status == 0, output
                status, output = self.run(command)
                output = output.replace(self.env["HOME"], "/home/you")
            assert fits(shown, output.splitlines(), same), f"The manual shows other output for\n$ {command}\n{output}"
        assert status == 0, output

    def run(self, command):
        script = f"{command} && env -0 > {shlex.quote(str(self._state))}"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["bash", "-c", script], env=self.env, cwd=self.folder, text=True, timeout=300, **streams)
        if done.returncode == 0:
            self.env = dict(entry.split("=", 1) for entry in self._state.read_text().split("\0") if entry)
            self.folder = Path(self.env["PWD"])
        return done.returncode, done.stdout


class QuickTerminal(Terminal):
    """Spares the gateway's start-up where a command needs no shell. What goes to stderr then comes first."""

    def run(self, command):
        unquoted = re.sub(r"'[^']*'", "", command)
        if not command.startswith("gateway ") or re.search(r"[$&|<>*~;]", unquoted):
            return super().run(command)
        done = cli(*shlex.split(command)[1:], env=self.env, cwd=self.folder)
        return done.returncode, done.stderr + done.stdout
