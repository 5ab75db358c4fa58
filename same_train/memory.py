"""How much of a GPU's memory the trainer needs, besides the weights that it shares.

These are estimates, from counting tensors. The server reserves `trainer_bytes` at start-up.
"""

from same_kernels.interface import ROUTE_WIDTH, Shape
from same_train.methods import TUNED

USUAL_BATCH_TOKENS = 4 * 640  # the default batch, of LLaVA's examples with one picture
_ROOMY_BATCH_TOKENS = 4096  # a card with room to skip checkpointing has it for longer examples too
_PROCESS_BYTES = 640 * 2**20  # a CUDA context, its kernels and cuBLAS's workspaces


def route_parameters(shape: Shape, rank: int) -> int:
    """Of the widest route: A, B and a router's row for each expert of each projection."""
    a_and_b, routers = 3 * rank * (shape.hidden + shape.ffn), 2 * shape.hidden + shape.ffn
    return shape.layers * ROUTE_WIDTH * (a_and_b + routers)


def trainer_bytes(shape: Shape, rank: int, itemsize: int, checkpointing: bool) -> int:
    """For a batch of the usual size or more, with activations of `itemsize` bytes."""
    experts = 4 * route_parameters(shape, rank)
    # The earlier tasks' covariances, this task's, and the sample of inputs that it is made from.
    statistics = 3 * 4 * TUNED.components * shape.layers * (shape.hidden + shape.ffn)
    tokens = USUAL_BATCH_TOKENS if checkpointing else _ROOMY_BATCH_TOKENS
    step = _step_bytes(shape, tokens, rank, itemsize, checkpointing)
    return _PROCESS_BYTES + experts + statistics + step


def needs_checkpointing(
    shape: Shape, tokens_in_batch: int, free_bytes: int, rank: int = 8, itemsize: int = 2
) -> bool:
    """`tokens_in_batch` counts padding, and `free_bytes` is what is left with experts loaded."""
    return _step_bytes(shape, tokens_in_batch, rank, itemsize, checkpointing=False) > free_bytes


def _step_bytes(shape: Shape, tokens: int, rank: int, itemsize: int, checkpointing: bool) -> int:
    # Gradients and Adam's two moments in float32, and the copy that the products read.
    optimizer = (3 * 4 + itemsize) * route_parameters(shape, rank)
    # What one layer saves for its backward pass. That pass needs as much again while it runs.
    layer = tokens * (4 * shape.ffn + 11 * shape.hidden) * itemsize
    if checkpointing:
        return optimizer + 2 * layer + shape.layers * tokens * shape.hidden * itemsize
    return optimizer + (shape.layers + 1) * layer
