"""One workload, as the judge sees it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernwright.core.errors import InputError
from kernwright.core.problem import Allocate, Arrays, HardInput, Shape, Values, numpy_dtype
from kernwright.problems.tensor.comparators import Comparator, optional_outputs
from kernwright.problems.tensor.inputs import WorkloadInputs, tensor_bytes
from kernwright.problems.tensor.memory import TensorBytes
from kernwright.problems.tensor.sampling import SamplingComparator
from kernwright.problems.tensor.variants import VariantCache
from kernwright.trace.format import Definition, Workload

# Operators of these types read every input in full.
DENSE_OP_TYPES = ("gemm", "rmsnorm")


@dataclass(eq=False)
class WorkloadCase:
    name: str
    inputs: WorkloadInputs
    comparator: Comparator
    variants: int | None
    cache: VariantCache = field(repr=False)
    smaller: "WorkloadCase | None" = field(default=None, repr=False)
    """What the sanitizers run instead, if this workload is too large for them."""
    hard_inputs: Sequence[HardInput] = field(default=(), repr=False)
    baseline_comparators: Mapping[str, Comparator] = field(default_factory=dict, repr=False)
    """For the baselines that have a key in their names, and are less exact than a kernel may be."""

    @property
    def definition(self) -> Definition:
        return self.inputs.definition

    @property
    def workload(self) -> Workload:
        return self.inputs.workload

    def setup_inputs(self, seed: int | None, allocate: Allocate) -> Values:
        return {}

    def call_inputs(self, seed: int | None, allocate: Allocate) -> Values:
        if self.variants and self.size_bytes * (self.variants + 1) <= self.cache.limit_bytes:
            return self.cache.get((self.name, seed), lambda: self.inputs.draw(seed), allocate)
        return self.inputs.draw(seed, allocate)

    def output_shapes(self) -> Mapping[str, Shape]:
        definition = self.definition
        return {name: definition.shape(name, self.workload.axes) for name in definition.outputs}

    def check(self, inputs: Values, outputs: Arrays, expected: Arrays | None) -> str | None:
        if not isinstance(self.comparator, SamplingComparator) and (
            fault := self._form_fault(expected or {})
        ):
            raise InputError(f"The reference of {self.definition.name} is wrong: {fault}.")
        fault = self._form_fault(outputs, optional_outputs(self.definition))
        return fault or self.comparator.mismatch(inputs, outputs, expected or {})

    def for_baseline(self, name: str) -> "WorkloadCase":
        own = (each for key, each in self.baseline_comparators.items() if key in name)
        return next((replace(self, comparator=each) for each in own), self)

    def _form_fault(self, results: Arrays, optional: Sequence[str] = ()) -> str | None:
        definition = self.definition
        in_place = {name: definition.inputs[name] for name in definition.in_place}
        for name, spec in (definition.outputs | in_place).items():
            shape = definition.shape(name, self.workload.axes)
            if name not in results:
                if name not in optional:
                    return f"{name} is missing"
            elif results[name].shape != shape:
                return f"{name} has the shape {list(results[name].shape)}, not {list(shape)}"
            elif results[name].dtype != numpy_dtype(spec.dtype):
                return f"{name} has the type {results[name].dtype}, not {spec.dtype}"
        return None

    def errors(self, inputs: Values, outputs: Arrays, expected: Arrays | None) -> dict[str, float]:
        """The largest errors of outputs that passed `check`."""
        return self.comparator.errors(inputs, outputs, expected or {})

    @property
    def draws(self) -> int:
        """How many calls on one input `check_draws` needs; 0 unless the answer is random."""
        if not isinstance(self.comparator, SamplingComparator):
            return 0
        return self.comparator.draws(math.prod(*self.output_shapes().values()))

    def check_draws(self, inputs: Values, outputs: Sequence[Arrays]) -> str | None:
        """Each of `outputs` has passed `check`."""
        if not isinstance(self.comparator, SamplingComparator):
            return None
        return self.comparator.distribution_mismatch(inputs, outputs)

    def _bytes(self, names: Sequence[str]) -> int:
        return sum(tensor_bytes(self.definition, self.workload, name) for name in names)

    @property
    def _gathers(self) -> bool:
        """Whether data may decide what is read, as with a paged cache or routed experts."""
        specs = self.definition.inputs.values()
        indexed = any(spec.shape is not None and not spec.is_float for spec in specs)
        return indexed or "moe" in self.definition.op_type

    def compulsory_read_bytes(self) -> int:
        tensors = [name for name, spec in self.definition.inputs.items() if spec.shape]
        if self._gathers:
            return 0
        if self.definition.op_type in DENSE_OP_TYPES:
            return self._bytes(tensors)
        shapes = [spec.shape for spec in self.definition.outputs.values()]
        return self._bytes([n for n in tensors[:1] if self.definition.inputs[n].shape in shapes])

    def floor_bytes(self) -> int:
        definition = self.definition
        tensors = [name for name, spec in definition.inputs.items() if spec.shape is not None]
        tensors += definition.in_place
        if self._gathers:
            # Only part of a pool is touched. A pool has a variable axis that no output has.
            pool_axes = set(definition.variables).difference(
                *(spec.shape or () for spec in definition.outputs.values())
            )
            tensors = [n for n in tensors if pool_axes.isdisjoint(definition.inputs[n].shape or ())]
        return self._bytes([*tensors, *definition.outputs])

    @property
    def tensor_bytes(self) -> TensorBytes:
        definition = self.definition
        groups = definition.inputs, definition.outputs, definition.in_place
        return TensorBytes(*(self._bytes([*names]) for names in groups))

    @property
    def size_bytes(self) -> int:
        return self._bytes([*self.definition.inputs, *self.definition.outputs])

    def reduced(self) -> "WorkloadCase":
        return self.smaller or self
