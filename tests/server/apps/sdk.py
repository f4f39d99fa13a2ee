"""Sends a loop in spans, a loop in log records and a metric, with the SDK's exporters for `http` or `grpc`."""

import sys
from importlib import import_module

from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def exporter(module, name):
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{sys.argv[1]}.{module}"), name)()


traces, logs = TracerProvider(), LoggerProvider()
traces.add_span_processor(BatchSpanProcessor(exporter("trace_exporter", "OTLPSpanExporter")))
logs.add_log_record_processor(BatchLogRecordProcessor(exporter("_log_exporter", "OTLPLogExporter")))
metrics = MeterProvider([PeriodicExportingMetricReader(exporter("metric_exporter", "OTLPMetricExporter"))])

tracer = traces.get_tracer("app")
with tracer.start_as_current_span("request", attributes={"session.id": "from-spans"}):
    for model in 3 * ["gpt-4o", "gpt-4o-mini"]:
        call = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": model}
        tracer.start_span("chat", attributes=call | {"error.type": "429"}).end()
for _ in range(2):
    logs.get_logger("app").emit(body="live session model switch detected before attempt for from-a-log: b/m -> a/m")
metrics.get_meter("app").create_counter("orders").add(1)

for provider in traces, logs, metrics:
    provider.shutdown()
