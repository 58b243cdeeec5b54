"""From a dump to a definition.

FlashInfer-Bench documents three repairs: the reference becomes `run`, index tensors set by `plan()`
become int32, and an output that is also an input goes. Dumps need more to mean what they say:
arguments are bound by name, absent optional ones go, axes are declared, and unsigned integers,
which the format lacks, are kept as the signed ones of the same bits.
"""

import ast
import re
import symtable
from typing import Any, get_args

from kernwright.core.errors import InputError
from kernwright.trace.fi_trace.helpers import FlashInferHelpers
from kernwright.trace.format import Definition, DType, TraceRecord, parse_python
from kernwright.trace.validation.signatures import reference_issue

UNKNOWN = "unknown"
"""The type of a tensor that the traced call did not pass."""
PLAN_INDICES = (
    "kv_indptr",
    "kv_indices",
    "qo_indptr",
    "paged_kv_indptr",
    "paged_kv_indices",
    "kv_last_page_len",
)
KNOWN_TYPES = dict.fromkeys(PLAN_INDICES, "int32") | {"top_k": "int32", "top_p": "float32"}
"""A sampler's limit has no type where the call passed one number for all rows."""
SIGNED = {"uint8": "int8", "uint16": "int16", "uint32": "int32", "uint64": "int64"}
ENTRY = re.compile(r"_\w+_reference|run")

Specs = dict[str, dict[str, Any]]
Defaults = dict[str, Any]
"""For a parameter that is no input: a constant axis' size, or None if the call left it out."""


class _Dump(TraceRecord):
    axes: Specs
    inputs: Specs
    outputs: Specs
    reference: str = ""


def normalised(data: Any, helpers: FlashInferHelpers | None = None) -> Definition:
    dump = _Dump.model_validate(data)
    entry = _entry(dump.reference)
    constants = {name: axis.get("value") for name, axis in dump.axes.items()}
    defaults: Defaults = {name: size for name, size in constants.items() if type(size) is int}
    defaults |= dict.fromkeys(dump.inputs)
    inputs = _inputs(dump.inputs, entry, defaults)
    outputs = _outputs(dump.outputs, dump.inputs, entry)
    source = helpers.completed(dump.reference, entry.name) if helpers else dump.reference
    fields: dict[str, object] = {
        "inputs": _in_known_types(inputs),
        "outputs": _in_known_types(outputs),
        "axes": _axes(dump.axes, inputs | outputs),
        "reference": (reference := _with_run(source, entry, inputs, outputs, defaults)),
    }
    if in_place := [name for name in dump.outputs if name in inputs and _writes(entry, name)]:
        fields["kernwright"] = {"in_place": in_place}
    definition = Definition.model_validate(data | fields)
    symtable.symtable(reference, "the reference", "exec")  # Finds what the parser alone does not.
    if (issue := reference_issue(definition)) and issue.is_certain:
        raise InputError(issue.message)
    return definition


def _entry(source: str) -> ast.FunctionDef:
    """Helpers come first in a dump, and some of them are references too."""
    for node in reversed(parse_python(source, "the reference").body):
        if isinstance(node, ast.FunctionDef) and ENTRY.fullmatch(node.name):
            return node
    raise InputError("FlashInfer wrote no reference for it, so nothing says what it computes")


def _parameters(entry: ast.FunctionDef) -> dict[str, bool]:
    """In order, and for each whether it has a default."""
    arguments = entry.args
    names = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    found = {name: i >= len(names) - len(arguments.defaults) for i, name in enumerate(names)}
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return found | {argument.arg: default is not None for argument, default in keywords}


def _inputs(dumped: Specs, entry: ast.FunctionDef, defaults: Defaults) -> Specs:
    parameters, kept = _parameters(entry), {}
    needed = {name for name, default in parameters.items() if not default and _reads(entry, name)}
    for name, spec in dumped.items():
        is_absent = spec.get("dtype") == UNKNOWN
        is_optional = needed <= defaults.keys() and (spec.get("optional") or parameters.get(name))
        is_unread = name not in parameters and not entry.args.kwarg
        if is_absent and name in KNOWN_TYPES:
            kept[name] = spec | {"dtype": KNOWN_TYPES[name]}
        elif not (is_optional and (is_unread or is_absent)):
            kept[name] = spec
    return kept


