"""One model in one process, both to train and to serve."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from pathlib import Path

import torch

from same_client.schemas import Progress
from same_kernels.cpu.compiler import use_threads
from same_server.engine.capacity import Capacity
from same_server.engine.engine import Engine
from same_server.evaluation.examiner import Examiner
from same_train.checkpoints.store import Store
from same_train.frozen import FrozenModel
from same_train.models.loading import Weights, load_model
from same_train.models.options import ModelOptions
from same_train.passes import Passes
from same_train.picture_features import FeatureFolder


class Workbench:
    """The two take turns, so each may have every thread."""

    def __init__(
        self,
        options: ModelOptions,
        batch_size: int,
        threads: int | None = None,
        features: Path | None = None,
        notify: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        use_threads(count := threads or torch.get_num_threads())
        self.base, weights = load_model(options)
        # Modules of its own to attach experts to, over the same parameters.
        module = copy.deepcopy(weights.module, {id(p): p for p in weights.module.parameters()})
        capacity = Capacity.of(self.base.backend.device)
        self._engine = Engine(self.base, weights, capacity, lambda busy: use_threads(count))
        folder = FeatureFolder(features, self.base, options.dtype) if features else None
        model = FrozenModel(self.base, Weights(module, weights.fingerprint))
        self.passes, self.notify = Passes(model, batch_size, folder), notify
        self._features = self.passes.features if folder else None

    def examiner(self, store: Store) -> AbstractContextManager[Examiner]:
        return closing(Examiner(self._engine, store, self._features, self.notify))

    def close(self) -> None:
        self._engine.close()
