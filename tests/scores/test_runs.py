import json

import pytest
from PIL import Image
from pydantic import ValidationError

from same_client.schemas import Score, TaskReport
from same_train.errors import InvalidInput
from same_train.scores import plots
from same_train.scores.metrics import Reference
from same_train.scores.results import Drift, LessonResult, Run, case_only_share
from same_train.scores.tables import comparison_table, run_table

FULL = [[80, None, 99], [90, 60, None], [50, 70, 30]]
SPARSE = [[80, None, None], [None, 60, None], [20, 40, 30]]
JOINT = [[None] * 3, [None] * 3, [70, 60, 50]]


def run(matrix, preset="paper", seed=0, **more):
    tasks = ["fruit", "bank", "signs"]
    return Run(preset=preset, seed=seed, tasks=tasks, metrics=["exact"] * 3, matrix=matrix, **more)


def measured(seed=0, rerouted=70):
    score = Score(loss=1, exact_match=0.5)
    report = TaskReport(
        **dict.fromkeys(("trained_on", "held_out", "steps", "seconds", "older_experts"), 1),
        **{"before": score, "after": score, "fresh_experts": 2, "bank_experts": 3},
    )
    lessons = [
        LessonResult(task="fruit", status="succeeded", training_seconds=2, report=report),
        LessonResult(task="bank", status="rejected", error="Its loss\ndid not fall."),
        LessonResult(task="signs", status="succeeded", training_seconds=3, report=report),
    ]
    alike = {"entropy": 0.5, "score": 50, "rerouted_score": rerouted, "case_only": 0.25}
    drift = [Drift(routing=[1 / n] * n, divergence=n + seed, **alike) for n in (2, 3, 4)]
    return run(FULL, seed=seed, lessons=lessons, drift=drift, routed=[1, 0.5, None])


@pytest.mark.parametrize(
    ("matrix", "final", "just_learned", "forgetting", "average", "worst"),
    [
        (FULL, 50, 170 / 3, [40, -10, None], 15, 40),
        (SPARSE, 30, 170 / 3, [60, 20, None], 40, 60),
        (JOINT, 60, None, [None] * 3, None, None),
        ([*SPARSE[:2], [20, None, 30]], None, 170 / 3, [60, None, None], None, 60),
    ],
)
def test_a_runs_figures(matrix, final, just_learned, forgetting, average, worst):
    result = run(matrix)
    assert (result.final_average, result.forgetting) == (final, forgetting)
    assert (result.average_forgetting, result.worst_forgetting) == (average, worst)
    assert result.just_learned_average == pytest.approx(just_learned)


def test_a_run_is_saved_with_its_figures(tmp_path):
    measured().save(tmp_path / "run.json")
    assert Run.load(tmp_path / "run.json") == measured()
    assert json.loads((tmp_path / "run.json").read_text())["average_forgetting"] == 15


def test_a_matrix_is_square():
    with pytest.raises(ValidationError, match="a row and a column for each task"):
        run(FULL[:2])


def test_case_only_share_counts_wrong_answers_alone():
    pairs = {
        "Dress": Reference("Dress"),
        "dress ": Reference("Dress"),
        "Coat": Reference("Dress"),
        "b": Reference("B", metric="letter"),
        "YES": Reference("yes", metric="caseless"),
        "[0, 0, 9, 9]": Reference("[0, 0, 8, 9]", metric="iou"),
        "a dog": Reference("A cat", metric="caption"),
    }
    assert case_only_share(list(pairs), list(pairs.values())) == pytest.approx(2 / 3)
    assert case_only_share(["Dress"], [Reference("Dress")]) is None


def test_a_runs_table():
    assert run_table(measured()).splitlines() == [
        "paper, seed 0: just after learning 56.7, final average 50.0, forgetting 15.0, "
        "worst forgetting 40.0",
        "",
        "| After learning  |     1 |     2 |    3 |",
        "| --------------- | ----: | ----: | ---: |",
        "| 1. fruit        |  80.0 |       | 99.0 |",
        "| 2. bank         |  90.0 |  60.0 |      |",
        "| 3. signs        |  50.0 |  70.0 | 30.0 |",
        "| Forgetting      |  40.0 | -10.0 |      |",
        "| Routed to it, % | 100.0 |  50.0 |      |",
        "",
        "- paper, seed 0, bank: rejected. Its loss did not fall.",
    ]


def test_a_comparisons_table():
    text = comparison_table([run(FULL), run(JOINT, "joint"), run(SPARSE, seed=1)])
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    ranges = ["40.0 (30.0 to 50.0)", "27.5 (15.0 to 40.0)", "50.0 (40.0 to 60.0)"]
    assert rows[2:4] == [["paper", "2", "56.7", *ranges], ["joint", "1", "", "60.0", "", ""]]
    assert rows[-5] == ["Final score", "paper", "joint"]
    assert rows[-2] == ["bank", "55.0", "60.0"]


def test_a_comparison_gives_the_cost_of_the_tasks_after_the_first():
    def lesson(seconds, mebibytes, experts):
        sizes = {"saved_activation_bytes": mebibytes * 2**20, "optimizer_bytes": 2**20}
        cost = {"steps": 10, "training_seconds": seconds, "active_experts": experts}
        return LessonResult(task="a", status="succeeded", **sizes, **cost)

    lessons = [lesson(99, 99, 8), lesson(10, 2, 3), lesson(20, 4, 4)]
    last = comparison_table([run(FULL).model_copy(update={"lessons": lessons})]).splitlines()[-1]
    assert [cell.strip() for cell in last.split("|")[1:-1]] == ["paper", "1.50", "4", "3.5"]


@pytest.mark.parametrize(
    "runs",
    [[], [run(FULL)] * 2, [run(FULL), run(FULL, seed=1).model_copy(update={"tasks": [*"abc"]})]],
)
def test_runs_that_cannot_be_compared(runs):
    with pytest.raises(InvalidInput):
        comparison_table(runs)


def test_only_plots_with_data_are_written(tmp_path):
    written = plots.plot_run(measured(), tmp_path)
    names = "matrix scores router_drift rerouting format_drift bank cost"
    assert " ".join(path.stem for path in written) == names
    for path in written:
        with Image.open(path) as picture:
            assert len(picture.getcolors()) > 20
        assert path.stat().st_size < 50_000
    plots.plot_run(run(JOINT), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["matrix.png"]


def test_a_comparison_plots_means_over_seeds(monkeypatch, tmp_path):
    figures = {}
    monkeypatch.setattr(plots, "save", lambda drawn, _: figures.update(drawn))
    plots.plot_comparison([measured(), measured(1, rerouted=None), run(JOINT, "joint")], tmp_path)
    bars = [[bar.get_width() for bar in axes.patches] for axes in figures["presets"].axes]
    assert bars == [[pytest.approx(170 / 3)], [50, 60], [15]]
    curves = [list(axes.lines[-1].get_ydata()) for axes in figures["drift"].axes]
    assert curves == [[2.5, 3.5, 4.5], [0.5] * 3, [50] * 3, [70] * 3]
