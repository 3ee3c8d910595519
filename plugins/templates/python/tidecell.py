"""Turns plain functions into Tidecell tools.

`wit_world` and `componentize_py_types` are generated from wit/tool.wit by the build.
"""

import inspect
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import events, types

Function = TypeVar("Function", bound=Callable[..., object])

_JSON_TYPES: dict[object, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    NoneType: "null",
}


def output(text: str) -> None:
    """Streams text while the call runs."""
    events.output(_valid(text))


def progress(message: str, fraction: float | None = None) -> None:
    """Replaces the call's status line. `fraction` runs from 0 to 1."""
    events.progress(_valid(message), None if fraction is None else float(fraction))


class Plugin:
    """A set of tools, and the grants that they need."""

    def __init__(self, *, name: str, version: str, description: str, needs: Sequence[str] = ()) -> None:
        self._manifest = types.Manifest(name, version, description, tools=[], needs=list(needs), extra=None)
        self._functions: dict[str, Callable[..., object]] = {}

    def tool(self, *, effect: Literal["reads", "edits", "acts"] = "acts") -> Callable[[Function], Function]:
        """Adds a function as a tool, described by its docstring and type hints.

        In `Annotated`, a string describes the argument and a dict adds JSON Schema
        keywords. A returned string is text, `None` is no content, and any other value
        is JSON. An exception fails the call, and the model reads its message.
        """

        def add(function: Function) -> Function:
            self._functions[function.__name__] = function
            self._manifest.tools.append(
                types.Tool(
                    name=function.__name__,
                    description=inspect.getdoc(function) or "",
                    input_schema=json.dumps(_input_schema(function)),
                    effect=types.Effect[effect.upper()],
                    extra=None,
                )
            )
            return function

        return add

    def export(self) -> type[exports.Tools]:
        """Makes the class that implements the contract's `tools` interface."""
        manifest, functions = self._manifest, self._functions

        class Tools(exports.Tools):
            def describe(self) -> types.Manifest:
                return manifest

            def call(self, name: str, arguments: str) -> list[types.Content]:
                if name not in functions:
                    raise Err(f"unknown tool: {name}")
                try:
                    _enter_workspace()
                    values = json.loads(arguments, parse_float=_number)
                    return _content(functions[name](**values))
                # Anything but `Err` would trap, and the message would be lost.
                except BaseException as error:
                    raise Err(_valid(f"{type(error).__name__}: {error}")) from error

        return Tools


def _input_schema(function: Callable[..., object]) -> dict[str, Any]:
    signature = inspect.signature(function, eval_str=True)
    properties, required = {}, []
    for name, parameter in signature.parameters.items():
        if parameter.annotation is parameter.empty:
            raise TypeError(f"{function.__name__}: `{name}` needs a type hint")
        properties[name] = _schema(parameter.annotation)
        if parameter.default is parameter.empty:
            required.append(name)
        elif parameter.default is not None:
            properties[name]["default"] = parameter.default
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _schema(hint: Any) -> dict[str, Any]:
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        schema = _schema(args[0])
        for note in args[1:]:
            schema |= {"description": note} if isinstance(note, str) else note
        return schema
    if origin is Literal:
        return {"enum": list(args)}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(arg) for arg in args]}
    if origin is list:
        return {"type": "array", "items": _schema(args[0])}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(args[1])}
    if hint is Any:
        return {}
    if hint in _JSON_TYPES:
        return {"type": _JSON_TYPES[hint]}
    raise TypeError(f"{hint!r} has no JSON form, so it cannot be a tool's argument")


def _enter_workspace() -> None:
    # A guest starts in `/`. Without a folder grant there is no workspace to enter.
    workspace = Path(os.environ.get("PWD", "/"))
    if workspace.is_dir():
        os.chdir(workspace)


def _number(text: str) -> int | float:
    # JSON Schema accepts 5.0 as an integer; slices and `range` do not.
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _content(value: object) -> list[types.Content]:
    if value is None:
        return []
    if isinstance(value, str):
        return [types.Content_Text(_valid(value))]
    document = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return [types.Content_Json(_valid(document))]


def _valid(text: str) -> str:
    # A lone surrogate would trap on its way to the host.
    return text.encode(errors="replace").decode()
