"""Long work on the event loop, done so that hooks are answered in the middle of it."""

import asyncio
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

_SLICE = 0.0003  # seconds of work between two pauses
_IDLE_TURN = 0.00004  # a turn of the loop that takes longer has served someone
_LONGEST_PAUSE = 8  # turns


async def paced(steps: Iterable[T | None], take: Callable[[T], object]) -> None:
    """Hands each step to `take`; None stands for other work done. There is no pause once the steps have run out."""
    pause_at = perf_counter() + _SLICE
    for step in steps:
        if step is not None:
            take(step)
        if perf_counter() >= pause_at:
            await give_way()
            pause_at = perf_counter() + _SLICE


async def give_way() -> None:
    """A request takes several turns of the loop, and should not wait for a slice of work between each two."""
    for turn in range(_LONGEST_PAUSE):
        start = perf_counter()
        await asyncio.sleep(0)
        if turn and perf_counter() - start < _IDLE_TURN:  # sockets are polled only after the first turn
            return
