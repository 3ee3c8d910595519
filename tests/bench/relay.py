"""Put a capable model, or a person, behind a real harness, and bill what the harness sends.

    relay.py host GAME tidecell|pi|codex --workspace FOLDER --task TEXT &
    relay.py next GAME                 prints what the open request adds to those before
    relay.py next GAME REPLY           answers it first; REPLY is a file, or - for standard input

A reply is {"text": "...", "calls": [{"tool": "read", "arguments": {"path": "a"}}]}, with either key optional.
GAME is a new folder, which gets each request and reply, and at the end `score.json`. TIDECELL names the binary.
A token is four bytes, and a repeated prefix is billed at a tenth. `waits` counts the replies that only waited.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harnesses import PROMPT, Codex, Harness, Pi, Tidecell
from heat import bill
from model import Call, Json, Model, Reply, Request
from scratch import Scratch

HARNESSES: dict[str, Callable[[], Harness]] = {
    "tidecell": lambda: Tidecell(Path(os.environ["TIDECELL"]).resolve()),
    "pi": Pi,
    "codex": Codex,
}


def _save(path: Path, text: str) -> None:
    """The other process must never read half of it."""
    partial = path.with_name(".partial")
    partial.write_text(text)
    partial.replace(path)


def _first_to_exist(*paths: Path) -> Path:
    while not (found := [path for path in paths if path.exists()]):
        time.sleep(0.05)
    return found[0]


def _readable(part: str) -> str:
    """One part of a request. The player's own words and calls give nothing."""
    match json.loads(part):
        case str(system):
            return f"--- system\n{system}\n"
        case list(tools):
            return "--- tools\n" + "".join(f"{json.dumps(tool)}\n" for tool in tools)
        case {"call_id": call, "output": content}:
            title = f"result of {call}"
        case {"role": role, "content": content} if role != "assistant":
            title = role
        case _:
            return ""
    text = content if isinstance(content, str) else "\n".join(piece.get("text", "[image]") for piece in content)
    return f"--- {title}\n{text}\n"


def _score(requests: list[Request], replies: list[Reply]) -> Json:
    return {
        "requests": len(requests),
        "waits": sum(all(call.tool == "wait" for call in reply.calls) for reply in replies[:-1]),
        "tokens": sum(request.tokens for request in requests),
        "billed": bill(requests),
    }


def host(game: Path, harness: Harness, workspace: Path, task: str) -> None:
    shown: set[str] = set()
    replies: list[Reply] = []

    def relay(request: Request) -> Reply:
        turn = len(replies) + 1
        new = [part for part in request.parts() if part not in shown]
        shown.update(new)
        _save(game / f"{turn}.request", "".join(map(_readable, new)))
        given = json.loads(_first_to_exist(game / f"{turn}.reply").read_text())
        calls = enumerate(given.get("calls", []))
        replies.append(Reply(given.get("text", ""), [Call(f"call_{turn}_{n}", **call) for n, call in calls]))
        return replies[-1]

    game.mkdir(parents=True)
    with Scratch() as scratch, Model(relay) as model:
        command = [task if word == PROMPT else word for word in harness.prepare(scratch, model.url)]
        ran = subprocess.run(command, cwd=workspace, env=scratch.env, stdin=subprocess.DEVNULL, check=False)
    _save(game / "score.json", json.dumps({"status": ran.returncode, **_score(model.requests, replies)}))


def show_next(game: Path, reply: str | None) -> None:
    turn = len(list(game.glob("*.reply"))) + 1
    if reply is not None:
        given = json.loads(sys.stdin.read() if reply == "-" else Path(reply).read_text())
        if any(call.keys() != {"tool", "arguments"} for call in given.get("calls", [])):
            sys.exit("Give each call a `tool` and its `arguments`, and nothing else.")
        _save(game / f"{turn}.reply", json.dumps(given))
        turn += 1
    found = _first_to_exist(game / f"{turn}.request", game / "score.json")
    print(f"=== {found.name}\n{found.read_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    verbs = parser.add_subparsers(dest="verb", required=True)
    hosting = verbs.add_parser("host")
    hosting.add_argument("game", type=Path)
    hosting.add_argument("harness", choices=HARNESSES)
    hosting.add_argument("--workspace", type=Path, required=True)
    hosting.add_argument("--task", required=True)
    playing = verbs.add_parser("next")
    playing.add_argument("game", type=Path)
    playing.add_argument("reply", nargs="?")
    args = parser.parse_args()
    if args.verb == "host":
        host(args.game, HARNESSES[args.harness](), args.workspace, args.task)
    else:
        show_next(args.game, args.reply)


if __name__ == "__main__":
    main()
