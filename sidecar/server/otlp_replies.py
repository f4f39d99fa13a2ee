"""The answer to an OTLP request that was accepted, in whole or in part."""

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsPartialSuccess, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from sidecar.ingest.otlp.decode import Export
from sidecar.ingest.otlp.records import Signal


def reply_to(signal: Signal, export: Export) -> Message:
    """Without a partial success, the three signals' replies are all the empty message."""
    if not export.rejected:
        return ExportTraceServiceResponse()
    if signal == "logs":
        logs = ExportLogsPartialSuccess(rejected_log_records=export.rejected, error_message=export.problem)
        return ExportLogsServiceResponse(partial_success=logs)
    spans = ExportTracePartialSuccess(rejected_spans=export.rejected, error_message=export.problem)
    return ExportTraceServiceResponse(partial_success=spans)
