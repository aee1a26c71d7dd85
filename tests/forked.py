"""Runs the `gateway` command in a process forked from one that has already loaded what commands load.

Loading takes most of a short command's time, and the tests run hundreds. Each still gets a process, an environment
and files of its own. tests/cli/test_conventions.py imports every command by itself.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache

SECONDS = 120
_LOADED_ON_FIRST_NEED = ("gateway.proxy.forward.authority", "gateway.proxy.forward.reader", "uvloop")
_starting = threading.Lock()


class Process:
    """As much of `subprocess.Popen` as the tests use. `streams` are the descriptors of stdin, stdout and stderr."""

    def __init__(self, arguments, env, streams, cwd=None):
        self.args = arguments
        self.returncode = None
        self._link, theirs = socket.socketpair()
        with theirs, _starting:
            socket.send_fds(_server(), [b"."], [*streams, theirs.fileno()])
        job = {"arguments": arguments, "env": env, "cwd": os.path.abspath(cwd or ".")}
        self._link.sendall(json.dumps(job).encode() + b"\n")
        self.pid = self._read_number()

    def _read_number(self):
        data = self._link.recv(4, socket.MSG_WAITALL)
        assert data, "the process that forks the commands has ended"
        return int.from_bytes(data, signed=True)

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._link], [], [], timeout)[0]:
            self.returncode = self._read_number()
            self._link.close()
        return self.returncode

    def wait(self, timeout=SECONDS):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:  # not `poll`, since another thread may be waiting
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.wait()


class Piped(Process):
    """A process whose `stdin`, `stdout` and `stderr` are pipes of text."""

    def __init__(self, arguments, env):
        their_input, our_input = os.pipe()
        out, their_out = os.pipe()
        err, their_err = os.pipe()
        streams = [their_input, their_out, their_err]
        super().__init__(arguments, env, streams)
        for descriptor in streams:
            os.close(descriptor)
        self.stdin = os.fdopen(our_input, "w")
        self.stdout = os.fdopen(out)
        self.stderr = os.fdopen(err)

    def communicate(self, timeout=SECONDS):
        self.stdin.close()
        with ThreadPoolExecutor(2) as readers, ExitStack() as stack:
            stack.callback(self.kill)  # or the readers would outlast a time-out
            texts = [readers.submit(stream.read) for stream in (self.stdout, self.stderr)]
            self.wait(timeout)
        return tuple(text.result() for text in texts)

    def __exit__(self, *_):
        super().__exit__()
        for stream in (self.stdin, self.stdout, self.stderr):
            stream.close()


def run(arguments, env, cwd=None, input=""):
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        files[0].write(input)
        files[0].seek(0)
        with Process(arguments, env, [file.fileno() for file in files], cwd) as process:
            status = process.wait()
        for file in files:
            file.seek(0)
        return subprocess.CompletedProcess(arguments, status, files[1].read(), files[2].read())


@cache
def _server():
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _load():
    import gateway.cli
    from gateway.harnesses.profile import load_profiles
    from gateway.meter import prices, supplement, tokens
    from gateway.policy import loader
    from gateway.policy.intent import vocabulary
    from gateway.proxy.client import tls_context

    commands = [module.name for module in pkgutil.iter_modules(gateway.cli.__path__, "gateway.cli.")]
    for name in (*commands, *_LOADED_ON_FIRST_NEED):
        importlib.import_module(name)
    load_profiles()
    loader.read_files([f"builtin:{name}" for name in loader.built_in()])
    vocabulary.languages()
    vocabulary.call_words()
    prices.preload()
    supplement.load()
    tls_context(None)
    counter = tokens.Counter()  # each command still looks for the vocabulary where its own environment says
    counter.load()
    counter.warm_up()
    gc.freeze()


def _become(streams, link):
    with link, link.makefile() as lines:
        job = json.loads(lines.readline())
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    time.tzset()
    sys.argv[1:] = job["arguments"]
    ending = []
    atexit.register(_exit_without_unloading, ending)  # it runs after the command's own threads and exit handlers
    try:
        importlib.import_module("gateway.__main__")
    except SystemExit as exit:
        ending.append(exit.code or 0)
        raise


def _exit_without_unloading(ending):
    """Freeing all that was loaded would copy each of its pages, which takes longer than most commands do."""
    if ending and isinstance(ending[0], int):
        gc.collect()  # for the complaints of whatever was left open
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending[0])


def _tell(link, number):
    with suppress(BrokenPipeError):
        link.sendall(number.to_bytes(4, signed=True))


def _serve():
    """Forks for each message on stdin, and sends the pid and later the status on the link that came with it."""
    _load()
    jobs = socket.socket(fileno=os.dup(0))
    links = {}
    while True:
        if select.select([jobs], [], [], 0.005 if links else None)[0]:
            message, descriptors, _, _ = socket.recv_fds(jobs, 1, 4)
            if not message:
                break
            *streams, link = descriptors
            link = socket.socket(fileno=link)
            pid = os.fork()
            if pid == 0:
                for other in (jobs, *links.values()):
                    other.close()
                _become(streams, link)
            for descriptor in streams:
                os.close(descriptor)
            links[pid] = link
            _tell(link, pid)
        if links:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid:
                with links.pop(pid) as link:
                    _tell(link, os.waitstatus_to_exitcode(status))
    for pid in links:
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    _serve()
