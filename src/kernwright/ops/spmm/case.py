"""The inputs and the check of SpMV and SpMM: Y = A·X."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from kernwright.core.problem import Allocate, Arrays, Shape, Values
from kernwright.matrix_files.csr import Csr
from kernwright.problems.sparse import device_oracle as on_device
from kernwright.problems.sparse import draws, oracle
from kernwright.problems.sparse.contracts import csr_in, malformed
from kernwright.problems.sparse.hard_inputs import value_hard_inputs
from kernwright.problems.sparse.sampling import SANITIZER_WORK, sample_rows
from kernwright.targets.device_oracle import DeviceCheck, DrawnArray

PUBLIC_SEED = 0
"""A matrix file holds no X, so the stored input gets this one."""


class SpmmCase:
    """A is known at set-up, and each call brings a new X of `cols` columns."""

    variants = None
    hard_inputs = value_hard_inputs("a_values", "x")
    device_oracle = on_device.SOURCE
    device_sources = ()

    def __init__(self, name: str, a: Csr, cols: int) -> None:
        self.name = name
        self.a = draws.below_overflow(a, draws.LARGEST_VALUE)
        self.cols = cols
        self.dtype = a.values.dtype

    def setup_inputs(self, seed: int | None, allocate: Allocate) -> Values:
        a = self.a
        return {
            "rows": a.rows,
            "inner": a.cols,
            "cols": self.cols,
            "a_offsets": draws.copy(a.offsets, allocate),
            "a_columns": draws.copy(a.columns, allocate),
            "a_values": draws.copy(a.values, allocate)
            if seed is None
            else draws.secret_values(seed, "a_values", (a.nnz,), self.dtype, allocate),
        }

    def call_inputs(self, seed: int | None, allocate: Allocate) -> Values:
        seed = PUBLIC_SEED if seed is None else seed
        return {"x": draws.secret_values(seed, "x", (self.a.cols, self.cols), self.dtype, allocate)}

    def output_shapes(self) -> Mapping[str, Shape | None]:
        return {"y": (self.a.rows, self.cols)}

    def check(self, inputs: Values, outputs: Arrays, expected: Arrays | None) -> str | None:
        rows = self.a.rows
        if fault := malformed(outputs, "y", self.dtype, (rows, self.cols), (rows * self.cols,)):
            return fault
        x, y = np.ascontiguousarray(inputs["x"]), np.ascontiguousarray(outputs["y"])
        return oracle.check_dense(csr_in(inputs, "a", rows, self.a.cols), x, y, self.cols)

    @property
    def device_check(self) -> DeviceCheck:
        return on_device.dense_check(self.dtype, self.cols)

    def device_inputs(self, seed: int) -> Sequence[DrawnArray]:
        return [on_device.secret_values(seed, "x", (self.a.cols, self.cols), self.dtype)]

    def compulsory_read_bytes(self) -> int:
        """Set-up may pack the pattern into nothing, but not A's random mantissas."""
        mantissa_bytes = np.finfo(self.dtype).nmant // 8
        return self._used_rows_of_x * self.cols * self.dtype.itemsize + self.a.nnz * mantissa_bytes

    def floor_bytes(self) -> int:
        return self.total_bytes

    @property
    def total_bytes(self) -> int:
        """The size of all inputs and outputs."""
        return self.a.nbytes + (self.a.rows + self.a.cols) * self.cols * self.dtype.itemsize

    def reduced(self) -> "SpmmCase":
        return self._reduced

    @cached_property
    def _used_rows_of_x(self) -> int:
        return int(np.count_nonzero(self.a.column_lengths()))

    @cached_property
    def _reduced(self) -> "SpmmCase":
        a, budget = self.a, max(1, SANITIZER_WORK // self.cols)
        operands_are_small = max(a.rows, a.cols) <= budget
        if a.rows == 0 or (operands_are_small and a.nnz <= budget):
            return self
        lengths = a.row_lengths()
        keep = sample_rows(lengths + 1, lengths, budget)
        a = a.keeping_rows(keep)
        if not operands_are_small:  # X and Y shrink too: the emptied rows and unused columns go.
            offsets = np.append(a.offsets[:-1][keep], a.offsets[-1])
            used, columns = np.unique(a.columns, return_inverse=True)
            a = Csr(len(offsets) - 1, len(used), offsets, columns.astype(np.int32), a.values)
        return SpmmCase(f"{self.name} (reduced)", a, self.cols)
