"""What every benchmark is given, and how it fails."""

from dataclasses import dataclass
from pathlib import Path


class BenchError(Exception):
    """The work was not done as asked, so its time would mean nothing."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise BenchError(otherwise)


@dataclass(frozen=True)
class Options:
    binary: Path
    quick: bool
    tasks: list[Path]
    chart: Path | None

    def size(self, full: int) -> int:
        """A count of calls, files or repeats: a tenth of it in a quick run."""
        return max(full // 10, 1) if self.quick else full
