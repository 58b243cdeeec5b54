"""The kernels for a reused pattern on the CUDA emulator, against SciPy, and their first guesses."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.cuda_emulator import EmulatedKernel
from support.devices import GPU
from support.product_examples import (
    EXAMPLES,
    assert_product,
    banded,
    features_of,
    from_rows,
    kernel_inputs,
    scattered,
)

from kernwright.ops.spgemm.cuda_reuse_templates import ReuseMethod, reuse_candidate, reuse_templates

PATTERNS = {0, 1, 2, 3, 4, 6, 7}
GROUPS_OR_PERMUTE = {"method": ReuseMethod.PERMUTE, "row_groups": 1}


@pytest.fixture(scope="module")
def multiply(tmp_path_factory):
    folder, outputs = tmp_path_factory.mktemp("emulated"), [np.int32, np.int32, np.float32]
    kernel = EmulatedKernel(reuse_candidate(), folder, value_type=np.float32, outputs=outputs)

    def run(a, b, knobs):
        knobs = {"threads": 64} | {name: int(value) for name, value in knobs.items()}
        outputs = kernel.run(kernel_inputs(a, b, np.float32), setup=PATTERNS, knobs=knobs)
        return outputs, kernel.launches

    return run


def in_blocks(matrix, shape, rng):
    blocks = sp.csr_array(sp.kron(matrix, np.ones(shape), format="bsr")).sorted_indices()
    blocks.data[:] = rng.uniform(-1, 1, blocks.nnz)
    return blocks


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_method_takes_any_matrices(multiply, name):
    a, b = EXAMPLES[name](np.random.default_rng(2))
    for method in ReuseMethod:
        outputs, launches = multiply(a, b, {"method": method})
        assert_product(a, b, *outputs)
        assert launches <= (2 if method == ReuseMethod.PERMUTE else 1)


@pytest.mark.parametrize("size", [2, 3])
def test_dense_blocks_take_row_groups(multiply, size):
    """With an empty row, more than 32 blocks in a row, and a row of C that takes several passes."""
    rng = np.random.default_rng(3)
    a = in_blocks(
        from_rows([[0], [], range(35), *[[i] for i in range(1, 9)]], 35, rng), (size,) * 2, rng
    )
    b = in_blocks(scattered([90, 0, *[22] * 33], 900, rng), (size, 1), rng)
    outputs, launches = multiply(a, b, GROUPS_OR_PERMUTE)
    assert_product(a, b, *outputs)
    assert launches == 1


@pytest.mark.parametrize("flaw", ["shifted block", "unequal rows of A", "unequal rows of B"])
def test_row_groups_give_way_to_one_flaw(multiply, flaw):
    rng = np.random.default_rng(4)
    a = in_blocks(from_rows([[0], [0, 1]], 3, rng), (3, 3), rng)
    b = in_blocks(from_rows([range(20)] * 3, 21, rng), (3, 1), rng)
    if flaw == "shifted block":
        a.indices[:9] += 1
    elif flaw == "unequal rows of A":
        a.indices[6:9] += 3
    else:
        b.indices[39] += 1
    outputs, launches = multiply(a, b, GROUPS_OR_PERMUTE)
    assert_product(a, b, *outputs)
    assert launches == 2


def test_the_permutes_padding_spreads_no_infinity(multiply):
    rng = np.random.default_rng(5)
    for a in banded(20, 9, rng), scattered([2] * 40, 40, rng):  # Long entries, and short ones.
        b = a.copy()
        a.data[0] = b.data[0] = np.inf
        (_, _, values), _ = multiply(a, b, {"method": ReuseMethod.PERMUTE})
        reached = (abs(a) @ abs(b)).sorted_indices().data
        np.testing.assert_array_equal(np.isfinite(values), np.isfinite(reached))


def test_the_first_guess_follows_the_size_the_blocks_and_the_memory():
    rng = np.random.default_rng(6)
    a = in_blocks(banded(40, 3, rng), (3, 3), rng)
    small = features_of(a, a)
    large = small.model_copy(update={"products": 10**8})

    def guess(features, **device):
        template = reuse_templates(features, GPU.model_copy(update=device), 8)[0]
        params = template.instantiate(template.guesses[0]).params
        return params["method"], params.get("row_groups", 0)

    assert guess(small) == (ReuseMethod.GATHER, 0)
    assert guess(large) == (ReuseMethod.PERMUTE, 1)
    assert guess(large, memory_bytes=10**9) == (ReuseMethod.SCATTER, 1)
    one_heavy_row = large.row_products.model_copy(update={"max": 10**6})
    assert guess(large.model_copy(update={"row_products": one_heavy_row}))[1] == 0
