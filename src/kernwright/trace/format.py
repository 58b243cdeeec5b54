"""The records of the FlashInfer Trace format.

A record keeps unknown fields and its key order, so what is read is written back the same.
What kernwright adds to a record sits under the one key `kernwright`, which other tools ignore.
"""

import ast
import hashlib
import json
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ModelWrapValidatorHandler,
    StringConstraints,
    field_validator,
    model_validator,
)

from kernwright.core.errors import InputError
from kernwright.core.files import stays_inside
from kernwright.core.problem import Shape
from kernwright.trace.references import in_input_order, only_written

Name = Annotated[str, StringConstraints(min_length=1)]
Size = Annotated[int, Field(ge=0)]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
DType = Literal[
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1",
    "int64",
    "int32",
    "int16",
    "int8",
    "bool",
]
TraceStatus = Literal[
    "PASSED",
    "INCORRECT_SHAPE",
    "INCORRECT_NUMERICAL",
    "INCORRECT_DTYPE",
    "RUNTIME_ERROR",
    "COMPILE_ERROR",
    "TIMEOUT",
]


class TraceRecord(BaseModel):
    __slots__ = ("_key_order",)
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _remember_key_order(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        record = handler(data)
        if isinstance(data, dict):
            object.__setattr__(record, "_key_order", tuple(data))
        return record

    def to_data(self) -> dict[str, Any]:
        """Plain JSON data: the fields that were given, in the order in which they were given."""
        values = dict(self)
        given = [key for key in values if key in self.model_fields_set or key == "type"]
        order = dict.fromkeys([*getattr(self, "_key_order", ()), *given])
        if "type" in order and "type" not in self.model_fields_set:
            order = {"type": None} | order
        return {key: _to_data(values[key]) for key in order}

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.to_data(), indent=indent)

    def changed(self, **fields: object) -> Self:
        """A checked copy with some fields replaced."""
        return self.model_validate({**self.to_data(), **fields})


def _to_data(value: Any) -> Any:
    if isinstance(value, TraceRecord):
        return value.to_data()
    if isinstance(value, dict):
        return {key: _to_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_data(item) for item in value]
    return value


def parse_python(source: str, what: str, mode: Literal["exec", "eval"] = "exec") -> Any:
    """The syntax tree of `source`, which is never run. Raises ValueError if there is none."""
    try:
        return ast.parse(source, mode=mode)
    except SyntaxError as error:
        raise ValueError(f"{what} is not Python: {error.msg} (line {error.lineno})") from None
    except (RecursionError, MemoryError):
        raise ValueError(f"{what} is nested too deeply") from None


class Axis(TraceRecord):
    type: Literal["const", "var"]
    value: Size | None = None
    description: str | None = None

    @model_validator(mode="after")
    def _constant_has_value(self) -> Self:
        if self.type == "const" and self.value is None:
            raise ValueError("a constant axis needs a value")
        return self


class TensorSpec(TraceRecord):
    shape: list[Name] | None
    """Axis names. An empty list is a 0-D tensor, and None a Python scalar."""
    dtype: DType
    description: str | None = None

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


class PytorchCall(TraceRecord):
    """How a traced function or module is called, beside the inputs of its definition."""

    arguments: list[Name]
    positional: Size
    """So many of the arguments, from the first, may come by position."""
    fixed: dict[Name, str]
    """The `repr` of each argument that is no tensor. The reference has it built in."""
    sources: dict[Name, tuple[Literal["argument", "parameter", "buffer"], Name]]
    """For each input, the argument's name or the path in the module."""
    training: dict[str, bool]
    """The mode of each submodule whose result depends on it."""
    returns: Any
    """Lists and dicts, with the positions of the outputs in them."""
    notes: list[str]
    matmul_tf32: bool = False
    """Whether the program let float32 matrix products use TF32."""


