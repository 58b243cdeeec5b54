"""Pairs of matrices that reach each method of the binned SpGEMM, and its limits."""

import itertools

import numpy as np
import scipy.sparse as sp
from support.product_examples import banded, from_rows, scattered, stencil


def _rows_of(matrix):
    return np.split(matrix.indices, matrix.indptr[1:-1])


def _blocks(rng, unknowns):
    """A mesh with several unknowns at a node. A few missing entries spoil some of its blocks."""
    mesh = sp.kron(stencil(24, [-7, -5, -2, -1, 0, 1, 2, 5, 7], rng), np.ones((unknowns,) * 2))
    rows = [row[rng.random(len(row)) > 0.005] for row in _rows_of(mesh.tocsr())]
    return from_rows(rows[:50], len(rows), rng), from_rows(rows, len(rows), rng)


def _stencil_of_27(rng):
    steps = np.array([*itertools.product((-1, 0, 1), repeat=3)]) @ (1, 40, 170)
    b = stencil(400, steps, rng)
    return b[:40], b


def _scattered_among_stencils(rng):
    """Rows 0 and 1 escape the sample, with too many words and too many entries."""
    band = _rows_of(banded(200, 6, rng))
    odd = [rng.integers(0, 60_000, 200), np.arange(220)]
    b = from_rows([*band, *odd], 60_000, rng)
    alike = [range(first, first + 13) for first in range(6, 180)]
    rows = [[100, 101, 200], [100, 101, 201], *alike]
    return from_rows(rows, 202, rng), b


def _scattered_among_blocks(rng):
    """The first three rows repeat each other, and escape the sample together."""
    a, b = _scattered_among_stencils(rng)
    odd = [*range(100, 140), 200]
    alike = [range(first, first + 41) for first in range(6, 86)]
    return from_rows([row for row in (odd, *alike) for _ in range(3)], a.shape[1], rng), b


def _unpacked_row(rng):
    """A row of B too long to be packed, met by rows whose columns suit masks."""
    b = from_rows([range(40), range(4200), *[range(i, i + 300) for i in range(16)]], 5000, rng)
    return from_rows([[0, 1, 2], *[range(2, 18)] * 5], 18, rng), b


def _many_words(rng):
    used = np.sort(rng.choice(1_000_000, 380, replace=False))
    b = from_rows([rng.choice(used, 60) for _ in range(90)], 1_000_000, rng)
    return scattered([12, 30, 50, 80, 150, 150, 150], 90, rng), b


def _hubs(rng):
    """Hubs alone, searched and read, among short rows. Some other products share their columns."""
    hubs = [rng.integers(0, 9000, length) for length in (300, 700, 2500)]
    b = from_rows([*hubs, *(rng.integers(0, 9000, 9) for _ in range(40)), []], 9000, rng)
    rows = [[0], [2, 43]]
    for hub, others in itertools.product(range(3), (1, 6, 9, 27)):
        rows += [[hub, *rng.choice(range(3, 44), others, replace=False)], [3, 4, 5], []]
    return from_rows(rows, 44, rng), b


def _dense_constraints(rng):
    """A·Aᵀ with huge rows: every row of B has some of the same few columns."""
    dense = [np.flatnonzero(rng.random(18_000) < share) for share in (0.95, 1)]
    a = from_rows([*([i] for i in range(0, 18_000, 40)), *dense], 18_000, rng)
    return a, a.T.tocsr()


def _long_rows_among_short(rng):
    """Gaps at the start, at the end and side by side, one with more entries than a tile."""
    b = scattered([*[3] * 1500, *[200] * 50], 300_000, rng)
    short = _rows_of(scattered(rng.poisson(3, 1100), 1500, rng))
    long = [range(1500, 1500 + count) for count in (12, 25, 50)]
    rows = [long[0], *short[:500], long[1], long[0], range(1500), *short[500:], long[2]]
    return from_rows(rows, 1550, rng), b


BINNED_EXAMPLES = {
    "blocks of three": lambda r: _blocks(r, 3),
    "blocks of four": lambda r: _blocks(r, 4),
    "stencil of 27": _stencil_of_27,
    "scattered among stencils": _scattered_among_stencils,
    "scattered among blocks": _scattered_among_blocks,
    "unpacked row": _unpacked_row,
    "many words": _many_words,
    "hubs": _hubs,
    "dense constraints": _dense_constraints,
    "long rows among short": _long_rows_among_short,
}
