"""What the plugin and the daemon say to each other. Both are in one wheel, so this is no public interface."""

from typing import Annotated, Literal

from msgspec import Meta

from sidecar.model.base import Name, Record
from sidecar.model.routes import Model, Override

Time = Annotated[float, Meta(ge=0, le=1e11)]
Few = Meta(max_length=256)


class _Note(Record, frozen=True, kw_only=True, tag_field="type"):
    seq: int
    time: Time
    session: Name


class ChoiceNote(_Note, frozen=True, kw_only=True, tag="choice"):
    """The user has sent `/model`."""

    model: Name  # as typed


class _RunNote(_Note, frozen=True, kw_only=True):
    run: Name


class CandidateNote(_RunNote, frozen=True, kw_only=True, tag="candidate"):
    offered: Model | None = None  # the gateway's own candidate; 2026.3.28 does not name it
    model: Model | None = None  # the one that runs in its place


class StartNote(_RunNote, frozen=True, kw_only=True, tag="start"):
    """A call or a retry begins."""


class CallNote(_RunNote, frozen=True, kw_only=True, tag="call"):
    model: Model
    outcome: Literal["ok", "failed", "aborted"]
    number: int
    started: Time
    error: str | None = None
    spoke: bool = False  # it gave text or called a tool


class ToolNote(_RunNote, frozen=True, kw_only=True, tag="tool"):
    name: Name
    fingerprint: Name


class RestNote(_RunNote, frozen=True, kw_only=True, tag="rest"):
    """The gateway says that the run is over. Older ones say so before each retry too."""

    failed: bool


class HaltedNote(_RunNote, frozen=True, kw_only=True, tag="halted"):
    directive: Name


RunNote = CandidateNote | StartNote | CallNote | ToolNote | RestNote | HaltedNote


class TurnQuestion(Record, frozen=True, tag_field="type", tag="turn"):
    """May this session have a turn?"""

    session: Name


class ProfileState(Record, frozen=True):
    provider: Name
    until: float
    model: Model | None = None  # the only one that it cools for


class ModelQuestion(Record, frozen=True, kw_only=True, tag_field="type", tag="model"):
    """Which model shall this candidate be?"""

    run: Name
    session: Name
    session_id: Name | None = None
    trigger: Name | None = None
    channel: Name | None = None
    job: Name | None = None
    offered: Model | None = None
    tried: Annotated[tuple[Model | None, ...], Few] = ()
    override: Override | None = None
    spares: Annotated[tuple[Name, ...], Few] = ()  # providers with more than one profile
    profiles: Annotated[tuple[ProfileState, ...], Few] = ()
    patient: bool = False  # it will wait for a pin


class Report(Record, frozen=True, kw_only=True):
    protocol: Literal[1]
    boot: Name  # numbers of notes count from the plugin's start
    gateway: Name = "unknown"  # its version
    notes: Annotated[tuple[RunNote | ChoiceNote, ...], Meta(max_length=1000)] = ()
    question: TurnQuestion | ModelQuestion | None = None


class Order(Record, frozen=True, kw_only=True, omit_defaults=True):
    """`leave` and `interrupt` hold only while the run is still at this `candidate`, with no call `after` this one."""

    run: str
    action: Literal["leave", "interrupt", "halt"]
    model: str | None = None
    candidate: int | None = None
    after: int | None = None
    directive: str | None = None
    message: str | None = None


class Answer(Record, kw_only=True, omit_defaults=True):
    model: str | None = None
    leave_for: str | None = None  # for a probe: give the model up at its first failure
    end_cooldown: str | None = None  # the gateway's own, of this model; if that fails, the candidate runs as offered
    pinning: bool = False  # ask again, and wait for the pin
    keep_profile: bool = False  # the pin has dropped the profile that this candidate is set up with
    refusal: str | None = None
    orders: list[Order] = []
