"""The binned SpGEMM on the CUDA emulator, against SciPy."""

import numpy as np
import pytest
from support.binned_examples import BINNED_EXAMPLES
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

from kernwright.ops.spgemm.cuda_templates import binned_candidate, templates

CONSUMER_SHARED_BYTES = 99 * 1024
BINNING_LAUNCHES = 3
SPILLING = ["pack", "count", "count spilled", "sum", "fill spilled", "fill"]


@pytest.fixture(scope="module")
def binned(tmp_path_factory):
    outputs = [np.int32, np.int32, np.float64]
    folder = tmp_path_factory.mktemp("emulated")
    return EmulatedKernel(binned_candidate(), folder, value_type=np.float64, outputs=outputs)


def multiply(kernel, a, b, knobs=None, **options):
    return kernel.run(kernel_inputs(a, b, np.float64), setup={0, 1, 2}, knobs=knobs, **options)


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_takes_any_matrices(binned, name):
    a, b = EXAMPLES[name](np.random.default_rng(1))
    assert_product(a, b, *multiply(binned, a, b))


@pytest.mark.parametrize("name", BINNED_EXAMPLES)
def test_every_method_is_right_within_alg1s_scratch(binned, name):
    a, b = BINNED_EXAMPLES[name](np.random.default_rng(2))
    assert_product(a, b, *multiply(binned, a, b, shared_bytes=CONSUMER_SHARED_BYTES))
    assert binned.scratch_bytes < 32 * np.diff(b.indptr)[a.indices].sum()


@pytest.mark.parametrize("seed", range(12))
def test_random_matrices_and_knobs(binned, seed):
    rng = np.random.default_rng(seed)
    a, b = random_pair(rng)
    choices = {
        "threads": (32, 128, 512),
        "long_threads": (32, 256),
        "word_products": (1, 1, 4),
        "lane_products": (4, 32, 1024),
        "room": (1, 1 << 30),
    }
    knobs = {name: rng.choice(values) for name, values in choices.items()}
    assert_product(a, b, *multiply(binned, a, b, knobs, calls=1 + seed % 2))


@pytest.mark.parametrize(
    ("name", "launches"),
    [
        ("stencil of 27", ["pack", "count", "count spilled", "sum", "fill"]),
        ("scattered among stencils", SPILLING),
        ("scattered among blocks", SPILLING),
        ("hubs", ["count large", "count small", "cut", "tiles", "fill large", "fill small"]),
        ("dense constraints", ["mark", "rank", "cut", "tiles", "clear", "add"]),
    ],
)
def test_rows_get_the_method_that_suits_them(binned, name, launches):
    multiply(binned, *BINNED_EXAMPLES[name](np.random.default_rng(2)))
    assert binned.launches == BINNING_LAUNCHES + len(launches)


def test_with_too_little_room_the_tiles_are_counted_and_none_is_given_back(binned):
    a, b = EXAMPLES["narrow band"](np.random.default_rng(3))
    multiply(binned, a, b)
    launches, scratch_bytes = binned.launches, binned.scratch_bytes
    offsets, columns, values = multiply(binned, a, b, {"room": 1})
    assert_product(a, b, offsets, columns, values)
    spare = np.diff(b.indptr)[a.indices].sum() - len(columns)
    assert (binned.launches, binned.scratch_bytes) == (launches + 1, scratch_bytes - 12 * spare)


@pytest.mark.parametrize("name", ["blocks of three", "hubs"])
def test_an_infinity_reaches_only_its_own_products(binned, name):
    a, b = BINNED_EXAMPLES[name](np.random.default_rng(4))
    a.data[:], b.data[:] = 1, 1
    a.data[::97], b.data[::89] = np.inf, np.inf
    _, _, values = multiply(binned, a, b)
    np.testing.assert_array_equal(values, (a @ b).sorted_indices().data)


def test_a_row_of_few_entries_and_many_products_is_shared_among_blocks(binned):
    rng = np.random.default_rng(5)
    b = from_rows([range(first, first + 33_000) for first in range(0, 800, 100)], 40_000, rng)
    a = from_rows([range(8)], 8, rng)
    assert_product(a, b, *multiply(binned, a, b))
    assert binned.launches == BINNING_LAUNCHES + len(["mark", "rank", "sum", "clear", "add"])


@pytest.mark.parametrize(
    ("name", "scale", "first"),
    [
        ("wide band", 1, "spgemm_warps"),
        ("power law", 1, "spgemm_planned"),
        ("power law", 100_000, "spgemm_binned"),
    ],
)
def test_it_is_the_first_guess_only_for_large_products(name, scale, first):
    f = features_of(*EXAMPLES[name](np.random.default_rng(6)))
    f = f.model_copy(update={"products": scale * f.products, "nnz": scale * f.nnz})
    assert templates(f, GPU, "f64", reuse_pattern=False)[0].candidate.name == first


def test_it_is_the_first_guess_for_a_small_product_with_a_huge_row():
    f = features_of(*EXAMPLES["power law"](np.random.default_rng(6)))
    skewed = f.row_products.model_copy(update={"max": 400_000})
    f = f.model_copy(update={"products": 1_000_000, "row_products": skewed})
    assert templates(f, GPU, "f64", reuse_pattern=False)[0].candidate.name == "spgemm_binned"
