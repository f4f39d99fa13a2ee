"""State that must outlive the process, kept by code that does no I/O."""

from collections import OrderedDict
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Table(Generic[K, V]):
    """Rows in the order of their last change, with a note of the keys that a store has yet to save.

    Read `rows` directly. After changing a row in place, `put` it again. The owner bounds its size.
    """

    def __init__(self, key_type: Any, value_type: Any) -> None:
        self.key_type, self.value_type = key_type, value_type
        self.rows: OrderedDict[K, V] = OrderedDict()
        self.unsaved: set[K] | None = None  # a set once a store is attached

    def put(self, key: K, value: V) -> None:
        self.rows[key] = value
        self.rows.move_to_end(key)
        self.touch(key)

    def touch(self, key: K) -> None:
        """Has a row saved again without moving it."""
        if self.unsaved is not None:
            self.unsaved.add(key)

    def drop(self, key: K) -> V | None:
        value = self.rows.pop(key, None)
        if value is not None:
            self.touch(key)
        return value

    def trim(self, size: int) -> None:
        """Drops the rows that have gone longest without a change."""
        while len(self.rows) > size:
            self.drop(next(iter(self.rows)))
