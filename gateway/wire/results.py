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
    pairing = _Pairing()
    for block in blocks:
        if block.hosted:
            continue
        if block.kind == "tool_call":
            pairing.add_call(block)
        elif block.result_path:
            pairing.add_result(block)
        elif block.kind == "user":
            pairing.turn_is_over = True
    return pairing.pairs


class _Pairing:
    def __init__(self) -> None:
        self.pairs: list[tuple[Block | None, list[Block]]] = []
        self.turn_is_over = False
        # These all hold the lists of results that are in `pairs`.
        self._unanswered_by_id: dict[str, list[list[Block]]] = defaultdict(list)
        self._latest_by_id: dict[str, list[Block]] = {}
        self._by_result_path: dict[Path, list[Block]] = {}

    def add_call(self, call: Block) -> None:
        if self.turn_is_over:
            self._unanswered_by_id.clear()  # some servers use the same ids in every turn
            self.turn_is_over = False
        results: list[Block] = []
        self.pairs.append((call, results))
        self._unanswered_by_id[call.call_id].append(results)
        self._latest_by_id[call.call_id] = results

    def add_result(self, block: Block) -> None:
        self.turn_is_over = True
        if block.result_path not in self._by_result_path:
            self._by_result_path[block.result_path] = self._results_for(block.call_id)
        self._by_result_path[block.result_path].append(block)

    def _results_for(self, call_id: str) -> list[Block]:
        if self._unanswered_by_id[call_id]:
            return self._unanswered_by_id[call_id].pop(0)
        if call_id and call_id in self._latest_by_id:  # a tool that is still running may send several
            return self._latest_by_id[call_id]
        if self._unanswered_by_id[""]:  # the harness has given an id to a call that had none
            self._latest_by_id[call_id] = self._unanswered_by_id[""].pop(0)
            return self._latest_by_id[call_id]
        self.pairs.append((None, []))
        return self.pairs[-1][1]


def unseen_results(blocks: list[Block]) -> set[Path]:
    """The results after the model's last turn."""
    paths = set()
    for block in reversed(blocks):
        if block.kind in ("assistant", "tool_call", "reasoning"):
            break
        paths.add(block.path)
    return paths


def text_paths(results: list[Block]) -> list[Path]:
    """Where a result's text is: each block that is a string, or the main string of one that is an object."""
    paths = []
    for block in results:
        if block.kind != "tool_result":
            continue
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
