"""The SDK's pipeline, with a count of what goes in and comes out. It sends from a thread of its own."""

import logging
import os
from collections.abc import Sequence

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator

from sidecar import __version__
from sidecar.export.traces.destination import Destination
from sidecar.ingest.otlp.decode import OWN_RESOURCE_MARK, OWN_SCOPE
from sidecar.model.base import InputError
from sidecar.model.secrets import scrub

log = logging.getLogger(__name__)

DELAY_MS = 1000  # the SDK's own default is 5000, which is long to wait for a loop to show
QUEUE_SIZE = 2048


class _Complaints(logging.Handler):
    """Keeps the SDK's lines out of the log: it writes one for each retry, and quotes headers that it cannot parse."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.first: logging.LogRecord | None = None
        sdk = logging.getLogger("opentelemetry")
        sdk.handlers, sdk.propagate = [self], False

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "opentelemetry.util.re":
            raise InputError("OTEL_EXPORTER_OTLP_HEADERS must look like name=value,name=value")
        self.first = self.first or record

    def take(self) -> str | None:
        record, self.first = self.first, None
        return scrub(record.getMessage()) if record else None


class Backend(SpanExporter):
    def __init__(self, destination: Destination, ids: IdGenerator) -> None:
        self.host = destination.host
        self.handed = self.sent = self.failed = 0
        self.problem: str | None = None
        self._complaints = _Complaints()
        try:
            self._capacity = _number("OTEL_BSP_MAX_QUEUE_SIZE", QUEUE_SIZE)
            self._exporter = _exporter(destination)
            batches = BatchSpanProcessor(
                self,
                max_queue_size=self._capacity,
                schedule_delay_millis=_number("OTEL_BSP_SCHEDULE_DELAY", DELAY_MS),
                max_export_batch_size=min(self._capacity, _number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)),
            )
            self.provider = TracerProvider(resource=_resource(), id_generator=ids, shutdown_on_exit=False)
        except (ValueError, OSError, RuntimeError) as error:
            raise InputError(f"cannot export traces with these OTEL_* variables: {scrub(str(error))}") from error
        self.provider.add_span_processor(batches)
        self.tracer = self.provider.get_tracer(OWN_SCOPE, __version__)
        if complaint := self._complaints.take():
            log.warning("Trace export: %s", complaint)

    @property
    def in_hand(self) -> int:
        return self.handed - self.sent - self.failed

    @property
    def has_room(self) -> bool:
        """The SDK would drop a span past this without counting it."""
        return self.in_hand < self._capacity

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            result, problem = self._exporter.export(spans), self._complaints.take()
        except Exception as error:  # or these spans would hold their room for ever
            result, problem = SpanExportResult.FAILURE, scrub(repr(error))
        if result is SpanExportResult.SUCCESS:
            if self.problem:
                log.info("Traces reach %s again", self.host)
            self.sent, self.problem = self.sent + len(spans), None
        else:
            if not self.problem:
                log.warning("Cannot send traces to %s, so they are dropped: %s", self.host, problem)
            self.failed, self.problem = self.failed + len(spans), problem or "the export failed"
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _exporter(destination: Destination) -> SpanExporter:
    if destination.grpc:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as OverGrpc

        return OverGrpc()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as OverHttp

    return OverHttp()


def _resource() -> Resource:
    ours = Resource.create({"service.name": OWN_SCOPE, "service.version": __version__})
    return ours.merge(OTELResourceDetector().detect()).merge(Resource({OWN_RESOURCE_MARK: True}))


def _number(name: str, default: int) -> int:
    value = os.environ.get(name, "").strip() or str(default)
    if not value.isdecimal():
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return int(value)
