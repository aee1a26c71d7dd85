"""What each tool on offer says of itself."""

from collections.abc import Sequence

from gateway.policy.transcript import Transcript
from gateway.policy.verdict import Origin, Passage


class Descriptions:
    """A digest of the transcript."""

    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}

    @classmethod
    def of(cls, history: Sequence[Passage]) -> "Descriptions":
        return Transcript.of(history).digest(cls, cls)

    def add(self, passage: Passage) -> None:
        if passage.origin is Origin.TOOL_DESCRIPTION and passage.tool:
            self._by_name[passage.tool] = passage.text

    def find(self, names: Sequence[str]) -> str:
        """The schema, as JSON, of the tool that goes by these names. Empty if it was not seen."""
        return next((self._by_name[name] for name in names if name in self._by_name), "")
