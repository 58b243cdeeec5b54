"""Untimed checks share the device, and timed work has it alone."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest
from support.commands import wait_until

from kernwright.core.phase_lock import PhaseLock
from kernwright.core.verdict import Effort, KernelFailure, Status
from kernwright.judge import Judge, JudgeOptions, groups
from kernwright.judge.device_turns import DeviceTurns
from kernwright.judge.groups import FailedInGroup, GroupFailure, Groups
from kernwright.judge.verdict_builder import Skipped, VerdictBuilder
from kernwright.judge.worker_pool import WorkerPool
from specimens.catalogue import specimens


def test_the_kinds_take_turns_in_batches():
    lock, order = PhaseLock(most_sharers=2), []
    pair = threading.Barrier(2, timeout=10)

    def take(name):
        with lock.shared() if name.islower() else lock.alone() as hold:
            order.append(name)
            if name.islower():
                pair.wait()
            if name == "A":
                queue("C")
        return hold.had_company

    def queue(name):
        waiting = sum(map(len, lock._waiting.values()))
        results[name] = threads.submit(take, name)
        while sum(map(len, lock._waiting.values())) == waiting:
            time.sleep(0.001)

    results = {}
    with ThreadPoolExecutor(7) as threads:
        with lock.shared():
            for name in "AabBcd":
                queue(name)
        results["A"].result()
    assert "".join(name if name.isupper() else "-" for name in order) == "AB----C"
    assert all(result.result() == name.islower() for name, result in results.items())


def test_sharers_keep_other_processes_off_the_device(cpu):
    folder = os.environ["KERNWRIGHT_LOCK_DIR"]
    try_lock = f"flock --nonblock --shared {folder}/kernwright-cpu.lock true"
    with cpu.device_lock().shared():
        assert os.system(try_lock) != 0
    assert os.system(try_lock) == 0


@pytest.mark.parametrize(
    ("trouble", "is_excused"),
    [
        (KernelFailure(Status.TIMEOUT, "The call did not finish."), True),
        (KernelFailure(Status.RUNTIME_ERROR, "Out of memory."), True),
        (KernelFailure(Status.MEMORY_ERROR, "CUDA reports cudaErrorIllegalAddress"), True),
        (Skipped("The sanitizer ran out of time."), True),
        (KernelFailure(Status.MEMORY_ERROR, "Error: Race reported"), False),
        (KernelFailure(Status.INCORRECT, "y[0] is wrong."), False),
        (KernelFailure(Status.REJECTED, "The clock was tampered with."), False),
    ],
)
@pytest.mark.parametrize("has_company", [True, False])
def test_only_what_company_can_cause_gets_a_second_try(spmv, cpu, trouble, is_excused, has_company):
    lock, builder, troubles = cpu.device_lock(), VerdictBuilder(), [trouble]

    def check():
        with builder.stage("check"):
            if troubles:
                with lock.shared() if has_company else nullcontext():
                    raise troubles.pop()

    pool, failure = WorkerPool(spmv, cpu, JudgeOptions()), None
    try:
        with DeviceTurns(pool, builder) as turns:
            turns.untimed({"check": check}, on_failure=lambda: None)
    except KernelFailure as error:
        failure = error
    pool.close()
    passes = is_excused and has_company
    assert (builder.stages["check"].outcome == "passed") == passes
    assert failure is (None if passes or isinstance(trouble, Skipped) else trouble)


def test_one_clean_run_does_not_clear_a_kernel_that_failed_in_a_group(spmv, cpu):
    race = KernelFailure(Status.MEMORY_ERROR, "Error: Race reported")
    runs = iter([FailedInGroup(), None, race])

    def check():
        if isinstance(trouble := next(runs), FailedInGroup):
            with cpu.device_lock().shared():
                raise trouble
        if trouble:
            raise trouble

    with (
        closing(WorkerPool(spmv, cpu, JudgeOptions())) as pool,
        DeviceTurns(pool, VerdictBuilder()) as turns,
        pytest.raises(KernelFailure, match="Race reported"),
    ):
        turns.untimed({"check": check}, on_failure=lambda: None)


@pytest.mark.parametrize(
    ("blamed", "tries", "outcomes"),
    [
        ("", ["abc"], [True, True, True]),
        ("b", ["abc", "ac"], [True, "alone", True]),
        ("ab", ["abc", "bc"], ["alone", "alone", False]),
        (None, ["abc"], [False, False, False]),
    ],
)
def test_a_group_passes_only_those_in_a_clean_run(blamed, tries, outcomes):
    gathering, slot, tried = Groups(), threading.Lock(), []

    def check(members):
        tried.append("".join(members))
        if blamed is None:
            raise GroupFailure(None)
        if found := [name for name in members if name in blamed]:
            raise GroupFailure(members.index(found[0]))

    def outcome(name):
        try:
            return gathering.passes("key", name, check, 3, slot)
        except FailedInGroup:
            return "alone"

    with ThreadPoolExecutor(3) as threads, slot:
        results = []
        for name in "abc":
            wait_until(lambda: not results or gathering._forming)
            wait_until(
                lambda: not results or len(gathering._forming["key"].members) == len(results)
            )
            results.append(threads.submit(outcome, name))
        wait_until(lambda: not gathering._forming)
    assert [result.result() for result in results] == outcomes
    assert tried == tries


def test_kernels_that_are_screened_together_get_their_own_verdicts(spmv, cpu, monkeypatch):
    named = {each.path.stem: each for each in specimens("cpu") if each.path.suffix == ".cpp"}
    names = "honest_reversed_sums", "read_past_end", "in_use_idle", "honest_plan_in_state"
    kernels = [named[name].candidate("cpu") for name in (*names, names[0])]
    sizes, outcomes = [], groups._outcomes
    monkeypatch.setattr(
        groups, "_outcomes", lambda m, check: sizes.append(len(m)) or outcomes(m, check)
    )
    lock = cpu.device_lock()
    monkeypatch.setattr(lock, "admission", PhaseLock())
    with Judge(spmv, cpu) as judge, ThreadPoolExecutor(5) as threads:
        with lock.alone():
            verdicts = threads.map(judge.screen, kernels, (0, 0, 0, 0, 1e6))
            wait_until(lambda: len(lock._turns._waiting[False]) == len(kernels))
        *screened, slow = verdicts
    assert sizes[0] == 5
    assert max(sizes[1:]) > 1
    assert [named[n].surprise(v) for n, v in zip(names, screened, strict=True)] == [None] * 4
    for honest in (screened[0], screened[3]):
        assert (honest.effort, honest.in_use) == (Effort.FINAL, None)
        assert {honest.stages[name].outcome for name in ("memory_check", "in_use")} == {"passed"}
    assert (slow.passed, slow.effort, slow.stages["correctness"].detail) == (True, Effort.TRIAL, "")
