"""The two programs under test, each in a process group of its own."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys

import aiohttp

from tests.e2e.rig.waiting import until
from tests.support.programs import free_port


class Process:
    def __init__(self, command, env, output):
        self.command, self.env, self.output = command, env, output
        self._process = None

    @property
    def log(self):
        """All that it has printed, over all its starts."""
        return self.output.read_text(errors="replace") if self.output.exists() else ""

    def spawn(self):
        with self.output.open("a") as output:
            self._process = subprocess.Popen(
                self.command,
                env=self.env,
                cwd=self.output.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def assert_running(self):
        assert self._process.poll() is None, f"it exited with {self._process.returncode}:\n{self.log[-3000:]}"

    async def stop(self, how=signal.SIGTERM):
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, how)
            await asyncio.to_thread(self._process.wait)
            self._process = None

    async def kill(self):
        await self.stop(signal.SIGKILL)


class Sidecar(Process):
    """`sidecar serve` with these arguments."""

    def __init__(self, folder, arguments, port=None):
        port = port or free_port()
        self.url, self.data = f"http://127.0.0.1:{port}", folder / "data"
        folder.mkdir(exist_ok=True)
        serve = [sys.executable, "-m", "sidecar", "serve", "--listen", f"127.0.0.1:{port}", "--data", self.data]
        env = {name: value for name, value in os.environ.items() if not name.startswith(("OPENCLAW_", "SIDECAR_"))}
        super().__init__([*serve, *arguments], env, folder / "sidecar.log")
        self._attachments = 0

    async def start(self, attached=True):
        self._attachments = self.log.count("attached to OpenClaw")
        self.spawn()
        await until(self._ready, "the sidecar to be ready")
        if attached:
            await self.attached()
        return self

    async def attached(self):
        """Waits until it has attached once more."""

        def again():
            self.assert_running()
            return self.log.count("attached to OpenClaw") > self._attachments

        await until(again, "the sidecar to attach")
        self._attachments += 1

    async def get(self, path):
        async with aiohttp.request("GET", self.url + path, raise_for_status=True) as response:
            return await response.json(content_type=None)

    async def incidents(self, session=None):
        """Newest first."""
        incidents = (await self.get("/v1/incidents"))["incidents"]
        return [incident for incident in incidents if session in (None, incident["session"])]

    async def settled(self, action, session=None, seconds=180):
        """The latest action of this kind that is no longer pending."""

        async def find():
            actions = [one for incident in await self.incidents(session) for one in reversed(incident["actions"])]
            return next((one for one in actions if one["action"] == action and one["result"] != "pending"), None)

        return await until(find, f"the result of a {action}", seconds, every=0.5)

    async def closed(self, session=None):
        """The session's newest incident, once it is no longer open."""

        async def find():
            return next((one for one in (await self.incidents(session))[:1] if one["state"] != "open"), None)

        return await until(find, "an incident to close", every=0.5)

    async def _ready(self):
        self.assert_running()
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{self.url}/readyz") as response:
                return response.ok
        return False
