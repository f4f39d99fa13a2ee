"""A real `sidecar serve` in a process of its own, driven over HTTP."""

import http.client
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support.programs import free_port

SIDECAR = [sys.executable, "-m", "sidecar"]


def eventually(holds, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := holds()):
        assert time.monotonic() < deadline, f"did not come true in {seconds} s"
        time.sleep(0.05)
    return value


def run_cli(*args, stdin=None, env=None, timeout=120):
    command = [*SIDECAR, *map(str, args)]
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=timeout, env=os.environ | (env or {})
    )


class Sidecar:
    def __init__(self, folder: Path, rules=None, *args, env=None, token=None, launcher=()):
        self.launcher = launcher  # a command that sets the scene and then becomes the daemon
        self.rules_dir, self.data, self.log_file = folder / "rules", folder / "data", folder / "sidecar.log"
        self.args, self.env, self.token = [str(arg) for arg in args], env or {}, token
        self.port, self.process = free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        self.rules_dir.mkdir(parents=True, exist_ok=True)
        if rules:
            self.write_rules(rules)
        if token:
            (folder / "token").write_text(token)
            self.args += ["--token-file", str(folder / "token")]

    @property
    def log(self):
        return self.log_file.read_text()

    def write_rules(self, rules):
        (self.rules_dir / "rules.yaml").write_text(rules if isinstance(rules, str) else json.dumps(rules))

    def start(self, **popen):
        where = ["--listen", f"127.0.0.1:{self.port}", "--rules", str(self.rules_dir), "--data", str(self.data)]
        with self.log_file.open("a") as log:
            command = [*self.launcher, *SIDECAR, "serve", *where, *self.args]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | self.env, **popen)
        eventually(self._is_ready, 90)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def crash_and_restart(self):
        self.kill()
        self.start()

    def send(self, method, path, body=None, headers=None):
        """Gives the status and the body. Anything but bytes is sent as JSON."""
        own = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.token}"} if self.token else {})
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, content, own | (headers or {}))
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def call(self, method, path, body=None):
        status, answer = self.send(method, path, body)
        assert 200 <= status < 300, f"{method} {path}: {status} {answer[:300]!r}"
        return json.loads(answer) if answer else None

    def incidents(self):
        return self.call("GET", "/v1/incidents")["incidents"]

    def _is_ready(self):
        assert self.process.poll() is None, f"the daemon exited: {self.log}"
        try:
            return self.send("GET", "/readyz")[0] == 200
        except OSError:
            return False
