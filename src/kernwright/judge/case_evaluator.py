"""Correctness and timing of one kernel, case by case."""

import math
from contextlib import suppress

from kernwright.core.candidate import Candidate
from kernwright.core.problem import Arrays, Case, ReportsErrors
from kernwright.core.verdict import CaseResult, Effort, KernelFailure, Status, Timing
from kernwright.judge import statistics, timing
from kernwright.judge.baselines import BaselineFailure, Baselines
from kernwright.judge.input_source import Draw, InputSource, secret_seed
from kernwright.judge.loaded_kernel import LoadedKernel
from kernwright.judge.remembered_answers import discount_remembered_answers
from kernwright.judge.timing import TimedCalls
from kernwright.judge.verdict_builder import Skipped, VerdictBuilder
from kernwright.judge.worker_pool import WorkerPool

CPU_PEAK_OVER_COPY = 10
"""A CPU does not report its peak bandwidth, so the floor is drawn far above what a copy gets."""
EARLY_STOP_SLOWDOWN = 1.5
"""In tuning, a setting this much slower than the best so far gets no more samples."""


class CaseEvaluator:
    """Checks and times a loaded kernel. Use only while holding the device's lock."""

    def __init__(
        self,
        pool: WorkerPool,
        source: InputSource,
        baselines: Baselines,
        kernel: LoadedKernel,
        effort: Effort,
        builder: VerdictBuilder,
    ) -> None:
        self._pool, self._source, self._baselines = pool, source, baselines
        self._kernel, self._effort, self._builder = kernel, effort, builder
        self._contract = pool.contract
        self._has_fixed_arrays = any(
            slot.stage == "setup" and not slot.scalar for slot in self._contract.inputs
        )

    def evaluate(
        self, case: Case, plan: timing.SamplingPlan, best_us: float | None = None
    ) -> CaseResult:
        """`best_us` is the best that tuning found, against which a slow setting stops early."""
        can_time = not (self._pool.device.kind == "cpu" and self._is_interpreted())
        earlier = None
        if can_time:
            # Both draw inputs of their own, so they come before the kernel is set up.
            self._baselines.best()
            earlier = self._baselines.time_alone(case) if self._effort is Effort.TUNE else None
        with self._builder.stage("correctness"):
            errors = self._check(case)
        with self._builder.stage("benchmark"):
            if not can_time:
                raise Skipped("Triton's interpreter checks results; its speed means nothing.")
            if self._effort is Effort.TUNE:
                result = self._result(case, self._time_alone(plan, best_us).timing(), earlier)
            else:
                result = self._result(case, *self._time_beside_baseline(plan))
            self._check_vendor_calls()
            return result.model_copy(update={"errors": errors})
        return CaseResult(name=case.name, errors=errors)

    def _is_interpreted(self) -> bool:
        return self._kernel.build.candidate.language == "triton"

    def _check(self, case: Case) -> dict[str, float]:
        """Leaves the kernel set up and warm, on secret inputs."""
        source, kernel, errors = self._source, self._kernel, {}
        is_thorough = self._effort is not Effort.TUNE
        if is_thorough:
            source.begin(case, None)
            kernel.set_up(case, source.fixed)
            stored = source.draw(None)
            outputs = self._call(stored)
            if self._effort is Effort.FINAL and isinstance(case, ReportsErrors):
                errors = case.errors(stored.inputs, outputs, stored.expected)
            source.check_distribution(kernel, stored)
        if self._has_fixed_arrays or not is_thorough:
            source.begin(case, secret_seed())
            kernel.set_up(case, source.fixed)
        for _ in range(self._warm_ups()):
            # A winner meets the judge's own check on secret values too.
            self._call(source.warm_up_draw(on_host=self._effort is Effort.FINAL))
        return errors

    def _call(self, draw: Draw) -> Arrays:
        try:
            return self._source.checked_call(self._kernel, draw).outputs
        finally:
            self._check_vendor_calls()

    def _check_vendor_calls(self) -> None:
        if self._kernel.role != "candidate":
            return
        for vendor in sorted(self._kernel.vendors()):
            if self._pool.options.forbid_vendor or vendor in self._contract.forbidden_libraries:
                raise KernelFailure(Status.REJECTED, f"This kernel may not call {vendor}, and did.")
            self._builder.note(f"The kernel calls {vendor}.")

    def _warm_ups(self) -> int:
        return (self._contract.warmups or 1) if self._effort is Effort.FINAL else 1

    def _time_alone(self, plan: timing.SamplingPlan, best_us: float | None) -> TimedCalls:
        source, side = self._source, TimedCalls(self._kernel)

        def is_too_slow() -> bool:
            return best_us is not None and min(side.samples_us) > EARLY_STOP_SLOWDOWN * best_us

        timing.take_rounds(source, [lambda draw: side.take(source, draw)], plan, is_too_slow)
        self._check_plausibility(side, None)
        return side

    def _time_beside_baseline(self, plan: timing.SamplingPlan) -> tuple[Timing, Timing | None]:
        while baseline := self._baselines.best():
            with suppress(BaselineFailure):
                own, other = self._interleave(baseline, plan)
                self._check_plausibility(own, other)
                by_wall = own.loaded.session.has_span != other.loaded.session.has_span
                if self._kernel.role == "candidate" and timing.works_outside_span(own, other):
                    self._builder.note("The kernel's host code takes long, so wall time counts.")
                    by_wall = True
                if by_wall:
                    self._builder.timer = "wall"
                return own.timing(by_wall=by_wall), other.timing(by_wall=by_wall)
        return self._time_alone(plan, None).timing(), None

    def _interleave(
        self, baseline: Candidate, plan: timing.SamplingPlan
    ) -> tuple[TimedCalls, TimedCalls]:
        source = self._source
        own, other = TimedCalls(self._kernel), TimedCalls(self._baselines.load(baseline))
        turns = [
            lambda draw: own.take(source, draw),
            self._baselines.prepare(baseline, other, self._warm_ups()),
        ]
        variants = source.case.variants
        timing.take_rounds(source, turns, plan, lambda: timing.is_hopeless(own, other, variants))
        self._builder.clocks_mhz = self._pool.target.clocks_mhz()
        return own, other

    def _check_plausibility(self, own: TimedCalls, other: TimedCalls | None) -> None:
        pool = self._pool
        if self._kernel.role == "candidate":
            timing.cross_check_clock(own, other)
            if discount_remembered_answers(own, self._source):
                self._builder.note("Inputs that came again ran faster, so only new ones count.")
        peak = pool.device.peak_bytes_per_s or CPU_PEAK_OVER_COPY * pool.copy_bytes_per_s()
        timing.refuse_impossible(own, self._source.case.compulsory_read_bytes(), peak)

    def _result(self, case: Case, own: Timing, other: Timing | None) -> CaseResult:
        builder = self._builder
        builder.timer = builder.timer or ("cupti_span" if self._kernel.session.has_span else "wall")
        if case.variants:
            builder.note(
                f"Timing drew on {case.variants} secret variants of an input, not on new values "
                "for every call."
            )
        floor_us = 1e6 * case.floor_bytes() / self._pool.copy_bytes_per_s()
        result = CaseResult(name=case.name, kernel=own, floor_us=floor_us)
        if other is None:
            return result
        found = statistics.speedup_of([(other, own)])
        if own.waiting_share or other.waiting_share:
            builder.note("Other programs took the CPU during most calls, so the interval is wide.")
        update = {"baseline": other, "speedup": found.ratio, "speedup_interval": found.interval}
        if self._has_fixed_arrays and (saved_us := other.latency_us - own.latency_us) > 0:
            update["break_even_calls"] = max(
                0, math.ceil((own.setup_us - other.setup_us) / saved_us)
            )
        return result.model_copy(update=update)
