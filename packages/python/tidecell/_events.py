"""The events of calls and runs, which the manual describes. A test of `event["type"]` tells a type checker the keys."""

from typing import Any, Literal, TypedDict

from ._types import Json, Status


class _Nesting(TypedDict, total=False):
    parent: str
    ancestry: list[str]


class _Access(TypedDict, total=False):
    method: str
    origin: str
    path: str
    secrets: list[str]


class _Outcome(TypedDict, total=False):
    structured: Any
    denials: list[Json]
    omitted_bytes: int
    background: bool
    mistake: str


class _Spending(TypedDict):
    usage: dict[str, int]
    cost: float | None


class _Event(_Nesting):
    seq: int
    time: int


class _OfCall(_Event):
    call: str


class CallStarted(_OfCall):
    type: Literal["call.started"]
    tool: str
    arguments: Json
    subject: str


class CallText(_OfCall):
    type: Literal["call.output", "call.log"]
    text: str


class CallProgress(_OfCall):
    type: Literal["call.progress"]
    message: str
    fraction: float | None


class CallEdited(_OfCall):
    type: Literal["call.edited"]
    path: str
    kind: str
    added: int
    removed: int


class CallAccessed(_OfCall, _Access):
    type: Literal["call.accessed"]
    kind: str


class CallRefused(_OfCall):
    type: Literal["call.denied", "call.asking"]
    plugin: str
    grant: str | None
    reason: str


class CallAnswered(_OfCall):
    type: Literal["call.answered"]
    allowed: bool


class CallEnded(_OfCall, _Outcome):
    type: Literal["call.finished", "call.exited"]
    status: Status
    content: list[Json]


class SubagentStarted(_OfCall):
    type: Literal["subagent.started"]
    name: str
    session: str
    model: str
    depth: int


class SubagentSpent(_OfCall, _Spending):
    type: Literal["subagent.spent"]


class SessionStarted(_Event):
    type: Literal["session.started"]
    session: str
    version: str
    model: str


class InputAccepted(_Event):
    type: Literal["input.accepted"]
    id: str
    text: str | None


class TurnStarted(_Event):
    type: Literal["turn.started"]
    turn: int
    delivered: list[str]


class Delta(_Event):
    type: Literal["text.delta", "reasoning.delta"]
    turn: int
    text: str


class TurnAborted(_Event):
    type: Literal["turn.aborted"]
    turn: int
    reason: str
    fatal: bool


class TurnFinished(_Event, _Spending):
    type: Literal["turn.finished"]
    turn: int
    text: str


class ContextShrunk(_Event):
    type: Literal["context.cleared", "context.compacted"]
    tokens_before: int
    tokens_after: int


class Marker(_Event):
    type: Literal["context.compacting", "context.summary_rejected", "session.idle"]


class FilesChanged(_Event):
    type: Literal["files.changed"]
    files: list[Json]
    more: int
    repository: bool


class SessionFinished(_Event, _Spending):
    type: Literal["session.finished"]
    status: Status
    reason: str
    answer: str | None


class Problem(_Event):
    type: Literal["warning", "error"]
    message: str


Event = (
    CallStarted
    | CallText
    | CallProgress
    | CallEdited
    | CallAccessed
    | CallRefused
    | CallAnswered
    | CallEnded
    | SubagentStarted
    | SubagentSpent
    | SessionStarted
    | InputAccepted
    | TurnStarted
    | Delta
    | TurnAborted
    | TurnFinished
    | ContextShrunk
    | Marker
    | FilesChanged
    | SessionFinished
    | Problem
)
