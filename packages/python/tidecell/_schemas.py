"""Python's types as JSON Schema, and JSON as those types. It knows pydantic's models, without needing pydantic."""

import dataclasses
import enum
import os
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from ._errors import ArgumentError
from ._types import Json

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_LISTS = (list, Sequence)
_MAPS = (dict, Mapping)
_UNIONS = (Union, types.UnionType)


def schema_of(hint: Any) -> Json:
    return _with_definitions(lambda definitions: _schema(hint, definitions))


def schema_of_fields(hints: Mapping[str, Any], required: list[str]) -> Json:
    return _with_definitions(lambda definitions: _object(hints, required, definitions))


def _with_definitions(make: Callable[[Json], Json]) -> Json:
    definitions: Json = {}
    try:
        schema = make(definitions)
    except RecursionError:
        raise ArgumentError("a type holds itself. Use a pydantic model for it, or give a JSON Schema") from None
    return {**schema, "$defs": definitions} if definitions else schema


def _object(hints: Mapping[str, Any], required: list[str], definitions: Json) -> Json:
    properties = {name: _schema(hint, definitions) for name, hint in hints.items()}
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _schema(hint: Any, definitions: Json) -> Json:
    origin = get_origin(hint) or hint
    inner = get_args(hint)
    if hint is Any:
        return {}
    if origin is Annotated:
        annotated = _schema(inner[0], definitions)
        return {**annotated, "description": inner[1]} if isinstance(inner[1], str) else annotated
    if origin in _SCALARS:
        return {"type": _SCALARS[origin]}
    if origin is Literal:
        return {"enum": list(inner)}
    if origin in _UNIONS:
        return {"anyOf": [_schema(option, definitions) for option in inner]}
    if origin in _LISTS:
        return {"type": "array", "items": _schema(inner[0] if inner else Any, definitions)}
    if origin in _MAPS and inner[:1] in ((), (str,)):
        return {"type": "object", "additionalProperties": _schema(inner[1] if inner else Any, definitions)}
    if _is_enum(hint):
        return {"enum": [member.value for member in hint]}
    if hasattr(hint, "model_json_schema"):
        schema: Json = hint.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema
    if dataclasses.is_dataclass(hint):
        hints = get_type_hints(hint, include_extras=True)
        fields = [field for field in dataclasses.fields(hint) if field.init]
        required = [it.name for it in fields if it.default is it.default_factory is dataclasses.MISSING]
        return _object({field.name: hints[field.name] for field in fields}, required, definitions)
    if hasattr(hint, "__required_keys__"):  # a TypedDict
        return _object(get_type_hints(hint), sorted(hint.__required_keys__), definitions)
    raise ArgumentError(f"{hint!r} has no JSON Schema here. Use plain types, a dataclass or a pydantic model")


def load(hint: Any, value: Any) -> Any:
    """Makes a `hint` of JSON that fits its schema. It raises TypeError or ValueError for another option's JSON."""
    origin = get_origin(hint) or hint
    inner = get_args(hint)
    if origin is Annotated:
        return load(inner[0], value)
    if origin in _UNIONS:
        return _load_first(inner, value)
    if origin in _SCALARS:
        is_number = origin in (int, float) and type(value) in (int, float) and origin(value) == value
        return _expect(origin(value) if is_number else value, origin)
    if origin is Literal and value not in inner:
        raise ValueError(f"{value!r} is not among {inner}")
    if origin in _LISTS:
        return [load(inner[0] if inner else Any, item) for item in _expect(value, list)]
    if origin in _MAPS:
        return {key: load(inner[1] if inner else Any, item) for key, item in _expect(value, dict).items()}
    if _is_enum(hint):
        return hint(value)
    if hasattr(hint, "model_validate"):
        return hint.model_validate(value)
    if dataclasses.is_dataclass(hint) or hasattr(hint, "__required_keys__"):
        hints = get_type_hints(hint)
        if unknown := _expect(value, dict).keys() - hints.keys():
            raise TypeError(f"{hint!r} has no {unknown}")
        return origin(**{key: load(hints[key], item) for key, item in value.items()})
    return value


def _load_first(options: tuple[Any, ...], value: Any) -> Any:
    for option in options[:-1]:
        try:
            return load(option, value)
        except (TypeError, ValueError):
            continue
    return load(options[-1], value)


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"{value!r} is no {kind.__name__}")
    return value


def _is_enum(hint: Any) -> bool:
    return isinstance(hint, enum.EnumMeta)


def plain(value: Any) -> Any:
    """One step towards JSON, for a value that the encoder does not know."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} is not JSON")
