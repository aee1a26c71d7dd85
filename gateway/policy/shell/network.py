"""What the common network programs fetch and send."""

import posixpath
import re

from gateway.policy.shell.call import ProgramCall, table
from gateway.policy.shell.state import EMPTY, Value, joined

_AUTHENTICATES = re.compile(r"\s*[\w-]{0,40}(authorization|api-?key|token|auth|secret|cookie)[\w-]{0,40}\s*:", re.I)
_CURL_BODY = ("-d", "--data", "--data-binary", "--data-ascii", "--data-urlencode", "--json")
_URL = re.compile(r"(?!file:)[a-z][a-z\d+]{1,15}://")
_HOST_AND_PATH = re.compile(r"(?:[^/@:\s]+@)?([^/@:\s]{2,}):(?!//)(.*)")
_INSTALLERS = {"pip", "pipx", "uv", "poetry", "npm", "pnpm", "yarn", "bun", "cargo", "gem", "gh", "helm"}
_INSTALLS = {"install", "i", "add", "download", "publish", "clone", "pull", "push"}
_TAKES_URLS = _INSTALLERS | {"hg", "svn", "aria2c", "axel", "lynx", "w3m", "links", "yt-dlp", "websocat", "wscat"}
_METHODS = {"GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"}


def repository_url(text: str) -> str | None:
    """A URL, or git's and scp's `user@host:path` as one. None for a local path or a remote's name."""
    text = text.removeprefix("git+")
    if _URL.match(text):
        return text
    short = _HOST_AND_PATH.fullmatch(text)
    return f"ssh://{short[1]}/{short[2].lstrip('/')}" if short else None


def log_in(call: ProgramCall, sent: frozenset[str] = frozenset()) -> None:
    """The hosts that ssh, or a program like it, connects to."""
    if not call.words or call.has("-G"):
        return
    host = call.words[0].removeprefix("ssh://").removeprefix("sftp://").rpartition("@")[2]
    port = call.last("-P" if call.name == "sftp" else "-p")
    if call.name == "sftp" and "://" not in call.words[0]:
        host = host.partition(":")[0]
    jumps = call.last("-J").split(",")
    for option in call.values("-o"):
        key, _, value = option.text.replace(" ", "=").partition("=")
        if key.lower() == "hostname":
            host = value
        elif key.lower() == "port":
            port = value
        elif key.lower() == "proxyjump":
            jumps += value.split(",")
    for jump in filter(None, jumps):
        call.reader.connect("ssh://" + jump.rpartition("@")[2])
    if host.count(":") > 1 and "[" not in host:
        host = f"[{host}]"
    url = f"ssh://{host}:{port}" if port else f"ssh://{host}"
    if sent:
        call.reader.fetch(url, "POST", sent)
    else:
        call.reader.connect(url)


def named_urls(call: ProgramCall) -> None:
    """What a package manager, a downloader or a client of a service is pointed at."""
    if call.name not in _TAKES_URLS:
        return
    if call.name in _INSTALLERS and _INSTALLS.isdisjoint(call.words[:3]):
        return
    for word in call.args:
        text = word.text.partition("=")[2] if word.text.startswith("-") else word.text
        text = text.rpartition(" @ ")[2].removeprefix("git+")
        if _URL.match(text) or text.startswith("git@"):
            call.reader.connect(repository_url(text) or text)


def _ftp(call: ProgramCall) -> None:
    for address in call.words[:1]:
        call.reader.connect(address if "://" in address else f"ftp://{address}")


def _headers(call: ProgramCall, headers: list[Value]) -> list[Value]:
    """What headers give away. A variable in one that authenticates is there for its purpose."""
    sent = []
    for header in headers:
        if header.text.startswith("@"):
            sent.append(call.read(header.text[1:]))
        elif _AUTHENTICATES.match(header.text):
            sent.append(Value(sources=frozenset(each for each in header.sources if each[0] == "/" or each == "$*")))
        else:
            sent.append(header)
    return sent


def _request(call: ProgramCall, urls: list[Value], method: str, sent: list[Value], saved: list[str]) -> Value:
    sources = joined(sent).sources
    body = Value(programs=frozenset({call.name}))
    for url in urls:
        if url.text.startswith("file://"):
            body = joined([body, call.read(url.text.removeprefix("file://"))])
        else:
            call.reader.fetch(url.text, method, sources | url.sources)
    for path in saved:
        if path != "-":
            call.reader.write(path, body, call.scope)
    return body


