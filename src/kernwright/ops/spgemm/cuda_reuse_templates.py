"""The CUDA SpGEMM templates for a reused pattern. README.md explains the methods and the knobs.

Every method is right for any matrices. The time estimates only order them; they were fitted on an
H200.
"""

import math
from enum import IntEnum
from pathlib import Path

from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device
from kernwright.problems.sparse.candidates import native_candidate, tunable
from kernwright.problems.sparse.features import ProductFeatures

KERNELS = Path(__file__).parent / "cuda"

# These mirror the kernels.
WARP = 32
WARP_ROWS, SCATTER_OVERHEAD_BYTES, BLOCK_OVERHEAD_BYTES = 4, 672, 1792
GATHER_BYTES = 8  # For each product.

RESIDENT = (2, 3, 4, 5, 6, 8)
ALL_SHARED_KB = 228
WORTH_A_TRIAL = 2.0  # Times the best estimate.


class ReuseMethod(IntEnum):
    GATHER = 0
    SCATTER = 1
    SEARCH = 2


def reuse_candidate(name: str = "spgemm_reuse", **params: int) -> Candidate:
    return native_candidate(name, KERNELS / "spgemm_reuse.cu", params)


def reuse_templates(f: ProductFeatures, device: Device, value_bytes: int) -> list[Template]:
    block_bytes = WARP_ROWS * (SCATTER_OVERHEAD_BYTES + value_bytes * f.row_length.max)
    shared_kb = 132 if RESIDENT[-1] in _residents(device, 132, block_bytes) else ALL_SHARED_KB
    # A row that does not fit is summed in C itself.
    choices = _residents(device, shared_kb, block_bytes) or RESIDENT
    candidate = reuse_candidate("spgemm_scatter", method=ReuseMethod.SCATTER, shared_kb=shared_kb)
    scatter = tunable(candidate, {"resident": choices}, [{"resident": choices[-1]}])
    options = [(_scatter_us(f), scatter)]
    if GATHER_BYTES * f.products <= device.memory_bytes / 4:
        gather = tunable(reuse_candidate("spgemm_gather", method=ReuseMethod.GATHER), {}, [{}])
        options.append((3 + 4.7e-6 * f.products, gather))
    options.sort(key=lambda option: option[0])
    return [template for time_us, template in options if time_us <= WORTH_A_TRIAL * options[0][0]]


def _residents(device: Device, shared_kb: int, block_bytes: float) -> tuple[int, ...]:
    """The numbers of blocks on a multiprocessor that leave each so much shared memory."""
    budget = min(shared_kb * 1024, device.shared_bytes_per_block + 1024)
    return tuple(n for n in RESIDENT if budget // n - BLOCK_OVERHEAD_BYTES >= block_bytes)


def _scatter_us(f: ProductFeatures) -> float:
    """The time for a warp to each row: that of the longest row, or of all."""
    pieces_each = math.ceil(f.products / max(f.a.nnz, 1) / WARP)
    longest = max(f.a.row_length.max * pieces_each, f.row_products.max / WARP)
    return 4 + 0.62 * max(0.17 * longest, 1.5e-3 * f.a.rows + 1e-4 * f.a.nnz * pieces_each)
