"""Python's types as JSON Schema, and JSON as those types.

The package depends on nothing, so it knows the plain types itself. It leaves any other to pydantic, if that is there.
"""

import dataclasses
import datetime
import enum
import importlib
import json
import os
import types
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from ._errors import ArgumentError
from ._types import Json

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_UNIONS = (Union, types.UnionType)


class Codec(NamedTuple):
    schema: Json
    load: Callable[[Any], Any]
    """Takes JSON that fits the schema. A type's own checks may still raise."""


class _NotPlainError(Exception):
    pass


def codec_of(hint: Any) -> Codec:
    try:
        return Codec(_schema(hint), lambda value: _load(hint, value))
    except (_NotPlainError, NameError, TypeError, RecursionError) as error:
        reason = str(error)
    try:
        adapter = importlib.import_module("pydantic").TypeAdapter(hint)
        return Codec(adapter.json_schema(), lambda value: adapter.validate_json(json.dumps(value)))
    except ImportError:
        raise ArgumentError(f"{hint!r} has no JSON Schema without pydantic ({reason}). Install that") from None
    except Exception as error:
        raise ArgumentError(f"{hint!r} has no JSON Schema: {error}") from error


def _schema(hint: Any) -> Json:
    origin = get_origin(hint) or hint
    inner = get_args(hint)
    if hint is Any:
        return {}
    if origin is Annotated and all(isinstance(note, str) for note in inner[1:]):
        return {**_schema(inner[0]), "description": " ".join(inner[1:])}
    if origin in _SCALARS:
        return {"type": _SCALARS[origin]}
    if origin is Literal and all(type(option) in _SCALARS for option in inner):
        return {"enum": list(inner)}
    if origin in _UNIONS:
        return {"anyOf": [_schema(option) for option in inner]}
    if origin is list:
        return {"type": "array", "items": _schema(inner[0] if inner else Any)}
    if origin is dict and inner[:1] in ((), (str,)):
        return {"type": "object", "additionalProperties": _schema(inner[1] if inner else Any)}
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return {"enum": [member.value for member in hint]}
    hints, required = _fields(hint)
    properties = {name: _schema(field) for name, field in hints.items()}
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _fields(hint: Any) -> tuple[Json, list[str]]:
    """Those of a dataclass or a TypedDict, and which of them are required."""
    if hasattr(hint, "__required_keys__"):
        hints = get_type_hints(hint, include_extras=True)
        required = set(hint.__required_keys__)
        # That set is wrong under `from __future__ import annotations`.
        for name, field in hints.items():
            wrapper = getattr(get_origin(field), "_name", None)
            if wrapper in ("Required", "NotRequired"):
                hints[name] = get_args(field)[0]
                required = required | {name} if wrapper == "Required" else required - {name}
        return hints, sorted(required)
    if not dataclasses.is_dataclass(hint):
        raise _NotPlainError(f"{hint!r} is no plain type")
    fields = [field for field in dataclasses.fields(hint) if field.init]
    if any(type(field.default).__module__.startswith("pydantic") for field in fields):
        raise _NotPlainError(f"{hint!r} has a field of pydantic's")
    hints = get_type_hints(hint, include_extras=True)
    needed = [field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING]
    return {field.name: hints[field.name] for field in fields}, needed


def _load(hint: Any, value: Any) -> Any:
    """It raises TypeError or ValueError for JSON that fits another option of a union."""
    origin = get_origin(hint) or hint
    inner = get_args(hint)
    if hint is Any:
        return value
    if origin is Annotated:
        return _load(inner[0], value)
    if origin in _UNIONS:
        return _load_first(inner, value)
    if (origin is float and type(value) is int) or (origin is int and type(value) is float and value.is_integer()):
        return origin(value)
    if origin in _SCALARS:
        return _expect(value, origin)
    if origin is Literal:
        return inner[inner.index(value)]
    if origin is list:
        return [_load(inner[0] if inner else Any, item) for item in _expect(value, list)]
    if origin is dict:
        return {key: _load(inner[1] if inner else Any, item) for key, item in _expect(value, dict).items()}
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return hint(value)
    hints, required = _fields(hint)
    if not set(required) <= _expect(value, dict).keys() <= hints.keys():
        raise TypeError(f"{value!r} has other keys than {hint!r}")
    return hint(**{key: _load(hints[key], item) for key, item in value.items()})


def _load_first(options: tuple[Any, ...], value: Any) -> Any:
    if type(value) in options:
        return value
    for option in options[:-1]:
        try:
            return _load(option, value)
        except (TypeError, ValueError):
            continue
    return _load(options[-1], value)


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r} is no {kind.__name__}")
    return value


def plain(value: Any) -> Any:
    """One step towards JSON, for a value that the encoder does not know."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return list(value)
    raise TypeError(f"{type(value).__name__} is not JSON")
