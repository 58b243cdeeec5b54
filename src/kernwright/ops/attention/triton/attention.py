"""Attention, unmasked or causal, by online softmax. A program takes a tile of one head's queries.

Tensor descriptors use TMA from sm_90 on. Triton turns them into plain loads before.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

LOWEST = tl.constexpr(-3e38)
"""A finite start for the maximum keeps a row that sees no key free of NaNs."""


@triton.jit
def softmax_step(
    scores: tl.tensor,
    values: tl.tensor,
    scale: tl.tensor,
    row_max: tl.tensor,
    row_sum: tl.tensor,
    acc: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Add a tile of keys to the running softmax. `scale` is positive and includes log₂ e."""
    new_max = tl.maximum(row_max, tl.max(scores, 1) * scale)
    weights = tl.exp2(scores * scale - new_max[:, None])
    rescale = tl.exp2(row_max - new_max)
    row_sum = row_sum * rescale + tl.sum(weights, 1)
    return new_max, row_sum, tl.dot(weights.to(values.dtype), values, acc * rescale[:, None])


@triton.jit(do_not_specialize=["query_count", "key_count", "first_query_keys"])
def attention_kernel(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    output: tl.tensor,
    scale: tl.tensor,
    query_count: tl.tensor,
    key_count: tl.tensor,
    first_query_keys: tl.tensor,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    CAUSAL: tl.constexpr,
    RAGGED: tl.constexpr,
) -> None:
    """With CAUSAL, each query sees one key more than the query before it."""
    tiles = tl.cdiv(query_count, QUERIES)
    # A head's last tiles are the longest causal ones, so they start first.
    pair, first = tl.program_id(0) // tiles, (tiles - 1 - tl.program_id(0) % tiles) * QUERIES
    batch, head = pair // HEADS, pair % HEADS
    queries = q.load([batch, head, first, 0]).reshape(QUERIES, SIZE)
    row_max = tl.full((QUERIES,), LOWEST, tl.float32)
    row_sum = tl.zeros((QUERIES,), tl.float32)
    acc = tl.zeros((QUERIES, SIZE), tl.float32)

    seen_by_all = key_count
    if CAUSAL:
        seen_by_all = tl.maximum(tl.minimum(key_count, first_query_keys + first), 0)
    whole = seen_by_all // KEYS * KEYS
    for start in range(0, whole, KEYS):
        keys = k.load([batch, head // GROUP, start, 0]).reshape(KEYS, SIZE)
        scores = tl.dot(queries, keys.T)
        values = v.load([batch, head // GROUP, start, 0]).reshape(KEYS, SIZE)
        row_max, row_sum, acc = softmax_step(scores, values, scale, row_max, row_sum, acc)
    if CAUSAL:
        seen = tl.minimum(key_count, first_query_keys + first + tl.arange(0, QUERIES))
        for start in range(
            whole, tl.minimum(key_count, first_query_keys + first + QUERIES - 1), KEYS
        ):
            keys = k.load([batch, head // GROUP, start, 0]).reshape(KEYS, SIZE)
            visible = start + tl.arange(0, KEYS)[None, :] < seen[:, None]
            scores = tl.where(visible, tl.dot(queries, keys.T), -float("inf"))
            values = v.load([batch, head // GROUP, start, 0]).reshape(KEYS, SIZE)
            row_max, row_sum, acc = softmax_step(scores, values, scale, row_max, row_sum, acc)
        row_sum = tl.where(row_sum == 0, 1.0, row_sum)
    elif RAGGED:
        keys = k.load([batch, head // GROUP, whole, 0]).reshape(KEYS, SIZE)
        values = v.load([batch, head // GROUP, whole, 0]).reshape(KEYS, SIZE)
        present = whole + tl.arange(0, KEYS)[None, :] < key_count
        scores = tl.where(present, tl.dot(queries, keys.T), -float("inf"))
        row_max, row_sum, acc = softmax_step(scores, values, scale, row_max, row_sum, acc)

    result = (acc * (1 / row_sum)[:, None]).to(output.dtype)
    output.store([batch, head, first, 0], result.reshape(1, 1, QUERIES, SIZE))


def attention(
    *,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None = None,
    heads_first: bool,
    causal: bool,
    from_end: bool,
    queries: int = 128,
    keys: int = 64,
    warps: int = 8,
    stages: int = 3,
) -> torch.Tensor:
    """Tensors are [batch, heads, tokens, size] if `heads_first`, else [batch, tokens, heads, size].

    The batch axis may be absent. If `causal`, query i sees the keys up to i; with `from_end`, the
    last query sees the last key instead. A query that sees no key gives zeros.
    """
    size = q.shape[-1]
    scale = size**-0.5 if scale is None else scale
    if scale <= 0:
        q, scale = q * scale, 1.0
    output = torch.empty_like(q)
    if output.numel() == 0 or k.numel() == 0:
        return output.zero_()

    def tiles_of(tensor: torch.Tensor, tokens: int) -> TensorDescriptor:
        tensor = tensor if tensor.dim() == 4 else tensor[None]
        tensor = tensor if heads_first else tensor.transpose(1, 2)
        return TensorDescriptor.from_tensor(tensor, [1, 1, tokens, size])

    tiles = tiles_of(q, queries), tiles_of(k, keys), tiles_of(v, keys), tiles_of(output, queries)
    (batch, heads, query_count, _), (_, key_heads, key_count, _) = tiles[0].shape, tiles[1].shape
    first_query_keys = 1 + (key_count - query_count if from_end else 0)
    attention_kernel[(batch * heads * -(-query_count // queries),)](
        *(*tiles, scale * math.log2(math.e), query_count, key_count, first_query_keys),
        *(heads, heads // key_heads, size, queries, keys, causal, key_count % keys != 0),
        num_warps=warps,
        num_stages=stages,
        # Fused, score × scale − maximum keeps the product's rounding error, and exp2 can overflow.
        enable_fp_fusion=False,
    )
    return output
