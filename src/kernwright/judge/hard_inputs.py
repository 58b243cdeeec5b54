"""What a winner meets beyond its workloads: hard inputs, a long run of calls, and a second plan."""

import secrets
import time
from collections.abc import Sequence

from kernwright.core.errors import InputError
from kernwright.core.problem import Case, HardInput, HasHardInputs
from kernwright.core.verdict import KernelFailure, Status
from kernwright.judge.baselines import BaselineFailure, Baselines, worker_key
from kernwright.judge.candidate_worker import CandidateWorker
from kernwright.judge.input_source import CallInputs, InputSource, secret_seed
from kernwright.judge.loaded_kernel import LoadedKernel
from kernwright.judge.verdict_builder import VerdictBuilder
from kernwright.judge.worker_pool import WorkerPool

LONG_RUN_CALLS, LONG_RUN_S = 256, 0.2
"""A long run has this many calls and up to as many again, or as many as fit in the time."""
SLOW_RUN_CALLS, SLOW_RUN_S = 32, 2.0
"""A slow kernel gets longer to reach at least this many."""
MOST_LAST_CALLS = 3

DEVICE_FAULTS = (Status.RUNTIME_ERROR, Status.MEMORY_ERROR, Status.TIMEOUT)
TWO_PLANS = (
    "The kernel fails when two of its plans live in one process. Keep what set-up makes in "
    "`ctx->state` (in Python, return it from `setup`), and not in globals."
)


class HardInputChecker:
    """Runs after a winner has passed its cases. Use only while holding the device's lock."""

    def __init__(
        self,
        pool: WorkerPool,
        source: InputSource,
        baselines: Baselines,
        worker: CandidateWorker,
        builder: VerdictBuilder,
    ) -> None:
        self._pool, self._source, self._baselines = pool, source, baselines
        self._worker, self._builder = worker, builder

    def check(self, cases: Sequence[Case]) -> None:
        smallest = min(cases, key=lambda case: case.floor_bytes())
        with self._builder.stage("correctness"):
            calls = self._run_long(smallest)
            met = [
                hard.name
                for case in cases
                if isinstance(case, HasHardInputs)
                for hard in case.hard_inputs
                if self._meets(case, hard)
            ]
            covered = [f"{calls} more calls", *dict.fromkeys(met)]
            if self._holds_two_plans(smallest):
                covered.append("two plans")
        stages, detail = self._builder.stages, f"Also passed: {'; '.join(covered)}."
        stages["correctness"] = stages["correctness"].model_copy(update={"detail": detail})

    def _set_up(self, case: Case, seed: int) -> LoadedKernel:
        kernel = self._worker.load()
        self._source.begin(case, seed)
        kernel.set_up(case, self._source.fixed)
        return kernel

    def _checked_call(self, kernel: LoadedKernel) -> None:
        self._source.checked_call(kernel, self._source.timing_draw())

    def _run_long(self, case: Case) -> int:
        """Unchecked calls, which are cheap, then a secret number of checked ones."""
        source, kernel = self._source, self._set_up(case, secret_seed())
        inputs, start, calls = source.warm_up_inputs(kernel), time.monotonic(), 0
        most = LONG_RUN_CALLS + secrets.randbelow(LONG_RUN_CALLS)
        try:
            while calls < most:
                kernel.warm_up(inputs)
                calls += 1
                if time.monotonic() - start > (
                    SLOW_RUN_S if calls < SLOW_RUN_CALLS else LONG_RUN_S
                ):
                    break
            for _ in range(1 + secrets.randbelow(MOST_LAST_CALLS)):
                self._checked_call(kernel)
                calls += 1
        except KernelFailure as failure:
            message = f"{failure.message} That was after {calls} calls beyond the timed ones."
            raise KernelFailure(failure.status, message) from None
        return calls

    def _meets(self, case: Case, hard: HardInput) -> bool:
        """False where the input counts for nothing. A miss that counts raises."""
        seed = secret_seed()
        try:
            draw = self._source.hard_draw(case, hard, seed)
            failure = self._failure(self._worker.load(), draw)
        except InputError as reason:
            self._builder.note(f"The hard input '{hard.name}' was left out. {reason}")
            return False
        if failure is None:
            return True
        if failure.status not in (Status.INCORRECT, *DEVICE_FAULTS):
            raise failure
        if self._worker.is_broken():
            self._worker.discard()
            self._pool.require_healthy_device()
        if not (baseline := self._baseline_that_misses(case, hard, seed)):
            raise failure
        self._builder.note(
            f"The kernel misses the hard input '{hard.name}', and so does the baseline {baseline}."
        )
        return False

    def _failure(self, kernel: LoadedKernel, draw: CallInputs) -> KernelFailure | None:
        source = self._source
        try:
            kernel.set_up(source.case, source.fixed)
            source.checked_call(kernel, draw)
            source.check_distribution(kernel, draw)
        except KernelFailure as failure:
            place = source.place(draw)
            message = failure.message.removesuffix(place).rstrip(" ")
            return KernelFailure(failure.status, f"{message} {place}")
        return None

    def _baseline_that_misses(self, case: Case, hard: HardInput, seed: int) -> str | None:
        """Such a miss does not drop the baseline: it is right on the workloads."""
        if (baseline := self._baselines.best()) is None:
            return None
        try:
            loaded = self._baselines.load(baseline)
        except BaselineFailure:
            return None
        # Drawn again, because ranking the baselines draws inputs of its own.
        failure = self._failure(loaded, self._source.hard_draw(case, hard, seed))
        if not loaded.session.is_waiting:
            self._pool.stop_worker(worker_key(baseline))
            self._pool.require_healthy_device()
        is_miss = failure and failure.status is not Status.INFRASTRUCTURE_ERROR
        return baseline.name if is_miss else None

    def _holds_two_plans(self, case: Case) -> bool:
        """The first plan must be right beside a second, and again once the second is gone."""
        if self._worker.role == "baseline":
            return False  # The user calls the library itself, and not this wrapper.
        if self._pool.is_crowded:
            self._pool.stop_workers()  # The second plan takes the idle baseline's room.
        seed = secret_seed()
        kernel = self._set_up(case, seed)
        try:
            kernel.switch_plans()
            self._checked_call(self._set_up(case, secret_seed()))
            kernel.switch_plans()
            self._source.begin(case, seed)
            self._checked_call(kernel)
            kernel.drop_other_plan()
            self._checked_call(kernel)
        except KernelFailure as failure:
            if failure.status is Status.INFRASTRUCTURE_ERROR:
                raise
            if "out of memory" in failure.message.lower():
                self._worker.discard()
                self._builder.note("Two plans do not fit in memory, so only one was checked.")
                return False
            status = Status.REJECTED if failure.status is Status.INCORRECT else failure.status
            raise KernelFailure(status, f"{TWO_PLANS} {failure.message}") from None
        return True
