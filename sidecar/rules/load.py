"""Lays rules files over the built-in ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from sidecar.model.base import InputError
from sidecar.rules.schema import Rules

_HERE = Path(__file__).parent
BUILTIN = _HERE / "builtin" if (_HERE / "builtin").is_dir() else _HERE.parent.parent / "rules"


def load_rules(
    paths: Sequence[Path] = (), *, under: Mapping[str, Any] | None = None, over: Mapping[str, Any] | None = None
) -> Rules:
    """In order: the built-in rules, `under` (a gateway's chains), the files, `over` (rules given in code)."""
    merged: Any = {}
    for layer in [*_read(BUILTIN), under or {}, *(layer for path in paths for layer in _read(path)), over or {}]:
        merged = _merge(merged, layer)
    for agent in merged["agents"]["list"]:
        if "detectors" in agent:
            agent["detectors"] = _merge(merged["detectors"], agent["detectors"])
    try:
        return msgspec.convert(merged, Rules)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error


def _read(path: Path) -> list[Any]:
    files = sorted(path.glob("*.yaml")) if path.is_dir() else [path]
    return [yaml.load(file.read_bytes(), yaml.CSafeLoader) or {} for file in files]


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over
