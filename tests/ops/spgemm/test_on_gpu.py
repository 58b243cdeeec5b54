"""The SpGEMM templates through the judge, on a real GPU."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.binned_examples import BINNED_EXAMPLES
from support.product_examples import EXAMPLES

from kernwright.core.verdict import Effort
from kernwright.judge import Judge, JudgeOptions
from kernwright.ops import spec_of
from kernwright.ops.loading import matrix_problem
from kernwright.ops.spgemm.cuda_reuse_templates import ReuseMethod, reuse_candidate
from kernwright.ops.spgemm.cuda_templates import (
    Method,
    binned_candidate,
    one_shot_candidate,
)
from kernwright.targets import open_target

pytestmark = pytest.mark.gpu

MIXES = {
    "alike rows": ["narrow band", "wide stencil"],
    "skewed rows": ["power law", "one dense row", "wide band", "mostly empty rows"],
}


def judge_and_candidates(mix, dtype, reuse_pattern):
    rng = np.random.default_rng(0)
    matrix = sp.block_diag([EXAMPLES[name](rng)[0] for name in MIXES[mix]], format="csr")
    spec = spec_of(input=mix, dtype=dtype, reuse_pattern=reuse_pattern)
    judge = Judge(matrix_problem(spec, matrix), open_target("cuda"), JudgeOptions(profile=False))
    make, methods = (
        (reuse_candidate, ReuseMethod) if reuse_pattern else (one_shot_candidate, Method)
    )
    return judge, [make(method=method, prefetch=1) for method in methods]


@pytest.mark.parametrize("reuse_pattern", [False, True])
@pytest.mark.parametrize("dtype", ["f64", "f32"])
@pytest.mark.parametrize("mix", MIXES)
def test_every_method_passes(mix, dtype, reuse_pattern):
    judge, candidates = judge_and_candidates(mix, dtype, reuse_pattern)
    with judge:
        for candidate in candidates:
            verdict = judge.judge(candidate, Effort.TUNE)
            assert verdict.passed, (candidate.params, verdict.message)


@pytest.mark.parametrize("method", Method, ids=lambda method: method.name)
def test_every_method_is_clean_under_the_sanitizers(method):
    mix = "skewed rows" if method <= Method.SINGLE_PASS else "alike rows"
    judge, candidates = judge_and_candidates(mix, "f64", reuse_pattern=False)
    with judge:
        verdict = judge.judge(candidates[method], Effort.FINAL)
    assert_clean(verdict)


@pytest.mark.parametrize(
    ("names", "dtype"),
    [
        (tuple(BINNED_EXAMPLES), "f64"),
        (("blocks of three", "stencil of 27", "scattered among stencils"), "f32"),  # No tiles.
    ],
)
def test_the_binned_product_is_clean_under_the_sanitizers(names, dtype):
    rng = np.random.default_rng(0)
    pairs = [BINNED_EXAMPLES[name](rng) for name in names]
    a, b = (sp.block_diag(factors, format="csr") for factors in zip(*pairs, strict=True))
    problem = matrix_problem(spec_of(input="mix", dtype=dtype), a, b)
    with Judge(problem, open_target("cuda"), JudgeOptions(profile=False)) as judge:
        assert_clean(judge.judge(binned_candidate(), Effort.FINAL))


def assert_clean(verdict):
    assert verdict.passed, verdict.message
    for stage in "memory_check", "racecheck", "initcheck", "synccheck":
        if verdict.stages[stage].outcome == "skipped":
            pytest.skip(verdict.stages[stage].detail)
