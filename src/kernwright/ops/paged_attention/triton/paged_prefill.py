"""Attention of many sequences' queries over paged or ragged keys: grouped-query, or MLA.

A program takes a tile of rows for one key head. A sequence's rows are its tokens' query heads of
that group, so that any group size fills the tile. The last query is aligned with the last key.
"""

import math

import torch
import triton
import triton.language as tl

SEARCHED_AT_ONCE = tl.constexpr(256)


@triton.jit
def query_bound(
    offsets: tl.tensor, run: tl.tensor, sequences: tl.tensor, tokens: tl.tensor
) -> tl.tensor:
    """Where a run of queries starts. Run s + 1 is sequence s; the first and last are padding."""
    inside = (run > 0) & (run <= sequences + 1)
    start = run - 1 if offsets is None else tl.load(offsets + run - 1, inside, 0).to(tl.int32)
    return tl.where(inside, start, tl.where(run > 0, tokens, 0))


@triton.jit
def owner_of(
    tile: tl.tensor,
    offsets: tl.tensor,
    sequences: tl.tensor,
    tokens: tl.tensor,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """Run r owns the tiles from r + first row // ROWS on: enough of them, with no prefix sum."""
    begun = tl.zeros((SEARCHED_AT_ONCE,), tl.int32)
    for first in range(0, sequences + 2, SEARCHED_AT_ONCE):
        runs = first + tl.arange(0, SEARCHED_AT_ONCE)
        first_tiles = runs + query_bound(offsets, runs, sequences, tokens) * GROUP // ROWS
        begun += ((first_tiles <= tile) & (runs < sequences + 2)).to(tl.int32)
    return tl.sum(begun) - 1


@triton.jit
def load_rows(
    base: tl.tensor, rows: tl.tensor, present: tl.tensor, STRIDE: tl.constexpr, SIZE: tl.constexpr
) -> tl.tensor:
    at = base + rows[:, None] * STRIDE + tl.arange(0, SIZE)[None, :]
    return tl.load(at) if present is None else tl.load(at, present[:, None], 0.0)


@triton.jit(do_not_specialize=["sequences", "tokens"])
def paged_prefill_kernel(
    q: tl.tensor,
    q_rope: tl.tensor,
    k: tl.tensor,
    k_rope: tl.tensor,
    v: tl.tensor,
    query_offsets: tl.tensor,
    key_offsets: tl.tensor,
    pages: tl.tensor,
    last_lengths: tl.tensor,
    output: tl.tensor,
    lse: tl.tensor,
    scale: tl.tensor,
    sequences: tl.tensor,
    tokens: tl.tensor,
    KEY_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    PAGE_SIZE: tl.constexpr,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    ROPE_SIZE: tl.constexpr,
    ROPE_STRIDE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    CAUSAL: tl.constexpr,
    NAN_IF_MASKED: tl.constexpr,
    LSE_UNIT: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    # A sequence's last tiles see the most keys, so they start first.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    tile, key_head = program // KEY_HEADS, program % KEY_HEADS
    run = owner_of(tile, query_offsets, sequences, tokens, GROUP, ROWS)
    first_query = query_bound(query_offsets, run, sequences, tokens)
    query_count = query_bound(query_offsets, run + 1, sequences, tokens) - first_query
    first_row = (tile - run - first_query * GROUP // ROWS) * ROWS
    if first_row >= query_count * GROUP:
        return

    is_sequence = (run > 0) & (run <= sequences)
    first_page = tl.load(key_offsets + run - 1, is_sequence, 0).to(tl.int32)
    key_count = (tl.load(key_offsets + run, is_sequence, 0).to(tl.int32) - first_page) * PAGE_SIZE
    if last_lengths is not None:
        last_length = tl.load(last_lengths + run - 1, is_sequence, 0).to(tl.int32)
        key_count += tl.minimum(last_length, PAGE_SIZE) - PAGE_SIZE
    key_count = tl.maximum(key_count, 0)

    rows = first_row + tl.arange(0, ROWS)
    is_query = rows < query_count * GROUP
    heads = (
        (first_query + rows // GROUP).to(tl.int64) * KEY_HEADS + key_head
    ) * GROUP + rows % GROUP
    queries = load_rows(q, heads, is_query, STRIDE, SIZE)
    if ROPE_SIZE:
        rope_queries = load_rows(q_rope, heads, is_query, ROPE_STRIDE, ROPE_SIZE)
    seen = tl.zeros((ROWS,), tl.int32) + key_count
    if CAUSAL:
        seen = tl.maximum(seen - tl.maximum(query_count - 1 - rows // GROUP, 0), 0)
    unmasked = tl.min(seen) // KEYS * KEYS

    row_max = tl.full((ROWS,), -float("inf"), tl.float32)
    row_sum = tl.zeros((ROWS,), tl.float32)
    acc = tl.zeros((ROWS, VALUE_SIZE), tl.float32)
    for MASKED in tl.static_range(2):
        for start in range(unmasked if MASKED else 0, tl.max(seen) if MASKED else unmasked, KEYS):
            positions = start + tl.arange(0, KEYS)
            present = positions < key_count if MASKED else None
            slots = first_page + positions // PAGE_SIZE
            if pages is not None:
                slots = tl.load(pages + slots, present, 0 if MASKED else None)
            key_rows = (
                slots.to(tl.int64) * PAGE_SIZE + positions % PAGE_SIZE
            ) * KEY_HEADS + key_head
            keys = load_rows(k, key_rows, present, STRIDE, SIZE)
            scores = tl.dot(queries, keys.T)
            if ROPE_SIZE:
                rope_keys = load_rows(k_rope, key_rows, present, ROPE_STRIDE, ROPE_SIZE)
                scores = tl.dot(rope_queries, rope_keys.T, scores)
            values = keys if v is None else load_rows(v, key_rows, present, VALUE_SIZE, VALUE_SIZE)
            scores *= scale
            if MASKED:
                scores = tl.where(positions[None, :] < seen[:, None], scores, -float("inf"))
            new_max = tl.maximum(row_max, tl.max(scores, 1))
            shift = tl.where(new_max == -float("inf"), 0.0, new_max)
            weights, rescale = tl.exp2(scores - shift[:, None]), tl.exp2(row_max - shift)
            row_max, row_sum = new_max, row_sum * rescale + tl.sum(weights, 1)
            acc = tl.dot(weights.to(values.dtype), values, acc * rescale[:, None])

    unseeing = tl.where(key_count > 0, float("nan"), 0.0) if NAN_IF_MASKED else 0.0
    row_sum = tl.where(seen > 0, row_sum, 1.0)
    acc *= tl.where(seen > 0, 1 / row_sum, unseeing)[:, None]
    at = output + heads[:, None] * VALUE_SIZE + tl.arange(0, VALUE_SIZE)[None, :]
    tl.store(at, acc.to(output.dtype.element_ty), is_query[:, None])
    tl.store(lse + heads, (row_max + tl.log2(row_sum)) * LSE_UNIT, is_query)


def paged_prefill(
    *,
    q: torch.Tensor,
    k: torch.Tensor,
    key_offsets: torch.Tensor,
    scale: float,
    v: torch.Tensor | None = None,
    q_rope: torch.Tensor | None = None,
    k_rope: torch.Tensor | None = None,
    query_offsets: torch.Tensor | None = None,
    pages: torch.Tensor | None = None,
    last_lengths: torch.Tensor | None = None,
    causal: bool,
    nan_if_masked: bool,
    base_two: bool,
    rows: int = 64,
    keys: int = 32,
    warps: int = 4,
    stages: int = 2,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output and the log-sum-exp. With no `query_offsets`, each sequence has one query.

    With no `v`, the keys are the values too, and have no axis of heads (MLA).
    """
    tokens, heads, stride = q.shape
    key_heads, value_size = (1, stride) if v is None else v.shape[-2:]
    output = q.new_empty((tokens, heads, value_size))
    lse = q.new_empty((tokens, heads), dtype=torch.float32)
    size = 1 << stride.bit_length() - 1
    if size < stride:  # A head of 192 is multiplied in two parts.
        q_rope, k_rope = q[..., size:], k[..., size:]
    rope_size = 0 if q_rope is None else q_rope.shape[-1]
    sequences, group = max(len(key_offsets) - 1, 0), heads // key_heads
    paged_prefill_kernel[((tokens * group // rows + sequences + 2) * key_heads,)](
        *(q, q_rope, k, k_rope, v, query_offsets, key_offsets, pages, last_lengths, output, lse),
        *(scale * math.log2(math.e), sequences, tokens),
        *(key_heads, group, 1 if pages is None else k.shape[1]),
        *(size, stride, rope_size, stride if size < stride else rope_size, value_size),
        *(causal, nan_if_masked, 1.0 if base_two else math.log(2), rows, keys),
        num_warps=warps,
        num_stages=stages,
        # Fused, score × scale − maximum keeps the product's rounding error, and exp2 can overflow.
        enable_fp_fusion=False,
    )
    return output, lse
