"""Which definitions the attention templates take, and that they compute them."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from support import operators
from support.cuda_emulator import EmulatedKernel
from support.devices import gpu
from support.operator_examples import FROM_END, masked_attention
from support.operators import call, define, draw_inputs, first_guess, hard_draws, mismatch

from kernwright.core.problem import numpy_dtype
from kernwright.ops.loading import tensor_families
from kernwright.runtime import INCLUDE
from kernwright.serving.capture.definitions import definition_of
from kernwright.serving.hooks.calls import Form
from kernwright.serving.hooks.reading import read_hooks
from kernwright.serving.swap.kernels import SwapKernel
from kernwright.targets import open_target

BY_POSITIONS = "torch.arange(n) <= torch.arange(m)[:, None]"
INTRINSICS = """
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __log2f log2f
"""
PORTABLE_ENTRY = """
int kw_run(kw_context* ctx) {
  auto* output = kw_output<ptx::bf16>(ctx, 0, ctx->inputs[Form::kQ].count);
  return attention::launch_portable<Form>(ctx, attention::read_call<Form>(ctx, output));
}
"""


def captured(causal, size=64, dtype="bfloat16"):
    (hook,) = read_hooks(["pytorch"], ["attention"])
    dtypes = dict.fromkeys(("q", "k", "v", "output"), dtype) | {"scale": "float32"}
    axes = {"batch": 1, "queries": 1, "keys": 1, "heads": 6, "kv_heads": 2}
    axes |= {"dim": size, "v_dim": size}
    form = Form(dtypes, axes, {"scale": 1.0}, {"causal": causal}, torch.device("cpu"))
    return definition_of(hook, form)


def masks(definition):
    matches = tensor_families().matches(definition)
    return {(match.options["causal"], match.options["from_end"]) for match in matches}


@pytest.mark.parametrize(
    ("visible", "keys", "expected"),
    [
        ("ones", "S", {(False, False)}),
        ("ones.tril()", "S", {(True, False)}),
        ("~torch.triu(ones, diagonal=1)", "S", {(True, False)}),
        (FROM_END, "S", {(True, True)}),
        ("~torch.triu(ones, n - m + 1)", "S", {(True, True)}),
        (BY_POSITIONS, "T", {(True, False)}),
        (BY_POSITIONS, "S", set()),
        ("ones.tril().triu(-4096)", "T", set()),
    ],
)
def test_the_mask_is_read_from_the_reference(visible, keys, expected):
    assert masks(masked_attention(visible, keys=keys)) == expected


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("spelling", ["is_causal=", "None, 0.0, "])
def test_pytorchs_arguments_decide(causal, spelling):
    x, arguments = "bfloat16 B H T D", f"q, k, v, {spelling}{causal}, scale=0.25"
    reference = f"def run(q, k, v): return F.scaled_dot_product_attention({arguments})"
    written = define(reference, dict.fromkeys("qkv", x), {"y": x}, H=2, D=64)
    assert masks(written) == masks(captured(causal)) == {(causal, False)}
    assert "kFixedScale = 0.25;" in first_guess(written, gpu(), "cuda").sources["main.cu"]
    assert "scale=0.25," in first_guess(written, gpu(), "triton").sources["main.py"]


@pytest.mark.parametrize(
    ("capability", "size", "languages"),
    [(90, 128, ["cuda", "triton"]), (90, 80, ["cuda"]), (80, 128, ["triton"]), (100, 80, [])],
)
def test_only_hopper_gets_the_cuda_template(capability, size, languages):
    templates = tensor_families().templates(captured(True, size), gpu(capability))
    assert [template.candidate.language for template in templates] == languages


def test_sloping_scores_expose_one_key_too_many_far_into_a_sequence():
    definition = masked_attention(FROM_END)
    wrong = operators.with_reference(definition, "n - m", "n - m + 1")
    inputs = hard_draws(definition, {"T": 3, "S": 500})["rising and falling scores"]
    assert mismatch(definition, inputs, operators.reference(wrong, inputs))


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("size", "dtype", "targets"),
    [(64, "bfloat16", ["90a"]), (128, "float16", ["90a", "80", "100"]), (256, "bfloat16", ["90a"])],
)
def test_cuda_compiles_with_its_products_overlapped(size, dtype, targets, tmp_path):
    candidate = first_guess(captured(True, size, dtype), gpu(), "cuda")
    for name, text in candidate.sources.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    command = ["nvcc", "-std=c++17", "-O3", "-fatbin", "-Xptxas=-v", "-Werror=all-warnings"]
    command += [f"-gencode=arch=compute_{target},code=sm_{target}" for target in targets]
    command += [f"-D{name}={value}" for name, value in candidate.defines.items()]
    command += [f"-I{INCLUDE}", candidate.entry]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert "Performance Loss" not in built.stderr and "setmaxnreg" not in built.stderr
    assert set(re.findall(r"(\d+) bytes spill stores", built.stderr)) == {"0"}


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The kernel without wgmma, which shares the softmax, the mask and the order of tiles."""
    definition = masked_attention(FROM_END, size=40)
    candidate = first_guess(definition, gpu(), "cuda")
    form = candidate.sources["main.cu"].partition("int kw_run")[0]
    sources = candidate.sources | {
        "ptx.cuh": Path(operators.__file__).with_name("emulated_ptx.cuh").read_text("utf-8"),
        "main.cu": INTRINSICS
        + form.replace("attention.cuh", "attention_fallback.cuh")
        + PORTABLE_ENTRY,
    }
    kernel = EmulatedKernel(
        candidate.model_copy(update={"sources": sources}),
        tmp_path_factory.mktemp("attention"),
        value_type=np.float32,
        outputs=[numpy_dtype("bfloat16")],
    )

    def fault(inputs, scale):
        inputs = inputs | {"scale": scale}
        return mismatch(definition, inputs, {"y": kernel.run(inputs.values(), setup=())[0]})

    return definition, fault


