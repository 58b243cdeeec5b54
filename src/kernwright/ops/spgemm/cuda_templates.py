"""The CUDA SpGEMM templates. README.md explains the methods and the knobs.

Every method is right for any matrices, so features only decide which are worth a trial, and in
what order. The time estimates serve that ordering alone; they were fitted on an H200.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device
from kernwright.ops.spgemm.cuda_reuse_templates import reuse_templates
from kernwright.problems.sparse.candidates import native_candidate, tunable
from kernwright.problems.sparse.contracts import VALUE_BYTES
from kernwright.problems.sparse.features import ProductFeatures, Spread

KERNELS = Path(__file__).parent / "cuda"

# These mirror the kernels.
WARP = 32
TILE_PRODUCTS, TILE_ENTRIES = 8, 4
MERGE_THREADS, MERGE_ENTRIES, MERGE_PRODUCTS = 128, 9, 1024
WARP_ROWS, WARP_OVERHEAD_BYTES = 4, 640
BLOCK_OVERHEAD_BYTES = 1792
MAX_UNCOUNTED = 2**27
MASK_ENTRIES = 1023

NARROW_COLUMNS = 2**16
"""Up to here, the planned product's bitmaps are cheap."""
LARGE_PRODUCTS = 2**25
"""From here on, the binned product's launches are paid for."""
RESIDENT = (2, 3, 4, 5, 6, 8)
ALL_SHARED_KB = 228
WORTH_A_TRIAL = 2.0  # Times the best estimate.


class Method(IntEnum):
    TWO_PASSES = 0
    SINGLE_PASS = 1
    TILES = 2
    MERGES = 3
    WARPS = 4


@dataclass(frozen=True)
class _Option:
    estimate_us: float
    template: Template


def one_shot_candidate(name: str = "spgemm", **params: int) -> Candidate:
    return native_candidate(name, KERNELS / "spgemm.cu", params)


def binned_candidate(**params: int) -> Candidate:
    return native_candidate("spgemm_binned", KERNELS / "spgemm_binned.cu", params)


def general_candidate(products: float) -> Candidate:
    """For matrices of which only their products can be guessed. It gives C no room to spare."""
    if products >= LARGE_PRODUCTS:
        return binned_candidate(room=1)
    return one_shot_candidate(method=Method.TWO_PASSES, threads=256, shared_kb=ALL_SHARED_KB)


def templates(
    f: ProductFeatures, device: Device, dtype: str, reuse_pattern: bool
) -> list[Template]:
    value_bytes = VALUE_BYTES[dtype]
    if reuse_pattern:
        return reuse_templates(f, device, value_bytes)
    options = _one_shot_options(f, device, value_bytes)
    options.sort(key=lambda option: option.estimate_us)
    limit_us = WORTH_A_TRIAL * options[0].estimate_us
    return [option.template for option in options if option.estimate_us <= limit_us]


def _one_shot_options(f: ProductFeatures, device: Device, value_bytes: int) -> list[_Option]:
    prefetch = int((f.a.nnz + f.b.nnz) * (value_bytes + 4) <= device.cache_bytes / 2)
    options: list[_Option | None] = [*_general_options(f, prefetch)]
    if _suits_one_launch(f):
        options.append(_tiles(f, prefetch))
        options.append(_merges(f, device, value_bytes, prefetch))
        options.append(_warps(f, device, value_bytes, prefetch))
    return [option for option in options if option]


def _general_options(f: ProductFeatures, prefetch: int) -> list[_Option]:
    """The methods for rows of any kind."""
    binned = _binned(f)
    suits_masks = f.collision_rate >= 4 and f.row_length.p90 <= MASK_ENTRIES
    suits_bitmaps = f.b.cols <= NARROW_COLUMNS and not suits_masks
    if f.products > (MAX_UNCOUNTED if suits_bitmaps else LARGE_PRODUCTS):
        return [binned]
    planned = _planned(f, prefetch)
    heaviest_us = 1.2e-3 * f.row_products.max  # The planned product gives it one block.
    if heaviest_us < max(planned.estimate_us, binned.estimate_us):
        return [planned]
    return [binned, _Option(heaviest_us, planned.template)]


def _binned(f: ProductFeatures) -> _Option:
    longest = f.row_length.max
    guess = {
        "threads": 512 if f.row_products.p90 > 512 else 256,
        "long_threads": 1024 if longest > 12_000 else 512 if longest > 4000 else 256,
        "word_products": 4,
        "lane_products": 32,
        "mask_kb": 164,
    }
    choices = {
        "threads": (256, 512),
        "long_threads": (256, 512, 1024),
        "word_products": (2, 4, 8),
        "lane_products": (16, 32, 64),
        "mask_kb": (132, 164, 196),
    }
    if f.collision_rate < 2 or f.row_products.mean < 64:
        work_us = 1.45e-5 * f.products + 2e-5 * f.a.rows  # As tiles.
    else:
        work_us = 2e-6 * f.products + 1.4e-5 * f.nnz + 2e-4 * f.a.rows
    return _Option(130 + work_us, tunable(binned_candidate(), choices, [guess]))


def _suits_one_launch(f: ProductFeatures) -> bool:
    """Whether the room that a direct method takes for C is enough, and not far too much."""
    if not f.products:
        return False
    room = min(2 * f.a.nnz * f.b.nnz / f.b.rows, f.a.rows * f.b.cols, MAX_UNCOUNTED)
    return f.nnz <= room <= 2.4 * f.products


