"""How much the engine holds, settled once at start-up."""

from dataclasses import dataclass

import torch

from same_kernels.interface import PAGE, Shape
from same_train.errors import InvalidInput
from same_train.gate.features import PROBE_TOKENS
from same_train.memory import trainer_bytes
from same_train.models.loading import BaseModel

PROBE_BATCH = 8  # texts that the gate reads in one pass
PICTURES_AHEAD = 16  # at most between their decoding and their features' return to the host
_DRAFT_TOKENS = 11  # with the token before them, two whole tiles of rows
_CPU_CACHE_BYTES = 384 * 2**20
_FEWEST_CACHE_TOKENS = 1024  # on a GPU: one picture, a question and an answer
_GRAPH_BYTES = 256 * 2**20  # the graphs themselves, the vision tower's scratch, cuBLAS's workspaces
_LARGE_GPU_BYTES = 36 * 2**30


@dataclass(frozen=True)
class Capacity:
    sequences: int  # running at once
    step_tokens: int
    routes: int  # resident in the expert bank
    cache_tokens: int | None  # None: by the memory that there is
    draft_tokens: int = 0  # the most that are guessed for one sequence in a step

    @classmethod
    def of(
        cls,
        device: torch.device,
        sequences: int | None = None,
        step_tokens: int | None = None,
        routes: int | None = None,
        cache_tokens: int | None = None,
        draft_tokens: int | None = None,
    ) -> "Capacity":
        """Fills in the device's defaults."""
        usual = (32, 256, 16) if device.type == "cpu" else _usual_on_gpu(device)
        sequences = sequences or usual[0]
        # A step has room for a token of every running sequence.
        step_tokens = max(step_tokens or usual[1], sequences)
        drafted = _DRAFT_TOKENS if draft_tokens is None else draft_tokens
        return cls(sequences, step_tokens, routes or usual[2], cache_tokens, drafted)


def _usual_on_gpu(device: torch.device) -> tuple[int, int, int]:
    """A 24 GB card needs the room for KV pages, and could not fill a larger batch."""
    large = torch.cuda.get_device_properties(device).total_memory >= _LARGE_GPU_BYTES
    return (128, 4096, 8) if large else (32, 2048, 4)


def plan_pages(capacity: Capacity, base: BaseModel) -> int:
    """Call it once the weights and the bank are in place."""
    if capacity.cache_tokens:
        return -(-capacity.cache_tokens // PAGE)
    page_bytes = base.backend.new_cache(base.shape, 1).nbytes
    whole_context = -(-base.shape.context // PAGE)
    if base.backend.device.type == "cpu":
        most = capacity.sequences * whole_context
        return max(whole_context, min(most, _CPU_CACHE_BYTES // page_bytes))
    torch.cuda.empty_cache()
    free, itemsize = torch.cuda.mem_get_info()[0], base.backend.dtype.itemsize
    pictures = base.family.picture_tokens
    return plan_memory(free, capacity, base.shape, base.foundation.rank, itemsize, pictures).pages


@dataclass(frozen=True)
class MemoryPlan:
    """What becomes of the memory that the weights and the bank leave on a GPU."""

    step_bytes: int
    trainer_bytes: int
    checkpointing: bool  # whether the trainer will need it, for a batch of the usual size
    pages: int


def plan_memory(
    free_bytes: int, capacity: Capacity, shape: Shape, rank: int, itemsize: int, picture_tokens: int
) -> MemoryPlan:
    """The trainer gets room to run at full speed if that leaves the cache at least as much."""
    step = _step_bytes(capacity, shape, itemsize, picture_tokens)
    checkpointing = 2 * trainer_bytes(shape, rank, itemsize, False) > free_bytes - step
    trainer = trainer_bytes(shape, rank, itemsize, checkpointing)
    page_bytes = shape.layers * 2 * shape.kv_heads * PAGE * shape.head_size * itemsize
    pages = (free_bytes - step - trainer) // page_bytes - 1  # page 0 is for padding
    if pages * PAGE < min(shape.context, _FEWEST_CACHE_TOKENS):
        raise InvalidInput(
            f"The weights and the expert bank leave {free_bytes / 2**30:.1f} GiB of the GPU. "
            f"Steps need {step / 2**30:.1f} and the trainer {trainer / 2**30:.1f}, which leaves "
            "too little for a KV cache. Lower --resident-routes, --step-tokens or --rank, or set "
            "--cache-tokens, which reserves nothing for the trainer."
        )
    # The cache has no use for more than every running sequence at its longest, twice over: once
    # running, and once as prefixes to share.
    most = 2 * capacity.sequences * -(-shape.context // PAGE)
    return MemoryPlan(step, trainer, checkpointing, min(pages, most))


def _step_bytes(capacity: Capacity, shape: Shape, itemsize: int, picture_tokens: int) -> int:
    """Serving's own scratch memory."""
    # One layer's activations at a time: in eager steps, and in the graphs of steps and of probes.
    tokens = capacity.step_tokens + 2 * PROBE_BATCH * PROBE_TOKENS
    activations = tokens * (3 * shape.ffn + 8 * shape.hidden) * itemsize
    # Sampling sorts and sums float32 copies of the logits.
    sampling = capacity.sequences * shape.vocab * 4 * 8
    pictures = PICTURES_AHEAD * picture_tokens * shape.hidden * itemsize
    return activations + sampling + pictures + _GRAPH_BYTES
