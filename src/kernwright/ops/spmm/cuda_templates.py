"""The CUDA templates for SpMV and SpMM, and the first guesses that a matrix's features suggest."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device
from kernwright.problems.sparse.candidates import native_candidate, tunable
from kernwright.problems.sparse.contracts import VALUE_BYTES
from kernwright.problems.sparse.features import MatrixFeatures

Settings = dict[str, int]

KERNELS = Path(__file__).parent / "cuda"

# The thresholds were fitted on an H100 for small SpMV, and on an H200 for the rest. A load is A's
# entries for each multiprocessor: a call is bound by latency under the small loads, and by
# bandwidth from the streaming load on.
_TINY_LOAD, _SMALL_LOAD, _MIDDLING_LOAD, _STREAMING_LOAD = 250, 500, 1600, 6000
_STAGGERED_LOAD, _PADDED_LOAD, _HEAVY_LOAD = 1000, 2200, 20_000
_PANEL_SPAN, _PANEL_ROWS = 1 << 15, 8192
_MOSTLY_FAR, _HALF_FAR = 0.6, 0.35
_SHORT_ROWS, _LONG_ROWS = 7, 12
_SLIGHT_OVERLAP, _SOME_OVERLAP, _HIGH_OVERLAP, _NEARLY_EQUAL = 0.05, 0.3, 0.5, 0.8
_BLOCK_OVERLAP = 2 / 3
_EVEN_SPREAD = 0.2
_DOMINANT_ROW = 0.01
_WINDOW_BYTES = 48 << 10
_NARROW_ROW_BYTES, _ONE_STRIP_BYTES = 64, 256
_WIDEST_STRIP_BYTES = 400_000
_CACHES_OF_STRIP = 3
"""With hubs among its rows, a strip of X gains from L2 even if it is this many times as large."""


@dataclass(frozen=True)
class TunableKernel:
    name: str
    entry: str
    choices: dict[str, tuple[int, ...]]

    def candidate(self) -> Candidate:
        return native_candidate(self.name, KERNELS / self.entry)

    def template(self, guesses: Sequence[Settings], held: Collection[str] = ()) -> Template:
        """The knobs in `held` make no difference here, and keep the kernel's own defaults."""
        free = {name: values for name, values in self.choices.items() if name not in held}
        return tunable(self.candidate(), free, ({k: guess[k] for k in free} for guess in guesses))


SPMV = TunableKernel(
    "SpMV",
    "spmv.cu",
    {
        "slices": (0, 1, 2),
        "panels": (0, 1),
        "row_segments": (0, 1, 2, 4, 6, 8),
        "threads": (64, 128, 256, 512),
        "entries": (4, 8),
        "stagger": (0, 1),
        "window": (0, 1),
    },
)
SPMM = TunableKernel(
    "SpMM",
    "spmm.cu",
    {
        "bundle": (1, 2, 3, 4),
        "steps": (8, 16, 32, 64, 128),
        "strip": (256, 512, 1024),
        "loads": (1, 2),
        "threads": (128, 256),
        "side": (1, 16),
        "prefetch": (0, 1, 2),
        "reorder": (0, 1),
    },
)


def templates(features: MatrixFeatures, columns: int, device: Device, dtype: str) -> list[Template]:
    """One template, whose knobs are all read at run time. One column means SpMV."""
    value_bytes = VALUE_BYTES[dtype]
    if columns == 1:
        return [SPMV.template(_vector_guesses(features, device, value_bytes))]
    load, row_bytes = features.nnz / device.processors, columns * value_bytes
    if load >= _STREAMING_LOAD:
        guesses = _large_guesses(features, row_bytes, device)
    elif row_bytes <= _NARROW_ROW_BYTES:
        guesses = _narrow_guesses(features, load)
    elif row_bytes <= _ONE_STRIP_BYTES:
        guesses = _one_strip_guesses(features, load)
    else:
        guesses = _wide_guesses(features, load, row_bytes)
    return [SPMM.template(guesses, held=("strip", "side") if row_bytes <= _ONE_STRIP_BYTES else ())]


