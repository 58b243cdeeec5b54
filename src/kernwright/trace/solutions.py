"""Between a dataset's solutions and the judge's candidates, in both directions."""

import ast
import json
import re
from pathlib import Path

from pydantic import ValidationError

from kernwright.core.candidate import COMPILED_SUFFIXES, Candidate
from kernwright.core.errors import InputError
from kernwright.core.record import describe_fault
from kernwright.runtime import HOST, abi_header
from kernwright.runtime.sources import shipped_sources
from kernwright.trace.dataset import MAX_RECORD_BYTES
from kernwright.trace.format import Definition, NativeKernel, Solution, parse_python
from kernwright.trace.guards import tensor_checks, unguarded
from kernwright.trace.table import table_of

REFERENCE = "reference"
_ADAPTER = "kw_solution"
_ADAPTER_HEADERS = {"kernwright.h", "kw_host.h", "kw_team.h", "kw_tvm_ffi.h"}


def reference_of(definition: Definition) -> Candidate:
    return Candidate(
        name=REFERENCE,
        language="python",
        sources={"kernel.py": definition.positional_reference},
        entry="kernel.py::run",
        binding="python",
        origin="dataset",
    )


def has_loop(source: str) -> bool:
    """A reference that loops in Python, over tokens or sequences, takes long for each call."""
    nodes = ast.walk(parse_python(source, "the reference"))
    return any(isinstance(node, ast.For | ast.While | ast.comprehension) for node in nodes)


def candidate_of(solution: Solution) -> Candidate:
    solution = unguarded(solution)
    spec, native = solution.spec, solution.kernwright
    language = "python" if spec.language == "tilelang" else spec.language
    if native:
        adapter = {*_ADAPTER_HEADERS, spec.entry_point.partition("::")[0]}
        return Candidate(
            name=solution.name,
            language=language,
            sources={name: text for name, text in solution.files.items() if name not in adapter},
            entry=native.entry,
            params=native.params,
            libraries=tuple(native.libraries),
            origin="dataset",
        )
    return Candidate(
        name=solution.name,
        language=language,
        sources=solution.files,
        entry=spec.entry_point,
        binding=(spec.binding or "tvm-ffi") if language in ("cpp", "cuda") else "python",
        destination_passing=spec.destination_passing_style,
        origin="dataset",
    )


def load_solution(path: Path) -> Candidate:
    """The candidate in a solution's JSON file."""
    return candidate_of(read_solution(path))


def read_solution(path: Path) -> Solution:
    try:
        with path.open("rb") as stream:
            return Solution.model_validate(json.loads(stream.read(MAX_RECORD_BYTES)))
    except OSError as error:
        raise InputError(f"Cannot read the solution {path}: {error.strerror}.") from error
    except ValidationError as error:
        fault = describe_fault(error.errors()[0], "the record")
        raise InputError(f"{path} is not a Trace solution: {fault}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a Trace solution: {error}.") from None


def solution_of(
    definition: Definition,
    candidate: Candidate,
    *,
    name: str,
    author: str,
    hardware: str,
    description: str,
) -> Solution:
    """An ordinary solution. The format has no knobs and no set-up, so an adapter holds those."""
    native = None
    if candidate.binding == "kernwright":
        native = NativeKernel(
            abi=1, entry=candidate.entry, params=candidate.params, libraries=[*candidate.libraries]
        )
        candidate = _as_tvm_ffi(definition, candidate)
    elif candidate.binding == "python":
        entry = candidate.sources[candidate.entry_file]
        if candidate.params or candidate.defines or re.search(r"^def setup\(", entry, re.MULTILINE):
            candidate = table_of(definition, name, [({}, candidate)])
    else:
        sources = {
            file: _macros(candidate) + text if file.endswith(COMPILED_SUFFIXES) else text
            for file, text in candidate.sources.items()
        }
        candidate = candidate.model_copy(update={"sources": sources})
    return Solution.model_validate(
        {
            "name": name,
            "definition": definition.name,
            "author": author,
            "description": description,
            "spec": {
                "language": candidate.language,
                "target_hardware": [hardware],
                "entry_point": candidate.entry,
                "destination_passing_style": candidate.destination_passing,
                **({} if candidate.binding == "python" else {"binding": candidate.binding}),
            },
            "sources": [
                {"path": path, "content": text or "\n"} for path, text in candidate.sources.items()
            ],
            **({"kernwright": native} if native else {}),
        }
    )


def _macros(candidate: Candidate) -> str:
    return "".join(f"#define {name} {value}\n" for name, value in candidate.defines.items())


def _as_tvm_ffi(definition: Definition, kernel: Candidate) -> Candidate:
    # The format compiles every source file, where the C ABI compiles only the entry.
    sources = {
        file: f"#ifdef KW_FROM_ENTRY\n{text}\n#endif\n"
        if file.endswith(COMPILED_SUFFIXES)
        else text
        for file, text in kernel.sources.items()
    }
    sources[kernel.entry] = (
        f"#define KW_FROM_ENTRY\n{_macros(kernel)}{kernel.sources[kernel.entry]}"
    )
    adapter = _ADAPTER + (".cu" if kernel.language == "cuda" else ".cpp")
    sources |= {
        **abi_header(),
        **shipped_sources(HOST / "kw_tvm_ffi.h"),
        adapter: _adapter_text(definition, kernel),
    }
    return Candidate(
        name=kernel.name,
        language=kernel.language,
        sources=sources,
        entry=f"{adapter}::run",
        binding="tvm-ffi",
        destination_passing=True,
    )


def _adapter_text(definition: Definition, kernel: Candidate) -> str:
    parameters, inputs, tensors = [], [], []
    for index, spec in enumerate(definition.inputs.values()):
        number = "double" if spec.is_float else "bool" if spec.dtype == "bool" else "int64_t"
        is_tensor = spec.shape is not None
        parameters.append(f"{'TensorView' if is_tensor else number} input_{index}")
        inputs.append(f"{'tensor' if is_tensor else 'scalar'}(input_{index})")
        tensors += [f"input_{index}"] * is_tensor
    outputs = [f"output_{index}" for index in range(len(definition.outputs))]
    parameters += [f"TensorView {output}" for output in outputs]
    knobs = "".join(f"{{{json.dumps(name)}, {value}}}, " for name, value in kernel.params.items())
    device = f"{[*tensors, *outputs][0]}.device()"
    return f"""#include "kw_tvm_ffi.h"

using namespace kw_tvm_ffi;

static void run_kernel({", ".join(parameters)}) {{
  static const kw_host::Knob knobs[] = {{{knobs}{{nullptr, 0}}}};
  Signature<{len(definition.variables)}> signature({device});
{tensor_checks(definition, tensors, outputs)}
  call(knobs, {device}, {{{", ".join(inputs)}}}, {{{", ".join(outputs)}}});
}}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run_kernel);
"""
