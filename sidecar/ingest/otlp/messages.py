"""Tool calls as a model call's messages tell of them, for apps that have no tool spans.

A request ends with the tool calls of the step before and their results, so both can be fingerprinted. The shapes are
those of the GenAI conventions, of Anthropic's and OpenAI's APIs, and of LangChain.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from sidecar.ingest.otlp.facts import tool_call
from sidecar.model.events import ToolCall

MAX_TOOLS_IN_STEP = 64

_PART_LISTS = ("parts", "tool_calls", "content")
_ARGUMENTS = ("arguments", "input", "args")
_RESULTS = ("response", "result", "output", "content")
_RESULT_TYPES = ("tool_call_response", "tool_result", "function_call_output")
_UNREADABLE = (msgspec.DecodeError, RecursionError)


class _Request(Struct):
    messages: list[Raw] | None = None
    input: list[Raw] | None = None


_request = msgspec.json.Decoder(list[Raw] | _Request)
_messages = msgspec.json.Decoder(list[Raw])


def answered_tools(request: str, time: float) -> tuple[ToolCall, ...] | None:
    """The tool calls whose results end this request. None if it cannot be read, as when it was cut short."""
    try:
        if not request or (messages := _messages_of(request)) is None:
            return None
        return _last_step(messages, time) if "tool" in request or "function_call" in request else ()
    except _UNREADABLE:
        return None


def asked_tools(reply: str, time: float) -> tuple[ToolCall, ...]:
    """The tool calls that a reply asks for. Their results are unknown."""
    if "tool_call" not in reply:
        return ()
    try:
        calls = [
            call for message in (_messages_of(reply) or [])[:1] for part in _parts(message) if (call := _call_in(part))
        ]
        return tuple(tool_call(name, arguments, None, time) for _, name, arguments in calls[:MAX_TOOLS_IN_STEP])
    except _UNREADABLE:
        return ()


def _messages_of(content: str) -> list[Raw] | None:
    found = _request.decode(content)
    messages = found.messages or found.input if isinstance(found, _Request) else found
    if messages and memoryview(messages[0])[0] == ord("["):  # LangChain sends a list of conversations
        return _messages.decode(messages[0])
    return messages


def _last_step(messages: list[Raw], time: float) -> tuple[ToolCall, ...]:
    results: dict[str, object] = {}
    calls: dict[str, tuple[str, object]] = {}
    for message in messages[: -2 * MAX_TOOLS_IN_STEP : -1]:
        known = len(results) + len(calls)
        for part in reversed(list(_parts(message))):
            if part.get("type") in _RESULT_TYPES or "tool_call_id" in part:
                results[_id_of(part)] = next((part[key] for key in _RESULTS if key in part), None)
            elif (call := _call_in(part)) and call[0] in results:
                calls[call[0]] = call[1:]
        if len(calls) == len(results) or len(results) + len(calls) == known:
            break
    # The place in the conversation is in the id: some servers number every step's calls from zero.
    return tuple(
        tool_call(name, arguments, results[call_id], time, f"{len(messages)}.{call_id[-64:]}")
        for call_id, (name, arguments) in list(reversed(calls.items()))[:MAX_TOOLS_IN_STEP]
    )


def _parts(raw: Raw) -> Iterator[dict[str, Any]]:
    message = msgspec.json.decode(raw)
    message = message.get("kwargs", message) if isinstance(message, dict) else None
    if isinstance(message, dict):
        yield message
        for key in _PART_LISTS:
            if isinstance(parts := message.get(key), list):
                yield from (part for part in parts[: 2 * MAX_TOOLS_IN_STEP] if isinstance(part, dict))


def _call_in(part: dict[str, Any]) -> tuple[str, str, object] | None:
    function = part["function"] if isinstance(part.get("function"), dict) else part
    if isinstance(name := function.get("name"), str) and "role" not in part:
        return _id_of(part), name, next((function[key] for key in _ARGUMENTS if key in function), None)
    return None


def _id_of(part: dict[str, Any]) -> str:
    return str(part.get("tool_call_id") or part.get("tool_use_id") or part.get("call_id") or part.get("id"))
