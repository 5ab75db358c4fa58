"""What a spawned process does with the server's weights. It must be able to import this."""

import torch

from backends import triton_backend
from same_train.frozen import FrozenModel
from same_train.models.loading import load_model


def encode_picture(options, weights, pixels):
    model = FrozenModel(*load_model(options, triton_backend(torch.float32), weights))
    return model.encode_picture(pixels).cpu().numpy()
