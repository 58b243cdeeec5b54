"""The SpGEMM templates build without warnings for Ampere, Hopper and Blackwell."""

import re

import pytest
from support.nvcc import compile_for

from kernwright.ops.spgemm.cuda_reuse_templates import reuse_candidate
from kernwright.ops.spgemm.cuda_templates import binned_candidate, one_shot_candidate

pytestmark = pytest.mark.nvcc

STATIC_SHARED_BYTES = 768  # What the host sets aside in kernels with dynamic shared memory.


@pytest.mark.parametrize(
    ("make", "dtype", "architectures"),
    [
        (one_shot_candidate, "f64", (80, 90, 100)),
        (one_shot_candidate, "f32", (90,)),
        (binned_candidate, "f64", (80, 100)),
        (binned_candidate, "f32", (90,)),
        (reuse_candidate, "f64", (80, 90, 100)),
    ],
)
def test_templates_build(make, dtype, architectures, tmp_path):
    log = compile_for(architectures, make(), dtype, tmp_path, "-fatbin")
    assert {int(found) for found in re.findall(r"for 'sm_(\d+)'", log)} == {*architectures}
    reports = log.split("Compiling entry function")
    static = [
        int(size)
        for report in reports
        if re.match(r" '\w+(_entries|direct_|tile_rows|long_rows|_with_gaps)", report)
        for size in re.findall(r"(\d+) bytes smem", report)
    ]
    assert 0 < max(static) <= STATIC_SHARED_BYTES
