"""Brings a gateway's log to the feed: from its files where they are in reach, else over the WebSocket."""

import asyncio
import re
import time
from contextlib import suppress
from pathlib import Path

from sidecar.openclaw.chains import Json
from sidecar.openclaw.gateway import Gateway
from sidecar.openclaw.logfeed import LogFeed

DAILY = "openclaw-????-??-??.log"
_POLL = 0.4
_LOOK_AGAIN = 1.0
_STALE = 24 * 3600.0  # the gateway deletes older ones
_STAMP = re.compile(r'"time":"[^"]+"')
_MOST = {"limit": 5000, "maxBytes": 1_000_000}  # all that one answer may hold


async def local_log(gateway: Gateway) -> Path | None:
    """The gateway's log file or its folder of daily logs, if what has that name here is the same file."""
    tail = await gateway.call("logs.tail", {"limit": 1})
    path = Path(tail["file"])
    if not await asyncio.to_thread(_holds, path, tail):
        return None
    return path.parent if path.match(DAILY) else path


async def follow_files(feed: LogFeed, path: Path) -> None:
    """In a folder, every recent log: after midnight, 2026.3.28 writes some lines to the new one and some to the old."""
    following: dict[Path, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as tasks:
        while True:
            files = await asyncio.to_thread(_recent_files, path)
            for file in following.keys() - files:
                following.pop(file).cancel()
            for file in files:
                if file not in following:
                    following[file] = tasks.create_task(feed.follower(file).run())
            await asyncio.sleep(_LOOK_AGAIN)


async def follow_remote(feed: LogFeed, gateway: Gateway) -> None:
    """Begins with the end of the log, so a loop that is running is seen at once. The feed drops what it has had."""
    file = None
    place: Json = {}
    while True:
        tail = await gateway.call("logs.tail", {**_MOST, **place})
        if place and tail["file"] != file:  # the cursor was the old file's
            place = {}
            continue
        file, place = tail["file"], {"cursor": tail["cursor"]}
        await feed.lines(tail["lines"])
        await asyncio.sleep(_POLL)


def _holds(path: Path, tail: Json) -> bool:
    # Only the last line's time is compared: later gateways mask secrets in the lines that they send.
    stamps = _STAMP.findall("".join(tail["lines"]))
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, tail["cursor"] - _MOST["maxBytes"]))
        end = file.read(min(tail["cursor"], _MOST["maxBytes"]))
        return file.tell() == tail["cursor"] and all(stamp.encode() in end for stamp in stamps)
    return False


def _recent_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for file in sorted(path.glob(DAILY)):
        with suppress(OSError):
            files += [file] if time.time() - file.stat().st_mtime < _STALE else []
    return files
