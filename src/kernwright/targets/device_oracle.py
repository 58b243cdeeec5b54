"""Inputs that a worker draws, and outputs that it checks, so that neither crosses the bus.

Only for kernels that ship with kernwright: other code must not share a process with its check.
The problem supplies the library, whose interface is in `native/device_oracle.h`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from kernwright.core.device import Device
from kernwright.core.problem import Array, Shape
from kernwright.runtime.compiler import build_own_source
from kernwright.targets.flags import toolchain_for

Recipe: TypeAlias = tuple[str | int | float, ...]
"""The name of one of the library's routines, and its numbers."""


@dataclass(frozen=True)
class DrawnArray:
    """Stands for the array `name` of `Case.call_inputs`, which its recipe gives bit for bit."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    recipe: Recipe

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


CallValues: TypeAlias = Mapping[str, Array | DrawnArray | int | float | bool]


@dataclass(frozen=True)
class DeviceCheck:
    """It can only pass an output. Any other goes to `Case.check`, which decides."""

    recipe: Recipe
    operands: tuple[str, ...]
    """Inputs and outputs, by name."""


@runtime_checkable
class HasDeviceOracle(Protocol):
    """A case whose secret calls can be drawn and checked on the device."""

    @property
    def device_oracle(self) -> Path:
        """The library's source."""

    @property
    def device_sources(self) -> Sequence[Array]:
        """What the recipes draw from. It stays on the device."""

    @property
    def device_check(self) -> DeviceCheck: ...

    def device_inputs(self, seed: int) -> Sequence[DrawnArray]: ...


def oracle_library(source: Path, device: Device) -> Path:
    chain = toolchain_for(device)
    chain.shared_library()
    if chain.is_nvcc:
        chain.flags += ["-x", "cu"]
    return build_own_source(source, chain, f"lib{source.stem}.so")
