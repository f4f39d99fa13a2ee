"""Forwards OTLP requests, byte for byte, to the collector that the sidecar stands in front of."""

import asyncio
import logging
import random
import secrets
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple, get_args

import aiohttp
from yarl import URL

from sidecar.ingest.otlp.records import Signal
from sidecar.model.base import InputError

log = logging.getLogger(__name__)

MAX_BYTES = 64 * 2**20
MAX_REQUESTS = 4096
RETRY_FOR = 300.0
TIMEOUT = 15.0
FLUSH_WITHIN = 3.0

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_WORTH_RETRYING = (429, 502, 503, 504)
_THIS_HOP = frozenset(
    {"connection", "content-encoding", "content-length", "cookie", "expect", "host", "http2-settings", "keep-alive"}
    | {"accept-encoding", "proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade"}
)


class _Request(NamedTuple):
    body: bytes
    headers: dict[str, str]
    received: float

    @property
    def size(self) -> int:
        return len(self.body) + sum(len(name) + len(value) for name, value in self.headers.items())


class _Failure(NamedTuple):
    reason: str
    retry: bool = True
    wait: float = 0


class Passthrough:
    """One queue for each signal, sent in order. When they are full, the oldest request of the longest goes."""

    def __init__(self, upstream: str, headers: Iterable[str] = (), *, has_token: bool = False) -> None:
        self._url, self._headers = _base_url(upstream), dict(map(_header, headers))
        self._kept_back = _THIS_HOP | {"authorization"} if has_token else _THIS_HOP
        self._via = f"1.1 sidecar-{secrets.token_hex(8)}"
        self._queues: dict[Signal, deque[_Request]] = {signal: deque() for signal in get_args(Signal)}
        self._filled = {signal: asyncio.Event() for signal in self._queues}
        self._empty, self._closing = asyncio.Event(), asyncio.Event()
        self._empty.set()
        self._sending: asyncio.Task[None] | None = None
        self.queued_bytes = 0
        self.sent: Counter[Signal] = Counter()
        self.dropped: Counter[Signal] = Counter()
        self.problems: dict[Signal, str] = {}

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def offer(self, signal: Signal, body: bytes, headers: Mapping[str, str]) -> None:
        """Never waits. The sender's headers go along, since the collector may want its key or its tenant."""
        passed = {name.lower(): value for name, value in headers.items() if name.lower() not in self._kept_back}
        if self._via in passed.get("via", ""):
            self.dropped[signal] += 1
            log.warning("The upstream leads back to this sidecar; its requests are not forwarded again")
            return
        passed["via"] = ", ".join(filter(None, (passed.get("via"), self._via)))
        request = _Request(body, passed | self._headers, time.monotonic())
        while len(self) and (len(self) >= MAX_REQUESTS or self.queued_bytes + request.size > MAX_BYTES):
            self._pop(max(self._queues, key=lambda name: len(self._queues[name])), self.dropped)
        self._queues[signal].append(request)
        self.queued_bytes += request.size
        self._filled[signal].set()
        self._empty.clear()

    async def run(self) -> None:
        """Only `close` ends the sending: a request that was cut off in flight would be sent twice."""
        await asyncio.shield(self._start())

    def status(self) -> dict[str, object]:
        counts = {"queued": len(self), "sent": self.sent.total(), "dropped": self.dropped.total()}
        return {"url": str(self._url.origin()), **counts, "problems": self.problems}

    async def close(self, within: float = FLUSH_WITHIN) -> None:
        """Sends what is left, once `run` has been cancelled."""
        sending = self._start()
        self._closing.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._empty.wait(), within)
        sending.cancel()
        await asyncio.wait([sending])
        if len(self):
            log.warning("OTLP requests that were not forwarded before the shutdown: %d", len(self))

    def _start(self) -> asyncio.Task[None]:
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._forward_all())
        return self._sending

    async def _forward_all(self) -> None:
        timeout = aiohttp.ClientTimeout(total=TIMEOUT)
        async with aiohttp.ClientSession(timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()) as session:
            await asyncio.gather(*(self._forward(session, signal) for signal in self._queues))

    async def _rest(self, seconds: float) -> None:
        """A shutdown cuts one pause short, for a last try."""
        if self._closing.is_set():
            await asyncio.sleep(seconds)
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closing.wait()

    async def _forward(self, session: aiohttp.ClientSession, signal: Signal) -> None:
        queue, pause = self._queues[signal], _FIRST_PAUSE
        while True:
            while queue and time.monotonic() - queue[0].received > RETRY_FOR:
                self._pop(signal, self.dropped)
            if not queue:
                self._filled[signal].clear()
                await self._filled[signal].wait()
                continue
            request = queue[0]
            failure = await self._post(session, signal, request)
            self._note(signal, failure)
            if failure and failure.retry:
                await self._rest(min(failure.wait, RETRY_FOR) or pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE)
                continue
            pause = _FIRST_PAUSE
            if queue and queue[0] is request:  # a full queue may have pushed it out meanwhile
                self._pop(signal, self.dropped if failure else self.sent)

    async def _post(self, session: aiohttp.ClientSession, signal: Signal, request: _Request) -> _Failure | None:
        url = (self._url / "v1" / signal).with_query(self._url.query)
        try:
            async with session.post(url, data=request.body, headers=request.headers, allow_redirects=False) as answer:
                await answer.content.read(2**16)
        except (aiohttp.ClientError, TimeoutError) as error:
            return _Failure(type(error).__name__)  # its text may quote the address, and with it a key
        except ValueError:
            return _Failure("the sender's headers cannot be passed on", retry=False)
        if 200 <= answer.status < 300:
            return None
        wait = answer.headers.get("Retry-After", "")
        return _Failure(
            f"HTTP {answer.status}", answer.status in _WORTH_RETRYING, float(wait) if wait.isdecimal() else 0
        )

    def _note(self, signal: Signal, failure: _Failure | None) -> None:
        if failure:
            if signal not in self.problems:
                log.warning("Cannot forward OTLP %s to %s: %s", signal, self._url.origin(), failure.reason)
            self.problems[signal] = failure.reason
        elif self.problems.pop(signal, None):
            log.info("OTLP %s are forwarded again", signal)

    def _pop(self, signal: Signal, tally: Counter[Signal]) -> None:
        self.queued_bytes -= self._queues[signal].popleft().size
        tally[signal] += 1
        if not len(self):
            self._empty.set()


def _base_url(upstream: str) -> URL:
    with suppress(ValueError):
        url = URL(upstream.strip())
        if url.scheme in ("http", "https") and url.host:
            return url.with_path(url.path.rstrip("/").removesuffix("/v1/traces"), keep_query=True)
    raise InputError("--upstream must be the address of an OTLP/HTTP server, such as http://127.0.0.1:4318")


def _header(setting: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in setting.partition("="))
    if not (equals and name.replace("-", "_").isidentifier() and setting.isprintable()):
        raise InputError("--upstream-header must look like NAME=VALUE")
    return name.lower(), value
