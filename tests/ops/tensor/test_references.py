"""The starter references, against the mathematics written out in float64."""

from itertools import pairwise

import numpy as np
import pytest

pytest.importorskip("torch")

from support import operator_examples as examples
from support.operators import call, draw_inputs, mismatch, reference, starter

from kernwright.ops.loading import tensor_families
from kernwright.problems.tensor.starter_baselines import baselines

SMALL = {"num_q_heads": 2, "num_k_heads": 2, "num_v_heads": 4, "head_size": 16}


def token_by_token(inputs):
    """The output and the state, or the pool, for any of the four GDN definitions."""
    x = {name: np.asarray(value, float) for name, value in inputs.items()}
    q, k, v = (x[name].reshape(-1, *x[name].shape[-2:]) for name in "qkv")
    if "A_log" in x:
        x["g"] = -np.exp(x["A_log"]) * np.logaddexp(0, x["a"] + x["dt_bias"])
        x["beta"] = 1 / (1 + np.exp(-x["b"]))
    g, beta = (x[name].reshape(v.shape[:2]) for name in ("g", "beta"))
    pooled = "state_pool" in x
    if pooled:
        q, k = (rows / np.sqrt((rows**2).sum(-1, keepdims=True) + 1e-6) for rows in (q, k))
    states, output = x["state_pool" if pooled else "state"], np.zeros_like(v)
    for n, (begin, end) in enumerate(pairwise(inputs.get("cu_seqlens", range(len(v) + 1)))):
        if begin == end and not pooled:
            states[n] = 0
        for head, state in enumerate(states[inputs["state_indices"][n] if pooled else n]):
            for t in range(begin, end):
                state *= np.exp(g[t, head])
                key = k[t, head // 2]
                state += np.outer(beta[t, head] * (v[t, head] - state @ key), key)
                output[t, head] = x["scale"] * state @ q[t, head // 2]
    return output.reshape(x["v"].shape), states


def assert_is_the_recurrence(definition, inputs):
    output, state = reference(definition, inputs).values()
    exact_output, exact_state = token_by_token(inputs)
    np.testing.assert_allclose(output.astype(float), exact_output, rtol=2**-8, atol=1e-5)
    np.testing.assert_allclose(state, exact_state, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", examples.PREFILLS)
def test_prefill(name):
    definition = starter("gdn_prefill", **SMALL)
    assert_is_the_recurrence(definition, examples.hard_prefill(definition, name))


def test_pooled_prefill():
    definition = starter("gdn_prefill_pooled", **SMALL)
    assert_is_the_recurrence(definition, examples.prefill_inputs(definition, [130, 0, 5]))


@pytest.mark.parametrize("kind", ["gdn_decode", "gdn_decode_pooled"])
def test_decode(kind):
    definition = starter(kind, **SMALL)
    assert_is_the_recurrence(definition, draw_inputs(definition, {"batch_size": 3, "num_slots": 5}))


def test_rotary_is_a_complex_product():
    definition = starter("rotary", max_positions=100)
    inputs = draw_inputs(definition, {"num_tokens": 5})

    def complex_of(array):
        real, imaginary = np.split(array.astype(float), 2, axis=-1)
        return real + 1j * imaginary

    turn = complex_of(inputs["cos_sin_cache"])[inputs["positions"], None]
    np.testing.assert_allclose(abs(turn), 1, rtol=1e-6)
    for name, rotated in zip("qk", reference(definition, inputs).values(), strict=True):
        np.testing.assert_allclose(complex_of(rotated), complex_of(inputs[name]) * turn, rtol=2**-8)


ON_THE_CPU = {
    "gemm": ({"N": 24, "K": 256}, {"M": 9}),
    "attention": ({"num_heads": 2}, {"batch_size": 2, "seq_len": 126}),
    "causal_attention": ({"num_heads": 4, "num_k_heads": 2}, {"batch_size": 2, "seq_len": 70}),
    "rmsnorm": ({}, {"num_tokens": 3}),
    "fused_add_rmsnorm": ({}, {"num_tokens": 3}),
    "gated_rmsnorm": ({}, {"num_rows": 64}),
    "silu_mul": ({}, {"num_tokens": 2}),
    "conv1d": ({"channels": 64}, {"batch_size": 2, "seq_len": 9}),
}


@pytest.mark.parametrize("kind", ON_THE_CPU)
def test_pytorch_agrees_with_the_reference_and_zeros_do_not(kind):
    constants, axes = ON_THE_CPU[kind]
    operator = next(item for item in tensor_families().starters() if item.kind == kind)
    (solution,) = [solution for solution, device in baselines(operator) if device is None]
    definition, namespace = starter(kind, **constants), {}
    exec(solution.files["main.py"], namespace)
    inputs = draw_inputs(definition, axes)
    results = call(namespace[kind], definition, inputs)
    assert mismatch(definition, inputs, results) is None
    assert mismatch(definition, inputs, {name: np.zeros_like(x) for name, x in results.items()})
