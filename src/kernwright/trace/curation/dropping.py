"""Taking one input out of a definition and its workloads."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernwright.core.errors import InputError
from kernwright.trace.chunks import map_chunks
from kernwright.trace.format import Definition, ScalarInput, Workload, parse_python
from kernwright.trace.layout import Boundary
from kernwright.trace.snapshots import SnapshotError, read_tensor
from kernwright.trace.table import argument_names
from kernwright.trace.validation.constraints import names_in

ATTENTION_WORDS = ("att", "sdpa", "mha", "gqa", "mla", "dsa")


@dataclass(frozen=True)
class VisibleMask:
    """A mask that hides nothing. `shape` and `device` are Python, over the other arguments."""

    shape: str
    device: str
    dtype: str
    value: int


@dataclass(frozen=True)
class Dropped:
    name: str
    before: Definition
    definition: Definition
    workloads: list[Workload]
    value: str
    """What the reference gets in its place, as Python."""
    mask: VisibleMask | None
    note: str


def drop_input(
    boundary: Boundary, definition: Definition, workloads: Sequence[Workload], name: str
) -> Dropped:
    """The reference keeps its code, and a new `run` supplies the value that was taken out."""
    if name not in definition.inputs:
        raise InputError(
            f"{definition.name} has no input {name!r}: {', '.join(definition.inputs)}."
        )
    if name in definition.in_place or len(definition.inputs) == 1:
        reason = "is updated in place" if name in definition.in_place else "is the only input"
        raise InputError(f"Cannot drop {name} from {definition.name}: it {reason}.")
    arguments = dict(zip(definition.inputs, argument_names(definition), strict=True))
    del arguments[name]
    scalars = {
        item.value if isinstance(item := workload.inputs.get(name), ScalarInput) else None
        for workload in workloads
    }
    same_results, mask = True, None
    if _is_mask(definition, name):
        for workload in workloads:
            _verify_all_visible(boundary, definition, workload, name)
        mask = _all_visible_mask(definition, workloads, name, arguments)
        value = (
            f"torch.full({mask.shape}, {mask.value}, "
            f"dtype=torch.{mask.dtype}, device={mask.device})"
        )
        note = f"all {len(workloads)} stored masks are all-visible, with no bias"
    elif len(scalars) == 1 and None not in scalars:
        value = repr(scalars.pop()).replace("inf", "torch.inf").replace("nan", "torch.nan")
        note = f"it was always {value}, which the reference now supplies"
    elif not _is_used(definition, name):
        value, note = "None", "the reference never used it"
    else:
        value, same_results = "None", False
        note = "the reference now gets None for it, so check that the reference allows that"
    smaller = _without(definition, name, _wrapped_reference(definition, arguments, value))
    # The dataset's card lists this among the definition's adaptations.
    description = f"{definition.description or ''} The input {name} was dropped: {note}."
    return Dropped(
        name=name,
        before=definition,
        definition=smaller.changed(description=description.lstrip()),
        workloads=[_workload_without(smaller, each, name, same_results) for each in workloads],
        value=value,
        mask=mask,
        note=f"Dropped {name} from {definition.name}: {note}.",
    )


def _is_mask(definition: Definition, name: str) -> bool:
    spec = definition.inputs[name]
    words = f"{name} {spec.description or ''}".lower()
    operator = f"{definition.op_type} {definition.name} {name}".lower()
    is_attention = any(word in operator for word in ATTENTION_WORDS)
    return spec.shape is not None and ("mask" in words or (is_attention and "bias" in words))


def _visible_value(definition: Definition, name: str) -> int:
    """A float mask is added to the scores. In PyTorch's `key_padding_mask`, true hides."""
    return int(not definition.inputs[name].is_float and name != "key_padding_mask")


