"""How much the engine holds, settled once at start-up."""

from dataclasses import dataclass

import torch

from same_kernels.interface import PAGE
from same_train.errors import InvalidInput
from same_train.models.loading import BaseModel

PROBE_BATCH = 8  # texts that the gate reads in one pass
_CPU_CACHE_BYTES = 768 * 2**20
_GPU_CACHE_SHARE = 0.4


@dataclass(frozen=True)
class Capacity:
    sequences: int  # running at once
    step_tokens: int
    routes: int  # resident in the expert bank
    cache_tokens: int | None  # None: by the memory that there is

    @classmethod
    def of(
        cls,
        device: torch.device,
        sequences: int | None = None,
        step_tokens: int | None = None,
        routes: int | None = None,
        cache_tokens: int | None = None,
    ) -> "Capacity":
        """Fills in the device's defaults."""
        usual = (32, 256, 16) if device.type == "cpu" else (128, 4096, 8)
        sequences = sequences or usual[0]
        # A step has room for a token of every running sequence.
        step_tokens = max(step_tokens or usual[1], sequences)
        return cls(sequences, step_tokens, routes or usual[2], cache_tokens)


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
    pages = int(torch.cuda.mem_get_info()[0] * _GPU_CACHE_SHARE) // page_bytes
    if not pages:
        raise InvalidInput("The model's weights leave the GPU no room for a KV cache.")
    return pages
