"""Keeps the history within an age and a size, a few rows at a time."""

from typing import NamedTuple

from sidecar.store.database import Database

STEP = 500
MAX_BYTES_IN_MEMORY = 48 << 20  # while the disk has failed

_MAY_GO = {"events": "1", "snapshots": "1", "turns": "NOT running", "incidents": "ended < 9e999"}


class Retention(NamedTuple):
    age: float = 30 * 86400.0  # from when a row was stored
    size: int = 1 << 30


def bytes_used(database: Database) -> int:
    [(pages,)], [(free,)], [(size,)] = (
        database.read(f"PRAGMA {name}") for name in ("page_count", "freelist_count", "page_size")
    )
    used: int = (pages - free) * size
    return used


def prune_some(database: Database, retention: Retention, now: float) -> bool:
    """True while there may be more to do. Incidents are small, so for size they go last."""
    cutoffs = dict.fromkeys(_MAY_GO, now - retention.age)
    if bytes_used(database) > min(retention.size, MAX_BYTES_IN_MEMORY if database.error else retention.size):
        oldest = database.read(f"SELECT max(saved) FROM (SELECT saved FROM events ORDER BY rowid LIMIT {STEP})")[0][0]
        cutoffs |= dict.fromkeys(("events", "snapshots", "turns"), oldest) if oldest else dict.fromkeys(_MAY_GO, now)
    return (
        sum(
            database.write(
                f"DELETE FROM {table} WHERE saved <= ? AND rowid IN"
                f" (SELECT rowid FROM {table} WHERE {may_go} ORDER BY rowid LIMIT {STEP})",
                (cutoffs[table],),
            )
            for table, may_go in _MAY_GO.items()
        )
        > 0
    )
