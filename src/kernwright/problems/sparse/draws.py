"""The inputs of a call: secret variations of a matrix, or the matrix as stored."""

import hashlib
import math
import random

import numpy as np
import numpy.typing as npt

from kernwright.core.problem import Allocate, Array, Shape
from kernwright.matrix_files.csr import Csr
from kernwright.problems.sparse import oracle

MOST_DROPPED = 32
ENTRIES_PER_DROP = 256
"""A small matrix loses fewer entries, so that it keeps its character."""

TELLING_VALUES = 16
"""Enough leading values to tell the stored input from a secret one."""

LOWEST_EXPONENTS = range(-12, 5)
"""Each array's values span eight binades, starting from one of these."""
LARGEST_VALUE = 2.0 ** (LOWEST_EXPONENTS[-1] + 8)


def secret_values(
    seed: int, name: str, shape: Shape, dtype: npt.DTypeLike, allocate: Allocate
) -> Array:
    values = allocate(shape, dtype)
    key, second_key, lowest_exponent = value_keys(seed, name)
    oracle.draw_values(values, (key, second_key), lowest_exponent)
    return values


def value_keys(seed: int, name: str) -> tuple[int, int, int]:
    """The generator's two keys, and the lowest exponent."""
    key, second_key, scale = _keys(seed, name)
    return key, second_key, LOWEST_EXPONENTS[scale % len(LOWEST_EXPONENTS)]


def secret_pattern(
    seed: int, name: str, matrix: Csr, allocate: Allocate, *, rotation: str | None
) -> tuple[Array, Array]:
    """The offsets and columns of `matrix` less a few entries.

    Its rows are rotated if a `rotation` is named, and as far as those of others that name it.
    """
    shift, dropped = pattern_changes(seed, name, matrix, rotation)
    offsets = allocate((matrix.rows + 1,), np.int32)
    columns = allocate((matrix.nnz - len(dropped),), np.int32)
    oracle.draw_pattern(matrix, shift, np.array(dropped, np.int64), offsets, columns)
    return offsets, columns


def pattern_changes(
    seed: int, name: str, matrix: Csr, rotation: str | None
) -> tuple[int, list[int]]:
    """The row that comes first, and the positions that are then left out."""
    chance = random.Random(_keys(seed, name)[0])
    shift = _keys(seed, rotation)[1] % matrix.rows if rotation and matrix.rows else 0
    most = min(MOST_DROPPED, math.ceil(matrix.nnz / ENTRIES_PER_DROP))
    return shift, sorted(chance.sample(range(matrix.nnz), chance.randint(most // 2, most)))


def stored_pattern(name: str, matrix: Csr, allocate: Allocate) -> dict[str, Array]:
    offsets, columns = copy(matrix.offsets, allocate), copy(matrix.columns, allocate)
    return {f"{name}_offsets": offsets, f"{name}_columns": columns}


def matrix_values(seed: int | None, name: str, matrix: Csr, nnz: int, allocate: Allocate) -> Array:
    """The stored values, or with a seed `nnz` secret ones."""
    if seed is None:
        return copy(matrix.values, allocate)
    return secret_values(seed, name, (nnz,), matrix.values.dtype, allocate)


def has_stored_values(drawn: Csr, stored: Csr) -> bool:
    return np.array_equal(drawn.values[:TELLING_VALUES], stored.values[:TELLING_VALUES])


def copy(array: Array, allocate: Allocate) -> Array:
    placed = allocate(array.shape, array.dtype)
    placed[...] = array
    return placed


def largest_value(matrix: Csr) -> float:
    return float(max(matrix.values.max(initial=0), -matrix.values.min(initial=0)))


def below_overflow(a: Csr, largest_factor: float) -> Csr:
    """`a`, scaled by a power of two if a sum of its products with such factors might overflow.

    An honest kernel would give inf or NaN there, and NaN must never pass.
    """
    sizes = (largest_value(a), largest_factor, float(a.row_lengths().max(initial=0)))
    excess = sum(math.frexp(size)[1] for size in sizes) + 2 - np.finfo(a.values.dtype).maxexp
    if excess <= 0:
        return a
    with np.errstate(under="ignore"):
        return a.with_values(np.ldexp(a.values, -excess))


def _keys(seed: int, name: str) -> list[int]:
    """Three words from which neither the seed nor another array's words can be worked out."""
    hashed = hashlib.blake2b(f"{name} {seed}".encode(), digest_size=24).digest()
    return [int(word) for word in np.frombuffer(hashed, "<u8")]
