"""Reads a signature as attention over many sequences, with the inputs in FlashInfer's order."""

import math
from collections.abc import Iterator

from kernwright.problems.tensor.signature import Argument, Match, Signature

Roles = dict[str, Argument]
BASE_TWO_FACTORS = (2.0, math.log(2), math.log2(math.e))
MASKING_CALLS = ("masked_fill", "where")


def matches(signature: Signature) -> Iterator[Match]:
    if len(signature.outputs) != 2 or signature.in_place:
        return
    tensors = _grouped_heads(signature.floats) or _latent_heads(signature.floats)
    if not tensors or not _has_outputs(signature, tensors):
        return
    if not (tables := _tables(signature, tensors)):
        return
    is_prefill = "query_offsets" in tables
    masks = is_prefill and signature.calls(*MASKING_CALLS)
    options = {
        "causal": masks or (is_prefill and signature.calls("min", "tril", "triu")),
        # A softmax over masked scores gives NaN where a query comes before all the keys.
        "nan_if_masked": masks,
    }
    for scale in signature.reals:
        for base_two in (True,) if _shows_base_two(signature) else (False, True):
            operator = "paged_prefill" if is_prefill else "paged_decode"
            roles = tensors | tables | {"scale": scale}
            yield Match(signature, operator, roles, options | {"base_two": base_two})


def _grouped_heads(floats: list[Argument]) -> Roles | None:
    """Keys and values are [pages, page size, heads, size], or else [tokens, heads, size]."""
    if len(floats) != 3:
        return None
    q, k, v = floats
    if len(q.shape) != 3 or len(k.shape) not in (3, 4) or k.shape[:-1] != v.shape[:-1]:
        return None
    if not _alike_and_constant(floats) or q.shape[2] != k.shape[-1]:
        return None
    return None if q.constant(1) % k.constant(-2) else {"q": q, "k": k, "v": v}


def _latent_heads(floats: list[Argument]) -> Roles | None:
    """MLA: all heads share a latent vector, which is key and value, and a rotary key."""
    if len(floats) != 4 or any(len(item.shape) != 3 for item in floats):
        return None
    q, q_rope, k, k_rope = floats
    if q.shape[:2] != q_rope.shape[:2] or k.shape[:2] != k_rope.shape[:2]:
        return None
    if not _alike_and_constant(floats) or (q.shape[2], q_rope.shape[2]) != (
        k.shape[2],
        k_rope.shape[2],
    ):
        return None
    return {"q": q, "q_rope": q_rope, "k": k, "k_rope": k_rope}


def _alike_and_constant(floats: list[Argument]) -> bool:
    return all(
        item.dtype == floats[0].dtype and all(isinstance(n, int) and n for n in item.shape[1:])
        for item in floats
    )


def _has_outputs(signature: Signature, tensors: Roles) -> bool:
    (output, lse), q, v = signature.outputs, tensors["q"], tensors.get("v", tensors["k"])
    if (output.shape, output.dtype) != ((*q.shape[:2], v.shape[-1]), q.dtype):
        return False
    return (lse.shape, lse.dtype) == (q.shape[:2], "float32")


def _tables(signature: Signature, tensors: Roles) -> Roles | None:
    vectors, is_latent = signature.indices, "v" not in tensors
    if signature.tables:
        chosen, *others = signature.tables + vectors
        fits = chosen.shape[0] == tensors["q"].shape[0] and chosen.constant(1)
        return {"chosen": chosen} if is_latent and fits and not others else None
    is_prefill = len(vectors) > 1 and vectors[0].shape == vectors[1].shape
    needed = ["query_offsets"] * is_prefill + ["key_offsets"]
    if is_latent or len(tensors["k"].shape) == 4:
        needed += ["pages"] + ["last_lengths"] * (len(vectors) > len(needed) + 1)
    elif not is_prefill:
        return None
    return dict(zip(needed, vectors, strict=True)) if len(needed) == len(vectors) else None


def _shows_base_two(signature: Signature) -> bool:
    return signature.calls("log2") or any(
        math.isclose(literal, factor, rel_tol=1e-3)
        for literal in signature.literals()
        for factor in BASE_TWO_FACTORS
    )
