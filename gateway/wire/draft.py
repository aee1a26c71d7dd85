"""Editing a body that others share, by copying only the parts that change."""

from gateway.wire.jsonio import Json, Object, Path


class Draft:
    """`body` starts equal to the shared one, which stays as it is."""

    def __init__(self, shared: Object) -> None:
        self.body = dict(shared)
        self._own = {id(self.body)}

    def holder_of(self, path: Path) -> Json:
        """The list or object that holds the value at a path. Its own entries may be replaced, added or removed."""
        holder: Json = self.body
        for step in path[:-1]:
            inner = holder[step]
            if id(inner) not in self._own:
                inner = holder[step] = inner.copy()
                self._own.add(id(inner))
            holder = inner
        return holder

    def open(self, path: Path) -> Json:
        """The value at a path, which may then be edited at any depth, as may its holder."""
        holder = self.holder_of(path)
        holder[path[-1]] = _copied(holder[path[-1]])
        return holder[path[-1]]


def _copied(value: Json) -> Json:
    """Several times quicker than `deepcopy`, since JSON has no cycles."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_copied(item) for item in value]
    return value
