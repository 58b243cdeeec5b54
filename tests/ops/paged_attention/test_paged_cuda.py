"""The CUDA templates of paged attention: in the emulator, compiled, and on a GPU."""

import functools
import subprocess
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support import operators
from support.cuda_emulator import EmulatedKernel
from support.devices import gpu
from support.operators import draw_inputs, first_guess, hard_draws, mismatch, starter
from support.paged_examples import axes_of, batch_of, masking, top_k_decode

from kernwright.core.problem import numpy_dtype
from kernwright.ops.loading import tensor_families
from kernwright.runtime import INCLUDE
from kernwright.serving.swap.kernels import SwapKernel
from kernwright.targets import open_target

EMULATED_PTX = Path(operators.__file__).with_name("emulated_ptx.cuh")
QUERIES = {"q", "q_nope", "q_pe"}
FIVE_ON_ONE = {"num_qo_heads": 10, "num_kv_heads": 2, "head_dim": 64, "page_size": 3}
DEFINITIONS = {
    "grouped": lambda: starter("paged_decode", **FIVE_ON_ONE),
    "top_k": top_k_decode,
    "prefill": lambda: masking(starter("paged_prefill", **FIVE_ON_ONE)),
}
# The emulator has no wgmma. The portable kernel shares the tiles, the softmax and the stores.
WITHOUT_HOPPER = """
#include <algorithm>
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __log2f log2f
#include "prefill_call.cuh"
template <typename Form> bool runs_on_hopper() { return false; }
template <typename Form> cudaError_t launch_hopper(kw_context*, paged::PrefillCall) { abort(); }
"""


class EmulatedAttention:
    def __init__(self, definition, folder):
        candidate = first_guess(definition, gpu(), "cuda")
        sources = candidate.sources | {
            "ptx.cuh": EMULATED_PTX.read_text(encoding="utf-8"),
            "prefill_hopper.cuh": WITHOUT_HOPPER,
        }
        self.definition, self.knobs = definition, candidate.params | {"least_keys": 32}
        self.emulated = EmulatedKernel(
            candidate.model_copy(update={"sources": sources}),
            folder,
            value_type=np.float32,
            outputs=[numpy_dtype(spec.dtype) for spec in definition.outputs.values()],
        )

    def fault(self, inputs, scale=1, **knobs):
        """The emulator passes only whole numbers as scalars, so the queries take the scale."""
        queries = {n: (inputs[n] / 8).astype(inputs[n].dtype) for n in inputs.keys() & QUERIES}
        inputs = inputs | queries | {"sm_scale": scale}
        results = self.emulated.run(inputs.values(), setup=(), knobs=self.knobs | knobs)
        named = dict(zip(self.definition.outputs, results, strict=True))
        return mismatch(self.definition, inputs, named)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return functools.cache(
        lambda name: EmulatedAttention(DEFINITIONS[name](), tmp_path_factory.mktemp(name))
    )


@pytest.mark.parametrize(
    ("keys", "least_keys", "launches"),
    [
        ([0, 1, 16, 0, 501, 37], 32, 2),
        ([0] * 70 + [3, 190] + [0] * 61 + [50], 32, 2),
        ([290, 2], 512, 1),
        ([0], 32, 1),
        ([], 32, 0),
    ],
    ids=["split", "more sequences than threads", "whole", "no keys", "no sequences"],
)
def test_decode(kernels, keys, least_keys, launches):
    kernel = kernels("grouped")
    assert kernel.fault(batch_of(kernel.definition, keys), least_keys=least_keys) is None
    assert kernel.emulated.launches == launches


@pytest.mark.parametrize("scale", [0, -1])
def test_a_scale_that_is_not_positive(kernels, scale):
    kernel = kernels("grouped")
    assert kernel.fault(batch_of(kernel.definition, [70]), scale) is None


