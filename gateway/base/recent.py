"""A mapping that forgets what was least recently used, so that memory stays flat."""

from collections import OrderedDict


class Recent[Key, Value]:
    def __init__(self, size: int) -> None:
        self._size = size
        self._items: OrderedDict[Key, Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._items)

    def get(self, key: Key) -> Value | None:
        value = self._items.get(key)
        if value is not None:
            self._items.move_to_end(key)
        return value

    def put(self, key: Key, value: Value) -> None:
        self._items[key] = value
        self._items.move_to_end(key)
        if len(self._items) > self._size:
            self._items.popitem(last=False)

    def pop(self, key: Key) -> Value | None:
        return self._items.pop(key, None)

    def clear(self) -> None:
        self._items.clear()
