"""The stage `in_use`: calls back to back from Python, beside the user's own call."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import replace
from statistics import geometric_mean

from kernwright.core.candidate import Candidate
from kernwright.core.errors import MachineError
from kernwright.core.in_use import HasLibraryCalls, PythonCall
from kernwright.core.problem import Case
from kernwright.core.verdict import Effort, InUse, KernelFailure, Status, Timing
from kernwright.judge import statistics, timing
from kernwright.judge.bursts import BurstWorker, TimedBursts
from kernwright.judge.groups import SUSPECT_TRIES, FailedInGroup, GroupFailure, Groups
from kernwright.judge.in_use_workers import InUseWorkers
from kernwright.judge.input_source import Draw, InputSource, secret_seed
from kernwright.judge.loaded_kernel import Role
from kernwright.judge.noise import noise_in
from kernwright.judge.verdict_builder import Skipped, VerdictBuilder
from kernwright.judge.worker_pool import WorkerPool
from kernwright.targets.in_use_worker import in_use_worker
from kernwright.targets.tensor_invoker import invoker_library
from kernwright.targets.workers import IN_GRAPH

PLANS = {
    Effort.TUNE: timing.SamplingPlan(fewest=3, fewest_if_slow=1, most=5, budget_s=0.05),
    Effort.TRIAL: timing.SamplingPlan(fewest=5, fewest_if_slow=3, most=15, budget_s=0.2),
    Effort.FINAL: timing.SamplingPlan(fewest=7, fewest_if_slow=3, most=25, budget_s=0.4),
}
GROUP_SIZE = 16
INTERPRETER_BIAS = 1.08
"""Two Python processes differ more than two native ones, through their heaps and their cores."""
QUICK_SETUP_US = 500_000
"""Such a set-up is done twice, since the first also loads libraries and GPU modules."""
PACKAGE_FAULTS = (Status.RUNTIME_ERROR, Status.COMPILE_ERROR, Status.INFRASTRUCTURE_ERROR)
"""How an array package that does not work here shows. Then the kernel gets another."""
NO_LIBRARY = (
    "No call from Python is known for this problem here. On a GPU, install CuPy or PyTorch."
)


TakeDevice = Callable[[], AbstractContextManager[object]]


def _plan(effort: Effort, case_count: int) -> timing.SamplingPlan:
    return replace(PLANS[effort], budget_s=PLANS[effort].budget_s / case_count)


class _LibraryFailure(Exception):
    """The user's call failed, which is never the kernel's fault."""


class InUseTimer:
    """Times a judge's kernels in use. Measure only while holding the device alone."""

    def __init__(self, pool: WorkerPool, source: InputSource) -> None:
        self._pool, self._source = pool, source
        self._baseline_workers = InUseWorkers(pool, is_shared=True)
        self._template_workers = InUseWorkers(pool, is_shared=True)
        self._groups: Groups[PythonCall] = Groups()
        self._failures: dict[str, str] = {}
        self._fastest: dict[tuple[str, str], PythonCall] = {}
        self._has_fixed_arrays = any(
            slot.stage == "setup" and not slot.scalar for slot in pool.contract.inputs
        )

    def close(self) -> None:
        self._baseline_workers.close()
        self._template_workers.close()

    def close_used(self) -> None:
        """Those that were started ahead hold no case yet."""
        self._baseline_workers.close_used()
        self._template_workers.close_used()

    def build_jobs(self, candidate: Candidate, role: Role) -> list[Callable[[], object]]:
        """The binding and the worker, which build once for a machine and have no deadline."""

        def build_binding() -> None:
            with suppress(MachineError):  # The stage says so.
                self._kernel_calls(candidate, role)

        return [build_binding, lambda: in_use_worker(self._pool.device, "numpy", ())]

    @contextmanager
    def workers(
        self, candidate: Candidate, role: Role, effort: Effort, is_timed: bool
    ) -> Iterator[InUseWorkers]:
        """The kernel's own. In tuning, shipped kernels share theirs."""
        if effort is Effort.TUNE and self._pool.is_trusted(candidate):
            yield self._template_workers
            return
        with closing(InUseWorkers(self._pool, is_shared=False)) as workers:
            if self._pool.device.kind == "cuda":  # On a CPU, imports would disturb the cold timing.
                with suppress(MachineError):
                    self._start_ahead(workers, candidate, role, is_timed)
            yield workers

    def _start_ahead(
        self, workers: InUseWorkers, candidate: Candidate, role: Role, is_timed: bool
    ) -> None:
        if is_timed:
            self._start_baselines(None)
            for call in self._likely_calls(self._kernel_calls(candidate, role)):
                workers.start(call)
        elif self._pool.group_size(candidate, GROUP_SIZE) == 1:
            for call in self._kernel_calls(candidate, role)[:1]:
                workers.start(call)

    def get_ready(
        self, workers: InUseWorkers, candidate: Candidate, role: Role, baseline: Candidate
    ) -> None:
        """Starts the workers that `measure` is likeliest to use, while others share the device."""
        self._start_baselines(baseline)
        with suppress(MachineError, KernelFailure):  # `measure` meets them again.
            for call in self._likely_calls(self._kernel_calls(candidate, role))[:1]:
                workers.take_device(call)
            self._baseline_workers.wait_until_loaded()

    def _start_baselines(self, baseline: Candidate | None) -> None:
        """Let the workers of the user's calls import their packages while other stages run."""
        with suppress(MachineError):
            for call in self._baseline_calls(baseline):
                if call.name not in self._failures:
                    self._baseline_workers.start(call)

    def measure(
        self,
        workers: InUseWorkers,
        candidate: Candidate,
        role: Role,
        baseline: Candidate | None,
        cases: Sequence[Case],
        effort: Effort,
        builder: VerdictBuilder,
    ) -> None:
        """Adds `in_use` to the builder and to each of its cases."""
        if baseline is None or not all(case.speedup for case in builder.cases):
            raise Skipped("The kernel was not timed beside a baseline.")
        own_calls = self._required_calls(candidate, role)
        for call in self._likely_calls(own_calls):
            workers.start(call)
        self._start_baselines(baseline)
        for each in (workers, self._baseline_workers):
            each.wait_until_loaded()
        plan = _plan(effort, len(cases))
        pairs, results = [], []
        for case in cases:
            own, other = self._compare(workers, own_calls, role, baseline, case, plan, builder)
            if own.hidden_us():
                builder.note("In use, repeated inputs ran faster, so the time of new ones counts.")
            pairs.append((other.timing(), own.timing()))
            results.append(self._result(pairs[-1:], other.worker))
        together = zip(builder.cases, results, strict=True)
        builder.cases = [case.model_copy(update={"in_use": found}) for case, found in together]
        names = ", or ".join(dict.fromkeys(result.baseline for result in results))
        builder.in_use = self._result(pairs, other.worker).model_copy(update={"baseline": names})
        builder.in_use_noise = noise_in(pairs, builder.in_use.speedup_interval)

    def check(
        self,
        workers: InUseWorkers,
        candidate: Candidate,
        role: Role,
        cases: Sequence[Case],
        builder: VerdictBuilder,
        alone: TakeDevice,
    ) -> None:
        """The bursts and checks of `measure`, with no baseline and no figure.

        It takes the device by `alone`: beside other work, each call would wait for a time slice.
        """
        if not all(result.kernel for result in builder.cases):
            raise Skipped("The kernel was not timed.")
        own_calls, tries = self._required_calls(candidate, role), 1
        if (size := self._pool.group_size(candidate, GROUP_SIZE)) > 1:
            together = functools.partial(self._check_group, cases, alone)
            try:
                if self._groups.passes(own_calls[0].arrays, own_calls[0], together, size):
                    return
            except FailedInGroup:
                tries = SUSPECT_TRIES
            except KernelFailure:
                pass  # The group's process did not start.
        workers.start(own_calls[0]).wait_until_loaded()
        with alone(), closing(workers):
            for case in [*cases] * tries:
                while True:
                    with self._trying(own_calls[0], workers, own_calls, builder):
                        self._check_case(workers.load(own_calls[0], role), case, len(cases))
                        break

    def _check_group(
        self, cases: Sequence[Case], alone: TakeDevice, calls: Sequence[PythonCall]
    ) -> None:
        builds = [self._pool.build(call.candidate) for call in calls]
        with closing(InUseWorkers(self._pool, is_shared=False, group=builds)) as workers:
            workers.start(calls[0]).wait_until_loaded()
            with alone(), closing(workers):
                for place, call in enumerate(calls):
                    try:
                        for case in cases:
                            self._check_case(workers.load(call, "candidate"), case, len(cases))
                    except KernelFailure:
                        raise GroupFailure(place) from None

    def _check_case(self, worker: BurstWorker, case: Case, case_count: int) -> None:
        self._source.begin(case, secret_seed())
        own = self._calibrated(worker)
        turns = [lambda draw: own.take(self._as_a_user_passes(draw))]
        timing.take_rounds(self._source, turns, _plan(Effort.FINAL, case_count), lambda: False)
        if worker.role == "candidate":
            timing.cross_check_clock(own.bursts, None)

    def _required_calls(self, candidate: Candidate, role: Role) -> list[PythonCall]:
        try:
            calls = list(self._kernel_calls(candidate, role))
        except MachineError as error:
            raise Skipped(str(error)) from None
        if not calls:
            raise Skipped(NO_LIBRARY)
        return calls

    def _likely_calls(self, calls: Sequence[PythonCall]) -> Sequence[PythonCall]:
        """Once the user's best call is known, no worker imports another package."""
        chosen = {call.arrays for call in list(self._fastest.values())}
        return [call for call in calls if call.arrays in chosen] or calls

    def _compare(
        self,
        workers: InUseWorkers,
        own_calls: list[PythonCall],
        role: Role,
        baseline: Candidate,
        case: Case,
        plan: timing.SamplingPlan,
        builder: VerdictBuilder,
    ) -> tuple[TimedBursts, TimedBursts]:
        """The kernel is called as the user's best call is. What fails is dropped for another."""
        while True:
            self._source.begin(case, secret_seed())
            other = self._fastest_baseline(baseline)
            theirs = other.worker.python_call
            call = min(
                own_calls, key=lambda c: (c.arrays != theirs.arrays, c.in_graph != theirs.in_graph)
            )
            with suppress(_LibraryFailure), self._trying(call, workers, own_calls, builder):
                own = self._calibrated(workers.load(call, role))
                self._interleave(own, other, plan)
                return own, other

    @contextmanager
    def _trying(
        self,
        call: PythonCall,
        workers: InUseWorkers,
        own_calls: list[PythonCall],
        builder: VerdictBuilder,
    ) -> Iterator[None]:
        """A failure that another of `own_calls` may avoid only removes `call` from them."""
        try:
            yield
        except KernelFailure as failure:
            workers.stop(call)
            own_calls.remove(call)
            if not (own_calls and (call.in_graph or failure.status in PACKAGE_FAULTS)):
                raise KernelFailure(failure.status, f"In use: {failure.message}") from None
            place = "in a CUDA graph" if call.in_graph else f"on {call.arrays}'s arrays"
            builder.note(f"The kernel does not work {place}: {failure.message[-200:]}")

    def _fastest_baseline(self, baseline: Candidate) -> TimedBursts:
        """Set up on the current case. Its rivals are measured once for each case."""
        key = baseline.id, self._source.case.name
        while calls := [c for c in self._baseline_calls(baseline) if c.name not in self._failures]:
            if self._fastest.get(key) in calls:
                calls = [self._fastest[key]]
            with suppress(_LibraryFailure):
                sides = [self._calibrated_baseline(call) for call in calls]
                best = min(sides, key=lambda side: side.estimate_us)
                self._fastest[key] = best.worker.python_call
                if best is sides[-1] or best.worker.session is not sides[-1].worker.session:
                    return best  # Else a rival was loaded over it, and it is set up again.
        failures = " ".join(f"{name}: {why}" for name, why in self._failures.items())
        raise Skipped(f"The baseline cannot be called from Python. {failures}")

    def _calibrated_baseline(self, call: PythonCall) -> TimedBursts:
        with self._dropped_on_failure(call):
            return self._calibrated(self._baseline_workers.load(call, "baseline"))

    def _calibrated(self, worker: BurstWorker) -> TimedBursts:
        source = self._source
        worker.set_up(source.case, source.fixed)
        if self._has_fixed_arrays and worker.setup_us < QUICK_SETUP_US:
            worker.set_up(source.case, source.fixed)
        side = TimedBursts(worker, source)
        side.calibrate(self._as_a_user_passes(source.warm_up_draw()))
        return side

    def _interleave(self, own: TimedBursts, other: TimedBursts, plan: timing.SamplingPlan) -> None:
        def baseline_turn(draw: Draw) -> None:
            with self._dropped_on_failure(other.worker.python_call):
                other.take(self._as_a_user_passes(draw))

        def is_hopeless() -> bool:
            is_slow = own.estimate_us > timing.HOPELESS_SLOWDOWN * other.estimate_us
            return is_slow and len(own.bursts.wall_us) >= timing.HOPELESS_AFTER

        turns: list[Callable[[Draw], None]] = [
            lambda draw: own.take(self._as_a_user_passes(draw)),
            baseline_turn,
        ]
        timing.take_rounds(self._source, turns, plan, is_hopeless)
        if own.worker.role == "candidate":
            timing.cross_check_clock(own.bursts, other.bursts)

    @contextmanager
    def _dropped_on_failure(self, call: PythonCall) -> Iterator[None]:
        try:
            yield
        except KernelFailure as failure:
            self._failures[call.name] = failure.message
            self._baseline_workers.stop(call)
            raise _LibraryFailure from None

    def _as_a_user_passes(self, draw: Draw) -> Draw:
        return draw.with_same(self._baseline_workers.same_inputs)

    def _baseline_calls(self, baseline: Candidate | None) -> Sequence[PythonCall]:
        problem = self._pool.problem
        if isinstance(problem, HasLibraryCalls):
            return problem.library_calls(self._pool.device)
        return self._operator_calls(baseline, "baseline") if baseline else ()

    def _kernel_calls(self, candidate: Candidate, role: Role) -> Sequence[PythonCall]:
        problem = self._pool.problem
        if not isinstance(problem, HasLibraryCalls):
            return self._operator_calls(candidate, role)
        if role == "baseline":
            return problem.library_calls(self._pool.device)
        return problem.kernel_calls(self._pool.device, candidate)

    def _operator_calls(self, candidate: Candidate, role: Role) -> list[PythonCall]:
        device = self._pool.device
        eager = PythonCall(
            candidate.name.removesuffix(IN_GRAPH),
            candidate,
            "torch",
            "direct" if role == "baseline" else "swap",
            files={"invoker": invoker_library()} if candidate.binding == "kernwright" else {},
            settings={"processors": device.processors},
        )
        if device.kind == "cpu":
            return [eager]
        return [eager, replace(eager, name=eager.name + IN_GRAPH, in_graph=True)]

    def _result(self, pairs: Sequence[tuple[Timing, Timing]], baseline: BurstWorker) -> InUse:
        found = statistics.speedup_of(pairs)
        low, high = found.interval
        found = replace(found, interval=(low / INTERPRETER_BIAS, high * INTERPRETER_BIAS))
        other_us, own_us = (
            geometric_mean([each.latency_us for each in side]) for side in zip(*pairs, strict=True)
        )
        break_even, (other, own) = None, pairs[0]
        if self._has_fixed_arrays and len(pairs) == 1 and other_us > own_us:
            break_even = max(0, math.ceil((own.setup_us - other.setup_us) / (other_us - own_us)))
        is_replayed = baseline.python_call.in_graph and baseline.rehearsals
        return InUse(
            speedup=found.ratio,
            speedup_interval=found.interval,
            comparison=found.comparison,
            latency_us=own_us,
            baseline_latency_us=other_us,
            baseline=baseline.python_call.name,
            method="cuda_graph" if is_replayed else "eager",
            break_even_calls=break_even,
        )
