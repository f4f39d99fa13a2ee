"""Who may call. A token guards all but the probes; a web page from elsewhere gets nowhere, token or not."""

from collections.abc import Callable
from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

from sidecar.server.api import problem

PROBES = ("/healthz", "/readyz")
TELEMETRY = ("/v1/traces", "/v1/logs", "/v1/metrics")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, token: str | None, telemetry_token: str | None) -> None:
        self.without_token: set[str] = set()  # paths that hold no data, such as the page's own files
        self.refuse_telemetry: Callable[[web.Request, int, str], web.Response] | None = None  # in OTLP's own form
        self._token, self._telemetry_token = token, telemetry_token

    def admits(self, authorization: str, *, telemetry: bool) -> bool:
        if self._token is None:
            return True
        scheme, _, given = authorization.partition(" ")
        tokens = filter(None, (self._token, self._telemetry_token if telemetry else None))
        offered = given.strip().encode(errors="replace")
        return scheme.lower() == "bearer" and any(compare_digest(offered, token.encode()) for token in tokens)

    async def before(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        """Stands before the router, which costs a call less than a middleware does."""
        try:
            if (refusal := self._refusal(request)) is None or request.path in PROBES:
                return await handler(request)
            in_otlp = self.refuse_telemetry if request.path in TELEMETRY else None
            answer = in_otlp(request, *refusal) if in_otlp else problem(*refusal)
            if "Expect" in request.headers:
                answer.force_close()  # no body follows, so the caller's next request would be read as one
            return answer
        except web.HTTPClientError as error:
            answer = problem(error.status, f"{request.method} {request.raw_path[:200]}: {error.reason.lower()}")
            answer.headers.extend((name, value) for name, value in error.headers.items() if name == "Allow")
            return answer

    def _refusal(self, request: web.Request) -> tuple[int, str] | None:
        headers = request.headers
        host = headers.get("Host", "localhost")
        # Without a token, a name that is not ours means a page that has pointed its own name at loopback.
        if self._token is None and not _names_loopback(host):
            return 403, "`Host` must be localhost or a loopback address, unless the sidecar has a token"
        if "Origin" in headers and headers["Origin"].partition("://")[2] != host:
            return 403, "`Origin` is another site"
        if headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
            refusal = 403, "`Sec-Fetch-Site` is another site"
        elif self._token and not self.admits(headers.get("Authorization", ""), telemetry=request.path in TELEMETRY):
            refusal = 401, "`Authorization` must be `Bearer` and the sidecar's token"
        else:
            return None
        return None if request.path in self.without_token else refusal


@lru_cache(maxsize=16)
def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False
