"""OTLP/HTTP: https://opentelemetry.io/docs/specs/otlp/#otlphttp"""

import asyncio
from collections.abc import Callable
from io import BytesIO

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2

from sidecar.ingest.otlp.limits import TooLargeError
from sidecar.ingest.otlp.records import Signal
from sidecar.ingest.pacing import give_way
from sidecar.model.base import InputError
from sidecar.server.otlp_receiver import MAX_BODY, RETRY_AFTER, OverloadError, Receiver
from sidecar.server.otlp_replies import reply_to

READ_WITHIN = 30.0

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_ENCODINGS = ("", "identity", "none", "gzip", "deflate")  # aiohttp decompresses as the body is read
_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    405: code_pb2.UNIMPLEMENTED,
    408: code_pb2.DEADLINE_EXCEEDED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}
_STATUSES: dict[type[Exception], int] = {TooLargeError: 413, OverloadError: 503}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "POST"}, 503: {"Retry-After": str(RETRY_AFTER)}}


class _RefusalError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def refusal(request: web.BaseRequest, status: int, message: str) -> web.Response:
    """An error as OTLP's senders expect it."""
    code = _CODES.get(status, code_pb2.INVALID_ARGUMENT)
    response = _answer(request, status_pb2.Status(code=code, message=message), status)
    response.headers.update(_HEADERS.get(status, {}))
    return response


async def export(receiver: Receiver, signal: Signal, request: web.Request) -> web.Response:
    try:
        _check(request)
        with receiver.admit() as claim:
            body = await _read(request, claim)
            taken = await receiver.take(signal, body, request.headers, json=request.content_type == _JSON)
        return _answer(request, reply_to(signal, taken))
    except (_RefusalError, InputError, OverloadError) as error:
        status = error.status if isinstance(error, _RefusalError) else _STATUSES.get(type(error), 400)
        receiver.requests[signal, "overloaded" if status == 503 else "refused"] += 1
        return refusal(request, status, str(error))


def _check(request: web.Request) -> None:
    if request.method != "POST":
        raise _RefusalError(405, "OTLP requests are sent with POST")
    if request.content_type not in (_JSON, _PROTOBUF):
        raise _RefusalError(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
    if request.headers.get("Content-Encoding", "").lower() not in _ENCODINGS:
        raise _RefusalError(415, "Content-Encoding must be gzip, deflate or none")
    _check_size(request.content_length or 0)


def _check_size(size: int) -> None:
    if size > MAX_BODY:
        raise TooLargeError(f"{MAX_BODY >> 20} MiB after decompression")


async def _read(request: web.Request, claim: Callable[[int], None]) -> bytes:
    body = BytesIO()
    try:
        async with asyncio.timeout(READ_WITHIN):
            async for chunk in request.content.iter_any():
                _check_size(body.tell() + len(chunk))
                claim(len(chunk))
                body.write(chunk)
                await give_way()  # a compressed body goes on giving chunks without ever waiting
    except TimeoutError:
        raise _RefusalError(408, f"the body did not arrive within {READ_WITHIN:g} s") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise _RefusalError(400, "the body is cut short, or is not compressed as Content-Encoding says") from None
    return body.getvalue()


def _answer(request: web.BaseRequest, message: Message, status: int = 200) -> web.Response:
    if request.content_type == _PROTOBUF:
        return web.Response(status=status, body=message.SerializeToString(), content_type=_PROTOBUF)
    return web.Response(status=status, body=MessageToJson(message, indent=None).encode(), content_type=_JSON)
