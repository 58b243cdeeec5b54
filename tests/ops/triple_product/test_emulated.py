"""The real source of the triple product on the CUDA emulator, against SciPy."""

import itertools

import numpy as np
from support.cuda_emulator import EmulatedKernel
from support.product_examples import from_rows, kernel_inputs, power_law, scattered

from kernwright.ops.spgemm.cuda_reuse_templates import ReuseMethod
from kernwright.ops.triple_product.templates import reuse_candidate

METHODS = ReuseMethod.SCATTER, ReuseMethod.GATHER, ReuseMethod.PERMUTE
SETUP_INPUTS = [position for position in range(12) if position < 3 or position % 3 != 2]


def test_both_associations_and_methods(tmp_path):
    rng, dtype = np.random.default_rng(0), np.float64
    outputs = [np.int32, np.int32, dtype]
    kernel = EmulatedKernel(reuse_candidate("cuda"), tmp_path, value_type=dtype, outputs=outputs)
    r, p = power_law(20, 60, rng), scattered(rng.poisson(2, 50), 30, rng)
    for a in (scattered(rng.poisson(4, 60), 50, rng), from_rows([[]] * 60, 50, rng)):
        inputs = [*r.shape, p.shape[1], *kernel_inputs(r, a, dtype)[3:]]
        inputs += kernel_inputs(p, p, dtype)[3:6]
        pattern = (abs(r) @ abs(a) @ abs(p)).sorted_indices()
        for right_first, method in itertools.product((0, 1), METHODS):
            knobs = {"right_first": right_first, "method": int(method)}
            offsets, columns, values = kernel.run(inputs, setup=SETUP_INPUTS, knobs=knobs, calls=2)
            np.testing.assert_array_equal(offsets, pattern.indptr)
            np.testing.assert_array_equal(columns, pattern.indices)
            wanted = (r @ a @ p).toarray()[pattern.tocoo().coords]
            np.testing.assert_allclose(values, wanted, atol=1e-13)
