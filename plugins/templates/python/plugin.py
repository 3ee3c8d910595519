# Import at the top of the file: only modules loaded during the build are packed.
from collections import Counter
from pathlib import Path
from typing import Annotated

from tidecell import Plugin, progress

plugin = Plugin(
    name="plugin-name",
    version="0.1.0",
    description="Counts the words in a file.",
    needs=["read:."],
)


@plugin.tool(effect="reads")
def words(
    path: Annotated[str, "A text file, relative to the workspace."],
    top: Annotated[int, "How many words to list.", {"minimum": 0}] = 5,
) -> str:
    """Lists the most frequent words in a file, with their counts."""
    progress(f"Reading {path}", 0.0)
    text = Path(path).read_text(encoding="utf-8", errors="replace")

    progress("Counting words", 0.5)
    counts = Counter(text.lower().split())
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    return "\n".join(f"{count} {word}" for word, count in ranked[:top])


# componentize-py looks for this name.
Tools = plugin.export()
