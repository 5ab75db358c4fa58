"""What transformers and peft give for the same work, on the same weights."""

from functools import partial
from typing import Any

import peft
import torch
from torch import Tensor

from benchmarks.gpu.workload import Figures, Workload, median_seconds, random_prompt
from same_kernels.gpu.replay import twin
from same_train.experts import AttachedRoute
from same_train.memory import needs_checkpointing
from same_train.models.loading import BaseModel
from same_train.route_weights import GROUPS, RouteWeights

_EXTRA_STEPS = 16


def serving(workload: Workload, base: BaseModel, module: Any, route: RouteWeights) -> Figures:
    """One task with its experts stacked, and a static cache, for which `generate` compiles."""
    model: Any = twin(module)
    AttachedRoute(model.get_decoder()).load(route)
    base.backend.accelerate(model.requires_grad_(False))

    def step_and_request(batch: int) -> tuple[float, float]:
        generate = partial(
            model.generate,
            **_inputs(workload, base, batch),
            do_sample=False,
            pad_token_id=0,
            cache_implementation="static",
        )
        # The longer goes first, so that its cache and its compiled step serve the shorter too.
        longer, request = (
            median_seconds(partial(generate, min_new_tokens=n, max_new_tokens=n), workload.repeats)
            for n in (workload.answer + _EXTRA_STEPS, workload.answer)
        )
        return (longer - request) / _EXTRA_STEPS, request

    (lone, request), (full, requests) = map(step_and_request, (1, workload.batch))
    torch.compiler.reset()
    return {
        "lone step": 1e3 * lone,
        "full step": 1e3 * full,
        "request": 1e3 * request,
        "load": workload.batch / requests,
    }


def training(workload: Workload, base: BaseModel, module: Any) -> Figures:
    """One plain LoRA on the same projections."""
    names = "|".join(name for names in GROUPS.values() for name in names)
    config = peft.LoraConfig(r=base.foundation.rank, target_modules=rf".*\.mlp\.({names})")
    model = peft.inject_adapter_in_model(config, twin(module)).train()
    # Uncompiled layers and logits at every position take about half as much memory again.
    tokens = 3 * workload.training_batch * workload.prompt // 2
    on_gpu = base.backend.device.type == "cuda"
    if on_gpu and needs_checkpointing(base.shape, tokens, torch.cuda.mem_get_info()[0]):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    inputs = _inputs(workload, base, workload.training_batch)
    labels = inputs["input_ids"].clone()
    labels[:, : -workload.answer] = -100
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, fused=True)

    def step() -> None:
        model(**inputs, labels=labels, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return {"training": workload.training_batch / median_seconds(step, workload.training_steps)}


def _inputs(workload: Workload, base: BaseModel, batch: int) -> dict[str, Tensor]:
    device, side = base.backend.device, base.pixels.preparation.size
    tokens = torch.tensor([random_prompt(workload, base) for _ in range(batch)], device=device)
    pixels = torch.randn(batch, 3, side, side, device=device, dtype=base.backend.dtype)
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "pixel_values": pixels}
