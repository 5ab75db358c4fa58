"""The time and memory that a lesson's training steps take."""

import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from same_client.schemas import Progress
from same_train.passes import Passes
from same_train.render import Prompt
from same_train.scores.results import LessonResult


class CostMeter:
    """Stands in for a lesson's `notify`, and writes into `result`.

    On a CPU it counts processor time over all threads, which other programs disturb least.
    """

    def __init__(
        self,
        passes: Passes,
        batch: Sequence[Prompt],
        result: LessonResult,
        notify: Callable[[Progress], None],
    ) -> None:
        self._passes, self._batch, self._result, self._notify = passes, batch, result, notify
        on_cpu = passes.model.base.backend.device.type == "cpu"
        self._clock, self._first = time.process_time if on_cpu else time.perf_counter, 0.0

    def __call__(self, progress: Progress) -> None:
        result = self._result
        if progress.loss is not None:
            if progress.done == 1:
                self._measure_memory()
                self._first = self._clock()
            else:  # the first step is taken to be like the others
                each = (self._clock() - self._first) / (progress.done - 1)
                result.training_seconds = each * progress.done
            result.steps = progress.done
        self._notify(progress.model_copy(update={"stage": f"{result.task}: {progress.stage}"}))

    def _measure_memory(self) -> None:
        route, result, saved = self._passes.route, self._result, dict[int, int]()

        def count(tensor: Tensor) -> Tensor:
            if tensor.grad_fn:
                saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            self._passes.loss(self._batch)
        result.saved_activation_bytes = sum(saved.values())
        # The weights, their gradients and Adam's two moments.
        result.optimizer_bytes = 4 * sum(parameter.nbytes for parameter in route.parameters())
        result.active_experts = sum(own["down"][0].experts for own in route.layers) / len(
            route.layers
        )
