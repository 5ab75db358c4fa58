"""The frozen model as the trainer runs it: transformers' own forward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import GradientCheckpointingLayer

from same_kernels.interface import ROUTE_WIDTH
from same_train.gate.features import pool_text, probe_depth, probe_tokens
from same_train.models.loading import BaseModel, Weights
from same_train.models.pixels import Pixels

_TEXT_BATCH = 16


class FrozenModel:
    """`pace` is called after every layer that runs, so that the caller can make way for others."""

    def __init__(
        self, base: BaseModel, weights: Weights, pace: Callable[[], None] = lambda: None
    ) -> None:
        base.backend.accelerate(weights.module)
        self.base = base
        self.text, self.head = weights.module.get_decoder(), weights.module.lm_head
        self._picture_encoder = base.family.picture_encoder(weights.module)

        def paced(module: Any, inputs: Any, output: Any) -> None:
            pace()
            if isinstance(output, Tensor) and output.requires_grad:
                output.register_hook(lambda gradient: pace())

        for module in weights.module.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.register_forward_hook(paced)

    @torch.no_grad()
    def encode_picture(self, pixels: Pixels) -> Tensor:
        backend = self.base.backend
        batch = torch.from_numpy(pixels)[None].to(backend.device, backend.dtype)
        return self._picture_encoder(batch)[0]

    @contextmanager
    def training(self, compiled: bool) -> Iterator[None]:
        """Afterwards the layers are plain again, so that hooks inside them work."""
        layers = self.text.layers if compiled else []
        for layer in layers:
            layer.forward = torch.compile(layer.forward, dynamic=True)
        try:
            # One graph serves all layers with the same number of experts, bar the first layer.
            with torch._dynamo.config.patch(recompile_limit=4 * ROUTE_WIDTH):
                yield
        finally:
            self.text.eval()
            for layer in layers:
                del layer.forward

    def checkpoint_gradients(self) -> None:
        """Until `training` ends, layers are run again for the backward pass, to save memory."""
        self.text.gradient_checkpointing_enable({"use_reentrant": False})
        # transformers makes the embeddings need gradients, but pictures are written into them.
        self.text.disable_input_require_grads()
        self.text.train()

    def embed(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """Padding is on the right, where the causal mask already hides it."""
        tokens = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
        return self.text.embed_tokens(tokens.to(self.base.backend.device))

    def head_rows(self, tokens: Tensor) -> Tensor:
        """[tokens, hidden] on the host, with the final norm's weight folded in."""
        # A packed head does not show its weights, but they are its gradients.
        backend, scale = self.base.backend, self.text.norm.weight
        probe = torch.zeros(len(tokens), len(scale), device=backend.device, dtype=backend.dtype)
        logits = self.head(probe.requires_grad_()).gather(1, tokens.to(backend.device)[:, None])
        return (torch.autograd.grad(logits.sum(), probe)[0].float() * scale.float()).cpu()

    @torch.no_grad()
    def read_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """The gate's features, [texts, hidden]. Call it before any experts are loaded."""
        rows = [probe_tokens(self.base.renderer, text) for text in texts]
        features = np.empty((len(rows), self.base.shape.hidden), np.float32)
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
        for start in range(0, len(order), _TEXT_BATCH):
            indices = order[start : start + _TEXT_BATCH]
            states = self._probe(self.embed([rows[index] for index in indices]))
            for index, own in zip(indices, states, strict=True):
                features[index] = pool_text(own[: len(rows[index])])
        return features

    @contextmanager
    def first_layers(self, count: int) -> Iterator[None]:
        """Meanwhile the language model ends there."""
        layers, norm = self.text.layers, self.text.norm
        self.text.layers, self.text.norm = layers[:count], torch.nn.Identity()
        try:
            yield
        finally:
            self.text.layers, self.text.norm = layers, norm

    def _probe(self, embeddings: Tensor) -> Tensor:
        with self.first_layers(probe_depth(self.base.shape)):
            return self.text(inputs_embeds=embeddings, use_cache=False).last_hidden_state
