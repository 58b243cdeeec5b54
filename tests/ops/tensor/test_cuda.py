"""The CUDA templates, in the emulator."""

import functools
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support import operator_examples as examples
from support import operators
from support.cuda_emulator import EmulatedKernel
from support.devices import gpu
from support.hooked_programs import capturing, qwen_without_fla
from support.operators import draw_inputs, first_guess, hard_draws, mismatch, starter

from kernwright.core.problem import numpy_dtype
from kernwright.ops.loading import tensor_problem
from kernwright.problems.tensor.results import winning_solution
from kernwright.serving.capture.replay import captured_outputs
from kernwright.serving.swap.kernels import SwapKernel
from kernwright.targets import open_target
from kernwright.trace.dataset import Dataset

EMULATED_PTX = Path(operators.__file__).with_name("emulated_ptx.cuh")
EMULATED_TMA = EMULATED_PTX.with_name("emulated_tma.cuh")
DEFINITIONS = {
    "prefill": lambda: starter("gdn_prefill", **examples.FEW_HEADS),
    "pooled_prefill": lambda: starter("gdn_prefill_pooled", **examples.ONE_HEAD),
    "key_first_prefill": examples.key_first_gdn,
    "key_first_decode": lambda: examples.key_first_gdn(T=1, H=2),
    "decode": lambda: starter("gdn_decode", num_q_heads=2, num_k_heads=2, num_v_heads=4),
    "pooled_decode": lambda: starter(
        "gdn_decode_pooled", num_q_heads=2, num_k_heads=2, num_v_heads=4
    ),
    "mtp": examples.drafted_gdn,
    "fused_add": lambda: starter("fused_add_rmsnorm", hidden_size=1096),
    "gated": lambda: starter("gated_rmsnorm", hidden_size=96),
    "silu_mul": lambda: starter("silu_mul", packed_size=2608, intermediate_size=1304),
    "rotary": examples.partial_rotary,
    "conv": lambda: starter("conv1d", channels=1000),
}
# The emulator returns only outputs, so a pool is copied into one.
RETURNING_THE_POOL = """
int kw_run(kw_context* ctx) {
  const kw_input& pool = ctx->inputs[INPUT];
  const int status = run(ctx);
  std::memcpy(kw_output<float>(ctx, OUTPUT, pool.count), pool.data, pool.count * sizeof(float));
  return status;
}
"""


class Kernel:
    def __init__(self, definition, folder):
        candidate = first_guess(definition, gpu(), "cuda")
        sources = candidate.sources | {"ptx.cuh": EMULATED_PTX.read_text(encoding="utf-8")}
        if loaders := sources.get("gdn_loaders.cuh"):
            sources["tma.cuh"] = EMULATED_TMA.read_text(encoding="utf-8")
            if not definition.in_place:  # Pooled definitions cover the portable loads.
                sources["gdn_loaders.cuh"] = loaders.replace("kHasTma = false", "kHasTma = true")
        if definition.in_place:
            slot = list(definition.inputs).index(definition.in_place[0])
            entry = RETURNING_THE_POOL.replace("INPUT", str(slot))
            entry = entry.replace("OUTPUT", str(len(definition.outputs)))
            sources["main.cu"] = sources["main.cu"].replace("kw_run", "run") + entry
        # The emulator has two multiprocessors, on which slices would never be thin.
        sources["main.cu"] = sources["main.cu"].replace(
            "{ return gdn", "{ ctx->processors = 16; return gdn"
        )
        self.definition, self.knobs = definition, candidate.params
        self.specs = definition.outputs | {x: definition.inputs[x] for x in definition.in_place}
        self.emulated = EmulatedKernel(
            candidate.model_copy(update={"sources": sources}),
            folder,
            value_type=np.float32,
            outputs=[numpy_dtype(spec.dtype) for spec in self.specs.values()],
        )

    def results(self, inputs, **knobs):
        results = self.emulated.run(inputs.values(), setup=(), knobs=self.knobs | knobs)
        return dict(zip(self.specs, results, strict=True))

    def fault(self, inputs, scalar=0, **knobs):
        """The emulator passes only whole numbers as scalars."""
        inputs = inputs | {name: scalar for name, x in inputs.items() if isinstance(x, float)}
        return mismatch(self.definition, inputs, self.results(inputs, **knobs))


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return functools.cache(lambda name: Kernel(DEFINITIONS[name](), tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize("name", examples.PREFILLS)
def test_prefill(kernels, name):
    kernel = kernels("prefill")
    assert kernel.fault(examples.hard_prefill(kernel.definition, name), thin_tokens=0) is None


@pytest.mark.parametrize("lengths", [[170], [20, 40], [20, 150, 20]])
def test_prefill_in_thin_slices(kernels, lengths):
    kernel = kernels("prefill")
    inputs = examples.prefill_inputs(kernel.definition, lengths)
    assert kernel.fault(inputs, scalar=2, thin_tokens=256) is None


def test_pooled_prefill(kernels):
    kernel = kernels("pooled_prefill")
    assert kernel.fault(examples.prefill_inputs(kernel.definition, [70, 0, 3])) is None


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        ("prefill", [3, 0, 900, 0, 260, 33]),
        ("pooled_prefill", [530]),
        ("pooled_prefill", [0, 5, 2, 0, 700, 140, 1, 40, 9, 9, 9, 0, 0]),
        ("pooled_prefill", [40, 70, 0, 64] * 4),
    ],
    ids=["two long ones", "alone", "among short ones", "none long enough"],
)
def test_prefill_in_two_passes(kernels, name, lengths):
    kernel = kernels(name)
    inputs = examples.prefill_inputs(kernel.definition, lengths)
    examples.weak_decay(inputs)
    assert kernel.fault(inputs) is None
    assert kernel.emulated.launches == 2


