"""The detectors, and their part of the rules."""

from typing import Any, NamedTuple

from msgspec import defstruct

from sidecar.detect.base import Detector, DetectorSettings
from sidecar.detect.cooldown_lockout import CooldownLockout
from sidecar.detect.ping_pong import PingPong
from sidecar.detect.repeated_failure import RepeatedFailure
from sidecar.detect.retry_storm import RetryStorm
from sidecar.detect.sticky_fallback import StickyFallback
from sidecar.detect.tool_loop import ToolLoop
from sidecar.detect.wait_ignored import WaitIgnored
from sidecar.engine.settings import EngineRules, Settings
from sidecar.model.incidents import Kind

_ALL: tuple[type[Detector], ...] = (
    PingPong,
    RetryStorm,
    WaitIgnored,
    StickyFallback,
    CooldownLockout,
    RepeatedFailure,
    ToolLoop,
)

DETECTORS: dict[Kind, type[Detector]] = {detector.kind: detector for detector in _ALL}

Detectors: Any = defstruct(
    "Detectors", [(detector.kind, detector.settings) for detector in _ALL], bases=(Settings,), frozen=True
)
"""The `detectors` key of the rules: a block for each kind."""


class DetectRules(NamedTuple):
    engine: EngineRules
    default: Any
    agents: dict[str, Any]

    def of(self, kind: Kind, agent: str | None) -> DetectorSettings:
        settings: DetectorSettings = getattr(self.agents.get(agent or "", self.default), kind)
        return settings
