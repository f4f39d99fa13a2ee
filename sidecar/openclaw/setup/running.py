"""Asks the two programs that may be running: the sidecar's daemon and the gateway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import msgspec
from yarl import URL

from sidecar.model.base import InputError
from sidecar.openclaw.chains import Json
from sidecar.openclaw.device import Device
from sidecar.openclaw.gateway import Address, Gateway, connect

DEFAULT_URL = "http://127.0.0.1:4319"
PATIENCE = 20.0


class NoDaemonError(InputError):
    """Nothing answers at the daemon's URL."""


def daemon_url(text: str) -> str:
    """As people write it: `http://host:port/` or `host:port`."""
    text = text.strip()
    try:
        url = URL(text if "://" in text else f"http://{text}")
        plain = not (url.user or url.password or url.query_string or url.fragment or " " in text)
        if url.scheme in ("http", "https") and url.host and url.port and plain:
            return str(url).rstrip("/")
    except ValueError:
        pass
    raise InputError(f"the sidecar's URL must be like {DEFAULT_URL}, with any token in --token-file")


@dataclass(frozen=True)
class RunningDaemon:
    url: str
    token: str | None = field(default=None, repr=False)

    async def call(self, method: str, path: str, *, missing_ok: bool = False) -> Json:
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        url, timeout = URL(self.url + path, encoded=True), aiohttp.ClientTimeout(PATIENCE)
        try:
            async with aiohttp.request(method, url, headers=headers, timeout=timeout, allow_redirects=False) as answer:
                if answer.status == 401:
                    raise InputError(f"the sidecar at {self.url} asks for its token: name it with --token-file")
                if not answer.ok and not (missing_ok and answer.status == 404):
                    raise InputError(f"{self.url} answers {method} {path} with HTTP {answer.status}")
                return msgspec.json.decode(await answer.read(), type=Json)
        except (OSError, aiohttp.ClientError) as error:
            raise NoDaemonError(f"no sidecar answers at {self.url}") from error
        except msgspec.DecodeError as error:
            raise InputError(f"what answers at {self.url} is no sidecar") from error

    async def status(self) -> Json:
        status = await self.call("GET", "/v1/status")
        if not status.keys() >= {"version", "services", "pins", "observing"}:
            raise InputError(f"what answers at {self.url} is no sidecar")
        return status


@asynccontextmanager
async def visit(address: Address, data: Path) -> AsyncIterator[Gateway]:
    """As the daemon's own device, so that the gateway pairs no second one and grants what it grants the daemon."""
    async with connect(address, Device.kept_in(data), timeout=PATIENCE) as gateway:
        yield gateway
