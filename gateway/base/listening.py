"""Opening a port."""

import errno
import socket

from gateway.base.errors import UserError


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is already in use on {host}. Choose another with {flag}.") from None
        reason = error.strerror.partition(" (")[0] if error.strerror else error
        raise UserError(f"Cannot listen on {host}:{port}: {reason}.") from None
