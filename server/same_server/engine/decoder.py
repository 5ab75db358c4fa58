"""The Llama decoder over a flat batch, written once for every back end."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from same_kernels.interface import Backend, Batch, Experts, Rehearsing, Shape, StepLimits
from same_server.engine.bank import Bank
from same_train.gate.features import probe_depth


@dataclass(frozen=True)
class _Layer:
    attention_norm: Tensor
    qkv: Any
    out: Any
    feed_forward_norm: Tensor
    feed_forward: tuple[Any, Any]
    experts: list[Experts]


class Decoder:
    """Keeps no reference to `model`, transformers' own, beyond the tensors that it runs on."""

    def __init__(self, model: Any, backend: Backend[Any, Any], shape: Shape, bank: Bank) -> None:
        def vector(norm: Any) -> Tensor:
            return norm.weight.data.to(backend.dtype, copy=True)

        def layer(block: Any, experts: list[Experts]) -> _Layer:
            attention, mlp = block.self_attn, block.mlp
            return _Layer(
                vector(block.input_layernorm),
                backend.pack(attention.q_proj, attention.k_proj, attention.v_proj),
                backend.pack(attention.o_proj),
                vector(block.post_attention_layernorm),
                (backend.pack(mlp.gate_proj, mlp.up_proj), backend.pack(mlp.down_proj)),
                experts,
            )

        text = model.get_decoder()
        self._backend, self._shape = backend, shape
        self._layers = [layer(*pair) for pair in zip(text.layers, bank.layers, strict=True)]
        self._embeddings = text.embed_tokens.weight.data
        if backend.device.type == "cpu":  # a copy, so that the model's file can be unmapped
            self._embeddings = self._embeddings.clone()
        self._norm, self._head = vector(text.norm), backend.pack(model.lm_head)
        positions = torch.arange(shape.context, device=backend.device)[None]
        cos, sin = text.rotary_emb(positions.float(), positions)
        self._rotations = torch.cat([part[0].chunk(2, -1)[0] for part in (cos, sin)], -1)
        self._run_step: Callable[[Tensor, Batch], Tensor] = partial(backend.run, self._forward)
        self._run_probe: Callable[[Tensor, Batch], Tensor] = partial(backend.run, self._probe)

    def allocate_cache(self, pages: int, probe_pages: int) -> None:
        self._caches = self._backend.new_cache(self._shape, pages + 1).unbind()
        # A probe is never continued, so its layers can take turns in one layer's worth of pages.
        single = Shape(**vars(self._shape) | {"layers": 1})
        self._probe_cache = self._backend.new_cache(single, probe_pages + 1)[0]

    def record(self, backend: Rehearsing, steps: StepLimits, probes: StepLimits) -> None:
        """Call it once the cache is in place."""
        self._run_step = backend.record_steps(self._forward, self._shape.hidden, steps)
        self._run_probe = backend.record_steps(self._probe, self._shape.hidden, probes)

    def embed(self, tokens: Tensor) -> Tensor:
        return self._embeddings.index_select(0, tokens).to(self._backend.dtype)

    def hidden_states(self, embeddings: Tensor, batch: Batch) -> Tensor:
        return self._run_step(embeddings, batch)

    def probe_states(self, embeddings: Tensor, batch: Batch) -> Tensor:
        """The states part of the way up the base model, which the task gate reads."""
        return self._run_probe(embeddings, batch)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._backend.project(hidden, self._head)

    def _forward(self, x: Tensor, plan: Any) -> Tensor:
        x, residual = self._run(x, plan, zip(self._layers, self._caches, strict=True))
        return self._backend.add_norm(x, residual, self._norm, self._shape.norm_eps)

    def _probe(self, x: Tensor, plan: Any) -> Tensor:
        layers = self._layers[: probe_depth(self._shape)]
        x, residual = self._run(x, plan, zip(layers, repeat(self._probe_cache)))
        return x + residual

    def _run(self, x: Tensor, plan: Any, layers: Any) -> tuple[Tensor, Tensor]:
        ops, shape, residual = self._backend, self._shape, torch.zeros_like(x)
        for layer, cache in layers:
            x = ops.add_norm(x, residual, layer.attention_norm, shape.norm_eps)
            x = ops.attend(ops.project(x, layer.qkv), self._rotations, cache, shape, plan)
            x = ops.project(x, layer.out)
            x = ops.add_norm(x, residual, layer.feed_forward_norm, shape.norm_eps)
            x = ops.feed_forward(x, residual, layer.feed_forward, layer.experts, plan)
        return x, residual
