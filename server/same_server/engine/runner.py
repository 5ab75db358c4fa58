"""Turns what the scheduler decided into tensors, and runs it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from transformers import GradientCheckpointingLayer

from same_kernels.interface import BASE_ROUTE, PAGE, Batch, KernelFault, Rehearsing, StepLimits
from same_server.engine.bank import Bank
from same_server.engine.capacity import PROBE_BATCH, Capacity, plan_pages
from same_server.engine.decoder import Decoder
from same_server.engine.sampling import Sampled, sample, to_device
from same_server.engine.scheduler import Chunk, Step
from same_server.engine.sequence import UNKNOWN, Sequence
from same_train.errors import Unavailable
from same_train.gate.features import PROBE_TOKENS, Vector, pool_text
from same_train.models.loading import BaseModel, Weights
from same_train.models.pixels import Pixels

_PROBE_PAGES = PROBE_TOKENS // PAGE


@dataclass(frozen=True)
class Pick:
    sequence: Sequence
    position: int
    token: int
    logprob: float | None
    alternatives: tuple[tuple[int, float], ...]


class Launch:
    """A step's sampled tokens, on their way back from the device."""

    def __init__(self, chunks: list[Chunk], sampled: Sampled) -> None:
        self.rows = {chunk.sequence: row for row, chunk in enumerate(chunks)}
        self.tokens, self._chunks = sampled.tokens, chunks
        parts = [part for part in vars(sampled).values() if part is not None]
        self._copies = [part.to("cpu", non_blocking=True) for part in parts]
        self._copied = torch.cuda.current_stream().record_event() if self.tokens.is_cuda else None

    def picks(self) -> Iterator[Pick]:
        if self._copied:
            self._copied.synchronize()
        rows = zip(*(copy.tolist() for copy in self._copies), strict=True)
        for chunk in self._chunks:
            own, wanted = (
                [*islice(rows, 1 + len(chunk.draft))],
                chunk.sequence.chooser.sampling.logprobs,
            )
            for offset, (token, *scores) in enumerate(own):
                logprob = None if wanted is None else scores[0]
                top = () if wanted is None else zip(scores[1][:wanted], scores[2], strict=False)
                yield Pick(chunk.sequence, chunk.end + offset, token, logprob, tuple(top))
                # The next row was computed from the guess, so it stands only if that was right.
                if (token,) != chunk.draft[offset : offset + 1]:
                    break


class Runner:
    """`between_layers` is called after each layer of the vision tower, unless that is recorded."""

    def __init__(
        self,
        base: BaseModel,
        weights: Weights,
        capacity: Capacity,
        between_layers: Callable[[], None] = lambda: None,
    ) -> None:
        self._backend = backend = base.backend
        if isinstance(backend, Rehearsing):
            try:
                backend.check(base.shape, base.foundation.rank, capacity.sequences)
            except KernelFault as fault:
                raise Unavailable(str(fault)) from fault
        self._bank = Bank(backend, base.shape, base.foundation.rank, capacity.routes)
        self._decoder = Decoder(weights.module, backend, base.shape, self._bank)
        encoder = base.family.picture_encoder(weights.module)
        backend.accelerate(encoder)
        self._picture_encoder: Callable[[Tensor], Tensor] = encoder
        for module in () if isinstance(backend, Rehearsing) else encoder.modules():
            if isinstance(module, GradientCheckpointingLayer):
                module.register_forward_hook(lambda *_: between_layers())
        self.pages = plan_pages(capacity, base)
        self._decoder.allocate_cache(self.pages, PROBE_BATCH * _PROBE_PAGES)
        if isinstance(backend, Rehearsing):
            side, context = base.pixels.preparation.size, base.shape.context
            self._picture_encoder = backend.record_module(encoder, (1, 3, side, side))
            self._decoder.record(
                backend,
                StepLimits(
                    capacity.sequences, capacity.step_tokens, capacity.routes, context, True
                ),
                StepLimits(PROBE_BATCH, PROBE_BATCH * PROBE_TOKENS, 0, PROBE_TOKENS, False),
            )

    def encode_picture(self, pixels: Pixels) -> Tensor:
        return self._picture_encoder(torch.from_numpy(pixels)[None])[0]

    def probe(self, texts: list[list[int]]) -> list[Vector]:
        """The gate's features of up to PROBE_BATCH texts."""
        pages = [
            list(range(1 + index * _PROBE_PAGES, 1 + (index + 1) * _PROBE_PAGES))
            for index in range(len(texts))
        ]
        batch = _batch([range(len(text)) for text in texts], pages, [BASE_ROUTE] * len(texts))
        tokens = to_device([token for text in texts for token in text], self._backend.device)
        states = self._decoder.probe_states(self._decoder.embed(tokens), batch)
        return [pool_text(own) for own in states.cpu().split([len(text) for text in texts])]

    def logits(self, step: Step, previous: Launch | None = None) -> Tensor:
        """A row for each token to sample. `previous` holds the tokens not yet read back."""
        for row, route in step.loads.items():
            self._bank.load(row, route)
        chunks = step.chunks
        batch = _batch(
            [range(chunk.start, chunk.end + len(chunk.draft)) for chunk in chunks],
            [chunk.sequence.pages for chunk in chunks],
            [chunk.sequence.slot for chunk in chunks],
        )
        hidden = self._decoder.hidden_states(self._embed(chunks, previous), batch)
        ends = zip(chunks, batch.starts[1:].tolist(), strict=True)
        last = [row for c, end in ends if c.samples for row in range(end - 1 - len(c.draft), end)]
        if len(last) < len(hidden):
            hidden = hidden[to_device(last, hidden.device).long()]
        return self._decoder.logits(hidden)

    def launch(self, step: Step, previous: Launch | None) -> Launch | None:
        logits = self.logits(step, previous)
        chunks = [chunk for chunk in step.chunks if chunk.samples]
        if not chunks:
            return None
        for chunk in chunks:
            chunk.sequence.tokens.append(UNKNOWN)
        choosers = [chunk.sequence.chooser for chunk in chunks for _ in range(1 + len(chunk.draft))]
        return Launch(chunks, sample(logits, choosers))

    def _embed(self, chunks: list[Chunk], previous: Launch | None) -> Tensor:
        device = self._backend.device
        flat: list[int] = []
        unread, pictures = {}, []
        for chunk in chunks:
            offset = len(flat) - chunk.start
            flat += chunk.sequence.tokens[chunk.start : chunk.end]
            if previous and flat[-1] == UNKNOWN:
                unread[len(flat) - 1] = previous.rows[chunk.sequence]
            flat += chunk.draft
            for span in chunk.sequence.pictures:
                start, end = max(span.start, chunk.start), min(span.end, chunk.end)
                if start < end:
                    features = span.features[start - span.start : end - span.start]
                    pictures.append((offset + start, features))
        tokens = to_device(flat, device)
        if previous and unread:
            sources = to_device(list(unread.values()), device)
            tokens[to_device(list(unread), device)] = previous.tokens[sources]
        embeddings = self._decoder.embed(tokens)
        for row, features in pictures:
            embeddings[row : row + len(features)].copy_(features, non_blocking=True)
        return embeddings


def _batch(positions: list[range], pages: list[list[int]], routes: list[int]) -> Batch:
    table = np.zeros((len(pages), max(map(len, pages))), np.int32)
    for row, own in zip(table, pages, strict=True):
        row[: len(own)] = own
    return Batch(
        positions=np.array([position for own in positions for position in own], np.int32),
        starts=np.cumsum([0, *map(len, positions)], dtype=np.int32),
        pages=table,
        routes=np.array(routes, np.int32),
    )
