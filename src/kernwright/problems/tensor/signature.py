"""A definition as the templates see it: shapes, types and order, but no names."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernwright.trace.format import Definition, TensorSpec

FLOATS = ("bfloat16", "float16", "float32")
INDICES = ("int32", "int64")

Size = int | str
"""A constant axis is its value, and a variable one its name."""


@dataclass(frozen=True)
class Argument:
    name: str
    slot: int
    dtype: str
    shape: tuple[Size, ...]

    def like(self, other: "Argument") -> bool:
        return (self.shape, self.dtype) == (other.shape, other.dtype)

    def constant(self, axis: int) -> int:
        """The size of an axis, or 0 if it varies."""
        size = self.shape[axis]
        return size if isinstance(size, int) else 0

    def size(self, axis: int, axes: Mapping[str, int]) -> int:
        """The size of an axis in a workload."""
        size = self.shape[axis]
        return size if isinstance(size, int) else axes[size]


@dataclass(frozen=True)
class Match:
    """One reading of a signature. Only the judge can tell whether it is the right one."""

    signature: "Signature"
    operator: str
    """Names the kernel's files, the function in them, and the template."""
    roles: Mapping[str, Argument]
    options: Mapping[str, bool | int | float | str | None] = field(default_factory=dict)


class Signature:
    def __init__(self, definition: Definition) -> None:
        def argument(slot: int, name: str, spec: TensorSpec) -> Argument:
            shape = tuple(definition.constants.get(axis, axis) for axis in spec.shape or ())
            return Argument(name, slot, spec.dtype, shape)

        inputs = [argument(slot, *item) for slot, item in enumerate(definition.inputs.items())]
        tensors = [item for item in inputs if definition.inputs[item.name].shape is not None]
        self.floats = [item for item in tensors if item.dtype in FLOATS and item.shape]
        self.indices = [item for item in tensors if item.dtype in INDICES and len(item.shape) == 1]
        self.tables = [item for item in tensors if item.dtype in INDICES and len(item.shape) == 2]
        self.reals = [item for item in inputs if item not in tensors and "float" in item.dtype]
        self.outputs = [
            argument(slot, *item) for slot, item in enumerate(definition.outputs.items())
        ]
        self.in_place = [item for item in tensors if item.name in definition.in_place]
        known = self.floats + self.indices + self.tables
        self.understood = bool(self.outputs) and len(known) == len(tensors)
        self.op_type, self.options = definition.op_type, definition.kernwright.options or {}
        self.inputs, self.input_count = inputs, len(inputs)
        self.is_plain = not self.indices and not self.in_place
        self.is_bfloat16 = all(item.dtype == "bfloat16" for item in self.floats)
        self.nodes = list(ast.walk(ast.parse(definition.reference)))
        self._rules = [text.replace(" ", "") for text in definition.constraints]

    def calls(self, *parts: str) -> bool:
        """Whether the reference calls a function that has one of `parts` in its name."""
        called = (node.func for node in self.nodes if isinstance(node, ast.Call))
        names = {getattr(node, "attr", None) or getattr(node, "id", "") for node in called}
        return any(part in name.lower() for name in names for part in parts)

    def literals(self) -> list[float]:
        values = (node.value for node in self.nodes if isinstance(node, ast.Constant))
        return list(dict.fromkeys(value for value in values if isinstance(value, float)))

    def has_constant(self, value: str | float) -> bool:
        return any(isinstance(node, ast.Constant) and node.value == value for node in self.nodes)

    def adds_one(self) -> bool:
        return any(
            isinstance(side, ast.Constant) and side.value == 1
            for node in self.nodes
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
            for side in (node.left, node.right)
        )

    def slices_with_step(self) -> bool:
        return any(isinstance(node, ast.Slice) and node.step for node in self.nodes)

    def optional_real(self, role: str) -> list[dict[str, Argument]]:
        """Each way to fill a role with a real scalar; one empty way if there is none."""
        return [{role: real} for real in reversed(self.reals)] or [{}]

    def constrains_last_entry(self, vector: Argument, size: Size) -> bool:
        sides = {str(size), f"{vector.name}[-1]"}
        return any(set(text.replace(".item()", "").split("==")) == sides for text in self._rules)

    def bounds_sequences(self, vector: Argument) -> bool:
        """Whether a constraint makes the vector one longer than something, as offsets are."""
        return any(text.startswith(f"{vector.shape[0]}==") and "+1" in text for text in self._rules)
