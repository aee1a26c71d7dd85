"""Measures redaction: credentials masked, ordinary lines masked, and speed. Prints Markdown tables."""

import argparse
import base64
import random
import runpy
import time
from collections import defaultdict
from collections.abc import Callable
from os.path import commonprefix
from pathlib import Path

import orjson

from benchmarks.redaction import ordinary, shapes
from benchmarks.redaction.ordinary import Document
from gateway.base.redact import redact

type Redact = Callable[[bytes], bytes]

# Each is repeated to fill a text, and makes some rule start again and again.
HOSTILE = [
    *(b"a", b"\\", b" ", b"sk-", b"eyJ", b"pass", b"password=", b"password: '", b"password\n", b"://a:", b"://a:b@"),
    *(
        b" -p",
        b"a@",
        b"pw ",
        b"0a",
        b"curl -u a:",
        b"key=a1B2c3D4e5F6g7H8.",
        b"a1B2c3D4e5F6g7H8 ",
        b"-----BEGIN PRIVATE KEY-----",
    ),
    *(b"-----END PRIVATE KEY-----", b"a1B2c3D4e5F6g7H8i9J0k1L2 -----END PRIVATE KEY-----", b"secret=a1B2c3D4e5F6g7H8:"),
]


def credentials(redact: Redact, options: argparse.Namespace) -> None:
    print("| Half | Shapes | Masked in every sample | Samples | Masked |\n|---|--:|--:|--:|--:|")
    for half, names in zip(("tune", "report"), shapes.halves(), strict=True):
        if options.part == "tune" and half == "report":
            continue
        samples = list(shapes.samples(names, options.seed, draws=5))
        leaks = defaultdict(list)
        for sample in samples:
            if sample.leaks_in(redact(sample.text.encode()).decode()):
                leaks[sample.shape].append(sample)
        share = 1 - sum(map(len, leaks.values())) / len(samples)
        print(f"| {half} | {len(names)} | {len(names) - len(leaks)} | {len(samples):,} | {share:.2%} |")
        if options.show:
            for name, leaked in leaks.items():
                print(f"    {name}, {len(leaked)} times, as in {leaked[0].text[:110]!r}")


def masked_lines(redact: Redact, document: Document) -> list[bytes]:
    """The surroundings of the first mask in each line that has changed."""
    redacted = redact(document.text)
    if redacted == document.text:
        return []
    kept = set(redacted.split(b"\n"))
    excerpts = []
    for line in document.text.split(b"\n"):
        if line not in kept:
            at = len(commonprefix([line, redact(line)]))  # noqa: RUF071
            excerpts.append(line[max(0, at - 50) : at + 50].strip())
    return excerpts


def megabytes_a_second(redact: Redact, texts: list[bytes]) -> float:
    """By CPU time, the best of three rounds."""
    seconds = []
    for _ in range(3):
        start = time.process_time()
        for text in texts:
            redact(text)
        seconds.append(time.process_time() - start)
    return sum(map(len, texts)) / min(seconds) / 1e6


def ordinary_text(redact: Redact, options: argparse.Namespace) -> None:
    print("| Text | Lines | Masked | Per 100,000 | MB/s, as JSON |\n|---|--:|--:|--:|--:|")
    for name, documents in ordinary.corpora(options.part, options.megabytes, options.history).items():
        lines = sum(document.text.count(b"\n") + 1 for document in documents)
        masked = [(document.name, line) for document in documents for line in masked_lines(redact, document)]
        blocks = [orjson.dumps({"text": document.text.decode(errors="replace")}) for document in documents]
        speed = megabytes_a_second(redact, blocks)
        print(f"| {name} | {lines:,} | {len(masked)} | {len(masked) / lines * 1e5:.1f} | {speed:.0f} |")
        if options.show:
            for file, line in masked:
                print(f"    {Path(file).name}: {line.decode(errors='replace')}")


def extremes(redact: Redact, options: argparse.Namespace) -> None:
    image = orjson.dumps({"data": base64.b64encode(random.Random(options.seed).randbytes(750_000)).decode()})
    print("| Input | MB/s |\n|---|--:|")
    print(f"| An image of 1 MB in base64 | {megabytes_a_second(redact, [image] * 20):,.0f} |")
    for size in (50_000, 200_000):
        speeds = {unit: megabytes_a_second(redact, [unit * (size // len(unit))]) for unit in HOSTILE}
        slowest = min(speeds, key=speeds.__getitem__)
        print(f"| The slowest hostile text of {size // 1000} kB, `{slowest.decode()!r}` | {speeds[slowest]:.2f} |")


def main() -> None:
    tables = {"credentials": credentials, "ordinary": ordinary_text, "extremes": extremes}
    history = ordinary.ROOT.parent / "shared" / "data" / "claude-code-history.tar.gz"
    parser = argparse.ArgumentParser(prog="python -m benchmarks.redaction", description=__doc__)
    parser.add_argument("--only", choices=tables, help="print one table")
    parser.add_argument("--part", choices=("tune", "report"), default="report", help="use `tune` while changing rules")
    parser.add_argument("--show", action="store_true", help="list what leaked, and the ordinary lines that were masked")
    parser.add_argument("--seed", type=int, default=0, help="of the made-up values")
    parser.add_argument("--megabytes", type=int, default=12, help="how much of each kind of code to read")
    parser.add_argument("--history", type=Path, default=history, help="an archive of Claude Code's transcripts")
    parser.add_argument("--instead", metavar="FILE", help="measure the `redact` function of this Python file")
    options = parser.parse_args()
    measured = runpy.run_path(options.instead)["redact"] if options.instead else redact
    for name, table in tables.items():
        if options.only in (None, name):
            table(measured, options)
            print()


if __name__ == "__main__":
    main()
