"""RoPE on queries and keys, and the store of keys and values into their pages."""

import triton
import triton.language as tl
from torch import Tensor

from same_kernels.gpu.plan import Plan
from same_kernels.interface import PAGE, Shape

_PAIRS = 1024  # that one program turns


@triton.jit(do_not_specialize=["tokens"])
def _rotate_and_store(
    qkv: tl.tensor,
    rotations: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    tokens: tl.tensor,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PAGE: tl.constexpr,
    VECTORS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`qkv` is read as a list of vectors: each token's query heads, key heads and value heads."""
    vector = (tl.program_id(0).to(tl.int64) * VECTORS + tl.arange(0, VECTORS))[:, None]
    token, head = vector // (HEADS + 2 * KV_HEADS), vector % (HEADS + 2 * KV_HEADS)
    column = tl.arange(0, COLUMNS)[None, :]
    inside = (token < tokens) & (column < SIZE // 2)
    is_query, is_value = inside & (head < HEADS), inside & (head >= HEADS + KV_HEADS)
    is_key = inside & (head >= HEADS) & (head < HEADS + KV_HEADS)

    front = tl.load(qkv + vector * SIZE + column, inside, 0.0)
    back = tl.load(qkv + vector * SIZE + SIZE // 2 + column, inside, 0.0)
    rotation = rotations + tl.load(positions + token, token < tokens, 0) * SIZE + column
    cos, sin = tl.load(rotation, inside, 0.0), tl.load(rotation + SIZE // 2, inside, 0.0)
    turned_front, turned_back = front * cos - back * sin, back * cos + front * sin

    query = queries + (token * HEADS + head) * SIZE + column
    tl.store(query, turned_front, is_query)
    tl.store(query + SIZE // 2, turned_back, is_query)
    slot = tl.load(slots + token, token < tokens, 0).to(tl.int64)
    kv_head = head % KV_HEADS  # HEADS is a multiple of it
    cached = ((slot // PAGE * KV_HEADS + kv_head) * PAGE + slot % PAGE) * SIZE + column
    tl.store(keys + cached, turned_front, is_key)
    tl.store(keys + cached + SIZE // 2, turned_back, is_key)
    tl.store(values + cached, front, is_value)
    tl.store(values + cached + SIZE // 2, back, is_value)


def rotate_and_store(
    qkv: Tensor, rotations: Tensor, cache: Tensor, shape: Shape, plan: Plan
) -> Tensor:
    """Returns the queries, [tokens, heads, head size]."""
    tokens, size = len(qkv), shape.head_size
    queries = qkv.new_empty(tokens, shape.heads, size)
    columns = triton.next_power_of_2(size // 2)
    vectors = _PAIRS // columns
    _rotate_and_store[(triton.cdiv(qkv.numel() // size, vectors),)](
        qkv,
        rotations,
        plan.positions,
        plan.slots,
        queries,
        *cache.unbind(),
        tokens,
        HEADS=shape.heads,
        KV_HEADS=shape.kv_heads,
        SIZE=size,
        PAGE=PAGE,
        VECTORS=vectors,
        COLUMNS=columns,
    )
    return queries
