"""What the Python and TypeScript libraries add to a call."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from options import Options
from report import Figure, at_most, duration, time_against
from rig import Rig, echoes
from scratch import Command, median_run

ROOT = Path(__file__).resolve().parents[2]
CLIENTS = Path(__file__).with_name("clients")


def install_for_node(rig: Rig) -> Path:
    """Gives the client, beside the library as npm installs it."""
    folder = rig.root / "node"
    subprocess.run([ROOT / "packages/build.sh", folder], check=True)
    subprocess.run(["npm", "install", "--silent", "--offline", "--prefix", folder, *folder.glob("*.tgz")], check=True)
    (folder / "client.mjs").write_text((CLIENTS / "client.mjs").read_text())
    return folder / "client.mjs"


def measure(options: Options) -> Iterator[Figure]:
    """Warm echo calls from a small program. One at a time, the median is against that of the same program when it
    writes lines to `call --batch - --json` itself, in alternating rounds. All at once, the time is against a whole
    `call --batch --json` of the same calls from a file, where no client takes a share of the cores. Sleeping
    calls that end in less than twice their sleep have all run at once."""
    count, sleepers = options.size(10_000), options.size(1_000)
    with Rig(options) as rig:
        rig.install()
        rig.env |= {"PYTHONPATH": str(ROOT / "packages/python"), "PYTHONDONTWRITEBYTECODE": "1"}
        batch = median_run(5, lambda: rig.batch(echoes(count))).seconds / count
        clients: dict[str, Command] = {
            "Python": [sys.executable, CLIENTS / "client.py", "blocking"],
            "Python's asyncio": [sys.executable, CLIENTS / "client.py", "async"],
            "Node": ["node", install_for_node(rig)],
        }
        for name, client in clients.items():
            seconds = json.loads(rig.run([*client, rig.binary, str(count), str(sleepers)]).stdout)
            label = f"A call from {name}"
            yield time_against(f"{label}, one at a time", seconds["library"], seconds["batch"], at_most(2))
            yield time_against(f"{label}, {count:,} at once", seconds["together"], batch, at_most(2))
            yield Figure(
                f"{sleepers:,} calls from {name} that each sleep 3 s", duration(seconds["sleeping"]), "6 s", ""
            )
