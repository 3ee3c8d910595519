"""Harbor's own validator accepts what `tidecell session export --format atif` writes."""

import json
import shutil
from pathlib import Path

import pytest
from harbor.utils.trajectory_validator import TrajectoryValidator

from driver import OVERFLOW, PICTURE, SLOW, SLOW_OUTPUT, Tidecell
from model import Call, Json, Reply

MODEL = "openai/gpt-6.2-sol"


def errors(path: Path) -> list[str]:
    validator = TrajectoryValidator()  # type: ignore[no-untyped-call]
    validator.validate(path)
    return validator.get_errors()


def results(trajectory: Json) -> dict[str, Json]:
    observations = [step["observation"] for step in trajectory["steps"] if "observation" in step]
    return {result["source_call_id"]: result for each in observations for result in each["results"]}


@pytest.fixture
def session(tidecell: Tidecell) -> str:
    """A session with an image, a late result, a resume and a compaction."""
    with tidecell.run(MODEL, "Work.") as run:
        run.answer(Reply("Starting.", [SLOW, PICTURE]))
        run.wait_for_request()
        tidecell.open_gate()
        run.answer(Reply("Waiting."))
        run.finish()
    with tidecell.run(MODEL, "--resume", run.session, "Go on.") as run:
        run.answer(OVERFLOW)
        run.answer(Reply("A summary."))
        run.answer(Reply(calls=[Call("echo", "probe_echo", {"text": "again"})]))
        run.finish("Done again.")
    return run.session


def test_an_export_is_valid_wherever_it_is_moved(tidecell: Tidecell, session: str, tmp_path: Path) -> None:
    (tmp_path / "first").mkdir()
    tidecell("session", "export", session, "--format", "atif", "--output", tmp_path / "first/trajectory.json")
    path = (tmp_path / "first").rename(tmp_path / "second") / "trajectory.json"
    assert errors(path) == []

    [part] = results(json.loads(path.read_bytes()))["picture"]["content"]
    image = path.parent / part["source"]["path"]
    assert image.read_bytes().startswith(b"\x89PNG")
    shutil.rmtree(image.parent)
    assert len(errors(path)) == 1


def test_an_export_tells_the_whole_story(tidecell: Tidecell, session: str, tmp_path: Path) -> None:
    path = tmp_path / "trajectory.json"
    path.write_text(tidecell("session", "export", session, "--format", "atif"))
    assert errors(path) == []
    trajectory = json.loads(path.read_bytes())

    steps = trajectory["steps"][1:]
    assert [(step["source"], step["message"]) for step in steps] == [
        ("user", "Work."),
        ("agent", "Starting."),
        ("agent", "Waiting."),
        ("agent", "Done."),
        ("user", "Go on."),
        ("system", "A summary."),
        ("agent", ""),
        ("agent", "Done again."),
    ]
    _, _, waiting, done, _, compaction, _, last = steps
    assert compaction["extra"]["context_management"]["type"] == "compaction"

    seen = results(trajectory)
    assert SLOW_OUTPUT in seen["slow"]["content"]
    assert {call: result["extra"]["available_before_turn"] for call, result in seen.items()} == {
        "picture": waiting["extra"]["turn"],
        "slow": done["extra"]["turn"],
        "echo": last["extra"]["turn"],
    }
    for key in ("sequence", "timestamp"):
        assert seen["picture"]["extra"][key] < seen["slow"]["extra"][key] < seen["echo"]["extra"][key]

    metrics = [step["metrics"] for step in steps if "metrics" in step] + [compaction["extra"]["metrics"]]
    totals = trajectory["final_metrics"]
    assert totals["total_completion_tokens"] == 10 * len(metrics)
    for key in ("prompt_tokens", "cost_usd"):
        assert totals[f"total_{key}"] == pytest.approx(sum(each[key] for each in metrics))
        assert totals[f"total_{key}"] > 0


def test_an_export_of_a_killed_run_is_valid(tidecell: Tidecell, tmp_path: Path) -> None:
    with tidecell.run(MODEL, "Work.") as run:
        run.answer(Reply(calls=[SLOW, PICTURE]))
        run.wait_for_request()
        run.process.kill()
    path = tmp_path / "trajectory.json"
    tidecell("session", "export", run.session, "--format", "atif", "--output", path)

    assert errors(path) == []
    seen = results(json.loads(path.read_bytes()))
    assert {call: result["extra"]["available_before_turn"] for call, result in seen.items()} == {"picture": None}