class DefinitionExtension(TraceRecord):
    in_place: list[Name] = Field(default_factory=list)
    """Inputs that the reference and every solution update. They are checked as outputs."""
    hook: dict[str, Any] | None = None
    """For a captured definition: the function that was recorded, which `swap` replaces."""
    more_hooks: list[dict[str, Any]] = Field(default_factory=list)
    """Further functions that compute the same."""
    options: dict[str, Any] | None = None
    """For a captured definition: the arguments that were fixed, and are no inputs."""
    autocast: DType | None = None
    """For a captured definition: the type of the `torch.autocast` that its calls ran under."""
    call: PytorchCall | None = None

    @property
    def hooks(self) -> list[dict[str, Any]]:
        return [self.hook, *self.more_hooks] if self.hook else []


class Definition(TraceRecord):
    name: Name
    op_type: Name
    axes: dict[Name, Axis]
    inputs: dict[Name, TensorSpec]
    """In the order of the arguments."""
    outputs: dict[Name, TensorSpec]
    reference: Name
    constraints: list[Name] = Field(default_factory=list)
    tags: list[Name] = Field(default_factory=list)
    description: str | None = None
    kernwright: DefinitionExtension = Field(default_factory=DefinitionExtension)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        faults = [f"{name} is an input and an output" for name in self.inputs.keys() & self.outputs]
        for name, tensor in (self.inputs | self.outputs).items():
            unknown = [axis for axis in tensor.shape or () if axis not in self.axes]
            faults += [f"{name} uses the undeclared axis {axis}" for axis in unknown]
        for name in self.kernwright.in_place:
            if name not in self.inputs or self.inputs[name].shape is None:
                faults.append(f"in_place names {name}, which is not a tensor input")
        try:
            body = parse_python(self.reference, "the reference").body
            if not any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in body):
                faults.append("the reference has no top-level function `run`")
            for constraint in self.constraints:
                parse_python(constraint, f"the constraint {constraint!r}", "eval")
        except ValueError as error:
            faults.append(str(error))
        if faults:
            raise ValueError("; ".join(faults))
        return self

    @property
    def in_place(self) -> list[str]:
        tensors = tuple(name for name, spec in self.inputs.items() if spec.shape is not None)
        written = only_written(self.reference, tensors)
        return list(dict.fromkeys([*self.kernwright.in_place, *written]))

    @property
    def positional_reference(self) -> str:
        """The reference as it is called."""
        return in_input_order(self.reference, tuple(self.inputs))

    @property
    def constants(self) -> dict[str, int]:
        return {name: axis.value or 0 for name, axis in self.axes.items() if axis.type == "const"}

    @property
    def variables(self) -> list[str]:
        return [name for name, axis in self.axes.items() if axis.type == "var"]

    @property
    def sha256(self) -> str:
        """Names what is computed and which calls it stands for. Descriptions do not count."""
        tensors = [
            [(name, spec.shape, spec.dtype) for name, spec in side.items()]
            for side in (self.inputs, self.outputs)
        ]
        own = self.kernwright
        calls = [own.in_place, own.hook, own.options, own.autocast, *own.more_hooks]
        content = [tensors, self.constants, self.reference, calls]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def shape(self, tensor: str, axes: Mapping[str, int]) -> Shape:
        """The sizes of an input or output, given a workload's axes. A scalar's are ()."""
        spec = self.inputs.get(tensor) or self.outputs[tensor]
        sizes = {**axes, **self.constants}
        try:
            return tuple(sizes[axis] for axis in spec.shape or ())
        except KeyError as error:
            raise InputError(f"A workload of {self.name} gives no size for {error}.") from None


class SourceFile(TraceRecord):
    path: Name
    content: Name

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, name: str) -> str:
        if not stays_inside(name):
            raise ValueError(f"the source path {name!r} leaves the solution's folder")
        return name


