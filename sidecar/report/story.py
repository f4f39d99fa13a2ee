"""One incident, or an episode of several, as every format shows it: lanes, cost and outcome."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from msgspec.structs import replace

from sidecar.model.base import Record, SessionKey
from sidecar.model.incidents import Incident, Kind, Step, StepKind

EPISODE_GAP = timedelta(minutes=15)

_UNANSWERED_KINDS: tuple[Kind, ...] = ("ping_pong", "retry_storm", "cooldown_lockout", "repeated_failure")
_WASTE: dict[Kind, tuple[StepKind, ...]] = {"tool_loop": ("tool",), "sticky_fallback": ()}


class Lane(Record, frozen=True):
    """What happened to one model, or one tool."""

    subject: str
    chosen: int  # as a fallback
    called: int
    steps: list[Step]

    def count(self, kind: StepKind) -> int:
        return _count(self.steps, kind)


@dataclass(frozen=True)
class Story:
    incidents: Sequence[Incident]  # of one fault, oldest first

    @property
    def lead(self) -> Incident:
        """The one whose cause and cure stand for all."""
        return max(self.incidents, key=lambda incident: incident.attempts)

    @property
    def kind(self) -> Kind:
        return self.incidents[0].kind

    @property
    def first(self) -> datetime:
        return self.incidents[0].first_seen

    @cached_property
    def last(self) -> datetime:
        steps = (step.last for incident in self.incidents for step in incident.steps)
        return max(*map(_end_of, self.incidents), *steps, self.first)

    @property
    def sessions(self) -> list[SessionKey]:
        return list(dict.fromkeys(incident.key for incident in self.incidents))

    @property
    def is_open(self) -> bool:
        return any(incident.state == "open" for incident in self.incidents)

    @property
    def attempts(self) -> int:
        return sum(incident.attempts for incident in self.incidents)

    @cached_property
    def lanes(self) -> list[Lane]:
        models = (model for incident in self.incidents for model in incident.models)
        return lanes_of(models, (step for incident in self.incidents for step in incident.steps))


def lanes_of(models: Iterable[str], steps: Iterable[Step]) -> list[Lane]:
    lanes: dict[str, dict[tuple[StepKind, str, str | None], Step]] = {model: {} for model in models}
    for step in steps:
        lane = lanes.setdefault(step.detail if step.kind == "switched" and step.detail else step.subject, {})
        same = lane.get(key := (step.kind, step.subject, step.detail))
        lane[key] = step if same is None else _folded(same, step)
    return [_lane(subject, list(lane.values())) for subject, lane in lanes.items()]


def position(time: datetime, first: datetime, last: datetime) -> float:
    """From 0 to 1."""
    return min(max((time - first) / (last - first), 0.0), 1.0) if last > first else 0.0


def fault_of(incident: Incident) -> tuple[object, ...]:
    """Equal for incidents that have the same cause and cure, whatever their counts."""
    return incident.kind, incident.error_class, incident.advice, *incident.models[:2]


def episodes_of(incidents: Iterable[Incident]) -> list[Story]:
    """Incidents of one fault, in any sessions, with no pause longer than `EPISODE_GAP`. Oldest first."""
    episodes: list[list[Incident]] = []
    running: dict[tuple[object, ...], tuple[list[Incident], datetime]] = {}
    for incident in sorted(incidents, key=lambda incident: incident.first_seen):
        episode, last = running.get(fault := fault_of(incident), ([], incident.first_seen))
        if not episode or incident.first_seen - last > EPISODE_GAP:
            episodes.append(episode := [])
        episode.append(incident)
        running[fault] = episode, max(last, incident.last_seen)
    return [Story(episode) for episode in episodes]


def calls_wasted(incidents: Iterable[Incident]) -> int:
    return sum(incident.count(*_WASTE.get(incident.kind, ("failed",))) for incident in incidents)


def time_unanswered(incidents: Iterable[Incident]) -> float | None:
    """Seconds in which at least one of them kept a session waiting. None if all are of kinds that get answers."""
    spans = sorted((one.first_seen, _end_of(one)) for one in incidents if one.kind in _UNANSWERED_KINDS)
    if not spans:
        return None
    total, covered = timedelta(), spans[0][0]
    for first, last in spans:
        total += max(last - max(first, covered), timedelta())
        covered = max(covered, last)
    return total.total_seconds()


def _end_of(incident: Incident) -> datetime:
    """Silence, and a later turn's success, say nothing of how long the fault went on after it was last seen."""
    seen_to_end = incident.ending in ("answered", "turn_ended")
    return max(incident.ended_at, incident.last_seen) if incident.ended_at and seen_to_end else incident.last_seen


def _folded(one: Step, other: Step) -> Step:
    return replace(one, count=one.count + other.count, first=min(one.first, other.first), last=max(one.last, other.last))


def _lane(subject: str, steps: list[Step]) -> Lane:
    # A log may hold the pull-backs alone, and each of them undid a choice.
    chosen = max(_count(steps, "chosen"), _count(steps, "pulled_back"))
    return Lane(subject, chosen, _count(steps, "failed", "answered", "tool"), steps)


def _count(steps: list[Step], *kinds: StepKind) -> int:
    return sum(step.count for step in steps if step.kind in kinds)
