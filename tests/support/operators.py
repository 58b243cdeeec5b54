"""Running the operator templates and references in the test's own process."""

import importlib
import sys
import types
import uuid

import numpy as np
import torch

from kernwright.core.candidate import Candidate
from kernwright.core.problem import arrays_in, numpy_dtype
from kernwright.ops.loading import tensor_families
from kernwright.problems.tensor.draw import Draw
from kernwright.problems.tensor.tolerance import scaled_rule
from kernwright.trace.acceptance import Acceptance
from kernwright.trace.format import Definition


def starter(kind, **constants):
    """The first starter definition of a kind, with some constant axes changed."""
    definition = next(item.definition for item in tensor_families().starters() if item.kind == kind)
    axes = definition.to_data()["axes"]
    return definition.changed(
        axes=axes | {name: {"type": "const", "value": size} for name, size in constants.items()}
    )


def draw_inputs(definition, axes, seed=0):
    generators, values = tensor_families().generators(definition), {}
    for name, spec in definition.inputs.items():
        sizes = {**axes, **definition.constants}
        draw = Draw(name, spec.dtype, definition.shape(name, axes), sizes, "test", seed)
        value = generators.get(name, Draw.default)(draw)
        values[name] = (
            float(value) if spec.shape is None else np.asarray(value, numpy_dtype(spec.dtype))
        )
    return values


def hard_draws(definition, axes, seed=0):
    """By name, each hard input that a winner on this definition must meet."""
    draws = {}
    for hard in tensor_families().input_changes(definition).hard:
        draws[hard.name] = inputs = draw_inputs(definition, axes, seed)
        hard.change(arrays_in(inputs), np.random.default_rng(seed))
    assert draws
    return draws


def to_torch(value):
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype.name == "bfloat16":
        return torch.from_numpy(value.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(value.copy())


def to_numpy(tensor):
    if tensor.dtype == torch.bfloat16:
        return tensor.contiguous().view(torch.int16).numpy().view(numpy_dtype("bfloat16"))
    return tensor.contiguous().numpy()


def call(function, definition, inputs, **knobs):
    """The outputs and the inputs updated in place, by name."""
    arguments = {name: to_torch(value) for name, value in inputs.items()}
    returned = function(*arguments.values(), **knobs)
    returned = returned if isinstance(returned, tuple) else (returned,)
    results = dict(zip(definition.outputs, returned, strict=True))
    results |= {name: arguments[name] for name in definition.in_place}
    return {name: to_numpy(tensor) for name, tensor in results.items()}


def reference(definition, inputs):
    namespace = {}
    exec(definition.reference, namespace)
    return call(namespace["run"], definition, inputs)


def import_entry(candidate, folder):
    package = types.ModuleType(f"candidate_{uuid.uuid4().hex}")
    folder = folder / package.__name__
    folder.mkdir(parents=True)
    for name, text in candidate.sources.items():
        (folder / name).write_text(text, encoding="utf-8")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package
    file, symbol = candidate.entry.split("::")
    module = importlib.import_module(f"{package.__name__}.{file.removesuffix('.py')}")
    return getattr(module, symbol)


def mismatch(definition, inputs, results):
    """Why the default acceptance refuses the results, or None."""
    acceptance = Acceptance(definition=definition.name)
    for name, expected in reference(definition, inputs).items():
        assert results[name].dtype == expected.dtype
        rule = scaled_rule(definition, acceptance, name, expected.dtype.name)
        if fault := rule.mismatch(results[name].reshape(expected.shape), expected):
            return name + fault
    return None


def with_reference(definition, old, new):
    assert old in definition.reference
    return definition.changed(reference=definition.reference.replace(old, new))


def define(reference, inputs, outputs, **constants):
    """A definition from specs such as "bfloat16 M K", or "float32" for a scalar."""

    def specs(tensors):
        split = {name: spec.split() for name, spec in tensors.items()}
        return {
            name: {"shape": axes or None, "dtype": dtype} for name, (dtype, *axes) in split.items()
        }

    names = {axis for spec in (inputs | outputs).values() for axis in spec.split()[1:]}
    axes = {name: {"type": "var"} for name in sorted(names)}
    axes |= {name: {"type": "const", "value": size} for name, size in constants.items()}
    return Definition(
        name="anything",
        op_type="other",
        axes=axes,
        inputs=specs(inputs),
        outputs=specs(outputs),
        reference=f"import torch\nimport torch.nn.functional as F\n{reference}",
    )


def first_guess(definition, device, language):
    templates = tensor_families().templates(definition, device)
    template = next(item for item in templates if item.candidate.language == language)
    return template.instantiate(template.guesses[0])


def interpret(candidate, definition, inputs, folder, knobs):
    """For a process that started with TRITON_INTERPRET set."""
    from kernwright.targets.python import interpreter

    interpreter.patch()
    return call(import_entry(candidate, folder), definition, inputs, **candidate.params | knobs)


def as_others_call(solution):
    """Through its public entry point and its checks, which `candidate_of` would take off."""
    return Candidate(
        name=solution.name,
        language=solution.spec.language,
        sources=solution.files,
        entry=solution.spec.entry_point,
        binding=solution.spec.binding or "python",
        destination_passing=solution.spec.destination_passing_style,
    )
