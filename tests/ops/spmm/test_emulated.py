"""The real SpMV and SpMM sources on the CUDA emulator, against SciPy."""

import functools

import numpy as np
import pytest
from support.cuda_emulator import EmulatedKernel, KernelFailed
from support.dense_examples import (
    EXAMPLES,
    SETUP_INPUTS,
    assert_product,
    from_rows,
    grid,
    kernel_inputs,
    random_matrix,
    scattered,
)

from kernwright.ops.spmm import cuda_templates

SPMV_SETTINGS = [
    {"slices": 0, "threads": 32, "entries": 4},
    {"slices": 0, "threads": 128, "entries": 8, "stagger": 1},
    {"slices": 0, "threads": 32, "entries": 8, "window": 1},
    {"slices": 1, "threads": 64, "entries": 8},
    {"row_segments": 1, "threads": 64},
    {"row_segments": 2, "threads": 128, "stagger": 1},
    {"row_segments": 6, "threads": 32},
]
SPMM_SETTINGS = [
    (8, {"bundle": 1, "threads": 64, "steps": 4, "reorder": 0}),
    (5, {"bundle": 2, "threads": 64, "steps": 8, "strip": 64}),
    (36, {"bundle": 3, "threads": 64, "steps": 16, "strip": 128, "side": 2}),
    (16, {"bundle": 4, "threads": 128, "steps": 4, "loads": 1}),
]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    @functools.cache
    def build(is_vector, dtype):
        candidate = (
            cuda_templates.SPMV.candidate() if is_vector else cuda_templates.SPMM.candidate()
        )
        folder = tmp_path_factory.mktemp("emulated")
        return EmulatedKernel(candidate, folder, value_type=dtype, outputs=[dtype])

    def run(a, x, knobs):
        kernel = build(x.shape[1] == 1, x.dtype)
        # The second call finds the meeting slots as the first one left them.
        (y,) = kernel.run(kernel_inputs(a, x), setup=SETUP_INPUTS, knobs=knobs, calls=2)
        assert_product(a, x, y)
        return kernel.scratch_bytes

    return run


def dense(a, columns, rng, dtype=np.float64):
    return rng.uniform(-1, 1, (a.shape[1], columns)).astype(dtype)


def every_setting():
    return [(1, knobs) for knobs in SPMV_SETTINGS] + SPMM_SETTINGS


@pytest.mark.parametrize("name", EXAMPLES)
def test_awkward_matrices(check, name):
    rng = np.random.default_rng(1)
    a = EXAMPLES[name](rng)
    for columns, knobs in every_setting():
        check(a, dense(a, columns, rng), knobs)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(20))
def test_random_matrices_and_knobs(check, seed, dtype):
    rng = np.random.default_rng([seed, np.dtype(dtype).itemsize])
    a = random_matrix(rng)
    width = rng.choice([2, 3, 8, 20, 32, 67, 130])
    for kernel, columns in ((cuda_templates.SPMV, 1), (cuda_templates.SPMM, width)):
        knobs = {name: rng.choice(choices) for name, choices in kernel.choices.items()}
        check(a, dense(a, columns, rng, dtype), knobs)


def test_columns_too_far_apart_for_16_bits(check):
    rng = np.random.default_rng(2)
    near = [range(i, i + 5) for i in range(69_000, 69_100)]
    a = from_rows([*near, range(0, 200_000, 150), [0, 65_535], [0, 65_536], *near], 200_000, rng)
    for knobs in SPMV_SETTINGS:
        check(a, dense(a, 1, rng), knobs)


def test_far_columns_on_few_pages_keep_16_bits(check):
    rng = np.random.default_rng(2)
    x = rng.uniform(-1, 1, (300_000, 1))

    def scratch_bytes(pages):
        rows = [[5 + i, 70_000 + i % pages * 2048] for i in range(512)]
        return check(from_rows(rows, len(x), rng), x, {"threads": 64, "entries": 8})

    assert scratch_bytes(3) == scratch_bytes(30) < scratch_bytes(40)