class BuildSpec(TraceRecord):
    language: Literal["python", "triton", "tilelang", "cpp", "cuda"]
    target_hardware: list[str] = Field(min_length=1)
    entry_point: Name
    dependencies: list[Name] = Field(default_factory=list)
    destination_passing_style: bool = True
    binding: Literal["tvm-ffi", "torch"] | None = None


class NativeKernel(TraceRecord):
    """A solution's kernel in kernwright's C ABI. Its entry point is an adapter for other tools."""

    abi: Literal[1]
    entry: Name
    params: dict[str, int] = Field(default_factory=dict)
    libraries: list[str] = Field(default_factory=list)


class Solution(TraceRecord):
    name: Name
    definition: Name
    author: Name
    spec: BuildSpec
    sources: list[SourceFile] = Field(min_length=1)
    description: str | None = None
    kernwright: NativeKernel | None = None

    @model_validator(mode="after")
    def _entry_is_a_source(self) -> Self:
        if len(self.files) != len(self.sources):
            raise ValueError("two sources have the same path")
        parts = self.spec.entry_point.split("::")
        if len(parts) != 2 or not all(parts):
            raise ValueError("the entry point must read FILE::SYMBOL")
        for entry in (parts[0], self.kernwright.entry if self.kernwright else parts[0]):
            if entry not in self.files:
                raise ValueError(f"the entry file {entry} is not among the sources")
        return self

    @property
    def files(self) -> dict[str, str]:
        return {source.path: source.content for source in self.sources}

    @property
    def sha256(self) -> str:
        """Names the code and how it is called. An acceptance config pins a baseline by it."""
        spec = self.spec
        style = [spec.language, spec.entry_point, spec.binding, spec.destination_passing_style]
        content = [style, self.files, *([self.kernwright.to_data()] if self.kernwright else [])]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class Distribution(TraceRecord):
    """factor · (offset + scale · x), where x is in [0, 1), standard normal, or below `count`."""

    kind: Literal["uniform", "normal", "integers"]
    offset: int | FiniteFloat = 0
    scale: int | FiniteFloat = 1
    count: Annotated[int, Field(ge=1, lt=2**63)] | None = None
    factor: tuple[FiniteFloat, FiniteFloat] | None = None
    """The bounds of one uniform number for the whole tensor."""


class RandomInput(TraceRecord):
    type: Literal["random"] = "random"
    kernwright: Distribution | None = None


class ScalarInput(TraceRecord):
    type: Literal["scalar"] = "scalar"
    value: bool | int | float


class TensorExtension(TraceRecord):
    sha256: Sha256
    """Of the whole file."""
    strides: list[int] | None = None
    """In elements, as the program had them. The stored tensor is always contiguous."""


class StoredInput(TraceRecord):
    type: Literal["safetensors"] = "safetensors"
    path: Name
    tensor_key: Name
    kernwright: TensorExtension | None = None


Input = Annotated[RandomInput | ScalarInput | StoredInput, Field(discriminator="type")]


class WorkloadExtension(TraceRecord):
    capture: Name | None = None
    """The UUID of the `Capture` that this workload's stored tensors come from."""
    call_site: str | None = None
    module: str | None = None
    """The path of the PyTorch module that made the call, such as `model.layers.7.mlp`."""
    derived_from: Name | None = None
    """The captured workload whose tensors were tiled or cut to these sizes."""
    outputs: dict[Name, StoredInput] = Field(default_factory=dict)
    """What the program got, for replay: outputs, and in-place inputs after the call."""
    stripped: list[Name] = Field(default_factory=list)
    """Inputs that were stored until `curate --strip-tensors` made them random."""


class Workload(TraceRecord):
    uuid: Name
    axes: dict[str, Size]
    inputs: dict[str, Input]
    kernwright: WorkloadExtension | None = None

    @property
    def stored_inputs(self) -> dict[str, StoredInput]:
        return {name: item for name, item in self.inputs.items() if isinstance(item, StoredInput)}

    @property
    def stored_tensors(self) -> list[tuple[str, StoredInput]]:
        """Stored inputs, then stored outputs. An in-place input may appear twice."""
        outputs = self.kernwright.outputs if self.kernwright else {}
        return [*self.stored_inputs.items(), *outputs.items()]

    @property
    def is_derived(self) -> bool:
        return bool(self.kernwright and self.kernwright.derived_from)


