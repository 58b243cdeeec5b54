"""Inputs for the calls, and the check of each output. Seeds and references stay private."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np

from kernwright.core.errors import InputError
from kernwright.core.problem import Array, Arrays, Case, HardInput, RandomCase, Values, arrays_in
from kernwright.core.verdict import KernelFailure, Status
from kernwright.judge.loaded_kernel import LoadedKernel
from kernwright.judge.worker_pool import WorkerPool
from kernwright.targets.device_oracle import CallValues, HasDeviceOracle
from kernwright.targets.session import KernelCall
from kernwright.targets.shared_buffer import SharedBuffer

MAX_CACHED_BYTES = 2 << 30
REFERENCE = "reference"

Input = TypeVar("Input")


@runtime_checkable
class HasBaselineChecks(Protocol):
    """A case that allows some baselines what the user's own program does, such as TF32."""

    def for_baseline(self, name: str) -> Case: ...


def secret_seed() -> int:
    return secrets.randbits(63)


def _with_same(inputs: Mapping[str, Input], same: Mapping[str, str]) -> dict[str, Input]:
    return {**inputs, **{name: inputs[other] for name, other in same.items()}}


def _is_undefined(expected: Array) -> bool:
    """Minus infinity is an answer, as in the log-sum-exp of no keys."""
    return not (expected.astype(np.float32, copy=False) < np.inf).all()


@dataclass(frozen=True)
class CallInputs:
    """One call's inputs. They stay in the shared buffer until the next draw."""

    seed: int | None
    inputs: Values
    expected: Arrays | None
    hard: HardInput | None = None

    def with_same(self, same: Mapping[str, str]) -> "CallInputs":
        """Each key of `same` gets the input that it names."""
        return replace(self, inputs=_with_same(self.inputs, same))


@dataclass(frozen=True)
class DeferredInputs:
    """A large call's inputs: drawn on the device for a shipped kernel, and here for any other."""

    seed: int
    same: Mapping[str, str] = field(default_factory=dict)

    def with_same(self, same: Mapping[str, str]) -> "DeferredInputs":
        return replace(self, same=same)


Draw = CallInputs | DeferredInputs


@dataclass(frozen=True)
class StoredInputs:
    """A case's own inputs, for a sanitizer or the profiler."""

    case: Case
    fixed: Values
    inputs: Values
    buffer: SharedBuffer


