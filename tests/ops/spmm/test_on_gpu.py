"""The SpMV and SpMM templates through the judge, on a real GPU."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.dense_examples import EXAMPLES

from kernwright.core.verdict import Effort
from kernwright.judge import Judge, JudgeOptions
from kernwright.ops import spec_of
from kernwright.ops.loading import matrix_problem
from kernwright.targets import open_target

pytestmark = pytest.mark.gpu


def judge_and_template(columns, dtype, matrix=None):
    if matrix is None:
        rng = np.random.default_rng(0)
        matrix = sp.block_diag([make(rng) for make in EXAMPLES.values()], format="csr")
    op = "spmv" if columns == 1 else "spmm"
    problem = matrix_problem(spec_of(input="mix", op=op, columns=columns, dtype=dtype), matrix)
    target = open_target("cuda")
    (template,) = problem.templates(target.device)
    return Judge(problem, target, JudgeOptions(profile=False)), template


@pytest.mark.parametrize("dtype", ["f64", "f32"])
@pytest.mark.parametrize("columns", [1, 7, 136])
def test_every_choice_of_every_knob_passes(columns, dtype):
    judge, template = judge_and_template(columns, dtype)
    with judge:
        for knob in template.knobs:
            for choice in knob.choices:
                settings = template.guesses[0] | {knob.name: choice}
                verdict = judge.judge(template.instantiate(settings), Effort.TUNE)
                assert verdict.passed, (settings, verdict.message)


def assert_clean(judge, candidate):
    with judge:
        verdict = judge.judge(candidate, Effort.FINAL)
    assert verdict.passed, verdict.message
    for stage in "memory_check", "racecheck", "initcheck", "synccheck":
        if verdict.stages[stage].outcome == "skipped":
            pytest.skip(verdict.stages[stage].detail)


@pytest.mark.parametrize("columns", [1, 24])
def test_the_first_guess_is_clean_under_the_sanitizers(columns):
    judge, template = judge_and_template(columns, "f64")
    assert_clean(judge, template.instantiate(template.guesses[0]))


@pytest.mark.parametrize("knob", ["stagger", "window", "panels"])
def test_the_formats_of_large_matrices_are_clean_under_the_sanitizers(knob):
    is_large = knob == "panels"  # They give way unless every multiprocessor gets full rounds.
    matrix = sp.random_array((60_000, 60_000), density=1.3e-4, rng=0).tocsr() if is_large else None
    judge, template = judge_and_template(1, "f64", matrix)
    settings = template.guesses[0] | {"slices": 0, "row_segments": 0, "threads": 128, knob: 1}
    assert_clean(judge, template.instantiate(settings))


@pytest.mark.parametrize(
    ("columns", "knobs"),
    [(1, {"entries": 8, "stagger": 1}), (1, {"slices": 1}), (24, {"bundle": 1, "reorder": 0})],
    ids=["pages", "slices", "plain rows"],
)
def test_the_layouts_that_the_device_writes_are_clean_under_the_sanitizers(columns, knobs):
    band = sp.diags_array([1.0] * 3, offsets=[0, 1, 70_000], shape=(3000, 80_000), format="csr")
    judge, template = judge_and_template(columns, "f64", band if columns == 1 else None)
    assert_clean(judge, template.candidate.model_copy(update={"params": knobs}))
