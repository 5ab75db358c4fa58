"""From logits to tokens, on the device."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

_GREEDY_BELOW = 1e-5
_SHORTLIST = 256  # on a CPU, sorting the whole vocabulary would cost more than a step's products


class Grammar(Protocol):
    def allowed(self) -> Tensor:
        """Boolean, on the host: which tokens may come next."""

    def accept(self, token: int) -> None: ...


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    # How many alternatives to report beside each token's log probability. None reports neither.
    logprobs: int | None = None
    ignore_eos: bool = False

    @property
    def greedy(self) -> bool:
        return self.temperature < _GREEDY_BELOW or self.top_p == 0 or self.top_k == 1


class Chooser:
    """One sequence's sampling state. Its draws are its own, so a seed holds in any batch."""

    def __init__(self, sampling: Sampling, grammar: Grammar | None = None) -> None:
        self.sampling, self._grammar = sampling, grammar
        self.draw = random.Random(None if sampling.seed is None else str(sampling.seed)).random
        self._counts: Counter[int] = Counter()
        self._penalised = bool(
            sampling.presence_penalty
            or sampling.frequency_penalty
            or sampling.repetition_penalty != 1
        )
        self.needs_history = self._penalised or grammar is not None

    def accept(self, token: int) -> None:
        self._counts[token] += 1
        if self._grammar:
            self._grammar.accept(token)

    def adjust(self, logits: Tensor) -> None:
        """Applies penalties, biases and the grammar to one row, in place."""
        options, device = self.sampling, logits.device
        if self._penalised and self._counts:
            seen = to_device(list(self._counts), device)
            counts, own = to_device(list(self._counts.values()), device), logits[seen]
            own = own * options.repetition_penalty ** -own.sign()
            logits[seen] = own - options.presence_penalty - options.frequency_penalty * counts
        if options.logit_bias:
            biased = to_device(list(options.logit_bias), device)
            logits[biased] += to_device(list(options.logit_bias.values()), device)
        if self._grammar:
            logits.masked_fill_(~self._grammar.allowed().to(device), -torch.inf)


@dataclass(frozen=True)
class Sampled:
    """Still on the device. The last three are there only if some row asked for them."""

    tokens: Tensor  # [rows]
    logprobs: Tensor | None = None  # [rows]
    top_tokens: Tensor | None = None  # [rows, most alternatives]
    top_logprobs: Tensor | None = None


def to_device(values: list[int] | list[float], device: torch.device) -> Tensor:
    """Without waiting for the work that the device has queued."""
    return torch.tensor(values, pin_memory=device.type == "cuda").to(device, non_blocking=True)


def sample(logits: Tensor, choosers: list[Chooser]) -> Sampled:
    logits = logits.float()
    wanted = [c.sampling.logprobs for c in choosers if c.sampling.logprobs is not None]
    # Reported probabilities are the model's own, before anything is adjusted.
    logprobs = logits.log_softmax(-1) if wanted else None
    for row, chooser in zip(logits, choosers, strict=True):
        chooser.adjust(row)
    # NumPy's argmax is vectorised; torch's, on a CPU, is not.
    tokens = torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)
    for truncated in (False, True):
        rows = [
            row
            for row, options in enumerate(chooser.sampling for chooser in choosers)
            if not options.greedy and truncated == (options.top_p < 1 or options.top_k > 0)
        ]
        if rows:
            index = to_device(rows, logits.device)
            tokens[index] = _draw(logits[index], [choosers[row] for row in rows], truncated)
    if logprobs is None:
        return Sampled(tokens)
    top = logprobs.topk(min(max(wanted), logits.shape[1]))
    return Sampled(tokens, logprobs.gather(1, tokens[:, None])[:, 0], top.indices, top.values)


def _draw(logits: Tensor, choosers: list[Chooser], truncated: bool) -> Tensor:
    vocab = logits.shape[1]
    settings = [
        float(value)
        for c in choosers
        for value in (c.sampling.temperature, c.sampling.top_p, c.sampling.top_k or vocab, c.draw())
    ]
    temperature, top_p, top_k, draw = to_device(settings, logits.device).view(-1, 4, 1).unbind(1)
    weights = (logits / temperature).softmax(-1)
    if not truncated:
        return _invert(weights, draw)[:, 0]
    ranked, order = weights.topk(min(_SHORTLIST, vocab) if logits.is_cpu else vocab)
    if ranked.shape[1] < vocab:
        covered = (top_k <= _SHORTLIST) | (top_k >= vocab) & (ranked.sum(1, True) >= top_p)
        if not covered.all():
            ranked, order = weights.topk(vocab)
    ranked = ranked * (torch.arange(ranked.shape[1], device=ranked.device) < top_k)
    mass = torch.where(top_k < vocab, ranked.sum(1, True), 1)
    ranked = ranked * (ranked.cumsum(1) - ranked <= top_p * mass)
    return order.gather(1, _invert(ranked, draw))[:, 0]


def _invert(weights: Tensor, draw: Tensor) -> Tensor:
    """The first index whose running total reaches the draw, which never has a weight of zero."""
    totals = weights.cumsum(1)
    point = (draw * totals[:, -1:]).clamp(min=torch.finfo(totals.dtype).tiny)
    return torch.searchsorted(totals, point).clamp(max=weights.shape[1] - 1)