class InputSource:
    """Draws inputs for one case at a time. All but `stored` need the device held alone."""

    def __init__(self, pool: WorkerPool, buffer: SharedBuffer | None = None) -> None:
        self._pool, self._buffer = pool, buffer or pool.inputs
        self._storing = threading.Lock()
        self._stored: dict[str, StoredInputs] = {}
        self._variant_seeds: dict[str, list[int]] = {}
        self._expected_cache: OrderedDict[tuple[str, int | None], Arrays] = OrderedDict()
        self._last_seed: int | None = None

    def close(self) -> None:
        while self._stored:
            self._stored.popitem()[1].buffer.close()

    def stored(self, case: Case) -> StoredInputs:
        """A small problem's stay in a buffer of their own, which any number of workers may read."""
        if self._pool.is_large:
            return self._draw_stored(case)
        if case.name not in self._stored:
            with self._storing:
                if case.name not in self._stored:
                    own = InputSource(self._pool, SharedBuffer())
                    self._stored[case.name] = own._draw_stored(case)
        return self._stored[case.name]

    def _draw_stored(self, case: Case) -> StoredInputs:
        self.begin(case, None)
        return StoredInputs(case, self.fixed, self.inputs(None), self._buffer)

    def begin(self, case: Case, seed: int | None) -> None:
        """Draw the inputs that set-up sees."""
        buffer = self._buffer
        buffer.used = 0
        self.case = case
        self.fixed = self._shared(case.setup_inputs(seed, buffer.allocate))
        self._fixed_bytes = buffer.used
        self._reference: LoadedKernel | None = None

    def renew_variants(self) -> None:
        """Draw new variants, so that a winner is timed on inputs that no trial has seen."""
        self._variant_seeds.clear()

    def inputs(self, seed: int | None) -> Values:
        buffer = self._buffer
        buffer.used = self._fixed_bytes
        return {**self.fixed, **self._shared(self.case.call_inputs(seed, buffer.allocate))}

    def draw(self, seed: int | None) -> CallInputs:
        inputs = self.inputs(seed)
        return CallInputs(seed, inputs, self._expected(seed, inputs))

    def warm_up_draw(self, *, on_host: bool = False) -> Draw:
        if self._pool.keeps_on_device(self.case) and not on_host:
            return DeferredInputs(secret_seed())
        return self.draw(self._warm_up_seed())

    def warm_up_inputs(self, kernel: LoadedKernel) -> CallValues:
        """For calls that are not checked."""
        if case := self._case_on_device(kernel):
            return self._device_inputs(case, kernel, DeferredInputs(secret_seed()))
        return self.inputs(self._warm_up_seed())

    def timing_draw(self) -> Draw:
        if not self.case.variants:
            return self.warm_up_draw()
        fresh = [secret_seed() for _ in range(self.case.variants)]
        seeds = self._variant_seeds.setdefault(self.case.name, fresh)
        self._last_seed = secrets.choice([s for s in seeds if s != self._last_seed] or seeds)
        return self.draw(self._last_seed)

    def hard_draw(self, case: Case, hard: HardInput, seed: int) -> CallInputs:
        """Begins `case` anew. Raises InputError where the reference has no answer."""
        self.begin(case, seed)
        inputs = self.inputs(None if case.variants else seed)
        hard.change(arrays_in(inputs), np.random.default_rng(seed))
        if self._pool.problem.reference is None:
            return CallInputs(seed, inputs, None, hard)
        try:
            expected = self._run_reference(inputs)
        except KernelFailure as failure:
            raise InputError(failure.message) from None
        if any(map(_is_undefined, expected.values())):
            raise InputError("The reference overflows on it, or gives NaN.")
        return CallInputs(seed, inputs, expected, hard)

    def place(self, draw: CallInputs) -> str:
        """Ends a message about a call."""
        inputs = "the stored input" if draw.seed is None else "new values"
        inputs = f"the hard input '{draw.hard.name}'" if draw.hard else inputs
        return f"(On {self.case.name}, with {inputs}.)"

    def checked_call(self, kernel: LoadedKernel, draw: Draw) -> KernelCall:
        """What the device's check does not pass, the judge's own decides on, and describes."""
        call = None
        if isinstance(draw, DeferredInputs):
            if case := self._case_on_device(kernel):
                call = kernel.call(self._device_inputs(case, kernel, draw), case.device_check)
                if call.has_passed:
                    return call
            draw = self.draw(draw.seed).with_same(draw.same)
        call = call or kernel.call(draw.inputs)
        checked = self.case
        if kernel.role == "baseline" and isinstance(checked, HasBaselineChecks):
            checked = checked.for_baseline(kernel.build.candidate.name)
        if fault := checked.check(draw.inputs, call.outputs, draw.expected):
            raise KernelFailure(Status.INCORRECT, f"{fault} {self.place(draw)}")
        return call

    def check_distribution(self, kernel: LoadedKernel, draw: CallInputs) -> None:
        """Where outputs are random, many calls on one input must follow their distribution."""
        if isinstance(case := self.case, RandomCase) and case.draws:
            calls = (self.checked_call(kernel, draw) for _ in range(case.draws))
            draws = [{name: x.copy() for name, x in call.outputs.items()} for call in calls]
            if fault := case.check_draws(draw.inputs, draws):
                raise KernelFailure(Status.INCORRECT, f"{fault}. {self.place(draw)}")

    def _warm_up_seed(self) -> int | None:
        """Where variants are few, none is spent on a call that is not timed."""
        return None if self.case.variants else secret_seed()

    def _case_on_device(self, kernel: LoadedKernel) -> HasDeviceOracle | None:
        """None for a candidate, which could tamper with a check in its own process."""
        return None if kernel.role == "candidate" else self._pool.keeps_on_device(self.case)

    def _device_inputs(
        self, case: HasDeviceOracle, kernel: LoadedKernel, draw: DeferredInputs
    ) -> CallValues:
        if kernel.session.oracle_case is not case:
            self._buffer.used = self._fixed_bytes
            sources = [self._buffer.adopt(array) for array in case.device_sources]
            kernel.session.open_oracle(self._pool.oracle_library(case), sources)
            kernel.session.oracle_case = case
        drawn = {array.name: array for array in case.device_inputs(draw.seed)}
        return {**self.fixed, **_with_same(drawn, draw.same)}

    def _shared(self, values: Values) -> Values:
        adopt = self._buffer.adopt
        return {k: adopt(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}

    def _expected(self, seed: int | None, inputs: Values) -> Arrays | None:
        if self._pool.problem.reference is None:
            return None
        if seed is not None and not self.case.variants:
            return self._run_reference(inputs)
        key = (self.case.name, seed)
        if key not in self._expected_cache:
            self._expected_cache[key] = {
                k: v.copy() for k, v in self._run_reference(inputs).items()
            }
        self._expected_cache.move_to_end(key)
        in_use = 1 + (self.case.variants or 0)
        while len(self._expected_cache) > in_use and self._cached_bytes() > MAX_CACHED_BYTES:
            self._expected_cache.popitem(last=False)
        return self._expected_cache[key]

    def _cached_bytes(self) -> int:
        return sum(
            array.nbytes for outputs in self._expected_cache.values() for array in outputs.values()
        )

    def _run_reference(self, inputs: Values) -> Arrays:
        pool, reference = self._pool, self._pool.problem.reference
        assert reference is not None
        try:
            if self._reference is None:
                self._reference = pool.load_kept(REFERENCE, pool.build(reference), "reference")
                self._reference.set_up(self.case, self.fixed)
            return self._reference.call(inputs).outputs
        except KernelFailure as failure:
            pool.stop_worker(REFERENCE)
            self._reference = None
            message = f"The reference failed on {self.case.name}: {failure.message}"
            raise KernelFailure(Status.INFRASTRUCTURE_ERROR, message) from None
