"""All that the library raises."""

from typing import Any

from ._types import Json, RunResult, ToolResult


class TidecellError(Exception):
    """The base of the others. By itself, it is a failure such as that of a download."""

    def __reduce__(self) -> tuple[Any, ...]:
        # By default, unpickling would pass `args` to `__init__`, and a process pool would hang on the failure.
        return _restore, (type(self), self.args), self.__dict__


def _restore(kind: type[TidecellError], args: tuple[Any, ...]) -> TidecellError:
    return kind.__new__(kind, *args)


class ArgumentError(TidecellError, ValueError):
    """An option, a tool's name or its arguments are wrong, and nothing has run."""


class ProcessError(TidecellError):
    """Tidecell's process could not start, has died or has been closed."""


class ConsentError(TidecellError):
    """A plugin asks for more than it was given, and is not installed."""

    def __init__(self, message: str, needs: list[str]) -> None:
        super().__init__(message)
        self.needs = needs


class ToolError(TidecellError):
    """A call has failed, run out of time or been cancelled. `result.status` says which."""

    def __init__(self, result: ToolResult) -> None:
        super().__init__(result.text or result.status)
        self.result = result


class DeniedError(ToolError):
    """A call has failed because the sandbox refused it something. `grant` would allow that."""

    def __init__(self, result: ToolResult) -> None:
        super().__init__(result)
        denial = next((it for it in result.denials if it.grant), None)
        self.grant = denial.grant if denial else None
        self.plugin = denial.plugin if denial else None


class RunError(TidecellError):
    """A run has ended without its answer. `reason` is one such as `max_turns` or `cancelled`."""

    def __init__(self, message: str, result: RunResult[Any]) -> None:
        super().__init__(message)
        self.result = result
        self.reason = result.reason


def error_of(line: Json) -> TidecellError:
    if line["kind"] == "consent":
        return ConsentError(line["message"], line["needs"])
    return {"usage": ArgumentError, "process": ProcessError}.get(line["kind"], TidecellError)(line["message"])
