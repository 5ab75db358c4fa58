"""Teacher-forced passes over a task's examples: for a loss, a score, or the experts' inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, takewhile
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from same_client.schemas import Score
from same_train.chat import Picture
from same_train.experts import AttachedRoute
from same_train.frozen import FrozenModel
from same_train.picture_features import FeatureFolder
from same_train.render import Prompt
from same_train.rules.history import Inputs, Place
from same_train.team import Team

_FEATURE_BYTES = 768 * 2**20
_INPUT_ROWS = 256  # of each layer's inputs, for SAME's statistics
_ROWS_AN_EXAMPLE = 16

Key = TypeVar("Key")


class Mark(NamedTuple):
    """How well one example's answers were predicted."""

    loss: float  # summed over its tokens
    tokens: int
    right: bool


def score_of(marks: Sequence[Mark]) -> Score:
    loss, tokens, right = map(sum, zip(*marks, strict=True))
    return Score(loss=loss / tokens, exact_match=right / len(marks))


class Passes:
    def __init__(
        self, model: FrozenModel, batch_size: int, folder: FeatureFolder | None = None
    ) -> None:
        self.model, self.route, self.team = model, AttachedRoute(model.text), Team()
        self._batch_size, self._folder = batch_size, folder
        self._features: dict[str, Tensor] = {}

    def features(self, picture: Picture) -> Tensor:
        """Computed once: for every picture with a folder, else for as many as a budget holds."""
        if self._folder:
            return self._folder.read(picture, self.model.encode_picture)
        features = self._features.get(picture.digest)
        if features is None:
            features = self.model.encode_picture(self.model.base.pixels(picture))
            if len(self._features) * features.nbytes < _FEATURE_BYTES:
                self._features[picture.digest] = features.to("cpu", copy=True)
        return features

    def loss(self, batch: Sequence[Prompt]) -> Tensor:
        """The cross-entropy, summed over the answers' tokens."""
        targets = (own.soft.get(at, {own.tokens[at]: 1.0}) for own in batch for at in own.answers)
        entries = [(row, *entry) for row, target in enumerate(targets) for entry in target.items()]
        rows, tokens, shares = map(torch.tensor, zip(*entries, strict=True))
        logs = self.predict(batch)[0].log_softmax(1)[rows, tokens]
        return -logs @ shares.to(logs)

    def predict(self, batch: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
        """Logits and targets, at answer positions only."""
        states = self._hidden_states(batch)[_indices([_predicting(e) for e in batch])]
        targets = [token for example in batch for token in example.answer_tokens]
        return self.model.head(states).float(), torch.tensor(targets, device=states.device)

    @torch.no_grad()
    @torch.compiler.set_stance("force_eager")
    def marks(self, examples: Sequence[Prompt]) -> list[Mark]:
        marks = []
        for batch in self.batches(self.team.share(examples)):
            (logits, targets), sizes = self.predict(batch), [len(e.answers) for e in batch]
            losses = functional.cross_entropy(logits, targets, reduction="none").split(sizes)
            for loss, hits in zip(losses, (logits.argmax(-1) == targets).split(sizes), strict=True):
                marks.append(Mark(loss.sum().item(), len(loss), bool(hits.all())))
        return self.team.gather(marks)

    def expert_inputs(self, examples: Sequence[Prompt], everywhere: bool = False) -> Inputs:
        """A sample of answer positions. Taken `everywhere`, it is mostly of pictures."""

        def sampled(example: Prompt) -> Sequence[int]:
            length = len(example.tokens) - 1
            spread = range(length - 1, -1, -max(1, length // _ROWS_AN_EXAMPLE))
            return (spread if everywhere else _predicting(example))[:_ROWS_AN_EXAMPLE]

        totals = accumulate((len(sampled(example)) for example in examples), initial=0)
        enough = examples[: len(list(takewhile(lambda rows: rows < _INPUT_ROWS, totals)))]
        inputs = self._record(enough, self._groups(), lambda x, own: x[list(sampled(own))])
        return {place: x.to(self.model.base.backend.device) for place, x in inputs.items()}

    def pooled_inputs(self, examples: Sequence[Prompt], layers: int) -> Inputs:
        """[examples, 2, inputs]: means over the pictures, and over the text before the answer."""
        size = self.model.base.renderer.picture_tokens

        def pooled(x: Tensor, example: Prompt) -> Tensor:
            masks = x.new_zeros(2, len(x))
            for start in example.pictures:
                masks[0, start : start + size] = 1
            # The first token is an attention sink, whose huge state says nothing.
            masks[1, 1 : example.answers[0]] = 1 - masks[0, 1 : example.answers[0]]
            return (masks @ x / masks.sum(1, keepdim=True).clamp(min=1))[None]

        with self.model.first_layers(layers):
            return self._record(examples, self._groups(), pooled)

    def first_inputs(self, example: Prompt) -> Inputs:
        """[1, inputs], at the first token."""
        return self._record([Prompt(example.tokens[:2], {}, [])], self._groups(), lambda x, _: x)

    def last_states(self, examples: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
        """At answer positions: the input of the last projection, and of the final norm."""
        modules = {"x": self.route.layers[-1]["down"][0], "states": self.model.text.norm}
        inputs = self._record(examples, modules, lambda x, example: x[_predicting(example)])
        return inputs["x"], inputs["states"]

    def _groups(self) -> dict[Place, nn.Module]:
        return {(layer, group): own[0] for layer, group, own in self.route.groups()}

    @torch.no_grad()
    @torch.compiler.set_stance("force_eager")  # hooks do not run inside compiled layers
    def _record(
        self,
        examples: Sequence[Prompt],
        modules: Mapping[Key, nn.Module],
        rows: Callable[[Tensor, Prompt], Tensor],
    ) -> dict[Key, Tensor]:
        """The `rows` that each example makes of each module's input, on the host."""

        def record(key: Key, module: Any, arguments: tuple[Tensor]) -> None:
            parts[-1][key] = torch.cat([*map(rows, arguments[0].float(), batch)]).cpu()

        parts: list[dict[Key, Tensor]] = []
        hooks = [
            own.register_forward_pre_hook(partial(record, key)) for key, own in modules.items()
        ]
        for batch in self.batches(self.team.share(examples)):
            parts.append({})
            self._hidden_states(batch)
        for hook in hooks:
            hook.remove()
        parts = self.team.gather(parts)
        return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}

    def batches(self, examples: Sequence[Prompt]) -> Iterator[Sequence[Prompt]]:
        for start in range(0, len(examples), self._batch_size):
            yield examples[start : start + self._batch_size]

    def _hidden_states(self, batch: Sequence[Prompt]) -> Tensor:
        embeddings = self.model.embed([example.tokens[:-1] for example in batch])
        for row, example in enumerate(batch):
            for start, picture in example.pictures.items():
                features = self.features(picture)
                embeddings[row, start : start + len(features)] = features
        return self.model.text(inputs_embeds=embeddings, use_cache=False).last_hidden_state


def _predicting(example: Prompt) -> list[int]:
    """The positions whose next token is part of an answer."""
    return [position - 1 for position in example.answers]


def _indices(columns: Sequence[Sequence[int]]) -> tuple[Tensor, ...]:
    return torch.tensor([(row, at) for row, own in enumerate(columns) for at in own]).unbind(1)
