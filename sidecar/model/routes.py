"""Models, routes and overrides."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from sidecar.model.base import MAX_NAME_LENGTH, Name, Record

MODEL_PATTERN = r"^[^/\s]+/\S(?:.*\S)?$"
Model = Annotated[str, Meta(pattern=MODEL_PATTERN, max_length=MAX_NAME_LENGTH, description="provider/name")]


def provider_of(model: str) -> str:
    return model.partition("/")[0]


class Route(NamedTuple):
    model: str
    profile: str | None = None


class Override(Record, frozen=True, omit_defaults=True, gc=False):
    model: Model
    source: Literal["user", "auto"]
    profile: Name | None = None
