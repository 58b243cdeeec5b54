"""The Triton template of paged and ragged attention, in Triton's interpreter."""

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

from support.devices import SHARED_BYTES, gpu
from support.operators import (
    call,
    first_guess,
    hard_draws,
    import_entry,
    interpret,
    mismatch,
    reference,
    starter,
)
from support.paged_examples import axes_of, batch_of, masking, wide_keys
from support.triton_offline import compiling_for, fused_exponents

SMALL = {"num_qo_heads": 6, "num_kv_heads": 2, "head_dim": 16}
PREFILLS = {
    "paged": lambda: starter("paged_prefill", **SMALL, page_size=3),
    "ragged": lambda: starter("ragged_prefill", **SMALL),
    "wide_keys": wide_keys,
    "masking": lambda: masking(starter("paged_prefill", **SMALL, page_size=1)),
}
DECODES = {
    "grouped": lambda: starter("paged_decode", **SMALL, page_size=4),
    "latent": lambda: starter("mla_decode", num_qo_heads=3, head_dim_ckv=32, head_dim_kpe=16),
}


@pytest.fixture
def fault(interpreter, tmp_path):
    def find(definition, inputs):
        candidate, knobs = first_guess(definition, gpu(), "triton"), {"rows": 32, "keys": 16}
        job = interpreter.submit(interpret, candidate, definition, inputs, tmp_path, knobs)
        return mismatch(definition, inputs, job.result())

    return find


@pytest.mark.parametrize("name", PREFILLS)
def test_prefill(fault, name):
    """With no keys, no queries, as many keys as queries, more, and fewer."""
    definition = PREFILLS[name]()
    inputs = batch_of(definition, keys=[0, 5, 23, 50, 4], queries=[2, 0, 23, 12, 17])
    assert fault(definition, inputs) is None


@pytest.mark.parametrize("name", DECODES)
def test_decode_with_sizes_that_the_cuda_kernel_lacks(fault, name):
    definition = DECODES[name]()
    assert fault(definition, batch_of(definition, [1, 0, 70])) is None


def test_queries_outside_every_sequence_get_zeros(fault):
    definition = PREFILLS["ragged"]()
    inputs = batch_of(definition, [20], [30])
    inputs["qo_indptr"][:] = 3, 14
    assert fault(definition, inputs) is None


def test_hard_inputs(fault):
    definition = PREFILLS["paged"]()
    for kind, inputs in hard_draws(definition, axes_of(definition, [20, 20], [5, 5])).items():
        assert fault(definition, inputs) is None, kind


def test_the_reference_is_the_formula():
    definition = PREFILLS["paged"]()
    inputs = batch_of(definition, [2, 7], [1, 4])
    output, lse = reference(definition, inputs).values()
    pages = inputs["kv_indices"][1:]
    k, v = (
        inputs[name][pages, :, 1].reshape(-1, 16)[:5].astype(float)
        for name in ("k_cache", "v_cache")
    )
    weights = np.exp(0.25 * k @ inputs["q"][2, 4].astype(float))
    np.testing.assert_allclose(output[2, 4].astype(float), weights @ v / weights.sum(), rtol=2**-8)
    np.testing.assert_allclose(lse[2, 4], np.log2(weights.sum()), rtol=1e-5)


@pytest.mark.parametrize("capability", [80, 90, 100])
def test_it_compiles_and_fits(capability, tmp_path):
    definition = starter("paged_prefill")
    candidate = first_guess(definition, gpu(capability), "triton")
    inputs = batch_of(definition, [2], [2])
    with compiling_for(capability) as kernels:
        call(import_entry(candidate, tmp_path), definition, inputs, **candidate.params)
    (kernel,) = kernels
    assert kernel.asm["cubin"]
    assert not fused_exponents(kernel)
    assert kernel.metadata.shared <= SHARED_BYTES[capability]
