"""The program's own functions as an agent's tools."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Hashable
from typing import Any, get_type_hints

from ._errors import ArgumentError
from ._schemas import codec_of
from ._types import Json


class Function:
    """A function that the model may call. It runs in this process, outside the sandbox.

    The model is told its name, its docstring and the types of its parameters, but for those that a `partial` binds.
    `read_only` says that it changes no file in the workspace, which spares the snapshots that an undo would need.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        read_only: bool = False,
    ) -> None:
        original = function.func if isinstance(function, functools.partial) else function
        self.name: str = name or getattr(original, "__name__", type(original).__name__)
        bound = function.keywords if isinstance(function, functools.partial) else {}
        parameters = [it for it in inspect.signature(function).parameters.values() if it.name not in bound]
        module = inspect.getmodule(inspect.unwrap(original))
        fields = [self._field(parameter, vars(module) if module else {}) for parameter in parameters]
        self._function = function
        self._arguments = codec_of(dataclasses.make_dataclass("Arguments", fields, kw_only=True))
        self.tool: Json = {
            "name": self.name,
            "description": description or inspect.getdoc(original) or "",
            "input_schema": self._arguments.schema,
            "effect": "reads" if read_only else "acts",
        }

    def _field(self, parameter: inspect.Parameter, names: Json) -> tuple[str, Any, Any]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ArgumentError(f"a model can pass only named arguments, and `{self.name}` takes `{parameter}`")
        annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
        try:
            holder = types.SimpleNamespace(__annotations__={"it": annotation})
            hint = get_type_hints(holder, names, include_extras=True)["it"]
        except NameError as error:
            raise ArgumentError(f"`{self.name}` takes `{parameter}`, but {error} in its module") from error
        default = parameter.default
        if default is parameter.empty:
            return parameter.name, hint, dataclasses.field()
        if isinstance(default, Hashable):
            return parameter.name, hint, dataclasses.field(default=default)
        return parameter.name, hint, dataclasses.field(default_factory=lambda: default)

    def call(self, arguments: Json) -> Any:
        return self._function(**vars(self._arguments.load(arguments)))
