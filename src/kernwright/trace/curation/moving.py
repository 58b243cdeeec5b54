"""Moving a Python solution to the signature of a definition that lost inputs.

Its code stays as it is. A new entry point supplies each input that was taken out.
"""

import ast
import re
from collections.abc import Sequence

from kernwright.targets.python.baseline import PLANNER
from kernwright.trace.curation.dropping import Dropped
from kernwright.trace.format import Definition, Solution, parse_python
from kernwright.trace.guards import guarded, unguarded
from kernwright.trace.table import argument_names
from kernwright.trace.validation.signatures import solution_issue

_SETUP = "setup"
_PASSES_MASK = re.compile(r"^(_PASSES_MASK_\d+) = True$", re.MULTILINE)
_MASK = """\
_PASSES_MASK_{step} = True
_masks_{step} = {{}}


def _mask_{step}(shape, device):
    # Filling a mask in every call would be timed. CUDA graphs may read a buffer, so none is freed.
    count = _math.prod(shape)
    key = 1 << (count - 1).bit_length(), device
    if key not in _masks_{step}:
        _masks_{step}[key] = _torch.full(key[:1], {value}, dtype=_torch.{dtype}, device=device)
    return _masks_{step}[key][:count].view(shape)
"""


def moved_solution(solution: Solution, steps: Sequence[Dropped]) -> Solution | None:
    """None for C++ and CUDA, whose parameters are compiled in, and for a broken solution."""
    issue = solution_issue(solution, steps[0].before)
    if solution.spec.language in ("cpp", "cuda") or (issue and issue.is_certain):
        return None
    moved = unguarded(solution)
    was_guarded = moved.sha256 != solution.sha256
    for step in steps:
        moved = _moved(moved, step)
    return _guarded_like(moved, steps[-1].definition) if was_guarded else moved


def without_masks(solution: Solution) -> Solution | None:
    """The moved solution with None for its masks, which lets a library take its fastest kernel.

    Only the judge can tell whether the code allows that.
    """
    file = solution.spec.entry_point.partition("::")[0]
    text, count = _PASSES_MASK.subn(r"\1 = False", solution.files[file])
    return _with_entry_file(solution, text) if count else None


def _guarded_like(solution: Solution, definition: Definition) -> Solution:
    place = "cpu" if solution.spec.target_hardware == ["cpu"] else "cuda"
    return guarded(solution, definition, place, None)


def _moved(solution: Solution, dropped: Dropped) -> Solution:
    file, _, symbol = solution.spec.entry_point.partition("::")
    source, step = solution.files[file], len(dropped.before.inputs)
    parts = [source.rstrip(), f"# The definition no longer has the input {dropped.name!r}."]
    value = dropped.value.replace("torch.", "_torch.")
    if dropped.mask or value != dropped.value:
        parts[-1] += "\nimport math as _math\n\nimport torch as _torch"
    if mask := dropped.mask:
        parts.append(_MASK.format(step=step, value=mask.value, dtype=mask.dtype).rstrip())
        value = f"_mask_{step}({mask.shape}, {mask.device}) if _PASSES_MASK_{step} else None"
    # These two get the inputs as well, and their results reach the entry point as keywords.
    helpers = sorted(_bound_names(source) & {PLANNER, _SETUP})
    keywords = ["**_keywords"] if helpers else []
    outputs = len(dropped.before.outputs) if solution.spec.destination_passing_style else 0
    entry = f"run_with_{step - 1}_inputs"
    rest = [*(f"_output_{index}" for index in range(outputs)), *keywords]
    parts.append(_adapter(dropped, entry, symbol, value, rest))
    for name in helpers:
        parts.append(_adapter(dropped, name, name, "None" if name == _SETUP else value, keywords))
    sentence = f"Moved to the signature without {dropped.name}."
    return _with_entry_file(solution, "\n\n\n".join(parts) + "\n").changed(
        spec=solution.spec.changed(entry_point=f"{file}::{entry}"),
        description=f"{solution.description or ''} {sentence}".lstrip(),
    )


def _adapter(dropped: Dropped, name: str, inner: str, value: str, rest: Sequence[str]) -> str:
    arguments = dict(zip(dropped.before.inputs, argument_names(dropped.before), strict=True))
    passed = [*(arguments | {dropped.name: "_dropped"}).values(), *rest]
    taken = [argument for argument in passed if argument != "_dropped"]
    alias = f"_{inner}_of_{len(arguments)}"
    return (
        f"{alias} = {inner}\n\n\ndef {name}({', '.join(taken)}):\n"
        f"    _dropped = {value}\n    return {alias}({', '.join(passed)})"
    )


def _bound_names(source: str) -> set[str]:
    names = set()
    for node in parse_python(source, "the entry file").body:
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name for alias in node.names}
    return names


def _with_entry_file(solution: Solution, text: str) -> Solution:
    file = solution.spec.entry_point.partition("::")[0]
    sources = [s.changed(content=text) if s.path == file else s for s in solution.sources]
    return solution.changed(sources=sources)
