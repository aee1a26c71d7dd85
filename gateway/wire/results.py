"""A request's tool calls with their results, and the text in a result that can be edited."""

from collections.abc import Iterator

from gateway.wire.jsonio import Json, Path, dig
from gateway.wire.view import Block

_USUAL_KEYS = ("output", "stdout", "result", "return_value", "content", "text", "error")


def exchanges(blocks: list[Block]) -> list[tuple[Block | None, list[Block]]]:
    """Each call with its results: by id, else in order. A result whose call is not in the request comes alone."""
    pairs: list[tuple[Block | None, list[Block]]] = []
    by_id: dict[str, list[Block]] = {}
    waiting: list[list[Block]] = []
    for block in blocks:
        if block.hosted:
            continue
        if block.kind == "tool_call":
            results: list[Block] = []
            by_id[block.call_id] = results
            pairs.append((block, results))
            waiting += [] if block.call_id else [results]
        elif block.call_id:
            if block.call_id not in by_id and waiting:
                by_id[block.call_id] = waiting.pop(0)
            elif block.call_id not in by_id:
                by_id[block.call_id] = []
                pairs.append((None, by_id[block.call_id]))
            by_id[block.call_id].append(block)
        elif block.kind == "tool_result" and waiting:
            waiting.pop(0).append(block)
        elif block.kind == "tool_result":
            pairs.append((None, [block]))
    return pairs


def unseen_results(blocks: list[Block]) -> set[Path]:
    """The results after the model's last turn."""
    found = set()
    for block in reversed(blocks):
        if block.kind in ("assistant", "tool_call", "reasoning"):
            break
        found.add(block.path)
    return found


def text_paths(results: list[Block]) -> list[Path]:
    """Where a result's text is: each block that is a string, or the main string of one that is an object."""
    paths = []
    for block in (one for one in results if one.kind == "tool_result"):
        if isinstance(block.value, str):
            paths.append(block.path)
        elif isinstance(block.value, dict) and "type" not in block.value:  # typed objects are structure, not text
            usual: list[Path] = [(key,) for key in _USUAL_KEYS if isinstance(block.value.get(key), str)]
            leaves = usual or sorted(strings(block.value), key=lambda path: -len(dig(block.value, *path)))
            paths += [(*block.path, *path) for path in leaves[:1]]
    return paths


def strings(value: Json, path: Path = ()) -> Iterator[Path]:
    if isinstance(value, str):
        yield path
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings(item, (*path, key))
