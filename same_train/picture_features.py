"""The vision tower's output for a picture, computed once."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
from torch import Tensor

from same_train.chat import Picture
from same_train.models.loading import BaseModel
from same_train.models.pixels import Pixels


class FeatureFolder:
    """Files named by all that features depend on, so that any number of runs may share a folder."""

    def __init__(self, root: Path, base: BaseModel, precision: str) -> None:
        model = base.foundation.fingerprint, base.foundation.pictures, base.backend.device.type
        self._folder = root / hashlib.sha256(repr((*model, precision)).encode()).hexdigest()[:16]
        self._folder.mkdir(parents=True, exist_ok=True)
        self._pixels = base.pixels

    def read(self, picture: Picture, encode: Callable[[Pixels], Tensor]) -> Tensor:
        path = self._folder / picture.digest
        if not path.exists():
            unfinished = path.with_suffix(f".{os.getpid()}")
            features = encode(self._pixels(picture)).cpu().contiguous()
            safetensors.torch.save_file({"features": features}, unfinished)
            unfinished.replace(path)
        return safetensors.torch.load(path.read_bytes())["features"]