def test_cutting_a_sequence_does_not_round_a_state_that_hardly_changes(kernels):
    kernel = kernels("pooled_prefill")
    inputs = examples.prefill_inputs(kernel.definition, [640]) | {"scale": 0}
    inputs["g"][...], inputs["beta"][...] = -1e-6, 0.01
    expected = operators.reference(kernel.definition, inputs)["state_pool"].ravel()
    errors = {}
    for split_tokens in (512, 1024):
        pool = kernel.results(inputs, split_tokens=split_tokens)["state_pool"]
        errors[kernel.emulated.launches] = np.linalg.norm(pool - expected)
    assert errors[2] < 1.1 * errors[1]


@pytest.mark.parametrize("name", ["prefill", "pooled_prefill"])
def test_a_sequence_of_nans_stays_out_of_the_one_before(kernels, name):
    kernel = kernels(name)
    inputs = examples.prefill_inputs(kernel.definition, [37, 20]) | {"scale": 0}
    clean = kernel.results(inputs, thin_tokens=0)["output"].reshape(57, -1)
    for role in "qkv":
        inputs[role][37:] = np.nan
    output = kernel.results(inputs, thin_tokens=0)["output"].reshape(57, -1)
    assert (output[:37] == clean[:37]).all()


def test_padding_after_the_only_sequence_stays_out_of_the_state(tmp_path):
    definition = DEFINITIONS["pooled_prefill"]().changed(constraints=[])
    inputs = examples.prefill_inputs(definition, [40]) | {"scale": 0}
    inputs["cu_seqlens"][1] = 7
    pool = Kernel(definition, tmp_path).emulated.run(inputs.values(), setup=())[1]
    expected = operators.reference(definition, inputs)["state_pool"]
    np.testing.assert_allclose(pool.reshape(expected.shape), expected, atol=0.02)


def test_more_sequences_than_a_block_can_rank(kernels):
    kernel = kernels("pooled_prefill")
    lengths = [0] * 200 + [2, 19] + [0] * 200
    assert kernel.fault(examples.prefill_inputs(kernel.definition, lengths)) is None


@pytest.mark.parametrize("name", ["key_first_prefill", "key_first_decode"])
def test_equal_lengths_with_the_key_first(kernels, name):
    kernel = kernels(name)
    assert kernel.fault(draw_inputs(kernel.definition, {"B": 2, "T": 37})) is None


@pytest.mark.parametrize(("function", "tokens"), [("chunk", 45), ("recurrent", 1)])
def test_the_first_guess_gives_what_qwen3_next_computed(tmp_path, monkeypatch, function, tokens):
    qwen, name = qwen_without_fla(monkeypatch), f"torch_{function}_gated_delta_rule"
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, tokens, 1, 128).bfloat16()
    gates = -torch.rand(1, tokens, 1), torch.rand(1, tokens, 1).bfloat16()
    state = torch.randn(1, 1, 128, 128) if tokens == 1 else None
    options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
    with capturing(tmp_path / "data", "transformers"):
        getattr(qwen, name)(q, k, v, *gates, initial_state=state, **options)

    dataset = Dataset(tmp_path / "data")
    (definition,) = dataset.definitions.values()
    (case,) = tensor_problem(dataset, definition.name).cases(acceptance=True)
    inputs, captured = case.call_inputs(None, np.empty), captured_outputs(dataset, case)
    kernel = Kernel(definition, tmp_path)
    results = kernel.emulated.run(inputs.values(), setup=(), knobs=kernel.knobs)
    outputs = {n: x.reshape(captured[n].shape) for n, x in zip(kernel.specs, results, strict=True)}
    assert case.check(inputs, outputs, captured) is None


