"""The switch that forbids the gateway's own downloads."""

import os


def is_offline() -> bool:
    return os.environ.get("GATEWAY_OFFLINE", "0") not in ("", "0")