def _planned(f: ProductFeatures, prefetch: int) -> _Option:
    if f.row_length.max > 30_000:
        threads = 1024
    elif f.row_length.max > 12_000 or f.row_products.max > f.products / 400:
        threads = 512
    else:
        threads = 256 if f.row_products.max > 128 * TILE_PRODUCTS else 128
    method = Method.SINGLE_PASS if f.products <= MAX_UNCOUNTED else Method.TWO_PASSES
    candidate = one_shot_candidate("spgemm_planned", prefetch=prefetch, shared_kb=ALL_SHARED_KB)
    methods = (int(Method.TWO_PASSES), int(Method.SINGLE_PASS))
    choices = {"method": methods, "threads": (128, 256, 512, 1024)}
    template = tunable(candidate, choices, [{"method": int(method), "threads": threads}])
    return _Option(40 + 1.3e-5 * f.products + 1e-4 * f.a.rows, template)


def _rows_in(capacity: int, spread: Spread, deviations: float) -> float:
    """The number of rows whose sum stays so many standard deviations below `capacity`."""
    margin = deviations * spread.std
    root = (math.sqrt(margin**2 + 4 * spread.mean * capacity) - margin) / (2 * spread.mean)
    return root**2


def _tiles(f: ProductFeatures, prefetch: int) -> _Option | None:
    # A block that overflows holds up all later ones, which a short kernel can least afford.
    is_small = f.products < 1e7
    threads, deviations = (128, 6.0) if is_small else (256, 4.7)
    products, entries = threads * TILE_PRODUCTS, threads * TILE_ENTRIES
    if f.row_products.max > products or f.a.row_length.max > entries:
        return None
    by_products = _rows_in(products, f.row_products, deviations)
    if is_small:  # Long rows tend to be neighbours.
        long_row = math.sqrt(f.row_products.p90 * f.row_products.p99)
        by_products = min(by_products, 1.15 * products / max(long_row, 1))
    rows = max(1, min(threads, by_products, _rows_in(entries, f.a.row_length, deviations)))
    choices = {max(1, min(threads, int(rows * scale))) for scale in (0.5, 0.7, 0.85, 1, 1.1)}
    candidate = one_shot_candidate(
        "spgemm_tiles", method=Method.TILES, threads=threads, shared_kb=132, prefetch=prefetch
    )
    template = tunable(candidate, {"block_rows": sorted(choices)}, [{"block_rows": int(rows)}])
    return _Option(22 + 1.3e-5 * products * f.a.rows / int(rows), template)


def _merges(f: ProductFeatures, device: Device, value_bytes: int, prefetch: int) -> _Option | None:
    entries = f.a.row_length.max
    if entries > MERGE_ENTRIES or f.b.row_length.max > MERGE_PRODUCTS // MERGE_ENTRIES:
        return None
    # Merging lives on the L1 cache, so it takes as little shared memory as holds its results.
    block_bytes = MERGE_THREADS * (value_bytes + 4) * f.row_length.p90
    shared_kb = 132 if _residents(device, 132, block_bytes)[-1:] >= (5,) else 196
    choices = _residents(device, shared_kb, block_bytes)
    if not choices:
        return None
    candidate = one_shot_candidate(
        "spgemm_merges",
        method=Method.MERGES,
        row_entries=entries,
        shared_kb=shared_kb,
        prefetch=prefetch,
    )
    template = tunable(candidate, {"resident": choices}, [{"resident": choices[-1]}])
    steps = f.a.rows * f.row_length.p90 * max(f.a.row_length.p99, 5)
    if f.products > LARGE_PRODUCTS and f.collision_rate < 1.1:  # Its loads miss that cache.
        steps *= 1.8
    return _Option(12 + 0.4 * f.row_length.max + 2.1e-6 * steps, template)


def _residents(device: Device, shared_kb: int, block_bytes: float) -> tuple[int, ...]:
    """The numbers of blocks on a multiprocessor that leave each so much shared memory."""
    budget = min(shared_kb * 1024, device.shared_bytes_per_block + 1024)
    return tuple(n for n in RESIDENT if budget // n - BLOCK_OVERHEAD_BYTES >= block_bytes)


def _warp_us(f: ProductFeatures) -> float:
    """The time for a warp to each row: that of the longest row, or of all."""
    pieces_each = math.ceil(f.products / max(f.a.nnz, 1) / WARP)
    longest = max(f.a.row_length.max * pieces_each, f.row_products.max / WARP)
    return max(0.17 * longest, 1.5e-3 * f.a.rows + 1e-4 * f.a.nnz * pieces_each)


def _warps(f: ProductFeatures, device: Device, value_bytes: int, prefetch: int) -> _Option | None:
    dense_bytes = value_bytes * (f.row_span.max + WARP)
    ranked_bytes = f.row_span.max * 6 / WARP + (value_bytes + 4) * f.row_length.max
    block_bytes = WARP_ROWS * (WARP_OVERHEAD_BYTES + min(dense_bytes, ranked_bytes))
    choices = _residents(device, ALL_SHARED_KB, block_bytes)
    if not choices:
        return None
    # Once all rows run at the same time, more room for each is worth more than more blocks.
    at_once = (n for n in choices if n * WARP_ROWS * device.processors >= f.a.rows)
    resident = next(at_once, choices[-1])
    shared_kb = 196 if resident in _residents(device, 196, block_bytes) else ALL_SHARED_KB
    candidate = one_shot_candidate(
        "spgemm_warps", method=Method.WARPS, shared_kb=shared_kb, prefetch=prefetch
    )
    choices = _residents(device, shared_kb, block_bytes)
    template = tunable(candidate, {"resident": choices}, [{"resident": resident}])
    return _Option(14 + _warp_us(f) * max(1, 5 / choices[-1]), template)
