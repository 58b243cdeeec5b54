"""A definition's reference as two more baselines: as it is, and under `torch.compile`."""

import os
from collections.abc import Sequence
from pathlib import Path

from kernwright.core.candidate import Candidate
from kernwright.runtime.sources import shipped_sources
from kernwright.trace.format import Definition
from kernwright.trace.solutions import REFERENCE, has_loop
from kernwright.trace.table import argument_names

COMPILED_REFERENCE = f"compiled {REFERENCE}"
_COMPILED_ENTRY = """\
import torch

from . import reference

torch._dynamo.config.recompile_limit = 256
compiled = torch.compile(reference.run, dynamic=False, fullgraph=True)


def run({parameters}):
    return compiled({parameters})
"""
_SHORT_LOOPS_ONLY = """

from .short_loops import if_short

eager, compiled = (if_short(reference.run, each) for each in (reference.run, compiled))
"""


def compiled_sources(definition: Definition) -> dict[str, str]:
    """`main.py::run` is the reference under `torch.compile`, specialised to each shape."""
    entry = _COMPILED_ENTRY.format(parameters=", ".join(argument_names(definition)))
    sources = {"main.py": entry, "reference.py": definition.positional_reference}
    if has_loop(definition.reference):
        sources["main.py"] += _SHORT_LOOPS_ONLY
        sources |= shipped_sources(Path(__file__).with_name("short_loops.py"))
    return sources


def with_reference(definition: Definition, pins: Sequence[Candidate]) -> list[Candidate]:
    """The pins, then those forms of the reference that no pin repeats.

    Both forms have the same sources, and so share a worker.
    """
    compiled = Candidate(
        name=COMPILED_REFERENCE,
        language="python",
        sources=compiled_sources(definition),
        entry="main.py::run",
        binding="python",
        origin="dataset",
    )
    # A loop over tokens takes seconds for each call. It is timed only for want of any pin.
    entry = "main.py::eager" if pins and has_loop(definition.reference) else "reference.py::run"
    found = list(pins)
    if all(pin.sources.get(pin.entry_file) != definition.reference for pin in pins):
        found.append(compiled.model_copy(update={"name": REFERENCE, "entry": entry}))
    may_compile = os.environ.get("KERNWRIGHT_COMPILED_BASELINE") != "0"
    if may_compile and all(pin.code_id != compiled.code_id for pin in pins):
        found.append(compiled)
    return found
