"""The engine's sentences for end users."""

from collections.abc import Sequence

from sidecar.model.decisions import StopReason
from sidecar.model.durations import spell
from sidecar.model.errors import ErrorClass

_STOPS: dict[StopReason, str] = {
    "exhausted": "No model can answer right now{why}. Candidates: {models}.",
    "budget": "Gave up after too many attempts without an answer{why}.",
    "not_retryable": "The request failed in a way that another model would not mend{why}.",
    "committed": "The answer broke off after part of it was delivered{why}, so it was not started again.",
}


def fallback_notice(wanted: str, answered: str) -> str:
    return f"{answered} answered, because {wanted} was unavailable."


def stop_message(reason: StopReason, error_class: ErrorClass | None, models: Sequence[str], wait: float | None) -> str:
    why = f" ({error_class.replace('_', ' ')})" if error_class else ""
    return _STOPS[reason].format(why=why, models=", ".join(models)) + (f" Try again in {spell(wait)}." if wait else "")
