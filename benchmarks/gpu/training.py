"""The trainer's rows: the real loop, in a process of its own on the server's weights."""

import io
import statistics
import time
import uuid
from functools import partial
from multiprocessing.connection import Connection

import torch.multiprocessing
from PIL import Image

from benchmarks.gpu.serving import Client
from benchmarks.gpu.workload import (
    PICTURE_START,
    Figures,
    Workload,
    random_prompt,
    random_route,
)
from same_client.schemas import TaskConfig
from same_kernels.gpu.backend import GpuBackend
from same_kernels.interface import ROUTE_WIDTH
from same_server.sharing import Sharing
from same_train.chat import Picture
from same_train.frozen import FrozenModel
from same_train.loop import train
from same_train.methods import DEFAULT
from same_train.models.loading import Weights, load_model
from same_train.models.options import ModelOptions
from same_train.passes import Passes
from same_train.render import Prompt
from same_train.rules.history import History
from same_train.rules.steering import Steering
from same_train.schedule import Schedule
from same_train.sink import Sink

_UNTIMED_STEPS = 3  # the layers compile in these
_SAMPLED = 32  # examples for SAME's statistics


def measure(client: Client, options: ModelOptions, weights: Weights, sharing: Sharing) -> Figures:
    workload, backend = client.workload, client.engine.base.backend
    serve = partial(
        client.step_times,
        workload.batch_beside_trainer,
        workload.tasks,
        workload.steps_beside_trainer,
    )
    idle = serve()

    context = torch.multiprocessing.get_context("spawn")
    steps, sender = context.Pipe(duplex=False)
    arguments = workload, options, backend.device, backend.dtype, weights, sharing, sender
    trainer = context.Process(target=_train, args=arguments, daemon=True)
    trainer.start()
    sender.close()
    try:
        alone = [steps.recv() for _ in range(_UNTIMED_STEPS + workload.training_steps)]
        started, busy, beside = time.monotonic(), list[float](), list[float]()
        while len(beside) <= workload.training_steps:
            busy += serve()
            while steps.poll():
                beside += [ended] if (ended := steps.recv()) > started else []
    except EOFError:
        raise SystemExit("The trainer failed.") from None
    finally:
        trainer.kill()
        trainer.join()

    def rate(ends: list[float]) -> float:
        return workload.training_batch * (len(ends) - 1) / (ends[-1] - ends[0])

    def p95(times: list[float]) -> float:
        return statistics.quantiles(times, n=20, method="inclusive")[-1]

    speed = rate(alone[_UNTIMED_STEPS - 1 :])
    return {
        "training": speed,
        "p95 beside trainer": p95(busy) / p95(idle),
        "trainer keeps": 100 * rate(beside) / speed,
    }


def _train(
    workload: Workload,
    options: ModelOptions,
    device: torch.device,
    dtype: torch.dtype,
    weights: Weights,
    sharing: Sharing,
    steps: Connection,
) -> None:
    """Sends the time at which each step ends, until it is killed."""
    base, weights = load_model(options, GpuBackend(device, dtype), weights)
    passes = Passes(FrozenModel(base, weights, sharing.pace_trainer), workload.training_batch)
    file = io.BytesIO()
    Image.effect_noise((base.pixels.preparation.size,) * 2, 50).convert("RGB").save(file, "JPEG")

    def example(index: int) -> Prompt:
        # Every picture is new, so that it is encoded in every step, as the baseline's are.
        picture = Picture(file.getvalue() + uuid.uuid4().bytes)
        answers = list(range(workload.prompt - workload.answer, workload.prompt))
        return Prompt(random_prompt(workload, base), {PICTURE_START: picture}, answers)

    # With an earlier task in the history, both rules have work to do.
    route, inputs = random_route(base), passes.expert_inputs([*map(example, range(_SAMPLED))])
    passes.route.load(route)
    numbers = [range(ROUTE_WIDTH)] * base.shape.layers
    history = History.empty(base.shape, device).after(
        inputs, passes.route.dump(), numbers, DEFAULT.form
    )
    (steering := Steering(DEFAULT, history)).observe(inputs)
    config = TaskConfig(epochs=1000, batch_size=workload.training_batch, learning_rate=1e-5)
    sink = Sink(passes, example(0), route, new=True)
    schedule = Schedule.of(config, 1000, base.shape.hidden)
    for _ in train(passes, schedule, example, steering.apply, sink):
        steps.send(time.monotonic())
