"""A built candidate in a worker."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal

from kernwright.core.problem import Case, Contract, Shape, Values
from kernwright.core.verdict import KernelFailure, Status
from kernwright.targets.build import Build
from kernwright.targets.device_oracle import CallValues, DeviceCheck
from kernwright.targets.session import KernelCall, WorkerSession
from kernwright.targets.workers import describe

Role = Literal["candidate", "template", "baseline", "reference"]

JIT_TIMEOUT_FACTOR = 10
"""A first call may compile and autotune, which is not what the user's timeout is about."""
BASELINE_TIMEOUT_S = 600
"""For baselines and references: the user's timeout is for the kernel."""
SHORTEST_TIMEOUT_S, LONGEST_TIMEOUT_S = 1e-3, 1e9
"""Sockets take a timeout of zero as a mode, and refuse one that is much longer."""

_VENDOR_FILE = re.compile(r"(?:^|/)lib(cusparse|cublas|cudnn|mkl)[^/]*$")
_VENDOR_KERNELS = {
    "cublas": re.compile(r"nvjet_|sm\d+_xmma_gemm|(ampere|turing|volta)_\w*gemm"),
    "cusparse": re.compile(r"_ZN8cusparse"),
    "cudnn": re.compile(r"cudnn_generated|_ZN5cudnn"),
    "PyTorch's attention": re.compile(r"_ZN13pytorch_flash|_Z\d+fmha_cutlass"),
}


class LoadedKernel:
    """Sets up and calls one build in a worker, within its timeouts.

    A kernel's timeout covers its set-ups and calls on one case together. That of a baseline or a
    reference, which serve many verdicts, covers each call.
    """

    def __init__(
        self, session: WorkerSession, build: Build, contract: Contract, role: Role, timeout_s: float
    ) -> None:
        self.session, self.build, self.role = session, build, role
        self._contract = contract
        self._is_exempt = role in ("baseline", "reference")
        self._timeout_s = max(timeout_s, BASELINE_TIMEOUT_S) if self._is_exempt else timeout_s
        self._case_name: str | None = None
        self._spent_s = 0.0
        self._may_compile = False
        self.setup_us = 0.0

    def set_up(self, case: Case, values: Values) -> None:
        shapes = case.output_shapes()
        if case.name != self._case_name:
            self._case_name, self._spent_s = case.name, 0.0
        self._may_compile = self._is_jit_compiled()
        with self._request() as left_s:
            self.session.load(self._description(shapes), left_s)
            self.setup_us = self.session.set_up(self.build.candidate.params, values, shapes, left_s)
        self._spend(self.setup_us)

    def call(self, values: CallValues, check: DeviceCheck | None = None) -> KernelCall:
        with self._request() as left_s:
            call = self.session.call(values, left_s, check)
        self._spend(max(call.wall_us, call.witnessed_us or 0))
        self._may_compile = False
        return call

    def warm_up(self, values: CallValues) -> None:
        """An unchecked call. A candidate gets none until it has been timed, or it could idle."""
        with self._request() as left_s:
            self.session.warm_up(values, left_s)

    def switch_plans(self) -> None:
        """Later set-ups and calls go to the other of the worker's two plans."""
        with self._request() as left_s:
            self.session.switch_plans(left_s)

    def drop_other_plan(self) -> None:
        self.switch_plans()
        with self._request() as left_s:
            self.session.drop_plan(left_s)
        self.switch_plans()

    def vendors(self) -> set[str]:
        """The vendors' libraries that it has used so far, by what was loaded and what ran."""
        found = set()
        for library in self.session.libraries:
            if file := _VENDOR_FILE.search(library):
                found.add(file[1])
            elif "/" not in library and ".so" not in library:
                found.add(library)
        if not self.build.is_native:  # A native kernel's names are its own to choose.
            for vendor, pattern in _VENDOR_KERNELS.items():
                found |= {vendor for name in self.session.kernels if pattern.match(name)}
        return found

    def _description(self, shapes: Mapping[str, Shape | None]) -> str:
        return describe(self.build, self._contract, shapes, self.role)

    @contextmanager
    def _request(self) -> Iterator[float]:
        """Gives the seconds that are left, and puts a failure in the user's terms."""
        allowed_s = self._timeout_s * (JIT_TIMEOUT_FACTOR if self._may_compile else 1)
        try:
            yield min(max(allowed_s - self._spent_s, SHORTEST_TIMEOUT_S), LONGEST_TIMEOUT_S)
        except KernelFailure as failure:
            message = self._name_inputs(failure.message)
            if failure.status is Status.TIMEOUT and self._spent_s > SHORTEST_TIMEOUT_S:
                message = (
                    f"The kernel did not finish within {allowed_s:g} s, which --timeout allows "
                    f"for its set-up and all its calls on {self._case_name}."
                )
            raise type(failure)(failure.status, message) from None

    def _spend(self, microseconds: float) -> None:
        if not (self._is_exempt or self._may_compile):
            self._spent_s += microseconds / 1e6

    def _is_jit_compiled(self) -> bool:
        sources = self.build.candidate.sources.values()
        words = ("triton", "tilelang", "compile", "cpp_extension", "flashinfer", "fla.")
        return not self.build.is_native and any(word in text for text in sources for word in words)

    def _name_inputs(self, message: str) -> str:
        for number, slot in enumerate(self._contract.inputs):
            message = message.replace(f"changed input {number},", f"changed its input {slot.name},")
        return message