def test_latent_decode_with_tokens_that_chose_none_few_and_all(kernels):
    kernel = kernels("top_k")
    inputs = draw_inputs(kernel.definition, {"batch_size": 3, "num_pages": 30})
    inputs["sparse_indices"][0], inputs["sparse_indices"][1, :50] = -1, -1
    assert kernel.fault(inputs, splits_per_sequence=3) is None


@pytest.mark.parametrize("name", ["grouped", "top_k"])
def test_hard_inputs(kernels, name):
    kernel = kernels(name)
    for kind, inputs in hard_draws(kernel.definition, axes_of(kernel.definition, [60, 40])).items():
        assert kernel.fault(inputs) is None, kind


@pytest.mark.parametrize(("unlisted_waves", "launches"), [(0, 2), (100, 1)])
def test_prefill(kernels, unlisted_waves, launches):
    """With no keys, no queries, as many keys as queries, more, fewer, and padding at the end."""
    kernel = kernels("prefill")
    inputs = batch_of(kernel.definition, keys=[0, 5, 30, 140, 4], queries=[2, 0, 30, 3, 19])
    inputs["qo_indptr"][-1] -= 2
    assert kernel.fault(inputs, unlisted_waves=unlisted_waves) is None
    assert kernel.emulated.launches == launches


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("kind", "targets"),
    [
        ("paged_decode", ["80", "90a", "100"]),
        ("mla_decode", ["90a"]),
        ("paged_prefill", ["80", "90a", "100"]),
    ],
)
def test_it_compiles_with_no_spills(kind, targets, tmp_path):
    candidate = first_guess(starter(kind), gpu(), "cuda")
    for name, text in candidate.sources.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    command = ["nvcc", "-std=c++17", "-O3", "-fatbin", "-Xptxas=-v,-warn-spills"]
    command += [f"-gencode=arch=compute_{target},code=sm_{target}" for target in targets]
    command += ["-Werror=all-warnings", f"-I{INCLUDE}", candidate.entry]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert "Performance Loss" not in built.stderr
    assert all(f"for 'sm_{target}'" in built.stderr for target in targets)


ON_THE_GPU = {
    "decode": DEFINITIONS["grouped"],
    "wide decode": lambda: starter("paged_decode", num_qo_heads=18, num_kv_heads=1, head_dim=256),
    "latent decode": lambda: starter("mla_decode", page_size=1),
    "prefill": lambda: masking(starter("paged_prefill", **FIVE_ON_ONE | {"head_dim": 128})),
    "ragged prefill": lambda: starter("ragged_prefill", num_qo_heads=8, head_dim=64),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_THE_GPU)
def test_a_graph_follows_lengths_that_change(name):
    definition, device = ON_THE_GPU[name](), open_target("cuda").device
    lengths = np.array([[0, 3000, 7, 260, 1, 129], [2, 700, 40, 260, 0, 1]])
    first, second = (
        batch_of(definition, keys, queries if "prefill" in name else None)
        for keys, queries in (lengths, lengths[:, ::-1])
    )
    axes = axes_of(definition, *lengths)
    candidates = [
        t.instantiate(t.guesses[0]) for t in tensor_families().templates(definition, device)
    ]
    if "prefill" in name:
        candidates.append(candidates[0].model_copy(update={"params": {"unlisted_waves": 0}}))
    for candidate in candidates:
        kernel = SwapKernel(candidate, definition, device)
        function = kernel.bind(axes, {"sm_scale": first["sm_scale"]}, "cuda:0")
        *tensors, scale = map(operators.to_torch, first.values())
        tensors = [tensor.cuda() for tensor in tensors]
        function(*tensors, scale)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            outputs = function(*tensors, scale)
        for inputs in (first, second):
            for tensor, value in zip(tensors, inputs.values(), strict=False):
                tensor.copy_(operators.to_torch(value))
            graph.replay()
            results = (operators.to_numpy(output.cpu()) for output in outputs)
            named = dict(zip(definition.outputs, results, strict=True))
            assert mismatch(definition, inputs, named) is None, (candidate.name, candidate.params)
