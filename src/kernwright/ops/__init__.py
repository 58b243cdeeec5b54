"""The families of kernels. Each is a folder here, with an `op.py`, and a row in `FAMILIES`.

A family's code is imported only when it is asked for, so that the commands start quickly.
"""

import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kernwright.core.errors import InputError

if TYPE_CHECKING:
    from kernwright.core.problem import ProblemSpec


@dataclass(frozen=True)
class Operation:
    """A value of `--op`."""

    name: str
    title: str
    options: tuple[str, ...] = ()
    """The fields of `ProblemSpec` that apply to some operations only, and to this one."""


@dataclass(frozen=True)
class Family:
    name: str
    operations: tuple[Operation, ...] = ()
    """Of a sparse family. A tensor family has none: it matches a definition by its signature."""

    @property
    def folder(self) -> Path:
        return Path(__file__).parent / self.name

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.name}.op")


# Where a signature fits several tensor families, the earlier row is the likelier reading.
FAMILIES = (
    Family("spgemm", (Operation("spgemm", "SpGEMM", ("rhs", "reuse_pattern")),)),
    Family("spmm", (Operation("spmv", "SpMV"), Operation("spmm", "SpMM", ("columns",)))),
    Family("sddmm", (Operation("sddmm", "SDDMM", ("columns",)),)),
    Family("masked_spgemm", (Operation("masked_spgemm", "Masked SpGEMM", ("rhs", "mask")),)),
    Family("triple_product", (Operation("triple_product", "R·A·P", ("rhs", "lhs")),)),
    Family("gdn"),
    Family("rotary"),
    Family("norm"),
    Family("activation"),
    Family("conv1d"),
    Family("gemm"),
    Family("decode"),
    Family("attention"),
    Family("paged_attention"),
    Family("sampling"),
)

OPERATIONS = {operation.name: operation for family in FAMILIES for operation in family.operations}
DEFAULT_OPERATION = next(iter(OPERATIONS))


def operation_named(name: str) -> Operation:
    if name not in OPERATIONS:
        raise InputError(f"There is no operation {name!r}. --op takes {', '.join(OPERATIONS)}.")
    return OPERATIONS[name]


def operations_with(option: str) -> str:
    """For a message: the values of `--op` that take `option`."""
    return "--op " + " or ".join(op.name for op in OPERATIONS.values() if option in op.options)


def family_of(operation: str) -> Family:
    return next(family for family in FAMILIES if operation_named(operation) in family.operations)


def spec_of(**fields: Any) -> "ProblemSpec":
    """A problem's spec, with the default operation where none is named."""
    from kernwright.core.problem import ProblemSpec

    return ProblemSpec.model_validate({"op": DEFAULT_OPERATION, **fields})
