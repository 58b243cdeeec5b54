"""The Triton templates, in Triton's interpreter."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

from support import operator_examples as examples
from support.devices import gpu
from support.operators import (
    define,
    draw_inputs,
    first_guess,
    hard_draws,
    interpret,
    mismatch,
    starter,
)


@pytest.fixture
def fault(interpreter, tmp_path):
    def find(definition, inputs, **knobs):
        candidate = first_guess(definition, gpu(), "triton")
        job = interpreter.submit(interpret, candidate, definition, inputs, tmp_path, knobs)
        return mismatch(definition, inputs, job.result())

    return find


@pytest.mark.parametrize("name", examples.memory_bound())
def test_memory_bound_operators(fault, name):
    definition, axes = examples.memory_bound()[name]
    assert fault(definition, draw_inputs(definition, axes)) is None


@pytest.mark.parametrize("kind", ["gdn_decode", "gdn_decode_pooled"])
def test_decode(fault, kind):
    definition = starter(kind, num_q_heads=2, num_k_heads=2, num_v_heads=4, head_size=32)
    assert fault(definition, draw_inputs(definition, {"batch_size": 3, "num_slots": 5})) is None


@pytest.mark.parametrize("name", examples.PREFILLS)
def test_prefill(fault, name):
    definition = starter("gdn_prefill", **examples.FEW_HEADS, head_size=64)
    assert fault(definition, examples.hard_prefill(definition, name), rows=64) is None


@pytest.mark.parametrize("chunk", [16, 32])
def test_pooled_prefill(fault, chunk):
    definition = starter("gdn_prefill_pooled", **examples.FEW_HEADS, head_size=32)
    assert fault(definition, examples.prefill_inputs(definition, [70, 0, 3]), chunk=chunk) is None


@pytest.mark.parametrize("constants", [{}, {"T": 1}], ids=["prefill", "decode"])
def test_gdn_with_the_key_first(fault, constants):
    definition = examples.key_first_gdn(D=64, **constants)
    assert fault(definition, draw_inputs(definition, {"B": 2, "T": 37}), rows=32) is None


PACKED = {"total_seq_len": 50, "num_seqs": 2, "len_cu_seqlens": 3, "num_slots": 3}
SMALL_GDN = {**examples.ONE_HEAD, "head_size": 16}
HARD = {
    "gdn_prefill": (SMALL_GDN, PACKED),
    "gdn_prefill_pooled": (SMALL_GDN, PACKED),
    "gdn_decode_pooled": (SMALL_GDN, {"batch_size": 2, "num_slots": 3}),
    "attention": ({"num_heads": 1}, {"batch_size": 1, "seq_len": 150}),
    "gemm": ({"N": 24, "K": 72}, {"M": 20}),
    "gated_rmsnorm": ({}, {"num_rows": 20}),
    "silu_mul": ({"packed_size": 128, "intermediate_size": 64}, {"num_tokens": 8}),
    "conv1d": ({"channels": 64}, {"batch_size": 1, "seq_len": 20}),
    "rotary": ({"num_q_heads": 2, "num_k_heads": 1, "max_positions": 9}, {"num_tokens": 4}),
}


@pytest.mark.parametrize("kind", HARD)
def test_hard_inputs(fault, kind):
    constants, axes = HARD[kind]
    definition = starter(kind, **constants)
    for name, inputs in hard_draws(definition, axes).items():
        assert fault(definition, inputs) is None, name


def test_gemm_with_partial_tiles(fault):
    definition = starter("gemm", N=264, K=136)
    assert fault(definition, draw_inputs(definition, {"M": 300}), band=2) is None


def test_untransposed_gemm_with_a_bias(fault):
    inputs = {"x": "float16 B T K", "w": "float16 K N", "b": "float16 N"}
    reference = "def run(x, w, b): return (x.float() @ w.float() + b).half()"
    definition = define(reference, inputs, {"y": "float16 B T N"}, K=72, N=40)
    assert fault(definition, draw_inputs(definition, {"B": 2, "T": 5})) is None


@pytest.mark.parametrize("length", [126, 256, 300])
def test_attention(fault, length):
    definition = starter("attention", num_heads=2)
    assert fault(definition, draw_inputs(definition, {"batch_size": 2, "seq_len": length})) is None


@pytest.mark.parametrize("visible", ["ones.tril()", examples.FROM_END])
@pytest.mark.parametrize(("queries", "keys"), [(70, 200), (150, 40)])
def test_causal_attention(fault, visible, queries, keys):
    definition = examples.masked_attention(visible, size=16)
    assert fault(definition, draw_inputs(definition, {"T": queries, "S": keys}), keys=32) is None


@pytest.mark.parametrize("scale", [3.0, -0.2])
def test_grouped_attention_with_the_tokens_first(fault, scale):
    reference = """
def run(q, k, v, scale):
    q, k, v = (x.transpose(0, 1).float() for x in (q, k, v))
    result = F.scaled_dot_product_attention(q, k, v, scale=scale, enable_gqa=True)
    return result.transpose(0, 1).half()
"""
    q, k = "float16 T H D", "float16 S G D"
    inputs = {"q": q, "k": k, "v": k, "scale": "float32"}
    definition = define(reference, inputs, {"y": q}, H=4, G=2, D=32)
    assert fault(definition, draw_inputs(definition, {"T": 5, "S": 150}) | {"scale": scale}) is None
