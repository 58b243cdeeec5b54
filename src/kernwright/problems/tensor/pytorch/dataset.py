"""A traced call as a Trace dataset. What the tracer says is checked, since a file can forge it."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, get_args

from pydantic import Field, StringConstraints

from kernwright.core.errors import InputError
from kernwright.core.problem import Array, numpy_dtype
from kernwright.core.record import Record
from kernwright.problems.tensor.memory import TensorBytes
from kernwright.trace import layout
from kernwright.trace.format import (
    Capture,
    Definition,
    Distribution,
    DType,
    Input,
    PytorchCall,
    RandomInput,
    ScalarInput,
    Size,
    Workload,
)
from kernwright.trace.snapshots import OWNER_ONLY
from kernwright.trace.writer import DatasetWriter

OP_TYPE = "pytorch"
WORKLOAD = "example"

Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class TracedValue(Record):
    dtype: str
    shape: tuple[Size, ...] | None
    """None for a number."""
    value: bool | int | float = 0
    distribution: Distribution | None = None

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape or ()) * numpy_dtype(self.dtype).itemsize


class TracedCall(Record):
    reference: str
    inputs: dict[Identifier, TracedValue]
    outputs: dict[Identifier, TracedValue] = Field(min_length=1)
    in_place: list[str]
    largest_bytes: Size
    """Of any tensor that the reference computes."""
    call: PytorchCall

    @property
    def tensor_bytes(self) -> TensorBytes:
        sides = self.inputs, self.outputs
        inputs, outputs = (sum(each.size_bytes for each in side.values()) for side in sides)
        in_place = sum(x.size_bytes for name, x in self.inputs.items() if name in self.in_place)
        return TensorBytes(inputs, outputs, in_place, self.largest_bytes)

    @property
    def stored(self) -> list[str]:
        """The tensors for which no distribution is known."""
        tensors = {name: each for name, each in self.inputs.items() if each.shape is not None}
        return [name for name, each in tensors.items() if each.distribution is None]

    def require_known_types(self, subject: str) -> None:
        for name, each in (self.inputs | self.outputs).items():
            if each.dtype not in get_args(DType):
                raise InputError(
                    f"{subject} cannot be a problem. Its {name} has the type {each.dtype}. Use "
                    "float32, float16, bfloat16, 8-bit floats, signed integers or bool."
                )


def write_dataset(root: Path, name: str, traced: TracedCall, read: Callable[[str], Array]) -> None:
    """`read` gives the bytes of an input that is stored."""
    definition, writer = _definition(name, traced), DatasetWriter(root)
    writer.add_definition(definition)
    own = {}
    if traced.stored:
        (root / layout.SNAPSHOTS).mkdir(mode=OWNER_ONLY, parents=True)
        writer.add_capture(Capture(format=1, uuid=WORKLOAD, origin="captured"))
        own = {"kernwright": {"capture": WORKLOAD}}
    inputs: dict[str, Input] = {}
    for key, each in traced.inputs.items():
        if each.shape is None:
            inputs[key] = ScalarInput(value=each.value)
        elif each.distribution:
            inputs[key] = RandomInput(kernwright=each.distribution)
        else:
            tensor = read(key).view(numpy_dtype(each.dtype)).reshape(each.shape)
            inputs[key] = writer.add_tensor(tensor)
    workload = Workload.model_validate({"uuid": WORKLOAD, "axes": {}, "inputs": inputs, **own})
    writer.add_workloads(definition, [workload])


def _definition(name: str, traced: TracedCall) -> Definition:
    def spec(key: str, each: TracedValue) -> dict[str, object]:
        shape = None if each.shape is None else [f"n{size}" for size in each.shape]
        return {"shape": shape, "dtype": each.dtype, "description": _about(key, traced)}

    sizes = {
        size for each in (traced.inputs | traced.outputs).values() for size in each.shape or ()
    }
    return Definition.model_validate(
        {
            "name": name,
            "op_type": OP_TYPE,
            "description": "Traced from PyTorch code, for exactly these shapes.",
            "axes": {f"n{size}": {"type": "const", "value": size} for size in sorted(sizes)},
            "inputs": {key: spec(key, each) for key, each in traced.inputs.items()},
            "outputs": {key: spec(key, each) for key, each in traced.outputs.items()},
            "reference": traced.reference,
            "kernwright": {"in_place": traced.in_place, "call": traced.call},
        }
    )


def _about(key: str, traced: TracedCall) -> str | None:
    if key not in traced.inputs:
        return None
    if traced.inputs[key].shape is None:
        return f"Always {traced.inputs[key].value}."
    role, source = traced.call.sources[key]
    return None if role == "argument" else f"The module's {role} `{source}`. Its values change too."
