"""The native library that counts products, draws inputs and checks outputs."""

import ctypes
import enum
import functools
import os
from ctypes import byref, c_double, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from kernwright.core.errors import MachineError
from kernwright.core.problem import Array
from kernwright.matrix_files.csr import Csr
from kernwright.runtime.compiler import build_host_library

WORK_PER_THREAD = 100_000
"""Below this many steps, a thread takes longer to start than it saves."""

ERROR_FACTOR = 4
"""An entry of k terms may be off by this many times √k·u·(|A||B|). That covers the worst case up
to 16 terms, and beyond is over ten standard deviations of the rounding errors of random values."""


class _OracleCsr(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("rows", "cols", "nnz")),
        *((name, c_void_p) for name in ("offsets", "columns", "values")),
    )


class _OracleTolerance(ctypes.Structure):
    _fields_ = tuple((name, c_double) for name in ("root", "linear", "underflow"))


class _OracleMismatch(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("fault", "row", "column", "detail")),
        *((name, c_double) for name in ("expected", "actual", "bound")),
    )


class _Fault(enum.IntEnum):
    NONE = 0
    BAD_OFFSETS = 1
    OUT_OF_RANGE = 2
    UNSORTED = 3
    MISSING = 4
    SPURIOUS = 5
    WRONG_VALUE = 6


def draw_values(out: Array, keys: tuple[int, int], lowest_exponent: int) -> None:
    """Random signs, full mantissas, and eight exponents from `lowest_exponent` up."""
    secret = (c_uint64(keys[0]), c_uint64(keys[1]), c_int(lowest_exponent))
    _call("draw_values", out.size // 4, c_int(out.itemsize), out, out.size, *secret)


def draw_pattern(source: Csr, shift: int, dropped: Array, offsets: Array, columns: Array) -> None:
    """Rotate row `shift` to the top, then leave out the sorted positions `dropped`."""
    ended = np.append(dropped, source.nnz).astype(np.int64)
    _call("draw_pattern", source.rows + source.nnz // 8, source, shift, ended, offsets, columns)


def bound_rows(a: Csr, b: Csr) -> tuple[Array, Array, Array]:
    """For each row of A·B: its products, its column span, and a lower bound on its length."""
    products, spans, longest = np.empty((3, a.rows), np.int64)
    _call("bound_rows", a.rows + a.nnz, a, b, products, spans, longest)
    return products, spans, longest


def count_rows(a: Csr, b: Csr, spans: Array, products: int, limit: int) -> Array:
    """The length of each row of A·B. Incomplete if their sum is over `limit`."""
    lengths = np.zeros(a.rows, np.int64)
    _call("count_rows", a.rows + products, a, b, spans, limit, lengths)
    return lengths


def check_product(
    a: Csr, b: Csr, c: Csr, products: int, *, worst_case: bool, masked: bool = False
) -> str | None:
    """Describe the first entry at which `c` is not A·B, or with `masked` A·B at its own entries."""
    tolerance = error_bound(a.values.dtype, worst_case)
    return _check_sparse("check_product", a.rows + products, c, tolerance, a, b, c, int(masked))


def check_triple(
    r: Csr, a: Csr, p: Csr, c: Csr, products: int, gain: float, *, worst_case: bool
) -> str | None:
    """As `check_product`, for R·A·P. What the first product flushes to zero grows by `gain`."""
    tolerance = error_bound(a.values.dtype, worst_case)
    tolerance.underflow *= 1 + gain
    return _check_sparse("check_triple", r.rows + products, c, tolerance, r, a, p, c)


def check_sampled(c: Csr, x: Array, y: Array, width: int) -> str | None:
    """Describe the first of its entries at which `c` is not X·Yᵀ."""
    tolerance = error_bound(x.dtype, worst_case=False)
    return _check_sparse("check_sampled", c.rows + c.nnz * width, c, tolerance, c, x, y, width)


def _check_sparse(
    function: str, work: int, c: Csr, tolerance: _OracleTolerance, *operands: Any
) -> str | None:
    found = _OracleMismatch()
    _call(function, work, c_int(c.values.itemsize), *operands, byref(tolerance), byref(found))
    return _describe(found, "C", c.nnz, c.cols)


def check_dense(a: Csr, x: Array, y: Array, cols: int) -> str | None:
    """Describe the first entry at which `y` is not A·X."""
    found = _OracleMismatch()
    tolerance = error_bound(a.values.dtype, worst_case=False)
    work = (a.rows + a.nnz) * (1 + cols // 4)
    _call("check_dense", work, c_int(x.itemsize), a, x, y, cols, byref(tolerance), byref(found))
    return _describe(found, "Y", y.size, cols)


def error_bound(dtype: np.dtype[Any], worst_case: bool) -> _OracleTolerance:
    """The error bound's coefficients.

    Sums of like values, such as 0.1 + 0.1 + ..., round one way and need the `worst_case`.
    """
    limits = np.finfo(dtype)
    roundoff = (float(limits.eps) + float(np.finfo(np.float64).eps)) / 2  # Kernel's and ours.
    # A GPU's atomic addition flushes subnormal terms and sums to zero.
    underflow = 2 * float(limits.smallest_normal)
    return _OracleTolerance(ERROR_FACTOR * roundoff, roundoff if worst_case else 0.0, underflow)


def _describe(found: _OracleMismatch, name: str, entries: int, cols: int) -> str | None:
    row, column, detail = found.row, found.column, found.detail
    match _Fault(found.fault):
        case _Fault.NONE:
            return None
        case _Fault.BAD_OFFSETS:
            return (
                f"Row {row} of C runs from offset {column} to {detail}. Offsets must never fall, "
                f"must stay within C's {entries} entries, and a row holds at most {cols}."
            )
        case _Fault.OUT_OF_RANGE:
            return f"Row {row} of C holds column {column}, outside 0 to {cols - 1}."
        case _Fault.UNSORTED if column == detail:
            return f"Row {row} of C holds column {column} twice."
        case _Fault.UNSORTED:
            return f"Row {row} of C is not sorted: column {column} follows column {detail}."
        case _Fault.MISSING:
            return (
                f"C[{row}, {column}] is missing. Every position that a product reaches is an "
                "entry, even where the sum is zero."
            )
        case _Fault.SPURIOUS:
            return f"C[{row}, {column}] is stored, but no product reaches it."
        case _Fault.WRONG_VALUE:
            return (
                f"{name}[{row}, {column}] is {found.actual!r}, expected {found.expected!r} within "
                f"{found.bound:.3g} (a sum of {detail} product{'' if detail == 1 else 's'})."
            )


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(build_host_library(Path(__file__).with_suffix(".cpp"))))


def _call(function: str, work: int, *arguments: Any) -> None:
    threads = min(len(os.sched_getaffinity(0)), 1 + work // WORK_PER_THREAD)
    if getattr(_library(), function)(c_int(threads), *map(_to_c, arguments)):
        raise MachineError(
            "Memory ran out while the reference worked on the matrix. "
            "Use a machine with more memory, or a smaller matrix."
        )


def _to_c(argument: Any) -> Any:
    if isinstance(argument, Csr):
        arrays = map(_to_c, (argument.offsets, argument.columns, argument.values))
        return byref(_OracleCsr(argument.rows, argument.cols, argument.nnz, *arrays))
    if isinstance(argument, np.ndarray):
        if not argument.flags.c_contiguous:
            raise ValueError("The oracle needs contiguous arrays.")
        return c_void_p(argument.ctypes.data)
    return c_int64(argument) if isinstance(argument, int) else argument