def _verify_all_visible(
    boundary: Boundary, definition: Definition, workload: Workload, name: str
) -> None:
    def refusal(reason: str) -> InputError:
        return InputError(
            f"Cannot drop the mask {name} from {definition.name}: in workload {workload.uuid} "
            f"{reason}. Nothing was written."
        )

    item = workload.stored_inputs.get(name)
    if item is None:
        raise refusal("it is not stored, so it cannot be verified")
    dtype, shape = definition.inputs[name].dtype, definition.shape(name, workload.axes)
    try:
        mask = read_tensor(boundary.resolve(item.path), item.tensor_key, dtype, shape).reshape(-1)
    except SnapshotError as error:
        raise refusal(f"it cannot be verified, because {item.path} {error}") from None
    visible = _visible_value(definition, name)
    if count := sum(map_chunks(lambda part: np.count_nonzero(mask[part] != visible), mask.size)):
        raise refusal(f"it hides or biases {count} of {mask.size} positions")


def _all_visible_mask(
    definition: Definition, workloads: Sequence[Workload], name: str, arguments: dict[str, str]
) -> VisibleMask:
    shapes = {argument: definition.inputs[other].shape for other, argument in arguments.items()}
    sizes = {axis: str(size) for axis, size in definition.constants.items()}
    for argument, shape in shapes.items():
        for dimension, axis in enumerate(shape or ()):
            sizes.setdefault(axis, f"{argument}.shape[{dimension}]")
    spec = definition.inputs[name]
    for axis in set(spec.shape or ()) - sizes.keys():
        # Only the mask has this axis. Unless its size is fixed, it has to broadcast.
        seen = {workload.axes[axis] for workload in workloads}
        sizes[axis] = str(seen.pop() if len(seen) == 1 else 1)
    tensors = [argument for argument, shape in shapes.items() if shape is not None]
    return VisibleMask(
        shape=f"[{', '.join(sizes[axis] for axis in spec.shape or ())}]",
        device=f"{tensors[0]}.device" if tensors else "None",
        dtype=spec.dtype,
        value=_visible_value(definition, name),
    )


def _is_used(definition: Definition, name: str) -> bool:
    body = parse_python(definition.positional_reference, "the reference").body
    run = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == "run"][-1]
    parameters = [*run.args.posonlyargs, *run.args.args][list(definition.inputs).index(name) :]
    names = {node.id for node in ast.walk(run) if isinstance(node, ast.Name)}
    return not parameters or parameters[0].arg in names


def _wrapped_reference(definition: Definition, arguments: dict[str, str], value: str) -> str:
    inner = f"_run_with_{len(definition.inputs)}_inputs"
    values = ", ".join(arguments.get(name, "_dropped") for name in definition.inputs)
    return (
        f"{definition.positional_reference.rstrip()}\n\n\n{inner} = run\n\n\n"
        f"def run({', '.join(arguments.values())}):\n"
        + ("    import torch\n\n" if "torch." in value else "")
        + f"    _dropped = {value}\n    return {inner}({values})\n"
    )


def _without(definition: Definition, name: str, reference: str) -> Definition:
    inputs = {other: spec for other, spec in definition.inputs.items() if other != name}
    used = {axis for spec in (inputs | definition.outputs).values() for axis in spec.shape or ()}
    unused = (set(definition.inputs[name].shape or ()) - used) & set(definition.variables)
    axes = {axis: spec for axis, spec in definition.axes.items() if axis not in unused}
    changes: dict[str, object] = {"axes": axes, "inputs": inputs, "reference": reference}
    if definition.in_place != definition.kernwright.in_place:  # The new `run` would hide them.
        changes["kernwright"] = definition.kernwright.changed(in_place=definition.in_place)
    if definition.constraints:
        gone = {name, *unused}
        changes["constraints"] = [c for c in definition.constraints if not names_in(c) & gone]
    return definition.changed(**changes)


def _workload_without(
    definition: Definition, workload: Workload, name: str, same_results: bool
) -> Workload:
    changes: dict[str, object] = {
        "axes": {axis: size for axis, size in workload.axes.items() if axis in definition.axes},
        "inputs": {other: item for other, item in workload.inputs.items() if other != name},
    }
    if workload.kernwright and workload.kernwright.outputs and not same_results:
        changes["kernwright"] = workload.kernwright.changed(outputs={})
    return workload.changed(**changes)
