"""One kernel's turns on the device: alone where it is timed, and in company for other checks.

Whoever has the device alone meets no process that holds another's kernel, only workers that wait
for theirs. So every worker that has loaded a kernel ends within its turn.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from kernwright.core.phase_lock import LockTurn
from kernwright.core.verdict import KernelFailure, Status
from kernwright.judge.groups import SUSPECT_TRIES, FailedInGroup
from kernwright.judge.hard_inputs import DEVICE_FAULTS
from kernwright.judge.verdict_builder import VerdictBuilder
from kernwright.judge.worker_pool import WorkerPool

Jobs = Mapping[str, Callable[[], object]]
"""By name. A job that records a stage has the stage's name."""

_BAD_ADDRESS = re.compile(r"Invalid __global__|[Ii]llegal ?(Address|memory)|SEGV|null pointer")
"""What follows from an allocation that failed unnoticed."""


class DeviceTurns(AbstractContextManager["DeviceTurns"]):
    """A large problem leaves no memory to share, and has the device to itself throughout."""

    def __init__(self, pool: WorkerPool, builder: VerdictBuilder) -> None:
        self._pool, self._builder = pool, builder
        self._resources = ExitStack()

    def __enter__(self) -> "DeviceTurns":
        admission = self._pool.target.device_lock().admission
        with ExitStack() as stack:
            stack.enter_context(admission.alone() if self._pool.is_large else admission.shared())
            if self._pool.is_large:
                stack.enter_context(self._pool.holding_device())
            self._resources = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """After a kernel's fault or hang, the device is tested before the next one gets it."""
        with self._holding(shared=False):
            try:
                yield
            except KernelFailure as failure:
                if failure.status in DEVICE_FAULTS:
                    self._pool.require_healthy_device()
                raise

    def untimed(self, jobs: Jobs, on_failure: Callable[[], None]) -> None:
        """Runs the jobs in parallel. One that others may have spoilt runs again, alone."""
        if not jobs:
            return
        with self._holding(shared=True) as hold:
            failures = _failures(jobs)
            if failures:
                on_failure()
        doubtful = {
            name: _as_suspect(job) if isinstance(failures.get(name), FailedInGroup) else job
            for name, job in jobs.items()
            if hold.had_company and self._is_doubtful(name, failures.get(name))
        }
        failure = next((each for name, each in failures.items() if name not in doubtful), None)
        if failure and failure.status not in DEVICE_FAULTS:
            raise failure
        if failure or doubtful:
            with self.alone():
                if failure := failure or next(iter(_failures(doubtful).values()), None):
                    on_failure()
                    raise failure

    def _holding(self, *, shared: bool) -> AbstractContextManager[LockTurn]:
        if self._pool.is_large:
            return nullcontext(LockTurn())
        return self._pool.holding_device(shared=shared)

    def _is_doubtful(self, name: str, failure: KernelFailure | None) -> bool:
        """Others can take a kernel's time or memory. A wrong output or a race is its own."""
        if failure is None:
            stage = self._builder.stages.get(name)
            return stage is not None and stage.outcome == "skipped"
        if failure.status is Status.MEMORY_ERROR:
            return bool(_BAD_ADDRESS.search(failure.message))
        return failure.status in (*DEVICE_FAULTS, Status.INFRASTRUCTURE_ERROR)


def attempt(job: Callable[[], object]) -> KernelFailure | None:
    try:
        job()
    except KernelFailure as failure:
        return failure
    return None


def _as_suspect(job: Callable[[], object]) -> Callable[[], object]:
    return lambda: [job() for _ in range(SUSPECT_TRIES)]


def _failures(jobs: Jobs) -> dict[str, KernelFailure]:
    with ThreadPoolExecutor(len(jobs)) as threads:
        outcomes = zip(jobs, threads.map(attempt, jobs.values()), strict=True)
        return {name: failure for name, failure in outcomes if failure}
