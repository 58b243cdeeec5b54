"""A kernel as a Trace solution, called as another tool would call it."""

import pytest
from support import trace_datasets as make
from support.quick_builds import HOST_COMPILER

from kernwright.core.candidate import Candidate
from kernwright.problems.tensor.results import winning_solution
from kernwright.targets import open_target
from kernwright.trace.dataset import Dataset
from kernwright.trace.solutions import candidate_of, solution_of

torch = pytest.importorskip("torch")
pytest.importorskip("tvm_ffi")

from support.operators import as_others_call

FILL = """#include "kernwright.h"

int kw_run(kw_context* ctx) {
  float* y = kw_output<float>(ctx, 0, ctx->inputs[0].count);
  for (int64_t i = 0; i < ctx->inputs[0].count; ++i) y[i] = kw_knob(ctx, "fill", 0);
  return 0;
}
"""


@pytest.fixture(autouse=True)
def unoptimised(monkeypatch):
    monkeypatch.setenv("CXX", HOST_COMPILER["CXX"])


def test_two_solutions_in_one_process_keep_their_own_knobs(tmp_path):
    from kernwright.serving.swap.kernels import SwapKernel

    definition = Dataset(make.write_scale(tmp_path, sizes=(2,))).definition("scale")
    labels = dict.fromkeys(("name", "author", "hardware", "description"), "fill")
    for fill in (1, 2):
        kernel = Candidate(
            name="fill",
            language="cpp",
            sources={"k.cpp": FILL},
            entry="k.cpp",
            params={"fill": fill},
        )
        solution = solution_of(definition, kernel, **labels).model_copy(update={"kernwright": None})
        built = SwapKernel(candidate_of(solution), definition, open_target("cpu").device)
        call = built.bind({"M": 2}, {}, "cpu")
        (y,) = call(torch.ones(2, make.WIDTH), torch.ones(make.WIDTH), 1.0)
        assert (y == fill).all()


REMEMBERS_ROWS = """#include "kernwright.h"

static int64_t rows;

int kw_setup(kw_context* ctx) {
  rows = ctx->inputs[0].shape[0];
  return 0;
}

int kw_run(kw_context* ctx) {
  float* y = kw_output<float>(ctx, 0, ctx->inputs[0].count);
  for (int64_t i = 0; i < ctx->inputs[0].count; ++i) y[i] = 100 * ctx->processors + rows;
  return 0;
}
"""
IN_PYTHON = "def run(x, weight, factor, y, fill=300):\n    y.fill_(fill + len(x))\n"
PYTHON = {"language": "python", "entry": "k.py::run", "binding": "python"}
KERNELS = {
    "native": {"language": "cpp", "sources": {"k.cpp": REMEMBERS_ROWS}, "entry": "k.cpp"},
    "plain": {**PYTHON, "sources": {"k.py": IN_PYTHON}, "destination_passing": True},
}
KERNELS["table"] = KERNELS["plain"] | {"params": {"fill": 300}}
IN_TVM_FFI = """#include <omp.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>
using T = tvm::ffi::TensorView;
void fill(T x, T, double, T y) {
  const float value = 100 * omp_get_max_threads() + x.size(0);
  std::fill_n(static_cast<float*>(y.data_ptr()), y.numel(), value);
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, fill);
"""
IN_TORCH = """#include <pybind11/pybind11.h>  // PyTorch's own headers take a minute.
using T = pybind11::object;
void fill(T x, T, double, T y) { y.attr("fill_")(300 + pybind11::len(x)); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, own) { own.def("run", &fill); }
"""
OWN_BINDING = {"language": "cpp", "entry": "k.cpp::run", "destination_passing": True}
KERNELS["tvm-ffi"] = {**OWN_BINDING, "binding": "tvm-ffi", "sources": {"k.cpp": IN_TVM_FFI}}
KERNELS["torch"] = {**OWN_BINDING, "binding": "torch", "sources": {"k.cpp": IN_TORCH}}


def written(kind):
    """As in a dataset or an export, after a search on three threads."""
    device = open_target("cpu").device.model_copy(update={"processors": 3})
    return winning_solution(make.scale_definition(), Candidate(name=kind, **KERNELS[kind]), device)


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("kind", sorted(KERNELS.keys() - {"table"}))
def test_the_judge_and_a_swap_get_the_kernel_without_its_checks(kind):
    read = candidate_of(written(kind))
    assert read.entry == KERNELS[kind]["entry"]
    assert read.sources[read.entry_file].endswith(KERNELS[kind]["sources"][read.entry_file])
    assert list(read.sources) == [read.entry_file]


def test_code_that_was_added_after_the_checks_is_judged():
    solution = written("plain")
    text = solution.files["k.py"] + "run = print\n"
    edited = solution.changed(sources=[{"path": "k.py", "content": text}])
    assert candidate_of(edited).sources == {"k.py": text}


@pytest.mark.parametrize("kind", KERNELS)
def test_an_exported_kernel_runs_only_as_it_was_judged(kind, three_threads):
    from kernwright.serving.swap.kernels import SwapKernel

    definition, width = make.scale_definition(), make.WIDTH
    built = SwapKernel(as_others_call(written(kind)), definition, open_target("cpu").device)
    x, weight = torch.ones(2, width), torch.ones(width)
    for rows in 2, 4, 2:
        (y,) = built.bind({"M": rows}, {}, "cpu")(torch.ones(rows, width), weight, 1.0)
        assert (y == 300 + rows).all()

    call = built.bind({"M": 2}, {}, "cpu")
    faults = [
        ("type", x.bfloat16(), weight),
        ("type", x, weight.int()),
        ("shape", x, weight[:4]),
        ("shape", x[None], weight),
        ("contiguous", torch.ones(width, 2).T, weight),
        ("aligned", x, torch.ones(width + 1)[1:]),
    ]
    if kind != "table":  # The others are given a destination, which is for two rows.
        faults.append(("shape", torch.ones(4, width), weight))
    if kind not in ("native", "tvm-ffi"):
        faults.append(("device", x, weight.to("meta")))
        faults.append(("gradient", x, torch.nn.Parameter(weight)))
    for cause, *tensors in faults:
        with pytest.raises(ValueError, match=cause):
            call(*tensors, 1.0)
    torch.set_num_threads(2)
    if kind == "torch":
        with pytest.raises(RuntimeError, match="judged with 3 threads"):
            call(x, weight, 1.0)
    else:
        assert (call(x, weight, 1.0)[0] == 302).all()
