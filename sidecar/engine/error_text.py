"""Turns an error body of any shape into bounded lines of text, and finds the status and codes in them.

Objects become `key: value` lines and quoted JSON or Python reprs lose their escapes, so that one expression finds a
field however it arrived, also in a preview that was cut short. The expressions here use `re`, which is quicker to
call than RE2. None of them may rescan unboundedly: keep repeats bounded, or unable to fail.
"""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

MAX_CHARS = 16_384
MAX_DEPTH = 12
MAX_VALUES = 500

# These quote the request or the model's output, whose words say nothing about the failure.
_ECHOES = "messages|prompt|input|input_value|flagged_input|failed_generation|tools|request_?body(?:values)?|stack"
_ECHO_KEY = re.compile(_ECHOES, re.I)
_ECHO_FIELD = re.compile(rf"""["'](?:{_ECHOES})["']: ?(?:"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?)""", re.I)
_STACK_FRAME = re.compile(r'^ {1,8}(?:File ".*(?:\n {4}.*)*|at .*)', re.M)
_MARKUP = re.compile(r"<(script|style|svg)\b.*?(?:</\1>|\Z)|<[^<>]{1,2000}>", re.I | re.S)
_HTML = re.compile(r"<(?:!doctype html|html|head|body)\b", re.I)
_ESCAPE = re.compile(r"""\\{1,16}(?:u([0-9a-fA-F]{4})|([nrt])|(?=["'/]))""")
_JSON_START = re.compile(r'(?:\[\s{0,20})?\{\s{0,20}"')
_JSON = json.JSONDecoder(strict=False)

_STATUSES = [
    re.compile(form, re.I | re.M)
    for form in (
        r"""(?:status(?:[ _]?code)?|error[ _]code|\bhttp(?:/[0-9.]{1,3})?(?: error)?)["']?[ :=(]{0,3}["']?([45]\d\d)\b""",
        r"\A\W{0,4}([45]\d\d)(?:[\s:)\]]|\Z)",
        r"""\bcode["']?[ :=]{1,3}["']?([45]\d\d)\b""",
        r"(?:error|exception|failed|returned|response|responded with)[ :(\['-]{1,4}([45]\d\d)\b(?![.,]\d| ?(?:ms|tok))",
        r"[(\[]([45]\d\d)(?:[)\]]| [a-z])|: ([45]\d\d)(?: [a-z{]|$)|^([45]\d\d) [a-z]",
    )
]
_CODE = re.compile(r"""(?:code|type|status|reason)["']?[ :=]{1,3}["']?([\w.-]{1,80})|[(\[](\d{4,6})[)\]]""", re.I)
_LEADING_CODE = re.compile(r"([\w.-]{1,80})(?::|\Z)")
_WORD_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_QUOTA_HEADER = re.compile(r"\b(?:x|anthropic|llm_provider)-[\w-]{0,40}(?:rate-?limit|codex|timeout)[\w-]*", re.I)


def flatten(body: Any) -> str:
    lines, room = [], MAX_CHARS
    for line in islice(_lines("", body, 0), MAX_VALUES):
        if line:
            lines.append(line[:room])
            room -= len(line) + 1
            if room <= 0:
                break
    return "\n".join(lines)


def status_in(text: str) -> int | None:
    for form in _STATUSES:
        if found := form.search(text):
            return int(found[found.lastindex or 0])
    return None


def codes_in(text: str) -> set[str]:
    found = [field or bracketed for field, bracketed in _CODE.findall(text)]
    if leading := _LEADING_CODE.match(text):
        found.append(leading[1])
    return {code.lower().rstrip(".") for code in found}


def searchable(text: str) -> bytes:
    """The text, then a copy with identifiers split, so that `rate limit` finds `RateLimitError` and `rate_limited`."""
    text = _QUOTA_HEADER.sub("", text)  # quoted headers name limits whatever the error was
    words = _WORD_BREAK.sub(" ", text)
    return (text if words == text else f"{text}\n{words}").encode(errors="replace")


def _lines(key: str, value: Any, depth: int) -> Iterator[str]:
    """Yields at least once for each value, so that the caller's count bounds the work."""
    label = f"{key}: " if key else ""
    if depth > MAX_DEPTH or value is None or _ECHO_KEY.fullmatch(key):
        yield ""
    elif isinstance(value, Mapping):
        yield ""
        for name, item in value.items():
            yield from _lines(str(name)[:100], item, depth + 1)
    elif isinstance(value, list | tuple):
        yield ""
        for item in value:
            yield from _lines(key, item, depth + 1)
    elif isinstance(value, bytes):
        yield from _lines(key, value[: 4 * MAX_CHARS].decode(errors="replace"), depth)
    elif isinstance(value, str):
        before, nested, after = _split_json(value[: 4 * MAX_CHARS])
        yield label + _plain(before)
        if nested is not None:
            yield from _lines("", nested, depth + 1)
            yield from _lines("", after, depth + 1)
    else:
        yield "" if isinstance(value, int) and value.bit_length() > 64 else f"{label}{value}"


def _split_json(text: str) -> tuple[str, Any, str]:
    if start := _JSON_START.search(text):
        try:
            nested, end = _JSON.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            return text, None, ""
        return text[: start.start()], nested, text[end:]
    return text, None, ""


def _plain(text: str) -> str:
    if _HTML.search(text):
        text = " ".join(_MARKUP.sub(" ", text).split())
    text = _ESCAPE.sub(_unescape, _ECHO_FIELD.sub("", text))
    text = _STACK_FRAME.sub("", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("\r", "").strip()
    # A long text has its cause at one end, and must leave room for the fields after it.
    keep = MAX_CHARS // 4
    return text if len(text) <= 2 * keep else f"{text[:keep]}\n{text[-keep:]}"


def _unescape(escape: re.Match[str]) -> str:
    if escape[1]:
        return chr(int(escape[1], 16))
    return "\n" if escape[2] == "n" else " " if escape[2] else ""
