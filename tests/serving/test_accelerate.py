"""`kernwright accelerate`, and the choice that it leaves in a dataset."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from support.commands import PROGRAM, command
from support.hooked_programs import DATA, FORMULA, NORM, accept, norm_kernel

import kernwright
from kernwright.runner.definitions import DatasetSummary, DefinitionOutcome
from kernwright.runner.progress import Progress
from kernwright.serving.accelerate import searching
from kernwright.serving.accelerate.choosing import AbSettings, try_in_program
from kernwright.serving.hooks import SWAP_VARIABLE
from kernwright.serving.hooks.programs import run_program
from kernwright.serving.swap.comparison import ProgramFailure, ProgramRun
from kernwright.serving.swap.counts import Counts
from kernwright.serving.swap.selection import SELECTION_FILE, Selection
from kernwright.trace.dataset import Dataset
from kernwright.trace.writer import DatasetWriter

# It makes up its step's time, so that no clock decides the A/B.
TINY_MODEL = """
import os
import torch

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = torch.nn.Parameter(torch.rand(32) + 0.5), 1e-6

    def forward(self, x):
        variance = x.square().mean(-1, keepdim=True)
        for _ in range(24):  # So that a kernel wins its race however busy the machine is.
            variance = variance * -1.0
        return x * torch.rsqrt(variance + self.eps) * self.weight

torch.manual_seed(0)
torch.set_grad_enabled(False)
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Embedding(32, 32), Scale(), torch.nn.Softmax(-1), Scale())
for step in range(7):
    logits = model(torch.arange(3) + step)
    print(logits.argmax(-1).tolist(), f"{logits.sum():.7f}")
    print(f"step: {1 if 'KERNWRIGHT_SWAP' in os.environ else 3} ticks")
"""


def accelerate(*arguments):
    words = [*PROGRAM, "accelerate", "--out", "found", *arguments]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.mark.timeout(900)
def test_a_tiny_model_gets_faster_with_the_same_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny model.py").write_text(TINY_MODEL)
    flags = ["--timer", r"step: (\d+)", "--runs", "1", "--no-warm-up", "--time-budget", "0"]
    arguments = [*flags, "--no-sanitize", "--", sys.executable, "tiny model.py"]
    done = accelerate("--json", *arguments)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["swapped"], result["output_matches"]) == (
        ["rmsnorm_hidden32_f32_weight"],
        True,
    )
    assert result["counts"]["hits"] == {"rmsnorm_hidden32_f32_weight": 14}
    assert result["speedup"] == 3 and result["speedup_interval"][0] > 1
    assert result["ab"]["differences"]["stdout"]["lines_compared"] == 7

    again = accelerate(*arguments)
    assert "3.00× as fast" in again.stdout, again.stderr
    assert shlex.split(again.stdout.partition("Turn it on:")[2]) == shlex.split(result["turn_on"])
    assert len(Dataset("found").captures) == 1 and "first guess" not in again.stderr


@pytest.mark.parametrize(
    ("program", "code", "message"),
    [("exit(7)", 1, "exit code 7, so it is left as it was"), ("pass", 0, "no PyTorch operator")],
)
def test_a_program_that_fails_or_has_nothing_to_gain_is_told_so(tmp_path, program, code, message):
    ended = command("accelerate", "--out", tmp_path / "found", "--", sys.executable, "-c", program)
    assert ended.code == code and message in ended.out + ended.err


def test_a_timer_that_matches_nothing_is_refused_before_any_search(tmp_path):
    ended = command("accelerate", "--out", tmp_path, "--timer", "ms", "--", "echo", "3 s")
    assert ended.code == 2 and "matches no line" in ended.err


class ScriptedProgram:
    """The original takes a second and prints `Paris`."""

    timer = None

    def __init__(self, seconds=0.5, output=b"Paris", code=0, counts=None):
        counts = Counts(**{"hits": {NORM: 1}, **(counts or {})})
        self.swapped, self.code = ProgramRun([seconds], {"stdout": output}, counts), code

    def run(self, variables):
        if variables and self.code:
            raise ProgramFailure(self.code, is_swapped=True)
        return self.swapped if variables else ProgramRun([1.0], {"stdout": b"Paris"}, Counts())


@pytest.mark.parametrize(
    ("swapped", "settings", "reason"),
    [
        ({}, {}, ""),
        ({"seconds": 1.5}, {}, "slower"),
        ({"seconds": 1.0}, {}, "not measurably faster"),
        ({}, {"runs": 2}, "raise --runs"),
        ({"output": b"Lyon"}, {}, "output differs"),
        ({"output": b"Lyon"}, {"accept_rounding": True}, ""),
        ({"code": 139}, {"accept_rounding": True}, "exit code 139 with the swap"),
        ({"counts": {"hits": {}}}, {}, "No kernel took over"),
        ({"counts": {"withdrawn": {NORM: 1}}}, {"accept_rounding": True}, "disagreed"),
    ],
)
def test_only_a_faster_program_with_the_same_output_is_swapped(norm, swapped, settings, reason):
    accept(DATA, NORM, norm_kernel(f"return {FORMULA}"))
    trial = try_in_program(ScriptedProgram(**swapped), DATA, AbSettings(**settings), print)
    assert trial.selection.definitions == (() if reason else (NORM,))
    assert reason in trial.selection.reason
    assert trial.output_matches == swapped.keys().isdisjoint({"output", "code"})


def test_a_program_whose_whole_output_varies_is_not_said_to_match(norm):
    accept(DATA, NORM, norm_kernel(f"return {FORMULA}"))
    program, words = ScriptedProgram(), iter(b"Paris Lyon Nice Metz".split())
    program.run = lambda variables: (
        program.swapped if variables else ProgramRun([1.0], {"stdout": next(words)}, Counts())
    )
    trial = try_in_program(program, DATA, AbSettings(), print)
    assert not trial.output_matches and "cannot be compared" in trial.selection.reason


@pytest.mark.parametrize("choice", [Selection((), "It is slower.").to_json(), '{"defini'])
def test_a_program_that_was_left_as_it_was_stays_so_unless_forced(norm, choice):
    accept(DATA, NORM, norm_kernel(f"return {FORMULA}"))
    DatasetWriter(DATA).write_file(SELECTION_FILE, choice)
    x = torch.randn(2, 32)
    with pytest.warns(UserWarning, match="left this program"), kernwright.swap(DATA) as swap:
        norm.forward(x)
    with kernwright.swap(DATA, force=True) as forced:
        norm.forward(x)
    assert (swap.hits, swap.fallbacks, forced.hits) == (0, 0, 1)
    unhooked = "import sys; exit('pydantic' in sys.modules or 'Patches' in repr(sys.meta_path))"
    assert run_program([sys.executable, "-c", unhooked], {SWAP_VARIABLE: str(DATA)}) == 0


def test_searches_side_by_side_share_one_budget_and_keep_their_order(monkeypatch):
    budgets = {}

    def optimize_definitions(root, names, weights, progress, time_budget):
        budgets[tuple(names)] = time_budget
        outcomes = [DefinitionOutcome(name=name) for name in names]
        return DatasetSummary(dataset="", device="cuda", definitions=outcomes, cost_usd=0, tokens=0)

    monkeypatch.setattr(searching, "optimize_definitions", optimize_definitions)
    weights = {"a": 4, "b": 3, "c": 1}
    found = searching._side_by_side(DATA, weights, 2, {"time_budget": 80}, Progress())
    assert budgets == {("a", "c"): 50, ("b",): 30}
    assert [each.name for each in found.definitions] == ["a", "b", "c"]
