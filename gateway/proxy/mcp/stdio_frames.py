"""The frames on the socket between a stdio server's wrapper and the guard that inspects its messages.

Under `gateway run` that guard is the run's own, so it has the conversation and the addons. A wrapper that runs alone
starts one on a thread. A harness waits for its servers at every start, so this module imports nothing heavy.
"""

import struct
from enum import IntEnum
from typing import TypedDict

from gateway.base import paths

SOCKET_VARIABLE = "GATEWAY_MCP_LINK"  # names the socket of the `gateway run` that a program is under
HEADER = struct.Struct("!BdI")  # a frame's kind, its time, and the length of the bytes that follow
MAX_LINE = 128 << 20
READ_AT_ONCE = 1 << 20
MAX_FRAME = MAX_LINE + READ_AT_ONCE  # a wrapper cuts a line after the read that takes it over its limit


class FrameKind(IntEnum):
    # From the wrapper.
    HELLO = 1
    FROM_CLIENT = 2  # a message that waits for the guard to send it on
    FROM_SERVER = 3
    COPY_FROM_CLIENT = 4  # a message that has passed already
    COPY_FROM_SERVER = 5
    CLIENT_ENDED = 6
    SERVER_ENDED = 7  # the guard finishes its work, and closes the socket
    # From the guard.
    WELCOME = 8
    REFUSED = 9  # with the reason, in place of WELCOME
    TO_SERVER = 10
    TO_CLIENT = 11
    END_SERVER_INPUT = 12  # the answer to CLIENT_ENDED, once no call is held any more


class Hello(TypedDict):
    """How the wrapper was started."""

    name: str
    command: list[str]
    env: dict[str, str]
    policies: list[str]
    dry_run: bool
    bodies: bool
    workspace: str | None
    run: str | None
    label: str | None


class Welcome(TypedDict):
    waits_for_guard: bool  # messages must wait for the guard, which otherwise gets copies
    pass_env: list[str] | None  # where the policy keeps secret variables from the server: those that it passes


def absolute_spec(policy: str) -> str:
    """A `--policy` value that means the same in another process."""
    return policy if policy.startswith("builtin:") else str(paths.absolute(policy))
