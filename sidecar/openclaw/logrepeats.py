"""Lets a happening through once, however many logs and batches tell of it."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from sidecar.model.table import Table
from sidecar.openclaw.loglines import LogLine, Way

MAX_SLOTS = 20_000
MAX_IN_SLOT = 200
_SLOTS_A_SECOND = 8
_SKEW = 0.1  # how far apart the file log, the console and OTLP may stamp one happening
_COARSE_SKEW = 1.1


class Sighting(Struct, array_like=True, gc=False):
    run: str | None
    times: dict[Way, float]


class Repeats:
    """Pairs sightings one to one, since the lines of a spin differ in nothing but a few milliseconds."""

    def __init__(self) -> None:
        self.seen: Table[str, list[Sighting]] = Table(str, list[Sighting])

    def fresh(self, lines: Iterable[LogLine]) -> Iterator[LogLine]:
        """What is new in one batch. Equal lines within a batch are separate happenings."""
        copies: Counter[tuple[str, str | None, float, Way]] = Counter()
        for line in lines:
            same = what(line), line.run, line.time, line.way
            copies[same] += 1
            if self.is_new(line, copies[same]):
                yield line

    def is_new(self, line: LogLine, copy: int) -> bool:
        """`copy` says that this is the first, second... line of its batch with the same content and time."""
        if line.kind == "names":
            return True
        name, skew = what(line), _SKEW if line.exact else _COARSE_SKEW
        match = None
        for slot in range(_slot(line.time - skew), _slot(line.time + skew) + 1):
            for sighting in self.seen.rows.get(f"{slot} {name}", ()):
                if line.run and sighting.run and line.run != sighting.run:
                    continue
                if line.way in sighting.times:
                    copy -= sighting.times[line.way] == line.time
                elif match is None and abs(min(sighting.times.values()) - line.time) <= skew:
                    match = f"{slot} {name}", sighting
        if copy <= 0:
            return False
        if match:
            key, sighting = match
            sighting.times[line.way] = line.time
            self.seen.put(key, self.seen.rows[key])
            return False
        key = f"{_slot(line.time)} {name}"
        earlier = self.seen.rows.get(key, [])[1 - MAX_IN_SLOT :]
        self.seen.put(key, [*earlier, Sighting(line.run, {line.way: line.time})])
        self.seen.trim(MAX_SLOTS)
        return True


def what(line: LogLine) -> str:
    """The part of a line that every way of logging it has."""
    if line.kind in ("pulled_back", "switched"):
        return f"{line.kind} {line.model} {line.session_id}"
    if line.kind in ("lane_failed", "lane_switched"):
        return f"{line.kind} {line.session_key}"
    return f"{line.kind} {line.model}"


def _slot(time: float) -> int:
    return int(time * _SLOTS_A_SECOND)
