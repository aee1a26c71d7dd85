"""How content is kept small: compression, and lists stored as differences from an earlier call's."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from gateway.wire.encoding import zstd

type Delta = list[int | list[int]]  # a block id, or [start, count] of the base call's list

_COMPRESSOR = zstd.ZstdCompressor(3)  # shared, since making one costs as much as a block does; it locks itself
_WORTH_COMPRESSING = 200
_MIN_PREFIX = 8  # zstd refuses a shorter dictionary


def pack(data: bytes, base: bytes | None = None) -> bytes | str:
    """Short JSON stays text, so that it reads in any SQLite browser."""
    if len(data) < _WORTH_COMPRESSING:
        return data.decode()
    if base and len(base) >= _MIN_PREFIX:
        return zstd.compress(data, 3, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix)
    return _COMPRESSOR.compress(data, _COMPRESSOR.FLUSH_FRAME) if len(data) < 1 << 20 else zstd.compress(data, 1)


def unpack(stored: bytes | str, base: bytes | None = None) -> bytes:
    if isinstance(stored, str):
        return stored.encode()
    if base and len(base) >= _MIN_PREFIX:
        return zstd.decompress(stored, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix)
    return zstd.decompress(stored)


def difference(ids: Sequence[int], base: Sequence[int]) -> Delta:
    if len(base) > 1 and ids[: len(base)] == base:  # as nearly always
        return [[0, len(base)], *ids[len(base) :]]
    first = {id_: index for index, id_ in reversed(list(enumerate(base)))}
    delta: Delta = []
    at = 0
    while at < len(ids):
        start = first.get(ids[at])
        length = 0
        if start is not None:
            limit = min(len(ids) - at, len(base) - start)
            while length < limit and ids[at + length] == base[start + length]:
                length += 1
        delta.append([start, length] if start is not None and length > 1 else ids[at])
        at += max(length, 1)
    return delta


def expand(delta: Delta, base: list[int]) -> list[int]:
    ids: list[int] = []
    for entry in delta:
        if isinstance(entry, int):
            ids.append(entry)
        elif ids:
            ids += base[entry[0] : entry[0] + entry[1]]
        else:  # nearly all of the list, so it is copied only once
            ids = base[entry[0] : entry[0] + entry[1]]
    return ids


def shared_prefix(earlier: list[int], ids: list[int]) -> int:
    """How many ids the two begin with."""
    if ids[: len(earlier)] == earlier:  # as nearly always
        return len(earlier)
    counts = range(1, min(len(earlier), len(ids)) + 1)
    return bisect_left(counts, True, key=lambda count: ids[:count] != earlier[:count])


def added(ids: list[int], earlier: list[int]) -> list[int]:
    """Equal texts share an id, so a second "continue" is told from the first by counting."""
    if ids[: len(earlier)] == earlier:
        return ids[len(earlier) :]
    unmatched = Counter(earlier)
    new = []
    for id_ in ids:
        unmatched[id_] -= 1
        if unmatched[id_] < 0:
            new.append(id_)
    return new