def test_slices_that_must_save_bytes_need_shared_tables(check):
    rng = np.random.default_rng(2)
    shifted = from_rows([range(i, i + 8) for i in range(640)], 650, rng)
    unlike = from_rows([rng.choice(650, 8, replace=False) for _ in range(640)], 650, rng)
    x = dense(shifted, 1, rng)
    assert check(shifted, x, {"slices": 2}) == check(shifted, x, {"slices": 1})
    assert check(unlike, x, {"slices": 2}) < check(unlike, x, {"slices": 1})


def test_columns_too_far_apart_for_24_bits(check):
    rng, cols = np.random.default_rng(2), (1 << 24) + 70_000
    rows = [[0, 70_000], *[[5]] * 300, [1, cols - 1], *[[cols - 9]] * 300, range(0, cols, 50_000)]
    a = from_rows(rows, cols, rng)
    check(a, dense(a, 1, rng, np.float32), {"threads": 32})


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("lengths", "cols"),
    [([8] * 3000, 60_000), ([0, 1, 30, 2, 0] * 900 + [3000, 900], 5000), ([3] * 40_000, 60_000)],
    ids=["even", "long and empty rows", "several waves"],
)
def test_panels(check, lengths, cols, dtype):
    rng = np.random.default_rng(7)
    a = scattered(lengths, cols, rng)
    x = dense(a, 1, rng, dtype)
    x[0] = np.inf
    assert check(a, x, {"panels": 1}) != check(a, x, {}), "The memory is that of tiles."


def test_panels_take_a_band_with_some_far_columns(check):
    rng, cols = np.random.default_rng(7), 900_000
    near = 500_000 + np.arange(6000)[:, None] + rng.integers(400, size=(6000, 4))
    rows = np.hstack([near, rng.integers(cols, size=near.shape)])
    a = from_rows(rows, cols, rng)
    x = dense(a, 1, rng)
    assert check(a, x, {"panels": 1}) != check(a, x, {}), "The memory is that of tiles."


@pytest.mark.parametrize(
    ("lengths", "cols"), [([4] * 50, 100), ([2] * 9000, 4_000_000), ([30_000, 1], 40_000)]
)
def test_panels_give_way_to_tiles(check, lengths, cols):
    rng = np.random.default_rng(8)
    a = scattered(lengths, cols, rng)
    x = dense(a, 1, rng)
    assert check(a, x, {"panels": 1}) == check(a, x, {})


def test_an_infinity_reaches_only_the_rows_that_use_it(check):
    rng = np.random.default_rng(3)
    for a in grid(6, 1, rng), scattered([3, 0, 1500, 2, 7], 1500, rng):
        for columns, knobs in every_setting():
            x = dense(a, columns, rng)
            x[0] = np.inf
            check(a, x, knobs)


def test_a_nan_that_looks_like_a_vacant_slot(check):
    rng = np.random.default_rng(4)
    a = EXAMPLES["one dense row"](rng)
    for columns, knobs in every_setting():
        x = dense(a, columns, rng)
        x[2:-1].view(np.int64)[:] = -1
        check(a, x, knobs)


def test_a_matrix_that_set_up_divides_among_threads(check):
    rng = np.random.default_rng(5)
    long_rows = [range(1500)] * 3
    a = from_rows(
        [*long_rows, *[range(i % 900, i % 900 + 100) for i in range(10_500)], *long_rows], 1500, rng
    )
    for slices in 0, 1:
        check(a, dense(a, 1, rng), {"slices": slices, "entries": 8})
    check(a, dense(a, 2, rng), {"bundle": 4, "threads": 64, "steps": 16})


def test_a_knob_out_of_range_is_named(check):
    rng = np.random.default_rng(6)
    a = grid(3, 1, rng)
    with pytest.raises(KernelFailed, match="threads cannot be 100"):
        check(a, dense(a, 8, rng), {"threads": 100})
