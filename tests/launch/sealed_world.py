"""A script for a loopback-only namespace: made-up servers and names, and a gateway run among them.

Usage: FOLDER COMMAND... It prints the command's output, and writes the ports that were reached to FOLDER/reached.
"""

import socket
import subprocess
import sys
import threading
from pathlib import Path

GREETERS = [("203.0.113.5", 22), ("203.0.113.5", 23), ("203.0.113.6", 22), ("2001:db8::5", 22)]
GREETERS += [("127.0.0.1", 5432), ("127.0.0.1", 5433)]
NAMES = {
    b"\x02db\x04test\x00": "203.0.113.5",
    b"\x05other\x04test\x00": "203.0.113.6",
    b"\x04home\x04test\x00": "127.0.0.1",
}


def greet(listener, reached):
    """Speaks first, then echoes what it was sent once the client has finished."""
    while True:
        client, _ = listener.accept()
        print(*listener.getsockname()[:2], file=reached, flush=True)
        with client, client.makefile("rb") as said:
            client.sendall(b"hello ")
            client.sendall(said.read())


def answer_names(server, reached):
    while True:
        query, client = server.recvfrom(512)
        end = query.index(b"\0", 12) + 1
        print("asked", query[12:end], file=reached, flush=True)
        record = b""
        if query[12:end] in NAMES and query[end + 1] == 1:
            record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(NAMES[query[12:end]])
        head = query[:2] + b"\x81\x80\0\1\0" + bytes([bool(record)]) + bytes(4)
        server.sendto(head + query[12 : end + 4] + record, client)


def main(folder, *command):
    files = {
        "resolv.conf": "nameserver 203.0.113.53\nsearch corp.test\noptions ndots:2\n",
        "hosts": "127.0.0.1 localhost\n::1 localhost\n203.0.113.6 filed.test\n",
        "nsswitch.conf": "hosts: files dns\n",
    }
    for name, text in files.items():
        Path(folder, name).write_text(text)
        subprocess.run(["mount", "--bind", Path(folder, name), f"/etc/{name}"], check=True)
    for address in ("203.0.113.5", "203.0.113.6", "203.0.113.53", "2001:db8::5"):
        subprocess.run(["ip", "address", "add", address, "dev", "lo", *["nodad"] * (":" in address)], check=True)
    with open(Path(folder, "reached"), "w") as reached:
        for host, port in GREETERS:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
            threading.Thread(target=greet, args=(listener, reached), daemon=True).start()
        names = socket.socket(type=socket.SOCK_DGRAM)
        names.bind(("203.0.113.53", 53))
        threading.Thread(target=answer_names, args=(names, reached), daemon=True).start()
        return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
