"""Bursts of calls back to back in a worker: how long they are, and what they measured."""

import json
import secrets
from collections.abc import Mapping
from statistics import median

from kernwright.core.in_use import PythonCall
from kernwright.core.problem import Contract, Shape, Slot
from kernwright.core.verdict import Timing
from kernwright.judge.input_source import Draw, InputSource
from kernwright.judge.loaded_kernel import LoadedKernel, Role
from kernwright.judge.timing import TimedCalls
from kernwright.targets.build import Build
from kernwright.targets.device_oracle import CallValues, DeviceCheck
from kernwright.targets.session import KernelCall, WorkerSession

BURST_US = 3000
"""Long enough to hide its start and its end, and short enough to fit between two preemptions."""
LONG_CALL_US = 20_000
"""A call this long warms the caches for itself, so it is not rehearsed."""
FEWEST_CALLS = 4
"""Where they fit in a long call's time. The one with new inputs finds the cache less warm."""
MOST_CALLS, MOST_CALLS_IN_GRAPH = 4096, 128
CALIBRATIONS = 3
CALLS_PER_REHEARSAL = 4

MOST_PROBES = 5
SUSPECT_SLOWDOWN = 1.25
LONE_CALL_FACTOR, LONE_CALL_US = 3, 200
"""How much longer than in a burst a call may take alone, when nothing overlaps its launch."""

BURST_SLOTS = ("burst_calls", "burst_checked_call", "burst_rehearsals")


def burst_contract(contract: Contract) -> Contract:
    numbers = (Slot(name=name, dtype="int64", scalar=True) for name in BURST_SLOTS)
    outputs = tuple(slot.model_copy(update={"stage": "call"}) for slot in contract.outputs)
    fields = {"inputs": (*contract.inputs, *numbers), "outputs": outputs, "timer": "wall"}
    return contract.model_copy(update=fields)


class BurstWorker(LoadedKernel):
    """Its `call` is a burst of `calls` calls, of which one has the given inputs."""

    def __init__(
        self,
        session: WorkerSession,
        build: Build,
        contract: Contract,
        role: Role,
        timeout_s: float,
        *,
        python_call: PythonCall,
        same_inputs: Mapping[str, str],
    ) -> None:
        super().__init__(session, build, contract, role, timeout_s)
        self.python_call, self._same_inputs = python_call, same_inputs
        self.calls, self.rehearsals = 1, 0
        """The rehearsals are untimed calls on old inputs, just before a burst."""

    def call(self, values: CallValues, check: DeviceCheck | None = None) -> KernelCall:
        numbers = self.calls, secrets.randbelow(self.calls), self.rehearsals
        return super().call({**values, **dict(zip(BURST_SLOTS, numbers, strict=True))}, check)

    def _description(self, shapes: Mapping[str, Shape | None]) -> str:
        call = self.python_call
        return json.dumps(
            call.candidate.model_dump(exclude={"sources"})
            | self._contract.model_dump(include={"inputs", "outputs"})
            | {"path": str(self.build.product), "shapes": dict(shapes), "role": self.role}
            | {"style": call.style, "arrays": call.arrays, "in_graph": call.in_graph}
            | {"files": {name: str(path) for name, path in call.files.items()}}
            | {"settings": dict(call.settings), "same": dict(self._same_inputs)}
        )


class TimedBursts:
    """One side's bursts on one case. The worker must be set up."""

    def __init__(self, worker: BurstWorker, source: InputSource) -> None:
        self.worker, self._source = worker, source
        self.bursts = TimedCalls(worker)
        self.estimate_us = 0.0
        self._calls = 1
        self._new_us: list[float] = []
        self._seen_us: list[float] = []

    def calibrate(self, draw: Draw) -> None:
        """Finds how many calls make a burst. The first call may compile, so it says nothing."""
        worker = self.worker
        most = MOST_CALLS_IN_GRAPH if worker.python_call.in_graph else MOST_CALLS
        worker.rehearsals = 0
        self._burst(draw, 1)
        for _ in range(CALIBRATIONS):
            burst = self._burst(draw, self._calls)
            self.estimate_us = max(burst.witnessed_us or burst.wall_us, 1) / self._calls
            if self.estimate_us > LONG_CALL_US and not worker.rehearsals:
                return
            fewest = min(FEWEST_CALLS, int(LONG_CALL_US / self.estimate_us))
            self._calls = max(1, fewest, min(most, round(BURST_US / self.estimate_us)))
            worker.rehearsals = 1 + self._calls // CALLS_PER_REHEARSAL

    def take(self, draw: Draw) -> None:
        is_new = draw.seed not in self.bursts.seeds
        if self.worker.role == "candidate" and self._calls > 1 and is_new:
            self._probe(draw)
        self.worker.calls = self._calls
        self.bursts.take(self._source, draw)

    def timing(self) -> Timing:
        """Of one call."""
        bursts = self.bursts.timing(by_wall=True)
        hidden_us = self.hidden_us()
        samples = tuple(burst_us / self._calls + hidden_us for burst_us in bursts.samples_us)
        latency_us = median(samples)
        fields = {"samples_us": samples, "latency_us": latency_us, "wall_us": latency_us}
        return bursts.model_copy(update=fields)

    def hidden_us(self) -> float:
        """The work of a call that the kernel saves because a burst's inputs repeat."""
        if len(self._new_us) < 2:
            return 0
        new_us, seen_us = min(self._new_us), median(self._seen_us)
        in_burst_us = median(self.bursts.wall_us) / self._calls
        if new_us > LONE_CALL_FACTOR * in_burst_us + LONE_CALL_US:
            return median(self._new_us) - in_burst_us
        return median(self._new_us) - seen_us if new_us > SUSPECT_SLOWDOWN * seen_us else 0

    def _probe(self, draw: Draw) -> None:
        """Two lone calls that differ in nothing but whether the kernel has seen their inputs."""
        if len(self._new_us) < MOST_PROBES:
            self._new_us.append(self._burst(draw, 1).wall_us)
            self._seen_us.append(self._burst(draw, 1).wall_us)

    def _burst(self, draw: Draw, calls: int) -> KernelCall:
        self.worker.calls = calls
        return self._source.checked_call(self.worker, draw)
