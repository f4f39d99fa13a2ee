"""An OTLP server that keeps the spans it is sent, over HTTP and gRPC."""

import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.daemon import eventually


def _plain(value):
    held = getattr(value, value.WhichOneof("value"))
    return [_plain(item) for item in held.values] if value.HasField("array_value") else held


def _attributes(pairs):
    return {pair.key: _plain(pair.value) for pair in pairs}


class Collector:
    def __init__(self):
        self.spans, self.headers, self.status = [], {}, 200
        self.answering = threading.Event()  # cleared, it hangs
        self.answering.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.answering.wait()
                collector.headers, status = self.headers, collector.status
                if status == 200:
                    body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
                    collector.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._http, self._grpc = ThreadingHTTPServer(("127.0.0.1", 0), Handler), None
        self._http.handle_error = lambda *_: None  # a daemon that a test has killed
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()

    def over_grpc(self):
        self._grpc = grpc.server(ThreadPoolExecutor(1))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._grpc)
        port = self._grpc.add_insecure_port("127.0.0.1:0")
        self._grpc.start()
        address = f"http://127.0.0.1:{port}"
        return self.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}

    def Export(self, request, context=None):  # noqa: N802
        self.spans += [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                start=span.start_time_unix_nano / 1e9,
                end=span.end_time_unix_nano / 1e9,
                failed=span.status.code == 2,
                attributes=_attributes(span.attributes),
                links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
                resource=_attributes(group.resource.attributes),
                scope=scoped.scope.name,
            )
            for group in request.resource_spans
            for scoped in group.scope_spans
            for span in scoped.spans
        ]
        return trace_service_pb2.ExportTraceServiceResponse()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def wait_for(self, name):
        return eventually(lambda: self.named(name))[0]

    def close(self):
        self.answering.set()
        self._http.shutdown()
        self._http.server_close()
        if self._grpc:
            self._grpc.stop(0)
