"""Calls that are drawn and checked on the device: for whom, and that no fault gets through."""

from dataclasses import replace
from enum import IntEnum, auto

import pytest

from kernwright.core.candidate import Template
from kernwright.core.verdict import Effort, Status
from kernwright.judge import Judge, JudgeOptions, worker_pool
from kernwright.ops import spec_of
from kernwright.ops.loading import matrix_problem
from kernwright.problems.sparse import device_oracle
from kernwright.targets import open_target
from specimens.inputs import matrix

OPTIONS = JudgeOptions(sanitize=False, profile=False, in_use=False)
CONTRACTS = {
    "spgemm": {"op": "spgemm"},
    "spgemm-f32": {"op": "spgemm", "dtype": "f32"},
    "reuse": {"op": "spgemm", "reuse_pattern": True},
    "spmm": {"op": "spmm", "columns": 3},
}


class Fault(IntEnum):
    NONE = 0
    SLIGHTLY_OFF = auto()
    NAN_VALUE = auto()
    STALE = auto()
    SWAPPED_ENTRIES = auto()
    WILD_COLUMN = auto()
    WILD_OFFSET = auto()
    MISSING_ENTRY = auto()
    SPURIOUS_ENTRY = auto()


SABOTAGE = """
#include <cmath>
#include <cstring>
#include <vector>
#include "kw_sparse.h"
#define kw_run honest_run
%(starter)s
#undef kw_run

void copy_bytes(void* to, const void* from, size_t bytes) {
#ifdef __CUDACC__
  cudaDeviceSynchronize();
  cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
#else
  std::memcpy(to, from, bytes);
#endif
}
template <typename T>
std::vector<T> read_output(kw_context* ctx, int slot, int64_t count) {
  std::vector<T> items(count);
  copy_bytes(items.data(), kw_output<T>(ctx, slot, count), count * sizeof(T));
  return items;
}
template <typename T>
void write_output(kw_context* ctx, int slot, const std::vector<T>& items) {
  copy_bytes(kw_output<T>(ctx, slot, items.size()), items.data(), items.size() * sizeof(T));
}

int kw_run(kw_context* ctx) {
  enum { %(faults)s };
  const int fault = kw_knob(ctx, "fault", NONE), rows = kw_a(ctx).rows;
  if (const int failed = honest_run(ctx); failed || fault == NONE) return failed;
#if %(is_sparse)d
  auto offsets = read_output<kw_index>(ctx, KW_C_OFFSETS, rows + 1);
  auto columns = read_output<kw_index>(ctx, KW_C_COLUMNS, offsets[rows]);
  auto values = read_output<kw_value>(ctx, KW_C_VALUES, offsets[rows]);
  int row = rows / 2;  // Gets two entries with a gap between them.
  while (offsets[row + 1] - offsets[row] < 2 ||
         columns[offsets[row]] + 1 == columns[offsets[row] + 1]) row = (row + 1) %% rows;
  const int at = offsets[row];
  if (fault == SWAPPED_ENTRIES) {
    std::swap(columns[at], columns[at + 1]);
    std::swap(values[at], values[at + 1]);
  }
  if (fault == WILD_COLUMN) columns[offsets[row + 1] - 1] = INT32_MAX;
  if (fault == WILD_OFFSET) offsets[row + 1] = INT32_MAX;
  if (fault == MISSING_ENTRY) {
    columns.erase(columns.begin() + at);
    values.erase(values.begin() + at);
    while (row < rows) --offsets[++row];
  }
  if (fault == SPURIOUS_ENTRY) {
    columns.insert(columns.begin() + at + 1, columns[at] + 1);
    values.insert(values.begin() + at + 1, 0);
    while (row < rows) ++offsets[++row];
  }
  write_output(ctx, KW_C_OFFSETS, offsets);
  write_output(ctx, KW_C_COLUMNS, columns);
  const int slot = KW_C_VALUES;
#else
  auto values = read_output<kw_value>(ctx, KW_Y, rows * 3);
  const int slot = KW_Y;
#endif
  static const std::vector<kw_value> first = values;
  if (fault == SLIGHTLY_OFF) values.back() = values.back() * (1 + 1e-10) + 1e-300;
  if (fault == NAN_VALUE) values[values.size() / 2] = NAN;
  if (fault == STALE) values.back() = first.back() + (first.back() == 0);
  write_output(ctx, slot, values);
  return 0;
}
"""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request, monkeypatch):
    monkeypatch.setitem(worker_pool.ON_DEVICE_BYTES, request.param, 0)
    monkeypatch.setattr(device_oracle, "CHUNK_ENTRIES", 997)
    return open_target(request.param)


