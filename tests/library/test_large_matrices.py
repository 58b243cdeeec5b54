"""The methods that a GPU takes only for millions of entries or products, through the library."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.array_libraries import Cupy, Torch, assert_close

import kernwright.sparse as ks
from benchmarks.sparse import kinds
from kernwright.ops.spgemm.cuda_reuse_templates import PERMUTE_PRODUCTS
from kernwright.ops.spgemm.cuda_templates import LARGE_PRODUCTS
from kernwright.sparse import dense_product

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")]


@pytest.fixture(params=[Cupy, lambda: Torch("cuda")], ids=["cupy", "torch"])
def library(request):
    return request.param()


def generated(kind, entries):
    """Its values are positive, so that SciPy drops no entry of a product."""
    rng = np.random.default_rng(0)
    a = kind(entries, rng).sorted_indices()
    return sp.csr_array((rng.uniform(0.5, 1, a.nnz), a.indices, a.indptr), a.shape)


def products(a, b):
    return np.diff(b.indptr)[a.indices].sum()


def assert_product(library, found, expected):
    found, expected = library.host_csr(found), expected.sorted_indices()
    np.testing.assert_array_equal(found.indptr, expected.indptr)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-12)


@pytest.mark.parametrize("kind", [kinds.citations, kinds.elasticity, kinds.web])
def test_converted_dense_products(library, kind, monkeypatch):
    monkeypatch.setattr(dense_product.DenseProduct, "_estimated_calls_to_pay", lambda self: 1)
    monkeypatch.setattr(dense_product, "THROUGH_HOST_S_PER_ENTRY", 0)
    monkeypatch.setattr(dense_product, "race", lambda *a, **k: [2, 1, 3])
    a, rng = generated(kind, 4_000_000), np.random.default_rng(1)
    m = ks.matrix(library.sparse(a))
    for tail in (), (8,), (40,):
        for _ in range(3):
            x = rng.uniform(-1, 1, (a.shape[1], *tail))
            assert_close(library.host(m @ library.dense(x)), a @ x)
        assert m.method(*tail) == "converted"


@pytest.mark.parametrize(
    ("kind", "entries"), [(kinds.elasticity, 900_000), (kinds.neighbours, 3_500_000)]
)
def test_a_sparse_product_before_and_after_its_method_is_chosen(library, kind, entries):
    a = generated(kind, entries)
    assert products(a, a) >= LARGE_PRODUCTS
    m, expected = ks.matrix(library.sparse(a)), a @ a
    for _ in range(4):
        assert_product(library, m @ m, expected)


@pytest.mark.parametrize("kind", [kinds.elasticity, kinds.tetrahedra])
def test_a_triple_product_follows_its_values(library, kind):
    a = generated(kind, 1_500_000)
    rows = np.arange(a.shape[0])
    p = sp.csr_array(a @ sp.csr_array((np.ones(len(rows)), (rows, rows // 27))))
    r = p.T.tocsr()
    assert min(products(r, a), products(a, p)) >= PERMUTE_PRODUCTS
    matrices = [ks.matrix(library.sparse(each)) for each in (r, a, p)]
    for seed in range(3):
        a.data = np.random.default_rng(seed).uniform(0.5, 1, a.nnz)
        matrices[1].update(library.dense(a.data))
        assert_product(library, ks.triple_product(*matrices), r @ a @ p)
