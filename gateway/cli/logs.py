"""The gateway's log as lines on stderr: warnings, and with --verbose its decisions and tracebacks too."""

import logging
import os

from gateway.base.errors import printable
from gateway.base.redact import credentials_in, logged_secrets, redact_text

GATEWAY_LOG = logging.getLogger("gateway")


class LineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = redact_text(super().format(record), list(logged_secrets))
        return "gateway: " + printable(text, one_line=False).replace("\n", "\n    ")


def be_verbose() -> None:
    GATEWAY_LOG.setLevel(logging.DEBUG)
    logged_secrets.update(credentials_in(os.environ))


def log_to_stderr(verbose: bool) -> None:
    """For a command whose stdout belongs to a protocol."""
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter())
    GATEWAY_LOG.addHandler(handler)
    if verbose:
        be_verbose()
