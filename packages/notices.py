"""Prints the licence notices of the crates that Tidecell and its built-in plugins are made from."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NOTICES = ("license", "licence", "copying", "copyright", "notice")

metadata = subprocess.check_output(["cargo", "metadata", "--locked", "--format-version=1"], cwd=ROOT)
crates_by_text: defaultdict[str, list[str]] = defaultdict(list)
for crate in json.loads(metadata)["packages"]:
    if crate["source"] is None:
        continue
    # The second level has those of the C libraries that a crate carries.
    folder = Path(crate["manifest_path"]).parent
    files = sorted([*folder.glob("*"), *folder.glob("*/*")])
    notices = [file for file in files if file.name.lower().startswith(NOTICES) and file.is_file()]
    texts = [file.read_text(encoding="utf-8", errors="replace").strip() for file in notices]
    for text in dict.fromkeys(texts or [f"Licensed under {crate['license']}."]):
        crates_by_text[text].append(f"{crate['name']} {crate['version']}")
for text, crates in crates_by_text.items():
    print("=" * 80, ", ".join(crates), "", text, "", sep="\n")
