"""Takes the measurements in turn, and prints the table."""

import gc
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
import transformers
import triton

from benchmarks.gpu import baselines, correctness, floor, serving, training
from benchmarks.gpu.workload import LLAVA_7B, TINY, Figures, Workload, random_route, write_model
from same_client.schemas import TaskConfig
from same_kernels.gpu.backend import GpuBackend
from same_kernels.interface import PAGE
from same_server.engine.capacity import Capacity
from same_server.engine.engine import Engine
from same_server.sharing import Sharing
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions

# A figure's name, its label, and its target on an H100.
_ROWS = [
    ("lone step", "Step at batch 1, ms", 5.6),
    ("full step", "Step at batch {batch}, {tasks} tasks (transformers: one), ms", 13.5),
    ("request", "One picture, {answer}-token answer, ms", 60),
    ("load", "The same under load, requests/s", 60),
    ("routing, lone", "Cost of routing at batch 1, %", 3),
    ("routing, one task", "Cost of routing at batch {batch}, one task, %", 3),
    ("routing, many tasks", "Cost of routing at batch {batch}, {tasks} tasks, %", 6),
    ("routing, loaded", "The same with {loaded_tasks} tasks loaded, %", 6),
    ("training", "Training, batch {training_batch} (transformers: one LoRA), samples/s", 33),
    ("p95 beside trainer", "p95 step while a task trains, times idle", 1.5),
    ("trainer keeps", "Speed that the trainer keeps meanwhile, %", 25),
]


def run(tiny: bool, engine_only: bool) -> None:
    if not tiny and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU. To try the benchmark without one: ARGS=--tiny")
    started = time.monotonic()
    device = torch.device("cpu" if tiny else "cuda")
    backend = GpuBackend(device, torch.float16 if tiny else torch.bfloat16)
    versions = (f"{each.__name__} {each.__version__}" for each in (torch, triton, transformers))
    card = "No GPU, so these times mean nothing" if tiny else torch.cuda.get_device_name()
    print(card, backend.dtype, *versions, sep=", ", flush=True)

    workload = TINY if tiny else LLAVA_7B
    with tempfile.TemporaryDirectory() as folder:
        write_model(workload, Path(folder))
        options = ModelOptions(model=folder, random_weights=True)
        base, weights = load_model(options, backend)
        route, sharing = random_route(base), Sharing(device, torch.get_num_threads())
        capacity = Capacity(2, 32, 2, 256) if tiny else Capacity.of(device)
        engine = Engine(base, weights, capacity, sharing.pace_engine)
        workload = _fitted(workload, capacity, engine.scheduler.pages.size)
        client = serving.Client(engine, workload, route)
        error = correctness.check(client, weights.module, route)
        print(f"Correct: off transformers by {error:.2%} of what the experts change.", flush=True)
        ours = _shown(serving.measure(client))
        if not engine_only:
            _release_memory()
            ours |= _shown(training.measure(client, options, weights, sharing))
        engine.close()

    del engine, client
    _release_memory()
    best, theirs = floor.measure(workload, base, weights.module), Figures()
    if not engine_only:
        _release_memory()
        theirs |= _shown(baselines.training(workload, base, weights.module))
        _release_memory()
        theirs |= baselines.serving(workload, base, weights.module, route)

    print("\n| | same-serve | transformers | Floor | H100 target |\n" + "| --- " * 5 + "|")
    for name, label, target in _ROWS:
        cells = [f"{own[name]:.1f}" if name in own else "" for own in (ours, theirs, best)]
        print("|", " | ".join([label.format(**vars(workload)), *cells, str(target)]), "|")
    print(f"\n{time.monotonic() - started:.0f} seconds in all.")


def _fitted(workload: Workload, capacity: Capacity, pages: int) -> Workload:
    """A smaller card gets the batches that it holds, and the table says which."""

    def most(batch: int, steps: int) -> int:
        return min(batch, capacity.sequences, pages // -(-(workload.prompt + steps) // PAGE))

    roomy = most(workload.batch, workload.timed_steps) == workload.batch
    return replace(
        workload,
        batch=most(workload.batch, workload.timed_steps),
        batch_beside_trainer=most(workload.batch_beside_trainer, workload.steps_beside_trainer),
        tasks=min(workload.tasks, capacity.routes),
        training_batch=workload.training_batch if roomy else TaskConfig().batch_size,
    )


def _shown(figures: Figures) -> Figures:
    """At once, so that a failure further on loses nothing."""
    print(*(f"{name}: {value:.1f}" for name, value in figures.items()), sep="; ", flush=True)
    return figures


def _release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()
