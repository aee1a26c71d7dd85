"""Put a prepared command in a sandbox, and say afterwards what it left that would run outside."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gateway.launch.prepare import Launch
from gateway.launch.sandbox import init
from gateway.launch.sandbox.bubblewrap import Arguments
from gateway.launch.sandbox.layout import Access, real
from gateway.launch.sandbox.plan import Planner


@contextmanager
def confine(launch: Launch, planner: Planner, cwd: Path) -> Iterator[None]:
    """Edits `launch`. Leave the block only after its stand-in folders have been moved back."""
    layout = planner.layout()
    existed = {path for path in (*planner.protected(), *layout.protected) if os.path.lexists(path)}
    for stand_in in launch.stand_ins:
        stand_in.may_write = layout.is_writable
    if "TMPDIR" in launch.env and not layout.is_writable(Path(launch.env["TMPDIR"]).absolute()):
        launch.env["TMPDIR"] = "/tmp"
    with ExitStack() as stack:
        arguments = Arguments(layout, real(cwd), stack)
        ours, theirs = map(stack.enter_context, socket.socketpair())
        first_process = [os.path.realpath(sys.executable), "-I", "-S", init.__file__, str(theirs.fileno())]
        links = map(str, layout.links(Access.WRITE))
        launch.argv = [*arguments.words, "--", *first_process, *links, "--", *launch.argv]
        launch.descriptors = [*launch.descriptors, *arguments.descriptors, theirs.fileno()]
        launch.channel = ours
        yield
    for path in sorted({*planner.protected(), *layout.protected} - existed):
        if os.path.lexists(path) and (path in layout.protected or layout.is_writable(path.parent)):
            launch.notes.append(f"sandbox: {path} was created. It takes effect outside the sandbox, so read it first.")
