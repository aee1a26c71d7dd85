"""A request's tool calls with their results, and the text in a result that can be edited."""

from collections import defaultdict
from collections.abc import Iterator

from gateway.wire.jsonio import Json, Path, dig
from gateway.wire.view import Block

_USUAL_KEYS = ("output", "stdout", "result", "return_value", "content", "text", "error")


def exchanges(blocks: list[Block]) -> list[tuple[Block | None, list[Block]]]:
    """Each call with its results: by id, and in order where ids are missing or shared.

    A result whose call is not in the request comes alone.
    """
    pairs: list[tuple[Block | None, list[Block]]] = []
    unanswered: dict[str, list[list[Block]]] = defaultdict(list)  # the empty results of calls, by id
    latest: dict[str, list[Block]] = {}
    by_result: dict[Path, list[Block]] = {}
    in_calls = False
    for block in blocks:
        if block.hosted:
            continue
        if block.kind == "tool_call":
            if not in_calls:
                unanswered.clear()  # some servers use the same ids in every turn
            results: list[Block] = []
            pairs.append((block, results))
            unanswered[block.call_id].append(results)
            latest[block.call_id] = results
        elif block.result_path:
            if block.result_path not in by_result:
                by_result[block.result_path] = _results_for(block.call_id, unanswered, latest, pairs)
            by_result[block.result_path].append(block)
        if block.kind not in ("assistant", "reasoning"):
            in_calls = block.kind == "tool_call"
    return pairs


def _results_for(
    call_id: str,
    unanswered: dict[str, list[list[Block]]],
    latest: dict[str, list[Block]],
    pairs: list[tuple[Block | None, list[Block]]],
) -> list[Block]:
    """The list that a new result belongs in."""
    if unanswered[call_id]:
        return unanswered[call_id].pop(0)
    if call_id and call_id in latest:  # a tool that is still running may send several
        return latest[call_id]
    if unanswered[""]:  # the harness has given an id to a call that had none
        latest[call_id] = unanswered[""].pop(0)
        return latest[call_id]
    results: list[Block] = []
    pairs.append((None, results))
    return results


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
