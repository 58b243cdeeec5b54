"""The judge's builds, worker processes, shared buffers and device lock, for one problem."""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from weakref import WeakSet

from kernwright.core.candidate import Candidate
from kernwright.core.errors import MachineError
from kernwright.core.phase_lock import LockTurn
from kernwright.core.problem import Case, Problem
from kernwright.core.verdict import KernelFailure
from kernwright.judge.loaded_kernel import LoadedKernel, Role
from kernwright.judge.options import JudgeOptions, confinement
from kernwright.runtime.trust import unconfined_code
from kernwright.targets.build import Build, build
from kernwright.targets.device_oracle import HasDeviceOracle, oracle_library
from kernwright.targets.sandbox import Method
from kernwright.targets.session import Purpose, WorkerSession
from kernwright.targets.shared_buffer import SharedBuffer
from kernwright.targets.target import Launch, Target

LARGE_CASE_BYTES = 32 << 20
ON_DEVICE_BYTES = {"cuda": LARGE_CASE_BYTES, "cpu": math.inf}
"""Shipped kernels' larger cases are drawn and checked on the device. A CPU has no bus to spare."""

_copy_speeds: dict[object, float] = {}


class WorkerPool:
    """Builds kernels and starts workers. Its buffers and kept workers need the device's lock."""

    def __init__(self, problem: Problem, target: Target, options: JudgeOptions) -> None:
        self.problem, self.target, self.options = problem, target, options
        self.contract, self.device = problem.contract, target.device
        self.inputs = SharedBuffer()
        self._trusted_outputs = SharedBuffer()
        self._kept: dict[object, WorkerSession] = {}
        self._trusted: WeakSet[WorkerSession] = WeakSet()
        self._usage = threading.local()
        self.under_way: list[Candidate] = []
        """The kernels that are built and have no verdict yet."""

    def close(self) -> None:
        self.stop_workers()
        self.inputs.close()
        self._trusted_outputs.close()

    @functools.cached_property
    def baselines(self) -> Sequence[Candidate]:
        return self.problem.baselines(self.device)

    @functools.cached_property
    def _shipped(self) -> set[str]:
        templates = (template.candidate for template in self.problem.templates(self.device))
        return unconfined_code((*templates, *self.baselines))

    def is_trusted(self, candidate: Candidate) -> bool:
        return candidate.code_id in self._shipped

    def method(self, candidate: Candidate) -> Method:
        return "none" if self.is_trusted(candidate) else confinement(self.options.allow_unconfined)

    def build(self, candidate: Candidate, *, sanitized: bool = False) -> Build:
        method = self.method(candidate)
        return build(candidate, self.contract, self.device, method, sanitized=sanitized)

    def build_jobs(self, candidate: Candidate, purpose: Purpose) -> list[Callable[[], object]]:
        """The kernel's build and its worker's, which may run in parallel."""
        sanitized = purpose != "timing" and self.device.kind == "cpu"
        return [
            lambda: self.build(candidate, sanitized=sanitized),
            lambda: self.target.program(self.contract, candidate, purpose),
        ]

    def launch(self, built: Build, purpose: Purpose = "timing", tool: Sequence[str] = ()) -> Launch:
        trusted, method = self.is_trusted(built.candidate), self.method(built.candidate)
        return Launch(self.contract, built, trusted, method, purpose, tool)

    def open(self, launch: Launch, inputs: SharedBuffer | None = None) -> WorkerSession:
        """Untrusted workers get their own output buffer, which never held a right answer."""
        if launch.trusted and launch.purpose == "timing":
            session = self.target.open(launch, self.inputs, self._trusted_outputs)
            self._trusted.add(session)
            return session
        with ExitStack() as on_failure:
            outputs = SharedBuffer()
            on_failure.callback(outputs.close)
            session = self.target.open(launch, inputs or self.inputs, outputs)
            session.on_close(on_failure.pop_all().close)
        return session

    def load(
        self, session: WorkerSession, built: Build, role: Role, slowdown: int = 1
    ) -> LoadedKernel:
        return LoadedKernel(session, built, self.contract, role, self.options.timeout_s * slowdown)

    def load_kept(self, key: object, built: Build, role: Role) -> LoadedKernel:
        """Load a kernel in a worker that keeps running until `stop_worker(key)`."""
        if key not in self._kept:
            self._kept[key] = self.open(self.launch(built))
        return self.load(self._kept[key], built, role)

    def preload(self, key: object, candidate: Candidate) -> None:
        """Start a kept worker ahead of its use. Only before any thread has held the device."""
        self.load_kept(key, self.build(candidate), "baseline").session.wait_until_loaded()

    def stop_worker(self, key: object) -> None:
        if session := self._kept.pop(key, None):
            session.close()

    @functools.cached_property
    def is_large(self) -> bool:
        sizes = (case.floor_bytes() for case in self.problem.cases(acceptance=True))
        return max(sizes, default=0) > LARGE_CASE_BYTES

    def keeps_on_device(self, case: Case) -> HasDeviceOracle | None:
        is_large = case.floor_bytes() > ON_DEVICE_BYTES[self.device.kind]
        return case if is_large and isinstance(case, HasDeviceOracle) else None

    def oracle_library(self, case: HasDeviceOracle) -> Path:
        return oracle_library(case.device_oracle, self.device)

    def oracle_jobs(self) -> list[Callable[[], object]]:
        cases = filter(None, map(self.keeps_on_device, self.problem.cases(acceptance=True)))
        return [functools.partial(self.oracle_library, case) for case in islice(cases, 1)]

    def group_size(self, candidate: Candidate, most: int) -> int:
        """How many kernels may share this one's process for a check. 1 means none but itself."""
        alike = sum(map(self._may_join_group, list(self.under_way)))
        return max(1, min(alike, most)) if self._may_join_group(candidate) else 1

    def _may_join_group(self, candidate: Candidate) -> bool:
        """A Python kernel leaves too much behind in its process. A trusted one is unconfined."""
        is_native = candidate.binding == "kernwright"
        return is_native and not (self.is_large or self.is_trusted(candidate))

    @property
    def is_crowded(self) -> bool:
        """Whether idle workers had better end: each holds a case twice, or on a GPU many times.

        Not those of tensor problems, which import PyTorch and take seconds to start again.
        """
        return self.contract.arrays == "numpy" and self.is_large

    def stop_workers(self) -> None:
        """End every kept worker. Each starts again when it is next needed."""
        for key in list(self._kept):
            self.stop_worker(key)

    @contextmanager
    def holding_device(self, *, shared: bool = False) -> Iterator[LockTurn]:
        lock, hold = self.target.device_lock(), LockTurn()
        try:
            with lock.shared() if shared else lock.alone() as hold:
                yield hold
        finally:
            self._usage.seconds = getattr(self._usage, "seconds", 0.0) + hold.seconds

    def take_device_seconds(self) -> float:
        """How long this thread has held the device since it last asked."""
        return float(vars(self._usage).pop("seconds", 0.0))

    def copy_bytes_per_s(self) -> float:
        """Copy bandwidth, measured once per device. Reuses a trusted worker if one runs."""
        if self.device not in _copy_speeds:
            spare = next((s for s in self._kept.values() if s in self._trusted), None)
            _copy_speeds[self.device] = spare.copy_bytes_per_s() if spare else self._measure_copy()
        return _copy_speeds[self.device]

    def require_healthy_device(self) -> None:
        """After a fault or a hang, see that the GPU works before anything else is blamed."""
        if self.device.kind != "cuda":
            return
        try:
            self._measure_copy()
        except KernelFailure as failure:
            raise MachineError(
                f"The GPU no longer works after a kernel's fault. {failure.message} "
                "Look at `nvidia-smi`; the same command goes on from here."
            ) from None

    def _measure_copy(self) -> float:
        with self.open(Launch(self.contract, None, trusted=True)) as session:
            return session.copy_bytes_per_s()
