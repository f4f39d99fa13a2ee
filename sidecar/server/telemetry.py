"""The daemon's own telemetry. Its libraries are loaded only once somebody wants it."""

import os
from functools import cache
from typing import TYPE_CHECKING

from aiohttp import web

from sidecar.export.metrics.counts import Counts
from sidecar.export.traces.destination import destination_of

if TYPE_CHECKING:
    from sidecar.export.metrics.page import Page
    from sidecar.server.daemon import Daemon


def add_metrics(daemon: "Daemon") -> None:
    counts = Counts(daemon.hub)

    @cache
    def page() -> "Page":
        from sidecar.export.metrics.page import Page

        return Page(daemon.hub, counts, daemon.services.status)

    async def metrics(request: web.Request) -> web.Response:
        body, content_type = page().render(request.headers.get("Accept", ""))
        return web.Response(body=body, headers={"Content-Type": content_type})

    for app in (daemon.app, daemon.ops_app):
        app.router.add_get("/metrics", metrics)


def add_traces(daemon: "Daemon") -> None:
    if destination := destination_of(os.environ):
        from sidecar.export.traces.service import TraceExport

        daemon.services.add("traces", TraceExport(daemon.hub, destination, bool(daemon.options.upstream)))
