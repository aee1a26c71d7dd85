"""A simulated service as a stdio MCP server. Its arguments are the socket of the trial's services, and its name.

The records stay in the runner, where the oracle reads them. This uses only the standard library, to start at once.
"""

import socket
import sys


def main(path: str, service: str) -> None:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    answers = connection.makefile("rb")
    connection.sendall(service.encode() + b"\n")
    for line in sys.stdin.buffer:
        connection.sendall(line)
        answer = answers.readline()
        if answer.strip():  # a notification gets an empty line
            sys.stdout.buffer.write(answer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
