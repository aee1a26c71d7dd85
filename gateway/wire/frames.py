"""A request as its blocks plus a frame, which is everything else; and the request again from those."""

from collections.abc import Sequence

from gateway.wire.common import MARK_KEYS
from gateway.wire.jsonio import Json, Object, Path, put
from gateway.wire.view import Request


def hollow(request: Request) -> list[Path]:
    """Turn `request.body` into its frame, in place. Where a block was is null, or the block's cache mark."""
    for block in request.blocks:
        holder: Json = request.body
        for step in block.path[:-1]:
            holder = holder[step]
        original = holder[block.path[-1]]
        marks = None if original is block.value else {key: original[key] for key in MARK_KEYS if key in original}
        holder[block.path[-1]] = marks
    return [block.path for block in request.blocks]


def fill(frame: Object, paths: Sequence[Sequence[str | int]], values: Sequence[Json]) -> Object:
    for path, value in zip(paths, values, strict=True):
        marks: Json = frame
        for step in path:
            marks = marks[step]
        put(frame, tuple(path), value | marks if marks else value)
    return frame
