"""The operator benchmark plans a baseline outside the clock, if it has a planner."""

import pytest
from support import trace_datasets as make

from kernwright.targets import open_target
from kernwright.trace.solutions import candidate_of

pytest.importorskip("torch")

from support.operators import first_guess, starter

from benchmarks.operators.peers import planned
from kernwright.serving.swap.kernels import SwapKernel

WITH_PLANNER = """
def kernwright_plan(x, weight, factor, offset=0):
    return {"schedule": x + offset}

def run(x, weight, factor, *, schedule):
    return schedule * weight * factor
"""


def python_baseline(source):
    definition = make.scale_definition()
    candidate = candidate_of(make.solution("peer", definition, source))
    return SwapKernel(candidate, definition, open_target("cpu").device)


def test_the_planner_gets_the_options_and_the_call_gets_the_plan():
    assert planned(python_baseline(WITH_PLANNER), 1, 2, 5, offset=3)() == 40
    assert planned(python_baseline(make.SCALE_REFERENCE), 1, 2, 5) is None


def test_a_native_baseline_has_no_planner():
    definition, device = starter("silu_mul"), open_target("cpu").device
    assert planned(SwapKernel(first_guess(definition, device, "cpp"), definition, device)) is None
