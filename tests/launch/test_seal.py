"""All egress of a sealed command, against made-up servers in a namespace that has only loopback."""

import json
import random
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from gateway.launch.seal import Seal, SealError
from gateway.proxy.forward.dns import read_question
from tests.support import cli

HERE = Path(__file__).parent
WORLD = [HERE.parents[1] / "scripts/loopback-only", "unshare", "--mount", sys.executable, HERE / "sealed_world.py"]
USERS = {"root": [], "user": ["unshare", "--map-user=1000", "--map-group=1000"]}
PRELUDE = """
import errno, http.server, json, os, socket, subprocess, threading, urllib.request
def talk(host, port, family=0):
    try:
        *kind, _, address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0]
        with socket.socket(*kind) as server:
            server.settimeout(20)
            server.connect(address)
            greeting = server.recv(6)
            server.sendall(b"you")
            server.shutdown(socket.SHUT_WR)
            return (greeting + server.makefile("rb").read()).decode()
    except socket.gaierror:
        return "unknown"
    except OSError as error:
        return errno.errorcode[error.errno]
def own_server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port
"""


@pytest.fixture
def run(tmp_path):
    try:
        with Seal([]) as seal:
            if seal.why_no_tap:
                pytest.skip(f"direct connections cannot be carried here: {seal.why_no_tap}")
    except SealError as error:
        pytest.skip(f"no sealing here: {error}")
    if subprocess.run([WORLD[0], "true"], capture_output=True).returncode:
        pytest.skip("scripts/loopback-only needs unshare and ip")

    def run(options, egress, script, user="user", before=()):
        (tmp_path / "p.toml").write_text(f"[egress]\n{egress}")
        gateway = [sys.executable, "-m", "gateway", "run", *options, "--policy", tmp_path / "p.toml"]
        command = [*WORLD, tmp_path, *before, *USERS[user], *gateway, "--", sys.executable, "-c", PRELUDE + script]
        (tmp_path / "work").mkdir(exist_ok=True)
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path / "work")
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines(), result.stderr, (tmp_path / "reached").read_text()

    return run


def rows():
    listed = json.loads(cli("egress", "--json").stdout)
    return {(row["kind"], row["host"], row["port"], row["verdict"]): row for row in listed}


@pytest.mark.parametrize("user", USERS)
def test_sealed_every_connection_and_lookup_is_judged_and_recorded(run, user):
    allow = 'allow = ["db.test:22", "db.test:24", "[2001:db8::5]:22", "localhost:5432", "filed.test"]'
    script = """
print(subprocess.run(["nft", "flush ruleset"], env={"PATH": "/usr/sbin:/sbin"}).returncode != 0)
print(talk("db.test", 22, socket.AF_INET), talk("db.test", 22, socket.AF_INET6), talk("2001:db8::5", 22), sep=",")
print(talk("127.0.0.1", 5432), talk("filed.test", 22), sep=",")
print(talk("db.test", 23), talk("203.0.113.5", 22), talk("2001:db8::5", 23), talk("127.0.0.1", 5433))
print(talk("secret.other.test", 5432), talk("db.test", 24), talk("127.0.0.1", 5999))
try: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("203.0.113.5", 123))
except OSError: print("no udp")
port = own_server()
print(socket.socket().connect_ex(("127.0.0.1", port)) and "no", urllib.request.urlopen(f"http://localhost:{port}").status)
with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as asking:
    asking.settimeout(20)
    asking.connect(("2001:db8::53", 53))
    asking.send(bytes([0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2, *b"db", 4, *b"test", 0, 0, 1, 0, 1]))
    print(socket.inet_ntoa(asking.recv(512)[-4:]))
os.environ["RES_OPTIONS"] = "use-vc"
print(subprocess.run(["getent", "ahostsv4", "db.test"], capture_output=True).stdout[:7])
"""
    output, summary, reached = run(["--sealed"], allow, script, user)
    assert output == [
        "True",
        "hello you,hello you,hello you",
        "hello you,hello you",
        "ECONNREFUSED ECONNREFUSED ECONNREFUSED ECONNREFUSED",
        "unknown ECONNREFUSED ECONNREFUSED",
        "no udp",
        "0 204",
        "198.18.0.1",
        "b'198.18.'",
    ], summary
    assert "secret" not in reached and " 23" not in reached and "5433" not in reached
    seen = rows()
    allowed = [("db.test", 22), ("db.test", 24), ("2001:db8::5", 22), ("localhost", 5432), ("filed.test", 22)]
    denied = [("db.test", 23), ("203.0.113.5", 22), ("2001:db8::5", 23), ("127.0.0.1", 5433)]
    assert set(seen) == {
        *(("tcp", *where, "allow") for where in allowed),
        *(("tcp", *where, "deny") for where in denied),
        ("lookup", "db.test", 0, "allow"),
        ("lookup", "secret.other.test", 0, "deny"),
        ("udp", "203.0.113.5", 123, "deny"),
    }
    carried = seen["tcp", "db.test", 22, "allow"]
    assert (carried["bytes_out"], carried["bytes_in"]) == (3, 9)
    assert "connection refused" in seen["tcp", "db.test", 24, "allow"]["error"]
    assert "secret.other.test (lookup): --sealed, and not in egress.allow" in summary
    assert "refused 203.0.113.5:123 (udp): only TCP" in summary
    policy = cli("egress", "--as-policy").stdout
    listed = ["[2001:db8::5]:22", "db.test:22", "db.test:24", "filed.test:22", "localhost:5432"]
    assert tomllib.loads(policy)["egress"] == {"default": "deny", "allow": listed}
    assert '# "secret.other.test",' in policy and "123" not in policy


