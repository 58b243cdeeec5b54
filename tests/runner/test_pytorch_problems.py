"""A file in KernelBench's form, or a function with example inputs, as the problem."""

import runpy
import shutil

import numpy as np
import pytest
from support.commands import QUICK, command
from support.devices import gpu
from support.trace_datasets import CPU

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

import kernwright
from kernwright.core.problem import arrays_in
from kernwright.judge import Judge
from kernwright.problems.tensor.pytorch.tracing import problem_file
from kernwright.runner import pytorch_inputs
from kernwright.runner.inputs import open_problem
from kernwright.runner.settings import Settings
from kernwright.runtime.host.kw_module import ModuleKernel

HEAD = "import torch\nfrom torch import nn\ndef get_init_inputs():\n    return []\n"
NORM = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(32)

    def forward(self, x):
        return self.norm(x)

def get_inputs():
    return [torch.rand(2, 3, 32, device="cuda")]
"""


def problem_of(function, example_inputs):
    return open_problem(function, {"example_inputs": example_inputs}, Settings(device="cpu"))[0]


def reference_as_kernel(problem, module=None):
    namespace = {}
    exec(problem.definition.reference, namespace)

    def kernel(*inputs):
        result = namespace["run"](*inputs)
        return result if isinstance(result, tuple) else [result]

    return ModuleKernel(kernel, problem.definition.to_data(), torch.device("cpu"), module)


@pytest.fixture
def open_file(tmp_path, monkeypatch):
    """Runs the tests' own files in this process, which spares an import of PyTorch each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(problem_file.resource, "setrlimit", lambda *_: None)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setattr(
        pytorch_inputs, "run_confined_python", lambda _, request, *__: problem_file.main(request)
    )

    def opened(inputs, forward="return x + 1"):
        model = f"class Model(nn.Module):\n    def forward(self, x, *more):\n        {forward}\n"
        (tmp_path / "given.py").write_text(f"{HEAD}{model}def get_inputs():\n    {inputs}\n")
        return open_problem("given.py", {}, Settings(device="cpu"))[0]

    return opened


@pytest.mark.filterwarnings("ignore:The search recommends")
def test_a_file_is_searched_confined_and_its_winner_loads_and_exports(tmp_path):
    pytest.importorskip("tvm_ffi")
    spy = f"\ntry:\n    open({str(tmp_path / 'ran')!r}, 'w')\nexcept OSError:\n    pass\n"
    file = tmp_path / "my norm.py"
    file.write_bytes((HEAD + NORM + spy).replace("\n", "\r\n").encode("utf-8-sig"))
    first = command("optimize", file, "--out", tmp_path / "a", "--time-budget", 0, *QUICK, "--json")
    assert first.json["kernel"] == "cpp_norm", first.err
    assert "values of both signs" in first.json["best"]["stages"]["correctness"]["detail"]
    assert not (tmp_path / "ran").exists()

    file.unlink()
    run = shutil.move(tmp_path / "a", tmp_path / "moved")
    assert command("optimize", "--out", run, "--json").json["best"] == first.json["best"]
    assert command("export", run, "--out", tmp_path / "out").code == 0
    module = nn.ModuleDict({"norm": nn.RMSNorm(32)})
    x = torch.randn(2, 32, 3).transpose(1, 2)
    for load in (
        lambda m: kernwright.load(run, m),
        runpy.run_path(tmp_path / "out/module.py")["load"],
    ):
        fast = load(module)
        nn.init.normal_(module.norm.weight)
        torch.testing.assert_close(fast(x), module.norm(x))
        with pytest.raises(RuntimeError, match="no gradients"):
            fast(x=x).sum().backward()
        with pytest.raises((kernwright.InputError, ValueError), match=r"shape \[2, 3, 32\]"):
            fast(x[:1])
    with pytest.raises(kernwright.InputError, match="weights from a module"):
        kernwright.load(run)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.unused = nn.Embedding(10, 4), nn.Linear(2, 2)
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        self.shift = torch.arange(4.0)

    def forward(self, x, labels, scale=1.0, *, mode="plain"):
        y = self.layers(x.relu_() + self.table(labels)) * scale - self.shift
        y[..., 0] = 1
        low = torch.min(y[:, 1::2], torch.tensor(0.5)).T
        losses = F.cross_entropy(y, labels), F.smooth_l1_loss(y, x)
        return {"losses": losses, "best": y.argmax(-1), "low": low, "none": None}


@pytest.mark.parametrize("training", [True, False])
def test_the_reference_computes_what_the_module_does(training):
    torch.manual_seed(0)
    module = Mixed().train(training)
    x, labels = torch.randn(6, 4), torch.randint(4, (6,))
    problem = problem_of(module, {"labels": labels, "x": x.clone(), "scale": 2.5, "mode": "a"})
    names = list(problem.definition.inputs)
    assert names[:4] == ["x", "labels", "scale", "table_weight"]
    assert ("layers_1_running_var" in names, "unused_bias" in names) == (not training, False)
    assert (problem.definition.in_place, len(problem.call.notes)) == (["x"], 2 * training)

    traced = reference_as_kernel(problem, module)
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    module.layers[2].eval()
    with torch.no_grad():
        own = x.T.contiguous().T
        found = traced(own, labels, 2.5, mode="a")
        torch.testing.assert_close(found, module(x, labels, 2.5))
        assert own.equal(x)
    with pytest.raises(ValueError, match=r"scale=2\.5 only"):
        traced(x, labels, 3.0, mode="a")
    module.train(not training)
    with pytest.raises(ValueError, match="after `"):
        traced(x, labels, 2.5, mode="a")


