"""GPU templates of paged attention. The first guesses measured best on Hopper."""

from dataclasses import replace
from pathlib import Path

from kernwright.core.candidate import Template
from kernwright.core.device import Device
from kernwright.problems.tensor import entries
from kernwright.problems.tensor.signature import Match

KERNELS = entries.Kernels(Path(__file__).parent)
CUDA_SIZES = {(64, 0), (128, 0), (256, 0), (512, 64)}
"""A head's size, and that of its rotary key."""
DECODE_BLOCK_BYTES = 66 << 10
PART_SIZES = (*entries.HEAD_SIZES, 512)
"""Of the parts of a head that Triton's kernel multiplies."""


def templates(match: Match, device: Device) -> list[Template]:
    if device.kind == "cpu" or match.roles["q"].dtype == "float32":
        return []
    form = _form(match)
    if form and match.operator == "paged_decode":
        return [_decode(match, form, device)]
    portable = _triton(replace(match, operator="paged_prefill"), device)
    if form and not form["kRopeSize"] and device.architecture == "sm_90":
        form |= entries.slots(match, "query_offsets")
        form |= entries.options(match, "causal", "nan_if_masked")
        choices = {"unlisted_waves": (0, 1, 2, 4)}
        return [KERNELS.cuda(match, form, choices, [(1,)], function="paged::prefill"), *portable]
    return portable


def _sizes(match: Match) -> tuple[int, int]:
    rope = match.roles.get("q_rope")
    return match.roles["q"].constant(2), rope.constant(2) if rope else 0


def _form(match: Match) -> entries.Form | None:
    q, k = match.roles["q"], match.roles["k"]
    pages, chosen = match.roles.get("pages"), match.roles.get("chosen")
    size, rope_size = _sizes(match)
    if (size, rope_size) not in CUDA_SIZES or not match.roles.get("v", k).like(k):
        return None
    if q.dtype != "bfloat16" or any(role.dtype == "int64" for role in match.roles.values()):
        return None
    return {
        **entries.slots(match, "q", "q_rope", "k", "k_rope", "v", "scale"),
        **entries.slots(match, "key_offsets", "last_lengths"),
        "kPages": chosen.slot if chosen else pages.slot if pages else entries.ABSENT,
        "kTopK": chosen.constant(1) if chosen else 0,
        "kPageSize": k.constant(1) if pages else 1,
        "kHeads": q.constant(1),
        "kKeyHeads": 1 if rope_size else k.constant(-2),
        "kSize": size,
        "kRopeSize": rope_size,
        **entries.options(match, "base_two"),
    }


def _decode(match: Match, form: entries.Form, device: Device) -> Template:
    choices = {
        "blocks_per_processor": (1, 2, 3),
        "splits_per_sequence": (1, 2, 4, 8),
        "least_keys": (64, 128, 256),
    }
    is_latent = "v" not in match.roles
    resident = min(device.shared_bytes_per_block // DECODE_BLOCK_BYTES, 2 if is_latent else 3)
    guess = (max(resident, 1), 2, 64 if is_latent else 128)
    return KERNELS.cuda(match, form, choices, [guess], function="paged::decode")


def _triton(match: Match, device: Device) -> list[Template]:
    size, rope_size = _sizes(match)
    if not rope_size:
        rope_size = size - (1 << size.bit_length() - 1)
        size -= rope_size
    value_size = match.roles.get("v", match.roles["k"]).constant(-1)
    if "chosen" in match.roles or not {size, rope_size or size, value_size} <= set(PART_SIZES):
        return []
    choices = {
        "rows": (16, 32, 64, 128),
        "keys": (16, 32, 64, 128),
        "warps": (4, 8),
        "stages": (1, 2, 3, 5),
    }
    widest, is_large = max(size, value_size), entries.has_large_shared_memory(device)
    if "query_offsets" not in match.roles:
        guesses = [(16, 32 if widest <= 256 else 16, 4, 2)]
    elif widest <= 128:
        guesses = [(128, 64, 8, 3), (64, 64, 4, 3)] if is_large else [(64, 32, 4, 2)]
    elif widest <= 256:
        guesses = [(128, 64, 8, 2), (128, 32, 8, 3)] if is_large else [(64, 32, 4, 1)]
    else:
        guesses = [(64, 64, 8, 2), (32, 64, 4, 2)] if is_large else [(32, 16, 8, 2)]
    return [KERNELS.triton(match, choices, guesses)]
