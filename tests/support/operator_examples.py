"""Definitions and inputs that the templates must serve, in the starter's forms and others."""

from itertools import accumulate

import numpy as np
from support.operators import define, draw_inputs, starter

FEW_HEADS = {"num_q_heads": 1, "num_k_heads": 1, "num_v_heads": 2}
ONE_HEAD = {"num_q_heads": 1, "num_k_heads": 1, "num_v_heads": 1}

LLAMA_NORM = """
def run(w, h):
    wide = h.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-2)).to(h.dtype)
"""
GEMMA_NORM = """
def run(h, w):
    wide = h.float()
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return (normed * (1.0 + w.float())).to(h.dtype)
"""
PAIRED_ROTARY = """
def run(positions, q, k, cache):
    cos, sin = cache[positions.long(), None].chunk(2, -1)
    def rotate(x):
        even, odd = x[..., 0:12:2], x[..., 1:12:2]
        turned = torch.stack((even * cos - odd * sin, odd * cos + even * sin), -1).flatten(-2)
        return torch.cat((turned, x[..., 12:]), -1)
    return rotate(q), rotate(k)
"""
CHANNEL_FIRST_CONV = """
def run(x, w, bias):
    return F.conv1d(x, w, bias, padding=2, groups=len(w))[..., : x.shape[-1]]
"""
KEY_FIRST_GDN = """
def run(q, k, v, g, beta, state):
    q, k = (x.float() * torch.rsqrt((x.float() ** 2).sum(-1, keepdim=True) + 1e-6) for x in (q, k))
    output = torch.empty_like(v)
    for t in range(v.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        error = v[:, t].float() - torch.einsum("bhk,bhkv->bhv", k[:, t], state)
        state = state + k[:, t, :, :, None] * (beta[:, t, :, None].float() * error)[:, :, None]
        output[:, t] = torch.einsum("bhk,bhkv->bhv", q[:, t], state) * q.shape[-1] ** -0.5
    return output, state
"""


def key_first_gdn(**constants):
    """As Transformers calls it: equal lengths, gates computed beforehand, the key axis first."""
    tokens, state = "bfloat16 B T H D", "float32 B H D D"
    inputs = {"q": tokens, "k": tokens, "v": tokens, "g": "float32 B T H", "beta": "bfloat16 B T H"}
    outputs = {"out": tokens, "final": state}
    return define(
        KEY_FIRST_GDN, inputs | {"state": state}, outputs, **{"H": 1, "D": 128} | constants
    )


def drafted_gdn():
    """As FlashInfer verifies drafted tokens: the pool is only read, and every state is kept."""
    reference = """
def run(q, k, v, pool, slots, A_log, a, dt_bias, b, scale, history):
    decay = torch.exp(-A_log.exp() * F.softplus(a.float() + dt_bias))
    output = torch.zeros_like(v)
    for n, slot in enumerate(slots.tolist()):
        state = pool[slot]
        for t in range(v.shape[1]):
            key, query = k[n, t, 0].float(), q[n, t, 0].float()
            state = state * decay[n, t, :, None, None]
            update = b[n, t, :, None].float().sigmoid() * (v[n, t].float() - state @ key)
            state = state + update[:, :, None] * key
            output[n, t] = (scale or 128**-0.5) * (state @ query)
            history[slot, t] = state
    return output, pool.clone()
"""
    keys, values, gates = "bfloat16 B T K D", "bfloat16 B T H D", "bfloat16 B T H"
    pool = "float32 P H D D"
    inputs = {"q": keys, "k": keys, "v": values, "pool": pool, "slots": "int32 B"}
    inputs |= {"A_log": "float32 H", "a": gates, "dt_bias": "float32 H", "b": gates}
    inputs |= {"scale": "float32", "history": "float32 P T H D D"}
    return define(reference, inputs, {"out": values, "final": pool}, K=1, H=2, D=128)


def partial_rotary():
    reference = """
def run(q, k, cache, positions):
    cos, sin = cache[positions, None].chunk(2, -1)
    def rotate(heads):
        x, y, rest = heads.float().split([32, 32, 32], -1)
        return torch.cat((x * cos - y * sin, y * cos + x * sin, rest), -1).bfloat16()
    return rotate(q), rotate(k)
"""
    q, k = "bfloat16 T Q D", "bfloat16 T K D"
    inputs = {"q": q, "k": k, "cache": "float32 P R", "positions": "int64 T"}
    return define(reference, inputs, {"q_out": q, "k_out": k}, Q=5, K=2, D=96, R=64)


