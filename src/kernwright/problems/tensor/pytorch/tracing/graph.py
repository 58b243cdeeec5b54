"""Traces one call on fake tensors, and describes it as plain data."""

import inspect
import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from . import Untraceable
from .devices import OnTheHost
from .simplify import DEPENDS_ON_DATA, simplify
from .source import RESERVED, reference_source

MAX_LITERAL_ELEMENTS = 1024
_FIXED_TYPES = (type(None), bool, int, float, str, torch.dtype)


@dataclass(frozen=True)
class TracedInput:
    role: str
    """`argument`, `parameter` or `buffer`."""
    source: str
    """The argument's name, or the path in the module."""
    value: Any


def trace(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    """The fields of a `TracedCall`, and by input name the tensors that the call was given."""
    if any(map(torch.is_autocast_enabled, ("cpu", "cuda"))):
        raise Untraceable("It is called under autocast. Cast its weights and inputs instead.")
    arguments, positional = _named_arguments(function, args, kwargs)
    given = [TracedInput("argument", *item) for item in arguments.items()] + _state(function)
    tensors = [each for each in given if isinstance(each.value, torch.Tensor)]
    if not any(each.role == "argument" for each in tensors):
        raise Untraceable("It takes no tensor.")
    flat = _FlatCall(function, arguments, positional, tensors)
    with FakeTensorMode():
        fakes = [torch.empty(each.value.shape, dtype=each.value.dtype) for each in tensors]
    try:
        with torch.no_grad():
            program = torch.export.export(flat, tuple(fakes), strict=False)
    except GuardOnDataDependentSymNode:
        raise Untraceable(DEPENDS_ON_DATA) from None

    graph = program.graph
    *_, end = graph.nodes
    placeholders = graph.find_nodes(op="placeholder")
    node_of = dict(zip(map(id, tensors), placeholders[-len(tensors) :], strict=True))
    counters = [node_of[id(t)] for t in tensors if t.source.endswith("num_batches_tracked")]
    literals = _literals(program)
    notes = simplify(graph, counters)
    inputs: dict[str, TracedInput] = {}
    for each in given:
        if id(each) in node_of:
            is_input = each.role == "argument" or bool(node_of[id(each)].users)
        else:
            is_input = isinstance(each.value, int | float)
        if is_input:
            inputs[_identifier(each.source, inputs)] = each
    nodes = {name: node_of.get(id(each)) for name, each in inputs.items()}
    calls = [node for node in graph.nodes if node.op == "call_function"]
    with placeholders[-1].meta["val"].fake_mode:
        source = reference_source(calls, nodes, literals, end.args[0])
    forms = {name: _form(each.value) for name, each in inputs.items()}
    in_place, outputs = _rehearse(source, {name: each.value for name, each in inputs.items()})
    names = ["output"] if len(outputs) == 1 else [f"output_{n}" for n in range(len(outputs))]
    description = {
        "reference": source,
        "inputs": forms,
        "outputs": dict(zip(names, outputs, strict=True)),
        "in_place": in_place,
        "largest_bytes": max((_bytes(node.meta.get("val")) for node in calls), default=0),
        "call": {
            "arguments": list(arguments),
            "positional": positional,
            "fixed": {k: repr(v) for k, v in arguments.items() if not isinstance(v, torch.Tensor)},
            "sources": {name: [each.role, each.source] for name, each in inputs.items()},
            "training": _training_modes(function),
            "returns": flat.returns[0],
            "notes": notes,
            "matmul_tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
        },
    }
    return description, {name: inputs[name].value for name, node in nodes.items() if node}


def _named_arguments(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], int]:
    """In the function's order, and how many of them can be passed by position."""
    names: list[str] = []
    try:
        signature = inspect.signature(getattr(function, "forward", function))
        bound = signature.bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
        names = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    except TypeError as error:
        raise Untraceable(f"Its inputs do not fit its arguments: {error}.") from None
    except ValueError:  # PyTorch's own functions have no signature.
        pass
    names += (f"input_{position}" for position in range(len(names), len(args)))
    arguments = dict(zip(names, args, strict=False)) | dict(kwargs)
    for name, value in arguments.items():
        parts = value if isinstance(value, list | tuple) else [value]
        if not (isinstance(value, torch.Tensor) or all(isinstance(p, _FIXED_TYPES) for p in parts)):
            raise Untraceable(
                f"Its argument {name} is a {type(value).__name__}. "
                "Give each tensor as an argument of its own, and numbers as plain numbers."
            )
    return arguments, len(args)


def _state(function: Any) -> list[TracedInput]:
    if not isinstance(function, torch.nn.Module):
        return []
    attributes = [
        (f"{path}.{name}".lstrip("."), value)
        for path, module in function.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    ]
    return [
        *(TracedInput("parameter", *item) for item in function.named_parameters()),
        *(TracedInput("buffer", *item) for item in (*function.named_buffers(), *attributes)),
    ]


