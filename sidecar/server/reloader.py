"""Loads the rules again when their files change."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sidecar.hub import Hub
from sidecar.model.base import InputError
from sidecar.rules.load import load_rules


class Reloader:
    def __init__(self, hub: Hub, paths: Sequence[Path]) -> None:
        self._hub, self._paths = hub, paths
        self._under: Callable[[], Mapping[str, Any] | None] = lambda: None
        self._also: list[Path] = []

    def lay_under(self, read: Callable[[], Mapping[str, Any] | None], watch: Sequence[Path] = ()) -> None:
        """Puts a gateway's chains under the user's rules. `read` may raise InputError."""
        self._under, self._also = read, list(watch)
        self.reload()

    def reload(self) -> None:
        try:
            self._hub.use_rules(load_rules(self._paths, under=self._under()))
        except InputError as error:
            self._hub.refuse_rules(str(error))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(2)
            self.reload()
