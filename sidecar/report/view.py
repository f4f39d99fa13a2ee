"""What a report holds, before it is given a format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import cached_property
from typing import TYPE_CHECKING

from sidecar.model.base import Record, to_datetime
from sidecar.model.incidents import Incident
from sidecar.report.story import Story, episodes_of
from sidecar.store.history import Filter, History

if TYPE_CHECKING:
    from sidecar.report.sources import Source

EVERYTHING = Filter()


class Share(Record, frozen=True):
    model: str
    attempts: int
    answers: int


@dataclass(frozen=True, kw_only=True)
class Report:
    incidents: list[Incident]  # newest first
    shares: list[Share]  # most attempts first
    span: tuple[datetime, datetime] | None  # of the attempts and the incidents
    only: Filter = EVERYTHING
    sources: Sequence["Source"] = ()  # none for the stored history
    recorded: int | None = None  # where the history was judged anew: the incidents that the daemon had found
    zone: tzinfo | None = None  # None: the machine's own

    @property
    def attempts(self) -> int:
        return sum(share.attempts for share in self.shares)

    @property
    def answers(self) -> int:
        return sum(share.answers for share in self.shares)

    @cached_property
    def episodes(self) -> list[Story]:
        return episodes_of(self.incidents)

    def stories(self, limit: int | None) -> list[Story]:
        """Oldest first. Past `limit`, incidents are folded into episodes, and of these the open and latest stay."""
        if limit is None or len(self.incidents) <= limit:
            return [Story([incident]) for incident in reversed(self.incidents)]
        kept = sorted(self.episodes, key=lambda story: (story.is_open, story.incidents[-1].first_seen))[-limit:]
        return sorted(kept, key=lambda story: story.first)


def build_report(
    history: History, only: Filter = EVERYTHING, sources: Sequence["Source"] = (), recorded: int | None = None
) -> Report:
    incidents, tallies = history.incidents(only), history.tallies(only)
    attempts = Counter(dict.fromkeys((model for incident in incidents for model in incident.models), 0))
    answers: Counter[str] = Counter()
    for tally in tallies:
        attempts[tally.model] += tally.attempts
        answers[tally.model] += tally.attempts * (tally.outcome == "ok")
    times = [to_datetime(time) for tally in tallies for time in (tally.first, tally.last)]
    times += [time for incident in incidents for time in (incident.first_seen, incident.last_seen)]
    return Report(
        incidents=incidents,
        shares=[Share(model, count, answers[model]) for model, count in attempts.most_common()],
        span=(min(times), max(times)) if times else None,
        only=only,
        sources=sources,
        recorded=recorded,
    )
