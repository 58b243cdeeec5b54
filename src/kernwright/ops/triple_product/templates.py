"""The kernels of R·A·P, and their knobs. SpGEMM's kernels for a reused pattern do the work."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device, DeviceKind
from kernwright.ops.spgemm import cpu_templates, cuda_templates
from kernwright.ops.spgemm.cuda_reuse_templates import (
    GATHER_BYTES,
    PERMUTE_PRODUCTS,
    RESIDENT,
    ReuseMethod,
)
from kernwright.problems.sparse.candidates import native_candidate, tunable
from kernwright.problems.sparse.cpu_tuning import (
    SLEEPING_FACTOR,
    SWITCH,
    thread_choices,
    threads_for,
)

FOLDER = Path(__file__).parent

SLOT_BYTES = 2
ALWAYS_SLOTS = 1 << 16
MEMORY_SHARE = 1 / 8
"""Of the device's, for what set-up records of each product."""
CLEARLY_FEWER = 0.75
"""Between like counts R·A goes first, since its rows are the longer ones in multigrid."""
HOPELESS_RATIO = 100
"""An association that starts with this many times the products may not even fit in memory."""


class ProductCounts(NamedTuple):
    """The multiplications of the two ways to start, and about the most that follow either."""

    left: float
    right: float
    second: float

    @property
    def right_first(self) -> bool:
        return self.right < CLEARLY_FEWER * self.left

    @property
    def likely_orders(self) -> list[int]:
        """The values of `right_first` that are worth a trial, the likelier first."""
        fewer, more = sorted((self.left, self.right))
        first = int(self.right_first)
        return [first, 1 - first] if more <= HOPELESS_RATIO * fewer else [first]

    @property
    def total(self) -> float:
        return (self.right if self.right_first else self.left) + self.second


def product_counts(left: float, right: float, r_nnz: int, a_rows: int) -> ProductCounts:
    """`left` and `right` are the multiplications of R·A and of A·P."""
    return ProductCounts(left, right, r_nnz * right / max(a_rows, 1))


@functools.cache
def reuse_candidate(kind: DeviceKind) -> Candidate:
    entry = "cuda/triple_product.cu" if kind == "cuda" else "cpu/triple_product.cpp"
    spgemm = (cuda_templates if kind == "cuda" else cpu_templates).KERNELS
    return native_candidate("triple_product", FOLDER / entry, folders=(FOLDER, spgemm))


@functools.cache
def fused_candidate() -> Candidate:
    """One shot, on the CPU."""
    return native_candidate("R·A·P in one pass", FOLDER / "cpu" / "fused_rows.cpp")


def first_guess(counts: ProductCounts, device: Device) -> dict[str, int]:
    most_bytes = MEMORY_SHARE * device.memory_bytes / max(counts.total, 1)
    if device.kind == "cuda":
        method = ReuseMethod.GATHER if most_bytes >= GATHER_BYTES else ReuseMethod.SCATTER
        if method == ReuseMethod.GATHER and counts.total >= PERMUTE_PRODUCTS:
            method = ReuseMethod.PERMUTE
        return {"right_first": int(counts.right_first), "method": int(method), "resident": 8}
    threads = threads_for(counts.total / SLEEPING_FACTOR)
    return {
        "right_first": int(counts.right_first),
        "threads": max(each for each in thread_choices(device) if each <= threads),
        "slot_collisions": ALWAYS_SLOTS if most_bytes >= SLOT_BYTES else 4,
        "chunk_products": 1 << 14,
        "prefetch_rows": 0,
        "stream_stores": 0,
    }


def template(counts: ProductCounts, device: Device) -> Template:
    first = first_guess(counts, device)
    choices: dict[str, Sequence[int]]
    if device.kind == "cuda":
        scatter = int(ReuseMethod.SCATTER)
        choices = {"method": sorted({first["method"], scatter}), "resident": RESIDENT}
        changes = [{"method": scatter}]
    else:
        choices = {
            "threads": thread_choices(device),
            "slot_collisions": sorted({0, 4, first["slot_collisions"]}),
            "chunk_products": (1 << 12, 1 << 14, 1 << 16),
            "prefetch_rows": (0, 8, 16),
            "stream_stores": SWITCH,
        }
        changes = [{"threads": device.processors}, {"prefetch_rows": 16}]
    changes = [*({"right_first": order} for order in counts.likely_orders), *changes]
    guesses = (first | change for change in changes)
    choices["right_first"] = sorted(counts.likely_orders)
    return tunable(reuse_candidate(device.kind), choices, guesses)
