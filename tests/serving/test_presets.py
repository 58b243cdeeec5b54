"""Each preset's reference and baseline against the functions that it hooks."""

import importlib
import sys
import types
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from support.hooked_programs import capturing, qwen_without_fla

from kernwright.ops.gdn.references import gdn_decode_pooled, gdn_prefill_pooled
from kernwright.ops.loading import tensor_families, tensor_problem
from kernwright.serving.capture.replay import captured_outputs
from kernwright.serving.hooks.calls import Reader, to_numpy
from kernwright.serving.hooks.reading import read_hooks
from kernwright.targets import open_target
from kernwright.trace.dataset import Dataset

F, DATA = torch.nn.functional, Path("data")


def as_tensor(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.from_numpy(value.view(np.uint8)).view(getattr(torch, value.dtype.name))


def replayed_operators():
    """Replays in this process. Gives the operator of the template that fits each definition."""
    dataset, operators = Dataset(DATA), {}
    for name, definition in dataset.definitions.items():
        problem = tensor_problem(dataset, name)
        baselines = problem.baseline_solutions(open_target("cpu").device)
        for source in [definition.reference, *(s.files["main.py"] for s in baselines)]:
            exec(source, module := {})
            for case in problem.cases(acceptance=True):
                inputs = case.call_inputs(None, np.empty)
                result = module["run"](*map(as_tensor, inputs.values()))
                tensors = zip(
                    definition.outputs, result if type(result) is tuple else [result], strict=True
                )
                outputs = inputs | {key: to_numpy(t, t.shape) for key, t in tensors}
                assert case.check(inputs, outputs, captured_outputs(dataset, case)) is None, name
        operators[name] = next(
            (match.operator for match in tensor_families().matches(definition)), None
        )
    return operators


def test_pytorch(ops):
    q, k, v = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 8)
    blinding = torch.rand(2, 1, 5, 7) > 0.5
    blinding[0, 0, 0] = False
    with capturing(DATA, "pytorch") as notes:
        torch.nn.Linear(8, 3)(q)
        F.linear(q[0, 0, 0].bfloat16(), weight=k[0, 0].bfloat16())
        for options in ({}, {"is_causal": True}, {"attn_mask": blinding}, {"dropout_p": 0.5}):
            F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)
        F.scaled_dot_product_attention(k[0], k[1], v[0], torch.randn(7, 7), scale=2)
    operators = replayed_operators()
    assert len(operators) == 6 and {"gemm", "attention"} <= set(operators.values())
    assert "dropout_p == 0" in notes.read_text()


def test_calls_under_autocast_replay_as_they_ran(ops):
    q, norm = torch.randn(2, 4, 5, 8), ops.Norm(8)
    with capturing(DATA, "pytorch", "hooks.toml"):
        for dtype in (torch.bfloat16, torch.float16):
            with torch.autocast("cpu", dtype):
                torch.nn.Linear(8, 3)(q)
                F.scaled_dot_product_attention(q, q.flip(2), q.flip(3))
                norm.forward(q)
    assert len(replayed_operators()) == 6
    definition = Dataset(DATA).definition("linear_k8_n3_f32_bias_autocast_f16")
    assert definition.kernwright.autocast == definition.outputs["output"].dtype == "float16"


def test_transformers(ops, monkeypatch):
    qwen = qwen_without_fla(monkeypatch)
    llama = importlib.import_module("transformers.models.llama.modeling_llama")
    x = torch.randn(2, 70, 2, 16).bfloat16()
    tokens = x, x.flip(1), x.flip(3), -torch.rand(2, 70, 2), torch.rand(2, 70, 2).bfloat16()
    options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True, "use_cache": True}
    with capturing(DATA, "transformers"):
        for kind in (llama.LlamaRMSNorm, qwen.Qwen3NextRMSNorm, qwen.Qwen3NextRMSNormGated):
            layer = kind(16).bfloat16()
            layer.weight.normal_()
            layer(*tokens[: 2 if "Gated" in kind.__name__ else 1])
        qwen.torch_chunk_gated_delta_rule(*tokens, use_qk_l2norm_in_kernel=True)
        _, state = qwen.torch_chunk_gated_delta_rule(*tokens, **options)
        qwen.torch_chunk_gated_delta_rule(*tokens, initial_state=state, **options)
        one = [tensor[:, :1] for tensor in tokens]
        qwen.torch_recurrent_gated_delta_rule(*one, initial_state=state, **options)
    expected = ["gdn_decode", *["gdn_prefill"] * 3, *["norm"] * 3]
    assert sorted(replayed_operators().values()) == expected


class Norm:
    """This and the next stand in for SGLang 1.0.1, with its signatures and its layouts."""

    _quant_linear = variance_size_override = override_orig_dtype = fp32_residual = None
    variance_epsilon, offset = 1e-5, 0

    def __init__(self):
        self.weight = torch.randn(16)

    def forward(self, x, residual=None, post_residual_addition=None):
        total = x if residual is None else residual.add_(x)
        output = F.rms_norm(total, (16,), self.weight + self.offset, self.variance_epsilon)
        return output if residual is None else (x.copy_(output), residual)


