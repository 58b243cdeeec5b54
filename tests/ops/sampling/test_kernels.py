"""The sampling templates: on the CPU, and the CUDA one in the emulator."""

import os
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

from support import operators
from support import trace_datasets as make
from support.cuda_emulator import EmulatedKernel
from support.devices import gpu
from support.nvcc import compile_for
from support.operators import call, define, draw_inputs, first_guess, hard_draws, starter

from kernwright.core.verdict import Effort
from kernwright.judge import Judge, JudgeOptions
from kernwright.ops.loading import tensor_families, tensor_problem
from kernwright.problems.tensor.sampling import SamplingComparator
from kernwright.problems.tensor.starter_baselines import baselines
from kernwright.serving.swap.kernels import SwapKernel
from kernwright.targets import open_target
from kernwright.trace.dataset import Dataset

EMULATED_PTX = Path(operators.__file__).with_name("emulated_ptx.cuh")
EMULATED_DRAWS = int(os.environ.get("KERNWRIGHT_TEST_ROUNDS", 48))


def sampler(vocabulary):
    return starter("sampling", vocab_size=vocabulary)


def every_input(definition, rows):
    axes = {"batch_size": rows}
    return {"flat": draw_inputs(definition, axes), **hard_draws(definition, axes)}


def fault(definition, inputs, calls):
    comparator = SamplingComparator(definition, compatibility=False)
    faults = (comparator.mismatch(inputs, outputs, {}) for outputs in calls)
    return next(filter(None, faults), None) or comparator.distribution_mismatch(inputs, calls)


def python_function(source, name):
    namespace = {}
    exec(source, namespace)
    return namespace[name]


@pytest.mark.parametrize("kind", ["template", "reference", "baseline"])
def test_on_the_cpu(kind):
    definition, device = sampler(1500), open_target("cpu").device
    if kind == "template":
        kernel = SwapKernel(first_guess(definition, device, "cpp"), definition, device)
        bound = kernel.bind({"batch_size": 28}, {}, "cpu")

        def function(*arguments):
            return tuple(bound(*arguments))
    elif kind == "reference":
        function = python_function(definition.reference, "run")
    else:
        own = next(each for each in tensor_families().starters() if each.kind == "sampling")
        (solution,) = [solution for solution, device in baselines(own) if device is None]
        function = python_function(solution.files["main.py"], "sampling")
    for name, inputs in every_input(definition, 28).items():
        calls = [call(function, definition, inputs) for _ in range(24)]
        assert fault(definition, inputs, calls) is None, name


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    candidate = first_guess(sampler(8), gpu(), "cuda")
    sources = candidate.sources | {"ptx.cuh": EMULATED_PTX.read_text(encoding="utf-8")}
    candidate, folder = (
        candidate.model_copy(update={"sources": sources}),
        tmp_path_factory.mktemp("s"),
    )
    kernel = EmulatedKernel(candidate, folder, value_type=np.float32, outputs=[np.int64])
    return lambda *inputs: kernel.run(inputs, setup=())[0]


@pytest.mark.parametrize("vocabulary", [1, 1001, 131_076], ids=["one", "odd", "long segments"])
def test_cuda_keeps_to_the_support(emulated, vocabulary):
    definition = sampler(vocabulary)
    comparator = SamplingComparator(definition, compatibility=False)
    for name, inputs in every_input(definition, 7 if vocabulary == 1001 else 2).items():
        assert comparator.mismatch(inputs, {"samples": emulated(*inputs.values())}, {}) is None, (
            name
        )


@pytest.mark.parametrize(
    ("tokens", "k", "p"),
    [(1000, 2, 1.0), (1000, 4, 0.3), (1100, 2, 1.0), (700, 0, 0.002), (700, 100, 0.015)],
    ids=["shortlist", "shortlist and p", "past the shortlist", "p", "radix selection and p"],
)
def test_cuda_cuts_a_tie_exactly_and_reaches_every_kept_token(emulated, tokens, k, p):
    rows = EMULATED_DRAWS // 2
    probs = np.full((rows, tokens), 1 / tokens, np.float32)
    drawn = emulated(probs, np.full(rows, k, np.int32), np.full(rows, p, np.float32))
    assert set(drawn) == {0, 1}


@pytest.mark.parametrize("k", [0, 4])
def test_cuda_draws_in_proportion(emulated, k):
    rows = EMULATED_DRAWS
    probs = np.zeros((rows, 1000), np.float32)
    probs[:, [5, 6, 200, 999]] = 0.05, 0.85, 0.05, 0.05
    tokens = emulated(probs, np.full(rows, k, np.int32), np.ones(rows, np.float32))
    shares = np.bincount(tokens, minlength=1000) / rows
    assert np.abs(shares - probs[0]).max() < 2.4 / rows**0.5


def test_cuda_stays_in_the_vocabulary_on_what_is_no_distribution(emulated):
    probs = np.zeros((5, 1030), np.float32)
    probs[1], probs[2], probs[3, 7], probs[4] = np.nan, -1, np.inf, 1e-44
    for k in (0, 3, 9):
        tokens = emulated(probs, np.full(5, k, np.int32), np.full(5, 0.5, np.float32))
        assert set(tokens) <= set(range(1030))


@pytest.mark.parametrize(
    ("inputs", "matches"),
    [
        ({"top_p": "float32 B"}, True),
        ({"top_k": "int64"}, True),
        ({}, True),
        ({"min_p": "float32 B"}, False),
        ({"top_p": "float32 B", "indices": "int32 B"}, False),
        ({"probs": "bfloat16 B V"}, False),
    ],
)
def test_what_matches(inputs, matches):
    definition = define("def run(*_): ...", {"probs": "float32 B V"} | inputs, {"out": "int32 B"})
    templates = tensor_families().templates(definition.changed(op_type="sampling"), gpu())
    assert bool(templates) == matches


@pytest.mark.nvcc
def test_cuda_compiles_for_ampere_hopper_and_blackwell(tmp_path):
    candidate = first_guess(sampler(8), gpu(), "cuda")
    report = compile_for((80, 90, 100), candidate, "f32", tmp_path, "-fatbin")
    assert all(f"for 'sm_{number}'" in report for number in (80, 90, 100))


def test_the_judge_draws_many_times_on_a_hard_input(tmp_path):
    """On flat rows, one token too few moves the distribution by too little to see."""
    definition, target = sampler(300), open_target("cpu")
    make.write(tmp_path, definition, [make.workload("w", {"batch_size": 32})])
    problem = tensor_problem(Dataset(tmp_path), definition.name)
    problem.baselines = lambda device: []
    right = first_guess(definition, target.device, "cpp")
    source = right.sources["sampling.h"].replace("tokens ? k :", "tokens ? k - (k > 1) :")
    wrong = right.model_copy(update={"sources": right.sources | {"sampling.h": source}})
    with Judge(problem, target, JudgeOptions(sanitize=False, profile=False)) as judge:
        message = judge.judge(wrong, Effort.FINAL).message
    assert "distribution is off" in message and "peaked rows and a small k" in message
