"""What a watched turn tells the daemon, and what it does about the directives that come back. No I/O."""

import hashlib
import itertools
import secrets
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any

from cachetools import TTLCache

from sidecar.client._attempt import Attempt, TurnStoppedError
from sidecar.client._core import Core
from sidecar.client._failures import failure_of
from sidecar.client._steps import Later, Request, Steps
from sidecar.model.base import Record, to_datetime
from sidecar.model.decisions import TurnRequest

MAX_UNSENT = 1000
MAX_ORDERS = 100_000
ORDER_LIFE = 2 * 86_400  # as long as the daemon remembers a session


class _Directive(Record):
    """As lenient as a later daemon needs."""

    id: str
    action: str
    session: str
    model: str | None = None
    pinned: str | None = None
    until: datetime | None = None
    turn: str | None = None
    message: str | None = None


class _Receipt(Record):
    directives: list[_Directive]


class Orders:
    """The pins and blocks in force, by session. They outlive a turn. Callers hold the core's lock."""

    def __init__(self) -> None:
        self.pins: TTLCache[str, str] = TTLCache(MAX_ORDERS, ORDER_LIFE)
        self.blocks: TTLCache[str, _Directive] = TTLCache(MAX_ORDERS, ORDER_LIFE)


class Witness:
    def __init__(
        self, core: Core, orders: Orders, request: TurnRequest, later: Later, on_unpin: Callable[[], object] | None
    ) -> None:
        self.session = request.session
        self._core, self._orders, self._later, self._on_unpin = core, orders, later, on_unpin
        self._turn, self._count = secrets.token_hex(12), itertools.count()
        self._common = {
            "session": request.session,
            "turn": self._turn,
            "agent": request.agent,
            "runtime": request.runtime,
            "traceparent": request.traceparent,
        }
        self._unsent: deque[dict[str, Any]] = deque(maxlen=MAX_UNSENT)
        self._failed: set[str] = set()  # models, since the last success
        self._stop: _Directive | None = None
        self._answered = False

    def admit(self, wanted: Attempt) -> Steps[Attempt]:
        """The call to make in place of the one that the runtime wants."""
        for directive in (yield from self._send()):
            if directive.session == self.session:
                refusal = self._obey(directive, wanted)
                ack = {"ok": refusal is None, "detail": refusal or "obeyed by the Python client"}
                yield Request("POST", self._core.path("directives", directive.id, "ack"), ack)
        with self._core.engine.lock:
            block = self._orders.blocks.get(self.session)
        if block and block.until and block.until.timestamp() > self._core.clock():
            raise TurnStoppedError(block.message or "This session is paused.", "block", retry_at=block.until)
        if self._stop:
            raise TurnStoppedError(self._stop.message or "The turn was stopped.", "stop")
        pin = self._pin()
        return Attempt(pin) if pin and pin != wanted.model else wanted

    def called(self, attempt: Attempt, started: float, error: Exception | None) -> None:
        self._answered = error is None
        self._failed = self._failed | {attempt.model} if error else set()
        failure = failure_of(error) if error else None
        self._note(
            "attempt",
            model=attempt.model,
            profile=attempt.profile,
            outcome="failed" if failure else "ok",
            error=failure and failure.error,
            errorClass=failure and failure.error_class,
            durationMs=max(0.0, self._core.clock() - started) * 1000,
        )
        if error:
            self._later(self._send())  # the runtime may now sleep, and an old event raises no directive

    def switched(self, old: str, new: str, source: str) -> None:
        if source == "user":
            with self._core.engine.lock:
                self._orders.pins.pop(self.session, None)
        if self._pin() is None:  # under a pin, the runtime's own switches move nothing
            self._note("switch", **{"from": old, "to": new}, source=source)

    def used_tool(self, name: str, arguments: object, result: object) -> None:
        fingerprint = hashlib.blake2b(ascii((arguments, result)).encode(), digest_size=8).hexdigest()
        self._note("tool", name=name, fingerprint=fingerprint)

    def end(self, error: BaseException | None) -> None:
        aborted = self._stop or (error is not None and not isinstance(error, Exception))
        self._note("turn_end", outcome="aborted" if aborted else "ok" if self._answered and not error else "failed")
        self._later(self._send())

    def _pin(self) -> str | None:
        """A pinned model that has just failed gives way to the runtime's own choice."""
        with self._core.engine.lock:
            pin = self._orders.pins.get(self.session)
        return None if pin in self._failed else pin

    def _obey(self, directive: _Directive, wanted: Attempt) -> str | None:
        """Says why not, if it cannot be done."""
        if directive.action == "unpin":
            return self._unpin(directive.pinned, wanted)
        with self._core.engine.lock:
            match directive:
                case _Directive(action="pin", model=str(model)):
                    self._orders.pins[self.session] = model
                case _Directive(action="block"):
                    self._orders.blocks[self.session] = directive
                case _Directive(action="stop") if directive.turn in (None, self._turn):
                    self._stop = directive
                case _:
                    return f"this turn cannot carry out that `{directive.action}`"
        return None

    def _unpin(self, pinned: str | None, wanted: Attempt) -> str | None:
        with self._core.engine.lock:
            if self._orders.pins.get(self.session) == pinned:
                self._orders.pins.pop(self.session, None)
                return None
        if wanted.model == pinned:  # no pin of ours holds the session there, so the runtime does
            if self._on_unpin is None:
                return "the runtime keeps this fallback itself, and gave the client no `on_unpin`"
            self._on_unpin()
        return None

    def _note(self, kind: str, **fields: Any) -> None:
        stamp = {"id": f"{self._turn}-{next(self._count)}", "time": to_datetime(self._core.clock())}
        with self._core.engine.lock:
            self._unsent.append({"type": kind, **self._common, **stamp, **fields})

    def _send(self) -> Steps[list[_Directive]]:
        """An event goes again until it is accepted; its id makes it count once."""
        with self._core.engine.lock:
            events = list(self._unsent)
        receipt: _Receipt | None = yield Request("POST", self._core.path("events"), events, _Receipt)
        if receipt is None:
            return []
        sent = {event["id"] for event in events}
        with self._core.engine.lock:
            while self._unsent and self._unsent[0]["id"] in sent:
                self._unsent.popleft()
        return receipt.directives
