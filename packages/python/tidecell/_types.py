"""Tools, results and questions."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

T = TypeVar("T")
Json = dict[str, Any]
Status = Literal["ok", "error", "denied", "timeout", "cancelled", "interrupted"]


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: Json
    effect: Literal["reads", "edits", "acts"]
    plugin: str


@dataclass(frozen=True)
class Plugin:
    name: str
    sha256: str
    grants: list[str]
    tools: list[str]


@dataclass(frozen=True)
class Denial:
    """Something that the sandbox refused. `grant` would allow it, unless that is None."""

    plugin: str
    grant: str | None
    reason: str


@dataclass(frozen=True)
class ToolResult:
    status: Status
    text: str
    content: list[Json]
    """MCP content blocks, among them any images."""
    structured: Any
    """The JSON value that the tool returned, if it did."""
    denials: list[Denial]
    omitted_bytes: int
    """How much of the middle of a very long output is missing from `text`."""


@dataclass(frozen=True)
class Question:
    """What a run waits for: a `grant`, leave to run a `command` outside the sandbox, or a reply to the model."""

    kind: Literal["grant", "outside", "ask"]
    text: str
    plugin: str
    grant: str | None
    command: str | None
    options: list[str]


@dataclass(frozen=True)
class RunResult(Generic[T]):
    session: str
    status: Status
    reason: str
    text: str
    output: T
    """The answer as the type that was asked for."""
    usage: dict[str, int]
    """Tokens, for the whole session."""
    cost: float | None
    """In US dollars, for the whole session."""