def converts_on_device(settings: Settings) -> bool:
    """Whether set-up leaves A's entries on the device, which makes it tens of times quicker."""
    if "bundle" in settings:
        return settings["bundle"] == 1 and not settings["reorder"]
    return not (settings["panels"] or settings["row_segments"])


def _vector_guesses(features: MatrixFeatures, device: Device, value_bytes: int) -> list[Settings]:
    lengths, load = features.row_length, features.nnz / device.processors
    plain = dict.fromkeys(SPMV.choices, 0) | {"threads": 256, "entries": 4}
    plain |= {"stagger": int(load >= _STAGGERED_LOAD)}
    # A tile that holds the longest row whole spares it the meetings between blocks.
    tiles = plain | {"threads": 512 if lengths.max > 512 else 256}
    if load < _STREAMING_LOAD:
        segments = plain | {"row_segments": 1, "threads": 128 if load < _TINY_LOAD else 256}
        others = [segments | {"stagger": 1 - plain["stagger"]}, segments | {"threads": 512}]
        # Row segments pad every row, and with many short rows those bytes outweigh their speed.
        pads_much = load >= _PADDED_LOAD and lengths.mean < _LONG_ROWS
        return [tiles, segments, *others] if pads_much else [segments, tiles, *others]

    is_heavy = load >= _HEAVY_LOAD and lengths.max < _DOMINANT_ROW * features.nnz
    tiles = plain | {"entries": 8} if is_heavy else tiles
    others = [tiles, tiles | {"entries": 12 - tiles["entries"]}, tiles | {"threads": 128}]
    spans, overlap = features.row_span, features.neighbour_overlap
    if spans.p99 * value_bytes <= _WINDOW_BYTES:
        windows = plain | {"entries": 8, "window": 1}
        others.insert(0 if overlap < _SOME_OVERLAP else 1, windows)
    elif overlap < _SLIGHT_OVERLAP:
        # Where only some of the links go far, as in a web graph, most spans are much the shorter.
        is_one_wave = features.rows <= _PANEL_ROWS * device.processors
        least_span = max(_PANEL_SPAN, (_HALF_FAR if is_one_wave else _MOSTLY_FAR) * spans.p90)
        others.insert(
            0 if spans.median >= least_span and load >= _HEAVY_LOAD else 1, tiles | {"panels": 1}
        )
    # Set-up takes slices only if they share enough tables, as on a structured grid.
    may_be_a_grid = lengths.max <= 2 * lengths.p90
    return [others[0] | {"slices": 2}, *others[1:]] if may_be_a_grid else others


def _large_guesses(features: MatrixFeatures, row_bytes: int, device: Device) -> list[Settings]:
    """Clustering pays on meshes. On graphs it gains nothing, and the device can lay A out."""
    lengths, overlap = features.row_length, features.neighbour_overlap
    has_long_rows = lengths.mean >= _LONG_ROWS
    is_skewed = lengths.std > lengths.mean
    shares_columns = overlap >= (_HIGH_OVERLAP if is_skewed else _SLIGHT_OVERLAP)
    is_grid = lengths.std <= _EVEN_SPREAD * lengths.mean and overlap >= _SOME_OVERLAP
    is_bundled = has_long_rows and shares_columns

    first = {"bundle": 1, "steps": 64 if has_long_rows else 32, "strip": 1024, "loads": 2}
    first |= {"threads": 256, "side": 16, "prefetch": 2, "reorder": int(is_bundled or is_grid)}
    if row_bytes <= _NARROW_ROW_BYTES:
        first |= {"steps": 16, "loads": 1, "threads": 128, "prefetch": 1}
    elif row_bytes <= _ONE_STRIP_BYTES and not has_long_rows:
        first |= {"loads": 1}
    is_wide = row_bytes > _ONE_STRIP_BYTES
    bundled = first | {"bundle": 3 if is_wide or overlap >= _BLOCK_OVERLAP else 2, "reorder": 1}
    if is_bundled:
        return [bundled, bundled | {"bundle": 5 - bundled["bundle"]}, first]
    if not is_wide:
        return [first, first | {"loads": 3 - first["loads"]}, first | {"steps": 2 * first["steps"]}]

    # One narrow strip at a time, so that its part of X stays in L2.
    in_cache = first | {"strip": _ONE_STRIP_BYTES, "side": 1, "steps": 32}
    strip_fits = features.cols * _ONE_STRIP_BYTES <= _CACHES_OF_STRIP * device.cache_bytes
    reaches_far = features.row_span.p90 >= features.cols / 4
    if reaches_far and (has_long_rows or (strip_fits and overlap < _SLIGHT_OVERLAP)):
        return [in_cache, in_cache | {"strip": 512}, first]
    return [first, in_cache, first | {"strip": 512}]


