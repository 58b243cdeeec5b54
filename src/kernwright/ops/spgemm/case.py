"""The inputs and the check of SpGEMM: C = A·B."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from kernwright.core.problem import Allocate, Array, Arrays, Shape, Values
from kernwright.matrix_files.csr import Csr
from kernwright.problems.sparse import device_oracle as on_device
from kernwright.problems.sparse import draws, oracle
from kernwright.problems.sparse.contracts import csr_in, malformed
from kernwright.problems.sparse.features import ProductRows, product_rows
from kernwright.problems.sparse.hard_inputs import value_hard_inputs
from kernwright.problems.sparse.sampling import SANITIZER_WORK, sample_rows
from kernwright.targets.device_oracle import DeviceCheck, DrawnArray

INDEX = np.dtype(np.int32)


def malformed_product(outputs: Arrays, rows: int, dtype: np.dtype[np.generic]) -> str | None:
    """Why the oracle may not read these outputs as a matrix C."""
    if fault := (
        malformed(outputs, "c_offsets", INDEX, (rows + 1,))
        or malformed(outputs, "c_columns", INDEX)
        or malformed(outputs, "c_values", dtype)
    ):
        return fault
    offsets, columns, values = outputs["c_offsets"], outputs["c_columns"], outputs["c_values"]
    if offsets[0] != 0:
        return f"C's offsets start at {offsets[0]}, expected 0."
    if not offsets[-1] == len(columns) == len(values):
        return (
            f"C's offsets end at {offsets[-1]}, but it has {len(columns)} columns and "
            f"{len(values)} values. If you asked for more, ask again for the exact number."
        )
    return None


class SpgemmCase:
    """One shot, where the pattern changes with each call, or with the pattern known at set-up."""

    variants = None
    hard_inputs = value_hard_inputs("a_values", "b_values")
    device_oracle = on_device.SOURCE

    def __init__(self, name: str, a: Csr, b: Csr, *, reuse_pattern: bool) -> None:
        self.name = name
        self.reuse_pattern = reuse_pattern
        self.a, self.b = draws.below_overflow(a, draws.largest_value(b)), b
        self.rows: ProductRows = product_rows(a, b)
        self.products = int(self.rows.products.sum())
        self.nnz = int(self.rows.lengths.sum())

    def setup_inputs(self, seed: int | None, allocate: Allocate) -> Values:
        sizes = {"rows": self.a.rows, "inner": self.a.cols, "cols": self.b.cols}
        return {**sizes, **self._stored_patterns(allocate)} if self.reuse_pattern else sizes

    def call_inputs(self, seed: int | None, allocate: Allocate) -> Values:
        arrays = {} if self.reuse_pattern or seed is not None else self._stored_patterns(allocate)
        for name, matrix in (("a", self.a), ("b", self.b)):
            slot, nnz = f"{name}_values", matrix.nnz
            if seed is not None and not self.reuse_pattern:
                rotation = "a" if name == "a" else None
                pattern = draws.secret_pattern(seed, name, matrix, allocate, rotation=rotation)
                arrays[f"{name}_offsets"], arrays[f"{name}_columns"] = pattern
                nnz = len(pattern[1])
            arrays[slot] = draws.matrix_values(seed, slot, matrix, nnz, allocate)
        return arrays

    def output_shapes(self) -> Mapping[str, Shape | None]:
        return {"c_offsets": (self.a.rows + 1,), "c_columns": None, "c_values": None}

    def check(self, inputs: Values, outputs: Arrays, expected: Arrays | None) -> str | None:
        rows, inner, cols = self.a.rows, self.a.cols, self.b.cols
        if fault := malformed_product(outputs, rows, self.a.values.dtype):
            return fault
        c = csr_in(outputs, "c", rows, cols)
        a, b = csr_in(inputs, "a", rows, inner), csr_in(inputs, "b", inner, cols)
        stored = draws.has_stored_values(a, self.a)
        return oracle.check_product(a, b, c, self.products, worst_case=stored)

    @property
    def device_sources(self) -> Sequence[Array]:
        return [] if self.reuse_pattern else on_device.pattern_sources(self.a, self.b)

    @property
    def device_check(self) -> DeviceCheck:
        return on_device.product_check(self.a.values.dtype, self.b.cols)

    def device_inputs(self, seed: int) -> Sequence[DrawnArray]:
        arrays: list[DrawnArray] = []
        for place, (name, matrix) in enumerate((("a", self.a), ("b", self.b))):
            shape: Shape = (matrix.nnz,)
            if not self.reuse_pattern:
                rotation = "a" if name == "a" else None
                arrays += on_device.secret_pattern(seed, name, matrix, place, rotation=rotation)
                shape = arrays[-1].shape
            dtype = matrix.values.dtype
            arrays.append(on_device.secret_values(seed, f"{name}_values", shape, dtype))
        return arrays

    def compulsory_read_bytes(self) -> int:
        return self._compulsory_read_bytes

    def floor_bytes(self) -> int:
        value_bytes = self.a.values.itemsize
        if self.reuse_pattern:
            return (self.a.nnz + self.b.nnz + self.nnz) * value_bytes
        return self.total_bytes

    @property
    def total_bytes(self) -> int:
        """The size of all inputs and outputs."""
        entry_bytes = self.a.values.itemsize + INDEX.itemsize
        return self.a.nbytes + self.b.nbytes + self.a.offsets.nbytes + self.nnz * entry_bytes

    def reduced(self) -> "SpgemmCase":
        return self._reduced

    @cached_property
    def _reduced(self) -> "SpgemmCase":
        if self.products <= SANITIZER_WORK:
            return self
        keep = sample_rows(self.rows.products, self.a.row_lengths(), SANITIZER_WORK)
        a = self.a.keeping_rows(keep)
        b = self.b.keeping_rows(a.column_lengths() > 0)
        return SpgemmCase(f"{self.name} (reduced)", a, b, reuse_pattern=self.reuse_pattern)

    @cached_property
    def _compulsory_read_bytes(self) -> int:
        """Only entries that take part in a product count, and a known pattern costs nothing."""
        in_a, in_b = self.a.column_lengths(), self.b.row_lengths()
        needed = (in_a + in_b)[(in_a > 0) & (in_b > 0)]
        if self.reuse_pattern:
            return int(needed.sum()) * self.a.values.itemsize
        # A dropped entry can make a whole column of A and row of B needless.
        surely_needed = np.sort(needed)[: -2 * draws.MOST_DROPPED]
        return int(surely_needed.sum()) * (self.a.values.itemsize + INDEX.itemsize)

    def _stored_patterns(self, allocate: Allocate) -> dict[str, Array]:
        of_a = draws.stored_pattern("a", self.a, allocate)
        return of_a | draws.stored_pattern("b", self.b, allocate)
