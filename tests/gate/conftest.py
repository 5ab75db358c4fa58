from functools import cache

import numpy as np
import pytest

from same_train.frozen import FrozenModel
from same_train.gate.choice import Gate
from same_train.gate.features import Features, pool_picture
from same_train.gate.fitting import fit_profile
from same_train.models.loading import load_model
from same_train.models.options import ModelOptions


class Reader:
    """Fits and routes with one model, as the trainer and the server do."""

    def __init__(self, name):
        model = FrozenModel(*load_model(ModelOptions(model=str(name), device="cpu")))
        self._model, self._read = model, {}
        self.picture = cache(lambda p: pool_picture(model.encode_picture(model.base.pixels(p))))

    def texts(self, texts):
        """Remembers what it has read, since every fit reads the shipped requests."""
        new = [text for text in texts if text not in self._read]
        self._read.update(zip(new, self._model.read_texts(new), strict=True))
        return np.stack([self._read[text] for text in texts])

    def fit(self, queries):
        return fit_profile(queries, self.texts, self.picture)

    def route(self, profiles, query):
        gate = Gate(profiles.items())
        if not gate.could_match(query):
            return None
        text, system = self.texts([query.text, query.system])
        features = Features(
            text,
            system if query.system and gate.reads_system else None,
            query.picture and self.picture(query.picture),
            query.shown_before,
        )
        return gate.choose(features).task


@pytest.fixture(scope="session")
def open_reader():
    return cache(Reader)