@pytest.mark.skipif(not shutil.which("bwrap"), reason="--sandbox needs bubblewrap")
def test_the_sandbox_follows_the_policy_but_opens_the_hosts_loopback_only_where_listed(run):
    script = """
print(talk("db.test", 22), talk("203.0.113.5", 23), talk("127.0.0.1", 5432), sep=",")
print(talk("other.test", 22), talk("127.0.0.1", 5433), talk("home.test", 5433), talk("no.test", 22))
try: urllib.request.urlopen("http://localhost:5433")
except urllib.error.HTTPError as error: print(error.code)
with socket.create_connection(("db.test", 81)) as opened:
    opened.sendall(b"GET /page HTTP/1.1\\r\\nHost: db.test\\r\\n\\r\\n")
    opened.recv(1)
"""
    egress = 'allow = ["*", "127.0.0.1:5432"]\ndeny = ["203.0.113.6", "no.test"]'
    output, summary, reached = run(["--sandbox", "--intercept", "db.test"], egress, script)
    assert output == ["hello you,hello you,hello you", "ECONNREFUSED ECONNREFUSED ECONNREFUSED unknown", "403"], summary
    assert rows()["http", "db.test", 81, "allow"]["url"] == "http://db.test:81/page"
    assert "5433" not in reached and "203.0.113.6" not in reached
    assert "home.test:5433, localhost:5433: the host's loopback, and not in egress.allow" in summary


def test_without_nft_the_seal_holds_and_says_what_is_not_recorded(run):
    nft = shutil.which("nft") or shutil.which("nft", path="/usr/sbin:/sbin")
    without_nft = ["sh", "-c", f'mount --bind /dev/null {nft} && exec "$@"', "sh"]
    script = 'print(talk("203.0.113.5", 22), talk("db.test", 22), urllib.request.urlopen(f"http://localhost:{own_server()}").status)'
    output, summary, reached = run(["--sealed"], 'allow = ["203.0.113.5"]', script, before=without_nft)
    assert (output, reached, rows()) == (["ENETUNREACH unknown 204"], "", {})
    assert "leave no egress row: nft is missing" in summary


def test_a_damaged_question_is_dropped_or_read_as_plain_text():
    whole = b"\0\1\1\0\0\1" + bytes(6) + b"\2DB\4te.\n\0\0\1\0\1"
    assert read_question(whole).name == r"db.te\x2e\x0a"
    assert not any(read_question(whole[:length]) for length in range(len(whole)))
    chance = random.Random(1)
    for _ in range(2000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        if question := read_question(bytes(damaged)):
            assert question.name.isascii() and question.name.isprintable()
            assert question.no_such_name()[:2] == damaged[:2]
