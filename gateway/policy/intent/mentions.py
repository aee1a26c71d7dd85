"""Finding a value in a long conversation without reading all of it."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator

_BETWEEN_WORDS = r"(?:\\[nt]|[\s\\]){1,80}"  # serialisers fold and escape long strings
_ENDS = r"(?![\w@]|[-.]\w|:\d)"
_STARTS = re.compile(r"(?:(?<![\w-])(?<!\w[.:])|(?<=\\[nt])|(?<=www\.)|(?<=mailto:))")
_CITED = re.compile(r"(?:\b(?:id|number|no)\b\W{0,5}|_id\W{1,5}|[#'\"`])$")
_ONLY_WORDS = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
_SLICE = 100_000  # characters that are split at a time, so that other threads get their turns
_BUCKETS = 1 << 15


class Mention:
    """Finds a value in lower-case text, as a whole and not as part of a longer word, address or number."""

    def __init__(self, value: str, ending: str = _ENDS) -> None:
        words = value.lower().split()
        self.value = " ".join(words)
        self.is_short_number = self.value.isdigit() and len(self.value) < 5
        self._longest_word = max(words, key=len)
        self._pattern = _BETWEEN_WORDS.join(map(re.escape, words)) + ending

    def starts(self, text: str) -> Iterator[int]:
        if self._longest_word in text:
            for found in re.finditer(self._pattern, text):
                if _STARTS.match(text, found.start()):
                    yield found.start()

    def within(self, text: str) -> bool:
        return next(self.starts(text), None) is not None

    def cited(self, text: str) -> bool:
        """A short number turns up in any text, so it counts only where it is quoted or called an id."""
        if not self.is_short_number:
            return self.within(text)
        return any(_CITED.search(text[max(start - 12, 0) : start]) for start in self.starts(text))


def index_words(lowered: str) -> set[str]:
    """Its runs of ASCII letters and digits. This is several times quicker than a regular expression."""
    spaced = lowered.encode("ascii", "replace").replace(b"\\n", b" ").replace(b"\\t", b" ").translate(_ONLY_WORDS)
    words: set[str] = set()
    start = 0
    while start < len(spaced):
        end = spaced.find(b" ", start + _SLICE)
        if end < 0:
            end = len(spaced)
        words.update(spaced[start:end].decode().split())
        start = end
    return words


class WordIndex[Item]:
    """Which items may hold a value. It keeps hashes of words and not the words, so it is small and only narrows."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self._numbers: dict[int, array[int]] = defaultdict(lambda: array("I"))

    def add(self, item: Item, its_words: set[str]) -> None:
        number = len(self.items)
        self.items.append(item)  # first, since another thread may be looking for candidates
        for bucket in {hash(word) % _BUCKETS for word in its_words}:
            self._numbers[bucket].append(number)

    def candidates(self, mention: Mention) -> list[Item]:
        """Oldest first."""
        buckets = [self._numbers.get(hash(word) % _BUCKETS, ()) for word in index_words(mention.value)]
        if not buckets:
            return self.items
        rarest, *others = sorted(buckets, key=len)[:3]
        return [self.items[number] for number in sorted(set(rarest).intersection(*others))]
