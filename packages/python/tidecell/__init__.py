"""Sandboxed tools and a coding agent.

with tidecell.Toolbox() as tools:
    print(tools.call("read", {"path": "README.md"}).text)
"""

from ._agent import Agent, AsyncAgent, AsyncRun, Run
from ._errors import ArgumentError, ConsentError, DeniedError, ProcessError, RunError, TidecellError, ToolError
from ._events import Event
from ._functions import Function
from ._requests import AsyncRequest, Request
from ._toolbox import AsyncToolbox, Toolbox
from ._types import Denial, Plugin, Question, RunResult, Tool, ToolResult

__all__ = [
    "Agent",
    "ArgumentError",
    "AsyncAgent",
    "AsyncRequest",
    "AsyncRun",
    "AsyncToolbox",
    "ConsentError",
    "Denial",
    "DeniedError",
    "Event",
    "Function",
    "Plugin",
    "ProcessError",
    "Question",
    "Request",
    "Run",
    "RunError",
    "RunResult",
    "TidecellError",
    "Tool",
    "ToolError",
    "ToolResult",
    "Toolbox",
]
