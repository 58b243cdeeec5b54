"""A candidate as a function of PyTorch tensors, in this process and so unconfined."""

import ctypes
import functools
import itertools
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernwright.core.candidate import Candidate
from kernwright.core.device import Device
from kernwright.core.problem import Contract, Shape
from kernwright.ops import FAMILIES
from kernwright.problems.tensor.family import TensorFamilies
from kernwright.runtime.host.kw_caller import bind
from kernwright.serving.hooks.calls import Function
from kernwright.targets.build import build
from kernwright.targets.python.entry import find_entry
from kernwright.targets.python.tensor_call import NativeCall, one_at_a_time, python_call
from kernwright.targets.sandbox import available_method
from kernwright.targets.tensor_invoker import invoker_library
from kernwright.trace.format import Definition

_copy_numbers = itertools.count()
_ADDED_MACROS = re.compile(r"\A(#define \w+( -?\d+)?\n)+")
"""What a kernel's entry gains when it is stored as a solution."""


class SwapKernel:
    """Raises `KernelFailure` if the candidate does not build."""

    def __init__(self, candidate: Candidate, definition: Definition, device: Device) -> None:
        self.candidate, self.definition, self._device = candidate, definition, device
        contract = Contract(name=definition.op_type, inputs=(), outputs=(), timer="span")
        built = build(candidate, contract, device, available_method(), sanitized=False)
        self.is_native, self._path = built.is_native, built.product
        self.has_state = (
            hasattr(ctypes.CDLL(str(self._path)), "kw_setup")
            if self.is_native
            else any("\ndef setup(" in f"\n{text}" for text in candidate.sources.values())
        )
        """Whether its calls share what a set-up made."""

    def bind(
        self,
        axes: Mapping[str, int],
        scalars: Mapping[str, float],
        place: Any,
        output_shapes: Sequence[Shape] | None = None,
    ) -> Function:
        """A function from contiguous inputs of these sizes, on the torch device `place`, to the
        list of outputs. A native kernel sees only addresses, so its inputs' axes may be split
        differently, and its outputs' as in `output_shapes`."""
        definition, candidate = self.definition, self.candidate
        dtypes = [spec.dtype for spec in definition.outputs.values()]
        shapes = [definition.shape(name, axes) for name in definition.outputs]
        if self.is_native:
            given = [
                scalars[name] if spec.shape is None else definition.shape(name, axes)
                for name, spec in definition.inputs.items()
            ]
            return NativeCall(
                _loaded_copy(self._path) if self.has_state else str(self._path),
                str(invoker_library()),
                given,
                list(zip(dtypes, output_shapes or shapes, strict=True)),
                in_place=[list(definition.inputs).index(name) for name in definition.in_place],
                knobs=candidate.params,
                multiprocessors=self._device.processors,
                place=torch.device(place),
                threads=self._device.processors,
                needs_alignment=lambda: not self._is_cpu_template,
            ).function()
        entry = bind(*self.entry_points(), len(definition.inputs), candidate.params)
        forms = list(zip(dtypes, shapes, strict=True))
        call = python_call(entry, forms if candidate.destination_passing else None, place)
        if self.has_state or candidate.binding != "python":
            return one_at_a_time(call, str(self._path), torch.device(place))
        return call

    def takes_split_axes(self, slot: int) -> bool:
        """Whether this input may come with its first axis split, which spares a call a view."""
        return self.is_native or slot in getattr(self.entry_points()[0], "any_leading_axes", ())

    @functools.cached_property
    def _is_cpu_template(self) -> bool:
        """Ours take any address, such as those at which `from_pretrained` leaves weights."""
        if self._device.kind != "cpu":
            return False
        # `ops.loading` would import SciPy and the matrix readers into the program.
        families = TensorFamilies([each.module.FAMILY for each in FAMILIES if not each.operations])
        entry, stored = self.candidate.entry, self.candidate.sources
        sources = stored | {entry: _ADDED_MACROS.sub("", stored[entry])}
        templates = families.templates(self.definition, self._device)
        return any(template.candidate.sources == sources for template in templates)

    def entry_points(self) -> tuple[Function, Function | None]:
        """Of a kernel that is not native: its function, and its `setup` if it has one."""
        description = self.candidate.model_dump(exclude={"sources"})
        return find_entry(description | {"path": str(self._path)})


def _loaded_copy(path: Path) -> str:
    """For one set-up: release 0.1.0 accepted a kw_setup that fills globals."""
    with tempfile.TemporaryDirectory() as folder:
        # The loader knows a library by its name from now on, so no name is used twice.
        copy = shutil.copy(path, f"{folder}/{next(_copy_numbers)}.so")
        ctypes.CDLL(copy)
    return copy
