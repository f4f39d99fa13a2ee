"""The sessions' latest detector states: as objects for those heard from last, and packed into bytes for the rest."""

from collections import OrderedDict
from itertools import islice
from math import inf

import msgspec

from sidecar.detect.session import SessionState
from sidecar.model.base import SessionKey
from sidecar.pipeline.archive import Position

MAX_UNPACKED = 1000
MAX_PACKED_BYTES = 32 << 20

_OVERHEAD = 135  # of a dict entry and two bytes objects
_FORGOTTEN_AT_ONCE = 256  # finding a dict's first key takes as long as there have been deletions before it


class Watch(msgspec.Struct, array_like=True, gc=False):
    state: SessionState
    position: Position = Position(-inf, 0)  # of the last event that the state has seen
    unsnapped: int = 0  # events since its last snapshot


_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Watch).decode


class Watches:
    """Past its limit it forgets the sessions that have been silent for longest."""

    def __init__(self) -> None:
        self._unpacked: OrderedDict[SessionKey, Watch] = OrderedDict()
        self._packed: dict[bytes, bytes] = {}
        self._size = 0

    def get(self, key: SessionKey) -> Watch | None:
        watch = self._unpacked.get(key)
        if watch is None and (packed := self._remove(_pack(key))):
            self.put(key, watch := _unpack(packed))
        return watch

    def put(self, key: SessionKey, watch: Watch) -> None:
        self._unpacked[key] = watch
        self._unpacked.move_to_end(key)
        if len(self._unpacked) > MAX_UNPACKED:
            name, packed = map(_pack, self._unpacked.popitem(last=False))
            self._remove(name)
            self._packed[name] = packed
            self._size += _size_of(name, packed)
            while self._size > MAX_PACKED_BYTES:
                for oldest in list(islice(self._packed, _FORGOTTEN_AT_ONCE)):
                    self._remove(oldest)

    def _remove(self, name: bytes) -> bytes | None:
        if packed := self._packed.pop(name, None):
            self._size -= _size_of(name, packed)
        return packed


def _size_of(name: bytes, packed: bytes) -> int:
    return len(name) + len(packed) + _OVERHEAD
