"""OTLP in JSON: ids are hex, 64-bit integers are text or numbers, and unknown fields are ignored."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from sidecar.ingest.otlp.records import Attributes, Signal, Source, Span, Value


class _Message(Struct, rename="camel", gc=False):
    """Any field may be null, which means its default."""


class _Array(_Message):
    values: "list[_Value]" = []


class _Pairs(_Message):
    values: "list[_Pair]" = []


class _Value(_Message):
    string_value: str | None = None
    int_value: int | None = None
    bool_value: bool | None = None
    double_value: float | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None
    bytes_value: str | None = None

    def WhichOneof(self, group: str, /) -> str | None:  # noqa: N802
        return next((name for name in self.__struct_fields__ if getattr(self, name) is not None), None)


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Attributed(_Message):
    pairs: list[_Pair] | None = field(default=None, name="attributes")

    @property
    def attributes(self) -> Attributes:
        return {pair.key: pair.value for pair in self.pairs or () if pair.value}


class _Event(_Attributed):
    name: str = ""
    time: int = field(default=0, name="timeUnixNano")


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Span(_Attributed):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    status: _Status | None = None
    events: list[_Event] | None = None


class _Log(_Attributed):
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    body: _Value | None = None


class _Scope(_Message):
    name: str | None = None


class _Scoped(_Message):
    scope: _Scope | None = None
    spans: list[Raw] | None = None
    log_records: list[Raw] | None = None
    metrics: list[Raw] | None = None


class _Group(_Message):
    resource: _Attributed | None = None
    scope_spans: list[_Scoped] | None = None
    scope_logs: list[_Scoped] | None = None
    scope_metrics: list[_Scoped] | None = None


class _Request(_Message):
    resource_spans: list[_Group] | None = None
    resource_logs: list[_Group] | None = None
    resource_metrics: list[_Group] | None = None


_requests = msgspec.json.Decoder(_Request, strict=False)
_spans = msgspec.json.Decoder(_Span, strict=False)
_logs = msgspec.json.Decoder(_Log, strict=False)
_NO_STATUS, _NO_VALUE = _Status(), _Value()
_PATHS = {
    "traces": ("resource_spans", "scope_spans", "spans"),
    "logs": ("resource_logs", "scope_logs", "log_records"),
    "metrics": ("resource_metrics", "scope_metrics", "metrics"),
}


class Json:
    errors: tuple[type[Exception], ...] = (msgspec.DecodeError, ValueError, RecursionError)

    def __init__(self, body: bytes, *, many: bool = False) -> None:
        """With `many`, the body may hold requests one after another, as the Collector's file exporter writes them."""
        self._requests = _requests.decode_lines(body) if many else [_requests.decode(body)]

    @property
    def names_a_signal(self) -> bool:
        return any(request != _Request() for request in self._requests)

    def count(self, signal: Signal) -> int:
        """Records, and the groups that hold them."""
        groups, scopes, records = _PATHS[signal]
        outer = [group for request in self._requests for group in getattr(request, groups) or ()]
        inner = [scoped for group in outer for scoped in getattr(group, scopes) or ()]
        return len(outer) + len(inner) + sum(len(getattr(scoped, records) or ()) for scoped in inner)

    def scopes(self, signal: Signal) -> Iterator[tuple[Attributes, str, Any]]:
        groups, scopes, records = _PATHS[signal]
        for request in self._requests:
            for group in getattr(request, groups) or ():
                resource = group.resource.attributes if group.resource else {}
                for scoped in getattr(group, scopes) or ():
                    yield resource, (scoped.scope and scoped.scope.name) or "", getattr(scoped, records) or ()

    @staticmethod
    def span(record: bytes, source: Source) -> Span:
        span = _spans.decode(record)
        status = span.status or _NO_STATUS
        return Span(
            source,
            _id(span.trace_id, "traceId"),
            _id(span.span_id, "spanId"),
            _id(span.parent_span_id or "", "parentSpanId"),
            span.name or "",
            span.start_time_unix_nano or 0,
            span.end_time_unix_nano or 0,
            status.code in (2, "STATUS_CODE_ERROR"),
            status.message or "",
            span.attributes,
            span.events or (),
        )

    @staticmethod
    def log(record: bytes) -> tuple[int, Value, Attributes]:
        log = _logs.decode(record)
        return log.time_unix_nano or log.observed_time_unix_nano or 0, log.body or _NO_VALUE, log.attributes


def _id(digits: str, name: str) -> bytes:
    try:
        return bytes.fromhex(digits)
    except ValueError:
        raise ValueError(f"{name} must be written in hex") from None
