"""A request as its blocks plus a frame, which is everything else; and the request again from those."""

from collections.abc import Sequence

from gateway.wire.common import MARK_KEYS
from gateway.wire.draft import Draft
from gateway.wire.jsonio import Json, Object, dumps, put
from gateway.wire.view import Request


def frame_of(request: Request) -> bytes:
    """The body's JSON, with null, or the block's cache mark, where each block was."""
    frame = Draft(request.body)
    for block in request.blocks:
        holder = frame.holder_of(block.path)
        original = holder[block.path[-1]]
        marks = None if original is block.value else {key: original[key] for key in MARK_KEYS if key in original}
        holder[block.path[-1]] = marks
    return dumps(frame.body)


def fill(frame: Object, paths: Sequence[Sequence[str | int]], values: Sequence[Json]) -> Object:
    for path, value in zip(paths, values, strict=True):
        marks: Json = frame
        for step in path:
            marks = marks[step]
        put(frame, tuple(path), value | marks if marks else value)
    return frame


def fill_opening(frame: Object, paths: Sequence[Sequence[str | int]], values: Sequence[Json]) -> Object:
    """With values for the first blocks only. The list of turns ends with the entry that holds the next block."""
    filled = paths[: len(values)]
    following = paths[len(values)] if len(values) < len(paths) else ()
    holder: Json = frame
    for depth, step in enumerate(following):
        if isinstance(step, int):
            entries = [path[depth] for path in filled if path[:depth] == following[:depth]]
            del holder[int(max([step, *entries])) + 1 :]
            break
        holder = holder[step]
    return fill(frame, filled, values)
