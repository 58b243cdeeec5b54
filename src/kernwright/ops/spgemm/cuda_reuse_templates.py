"""The CUDA SpGEMM templates for a reused pattern. README.md explains the methods and the knobs.

Every method is right for any matrices. The thresholds only order them; they were fitted on an H200.
"""

from enum import IntEnum
from pathlib import Path

from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device
from kernwright.problems.sparse.candidates import native_candidate, tunable
from kernwright.problems.sparse.features import ProductFeatures

KERNELS = Path(__file__).parent / "cuda"

# These mirror the kernels.
WARP_ROWS, SCATTER_OVERHEAD_BYTES, BLOCK_OVERHEAD_BYTES = 4, 672, 1792
GATHER_BYTES = 8
"""For each product. The permute takes about as much, most of it only for set-up."""

RESIDENT = (2, 3, 4, 5, 6, 8)
ALL_SHARED_KB = 228
MEMORY_SHARE = 1 / 4

PERMUTE_PRODUCTS = 2_500_000
"""With fewer, its second launch and its longer chain of loads cost more than it saves."""
GATHER_WORTH_A_TRIAL = 4 * PERMUTE_PRODUCTS
GROUPED_ROWS = 100
"""A warp takes a whole group, so a multiprocessor needs the work of so many heaviest rows."""
GROUPED_OVERLAP = 0.45
SCATTER_COLLISIONS = 5


class ReuseMethod(IntEnum):
    GATHER = 0
    SCATTER = 1
    SEARCH = 2
    PERMUTE = 3


def reuse_candidate(name: str = "spgemm_reuse", **params: int) -> Candidate:
    return native_candidate(name, KERNELS / "spgemm_reuse.cu", params)


def reuse_templates(f: ProductFeatures, device: Device, value_bytes: int) -> list[Template]:
    """The likeliest first."""
    scatter = _scatter(f, device, value_bytes)
    if GATHER_BYTES * f.products > MEMORY_SHARE * device.memory_bytes:
        return [scatter]
    gather = tunable(reuse_candidate("spgemm_gather", method=ReuseMethod.GATHER), {}, [{}])
    permute = _with_row_groups(f, device, "spgemm_permute", {}, method=ReuseMethod.PERMUTE)
    templates = [permute, gather] if f.products >= PERMUTE_PRODUCTS else [gather, permute]
    if f.products > GATHER_WORTH_A_TRIAL:
        templates.remove(gather)
    return [*templates, scatter] if f.collision_rate >= SCATTER_COLLISIONS else templates


def _with_row_groups(
    f: ProductFeatures,
    device: Device,
    name: str,
    choices: dict[str, tuple[int, ...]],
    **params: int,
) -> Template:
    """The guess is each knob's last choice. Set-up finds out whether there are groups."""
    if f.a.neighbour_overlap >= GROUPED_OVERLAP:
        has_many_rows = f.products >= GROUPED_ROWS * device.processors * f.row_products.max
        choices = choices | {"row_groups": (0, 1) if has_many_rows else (1, 0)}
    guess = {knob: values[-1] for knob, values in choices.items()}
    ordered = {knob: sorted(values) for knob, values in choices.items()}
    return tunable(reuse_candidate(name, **params), ordered, [guess])


def _scatter(f: ProductFeatures, device: Device, value_bytes: int) -> Template:
    block_bytes = WARP_ROWS * (SCATTER_OVERHEAD_BYTES + value_bytes * f.row_length.max)
    shared_kb = 132 if RESIDENT[-1] in _residents(device, 132, block_bytes) else ALL_SHARED_KB
    # A row that does not fit is summed in C itself.
    choices = {"resident": _residents(device, shared_kb, block_bytes) or RESIDENT}
    return _with_row_groups(
        f, device, "spgemm_scatter", choices, method=ReuseMethod.SCATTER, shared_kb=shared_kb
    )


def _residents(device: Device, shared_kb: int, block_bytes: float) -> tuple[int, ...]:
    """The numbers of blocks on a multiprocessor that leave each so much shared memory."""
    budget = min(shared_kb * 1024, device.shared_bytes_per_block + 1024)
    return tuple(n for n in RESIDENT if budget // n - BLOCK_OVERHEAD_BYTES >= block_bytes)
