"""Many runs of one benchmark, grouped by preset and summed up over their seeds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from same_train.errors import InvalidInput
from same_train.scores.results import Run, mean_of_all

# The figures that sum a run up, under the headings that tables and plots give them.
HEADLINES: dict[str, Callable[[Run], float | None]] = {
    "Just after learning": lambda run: run.just_learned_average,
    "Final average": lambda run: run.final_average,
    "Forgetting": lambda run: run.average_forgetting,
    "Worst forgetting": lambda run: run.worst_forgetting,
}


class Spread(NamedTuple):
    mean: float
    least: float
    most: float


def spread(values: Sequence[float | None]) -> Spread | None:
    """None if any seed lacks the figure."""
    mean, known = mean_of_all(values), [value for value in values if value is not None]
    return None if mean is None else Spread(mean, min(known), max(known))


def by_preset(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """In the order in which the presets first appear."""
    if len({(tuple(run.tasks), tuple(run.metrics)) for run in runs}) != 1:
        raise InvalidInput("A comparison needs one or more runs, all of the same tasks.")
    groups: dict[str, list[Run]] = {}
    for run in runs:
        if any(other.seed == run.seed for other in groups.setdefault(run.preset, [])):
            raise InvalidInput(f"There are two runs of '{run.preset}' with seed {run.seed}.")
        groups[run.preset].append(run)
    return groups


def final_scores(seeds: Sequence[Run]) -> list[float | None]:
    """Each task's, as a mean over the seeds."""
    return [mean_of_all(scores) for scores in zip(*(run.matrix[-1] for run in seeds), strict=True)]
