"""Recipes for device_oracle.cpp, which draws and checks as `draws` and `oracle` do on the host."""

from pathlib import Path
from typing import Any

import numpy as np

from kernwright.core.problem import Array, Shape
from kernwright.matrix_files.csr import Csr
from kernwright.problems.sparse import draws, oracle
from kernwright.targets.device_oracle import DeviceCheck, DrawnArray, Recipe

SOURCE = Path(__file__).with_suffix(".cpp")
CHUNK_ENTRIES = 1 << 24
"""C is checked in chunks of so many entries, with 20 bytes of scratch for each."""

INDEX = np.dtype(np.int32)


def secret_values(seed: int, name: str, shape: Shape, dtype: np.dtype[Any]) -> DrawnArray:
    return DrawnArray(name, shape, dtype, ("values", dtype.itemsize, *draws.value_keys(seed, name)))


def pattern_sources(*matrices: Csr) -> list[Array]:
    return [array for matrix in matrices for array in (matrix.offsets, matrix.columns)]


def secret_pattern(
    seed: int, name: str, matrix: Csr, place: int, *, rotation: str | None
) -> tuple[DrawnArray, DrawnArray]:
    """`place` is the matrix's among those given to `pattern_sources`."""
    shift, dropped = draws.pattern_changes(seed, name, matrix, rotation)
    changes = 2 * place, shift, len(dropped), *dropped
    return (
        DrawnArray(f"{name}_offsets", (matrix.rows + 1,), INDEX, ("offsets", *changes)),
        DrawnArray(f"{name}_columns", (matrix.nnz - len(dropped),), INDEX, ("columns", *changes)),
    )


def product_check(dtype: np.dtype[Any], cols: int) -> DeviceCheck:
    return DeviceCheck(("product", *_tolerance(dtype), cols, CHUNK_ENTRIES), _csr_names("abc"))


def dense_check(dtype: np.dtype[Any], cols: int) -> DeviceCheck:
    return DeviceCheck(("dense", *_tolerance(dtype), cols), (*_csr_names("a"), "x", "y"))


def _tolerance(dtype: np.dtype[Any]) -> Recipe:
    bound = oracle.error_bound(dtype, worst_case=False)
    return dtype.itemsize, bound.root, bound.linear, bound.underflow


def _csr_names(matrices: str) -> tuple[str, ...]:
    return tuple(f"{name}_{part}" for name in matrices for part in ("offsets", "columns", "values"))