def _outputs(dumped: Specs, inputs: Specs, entry: ast.FunctionDef) -> Specs:
    """An updated input that the reference does return stays an output, under a new name."""
    last = entry.body[-1]
    value = last.value if isinstance(last, ast.Return) else None
    returned = len(value.elts) if isinstance(value, ast.Tuple) else int(value is not None)
    own = {name: spec for name, spec in dumped.items() if name not in inputs}
    if own and returned != len(dumped):
        return own
    return {name if name in own else f"{name}_out": spec for name, spec in dumped.items()}


def _in_known_types(tensors: Specs) -> Specs:
    known = dict(tensors)
    for name, spec in tensors.items():
        if (dtype := str(spec.get("dtype"))) in SIGNED:
            about = f"{spec.get('description') or ''} Holds the bits of {dtype}.".lstrip()
            known[name] = spec | {"dtype": SIGNED[dtype], "description": about}
        elif dtype == UNKNOWN:
            raise InputError(
                f"the traced call passed no single tensor for {name}, so its type is unknown"
            )
        elif dtype not in get_args(DType):
            raise InputError(f"{name} is {dtype}, a type that the Trace format lacks")
    return known


def _axes(dumped: Specs, tensors: Specs) -> Specs:
    """An axis whose size the dump does not give varies. Some shapes have a number for a name."""
    axes = {
        name: axis if axis.get("value") is not None else axis | {"type": "var"}
        for name, axis in dumped.items()
    }
    shapes = (shape for spec in tensors.values() if isinstance(shape := spec.get("shape"), list))
    for name in (str(axis) for shape in shapes for axis in shape):
        size = {"type": "const", "value": int(name)} if name.isdecimal() else {"type": "var"}
        axes.setdefault(name, size)
    return axes


def _reads(entry: ast.FunctionDef, name: str) -> bool:
    names = (node for node in ast.walk(entry) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Load) for node in names)


def _writes(entry: ast.FunctionDef, name: str) -> bool:
    for node in ast.walk(entry):
        match node:
            case ast.Subscript(ast.Name(target), ctx=ast.Store()) if target == name:
                return True
            case ast.Attribute(ast.Name(target), "copy_") if target == name:
                return True
    return False


def _with_run(
    source: str, entry: ast.FunctionDef, inputs: Specs, outputs: Specs, defaults: Defaults
) -> str:
    """The format passes arguments by position, and a dump's inputs may have another order."""
    parameters = _parameters(entry)
    order = list(parameters)
    pairs = zip(inputs, order, strict=False)
    is_in_order = sum(not default for default in parameters.values()) <= len(inputs) <= len(order)
    is_in_order &= all(a == b or (a not in order and b not in defaults) for a, b in pairs)
    has_unsigned = any(str(spec.get("dtype")) in SIGNED for spec in (inputs | outputs).values())
    if entry.name == "run" or (is_in_order and not has_unsigned):
        return re.sub(rf"\b{re.escape(entry.name)}\b", "run", source)
    if unfit := [name for name in (*inputs, *outputs) if not name.isidentifier()]:
        raise InputError(f"{unfit[0]!r} is no Python name")
    values = {name: _viewed(name, spec, as_signed=False) for name, spec in inputs.items()}
    arguments = values.values() if is_in_order else _keywords(entry, values, defaults)
    call = f"{entry.name}({', '.join(arguments)})"
    results = ", ".join(_viewed(name, spec, as_signed=True) for name, spec in outputs.items())
    body = f"{', '.join(outputs)} = {call}\n    return {results}"
    imports = "import torch\n\n    " * has_unsigned
    return f"{source}\n\ndef run({', '.join(inputs)}):\n    {imports}{body}\n"


def _viewed(name: str, spec: dict[str, Any], *, as_signed: bool) -> str:
    if (dtype := str(spec.get("dtype"))) not in SIGNED or spec.get("shape") is None:
        return name
    return f"{name}.view(torch.{SIGNED[dtype] if as_signed else dtype})"


def _keywords(entry: ast.FunctionDef, values: dict[str, str], defaults: Defaults) -> list[str]:
    """A parameter that is never read, such as a workspace, gets None."""
    parameters = _parameters(entry)
    unset = [name for name, default in parameters.items() if not default and name not in values]
    if lacking := [name for name in unset if name not in defaults and _reads(entry, name)]:
        raise InputError(f"the reference needs {', '.join(lacking)}, which the inputs lack")
    if not entry.args.kwarg and (extra := [name for name in values if name not in parameters]):
        raise InputError(f"the reference does not take the input {extra[0]}")
    supplied = {name: repr(defaults.get(name)) for name in unset}
    return [f"{name}={value}" for name, value in (values | supplied).items()]
