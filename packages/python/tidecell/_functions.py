"""The program's own functions as an agent's tools."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

from ._errors import ArgumentError
from ._schemas import load, schema_of_fields
from ._types import Json


class Function:
    """A function that the model may call. It runs in this process, outside the sandbox.

    The model is told its name, its docstring and the types of its parameters. `read_only` says that it changes no file
    in the workspace, which spares the snapshots that an undo would need.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
    ) -> None:
        self.name: str = name or getattr(function, "__name__", "")
        self._function = function
        hints = get_type_hints(function, include_extras=True) if inspect.isroutine(function) else {}
        self._hints: Json = {}
        required = []
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise ArgumentError(f"a model can pass only named arguments, and `{self.name}` takes `{parameter}`")
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            self._hints[parameter.name] = hints.get(parameter.name, annotation)
            if parameter.default is parameter.empty:
                required.append(parameter.name)
        self.tool: Json = {
            "name": self.name,
            "description": description or inspect.getdoc(function) or "",
            "input_schema": schema_of_fields(self._hints, required),
            "effect": "reads" if read_only else "acts",
        }

    def call(self, arguments: Json) -> Any:
        return self._function(**{key: load(self._hints[key], value) for key, value in arguments.items()})
