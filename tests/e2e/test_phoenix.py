"""A failover, read back from a real Phoenix and opened in its web page. The test installs Phoenix, about 700 MB."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.rig.install import CACHE, lock
from tests.support.daemon import eventually
from tests.support.programs import free_port, need
from tests.support.telemetry import FALLBACK, PRIMARY, RULES, cycle, engine_turn, loop, obey

pytestmark = pytest.mark.slow

VERSION = "20.26.1"
# Without these two bounds it crashes at its start.
PACKAGES = [f"arize-phoenix=={VERSION}", "opentelemetry-sdk<1.46", "opentelemetry-instrumentation>=0.60b0"]
SETTINGS = {
    "PHOENIX_HOST": "127.0.0.1",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
    "PHOENIX_ENABLE_MCP_SERVER": "false",
}
# Its gRPC port would listen on every address, whatever PHOENIX_HOST says.
SERVE_WITHOUT_GRPC = """
from functools import wraps
from phoenix.server.grpc_server import GrpcServer

def switched_off(init):
    return wraps(init)(lambda *args, **named: init(*args, **named | {"disabled": True}))

GrpcServer.__init__ = switched_off(GrpcServer.__init__)
from phoenix.server.main import main
main()
"""


def installed_python():
    venv = CACHE / f"phoenix-{VERSION}"
    python = venv / "bin/python"
    with lock("phoenix"):
        if not (venv / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
            uv = shutil.which("uv")
            install = [uv, "pip", "install", "-p", python] if uv else [python, "-m", "pip", "install"]
            subprocess.run([*install, "-q", *PACKAGES], check=True)
            (venv / "complete").touch()
    return python


def fetch(url):
    try:
        with urllib.request.urlopen(url, timeout=30) as answer:
            return answer.read()
    except OSError:
        return None


@pytest.fixture
def phoenix(tmp_path):
    port = free_port()
    settings = SETTINGS | {"PHOENIX_PORT": str(port), "PHOENIX_WORKING_DIR": str(tmp_path)}
    process = subprocess.Popen([installed_python(), "-c", SERVE_WITHOUT_GRPC, "serve"], env=os.environ | settings)
    try:
        eventually(lambda: process.poll() is not None or fetch(f"http://127.0.0.1:{port}/healthz"), 900)
        assert process.poll() is None
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def trace_with(phoenix, session, name):
    spans = json.loads(fetch(f"{phoenix}/v1/projects/default/spans?limit=1000") or "{}").get("data", [])
    spans = [span for span in spans if span["attributes"]["gen_ai.conversation.id"] == session]
    return spans if any(span["name"] == name for span in spans) else None


def test_a_failover_and_a_broken_loop_read_as_one_trace_each(serve, phoenix, tmp_path):
    sidecar = serve(RULES, env={"OTEL_EXPORTER_OTLP_ENDPOINT": phoenix})
    engine_turn(sidecar)
    failover = eventually(lambda: trace_with(phoenix, "driven", "turn"), 90)
    assert {(span["name"], span["status_code"]) for span in failover} == {
        ("turn", "UNSET"),
        ("chat claude-opus-4-6", "ERROR"),
        (f"fallback switch to {FALLBACK}", "UNSET"),
        ("chat gpt-5.4", "UNSET"),
    }

    pin = loop(sidecar)
    cause_at_detection = sidecar.incidents()[0]["cause"]
    assert "turn" not in {
        span["name"] for span in eventually(lambda: trace_with(phoenix, "chat", "incident ping_pong"))
    }
    sidecar.call("POST", "/v1/events", cycle())
    obey(sidecar, pin)
    eventually(lambda: trace_with(phoenix, "chat", "turn"))
    broken = eventually(lambda: trace_with(phoenix, "chat", "incident ping_pong broken"))
    for spans in (failover, broken):
        (turn,) = [span["context"] for span in spans if not span["parent_id"]]
        assert {span["context"]["trace_id"] for span in spans} == {turn["trace_id"]}
        assert {span["parent_id"] for span in spans} == {None, turn["span_id"]}

    steps = sorted((span for span in broken if span["parent_id"]), key=lambda span: span["start_time"])
    one_round = ["chat claude-opus-4-6", f"fallback switch to {FALLBACK}", f"default switch to {PRIMARY}"]
    assert [span["name"] for span in steps[:6]] == one_round * 2

    project = json.loads(fetch(f"{phoenix}/v1/projects/default"))["data"]["id"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=need("chromium")).new_page()
        page.route(lambda url: not url.startswith(phoenix), lambda route: route.abort())
        page.set_viewport_size({"width": 1600, "height": 900})
        page.goto(f"{phoenix}/projects/{project}/traces/{turn['trace_id']}", timeout=120_000)
        expect(page.get_by_text(f"pin {FALLBACK}").first).to_be_visible(timeout=120_000)
        page.get_by_text("incident ping_pong", exact=True).last.click()
        expect(page.get_by_text(cause_at_detection).first).to_be_visible(timeout=60_000)
        page.screenshot(path=tmp_path / "trace.png")