def test_no_kernel_may_rely_on_constant_weights_or_on_one_sign():
    (case,) = problem_of(nn.LayerNorm(16), torch.rand(8, 16)).cases(acceptance=True)
    first, second = case.inputs.draw(1), case.inputs.draw(2)
    for name in ("input", "weight", "bias"):
        assert not np.array_equal(first[name], second[name])
    for hard in case.hard_inputs[:2]:
        hard.change(arrays_in(first), np.random.default_rng(0))
    assert all(each.min() < 0 < each.max() for each in first.values())
    assert first["input"].max() > 6


def test_a_files_inputs_are_drawn_as_it_draws_them(open_file):
    drawn = [
        "torch.rand(4000) * 4 - 1",
        "torch.randint(3, 7, (4000,)).int()",
        "torch.randint(0, 2, (4000,)).float() * 2 - 1",
        "(torch.randn(4000) / 10).half()",
        "torch.randperm(50)",
        "(mask := torch.randint(0, 2, (5, 9)))",
        "mask.sum(1)",
    ]
    problem = open_file(f"return [{', '.join(drawn)}]")
    (case,) = problem.cases(acceptance=True)
    x, integers, signs, small, order, mask, lengths = case.inputs.draw(5).values()
    assert list(case.workload.stored_inputs) == ["input_4", "input_5", "input_6"]
    assert (x.min(), x.max()) == pytest.approx((-1, 3), abs=0.02)
    assert (set(integers), set(signs)) == ({3, 4, 5, 6}, {-1, 1})
    assert (small.dtype, small.astype(float).std()) == ("float16", pytest.approx(0.1, rel=0.1))
    assert sorted(order) == list(range(50))
    assert np.array_equal(mask.sum(1), lengths)
    assert open_file(f"return [{', '.join(drawn)}]").fingerprint == problem.fingerprint


def test_a_problem_too_large_is_refused_by_name_with_nothing_allocated(open_file):
    with pytest.raises(kernwright.MachineError, match=r"given\.py is too large"):
        open_file("return [torch.rand(1 << 22, 1 << 22).triu()]")


@pytest.mark.parametrize(
    ("inputs", "forward", "cause"),
    [
        ("return [torch.rand(4)]", "return x if x.sum() > 0 else -x", "depend on a tensor's"),
        ("return [torch.rand(4)]", "return x[x > 0]", "depend on a tensor's"),
        ("return [torch.rand(4)]", "return x + torch.rand(4)", "random numbers"),
        ("return [torch.rand(4)]", "return x + y", r"NameError.*line 7"),
        ("return [torch.rand(4)]", "return 3", "Return tensors"),
        ("return [torch.rand(4).double()]", "return -x", "type float64"),
        ("return []", "return x", "do not fit"),
        ("import helpers", "return x", "sandbox"),
        ("return [", "return x", "SyntaxError"),
    ],
)
def test_what_cannot_be_judged_is_refused_with_its_cause(open_file, inputs, forward, cause):
    with pytest.raises(kernwright.InputError, match=rf"given\.py cannot be a problem.*{cause}"):
        open_file(inputs, forward)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls = self.calls + 1
        return x * self.calls


def test_wrong_uses_from_python_are_named():
    weight, x = torch.randn(16, 16), torch.randn(2, 16)
    for source, options, cause in [
        (torch.relu, {}, "needs `example_inputs`"),
        (torch.relu, {"example_inputs": x, "op": "spmv"}, "--op does not apply"),
        (lambda x: x @ weight, {"example_inputs": x}, "from outside"),
        (nn.Linear(16, 1).forward, {"example_inputs": x}, "from outside"),
        (Counting(), {"example_inputs": x}, "replaces its calls"),
        (nn.Linear(3, 3), {"example_inputs": x}, "Linear fails on its example inputs"),
    ]:
        with pytest.raises(kernwright.InputError, match=cause):
            kernwright.optimize(source, device="cpu", **options)


def test_a_baseline_uses_tf32_where_the_users_pytorch_does(request):
    def names(problem, device):
        return [each.name for each in problem.baselines(device) if "TF32" in each.name]

    convolution = problem_of(nn.Conv1d(4, 4, 3), (torch.randn(1, 4, 9),))
    assert names(convolution, gpu())[0] == "reference with TF32"
    assert not names(convolution, CPU)
    assert not names(problem_of(nn.Linear(4, 4), (torch.randn(2, 4),)), gpu())
    products = torch.backends.cuda.matmul
    before, products.fp32_precision = products.fp32_precision, "tf32"
    request.addfinalizer(lambda: setattr(products, "fp32_precision", before))
    assert names(problem_of(nn.Linear(4, 4), (torch.randn(2, 4),)), gpu())

    (case,) = convolution.cases(acceptance=True)
    exact = {"output": np.ones((1, 4, 7), np.float32)}
    rounded = {"output": exact["output"] + 2**-10}
    assert case.for_baseline("reference with TF32").check({}, rounded, exact) is None
    assert case.for_baseline("reference").check({}, rounded, exact)
    assert case.check({}, rounded, exact)


@pytest.mark.gpu
def test_a_float32_convolution_is_compared_with_tf32(monkeypatch):
    monkeypatch.setenv("KERNWRIGHT_COMPILED_BASELINE", "0")
    settings = Settings(device="cuda")
    inputs = {"example_inputs": (torch.randn(8, 128, 32, 32),)}
    problem = open_problem(nn.Conv2d(128, 128, 1), inputs, settings)[0]
    with Judge(problem, settings.open_target()) as judge:
        baseline = judge.baseline()
    assert "reference with TF32" in baseline.alternatives_us, baseline.failures
