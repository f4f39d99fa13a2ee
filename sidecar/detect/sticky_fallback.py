"""A session stays on its fallback and never tries the primary again."""

from typing import ClassVar, Literal

from msgspec import field

from sidecar.detect.base import Detector, DetectorSettings, Evidence, Finding, Over, Scene, Word
from sidecar.detect.trail import Trail
from sidecar.detect.wording import because, from_gateway
from sidecar.model.durations import Duration, seconds, spell
from sidecar.model.errors import ErrorClass
from sidecar.model.events import Attempt, Event, Switch


class StickyFallbackSettings(DetectorSettings, frozen=True, kw_only=True):
    action: Literal["unpin"]
    lasting: Duration


class StickyFallback(Detector, tag=True):
    kind: ClassVar = "sticky_fallback"
    settings: ClassVar = StickyFallbackSettings
    wakes_on: ClassVar = ("failed", "skipped", "switch")

    primary: str | None = None
    fallback: str | None = None
    error_class: ErrorClass | None = None
    turns: int = 0
    since: float | None = None
    trail: Trail = field(default_factory=Trail)

    def see(self, event: Event, scene: Scene, settings: StickyFallbackSettings) -> Word:
        turn = scene.turn
        if turn.origin == "engine" or (isinstance(event, Switch) and event.source in ("user", "breaker")):
            return Over.RECOVERED
        if not isinstance(event, Attempt) or event.outcome == "skipped":
            return None
        if event.model == self.primary or (self.primary and event.model in scene.chain[:1]):
            return Over.RECOVERED
        if self.primary is None or self.fallback is None:
            return self._look_for_fallback(event, scene) if event.outcome == "ok" else None
        if turn.called > 1:
            if event.outcome == "ok" and turn.opened_with == _first_given_up(turn.trail) == self.fallback:
                self.fallback = event.model
            return None
        if event.model != self.fallback:
            return Over.RECOVERED
        if scene.is_waiting(self.primary, event.time):
            return None
        self.turns, self.since = self.turns + 1, self.since or event.time
        self.trail.add(event)
        if self.turns < settings.threshold or event.time - self.since < seconds(settings.lasting):
            return None
        return Evidence(
            subject=self.fallback,
            other=self.primary,
            count=self.turns,
            began=event.started,
            error_class=self.error_class,
            trail=self.trail,
        )

    def _look_for_fallback(self, answer: Attempt, scene: Scene) -> Word:
        turn, chain = scene.turn, scene.chain
        first = _first_given_up(turn.trail) if answer.model != turn.opened_with else None
        went_up = first in chain and answer.model in chain[: chain.index(first)] if first else False
        if first in (None, answer.model) or went_up or answer.model in chain[:1] or turn.steered or turn.faults:
            return Over.FORGET
        self.primary, self.fallback, self.error_class = first, answer.model, turn.error_class
        self.trail.absorb(turn.trail)
        return None

    @staticmethod
    def describe(finding: Finding) -> tuple[str, str]:
        found = finding.evidence
        cause = (
            f"After {found.other} failed{because(found.error_class)}, the session stayed on {found.subject} for "
            f"{found.count:,} turns over {spell(finding.last - finding.trail.first)} and never tried it again."
        )
        if from_gateway(finding):
            return cause, (
                f"Send `/model {found.other}` in the chat. For good, set `fallbackPersistence: turn` in the sidecar's "
                "rules and run `sidecar serve --openclaw`."
            )
        return cause, (
            "Clear the session's automatic override. For good, keep a fallback for one turn only "
            "(`fallbackPersistence: turn`)."
        )


def _first_given_up(trail: Trail) -> str | None:
    """A turn may call several models that all work, and a call that was cancelled did not fail."""
    for mark in trail.marks:
        if mark.kind == "chosen":
            return mark.detail
        if mark.kind in ("failed", "skipped") and mark.detail != "aborted":
            return mark.subject
    return None
