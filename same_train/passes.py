"""Teacher-forced passes over a task's examples: for a loss, a score, or the experts' inputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from same_client.schemas import Score
from same_train.chat import Picture
from same_train.experts import AttachedRoute
from same_train.frozen import FrozenModel
from same_train.render import Prompt
from same_train.rules.history import Inputs, Place

_FEATURE_BYTES = 768 * 2**20
_INPUT_ROWS = 256  # of each layer's inputs, for SAME's statistics
_ROWS_AN_EXAMPLE = 16


class Passes:
    def __init__(self, model: FrozenModel, batch_size: int) -> None:
        self.model, self.route = model, AttachedRoute(model.text)
        self._batch_size = batch_size
        self._features: dict[str, Tensor] = {}

    def features(self, picture: Picture) -> Tensor:
        """Computed once a job for as many pictures as a fixed budget holds."""
        features = self._features.get(picture.digest)
        if features is None:
            features = self.model.encode_picture(self.model.base.pixels(picture))
            if len(self._features) * features.nbytes < _FEATURE_BYTES:
                self._features[picture.digest] = features.to("cpu", copy=True)
        return features

    def loss(self, batch: Sequence[Prompt]) -> Tensor:
        return functional.cross_entropy(*self._predict(batch))

    @torch.no_grad()
    def score(self, examples: Sequence[Prompt]) -> Score:
        losses, exact = [], 0
        for batch in self._batches(examples):
            logits, targets = self._predict(batch)
            losses.append(functional.cross_entropy(logits, targets, reduction="none"))
            right = (logits.argmax(-1) == targets).split([len(e.answers) for e in batch])
            exact += sum(bool(own.all()) for own in right)
        return Score(loss=torch.cat(losses).mean().item(), exact_match=exact / len(examples))

    @torch.no_grad()
    def expert_inputs(self, examples: Sequence[Prompt]) -> Inputs:
        """From answer positions only: over all positions, pictures would swamp them."""
        rows: dict[Place, list[Tensor]] = defaultdict(list)

        def record(place: Place, module: Any, arguments: tuple[Tensor]) -> None:
            rows[place].append(arguments[0][positions].float())

        hooks = [
            projections[0].register_forward_pre_hook(partial(record, (layer, group)))
            for layer, group, projections in self.route.groups()
        ]
        count = 0
        for batch in self._batches(examples):
            positions = _predicting(batch, _ROWS_AN_EXAMPLE)
            self._hidden_states(batch)
            count += len(positions[0])
            if count >= _INPUT_ROWS:
                break
        for hook in hooks:
            hook.remove()
        return {place: torch.cat(parts) for place, parts in rows.items()}

    def _batches(self, examples: Sequence[Prompt]) -> Iterator[Sequence[Prompt]]:
        for start in range(0, len(examples), self._batch_size):
            yield examples[start : start + self._batch_size]

    def _hidden_states(self, batch: Sequence[Prompt]) -> Tensor:
        embeddings = self.model.embed([example.tokens[:-1] for example in batch])
        for row, example in enumerate(batch):
            for start, picture in example.pictures.items():
                features = self.features(picture)
                embeddings[row, start : start + len(features)] = features
        return self.model.text(inputs_embeds=embeddings, use_cache=False).last_hidden_state

    def _predict(self, batch: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
        """Logits and targets, at answer positions only."""
        logits = self.model.head(self._hidden_states(batch)[_predicting(batch)]).float()
        targets = [example.tokens[position] for example in batch for position in example.answers]
        return logits, torch.tensor(targets, device=logits.device)


def _predicting(batch: Sequence[Prompt], most: int | None = None) -> tuple[Tensor, ...]:
    """The row and column of each position whose next token is part of an answer."""
    pairs = [(row, at - 1) for row, example in enumerate(batch) for at in example.answers[:most]]
    return torch.tensor(pairs).unbind(1)