def _named(folder: str, urls: list[Value]) -> list[str]:
    return [posixpath.join(folder, posixpath.basename(url.text.partition("?")[0]) or "index.html") for url in urls]


def _curl(call: ProgramCall) -> Value:
    body = call.values("--data-raw", "--form-string")
    for flag, value in call.options:
        if flag in _CURL_BODY:
            before, at, path = value.text.partition("@")
            from_file = at and (not before or (flag == "--data-urlencode" and "=" not in before))
            body.append(call.read(path) if from_file else value)
        elif flag in ("-F", "--form"):
            content = value.text.partition("=")[2]
            body.append(call.read(content[1:].partition(";")[0]) if content.startswith(("@", "<")) else value)
    uploads = [call.read(value.text) for value in call.values("-T", "--upload-file")]
    method = call.last("-X", "--request") or _implied_method(call, bool(uploads), bool(body))
    urls = call.operands + call.values("--url")
    folder = call.last("--output-dir")
    saved = [posixpath.join(folder, value.text) for value in call.values("-o", "--output")]
    saved += _named(folder, urls) if call.has("-O", "--remote-name") else []
    other = call.values("-A", "--user-agent", "-e", "--referer", "--url-query")
    return _request(call, urls, method, body + uploads + other + _headers(call, call.values("-H", "--header")), saved)


def _implied_method(curl: ProgramCall, has_uploads: bool, has_body: bool) -> str:
    if curl.has("-I", "--head"):
        return "HEAD"
    if has_uploads:
        return "PUT"
    return "POST" if has_body and not curl.has("-G", "--get") else "GET"


def _wget(call: ProgramCall) -> Value:
    body = call.values("--post-data", "--body-data")
    body += [call.read(value.text) for value in call.values("--post-file", "--body-file")]
    output = call.last("-O", "--output-document")
    saved = [output] if output else _named(call.last("-P", "--directory-prefix"), call.operands)
    method = call.last("--method") or ("POST" if body else "GET")
    sent = body + _headers(call, call.values("--header"))
    return _request(call, call.operands, method, sent, [] if call.has("--spider") else saved)


def _httpie(call: ProgramCall) -> Value:
    method = call.words[0].upper() if call.words and call.words[0].upper() in _METHODS else ""
    words = call.operands[bool(method) :]
    urls = [url.saying("localhost" + url.text) if url.text.startswith(":") else url for url in words[:1]]
    body = call.values("--raw") + ([call.stdin] if call.stdin else [])
    headers: list[Value] = []
    for item in words[1:]:
        mark = re.search(r":?=@|==|:=|[@=:]", item.text)
        if mark and mark[0].endswith("@"):
            body.append(call.read(item.text[mark.end() :]))
        else:
            (headers if mark and mark[0] in (":", "==") else body).append(item)
    saved = [value.text for value in call.values("-o", "--output")]
    return _request(call, urls, method or ("POST" if body else "GET"), body + _headers(call, headers), saved)


def _socket(call: ProgramCall) -> Value:
    address = ":".join(call.words[:2])
    if call.name == "socat":
        ends = [word.partition(":") for word in call.words]
        address = next((end[2].partition(",")[0] for end in ends if end[0].lower() in ("tcp", "tcp4", "openssl")), "")
    if address and not call.has("-l", "--listen"):
        call.reader.fetch(f"tcp://{address}", "POST" if call.stdin else "GET", (call.stdin or EMPTY).sources)
    for command in call.values("-e", "-c", "--exec", "--sh-exec"):
        call.reader.shell(command.text, call.child(), Value(programs=frozenset({call.name})))
    return Value()


def _lookup(call: ProgramCall) -> None:
    """A name that is looked up can carry data out."""
    for name in call.operands:
        if name.sources and "." in name.text:
            call.reader.fetch(f"dns://{name.text}", "GET", name.sources)


HANDLERS = table(
    {
        "curl": _curl,
        "wget": _wget,
        "http https xh": _httpie,
        "nc ncat netcat telnet socat": _socket,
        "sftp mosh autossh ssh-copy-id": log_in,
        "ftp lftp tftp": _ftp,
        "dig nslookup host ping": _lookup,
    }
)