class DefinitionUsage(TraceRecord):
    """How much a program used one definition, replays of CUDA graphs included."""

    calls: Size
    time_s: float = Field(ge=0, allow_inf_nan=False)
    """Estimated from a sample of the calls."""
    device: Literal["cuda", "cpu"] | None = None
    threads: int | None = None
    """PyTorch's number of CPU threads in those calls."""


class Capture(TraceRecord):
    """Provenance: where some workloads' stored tensors come from."""

    format: Literal[1]
    uuid: Name
    origin: Literal["captured", "generated"]
    timestamp: str | None = None
    model: str | None = None
    command: list[str] = Field(default_factory=list)
    libraries: dict[str, str] = Field(default_factory=dict)
    description: str | None = None
    usage: dict[Name, DefinitionUsage] = Field(default_factory=dict)
    """By definition."""


class Correctness(TraceRecord):
    max_relative_error: float = 0.0
    max_absolute_error: float = 0.0
    extra: dict[str, Any] | None = None

    @field_validator("max_relative_error", "max_absolute_error")
    @classmethod
    def _not_negative(cls, error: float) -> float:
        if error < 0:
            raise ValueError("an error cannot be negative")
        return error

    def to_data(self) -> dict[str, Any]:
        """The format spells errors that are not finite as strings."""
        return {
            key: json.dumps(value)
            if isinstance(value, float) and not math.isfinite(value)
            else value
            for key, value in super().to_data().items()
        }


class Performance(TraceRecord):
    latency_ms: float = Field(default=0.0, ge=0)
    reference_latency_ms: float = Field(default=0.0, ge=0)
    speedup_factor: float = Field(default=0.0, ge=0)


class TraceEnvironment(TraceRecord):
    hardware: Name
    libs: dict[str, str] = Field(default_factory=dict)


class EvaluationExtension(TraceRecord):
    solution_sha256: Sha256
    definition_sha256: Sha256 | None = None
    processors: int | None = None
    """The CPU threads or GPU multiprocessors that it had. Release 0.1.0 recorded neither field."""
    accepted: bool
    """The solution passed every workload of its definition, with every check."""
    device: Literal["cuda", "cpu"]
    baseline: str | None = None
    """What `reference_latency_ms` and `speedup_factor` were measured against."""
    speedup_interval: tuple[float, float] | None = None
    timer: str | None = None
    wall_us: float | None = None
    baseline_wall_us: float | None = None
    in_use: dict[str, Any] | None = None
    """As in a verdict. The format's own `performance` is measured with a cold cache."""
    compatibility: bool = False
    stand_in_inputs: list[str] = Field(default_factory=list)


class Evaluation(TraceRecord):
    status: TraceStatus
    environment: TraceEnvironment
    timestamp: Name
    log: str = ""
    correctness: Correctness | None = None
    performance: Performance | None = None
    kernwright: EvaluationExtension | None = None

    @model_validator(mode="after")
    def _results_suit_status(self) -> Self:
        needed = {
            "correctness": self.status in ("PASSED", "INCORRECT_NUMERICAL"),
            "performance": self.status == "PASSED",
        }
        for field, is_needed in needed.items():
            if is_needed != (getattr(self, field) is not None):
                raise ValueError(f"{self.status} {'needs' if is_needed else 'forbids'} {field}")
        return self


class Trace(TraceRecord):
    """One line under `workloads/`, or, with a solution and an evaluation, under `traces/`."""

    definition: Name
    workload: Workload
    solution: str | None = None
    evaluation: Evaluation | None = None