@pytest.mark.parametrize(
    ("queries", "keys", "scale"), [(70, 75, 1), (70, 9, -1), (1, 40, 0), (5, 70, 1 << 40)]
)
def test_emulated(emulated, queries, keys, scale):
    definition, fault = emulated
    assert fault(draw_inputs(definition, {"T": queries, "S": keys}), scale) is None


def test_emulated_hard_inputs(emulated):
    definition, fault = emulated
    for name, inputs in hard_draws(definition, {"T": 9, "S": 100}).items():
        assert fault(inputs, 1) is None, name


ON_THE_GPU = {
    "unmasked": lambda: captured(False),
    "causal": lambda: captured(True, 128),
    "padded heads": lambda: masked_attention(FROM_END, 72, "float16"),
    "wide heads": lambda: masked_attention(FROM_END, 256),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", ON_THE_GPU)
def test_the_first_guess_in_a_cuda_graph(name):
    definition, device = ON_THE_GPU[name](), open_target("cuda").device
    if not (templates := tensor_families().templates(definition, device)):
        pytest.skip("this card has no template for such heads")
    kernel = SwapKernel(templates[0].instantiate(templates[0].guesses[0]), definition, device)
    for batch, queries, keys in ((1, 1, 700), (2, 333, 130), (9, 600, 600)):
        axes = {"batch": batch, "queries": queries, "keys": keys, "T": queries, "S": keys}
        draws = {"usual": draw_inputs(definition, axes)} | hard_draws(definition, axes)
        function = kernel.bind(axes, {"scale": draws["usual"]["scale"]}, "cuda")

        def replay(*inputs, function=function):
            inputs = [x.cuda() if torch.is_tensor(x) else x for x in inputs]
            function(*inputs)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                (output,) = function(*inputs)
            graph.replay()
            return output.cpu()

        for kind, inputs in draws.items():
            assert mismatch(definition, inputs, call(replay, definition, inputs)) is None, kind
