"""The CUDA template of paged decode, in the emulator."""

import functools
import subprocess
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

from support import operators
from support.cuda_emulator import EmulatedKernel
from support.devices import gpu
from support.operators import draw_inputs, first_guess, hard_draws, mismatch, starter
from support.paged_examples import axes_of, batch_of, top_k_decode

from kernwright.core.problem import numpy_dtype
from kernwright.runtime import INCLUDE

EMULATED_PTX = Path(operators.__file__).with_name("emulated_ptx.cuh")
DEFINITIONS = {
    "grouped": lambda: starter("paged_decode", num_qo_heads=10, num_kv_heads=2, page_size=3),
    "latent": lambda: starter("mla_decode", num_qo_heads=18, page_size=1),
    "top_k": top_k_decode,
}


class EmulatedDecode:
    def __init__(self, definition, folder):
        candidate = first_guess(definition, gpu(), "cuda")
        sources = candidate.sources | {"ptx.cuh": EMULATED_PTX.read_text(encoding="utf-8")}
        self.definition, self.knobs = definition, candidate.params
        self.emulated = EmulatedKernel(
            candidate.model_copy(update={"sources": sources}),
            folder,
            value_type=np.float32,
            outputs=[numpy_dtype(spec.dtype) for spec in definition.outputs.values()],
        )

    def fault(self, inputs, scale=1, **knobs):
        """The emulator passes only whole numbers as scalars, so the queries take the scale."""
        queries = {name: (x / 8).astype(x.dtype) for name, x in inputs.items() if name[0] == "q"}
        inputs = inputs | queries | {"sm_scale": scale}
        results = self.emulated.run(inputs.values(), setup=(), knobs=self.knobs | knobs)
        named = dict(zip(self.definition.outputs, results, strict=True))
        return mismatch(self.definition, inputs, named)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    return functools.cache(lambda x: EmulatedDecode(DEFINITIONS[x](), tmp_path_factory.mktemp(x)))


@pytest.mark.parametrize("name", ["grouped", "latent"])
@pytest.mark.parametrize(
    ("keys", "blocks", "launches"),
    [([0, 1, 16, 0, 301, 37], 12, 2), ([290, 2], 1, 1), ([0], 12, 1), ([], 12, 0)],
    ids=["split", "whole", "no keys", "no sequences"],
)
def test_sequences(kernels, name, keys, blocks, launches):
    kernel = kernels(name)
    inputs = batch_of(kernel.definition, keys)
    assert kernel.fault(inputs, least_keys=32, blocks_per_processor=blocks) is None
    assert kernel.emulated.launches == launches


def test_more_sequences_than_a_block_has_threads(kernels):
    kernel = kernels("grouped")
    inputs = batch_of(kernel.definition, [0] * 70 + [3, 90] + [0] * 61 + [50])
    assert kernel.fault(inputs, least_keys=32) is None


@pytest.mark.parametrize("scale", [0, -1])
def test_a_scale_that_is_not_positive(kernels, scale):
    kernel = kernels("grouped")
    assert kernel.fault(batch_of(kernel.definition, [70]), scale, least_keys=32) is None


def test_a_token_that_chose_none(kernels):
    kernel = kernels("top_k")
    inputs = draw_inputs(kernel.definition, {"batch_size": 2, "num_pages": 30})
    inputs["sparse_indices"][0], inputs["sparse_indices"][1, :50] = -1, -1
    assert kernel.fault(inputs, least_keys=32) is None


@pytest.mark.parametrize("name", ["grouped", "top_k"])
def test_hard_inputs(kernels, name):
    kernel = kernels(name)
    axes = axes_of(kernel.definition, [40, 40, 20])
    for kind, inputs in hard_draws(kernel.definition, axes).items():
        assert kernel.fault(inputs, least_keys=32) is None, kind


@pytest.mark.nvcc
@pytest.mark.parametrize("kind", ["paged_decode", "mla_decode"])
def test_it_compiles_for_ampere_hopper_and_blackwell(kind, tmp_path):
    candidate = first_guess(starter(kind), gpu(), "cuda")
    for name, text in candidate.sources.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    command = ["nvcc", "-std=c++17", "-O3", "-fatbin", "-Xptxas=-v,-warn-spills"]
    command += [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90,code=[sm_90,sm_100]",
    ]
    command += [f"-D{name}={value}" for name, value in candidate.defines.items()]
    command += ["-Werror=all-warnings", f"-I{INCLUDE}", candidate.entry]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert all(f"for 'sm_{number}'" in built.stderr for number in (80, 90, 100))
