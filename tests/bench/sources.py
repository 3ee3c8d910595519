"""A made-up source tree."""

import random
from pathlib import Path

WORDS = "buffer cache client config entry error event file index item key limit name path queue reader state value"
LINES = [
    "pub fn {0}_{1}({2}: &str) -> Result<()> {{",
    "    let {0} = self.{1}.get(&{2}).cloned();",
    "    if {0}.is_empty() {{ return Err({1}_{2}()); }}",
    "    // The {0} of each {1} is kept until its {2} changes.",
    "    for {0} in {1}.iter().filter(|it| it.{2}) {{",
    "}}",
    "",
]


def write_sources(workspace: Path, count: int, mean_lines: int = 300) -> int:
    """Writes files that look like code. Gives their size."""
    rng, size = random.Random(0), 0
    pool = [rng.choice(LINES).format(*rng.choices(WORDS.split(), k=3)) for _ in range(10_000)]
    for n in range(count):
        lines = rng.choices(pool, k=20 + int(rng.expovariate(1 / (mean_lines - 20))))
        file = workspace / f"crate_{n // 100}/src/module_{n // 10 % 10}/unit_{n}.rs"
        file.parent.mkdir(parents=True, exist_ok=True)
        size += file.write_text("\n".join(lines) + "\n")
    (workspace / ".gitignore").write_text("/target\n*.log\n")
    return size
