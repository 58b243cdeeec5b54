"""Every GPU template compiles for Ampere, Hopper and Blackwell, and fits their shared memory."""

import subprocess
from pathlib import Path

import pytest

pytest.importorskip("torch")

from support.devices import SHARED_BYTES, gpu
from support.operators import (
    call,
    draw_inputs,
    first_guess,
    import_entry,
    starter,
)

import kernwright

CAPABILITIES = (80, 90, 100)
CONSTANTS = {
    "gemm": {"N": 256},
    "gdn_decode_pooled": {"head_size": 64},
    "gdn_prefill": {"head_size": 64},
}
TOKENS = {"num_tokens": 2}
TRITON = {
    "gdn_decode_pooled": {"batch_size": 2, "num_slots": 2},
    "gdn_prefill": {"total_seq_len": 5, "num_seqs": 1, "len_cu_seqlens": 2},
    "gemm": {"M": 2},
    "attention": {"batch_size": 1, "seq_len": 130},
    "causal_attention": {"batch_size": 1, "seq_len": 130},
    "fused_add_rmsnorm": TOKENS,
    "silu_mul": TOKENS,
    "rotary": TOKENS,
    "conv1d": {"batch_size": 1, "seq_len": 2},
}


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("kind", TRITON)
def test_triton(kind, capability, tmp_path):
    pytest.importorskip("triton")
    from support.triton_offline import compiling_for, fused_exponents

    definition = starter(kind, **CONSTANTS.get(kind, {}))
    candidate = first_guess(definition, gpu(capability), "triton")
    inputs = draw_inputs(definition, TRITON[kind])
    with compiling_for(capability) as kernels:
        call(import_entry(candidate, tmp_path), definition, inputs, **candidate.params)
    (kernel,) = kernels
    assert kernel.metadata.target.arch == capability
    assert kernel.asm["cubin"]
    assert kernel.metadata.shared <= SHARED_BYTES[capability]
    assert "attention" not in kind or not fused_exponents(kernel)


@pytest.mark.nvcc
@pytest.mark.parametrize(
    "kind", ["gdn_decode_pooled", "gdn_prefill", "gated_rmsnorm", "silu_mul", "rotary", "conv1d"]
)
def test_cuda(kind, tmp_path):
    candidate = first_guess(starter(kind), gpu(), "cuda")
    for name, text in candidate.sources.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    command = ["nvcc", "-std=c++17", "-O3", "-fatbin", "-Xptxas=-v", "-Werror=all-warnings"]
    command += [f"-D{name}={value}" for name, value in candidate.defines.items()]
    command += [f"-I{Path(kernwright.__file__).parent / 'runtime/include'}", candidate.entry]
    builds = [[f"-gencode=arch=compute_80,code=sm_{number}" for number in CAPABILITIES]]
    builds += [["-gencode=arch=compute_90a,code=sm_90a"]] if kind == "gdn_prefill" else []
    for codes in builds:
        built = subprocess.run(command + codes, cwd=tmp_path, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        assert "wgmma" not in built.stderr and "injected" not in built.stderr  # Lost overlap.
        assert all(f"for '{code.rpartition('=')[2]}'" in built.stderr for code in codes)
