import asyncio

import pytest
from aiohttp import web

from sidecar.export import passthrough as passthrough_module
from sidecar.export.passthrough import Passthrough
from sidecar.model.base import InputError
from tests.support.programs import free_port


@pytest.fixture
async def collector(aiohttp_server):
    async def receive(request):
        received.append((request.path_qs, request.headers, await request.read()))
        return web.Response(status=statuses.pop(0) if statuses else 200)

    received, statuses, app = [], [], web.Application()
    app.router.add_post("/{path:.*}", receive)
    server = await aiohttp_server(app)
    server.received, server.statuses = received, statuses
    return server


async def test_a_request_goes_on_with_its_body_and_headers(collector):
    passthrough = Passthrough(str(collector.make_url("/otlp/?key=k")), ["X-Api-Key = mine=="])
    sent = {"Content-Type": "application/json", "X-Scope-OrgID": "t1", "Content-Encoding": "gzip", "Host": "sidecar"}
    passthrough.offer("metrics", b'{"a": 1}', sent)
    await passthrough.close(30)
    ((path, headers, body),) = collector.received
    assert (path, body) == ("/otlp/v1/metrics?key=k", b'{"a": 1}')
    assert [headers[name] for name in ("Content-Type", "X-Scope-OrgID", "X-Api-Key")] == [
        "application/json",
        "t1",
        "mine==",
    ]
    assert "Content-Encoding" not in headers
    assert headers["Host"] != "sidecar"


async def test_overload_is_retried_in_order_and_a_refusal_is_dropped(collector, monkeypatch):
    monkeypatch.setattr(passthrough_module, "_FIRST_PAUSE", 0.01)
    passthrough = Passthrough(str(collector.make_url("")))
    collector.statuses += [503, 429, 200, 400]
    for body in (b"1", b"2", b"3"):
        passthrough.offer("traces", body, {})
    await passthrough.close(30)
    assert [body for _, _, body in collector.received] == [b"1", b"1", b"1", b"2", b"3"]
    assert (passthrough.sent, passthrough.dropped, passthrough.queued_bytes) == ({"traces": 2}, {"traces": 1}, 0)


async def test_a_dead_upstream_costs_bounded_memory_and_drops_are_counted(monkeypatch, caplog):
    monkeypatch.setattr(passthrough_module, "MAX_BYTES", 10_500)
    passthrough = Passthrough(f"http://user:secret@127.0.0.1:{free_port()}")
    for _ in range(30):
        passthrough.offer("logs", bytes(1000), {})
    while not passthrough.problems:
        await passthrough.close(0.1)
    assert (len(passthrough), passthrough.dropped) == (10, {"logs": 20})
    assert "Cannot forward OTLP logs" in caplog.text
    assert "secret" not in caplog.text


async def test_a_request_in_flight_at_the_shutdown_is_sent_once(aiohttp_server):
    async def receive(request):
        received.append(await request.read())
        arrived.set()
        await may_answer.wait()
        return web.Response()

    received, arrived, may_answer, app = [], asyncio.Event(), asyncio.Event(), web.Application()
    app.router.add_post("/v1/traces", receive)
    passthrough = Passthrough(str((await aiohttp_server(app)).make_url("")))
    running = asyncio.create_task(passthrough.run())
    passthrough.offer("traces", b"1", {})
    await arrived.wait()
    running.cancel()
    await asyncio.wait([running])
    may_answer.set()
    await passthrough.close(30)
    assert received == [b"1"]


async def test_a_request_that_comes_back_is_not_sent_round_again(collector):
    passthrough = Passthrough(str(collector.make_url("")))
    passthrough.offer("traces", b"1", {})
    await passthrough.close(30)
    passthrough.offer("traces", b"1", collector.received[0][1])
    assert (len(passthrough), passthrough.dropped) == (0, {"traces": 1})


@pytest.mark.parametrize(
    "given", [("collector:4318",), ("grpc://collector",), ("http://",), ("http://a", ["no value"])]
)
def test_a_wrong_setting_is_named(given):
    with pytest.raises(InputError, match="--upstream"):
        Passthrough(*given)
