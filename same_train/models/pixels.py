"""From a picture file to the vision tower's input."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from same_train.chat import Picture
from same_train.checkpoints.manifest import Preparation
from same_train.models.family import Family
from same_train.models.options import Fit
from same_train.pictures import open_picture

Pixels = NDArray[np.float32]


class PixelMaker:
    """Gives what the model's image processor gives, without its full-size intermediate copies."""

    def __init__(self, family: Family, fit: Fit | None, max_pixels: int) -> None:
        size, processor = family.picture_size, family.processor.image_processor
        self.preparation = Preparation(size=size, fit=fit or family.fit)
        self._max_pixels = max_pixels
        self._resample = Image.Resampling(int(processor.resample))
        self._mean = np.array(processor.image_mean, np.float32)[:, None, None] * 255
        self._deviation = np.array(processor.image_std, np.float32)[:, None, None] * 255

    def __call__(self, picture: Picture) -> Pixels:
        """[3, size, size]"""
        image = open_picture(picture.data, self._max_pixels, at_least=2 * self.preparation.size)
        channels = np.asarray(self._square(image)).transpose(2, 0, 1)
        return (channels.astype(np.float32, order="C") - self._mean) / self._deviation

    def _square(self, image: Image.Image) -> Image.Image:
        size, fit = self.preparation.size, self.preparation.fit
        if fit == "stretch":
            return image.resize((size, size), self._resample)
        side = min(image.size) if fit == "crop" else max(image.size)
        width, height = (max(1, size * length // side) for length in image.size)
        if fit == "crop":
            left, top = (width - size) // 2, (height - size) // 2
            x, y = image.width, image.height
            right, bottom = (left + size) * x / width, (top + size) * y / height
            box = (left * x / width, top * y / height, right, bottom)
            return image.resize((size, size), self._resample, box)
        canvas = Image.new("RGB", (size, size), tuple(int(mean) for mean in self._mean.flat))
        corner = (size - width) // 2, (size - height) // 2
        canvas.paste(image.resize((width, height), self._resample), corner)
        return canvas
