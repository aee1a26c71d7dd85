"""Warnings on stderr, for a command whose stdout belongs to a protocol."""

import logging

from gateway.base.errors import printable


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "gateway: " + printable(record.getMessage(), one_line=False)


def warn_on_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain())
    logging.getLogger("gateway").addHandler(handler)
