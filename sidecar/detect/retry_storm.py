"""One route fails again and again in a turn."""

from typing import ClassVar, Literal

from msgspec import Struct

from sidecar.detect.base import (
    MAX_TRACKED,
    Count,
    Detector,
    DetectorSettings,
    Evidence,
    Finding,
    Over,
    Scene,
    Word,
    ran_beside,
)
from sidecar.detect.wording import because, cure_for, times
from sidecar.model.events import Attempt, Event, Switch
from sidecar.model.routes import Route

_LASTING = ("auth", "billing", "model_not_found")
_ROUND = 3  # an SDK finishes its own few retries before the runtime can take a pin


class RetryStormSettings(DetectorSettings, frozen=True, kw_only=True):
    action: Literal["pin", "stop", "block"]
    hopeless_threshold: Count

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold < 2 or self.hopeless_threshold < 2:
            raise ValueError("one failure is no storm: `threshold` and `hopelessThreshold` must be at least 2")


class _Failures(Struct, array_like=True, gc=False):
    route: Route
    count: int = 0
    hopeless: int = 0
    starts: tuple[float, ...] = ()
    last_end: float = 0


class RetryStorm(Detector, tag=True):
    kind: ClassVar = "retry_storm"
    settings: ClassVar = RetryStormSettings
    wakes_on: ClassVar = ("failed",)
    per_turn: ClassVar = True
    ends_with_answer: ClassVar = True
    explains: ClassVar = ("wait_ignored", "repeated_failure", "sticky_fallback")

    routes: list[_Failures] = []

    def see(self, event: Event, scene: Scene, settings: RetryStormSettings) -> Word:
        if isinstance(event, Switch) and event.source == "user":
            return Over.FORGET
        if not isinstance(event, Attempt) or event.outcome == "skipped":
            return None
        if event.outcome == "ok":
            return Over.FORGET
        failures = next((failures for failures in self.routes if failures.route == event.route), None)
        if failures is None:
            failures = _Failures(event.route)
            self.routes = [*self.routes[-MAX_TRACKED:], failures]
        if ran_beside(event, failures.last_end):
            return None
        failures.last_end, error_class = event.time, event.error_class or "unknown"
        failures.count += 1
        failures.hopeless += error_class in _LASTING or scene.rules.classes[error_class].then == "stop"
        failures.starts = (*failures.starts, event.started)[-_ROUND:]
        if failures.count < settings.threshold and failures.hopeless < settings.hopeless_threshold:
            return None
        return Evidence(subject=event.model, count=failures.count, began=failures.starts[0], error_class=error_class)

    @staticmethod
    def describe(finding: Finding) -> tuple[str, str]:
        model, error_class = finding.evidence.subject, finding.evidence.error_class
        failed = times(finding.trail.count("failed", model=model))
        return (
            f"{model} failed {failed}{because(error_class)} with no success between, and was still called again.",
            f"{cure_for(error_class, model)}. Cap the runtime's retries, and have it move on or stop after them.",
        )
