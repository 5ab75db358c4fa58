"""The engine's operations on a GPU, or on a CPU under Triton's interpreter."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel

from same_kernels.gpu import attention, norm, rotary, self_check
from same_kernels.gpu.cuda import Recorder, pinned, record_graphs, side_by_side
from same_kernels.gpu.expand import expand_into, expand_swiglu
from same_kernels.gpu.plan import Plan, Tables
from same_kernels.gpu.replay import Forward, RecordedModule, RecordedSteps, run_eagerly
from same_kernels.gpu.shrink import shrink
from same_kernels.interface import PAGE, Batch, Experts, Shape, StepLimits

# So few that small batches both split their attention and do not.
_INTERPRETED_PROCESSORS = 4


class GpuBackend:
    """`recorder` stands in for CUDA graphs. With neither, steps are not padded or replayed."""

    def __init__(
        self, device: torch.device, dtype: torch.dtype, recorder: Recorder | None = None
    ) -> None:
        self.device, self.dtype, self._recorder = device, dtype, recorder
        self._side: torch.cuda.Stream | None = None
        self.processors = _INTERPRETED_PROCESSORS
        if device.type == "cuda":
            self._recorder = recorder or record_graphs
            self._side = torch.cuda.Stream(device, priority=-1)
            self.processors = torch.cuda.get_device_properties(device).multi_processor_count
            if dtype == torch.float32:  # a vision tower starts with a convolution
                torch.backends.cudnn.allow_tf32 = False

    def pack(self, *linears: nn.Linear) -> Tensor:
        """The weights of `linears` become views of the result, so that they exist once."""
        weights = [linear.weight.data.to(self.device, self.dtype) for linear in linears]
        matrix = torch.cat(weights) if len(weights) > 1 else weights[0]
        for linear, view in zip(linears, matrix.split([len(w) for w in weights]), strict=True):
            linear.weight.data = view
        return matrix

    def pack_experts(self, shrink: Tensor, expand: Tensor) -> tuple[Tensor, ...]:
        flat = (part.to("cpu", self.dtype).flatten() for part in (shrink, expand))
        return tuple(pinned(part, self.device) for part in flat)

    def accelerate(self, module: nn.Module) -> None:
        # Buffers keep their dtype: RoPE's frequencies need all of float32.
        for parameter in module.parameters():
            parameter.data = parameter.data.to(self.device, self.dtype)
        module.to(self.device)
        if isinstance(module, PreTrainedModel):
            # A model from another process returns no hidden states until transformers has seen
            # its classes constructed in this one.
            with torch.device("meta"):
                type(module)(copy.deepcopy(module.config))

    def new_cache(self, shape: Shape, pages: int) -> Tensor:
        size = shape.layers, 2, pages, shape.kv_heads, PAGE, shape.head_size
        return torch.empty(size, device=self.device, dtype=self.dtype)

    def check(self, shape: Shape, rank: int, sequences: int) -> None:
        self_check.check(self, shape, rank, sequences)

    def record_steps(
        self, forward: Forward, hidden: int, limits: StepLimits
    ) -> Callable[[Tensor, Batch], Tensor]:
        if self._recorder is None:
            return partial(self.run, forward)
        like = torch.empty(hidden, device=self.device, dtype=self.dtype)
        return RecordedSteps(forward, like, limits, self._recorder)

    def record_module(self, module: nn.Module, size: Sequence[int]) -> Callable[[Tensor], Tensor]:
        example = torch.zeros(size, device=self.device, dtype=self.dtype)
        return RecordedModule(module, example, self._recorder or list)

    def run(self, forward: Forward, embeddings: Tensor, batch: Batch) -> Tensor:
        return run_eagerly(forward, embeddings, Tables(batch))

    def project(self, x: Tensor, matrix: Tensor) -> Tensor:
        return functional.linear(x, matrix)

    def add_norm(self, x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Tensor:
        return norm.add_norm(x, residual, weight, eps)

    def attend(
        self, qkv: Tensor, rotations: Tensor, cache: Tensor, shape: Shape, plan: Plan
    ) -> Tensor:
        # Two launches, because a sequence may read pages that another writes in this step.
        queries = rotary.rotate_and_store(qkv, rotations, cache, shape, plan)
        return attention.attend(queries, cache, plan, self.processors)

    def feed_forward(
        self,
        x: Tensor,
        residual: Tensor,
        matrices: Sequence[Tensor],
        experts: Sequence[Experts],
        plan: Plan,
    ) -> Tensor:
        (gate_up, down), (first, second) = matrices, experts
        if not plan.kind.routed:
            return self.project(expand_swiglu(None, self.project(x, gate_up), first, plan), down)
        lows, frozen = side_by_side(
            self._side, lambda: shrink(x, first, 2, plan), lambda: self.project(x, gate_up)
        )
        wide = expand_swiglu(lows, frozen, first, plan)
        return side_by_side(
            self._side,
            lambda: expand_into(shrink(wide, second, 1, plan), residual, second, plan),
            lambda: self.project(wide, down),
        )[1]