@pytest.mark.parametrize("name", ["decode", "pooled_decode"])
@pytest.mark.parametrize("lanes", [8, 16, 32])
@pytest.mark.parametrize("batch", [1, 2, 6], ids=["few rows", "some rows", "many rows"])
def test_decode(kernels, name, lanes, batch):
    kernel = kernels(name)
    inputs = draw_inputs(kernel.definition, {"batch_size": batch, "num_slots": 8})
    assert kernel.fault(inputs, lanes=lanes) is None


@pytest.mark.parametrize("slots", [[2, 0], [1, 3, 1], [-1, 0]], ids=["own", "shared", "negative"])
def test_drafted_tokens(kernels, slots):
    kernel = kernels("mtp")
    inputs = draw_inputs(kernel.definition, {"B": len(slots), "T": 3, "P": 4})
    inputs["slots"][:] = slots
    assert kernel.fault(inputs) is None


ON_THE_GPU = {
    "mtp": {"B": 5, "T": 4, "P": 7},
    "key_first_prefill": {"B": 2, "T": 900},
    "pooled_prefill": {"total_seq_len": 2500, "num_seqs": 9, "len_cu_seqlens": 10, "num_slots": 9},
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_THE_GPU)
@pytest.mark.parametrize("entry", ["kernwright", "tvm-ffi"])
def test_gdn_in_a_cuda_graph(name, entry):
    definition, device, axes = DEFINITIONS[name](), open_target("cuda").device, ON_THE_GPU[name]
    inputs = hard_draws(definition, axes)["almost no decay"]
    scalars = {key: value for key, value in inputs.items() if isinstance(value, float)}
    candidate = first_guess(definition, device, "cuda")
    if entry == "tvm-ffi":  # The graph's stream is new to it, so it allocates in the capture.
        pytest.importorskip("tvm_ffi")
        candidate = operators.as_others_call(winning_solution(definition, candidate, device))
    function = SwapKernel(candidate, definition, device).bind(axes, scalars, "cuda")

    def replay(*given):
        def on_the_gpu():
            return [x.cuda() if torch.is_tensor(x) else x for x in given]

        function(*on_the_gpu())
        copies = on_the_gpu()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            outputs = function(*copies)
        graph.replay()
        for original, copy in zip(given, copies, strict=True):
            if torch.is_tensor(original):
                original.copy_(copy)
        return tuple(output.cpu() for output in outputs[: len(definition.outputs)])

    assert mismatch(definition, inputs, operators.call(replay, definition, inputs)) is None


MEMORY_BOUND = {
    "fused_add": {"num_tokens": 61},
    "gated": {"num_rows": 701},
    "silu_mul": {"num_tokens": 51},
    "rotary": {"T": 203, "P": 300},
    "conv": {"batch_size": 2, "seq_len": 67},
}


@pytest.mark.parametrize("name", MEMORY_BOUND)
@pytest.mark.parametrize("vectors_per_thread", [1, 2, 4])
def test_memory_bound_operators(kernels, name, vectors_per_thread):
    kernel = kernels(name)
    inputs = draw_inputs(kernel.definition, MEMORY_BOUND[name])
    assert kernel.fault(inputs, scalar=1, vectors_per_thread=vectors_per_thread) is None


PACKED = {"total_seq_len": 90, "num_seqs": 2, "len_cu_seqlens": 3, "num_slots": 3}
HARD_AXES = {
    "prefill": PACKED,
    "pooled_prefill": PACKED,
    "key_first_prefill": {"B": 1, "T": 40},
    "key_first_decode": {"B": 2},
    "decode": {"batch_size": 2},
    "pooled_decode": {"batch_size": 2, "num_slots": 3},
    "mtp": {"B": 1, "T": 2, "P": 2},
    "fused_add": {"num_tokens": 20},
    "gated": {"num_rows": 20},
    "silu_mul": {"num_tokens": 20},
    "rotary": {"T": 20, "P": 30},
    "conv": {"batch_size": 1, "seq_len": 20},
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_hard_inputs(kernels, name):
    kernel = kernels(name)
    for kind, inputs in hard_draws(kernel.definition, HARD_AXES[name]).items():
        assert kernel.fault(inputs, scalar=1) is None, kind


@pytest.mark.parametrize(("sequences", "length"), [(1, 1), (3, 1), (1, 3)])
def test_a_tiny_convolution_takes_pairs_of_channels(kernels, sequences, length):
    kernel = kernels("conv")
    inputs = draw_inputs(kernel.definition, {"batch_size": sequences, "seq_len": length})
    assert kernel.fault(inputs) is None
