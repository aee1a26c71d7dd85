"""Ordinary text that is on this machine, in two parts: one to tune the rules on, and one to report."""

import sysconfig
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson

ROOT = Path(__file__).parents[2]
_LARGEST_FILE = 400_000


@dataclass(frozen=True)
class Document:
    name: str
    text: bytes


def _is_in(part: str, name: str) -> bool:
    return zlib.crc32(name.encode()) % 2 == (part == "report")


def _files(folder: Path, suffix: str, part: str, budget: int) -> Iterator[Document]:
    """A folder's files stay together, since they resemble each other. A checksum gives the order."""
    names = [path.relative_to(folder) for path in folder.rglob("*" + suffix) if path.is_file()]
    names = [name for name in names if "site-packages" not in name.parts and _is_in(part, str(name.parent))]
    for name in sorted(names, key=lambda name: zlib.adler32(bytes(name)) * 2654435761 % 2**32):
        if budget <= 0:
            return
        if (folder / name).stat().st_size <= _LARGEST_FILE:
            text = (folder / name).read_bytes()
            budget -= len(text)
            yield Document(str(name), text)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _transcripts(archive: Path, part: str) -> Iterator[Document]:
    """Each distinct string of the messages in an archive of Claude Code's history."""
    if not archive.exists():
        return
    texts: set[str] = set()
    with tarfile.open(archive) as tar:
        for member in tar:
            file = tar.extractfile(member)
            if file and member.name.endswith(".jsonl"):
                texts.update(text for line in file for text in _strings(orjson.loads(line).get("message")))
    yield from (Document(archive.name, text.encode()) for text in sorted(texts) if _is_in(part, text))


def corpora(part: str, megabytes: int, history: Path) -> dict[str, list[Document]]:
    budget = megabytes * 1_000_000
    found = {
        "Python's standard library": _files(Path(sysconfig.get_path("stdlib")), ".py", part, budget),
        "Installed Python packages": _files(Path(sysconfig.get_path("purelib")), ".py", part, budget),
        "JavaScript in .tools": _files((ROOT / ".tools").resolve(), ".js", part, budget),
        "Transcripts": _transcripts(history, part),
    }
    read = {name: list(documents) for name, documents in found.items()}
    return {name: documents for name, documents in read.items() if documents}
