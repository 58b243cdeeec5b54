"""The Python processes in which calls are timed in use."""

import math
import threading
from collections.abc import Sequence

from kernwright.core.in_use import HasLibraryCalls, PythonCall
from kernwright.core.verdict import KernelFailure
from kernwright.judge.bursts import BurstWorker, burst_contract
from kernwright.judge.groups import GROUP_TIMEOUT_S
from kernwright.judge.loaded_kernel import Role
from kernwright.judge.worker_pool import WorkerPool
from kernwright.targets.build import Build, build
from kernwright.targets.in_use_worker import in_use_worker
from kernwright.targets.session import WorkerSession
from kernwright.targets.target import Launch


class InUseWorkers:
    """Starts workers for bursts, one for each package and body of code, and ends them."""

    def __init__(self, pool: WorkerPool, *, is_shared: bool, group: Sequence[Build] = ()) -> None:
        """The kernels of a `group` all get the same worker."""
        self._pool, self._group = pool, group
        self.is_shared = is_shared
        """Whether they outlive a verdict, which only shipped code may."""
        self._sessions: dict[object, WorkerSession] = {}
        self._starting = threading.Lock()
        problem = pool.problem
        self.same_inputs = problem.same_inputs if isinstance(problem, HasLibraryCalls) else {}

    def start(self, call: PythonCall) -> WorkerSession:
        """It imports its packages meanwhile, and leaves the device alone until it is used."""
        pool, key = self._pool, self._key(call)
        with self._starting:
            if key not in self._sessions:
                program = in_use_worker(pool.device, call.arrays, list(call.files.values()))
                method = "none" if self._is_trusted(call) else pool.method(call.candidate)
                contract, built = burst_contract(pool.contract), self._build(call)
                given = contract, built, self._is_trusted(call), method
                launch = Launch(*given, in_use=program, others=self._group)
                self._sessions[key] = pool.open(launch)
            return self._sessions[key]

    def take_device(self, call: PythonCall) -> None:
        """Ahead of its use. A worker that cannot is started again then, and says why."""
        try:
            self.start(call).start()
        except KernelFailure:
            self.stop(call)

    def wait_until_loaded(self) -> None:
        for session in list(self._sessions.values()):
            if not session.started:
                session.wait_until_loaded()

    def load(self, call: PythonCall, role: Role) -> BurstWorker:
        pool = self._pool
        timeout_s = min(pool.options.timeout_s, GROUP_TIMEOUT_S if self._group else math.inf)
        given = self.start(call), self._build(call), pool.contract, role, timeout_s
        return BurstWorker(*given, python_call=call, same_inputs=self.same_inputs)

    def stop(self, call: PythonCall) -> None:
        if session := self._sessions.pop(self._key(call), None):
            session.close()

    def close(self) -> None:
        while self._sessions:
            self._sessions.popitem()[1].close()

    def close_used(self) -> None:
        with self._starting:
            for key in [key for key, session in self._sessions.items() if session.started]:
                self._sessions.pop(key).close()

    def _is_trusted(self, call: PythonCall) -> bool:
        return call.style == "library" or self._pool.is_trusted(call.candidate)

    def _key(self, call: PythonCall) -> object:
        return call.arrays, bool(self._group) or self._is_trusted(call) or call.candidate.id

    def _build(self, call: PythonCall) -> Build:
        pool = self._pool
        if call.style == "library":
            return build(call.candidate, pool.contract, pool.device, "none", sanitized=False)
        return pool.build(call.candidate)