def _training_modes(function: Any) -> dict[str, bool]:
    modules = function.named_modules() if isinstance(function, torch.nn.Module) else ()
    return {path: m.training for path, m in modules if getattr(m, "track_running_stats", False)}


class _FlatCall(torch.nn.Module):
    """Takes every tensor as an argument, and returns a flat tuple."""

    def __init__(
        self,
        function: Any,
        arguments: Mapping[str, Any],
        positional: int,
        tensors: Sequence[TracedInput],
    ) -> None:
        super().__init__()
        returns: list[Any] = []

        # A closure, so that the export sees neither the module's own tensors nor `returns`.
        def call(*values: torch.Tensor) -> tuple[torch.Tensor, ...]:
            given, state = dict(arguments), dict[str, torch.Tensor]()
            for each, value in zip(tensors, values, strict=True):
                (given if each.role == "argument" else state)[each.source] = value
            args, kwargs = tuple(given.values())[:positional], dict([*given.items()][positional:])
            before = dict(state)
            with OnTheHost():
                if isinstance(function, torch.nn.Module):
                    result = torch.func.functional_call(function, state, args, kwargs)
                else:
                    result = function(*args, **kwargs)
            if path := next((key for key in state if state[key] is not before.get(key)), None):
                raise Untraceable(f"It replaces its {path}. Update that in place, with `copy_`.")
            outputs: list[torch.Tensor] = []
            returns.append(_flatten(result, outputs))
            if not outputs:
                raise Untraceable("It returns no tensor.")
            return tuple(outputs)

        self._call, self._returns = call, lambda: returns

    @property
    def returns(self) -> list[Any]:
        return self._returns()

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._call(*values)


def _flatten(result: Any, outputs: list[torch.Tensor]) -> Any:
    """The result's structure, with each tensor's position among the outputs in its place."""
    if isinstance(result, torch.Tensor):
        outputs.append(result)
        return len(outputs) - 1
    if isinstance(result, list | tuple):
        return [_flatten(part, outputs) for part in result]
    if isinstance(result, Mapping) and all(isinstance(key, str) for key in result):
        return {key: _flatten(part, outputs) for key, part in result.items()}
    if isinstance(result, torch.SymInt | torch.SymFloat | torch.SymBool):
        raise Untraceable(DEPENDS_ON_DATA)
    if result is not None:
        raise Untraceable(f"It returns a {type(result).__name__}. Return tensors only.")
    return None


def _literals(program: Any) -> dict[Node, torch.Tensor]:
    targets = program.graph_signature.inputs_to_lifted_tensor_constants
    used = (node for node in program.graph.nodes if node.name in targets and node.users)
    literals = {node: program.constants[targets[node.name]] for node in used}
    for node, tensor in literals.items():
        is_own = all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
        if not is_own or tensor.numel() > MAX_LITERAL_ELEMENTS:
            raise Untraceable(
                f"It uses a tensor of the shape {list(tensor.shape)} from outside. "
                "Make that an argument, or a parameter or buffer of the module that you pass."
            )
    return literals


def _identifier(source: str, taken: Mapping[str, object]) -> str:
    name = re.sub(r"\W", "_", source, flags=re.ASCII)
    if name[0].isdigit():
        name = f"layer_{name}"
    if re.fullmatch(r"output(_\d+)?", name):
        name += "_in"
    while name in taken or name in RESERVED or keyword.iskeyword(name):
        name += "_"
    return name


def _form(value: Any) -> dict[str, Any]:
    if not isinstance(value, torch.Tensor):
        dtype = {bool: "bool", int: "int64"}.get(type(value), "float32")
        return {"dtype": dtype, "shape": None, "value": value}
    if value.layout != torch.strided:
        raise Untraceable("It takes a sparse tensor. Give `optimize` the matrix itself.")
    return {"dtype": str(value.dtype).removeprefix("torch."), "shape": list(value.shape)}


def _bytes(value: Any) -> int:
    return value.untyped_storage().nbytes() if isinstance(value, torch.Tensor) else 0


def _rehearse(source: str, inputs: Mapping[str, Any]) -> tuple[list[str], list[dict[str, Any]]]:
    """Runs the reference on fake tensors: which inputs it writes to, and what it returns."""
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    with torch.inference_mode(False), torch.no_grad(), FakeTensorMode():
        fakes = {
            name: torch.empty(value.shape, dtype=value.dtype)
            for name, value in inputs.items()
            if isinstance(value, torch.Tensor)
        }
        result = namespace["run"](**{**inputs, **fakes})
    outputs = result if isinstance(result, tuple) else (result,)
    return [name for name, fake in fakes.items() if fake._version], list(map(_form, outputs))
