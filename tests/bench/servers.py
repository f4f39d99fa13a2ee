"""The daemon, or a baseline, as a process whose CPU time and memory are read from /proc."""

import asyncio
import os
import re
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

import aiohttp
import uvloop
from aiohttp import web

from tests.support.programs import free_port


class Server(NamedTuple):
    http: aiohttp.ClientSession
    pid: int
    data: Path

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024 / 1e6

    async def post(self, path, body):
        async with self.http.post(path, json=body) as response:
            return await response.json()


@asynccontextmanager
async def running(*options, baseline=None):
    """`baseline` names a module that calls `serve_baseline` when it is given a port."""
    port = free_port()
    with tempfile.TemporaryDirectory() as data:
        daemon = ["sidecar", "serve", "--listen", f"127.0.0.1:{port}", "--data", data, *options]
        command = [sys.executable, "-m", *([baseline, str(port)] if baseline else daemon)]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as http:
                while not await _is_ready(http):
                    assert process.poll() is None, f"{command} exited"
                    await asyncio.sleep(0.1)
                yield Server(http, process.pid, Path(data))
        finally:
            process.terminate()
            process.wait()


def serve_baseline(routes):
    async def ready(_):
        return web.Response()

    app = web.Application(client_max_size=2**26)
    app.add_routes([*routes, web.get("/readyz", ready)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None, loop=uvloop.new_event_loop())


async def _is_ready(http):
    try:
        async with http.get("/readyz"):
            return True
    except aiohttp.ClientError:
        return False
