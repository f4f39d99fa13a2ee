"""OpenInference, as its instrumentors for LangChain, OpenAI, Anthropic and others write it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from sidecar.ingest.otlp.facts import Call, Fact, call_of, tool_call
from sidecar.ingest.otlp.messages import MAX_TOOLS_IN_STEP, answered_tools
from sidecar.ingest.otlp.records import Attributes, Span, text
from sidecar.model.events import ToolCall


class _Settings(Struct, gc=False):
    model: str | None = None
    ls_model_name: str | None = None


class _ToolMessage(Struct):
    """LangChain's wrapping of a tool's result, whose ids change with every call."""

    tool_call_id: str
    content: object


class _Output(Struct):
    data: _ToolMessage


_settings = msgspec.json.Decoder(_Settings)
_output = msgspec.json.Decoder(_Output)


def read(span: Span) -> Sequence[Fact] | None:
    kind = text(span.attributes, "openinference.span.kind")
    if not kind:
        return None
    if kind == "LLM":
        return _model_call(span)
    return _tool_run(span) if kind == "TOOL" else ()


def _model_call(span: Span) -> Sequence[Call]:
    attributes = span.attributes
    requested = _requested_model(attributes)
    if not (name := requested or text(attributes, "llm.model_name", "llm.response.model_name")):
        return ()
    # `llm.model_name` is the requested name on failure, and the response's on success.
    call = call_of(span, text(attributes, "llm.provider", "llm.system"), name, requested=bool(requested) or span.failed)
    if call.outcome == "ok" and not span.tools_known:
        tools = answered_tools(text(attributes, "input.value"), span.start / 1e9)
        call.tools = tuple(_asked_tools(span)) if tools is None else tools
    return (call,)


def _requested_model(attributes: Attributes) -> str:
    """A long conversation overflows the SDK's limit of attributes, so any of these may be missing."""
    if name := text(attributes, "llm.request.model_name"):
        return name
    for key in ("llm.invocation_parameters", "metadata"):
        with suppress(msgspec.DecodeError, RecursionError):
            settings = _settings.decode(text(attributes, key))
            if found := settings.model or settings.ls_model_name:
                return found
    return ""


def _asked_tools(span: Span) -> Iterator[ToolCall]:
    for index in range(MAX_TOOLS_IN_STEP):
        function = f"llm.output_messages.0.message.tool_calls.{index}.tool_call.function"
        if not (name := text(span.attributes, f"{function}.name")):
            return
        yield tool_call(name, text(span.attributes, f"{function}.arguments"), None, span.end / 1e9)


def _tool_run(span: Span) -> Sequence[ToolCall]:
    attributes = span.attributes
    arguments = text(attributes, "input.value")
    if "input.value" not in attributes or arguments == "__REDACTED__":
        return ()
    output = text(attributes, "output.value")
    result: object = output or span.status_message
    if '"tool_call_id"' in output:
        with suppress(msgspec.DecodeError, RecursionError):
            result = _output.decode(output).data.content
    return (tool_call(text(attributes, "tool.name") or span.name, arguments, result, span.end / 1e9),)
