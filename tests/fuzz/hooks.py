"""Loaded by schemathesis."""

import schemathesis


@schemathesis.hook
def before_call(context, case, kwargs):
    """JSON Schema counts 429.0 as an integer. The API does not, and says so, so it is sent as 429."""
    if repr(body := _with_integers(case.body)) != repr(case.body):
        case.body = body


def _with_integers(value):
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
