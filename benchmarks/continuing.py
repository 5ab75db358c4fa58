"""Continuing a task under its own name: with the other half of its classes, and with corrections.

The server gives new classes a further route. Beside it runs the other way to keep the old ones, for
tasks with pictures: one route, trained with old examples that are sampled from Gaussians.

Also scores a Gaussian classifier on the gate's frozen features, for each task that is named.
"""

import argparse
import random
import tempfile
from contextlib import closing
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor

from same_client import TaskConfig
from same_server.evaluation.workbench import Workbench
from same_train.chat import Conversation, Message, Picture
from same_train.checkpoints.store import Store
from same_train.datasets.store import Dataset
from same_train.gate.branches import Branches
from same_train.gate.features import Query, short_hash
from same_train.learning import Lesson, learn
from same_train.models.options import ModelOptions
from same_train.schedule import Schedule
from same_train.scores.benchmark import BenchmarkTask, read_benchmark
from same_train.survey import spread_over, survey

CORRECTIONS = 20
REPLAYED_AXES = 32


def gaussian_score(bench: Workbench, task: BenchmarkTask, rows: list[Conversation]) -> float:
    asked = [(Query.of(own.conversation), own.reference.text) for own in task.questions()]
    taught, tested = (survey(bench.passes, own, bench.notify) for own in (spread_over(rows), asked))
    model = Branches.empty(bench.base.shape.hidden).with_cells(taught, 0, "", new_only=False)
    right = [model.cells[model.cell(s.features), 0] == short_hash(s.answer) for s in tested]
    return 100 * sum(right) / len(right)


def sampled_rows(
    bench: Workbench, old: list[Conversation], wordings: list[Conversation], seed: int
) -> dict[Conversation, Tensor]:
    """As many as `old`, with their pictures' features, from summary statistics alone.

    Those are a mean for each answer, and one covariance: a few leading axes and a diagonal.
    """
    torch.manual_seed(seed)
    features = torch.stack([bench.passes.features(row[0].pictures[0]) for row in old])
    answers = [row[-1].text for row in old]
    means = {own: features[[a == own for a in answers]].mean(0) for own in answers}
    deviations = (features - torch.stack([means[own] for own in answers])).flatten(1)
    deviations /= (len(old) - len(means)) ** 0.5
    _, sizes, axes = torch.linalg.svd(deviations, full_matrices=False)
    leading, rest = (sizes[:, None] * axes).tensor_split([REPLAYED_AXES])
    sampled = {}
    for number, (answer, (asked, _)) in enumerate(zip(answers, cycle(wordings))):
        noise = torch.randn(len(leading)) @ leading + torch.randn(rest.shape[1]) * rest.norm(dim=0)
        request = Message("user", (Picture(f"sample {number}".encode()), asked.text))
        row = request, Message("assistant", (answer,))
        sampled[row] = means[answer] + noise.view_as(features[0])
    return sampled


def continue_task(
    bench: Workbench, task: BenchmarkTask, rows: list[Conversation], config: TaskConfig, root: Path
) -> None:
    def teach(store: Store, examples: list[Conversation], config: TaskConfig = config) -> None:
        lesson = Lesson(task.name, f"job.{len(store.history())}", examples, config)
        learn(bench.passes, store, lesson, bench.notify)

    classes = sorted({row[-1].text for row in rows})
    first = set(random.Random(config.seed).sample(classes, len(classes) // 2))
    whole, halves = Store(root / "whole"), Store(root / "halves")
    teach(whole, rows)
    old, new = ([row for row in rows if (row[-1].text in first) == own] for own in (True, False))
    teach(halves, old)
    teach(halves, new)
    with bench.examiner(halves) as examiner:
        in_halves = examiner.examine(task, "same").score
    if old[0][0].pictures:
        sampled, read = sampled_rows(bench, old, new, config.seed), bench.passes.features
        made_up = {row[0].pictures[0]: features for row, features in sampled.items()}
        with patch.object(
            bench.passes, "features", lambda p: made_up[p] if p in made_up else read(p)
        ):
            teach(replayed := Store(root / "replayed"), [*new, *sampled])
        with bench.examiner(replayed) as examiner:
            score = examiner.examine(task, f"same:{task.name}").score
        print(f"  with sampled replay, by name {score:.1f}", flush=True)
    with bench.examiner(whole) as examiner:
        before = examiner.examine(task, "same")
        print(f"  at once {before.score:.1f}, in halves {in_halves:.1f}", flush=True)

        # Its mistakes first. If they are too few, right answers are changed to other classes.
        given = [answer.text.strip() for answer in before.answers]
        right = [reference.text for reference in before.references]
        chosen = sorted(range(len(given)), key=lambda at: given[at] == right[at])[:CORRECTIONS]
        changed = [at for at in chosen if given[at] == right[at]]
        for at in changed:
            right[at] = classes[(classes.index(right[at]) + 1) % len(classes)]
        asked = [question.conversation for question in task.questions()]
        posted = [[*asked[at], Message("assistant", (right[at],))] for at in chosen]
        teach(whole, posted, TaskConfig(seed=config.seed))
        after = [answer.text.strip() for answer in examiner.examine(task, "same").answers]
    rest = [at for at in range(len(right)) if at not in chosen]
    was, now = (
        100 * sum(own[at] == right[at] for at in rest) / len(rest) for own in (given, after)
    )
    taken = sum(after[at] == right[at] for at in chosen)
    print(
        f"  {taken} of {len(chosen)} corrections took effect ({len(changed)} were relabellings); "
        f"the other {len(rest)} rows went from {was:.1f} to {now:.1f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("cache", type=Path, help="a folder for picture features")
    parser.add_argument("tasks", nargs="+", help="names of tasks with a closed set of answers")
    parser.add_argument("--gaussian-only", action="store_true")
    parser.add_argument("--picture-size", type=int)
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    config, model = (
        TaskConfig(epochs=options.epochs, seed=options.seed),
        ModelOptions(picture_size=options.picture_size),
    )
    with closing(Workbench(model, config.batch_size, features=options.cache)) as bench:
        for task in (t for t in read_benchmark(options.suite) if t.name in options.tasks):
            with tempfile.TemporaryDirectory() as folder:
                task.import_training(Path(folder, "rows"))
                with Dataset(Path(folder, "rows")) as dataset:
                    rows = list(dataset)
                training = Schedule.of(config, len(rows), bench.base.shape.hidden).training
                on_all = gaussian_score(bench, task, rows)
                on_fewer = gaussian_score(bench, task, [rows[index] for index in training])
                print(f"{task.name}: Gaussian {on_all:.1f}, less held-out rows {on_fewer:.1f}")
                if not options.gaussian_only:
                    continue_task(bench, task, rows, config, Path(folder))


if __name__ == "__main__":
    main()