def _bundle(features: MatrixFeatures) -> int:
    """The bundle that pays at any width. Rows that are nearly equal mostly come in threes."""
    if features.row_length.mean < _LONG_ROWS or features.neighbour_overlap < _HIGH_OVERLAP:
        return 1
    return 3 if features.neighbour_overlap >= _NEARLY_EQUAL else 2


def _narrow_guesses(features: MatrixFeatures, load: float) -> list[Settings]:
    """A is most of the traffic, so padding and prefetches cost more than they do elsewhere."""
    bundle, is_small = _bundle(features), load < _SMALL_LOAD
    is_skewed = features.row_length.max > 512
    first = {
        "bundle": bundle,
        "steps": 32 if is_skewed else 16,
        "loads": 1,
        "threads": 256 if is_small else 128,
        "prefetch": 2 if is_small else 1,
        "reorder": 1,
    }
    return [
        first,
        first | {"bundle": 1 if bundle == 2 else 2},
        first | {"threads": 128 if is_small else 256},
        first | {"prefetch": 1 if is_small else 2},
    ]


def _one_strip_guesses(features: MatrixFeatures, load: float) -> list[Settings]:
    bundle = _bundle(features)
    loads = 1 if bundle == 1 and features.row_length.mean < _SHORT_ROWS else 2
    first = {
        "bundle": bundle,
        "steps": _steps(features, load) // (2 if loads == 1 else 1),
        "loads": loads,
        "threads": 256 if loads == 1 else 128,
        "prefetch": 2,
        "reorder": 1,
    }
    return [
        first,
        first | {"bundle": 1 if bundle == 2 else 2, "loads": 2, "threads": 128},
        first | {"loads": 3 - loads, "threads": 256},
        first | {"steps": first["steps"] // 2},
    ]


def _wide_guesses(features: MatrixFeatures, load: float, row_bytes: int) -> list[Settings]:
    """A is read once for many columns, so bundles pay even where their rows share little."""
    has_long_rows = features.row_length.mean >= _LONG_ROWS
    shares_columns = has_long_rows and features.neighbour_overlap >= _SOME_OVERLAP
    bundle = 3 if shares_columns or load < _MIDDLING_LOAD else 1
    # The widest strip leaves few teams in a block, so with little work most rows would be cut.
    widest = load * row_bytes >= _WIDEST_STRIP_BYTES
    first = {
        "bundle": bundle,
        "steps": _steps(features, load),
        "strip": 1024 if widest else 512,
        "loads": 2,
        "threads": 256,
        "side": 16,
        "prefetch": 2,
        "reorder": 1,
    }
    return [
        first,
        first | {"bundle": 2},
        first | {"bundle": 4 if bundle == 3 else 1, "strip": 512 if widest else 1024},
        first | {"threads": 128},
    ]


def _steps(features: MatrixFeatures, load: float) -> int:
    """A long walk over short rows spreads a block over more of X than L1 holds."""
    return 32 if load >= _MIDDLING_LOAD and features.row_length.mean < _LONG_ROWS else 64
