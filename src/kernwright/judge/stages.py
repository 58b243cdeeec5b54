"""Takes one built kernel through the stages that need the device."""

import functools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from kernwright.core.candidate import Candidate
from kernwright.core.problem import Case
from kernwright.core.verdict import Effort, KernelFailure, Status
from kernwright.judge.baselines import Baselines
from kernwright.judge.candidate_worker import CandidateWorker
from kernwright.judge.case_evaluator import CaseEvaluator
from kernwright.judge.device_turns import DeviceTurns, Jobs
from kernwright.judge.groups import Groups
from kernwright.judge.hard_inputs import DEVICE_FAULTS, HardInputChecker
from kernwright.judge.in_use import InUseTimer
from kernwright.judge.in_use_workers import InUseWorkers
from kernwright.judge.input_source import InputSource
from kernwright.judge.loaded_kernel import Role
from kernwright.judge.timing import SamplingPlan, plan_for
from kernwright.judge.tools import ToolRunner
from kernwright.judge.verdict_builder import VerdictBuilder
from kernwright.judge.worker_pool import WorkerPool
from kernwright.targets.build import Build
from kernwright.targets.sanitizers import Check

WINNER_CHECKS: dict[str, Check] = {
    "racecheck": "racecheck",
    "initcheck": "initcheck",
    "synccheck": "synccheck",
}
LEFT_TO_FINAL = "Tuning leaves this to the final verdict."

PerCase = dict[str, tuple[VerdictBuilder, KernelFailure | None]]


class TooSlow(Exception):
    """A screened kernel is correct so far, and not worth a winner's checks."""


@dataclass(frozen=True)
class JudgeState:
    """What the verdicts on one problem share."""

    pool: WorkerPool
    source: InputSource
    baselines: Baselines
    in_use: InUseTimer
    groups: Groups[Build] = field(default_factory=Groups)
    best_tuned_us: dict[str, float] = field(default_factory=dict)

    def role(self, candidate: Candidate) -> Role:
        if candidate.code_id in {baseline.code_id for baseline in self.pool.baselines}:
            return "baseline"
        return "template" if self.pool.is_trusted(candidate) else "candidate"

    def runs_in_use(self, effort: Effort) -> bool:
        options = self.pool.options
        is_wanted = options.in_use and (effort is Effort.FINAL or options.cache == "warm")
        return is_wanted and bool(self.pool.baselines)

    def why_not_sanitize(self, candidate: Candidate, effort: Effort) -> str | None:
        if not self.pool.options.sanitize:
            return "The sanitizers were turned off."
        if effort is Effort.TUNE:
            return LEFT_TO_FINAL
        if self.pool.device.kind == "cpu" and candidate.binding == "python":
            return "AddressSanitizer sees nothing of Python code. The guards still apply."
        return None

    def make_room(self) -> None:
        """On a large case, only the workers of the stage at hand stay in memory."""
        if self.pool.is_crowded:
            self.pool.stop_workers()
            self.in_use.close_used()