class Gdn:
    def packed_decode(self, mixed_qkv, a, b, *, scale, num_v_heads, head_v_dim, **others):
        q, k, v = mixed_qkv.view(1, len(a), -1, head_v_dim).split([1, 1, num_v_heads], 2)
        return self._step(q, k, v, a, b, scale, **others)

    def decode(self, q, k, v, a, b, *, query_start_loc, **others):
        return self._step(q, k, v, a, b, 0, **others)

    def _step(self, q, k, v, a, b, scale, *, A_log, dt_bias, ssm_states, cache_indices):
        rows = (x.transpose(0, 1) for x in (q, k, v))
        gates = A_log, a[:, None], dt_bias, b[:, None]
        return gdn_decode_pooled.run(*rows, ssm_states, *gates, cache_indices, scale).transpose(
            0, 1
        )

    def extend(self, q, k, v, g, beta, *, ssm_states, cache_indices, query_start_loc, **others):
        rest = ssm_states, g[0], beta[0], query_start_loc, cache_indices, 0
        return gdn_prefill_pooled.run(q[0], k[0], v[0], *rest)[None], None, None


class GatedNorm:
    eps, activation = 1e-6, "swish"

    def __init__(self):
        self.weight = torch.randn(16)

    def forward(self, x, g):
        return x.copy_(F.rms_norm(x, (16,), self.weight, self.eps) * F.silu(g))


def test_sglangs_prefill_reads_no_index_while_a_graph_is_captured(monkeypatch):
    (hook,) = [hook for hook in read_hooks(["sglang"]) if hook.name == "gdn_prefill"]
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    on_gpu = types.SimpleNamespace(is_cuda=True)  # Comparing it with 0 would raise.
    pool = dict.fromkeys(("ssm_states", "cache_indices", "query_start_loc"), on_gpu)
    assert Reader(hook.hook_spec, Gdn.extend).read(None, *[on_gpu] * 5, **pool) is None


def test_sglang(ops, monkeypatch):
    def module(name, **members):
        monkeypatch.setitem(
            sys.modules, f"sglang.srt.layers.{name}", types.SimpleNamespace(**members)
        )

    norms = type("RMSNorm", (Norm,), {}), type("GemmaRMSNorm", (Norm,), {"offset": 1})
    silu = type("SiluAndMul", (), {"forward": lambda _, x: F.silu(x[..., :8]) * x[..., 8:]})
    module("layernorm", RMSNorm=norms[0], GemmaRMSNorm=norms[1])
    module("activation", SiluAndMul=silu)
    module("attention.linear.kernels.gdn_triton", TritonGDNKernel=Gdn)
    default = type("FlashInferGDNKernel", (), dict(vars(Gdn)))
    module("attention.linear.kernels.gdn_flashinfer", FlashInferGDNKernel=default)
    gated = {"fused_norm_gate": "FusedRMSNormGated", "layernorm_gated": "RMSNorm"}
    gated = {file: type(name, (GatedNorm,), {}) for file, name in gated.items()}
    for file, kind in gated.items():
        members = types.SimpleNamespace(**{kind.__name__: kind})
        monkeypatch.setitem(sys.modules, f"sglang.kernels.ops.attention.fla.{file}", members)
    q, k, v = torch.randn(1, 3, 4, 16).split([1, 1, 2], 2)
    a, b, heads = torch.randn(3, 2), torch.randn(3, 2), torch.randn(2, 2)
    pool = {"ssm_states": torch.randn(5, 2, 16, 16), "cache_indices": torch.tensor([4, 1, 2])}
    gates, bounds = {"A_log": heads[0], "dt_bias": heads[1], **pool}, torch.arange(4)
    with capturing(DATA, "sglang"):
        for kind in norms:
            kind().forward(torch.randn(3, 16))
            kind().forward(torch.randn(3, 16), torch.randn(3, 16))
        for kind in gated.values():
            kind().forward(torch.randn(3, 16), torch.randn(3, 16))
        silu().forward(torch.randn(3, 16))
        Gdn().packed_decode(
            torch.randn(3, 64), a, b, scale=0.3, num_v_heads=2, head_v_dim=16, **gates
        )
        for backend in (Gdn(), default()):
            backend.decode(q, k, v, a, b, query_start_loc=bounds, **gates)
            g, beta = -a[None].abs(), b[None].sigmoid()
            others = {"a": a, "b": b, "output": None, "layer_id": 0}  # As the server passes them.
            backend.extend(q, k, v, g, beta, query_start_loc=bounds, **gates, **others)
    counts = [len(found) for found in Dataset(DATA).workloads_by_definition.values()]
    assert counts.count(2) == 3
    assert "forward" not in vars(norms[0])
    expected = ["gdn_decode", "gdn_decode", "gdn_prefill", *["norm"] * 5, "silu_mul"]
    assert sorted(replayed_operators().values()) == expected
