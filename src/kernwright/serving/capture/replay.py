"""Checking a definition's reference and baselines against what the captured program computed."""

import functools
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime
from typing import Literal

from pydantic import Field

from kernwright.core.candidate import Candidate
from kernwright.core.errors import InputError
from kernwright.core.problem import Arrays
from kernwright.core.record import Record
from kernwright.core.verdict import KernelFailure, Status
from kernwright.judge import JudgeOptions
from kernwright.judge.input_source import InputSource
from kernwright.judge.loaded_kernel import Role
from kernwright.judge.worker_pool import WorkerPool
from kernwright.ops.loading import tensor_problem
from kernwright.problems.tensor.case import WorkloadCase
from kernwright.problems.tensor.problem import TensorProblem
from kernwright.targets import Target
from kernwright.trace import layout
from kernwright.trace.dataset import Dataset
from kernwright.trace.snapshots import SnapshotError, read_tensor
from kernwright.trace.solutions import candidate_of, reference_of
from kernwright.trace.writer import DatasetWriter


class ReplayCheck(Record):
    workload: str
    solution: str
    """`reference`, or a baseline's name."""
    code_id: str
    status: Status
    message: str = ""
    errors: dict[str, float] = Field(default_factory=dict)


class Replay(Record):
    format: Literal[1] = 1
    definition: str
    timestamp: str
    hardware: str
    libraries: dict[str, str]
    tolerance: list[str]
    checks: list[ReplayCheck]

    @property
    def passed(self) -> bool:
        return all(check.status is Status.PASSED for check in self.checks)


def replay(
    dataset: Dataset,
    names: Sequence[str],
    target: Target,
    options: JudgeOptions,
    say: Callable[[str], None],
) -> list[Replay]:
    """Replay the captured calls.

    With no `names`, every definition that has captured outputs. Each record is kept.
    """
    asked = [dataset.definition(name).name for name in names] or list(dataset.definitions)
    chosen = [
        name
        for name in asked
        if any(w.kernwright and w.kernwright.outputs for w in dataset.workloads(name))
    ]
    if not chosen or len(chosen) < len(set(names)):
        lacking = next((name for name in names if name not in chosen), "The dataset")
        raise InputError(f"{lacking} has no captured outputs. `kernwright capture` records them.")
    replays = []
    for name in chosen:
        say(f"Replaying {name}")
        replays.append(_replay(tensor_problem(dataset, name), target, options))
        if not dataset.boundary.hub_folders:
            file = f"{layout.REPLAYS}/{layout.file_name(name)}.json"
            DatasetWriter(dataset.root).write_file(file, replays[-1].model_dump_json(indent=2))
    return replays


def _replay(problem: TensorProblem, target: Target, options: JudgeOptions) -> Replay:
    problem.refuse_too_large(target.device)
    kernels: list[tuple[Candidate, Role]] = [(reference_of(problem.definition), "reference")]
    kernels += [(candidate_of(s), "baseline") for s in problem.baseline_solutions(target.device)]
    checks = []
    with closing(WorkerPool(problem, target, options)) as pool, pool.holding_device():
        for case in problem.cases(acceptance=True):
            if captured := captured_outputs(problem.dataset, case):
                checks += [_check(pool, case, captured, *kernel) for kernel in kernels]
    return Replay(
        definition=problem.name,
        timestamp=datetime.now().astimezone().isoformat(timespec="seconds"),
        hardware=target.device.name,
        libraries=target.versions(),
        tolerance=problem.comparator.describe(),
        checks=checks,
    )


def captured_outputs(dataset: Dataset, case: WorkloadCase) -> Arrays:
    definition, workload, arrays = case.definition, case.workload, {}
    stored = workload.kernwright.outputs if workload.kernwright else {}
    for name in [*definition.outputs, *definition.in_place] if stored else []:
        if name not in stored:
            raise InputError(f"Workload {workload.uuid} lacks the captured output {name}.")
        spec, item = definition.outputs.get(name) or definition.inputs[name], stored[name]
        path, shape = dataset.boundary.resolve(item.path), definition.shape(name, workload.axes)
        try:
            arrays[name] = read_tensor(path, item.tensor_key, spec.dtype, shape)
        except SnapshotError as error:
            raise InputError(f"The captured output {item.path} {error}.") from None
    return arrays


def _check(
    pool: WorkerPool, case: WorkloadCase, captured: Arrays, candidate: Candidate, role: Role
) -> ReplayCheck:
    checked = functools.partial(
        ReplayCheck, workload=case.workload.uuid, solution=candidate.name, code_id=candidate.code_id
    )
    source = InputSource(pool)
    source.begin(case, None)
    inputs = source.inputs(None)
    try:
        kernel = pool.load_kept(candidate.id, pool.build(candidate), role)
        kernel.set_up(case, source.fixed)
        outputs = kernel.call(inputs).outputs
    except KernelFailure as failure:
        pool.stop_worker(candidate.id)
        return checked(status=failure.status, message=failure.message)
    if fault := case.check(inputs, outputs, captured):
        return checked(status=Status.INCORRECT, message=fault)
    return checked(status=Status.PASSED, errors=case.errors(inputs, outputs, captured))