@dataclass
class StageRunner:
    """Runs once. Workers take the device in the untimed turn before the one that times them."""

    state: JudgeState
    built: Build
    effort: Effort
    cases: Sequence[Case]
    builder: VerdictBuilder
    least_speedup: float | None
    """Given by `Judge.screen`."""
    per_case: PerCase | None
    """With it, each case has its own builder there, and a failure stops no other."""
    plan: SamplingPlan | None = None
    """Replaces the effort's, and lets a slow kernel finish."""

    def __post_init__(self) -> None:
        self._pool, self._candidate = self.state.pool, self.built.candidate
        self._role = self.state.role(self._candidate)
        self._is_final = self.effort is Effort.FINAL
        self._times_in_use = self.least_speedup is None
        self._typical = sorted(self.cases, key=lambda c: c.floor_bytes())[len(self.cases) // 2]
        self._tools = ToolRunner(
            self._pool, self.state.source, self.state.groups, self.built, self.builder
        )
        is_tuning = self.effort is Effort.TUNE
        self._worker = CandidateWorker(self._pool, self.built, self._role, shared=is_tuning)
        self._in_use: InUseWorkers | None = None
        self._baseline: Candidate | None = None

    def run(self) -> None:
        with ExitStack() as stack:
            worker = stack.enter_context(self._worker)
            if self.per_case is None and self.state.runs_in_use(self.effort):
                given = self._candidate, self._role, self.effort, self._times_in_use
                self._in_use = stack.enter_context(self.state.in_use.workers(*given))
            worker.wait_until_loaded()
            turns = stack.enter_context(DeviceTurns(self._pool, self.builder))
            if self._is_final:
                self.state.make_room()
            turns.untimed(self._jobs_before_timing(), on_failure=worker.close)
            with turns.alone(), self._ending_worker():
                has_passed = self._run_cases()
            self._run_later_stages(turns)
            if self._is_final:
                self.state.make_room()
            if has_passed:
                self._profile(turns)

    def _jobs_before_timing(self) -> Jobs:
        jobs = dict(self._sanitizer_jobs({"memory_check": "memcheck"}))
        if not (self._worker.is_shared or self._pool.is_large):
            jobs["start"] = self._worker.take_device
        return jobs

    def _jobs_after_timing(self) -> Jobs:
        jobs = dict(self._sanitizer_jobs(WINNER_CHECKS)) if self._is_final else {}
        if self._in_use and not self._in_use.is_shared and self._times_in_use and self._baseline:
            given = self._in_use, self._candidate, self._role, self._baseline
            jobs["start"] = functools.partial(self.state.in_use.get_ready, *given)
        return jobs

    def _sanitizer_jobs(self, stages: dict[str, Check]) -> Jobs:
        reason = self.state.why_not_sanitize(self._candidate, self.effort)
        if stages is WINNER_CHECKS and self._pool.device.kind == "cpu":
            reason = "This check is compute-sanitizer's, which needs a GPU."
        if reason is None:
            return self._tools.sanitizer_jobs(stages, self._typical)
        self.builder.skip(stages, reason)
        return {}

    def _run_cases(self) -> bool:
        """Whether every case passed."""
        state = self.state
        if self._is_final:
            state.source.renew_variants()
            if state.baselines.is_ranking_disturbed:
                state.baselines.rank_again()
        if self.per_case is None:
            for case in self.cases:
                self._evaluate(case, self.builder)
        else:
            self.per_case |= {case.name: self._evaluate_apart(case) for case in self.cases}
        has_passed = not any(failure for _, failure in (self.per_case or {}).values())
        if self.least_speedup and self._speedup() < self.least_speedup:
            raise TooSlow
        if self._is_final and has_passed:
            given = self._pool, state.source, state.baselines, self._worker, self.builder
            HardInputChecker(*given).check(self.cases)
        self._worker.close()
        if self._is_final:
            state.make_room()
        self._baseline = state.baselines.best() if self.builder.baseline_us() else None
        return has_passed

    def _speedup(self) -> float:
        return float(self.builder.figures().get("speedup", math.inf))

    def _evaluate(self, case: Case, builder: VerdictBuilder) -> None:
        state, kernel = self.state, self._worker.load()
        evaluator = CaseEvaluator(
            self._pool, state.source, state.baselines, kernel, self.effort, builder
        )
        best_us = state.best_tuned_us.get(case.name)
        plan = self.plan or plan_for(self.effort, self._pool.contract, len(self.cases))
        result = evaluator.evaluate(case, plan, None if self.plan else best_us)
        builder.cases.append(result)
        if self.effort is Effort.TUNE and result.kernel:
            state.best_tuned_us[case.name] = min(result.kernel.latency_us, best_us or math.inf)

    def _evaluate_apart(self, case: Case) -> tuple[VerdictBuilder, KernelFailure | None]:
        own = VerdictBuilder()
        try:
            self._evaluate(case, own)
        except KernelFailure as failure:
            self._discard_if_spoilt(failure)
            if failure.status in DEVICE_FAULTS:
                self._pool.require_healthy_device()
            return own, failure
        return own, None

    @contextmanager
    def _ending_worker(self) -> Iterator[None]:
        try:
            yield
        except KernelFailure as failure:
            self._discard_if_spoilt(failure)
            raise
        finally:
            self._worker.close()

    def _discard_if_spoilt(self, failure: KernelFailure) -> None:
        if failure.status is not Status.INCORRECT or self._worker.is_broken():
            self._worker.discard()

    def _run_later_stages(self, turns: DeviceTurns) -> None:
        jobs = self._jobs_after_timing()
        if self._times_in_use or self._pool.is_large or self._in_use is None:
            turns.untimed(jobs, on_failure=self._end_in_use)
            self._run_in_use(turns)
            return
        # Begun in the shared turn, its group gathers at once and imports while the sanitizers run.
        checks: list[Future[None]] = []
        with ThreadPoolExecutor(1) as beside:
            begin = {"start": lambda: checks.append(beside.submit(self._run_in_use, turns))}
            turns.untimed({**jobs, **begin}, on_failure=lambda: None)
        checks[0].result()

    def _run_in_use(self, turns: DeviceTurns) -> None:
        state, workers, builder = self.state, self._in_use, self.builder
        if workers is None:
            builder.skip(["in_use"], "It was not asked for, or there is no baseline.")
            return
        given = workers, self._candidate, self._role
        if not self._times_in_use:
            with builder.stage("in_use", "Checked, not timed."):
                state.in_use.check(*given, self.cases, builder, turns.alone)
            return
        with turns.alone(), builder.stage("in_use"):
            try:
                baseline = state.baselines.best() if self._baseline else None
                state.in_use.measure(*given, baseline, self.cases, self.effort, builder)
            finally:
                self._end_in_use()

    def _end_in_use(self) -> None:
        if self._in_use and not self._in_use.is_shared:
            self._in_use.close()

    def _profile(self, turns: DeviceTurns) -> None:
        if reason := self._why_not_profile():
            self.builder.skip(["profile"], reason)
            return
        with turns.alone(), self.builder.stage("profile", f"On {self._typical.name}."):
            self.builder.profile = self._tools.profile(self._typical)

    def _why_not_profile(self) -> str | None:
        if not self._pool.options.profile:
            return "The profile was turned off."
        if self.effort is Effort.TUNE:
            return LEFT_TO_FINAL
        if self._pool.device.kind == "cpu":
            return "The profile is Nsight Compute's, which needs a GPU."
        return None
