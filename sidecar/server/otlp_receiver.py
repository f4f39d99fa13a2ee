"""What the daemon does with an OTLP request, whether it came by HTTP or by gRPC."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sidecar.export.passthrough import Passthrough
from sidecar.hub import Hub
from sidecar.ingest.otlp.reader import SpanReader
from sidecar.ingest.otlp.records import LogRecord, Signal
from sidecar.ingest.pacing import callers, paced
from sidecar.model.events import Event

if TYPE_CHECKING:
    from sidecar.ingest.otlp.decode import Export


MAX_BODY = 64 * 2**20  # after decompression
MAX_PENDING_BYTES = 96 * 2**20
MAX_PENDING_REQUESTS = 256
RETRY_AFTER = 1  # seconds

_FEW_EVENTS, _MANY_EVENTS = 8, 48  # taken at once; more cost less each, but hold up a hook for longer
_TICK = 0.5


class OverloadError(Exception):
    """The sender is to try again."""


class Receiver:
    def __init__(
        self,
        hub: Hub,
        take_logs: Callable[[Iterable[LogRecord | None]], Awaitable[None]],
        passthrough: Passthrough | None = None,
    ) -> None:
        self._hub, self._take_logs, self.passthrough = hub, take_logs, passthrough
        self._reader = SpanReader(hub.classify)
        hub.keep("otlp.waiting", self._reader.waiting)
        self._reader.resume()
        self._reading = asyncio.Lock()
        self.pending_bytes = self.pending_requests = 0
        self.requests: Counter[tuple[Signal, str]] = Counter()  # by signal and result
        self.rejected: Counter[Signal] = Counter()  # records

    @contextmanager
    def admit(self) -> Iterator[Callable[[int], None]]:
        """Holds a request's place. The function claims room for more of its body."""
        claimed = 0

        def claim(size: int) -> None:
            nonlocal claimed
            if self.pending_bytes + size > MAX_PENDING_BYTES or self.pending_requests > MAX_PENDING_REQUESTS:
                raise OverloadError("the sidecar has too many OTLP requests in hand; try again")
            self.pending_bytes += size
            claimed += size

        self.pending_requests += 1
        try:
            claim(0)
            yield claim
        finally:
            self.pending_requests -= 1
            self.pending_bytes -= claimed

    async def take(self, signal: Signal, body: bytes, headers: Mapping[str, str], *, json: bool = False) -> "Export":
        """Returns once what the request told is stored. The export then knows which records were rejected."""
        from sidecar.ingest.otlp.decode import decode_steps

        decoded: list[Export] = []
        await paced(decode_steps(body, signal, json=json), decoded.append)
        [export] = decoded
        # Half a batch would be taken for a resend when it comes again, so a sender that hangs up does not stop this.
        await asyncio.shield(self._take(signal, export))
        if self.passthrough is not None and body:
            self.passthrough.offer(signal, body, headers)
        self.requests[signal, "accepted"] += 1
        self.rejected[signal] += export.rejected
        return export

    async def run(self) -> None:
        """Hands over the events that have waited long enough for a later batch."""
        while True:
            await asyncio.sleep(_TICK)
            if self._reader.waiting.rows:
                await self._take_spans(())

    def status(self) -> dict[str, object]:
        requests = Counter[str]()
        for (_, result), count in self.requests.items():
            requests[result] += count
        return {"requests": dict(requests), "rejectedRecords": self.rejected.total()}

    async def _take(self, signal: Signal, export: "Export") -> None:
        if signal == "traces":
            await self._take_spans(export.span_steps())
        elif signal == "logs":
            await self._take_logs(export.log_steps())

    async def _take_spans(self, steps: Iterable[Any]) -> None:
        events: list[Event] = []

        def take_some(event: Event) -> None:
            events.append(event)
            if len(events) >= _FEW_EVENTS and (callers.expected or len(events) >= _MANY_EVENTS):
                self._hub.core.take(events, time.time())
                events.clear()

        async with self._reading:
            await paced(steps, self._reader.add)
            await paced(self._reader.settle(time.time()), take_some)
            await self._hub.ingest(events)
