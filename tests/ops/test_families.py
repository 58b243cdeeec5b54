"""What every row of the family table must provide, and that a row is all that a new one needs."""

import functools
import sys

import numpy as np
import pytest
import scipy.sparse
from support.devices import gpu

from kernwright import ops
from kernwright.core.verdict import Effort
from kernwright.judge import Judge, JudgeOptions
from kernwright.ops import FAMILIES, OPERATIONS, Family, loading, spec_of
from kernwright.ops.loading import load_problem, matrix_problem, tensor_families, tensor_problem
from kernwright.ops.starter import write_starter
from kernwright.targets import open_target
from kernwright.trace.dataset import Dataset

GPU_ONLY = ("gdn", "attention", "paged_attention")
VARIANTS = {"reuse_pattern": {"reuse_pattern": True, "dtype": "f32"}, "columns": {"columns": 5}}
CONTRACTS = {
    f"{op.name} {option}".strip(): {"op": op.name, **VARIANTS.get(option, {})}
    for op in OPERATIONS.values()
    for option in ("", *op.options)
    if option in VARIANTS or (not option and "columns" not in op.options)
}
each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    write_starter(folder)
    return Dataset.open(folder)


@functools.cache
def device(kind):
    return gpu() if kind == "cuda" else open_target("cpu").device


def problems(family, dataset):
    names = [op.name for op in family.operations]
    if not names:
        starters = family.module.FAMILY.starters()
        return [tensor_problem(dataset, starter.definition.name) for starter in starters]
    specs = [spec_of(input="test", **fields) for fields in CONTRACTS.values()]
    return [square_problem(spec, np.eye(4)) for spec in specs if spec.op in names]


def square_problem(spec, a):
    return matrix_problem(spec, a, a if spec.op == "triple_product" else None)


def assert_passes(problem, target, candidate, effort):
    problem.baselines = lambda device: []
    with Judge(problem, target, JudgeOptions(sanitize=False, profile=False)) as judge:
        verdict = judge.judge(candidate, effort)
    assert verdict.passed, verdict.message


def test_the_table_and_the_folders_agree():
    folders = [path.parent for path in FAMILIES[0].folder.parent.glob("*/op.py")]
    assert sorted(folders) == sorted(family.folder for family in FAMILIES)


@each_family
@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_a_family_has_a_task_a_starter_baselines_and_templates(family, kind, dataset):
    found = problems(family, dataset)
    assert found
    for problem in found:
        assert device(kind).name in problem.task(device(kind))
        starter = problem.starter(device(kind))
        assert starter.entry.split("::")[0] in starter.sources
        assert problem.baselines(device(kind))
        templates = problem.templates(device(kind))
        assert bool(templates) == (kind == "cuda" or family.name not in GPU_ONLY)
        assert len({template.candidate.name for template in templates}) == len(templates)
        for template in templates:
            assert template.guesses
            for guess in template.guesses:
                assert all(guess[knob.name] in knob.choices for knob in template.knobs)


@pytest.mark.parametrize("family", [f for f in FAMILIES if not f.operations], ids=lambda f: f.name)
def test_a_tensor_family_is_the_likeliest_reading_of_its_starters(family):
    for starter in family.module.FAMILY.starters():
        assert tensor_families().readings(starter.definition)[0][0] is family.module.FAMILY


def awkward_problem(fields):
    """Empty rows, a dense row, stored zeros, and a product wider than one bitmap window."""
    a = scipy.sparse.random_array((300, 200), density=0.01, rng=0).tolil()
    a[7, :] = 1.5
    a = a.tocsr()
    a.data[::9] = 0
    wide = scipy.sparse.random_array((200, 150_000), density=1e-4, rng=1)
    operands = {"rhs": wide, "lhs": a.T, "mask": (a @ wide)[::-1]}
    taken = {name: m for name, m in operands.items() if name in OPERATIONS[fields["op"]].options}
    return matrix_problem(spec_of(input="awkward", **fields), a, **taken)


@pytest.mark.parametrize("kind", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("contract", CONTRACTS)
def test_a_sparse_starter_passes(contract, kind):
    target = open_target(kind)
    empty = square_problem(spec_of(input="empty", **CONTRACTS[contract]), np.zeros((3, 3)))
    for problem in (awkward_problem(CONTRACTS[contract]), empty):
        assert_passes(problem, target, problem.starter(target.device), Effort.TRIAL)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [each.definition.name for each in tensor_families().starters()])
def test_a_tensor_first_guess_passes_acceptance(dataset, name):
    pytest.importorskip("triton")
    problem, target = tensor_problem(dataset, name), open_target("cuda")
    template = problem.templates(target.device)[0]
    assert_passes(problem, target, template.instantiate(template.guesses[0]), Effort.FINAL)


TOY = {
    "op.py": """
from pathlib import Path

from kernwright.problems.tensor import entries
from kernwright.problems.tensor.family import TensorFamily
from kernwright.problems.tensor.signature import Match
from kernwright.problems.tensor.starters import F32, Starters

FOLDER = Path(__file__).parent


def matches(signature):
    if signature.calls("neg"):
        yield Match(signature, "negate", {"x": signature.floats[0]})


def templates(match, device):
    yield entries.Kernels(FOLDER).cpu(match, entries.slots(match, "x"))


def starters():
    x = {"x": ("num_tokens", F32, "Values.")}
    y = {"y": ("num_tokens", F32, "Their negatives.")}
    yield Starters(FOLDER).define("negate", "negate", "-x.", {}, x, y, [{"num_tokens": 8}])


FAMILY = TensorFamily(matches, templates, starters, lambda match: {"x": lambda draw: 3.0})
""",
    "references/negate.py": "def run(x):\n    return x.neg()\n",
    "baselines/with_torch.py": 'def negate(x):\n    """A minus sign."""\n    return -x\n',
    "cpu/negate.h": '#include "elements.h"\n',
}


def test_a_new_family_is_one_folder_and_one_row(tmp_path, monkeypatch, request):
    for name, text in TOY.items():
        (tmp_path / "toy" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "toy" / name).write_text(text)
    monkeypatch.setattr(ops, "__path__", [*ops.__path__, str(tmp_path)])
    monkeypatch.setattr(loading, "FAMILIES", (*FAMILIES[:3], Family("toy")))
    for module in ("kernwright.ops.toy", "kernwright.ops.toy.op"):
        request.addfinalizer(functools.partial(sys.modules.pop, module, None))

    write_starter(tmp_path / "dataset")
    problem = load_problem(spec_of(input=str(tmp_path / "dataset"), definition="negate"))

    names = [baseline.name for baseline in problem.baselines(device("cpu"))]
    assert names == ["torch_negate", "reference"]
    (template,) = problem.templates(device("cpu"))
    assert template.candidate.sources.keys() >= {"main.cpp", "negate.h", "elements.h"}
    assert "ops::negate<Form>" in template.candidate.sources["main.cpp"]
    (case,) = problem.cases(acceptance=True)
    assert case.call_inputs(0, np.empty)["x"].tolist() == [3.0] * 8
