"""The real kernel sources on the CUDA emulator, against SciPy."""

import numpy as np
import pytest
from support.cuda_emulator import EmulatedKernel
from support.devices import GPU
from support.product_examples import (
    EXAMPLES,
    assert_product,
    features_of,
    from_rows,
    kernel_inputs,
    random_pair,
)

from kernwright.ops.spgemm import cuda_templates
from kernwright.ops.spgemm.cuda_templates import Method

SIZES = {0, 1, 2}
CONSUMER_SHARED_BYTES = 99 * 1024
SETTINGS = {
    Method.TWO_PASSES: {"threads": 256},
    Method.SINGLE_PASS: {"threads": 64, "shared_kb": 100},
    Method.TILES: {"threads": 64, "block_rows": 40},
    Method.MERGES: {"threads": 64},
    Method.WARPS: {"threads": 128},
}


def build(candidate, dtype, tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulated")
    return EmulatedKernel(candidate, folder, value_type=dtype, outputs=[np.int32, np.int32, dtype])


@pytest.fixture(scope="module")
def one_shot(tmp_path_factory):
    return build(cuda_templates.one_shot_candidate(), np.float64, tmp_path_factory)


def multiply(kernel, a, b, knobs, **options):
    knobs = {name: int(value) for name, value in knobs.items()}
    dtype = kernel.outputs[2]
    return kernel.run(kernel_inputs(a, b, dtype), setup=SIZES, knobs=knobs, **options)


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_one_shot_method_takes_any_matrices(one_shot, name):
    a, b = EXAMPLES[name](np.random.default_rng(1))
    for method, knobs in SETTINGS.items():
        assert_product(a, b, *multiply(one_shot, a, b, {"method": method, **knobs}))


@pytest.mark.parametrize("seed", range(30))
def test_random_matrices_knobs_and_cards(one_shot, seed):
    rng = np.random.default_rng(seed)
    a, b = random_pair(rng)
    knobs = {
        "method": seed % len(Method),
        "threads": rng.choice([32, 64, 128, 256, 512, 1024], p=[0.2, 0.2, 0.3, 0.1, 0.1, 0.1]),
        "shared_kb": rng.choice([32, 100, 196]),
        "block_rows": rng.choice([1, 7, 64, 1024]),
        "resident": rng.choice([1, 8, 16]),
        "row_entries": rng.integers(4, 10),
    }
    shared_bytes = rng.choice([CONSUMER_SHARED_BYTES, GPU.shared_bytes_per_block])
    outputs = multiply(one_shot, a, b, knobs, calls=1 + seed % 3, shared_bytes=shared_bytes)
    assert_product(a, b, *outputs)


@pytest.mark.parametrize(
    ("name", "knobs"),
    [
        ("short rows", {"method": Method.TILES, "threads": 64, "block_rows": 20}),
        ("narrow band", {"method": Method.TILES, "threads": 64, "block_rows": 64}),  # Split.
        ("narrow band", {"method": Method.MERGES, "row_entries": 5}),
        ("narrow band", {"method": Method.MERGES, "row_entries": 7, "resident": 16}),  # Unheld.
        ("wide band", {"method": Method.WARPS}),  # Dense.
        ("wide stencil", {"method": Method.WARPS}),  # By rank.
    ],
)
def test_a_direct_method_needs_one_launch_call_after_call(one_shot, name, knobs):
    a, b = EXAMPLES[name](np.random.default_rng(3))
    assert_product(a, b, *multiply(one_shot, a, b, knobs, calls=3))
    assert one_shot.launches == 1


@pytest.mark.parametrize("name", ["short rows", "narrow band", "wide band", "wide stencil"])
@pytest.mark.parametrize("shared_bytes", [CONSUMER_SHARED_BYTES, GPU.shared_bytes_per_block])
def test_first_guesses_never_fall_back_and_take_little_scratch(one_shot, name, shared_bytes):
    a, b = EXAMPLES[name](np.random.default_rng(4))
    f = features_of(a, b)
    device = GPU.model_copy(update={"shared_bytes_per_block": shared_bytes})
    for template in cuda_templates.templates(f, device, "f64", reuse_pattern=False):
        knobs = template.instantiate(template.guesses[0]).params
        assert_product(a, b, *multiply(one_shot, a, b, knobs, shared_bytes=shared_bytes))
        assert one_shot.launches == {Method.TWO_PASSES: 3, Method.SINGLE_PASS: 2}.get(
            knobs["method"], 1
        )
        assert one_shot.scratch_bytes < 32 * f.products  # What cuSPARSE's ALG1 takes.


@pytest.mark.parametrize("method", Method)
def test_sums_of_zero_stay_in_the_pattern(one_shot, method):
    rng = np.random.default_rng(5)
    a, b = from_rows([[0, 1]], 2, rng), from_rows([[0, 1, 2], [0, 3]], 4, rng)
    a.data[:] = -1e-200, 1e-200
    b.data[:] = 1.0, 0.0, 1e-200, 1.0, -0.0
    _, columns, values = multiply(one_shot, a, b, {"method": method})
    assert (columns.tolist(), values.tolist()) == ([0, 1, 2, 3], [0, 0, 0, 0])
