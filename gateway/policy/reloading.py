"""A policy that follows its files."""

import os
import threading
from collections.abc import Callable, Sequence

from gateway.base import units
from gateway.base.errors import UserError
from gateway.policy.engine import Policy
from gateway.policy.format import PolicyFile
from gateway.policy.loader import load_policy
from gateway.policy.tools import Toolbox

type _Stamp = tuple[int, int, int, int] | None


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class Reloading:
    """The first load raises UserError; later ones only report."""

    def __init__(
        self,
        specs: Sequence[str],
        toolbox: Toolbox | None,
        report: Callable[[str], None],
        own: PolicyFile | None = None,
        follow: bool = True,
    ) -> None:
        self._own = own
        self._specs = list(specs)
        self._toolbox = toolbox
        self._report = report
        self._lock = threading.Lock()
        self._stamps: dict[str, _Stamp] = {}
        self._problem: str | None = None
        self._policy = self._load()
        self._watches = follow and bool(self._stamps)
        self._empty = {path for path, stamp in self._stamps.items() if stamp and stamp[2] == 0}

    def current(self) -> Policy:
        if not self._watches:
            return self._policy
        with self._lock:
            if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
                self._reload()
            return self._policy

    def _load(self) -> Policy:
        """Files are stamped before they are read, so an edit during a load is not missed. After a failure the stamps
        are of the files read so far: only a change to one of those can mend it."""
        self._stamps = {}

        def watch(path: str) -> None:
            self._stamps.setdefault(path, _stamp(path))

        return load_policy(self._specs, self._toolbox, watch=watch, own=self._own)

    def _reload(self) -> None:
        try:
            policy = self._load()
            # Editors empty a file before they write it, and an empty policy allows everything.
            for path, stamp in self._stamps.items():
                if stamp and stamp[2] == 0 and path not in self._empty:
                    raise UserError(f"{path} is empty. To have no rules, leave `version = 1` in it.")
        except UserError as error:
            if str(error) != self._problem:
                self._report(f"The policy was not reloaded, and the last good one stays in force. {error}")
            self._problem = str(error)
        else:
            self._policy = policy
            self._problem = None
            message = f"The policy was reloaded: {units.plural(len(policy.rules), 'rule')}."
            if policy.injections:
                message += f" It injects: {', '.join(injection.rule.id for injection in policy.injections)}."
            self._report(message)