def problem_with(contract, kernel_for):
    """A problem whose only template is that kernel, and a list of the judge's own checks."""
    problem = matrix_problem(spec_of(input="test", **CONTRACTS[contract]), matrix())
    kernel, checks, check = kernel_for(problem), [], problem.case.check
    problem.baselines = lambda _: []
    problem.templates = lambda _: [Template(candidate=kernel)]
    problem.case.check = lambda *given: checks.append(check(*given)) or checks[-1]
    return problem, kernel, checks


def sabotaged(problem, device):
    starter = problem.starter(device)
    parts = {
        "starter": starter.sources[starter.entry],
        "faults": ", ".join(fault.name for fault in Fault),
        "is_sparse": problem.spec.op == "spgemm",
    }
    return starter.model_copy(update={"sources": {starter.entry: SABOTAGE % parts}})


@pytest.mark.parametrize("contract", ["spgemm", "spmm"])
def test_every_fault_is_found_and_described(target, contract):
    problem, kernel, checks = problem_with(contract, lambda p: sabotaged(p, target.device))
    with Judge(problem, target, OPTIONS) as judge:
        assert judge.judge(kernel, Effort.TUNE).passed
        assert not checks
        for fault in list(Fault)[1 : None if contract == "spgemm" else Fault.STALE + 1]:
            faulty = kernel.model_copy(update={"params": {"fault": int(fault)}})
            verdict = judge.judge(faulty, Effort.TUNE)
            assert verdict.status is Status.INCORRECT, (fault, verdict.message)
            assert verdict.message.startswith(checks.pop())


@pytest.mark.parametrize("contract", CONTRACTS)
def test_the_device_draws_what_the_judge_would(target, contract, monkeypatch):
    problem, kernel, checks = problem_with(contract, lambda p: p.starter(target.device))
    with Judge(problem, target, OPTIONS) as judge:
        assert judge.judge(kernel, Effort.TUNE).passed
        assert not checks
        check = problem.case.device_check
        routine, value_bytes, _, *rest = check.recipe
        refusing = replace(check, recipe=(routine, value_bytes, -1, -1, *rest[1:]))
        monkeypatch.setattr(type(problem.case), "device_check", refusing)
        verdict = judge.judge(kernel, Effort.TUNE)
    assert verdict.passed, verdict.message
    assert len(checks) > len(verdict.cases[0].kernel.samples_us)


def test_other_code_is_never_checked_in_its_own_process(target):
    problem, kernel, checks = problem_with("spgemm", lambda p: p.starter(target.device))
    problem.templates = lambda _: []
    with Judge(problem, target, OPTIONS) as judge:
        verdict = judge.judge(kernel, Effort.TUNE)
    assert verdict.passed, verdict.message
    assert len(checks) > len(verdict.cases[0].kernel.samples_us)


def test_a_winner_meets_the_judges_own_check_only_for_correctness(target, monkeypatch):
    monkeypatch.setattr(worker_pool, "LARGE_CASE_BYTES", 0)
    problem = matrix_problem(spec_of(input="test", op="spgemm"), matrix())
    checks, check = [], problem.case.check
    problem.case.check = lambda *given: checks.append(check(*given)) or checks[-1]
    kernel = problem.starter(target.device)
    problem.templates = lambda _: [Template(candidate=kernel)]
    with Judge(problem, target, OPTIONS.model_copy(update={"in_use": True})) as judge:
        verdict = judge.judge(kernel, Effort.FINAL)
    assert verdict.passed and verdict.in_use, verdict.message
    assert len(checks) == 2 + len(problem.case.hard_inputs)  # The stored and secret values.
