"""`same eval`, on a suite of two tasks that the tiny model can learn."""

import json
import subprocess

import pytest

from live import SAME, clean_environment, text_task
from same_client import TaskConfig
from same_server.evaluation.course import RUN_FILE, Course, Plan, score_as_served
from same_server.evaluation.lessons import next_lesson
from same_train.checkpoints.store import Store
from same_train.errors import Conflict
from same_train.methods import PRESETS
from same_train.scores.benchmark import read_benchmark
from same_train.scores.results import Run

TASKS = {"orders": ("Where is order {}?", "on its way"), "hello": ("{} says: hello!", "hi")}
QUICK = TaskConfig(steps=30, learning_rate=0.01)


@pytest.fixture
def suite(tmp_path):
    for name, (question, answer) in TASKS.items():
        (tmp_path / name).mkdir()
        text_task(tmp_path / name / "train.json", question, answer)
        text_task(tmp_path / name / "test.json", question, answer, rows=4)
    (tmp_path / "suite.json").write_text(
        json.dumps([{"name": n, "metric": "exact"} for n in TASKS])
    )
    return tmp_path


def test_the_default_forgets_nothing_and_the_command_shows_it(models, suite):
    options = "--model", models["llava"], "--steps", "30", "--learning-rate", "0.01"
    command = [SAME, "eval", suite, "--out", suite / "out", "--threads", "1", *options]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    run = Run.load(suite / "out/default-0" / RUN_FILE)
    assert (run.matrix, run.routed) == ([[100, None], [100, 100]], [1, 1])
    assert "100.0" in result.stdout and list((suite / "out/default-0").glob("*.png"))
    assert run.lessons[1].training_seconds > 0 < run.lessons[1].saved_activation_bytes


def test_moelora_forgets_and_its_drift_is_measured(bench, suite):
    plan = Plan(read_benchmark(suite), "moelora", QUICK, rerouting=True)
    run = Course(bench, plan, suite / "out").take()
    assert run.matrix == [[100, None], [0, 100]]
    first, second = run.drift
    assert first.divergence == 0 < second.divergence and second.rerouted_score is not None

    # As if it had been cut off while it scored its last task.
    cut_off = {"lessons": run.lessons[:1], "drift": [first], "matrix": [[100, None], [None] * 2]}
    run.model_copy(update=cut_off).save(suite / "out" / RUN_FILE)
    again = Course(bench, plan, suite / "out").take()
    assert (again.matrix, again.drift) == (run.matrix, run.drift)
    with pytest.raises(Conflict, match="other settings"):
        Course(bench, Plan(plan.tasks, "moelora", TaskConfig()), suite / "out")


@pytest.mark.parametrize(
    ("preset", "matrix"),
    [("joint", [[None, None], [100, 100]]), ("lora-per-task", [[100, None], [100, 100]])],
)
def test_other_baselines(bench, suite, preset, matrix):
    plan = Plan(read_benchmark(suite), preset, QUICK)
    assert Course(bench, plan, suite / "out").take().matrix == matrix


def test_a_data_directory_is_scored_as_it_is_served(bench, suite, taught):
    before = Store(taught).pointer()
    run = score_as_served(bench, read_benchmark(suite), Store(taught))
    assert run.matrix == [[100, None], [100, 0]] and Store(taught).pointer() == before


def test_replay_and_joint_training_take_the_same_steps_a_task():
    datasets = [[name] * 120 for name in "abc"]
    own, replay, joint = (
        next_lesson("c", datasets, TaskConfig(epochs=1), PRESETS[preset], 576)
        for preset in ("moelora", "replay", "joint")
    )
    assert [list(own.dataset).count(name) for name in "abc"] == [0, 0, 120]
    assert [list(replay.dataset).count(name) for name in "abc"] == [20, 20, 120]
    assert (len(joint.dataset), replay.config.steps, joint.config.steps) == (360, 27, 81)
