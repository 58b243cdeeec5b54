"""The kernels for a reused pattern under the sanitizers, on a real GPU."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.product_examples import EXAMPLES, banded

from kernwright.core.verdict import Effort
from kernwright.judge import Judge, JudgeOptions
from kernwright.ops import spec_of
from kernwright.ops.loading import matrix_problem
from kernwright.ops.spgemm.cuda_reuse_templates import ReuseMethod, reuse_candidate
from kernwright.targets import open_target

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("row_groups", [0, 1])
def test_the_methods_of_large_products_are_clean_under_the_sanitizers(row_groups):
    rng = np.random.default_rng(0)
    if row_groups:
        matrix = sp.csr_array(sp.kron(banded(40, 12, rng), np.ones((3, 3)), format="bsr"))
    else:
        names = "power law", "one dense row", "wide band", "short rows"
        matrix = sp.block_diag([EXAMPLES[name](rng)[0] for name in names], format="csr")
    problem = matrix_problem(spec_of(input="mix", reuse_pattern=True), matrix)
    candidate = reuse_candidate(method=ReuseMethod.PERMUTE, row_groups=row_groups)
    with Judge(problem, open_target("cuda"), JudgeOptions(profile=False)) as judge:
        verdict = judge.judge(candidate, Effort.FINAL)
    assert verdict.passed, verdict.message
    for stage in "memory_check", "racecheck", "initcheck", "synccheck":
        if verdict.stages[stage].outcome == "skipped":
            pytest.skip(verdict.stages[stage].detail)
