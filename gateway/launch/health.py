"""Asking a running gateway about itself."""

import http.client
import json
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from gateway.base.units import authority
from gateway.config.options import Config


def address(config: Config, port: int | None) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    return f"http://{authority(host, port or config.port)}"


def health(url: str) -> dict[str, Any] | None:
    """None if no gateway answers there."""
    try:
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=3)) as connection:
            connection.request("GET", "/_gateway/health")
            report = json.loads(connection.getresponse().read(1 << 20))
    except (OSError, ValueError, http.client.HTTPException):
        return None
    return report if isinstance(report, dict) and "unrecognised" in report else None