def memory_bound():
    """By name: a definition and its variable axes."""
    rows, q, k = "float32 B T H", "float32 T Q D", "float32 T K D"
    return {
        "rmsnorm": (starter("rmsnorm", hidden_size=200), {"num_tokens": 11}),
        "fused_add": (starter("fused_add_rmsnorm"), {"num_tokens": 17}),
        "gated": (starter("gated_rmsnorm"), {"num_rows": 33}),
        "llama_norm": (
            define(LLAMA_NORM, {"w": "float32 H", "h": rows}, {"y": rows}, H=576),
            {"B": 2, "T": 3},
        ),
        "gemma_norm": (
            define(GEMMA_NORM, {"h": "float16 T H", "w": "float16 H"}, {"y": "float16 T H"}, H=33),
            {"T": 5},
        ),
        "silu_mul": (
            starter("silu_mul", packed_size=2600, intermediate_size=1300),
            {"num_tokens": 3},
        ),
        "silu_mul_apart": (
            define(
                "def run(a, b): return F.silu(a) * b", {"a": rows, "b": rows}, {"y": rows}, H=70
            ),
            {"B": 2, "T": 3},
        ),
        "rotary": (starter("rotary", num_q_heads=9, max_positions=50), {"num_tokens": 3}),
        "partial_paired_rotary": (
            define(
                PAIRED_ROTARY,
                {"positions": "int32 T", "q": q, "k": k, "cache": "float32 P R"},
                {"q_out": q, "k_out": k},
                D=32,
                R=12,
            ),
            {"T": 4, "Q": 3, "K": 1, "P": 9},
        ),
        "conv": (starter("conv1d", channels=200), {"batch_size": 2, "seq_len": 37}),
        "channel_first_conv": (
            define(
                CHANNEL_FIRST_CONV,
                {"x": "float32 B C T", "w": "float32 C one W", "bias": "float32 C"},
                {"y": "float32 B C T"},
                C=10,
                one=1,
                W=3,
            ),
            {"B": 2, "T": 45},
        ),
    }


def prefill_inputs(definition, lengths, seed=0):
    count = len(lengths)
    axes = {"total_seq_len": sum(lengths), "num_seqs": count, "len_cu_seqlens": count + 1}
    inputs = draw_inputs(definition, axes | {"num_slots": count + 2}, seed)
    inputs["cu_seqlens"][:] = [0, *accumulate(lengths)]
    return inputs


def strong_decay(inputs):
    """Tokens that erase the state, among tokens that keep all of it."""
    inputs["A_log"][:] = np.log(16)
    inputs["a"][...] = np.random.default_rng(0).choice([-30, -30, -30, 2, 3000], inputs["a"].shape)


def parallel_keys(inputs):
    """Full updates along one key with no decay: the hardest triangular system."""
    inputs["k"][:] = inputs["k"][0]
    inputs["a"][...], inputs["b"][...] = -30, 8


def weak_decay(inputs):
    if "A_log" in inputs:
        inputs["A_log"][:] = np.log(1e-4)
    else:
        inputs["g"][...] = -1e-4


PREFILLS = {
    "uneven_and_empty": ([0, 1, 17, 0, 100, 16, 0], None),
    "strong_decay": ([70], strong_decay),
    "parallel_keys": ([70], parallel_keys),
    "long": ([1100], weak_decay),
}


def hard_prefill(definition, name):
    lengths, change = PREFILLS[name]
    inputs = prefill_inputs(definition, lengths)
    if change:
        change(inputs)
    return inputs


MASKED_ATTENTION = """
def run(q, k, v, scale):
    q, k, v = (x.transpose(0, 1).float() for x in (q, k, v))
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    m, n = q.shape[1], k.shape[1]
    ones = torch.ones(m, n, dtype=torch.bool)
    weights = (q @ k.mT * scale).masked_fill(~({visible}), -torch.inf).softmax(-1)
    return (weights.nan_to_num() @ v).transpose(0, 1).to(torch.{dtype})
"""
FROM_END = "ones.tril(n - m)"


def masked_attention(visible, size=64, dtype="bfloat16", keys="S"):
    q, k = f"{dtype} T H D", f"{dtype} {keys} G D"
    inputs = {"q": q, "k": k, "v": k, "scale": "float32"}
    return define(
        MASKED_ATTENTION.format(visible=visible, dtype=dtype), inputs, {"y": q}, H=4, G=2, D=size
    )
