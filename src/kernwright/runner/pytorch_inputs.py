"""Opens a PyTorch problem: a file in KernelBench's form, or a function with example inputs."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue, ValidationError

from kernwright.core.errors import InputError, MachineError
from kernwright.core.packages import how_to_install
from kernwright.core.problem import Array
from kernwright.core.record import describe_fault
from kernwright.core.text import decode_text
from kernwright.judge.confined import run_confined_python
from kernwright.ops.loading import tensor_problem
from kernwright.problems.tensor.memory import require_room
from kernwright.problems.tensor.problem import TensorProblem
from kernwright.problems.tensor.pytorch import tracing
from kernwright.problems.tensor.pytorch.dataset import TracedCall, write_dataset
from kernwright.runner.settings import Settings
from kernwright.targets.process import worker_memory_bytes
from kernwright.trace.dataset import Dataset
from kernwright.trace.layout import Boundary

TRACING = Path(tracing.__file__).parent
MAX_FILE_BYTES = 1 << 20
MIN_TRACE_TIMEOUT_S = 60
# The folder becomes a package of its own, so that the sandbox needs nothing else of kernwright.
_BOOTSTRAP = """
import importlib.util, sys

def main(request):
    spec = importlib.util.spec_from_file_location("kernwright_tracing", request["package"])
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return importlib.import_module("kernwright_tracing.problem_file").main(request)
"""


def is_problem_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".py"


def problem_name(source: Any) -> str:
    if is_problem_file(source):
        name = Path(source).stem
    else:
        name = getattr(source, "__name__", type(source).__name__)
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:80] or "problem"


def open_pytorch(source: Any, example_inputs: Any, settings: Settings) -> TensorProblem:
    """Its dataset lies in a temporary folder, which lasts as long as the problem or its case."""
    if find_spec("torch") is None:
        raise MachineError(f"A PyTorch problem needs PyTorch. {how_to_install('tensor')}")
    name, root = problem_name(source), Path(tempfile.mkdtemp(prefix="kernwright-"))
    try:
        if is_problem_file(source):
            _write_file(Path(source), root, settings)
        else:
            _write_function(source, example_inputs, root, settings)
        dataset = Dataset(root)
    except BaseException:
        shutil.rmtree(root)
        raise
    weakref.finalize(dataset.boundary, shutil.rmtree, root, ignore_errors=True)
    return tensor_problem(dataset, name)


def trace_file(path: Path, settings: Settings, folder: Path | None = None) -> TracedCall:
    """Allocates no tensor, unless the file needs their values or `folder` is to get some."""
    request: JsonValue = {
        "package": tracing.__file__,
        "source": _read_source(path),
        "folder": str(folder) if folder else None,
        "memory_bytes": worker_memory_bytes(),
    }
    timeout_s = max(settings.judge.timeout_s, MIN_TRACE_TIMEOUT_S)
    try:
        answer = run_confined_python(
            _BOOTSTRAP,
            request,
            [TRACING],
            timeout_s,
            settings.judge.allow_unconfined,
            [folder] if folder else [],
        )
        if isinstance(answer, dict) and "error" in answer:
            raise InputError(str(answer["error"]))
    except InputError as error:
        raise InputError(f"{path} cannot be a problem. {error}") from None
    return _checked(answer, str(path))


def _read_source(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the problem {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return decode_text(content)


def _checked(description: Any, subject: str) -> TracedCall:
    try:
        traced = TracedCall.model_validate(description)
    except ValidationError as error:
        fault = describe_fault(error.errors()[0])
        raise InputError(f"{subject} cannot be a problem. In its trace, {fault}.") from None
    traced.require_known_types(subject)
    return traced


def _write_file(path: Path, root: Path, settings: Settings) -> None:
    device = settings.open_target().device
    traced = trace_file(path, settings)
    require_room(str(path), traced.tensor_bytes, device)
    with tempfile.TemporaryDirectory(prefix="kernwright-") as name:
        saved = Boundary(Path(name))
        if traced.stored:
            traced = trace_file(path, settings, saved.root)

        def read(key: str) -> Array:
            file = saved.resolve(key)
            if not file.is_file() or file.stat().st_size != traced.inputs[key].size_bytes:
                raise InputError(f"{path} cannot be a problem. Its input {key} was not saved.")
            return np.fromfile(file, np.uint8)

        write_dataset(root, problem_name(path), traced, read)


def _write_function(function: Any, example_inputs: Any, root: Path, settings: Settings) -> None:
    """The caller's own object, so it is traced in this process. Its reference runs confined."""
    from kernwright.problems.tensor.pytorch.tracing.graph import trace
    from kernwright.problems.tensor.pytorch.tracing.problem_file import tensor_bytes
    from kernwright.problems.tensor.pytorch.tracing.samplers import sampler_of

    name, args, kwargs = problem_name(function), example_inputs, {}
    if isinstance(example_inputs, Mapping):
        args, kwargs = (), dict(example_inputs)
    elif not isinstance(example_inputs, list | tuple):
        args = (example_inputs,)
    try:
        description, tensors = trace(function, args, kwargs)
    except tracing.Untraceable as error:
        raise InputError(f"{name} cannot be a problem. {error}") from None
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise InputError(f"{name} fails on its example inputs. {cause}") from error
    require_room(name, _checked(description, name).tensor_bytes, settings.open_target().device)
    for key, tensor in tensors.items():
        if tensor.is_meta:
            raise InputError(f"{key} of {name} is a meta tensor. Examples need values.")
        if sampler := sampler_of(tensor):
            description["inputs"][key]["distribution"] = asdict(sampler)
    write_dataset(root, name, _checked(description, name), lambda key: tensor_bytes(tensors[key]))
