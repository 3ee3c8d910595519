"""A task of the race: a graph of shell steps."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

LATENCY = 1.0  # seconds that the model takes for each response


@dataclass(frozen=True)
class Step:
    needs: list[str] = field(default_factory=list)
    seconds: float = 0
    lines: int = 20
    exit: int = 0


@dataclass(frozen=True)
class Task:
    name: str
    steps: dict[str, Step]

    def critical_path(self) -> float:
        """The seconds that a harness would take if it cost nothing and the model could answer at any time."""

        @cache
        def ends(name: str) -> float:
            step = self.steps[name]
            return max(map(ends, step.needs), default=0.0) + LATENCY + step.seconds

        return max(map(ends, self.steps)) + LATENCY

    def write(self, workspace: Path) -> None:
        """Each step becomes `steps/NAME.sh`, whose last line of output says that it is complete."""
        folder = workspace / "steps"
        folder.mkdir()
        for name, step in self.steps.items():
            lines = [
                f"src/{name}/unit_{n * 7919 % 997}.rs:{n}: checked {n * 104729 % 65521:x}" for n in range(step.lines)
            ]
            (folder / f"{name}.txt").write_text("\n".join([*lines, f"step {name} is complete\n"]))
            (folder / f"{name}.sh").write_text(f"sleep {step.seconds}; cat steps/{name}.txt; exit {step.exit}\n")


def load(file: Path) -> list[Task]:
    """The tasks of a file, the longest first."""
    graphs = json.loads(file.read_text())
    tasks = [Task(task, {name: Step(**step) for name, step in steps.items()}) for task, steps in graphs.items()]
    return sorted(tasks, key=Task.critical_path, reverse=True)
