"""Takes the README's picture of the live page: `python -m tests.server.picture [FILE]`."""

import shutil
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from tests.support.daemon import Sidecar
from tests.support.nights import GEMINI, GPT, Night


@contextmanager
def daemon_after_a_rescue():
    with TemporaryDirectory() as folder:
        daemon = Sidecar(Path(folder))
        try:
            daemon.start()
            now = datetime.now(UTC)
            night = Night(now - timedelta(hours=5)).turn("cron:daily-digest").failed(GEMINI, "auth", 9)
            night.add("turn_end", outcome="failed").turn("slack:support", 7200)
            for _ in range(12):
                night.ok(GEMINI).add("tool", name="read_file", fingerprint="same")
            daemon.call("POST", "/v1/events", night.add("turn_end", outcome="aborted").events)
            loop = Night(datetime.now(UTC) - timedelta(seconds=8), 0.3).turn("telegram:ops-room", 0).loop(7)
            [pin] = daemon.call("POST", "/v1/events", loop.events)["directives"]
            daemon.call("POST", f"/v1/directives/{pin['id']}/ack", {"ok": True})
            daemon.call("POST", "/v1/events", [{**loop.where, "type": "attempt", "model": GPT, "outcome": "ok"}])
            yield daemon
        finally:
            daemon.kill()


def main(target="docs/images/page.png"):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 600}, device_scale_factor=1.5)
        with daemon_after_a_rescue() as daemon:
            page.goto(daemon.url)
            page.wait_for_selector("details")
            page.screenshot(path=target, full_page=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
