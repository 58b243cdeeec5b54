"""Takes a candidate through every stage: compile, memory check, correctness, benchmark, profile."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any

from kernwright.core.candidate import Candidate
from kernwright.core.errors import InputError
from kernwright.core.problem import Case, HasNotes, Problem
from kernwright.core.verdict import (
    BaselineResult,
    Battery,
    Effort,
    JudgeEnvironment,
    KernelFailure,
    Status,
    Verdict,
    comparison_text,
)
from kernwright.judge.baselines import NO_BASELINE, Baselines, worker_key
from kernwright.judge.device_turns import DeviceTurns, attempt
from kernwright.judge.in_use import InUseTimer
from kernwright.judge.input_source import REFERENCE, InputSource
from kernwright.judge.noise import BUSY, noise_in
from kernwright.judge.options import JudgeOptions
from kernwright.judge.stages import WINNER_CHECKS, JudgeState, PerCase, StageRunner, TooSlow
from kernwright.judge.timing import ALONE_PLAN, SamplingPlan
from kernwright.judge.verdict_builder import STAGES, VerdictBuilder
from kernwright.judge.worker_pool import WorkerPool
from kernwright.targets.build import Build
from kernwright.targets.sandbox import PROTECTION, available_method
from kernwright.targets.target import Target

SHIPPED = "none needed: the kernel ships with kernwright"
THROTTLED_SHARE = 0.75


class Judge(AbstractContextManager["Judge"]):
    """Judges candidates for one problem on one device. Threads may share it."""

    def __init__(
        self, problem: Problem, target: Target, options: JudgeOptions | None = None
    ) -> None:
        self._pool = WorkerPool(problem, target, options or JudgeOptions())
        self._source = InputSource(self._pool)
        self._baselines = Baselines(self._pool, self._source, problem.cases(acceptance=False))
        self._in_use = InUseTimer(self._pool, self._source)
        self._state = JudgeState(self._pool, self._source, self._baselines, self._in_use)
        self._starting = threading.Lock()
        self._has_preloaded = False

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._in_use.close()
        self._pool.close()
        self._source.close()

    def baseline(self) -> BaselineResult:
        """The fastest correct baseline, with the others' times and failures."""
        self.prebuild(())
        self._preload_workers()
        turns = DeviceTurns(self._pool, VerdictBuilder())
        with turns, turns.alone(), suppress(KernelFailure):
            self._baselines.measure_all()
        return self._baselines.result() or BaselineResult(name=NO_BASELINE)

    def baseline_candidate(self) -> Candidate | None:
        self.baseline()
        return self._baselines.best()

    def prebuild(self, candidates: Iterable[Candidate]) -> None:
        """Build in parallel, baselines included. A failure shows when the candidate is judged."""
        candidates = list(candidates)
        jobs = self._builds([*candidates, *self._pool.baselines])
        if self._pool.device.kind == "cuda":  # nvcc takes seconds for each of a winner's workers.
            jobs += [job for c in candidates[:1] for job in self._later_builds(c, Effort.FINAL)]
        _in_parallel(jobs)

    def judge(self, candidate: Candidate, effort: Effort = Effort.TRIAL) -> Verdict:
        """A bad kernel is a verdict. Only a bad input or a broken machine raises."""
        builder = VerdictBuilder()
        failure = attempt(lambda: self._run(candidate, effort, builder))
        return self._verdict(candidate, effort, builder, failure)

    def time_alone(self, candidate: Candidate) -> Verdict:
        """As in tuning, but with enough checked calls for a figure, however slow the kernel."""
        builder = VerdictBuilder()
        failure = attempt(lambda: self._run(candidate, Effort.TUNE, builder, plan=ALONE_PLAN))
        return self._verdict(candidate, Effort.TUNE, builder, failure)

    def screen(self, candidate: Candidate, least_speedup: float) -> Verdict:
        """A final verdict with no figure in use: that stage makes its checks, and times nothing.

        A kernel below `least_speedup` is spared a winner's checks, and its verdict is a trial's.
        """
        builder, effort, failure = VerdictBuilder(), Effort.FINAL, None
        try:
            failure = attempt(lambda: self._run(candidate, effort, builder, least_speedup))
        except TooSlow:
            effort = Effort.TRIAL
        return self._verdict(candidate, effort, builder, failure)

    def judge_cases(self, candidate: Candidate, effort: Effort = Effort.FINAL) -> list[Verdict]:
        """One verdict for each of the problem's cases, in order, going on after a failure."""
        cases, builder = self._cases(effort), VerdictBuilder()
        per_case: PerCase = {}
        overall = attempt(lambda: self._run(candidate, effort, builder, per_case=per_case))
        found = (per_case.get(case.name, (VerdictBuilder(), None)) for case in cases)
        return [
            self._verdict(candidate, effort, builder.joined(own), failure or overall)
            for own, failure in found
        ]

    def battery(self, candidate: Candidate) -> Battery | None:
        """How a sparse kernel that has passed a final verdict fares on other patterns."""
        from kernwright.judge.battery import run_battery  # It imports SciPy, which is slow.

        pool = self._pool
        with pool.holding_device():
            self._state.make_room()
        return run_battery(pool.problem, pool.target, pool.options, candidate)

    def _cases(self, effort: Effort) -> Sequence[Case]:
        return self._pool.problem.cases(acceptance=effort is Effort.FINAL)

    def _builds(self, candidates: Iterable[Candidate]) -> list[Callable[[], object]]:
        """Each once, since a second job for one build would only hold a thread while it waits."""
        pool = self._pool
        distinct = {(c.code_id, *sorted(c.defines.items())): c for c in candidates}.values()
        jobs = [(c, pool.build_jobs(c, "timing")) for c in distinct]
        workers = {c.binding == "kernwright": worker for c, (_, worker) in jobs}
        return [*(kernel for _, (kernel, _) in jobs), *workers.values(), *pool.oracle_jobs()]

    def _later_builds(self, candidate: Candidate, effort: Effort) -> list[Callable[[], object]]:
        """For the sanitizers, and for timing in use."""
        jobs = []
        if self._state.why_not_sanitize(candidate, effort) is None:
            jobs += self._pool.build_jobs(candidate, "sanitize")
        if self._state.runs_in_use(effort):
            jobs += self._in_use.build_jobs(candidate, self._state.role(candidate))
        return jobs

    def _compile(self, candidate: Candidate, effort: Effort, builder: VerdictBuilder) -> Build:
        pool = self._pool
        with builder.stage("compile"):
            self._refuse_vendor_links(candidate)
            jobs = self._builds([candidate, *pool.baselines])
            jobs += self._later_builds(candidate, effort)
            if failure := _in_parallel(jobs)[0]:
                raise failure
            built = pool.build(candidate)
            builder.resources = built.resources
        return built

    def _refuse_vendor_links(self, candidate: Candidate) -> None:
        pool = self._pool
        for library in candidate.libraries if self._state.role(candidate) == "candidate" else ():
            if pool.options.forbid_vendor or library in pool.contract.forbidden_libraries:
                raise KernelFailure(Status.REJECTED, f"This kernel may not call {library}.")

    def _run(
        self,
        candidate: Candidate,
        effort: Effort,
        builder: VerdictBuilder,
        least_speedup: float | None = None,
        per_case: PerCase | None = None,
        plan: SamplingPlan | None = None,
    ) -> None:
        if not (cases := self._cases(effort)):
            raise InputError(f"{self._pool.problem.name} has no input to judge a kernel on.")
        built = self._compile(candidate, effort, builder)
        self._preload_workers()
        self._pool.under_way.append(candidate)
        try:
            given = built, effort, cases, builder, least_speedup, per_case, plan
            StageRunner(self._state, *given).run()
        finally:
            self._pool.under_way.remove(candidate)

    def _preload_workers(self) -> None:
        """Start the workers of the reference and the baselines in parallel, before the device
        is first locked: each spends seconds importing PyTorch."""
        pool, reference = self._pool, self._pool.problem.reference
        with self._starting:
            if self._has_preloaded:
                return
            wanted: list[tuple[object, Candidate]] = [(worker_key(b), b) for b in pool.baselines]
            wanted += [(REFERENCE, reference)] if reference else []
            slow = {key: each for key, each in wanted if each.binding != "kernwright"}
            _in_parallel([functools.partial(pool.preload, *item) for item in slow.items()])
            self._has_preloaded = True

    def _verdict(
        self,
        candidate: Candidate,
        effort: Effort,
        builder: VerdictBuilder,
        failure: KernelFailure | None,
    ) -> Verdict:
        pool = self._pool
        figures = {} if failure else builder.figures()
        if isinstance(pool.problem, HasNotes):
            for note in pool.problem.notes(pool.device):
                builder.note(note)
        clocks = builder.clocks_mhz
        if clocks and clocks["sm"] < THROTTLED_SHARE * clocks["sm_max"]:
            builder.note(f"The GPU ran at {clocks['sm']} MHz of a possible {clocks['sm_max']}.")
        baseline = self._baselines.result(builder.baseline_us())
        is_shipped = pool.is_trusted(candidate)
        if noise := self._noise(builder, figures):
            builder.note(noise)
        stages = [*STAGES, *(WINNER_CHECKS if effort is Effort.FINAL else ())]
        stages += ["in_use"] * (effort is Effort.FINAL or self._state.runs_in_use(effort))
        return Verdict(
            status=failure.status if failure else Status.PASSED,
            message=failure.message if failure else _summary(figures, baseline),
            device=pool.device.kind,
            stages=builder.all_stages(tuple(stages)),
            ranked_by=pool.options.cache,
            baseline=baseline,
            noise=noise,
            timer=builder.timer,
            effort=effort,
            cases=tuple(builder.cases),
            resources=builder.resources,
            profile=builder.profile,
            notes=tuple(builder.notes),
            environment=JudgeEnvironment(
                device=pool.device,
                versions=pool.target.versions(),
                protection=SHIPPED if is_shipped else PROTECTION[available_method()],
                clocks_mhz=clocks,
            ),
            device_seconds=pool.take_device_seconds(),
            **figures,
        )

    def _noise(self, builder: VerdictBuilder, figures: Mapping[str, Any]) -> str | None:
        if "speedup" not in figures:
            return None
        if self._baselines.is_ranking_disturbed:
            return f"{BUSY} while the baselines were ranked."
        pairs = [(c.baseline, c.kernel) for c in builder.cases if c.baseline and c.kernel]
        return noise_in(pairs, figures["speedup_interval"]) or builder.in_use_noise


def _summary(figures: Mapping[str, Any], baseline: BaselineResult | None) -> str:
    if "latency_us" not in figures:
        return "Correct, but not timed."
    if "speedup" not in figures or baseline is None:
        return "Correct. No baseline works here, so there is no speedup to report."
    cold = comparison_text(figures["speedup"], figures["speedup_interval"], baseline.name)
    if (in_use := figures["in_use"]) is None:
        return f"Correct, and {cold}."
    warm = comparison_text(in_use.speedup, in_use.speedup_interval, in_use.baseline)
    return f"Correct, and in use {warm}. With a cold cache it is {cold}."


def _in_parallel(jobs: Sequence[Callable[[], object]]) -> list[KernelFailure | None]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        return list(threads.map(attempt, jobs))
