"""The service behind `serve --log`."""

from pathlib import Path

from sidecar.openclaw.logfeed import LogFeed
from sidecar.openclaw.tailing import DAILY, follow_files


class NamedLog:
    """One of the gateway's daily logs stands for its folder, or the watch would end at midnight."""

    def __init__(self, feed: LogFeed, path: Path) -> None:
        self._feed, self._path = feed, path.parent if path.match(DAILY) else path

    async def run(self) -> None:
        await follow_files(self._feed, self._path)

    def status(self) -> dict[str, object]:
        return {"path": str(self._path), "found": self._path.exists()}
