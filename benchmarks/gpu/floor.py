"""The best that this card could do, from the bytes to read and the products to take."""

from typing import Any

import torch

from benchmarks.gpu.workload import Figures, Workload, median_seconds
from same_train.models.loading import BaseModel

_TIMES = 10


def measure(workload: Workload, base: BaseModel, module: Any) -> Figures:
    shape, itemsize = base.shape, base.backend.dtype.itemsize
    bytes_a_second, operations_a_second = _limits(base)
    layers = _parameters(module.get_decoder().layers)
    vision = _parameters(base.family.picture_encoder(module))
    picture = 2 * vision * base.renderer.picture_tokens / operations_a_second
    prompt = 2 * layers * workload.prompt / operations_a_second

    def step(batch: int) -> float:
        context = workload.prompt + workload.timed_steps // 2
        cache = batch * context * shape.layers * 2 * shape.kv_heads * shape.head_size
        return (layers + _parameters(module.lm_head) + cache) * itemsize / bytes_a_second

    def request(batch: int) -> float:
        return picture + prompt + (workload.answer - 1) * step(batch) / batch

    return {
        "lone step": 1e3 * step(1),
        "full step": 1e3 * step(workload.batch),
        "request": 1e3 * request(1),
        "load": 1 / request(workload.batch),
        # Frozen weights need no gradient, so going back costs what going forward does.
        "training": 1 / (picture + 2 * prompt),
    }


def _parameters(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _limits(base: BaseModel) -> tuple[float, float]:
    """Of a copy, and of a square product, both far larger than any cache."""
    side = 2 * base.shape.hidden
    source = torch.randn(8, side, side, device=base.backend.device, dtype=base.backend.dtype)
    target = torch.empty_like(source)
    copies = median_seconds(lambda: [target.copy_(source) for _ in range(_TIMES)], 5)
    products = median_seconds(lambda: [source[0] @ source[1] for _ in range(_TIMES)], 5)
    return _TIMES * 2 * source.nbytes / copies, _TIMES * 2 * side**3 / products
