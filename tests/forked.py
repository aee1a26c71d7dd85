"""Runs the `gateway` command in a process forked from one that has already imported it.

Importing takes most of a short command's time, and the tests run hundreds. Each still gets a process, an environment
and files of its own. tests/cli/test_conventions.py imports every command afresh.
"""

import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache
from pathlib import Path

SECONDS = 120
is_busy = threading.Lock()  # it runs one command at a time


@cache
def _server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-P", __file__], text=True, **pipes)


def run(arguments, env, cwd=None, input=""):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("in", "out", "err")]
        files[0].write_text(input)
        job = {"arguments": arguments, "env": env, "cwd": str(cwd or Path.cwd()), "files": list(map(str, files))}
        print(json.dumps(job), file=_server().stdin, flush=True)
        status = int(_server().stdout.readline())
        return subprocess.CompletedProcess(arguments, status, files[1].read_text(), files[2].read_text())


def _become(job):
    for descriptor, path in enumerate(job["files"]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    time.tzset()
    signal.alarm(SECONDS)
    sys.argv[1:] = job["arguments"]
    importlib.import_module("gateway.__main__")


def _serve():
    import gateway.cli

    for module in pkgutil.iter_modules(gateway.cli.__path__, "gateway.cli."):
        importlib.import_module(module.name)
    jobs = os.fdopen(os.dup(0))
    for line in jobs:
        child = os.fork()
        if child == 0:
            _become(json.loads(line))  # it ends by raising SystemExit
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
