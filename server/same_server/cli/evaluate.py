"""`same eval`. It imports the model late, so that `--help` is quick."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

import typer

from same_client import TaskConfig
from same_server.cli import output
from same_server.cli.naming import AsJson
from same_server.settings import ModelSettings
from same_train.errors import InvalidInput
from same_train.methods import PRESETS

Benchmark = Annotated[
    Path,
    typer.Argument(
        exists=True, file_okay=False, help="CoIN, UCIT, TriGap, or a folder with a suite.json."
    ),
]
Preset = Annotated[str, typer.Option(help=f"How to learn: {', '.join(PRESETS)}.")]
Out = Annotated[Path, typer.Option(help="For each run's checkpoints, JSON and plots.")]
Pictures = Annotated[
    Path | None, typer.Option(exists=True, help="Where the pictures are, if apart from the rows.")
]
Matrix = Annotated[
    Literal["full", "ends"],
    typer.Option(help="ends scores a task only just after it is learned, and after the last."),
]
Rerouting = Annotated[
    bool, typer.Option("--rerouting", help="With a shared bank, also retrain task 1's routers.")
]
FeatureCache = Annotated[
    Path | None, typer.Option(help="Keeps picture features. Default: under --out, on a CPU.")
]
Served = Annotated[
    Path | None,
    typer.Option(exists=True, help="Learn nothing, and score what this data directory serves."),
]


def evaluate(
    benchmark: Benchmark,
    config: TaskConfig,
    settings: ModelSettings,
    preset: Preset = "default",
    out: Out = Path("same-eval"),
    pictures: Pictures = None,
    matrix: Matrix = "full",
    rerouting: Rerouting = False,
    feature_cache: FeatureCache = None,
    data_dir: Served = None,
    as_json: AsJson = False,
) -> None:
    """Learn a benchmark's tasks in order, and measure what is learned and what is forgotten."""
    if preset not in PRESETS:
        raise InvalidInput(f"There is no preset {preset!r}. Choose one of {', '.join(PRESETS)}.")
    from same_client.schemas import Progress
    from same_server.evaluation.course import RUN_FILE, Course, Plan, score_as_served
    from same_server.evaluation.workbench import Workbench
    from same_train.checkpoints.store import Store
    from same_train.models.loading import device_of
    from same_train.scores.benchmark import read_benchmark
    from same_train.scores.plots import plot_comparison, plot_run
    from same_train.scores.results import Run
    from same_train.scores.tables import comparison_table, run_table

    options = settings.model_copy(update={"rank": settings.rank * PRESETS[preset].rank_factor})
    folder = out / ("served" if data_dir else f"{preset}-{config.seed}")
    features = feature_cache or (out / "features" if device_of(options) == "cpu" else None)
    with output.progress_bar() as show:
        show(Progress(stage="checking the benchmark"))
        for task in (tasks := read_benchmark(benchmark, pictures)):
            task.check()
        show(Progress(stage="loading the model"))
        folder.mkdir(parents=True, exist_ok=True)
        with closing(
            Workbench(options, config.batch_size, options.threads, features, show)
        ) as bench:
            if data_dir:
                (run := score_as_served(bench, tasks, Store(data_dir))).save(folder / RUN_FILE)
            else:
                run = Course(bench, Plan(tasks, preset, config, matrix, rerouting), folder).take()

    plot_run(run, folder)
    every = map(Run.load, sorted(out.glob(f"*/{RUN_FILE}")))
    alike = [other for other in every if other.final_average is not None and other.is_like(run)]
    (out / "comparison.md").write_text(comparison := comparison_table(alike) + "\n")
    plot_comparison(alike, out)
    if as_json:
        print(run.model_dump_json(indent=2))
    else:
        tables = [run_table(run), *[comparison] * (len(alike) > 1)]
        output.out.print("\n\n".join([*tables, f"The JSON and the plots are in {folder}."]))
