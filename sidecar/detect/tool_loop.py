"""A turn repeats one tool call, or one short cycle of them, with the same arguments and results."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, field

from sidecar.detect.base import Detector, DetectorSettings, Evidence, Finding, Over, Scene, Word
from sidecar.detect.trail import Trail
from sidecar.detect.wording import listed
from sidecar.model.events import Attempt, Event, ToolCall


class ToolLoopSettings(DetectorSettings, frozen=True, kw_only=True):
    action: Literal["stop", "block"]
    longest_cycle: Annotated[int, Meta(ge=1, le=16)]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold < 2:
            raise ValueError("one call is no loop: `threshold` must be at least 2")


class ToolLoop(Detector, tag=True):
    kind: ClassVar = "tool_loop"
    settings: ClassVar = ToolLoopSettings
    wakes_on: ClassVar = ("tool",)
    per_turn: ClassVar = True

    recent: list[tuple[str, str]] = []  # newest first
    repeats: list[int] = []  # for each length of cycle, the calls in a row that equal the one a cycle before
    trail: Trail = field(default_factory=Trail)
    looping: bool = False
    novel: int = 0  # calls in a row that repeated nothing

    def see(self, event: Event, scene: Scene, settings: ToolLoopSettings) -> Word:
        if isinstance(event, Attempt):
            self.trail.add(event)
        if not isinstance(event, ToolCall):
            return None
        call, before = (event.name, event.fingerprint), [*self.repeats, 0]
        self.repeats = [before[index] + 1 if call == earlier else 0 for index, earlier in enumerate(self.recent)]
        self.recent = [call, *self.recent][: settings.longest_cycle]
        self.repeats = self.repeats[: settings.longest_cycle]
        self.novel = 0 if any(self.repeats) else self.novel + 1
        if self.looping and self.novel > settings.longest_cycle:
            return Over.RECOVERED
        if self.novel and not self.looping:
            self.trail = Trail()
        self.trail.add(event)
        cycles = enumerate(self.repeats, start=1)
        calls = next((run + length for length, run in cycles if run >= max(length, settings.threshold - length)), 0)
        if not calls:
            return None
        self.looping = True
        return Evidence(subject=event.name, count=calls, began=event.time, trail=self.trail)

    @staticmethod
    def describe(finding: Finding) -> tuple[str, str]:
        tools = listed(finding.trail.subjects("tool"))
        return (
            f"The turn made {finding.evidence.count:,} calls of {tools} that repeated the same arguments "
            "and got the same results.",
            f"Have {tools} say plainly when nothing has changed, and cap a turn's tool steps. "
            "To end such turns, set `detectors.toolLoop.mode: act`.",
        )
