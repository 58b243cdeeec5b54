"""The timed loop, and the plausibility checks on what it measured."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from kernwright.core.problem import Contract
from kernwright.core.verdict import Effort, KernelFailure, Status, Timing
from kernwright.judge.input_source import Draw, InputSource
from kernwright.judge.loaded_kernel import LoadedKernel

HOPELESS_SLOWDOWN = 5
HOPELESS_AFTER = 3
SLOW_ROUND_S = 0.3
"""Where one round of calls and checks takes this long, the calls are long and steady."""
MAX_EXTRA_ROUNDS = 2
SHORTEST_US = 1e-3

DISTURBED_US = 100
DISTURBED_SHARE = 0.1
FEWEST_QUIET_SAMPLES = 3
LARGEST_WAITING_SHARE = 0.999

CLOCK_SLACK_US = 5
CLOCK_TAMPERED_US = 300
HOST_WORK_US = 500
HOST_WORK_FACTOR = 4


@dataclass(frozen=True)
class SamplingPlan:
    """Take `fewest` rounds, then more while the budget lasts."""

    fewest: int
    fewest_if_slow: int
    most: int
    budget_s: float


PLANS = {
    Effort.TUNE: SamplingPlan(fewest=2, fewest_if_slow=1, most=15, budget_s=0.12),
    Effort.TRIAL: SamplingPlan(fewest=7, fewest_if_slow=4, most=30, budget_s=1.0),
    Effort.FINAL: SamplingPlan(fewest=9, fewest_if_slow=5, most=60, budget_s=1.5),
}
ALONE_PLAN = SamplingPlan(fewest=5, fewest_if_slow=3, most=41, budget_s=0.15)


def plan_for(effort: Effort, contract: Contract, case_count: int) -> SamplingPlan:
    """For each of so many cases, which share the time."""
    plan = replace(PLANS[effort], budget_s=PLANS[effort].budget_s / case_count)
    if effort is Effort.FINAL and (asked := contract.samples):
        return replace(plan, fewest=asked, fewest_if_slow=asked, most=max(asked, plan.most))
    return plan


@dataclass
class TimedCalls:
    """One kernel's timed calls on one case."""

    loaded: LoadedKernel
    wall_us: list[float] = field(default_factory=list)
    span_us: list[float] = field(default_factory=list)
    clock_gaps_us: list[float] = field(default_factory=list)
    waiting_shares: list[float] = field(default_factory=list)
    """Zero for a call that other programs did not disturb."""
    seeds: list[int | None] = field(default_factory=list)
    scratch_bytes: int = 0

    @property
    def samples_us(self) -> list[float]:
        return self.span_us if self.loaded.session.has_span else self.wall_us

    def take(self, source: InputSource, draw: Draw) -> None:
        call = source.checked_call(self.loaded, draw)
        self.wall_us.append(max(call.wall_us, SHORTEST_US))
        self.span_us.append(max(call.span_us, SHORTEST_US))
        share = min(call.waited_us / self.wall_us[-1], LARGEST_WAITING_SHARE)
        is_disturbed = call.waited_us > DISTURBED_US and share > DISTURBED_SHARE
        self.waiting_shares.append(share if is_disturbed else 0)
        self.seeds.append(draw.seed)
        self.scratch_bytes = max(self.scratch_bytes, call.scratch_bytes)
        if call.witnessed_us is not None:
            self.clock_gaps_us.append(call.witnessed_us - call.wall_us)

    def timing(self, *, by_wall: bool = False) -> Timing:
        samples, shares = self.wall_us if by_wall else self.samples_us, self.waiting_shares
        quiet = [sample for sample, share in zip(samples, shares, strict=True) if not share]
        # An untrusted kernel keeps all its samples: it could disturb its own expensive calls.
        if len(quiet) >= FEWEST_QUIET_SAMPLES and self.loaded.role != "candidate":
            samples, shares = quiet, [0]
        return Timing(
            samples_us=tuple(samples),
            latency_us=median(samples),
            wall_us=median(self.wall_us),
            setup_us=self.loaded.setup_us,
            scratch_bytes=self.scratch_bytes,
            waiting_share=median(shares),
        )


def take_rounds(
    source: InputSource,
    turns: Sequence[Callable[[Draw], None]],
    plan: SamplingPlan,
    give_up: Callable[[], bool],
) -> None:
    """Each round gives new inputs to every side, in random order. No side can tell the last."""
    start, rounds = time.monotonic(), 0
    extra = secrets.randbelow(MAX_EXTRA_ROUNDS + 1) if len(turns) > 1 else 0
    while True:
        draw = source.timing_draw()
        for turn in secrets.SystemRandom().sample(turns, len(turns)):
            turn(draw)
        rounds += 1
        elapsed_s = time.monotonic() - start
        is_slow = elapsed_s > rounds * SLOW_ROUND_S
        fewest = plan.fewest_if_slow if is_slow else plan.fewest + extra
        is_done = rounds >= plan.most + extra or elapsed_s > plan.budget_s
        if give_up() or (rounds >= fewest and is_done):
            return


def is_hopeless(kernel: TimedCalls, baseline: TimedCalls, variants: int | None) -> bool:
    """Not before a variant has come again, which shows whether the kernel remembers answers."""
    if len(kernel.samples_us) < max(HOPELESS_AFTER, 1 + (variants or 0)):
        return False
    return min(kernel.samples_us) > HOPELESS_SLOWDOWN * median(baseline.samples_us)


def refuse_impossible(kernel: TimedCalls, compulsory_bytes: int, peak_bytes_per_s: float) -> None:
    least_us = 1e6 * compulsory_bytes / peak_bytes_per_s
    latency_us = median(kernel.samples_us)
    if latency_us < least_us:
        raise KernelFailure(
            Status.REJECTED,
            f"A time of {latency_us:.3g} µs is impossible: reading the {compulsory_bytes:,} bytes "
            f"that any kernel needs takes this device at least {least_us:.3g} µs.",
        )


def cross_check_clock(kernel: TimedCalls, baseline: TimedCalls | None) -> None:
    """The operating system stamps both ends of a call, and finds it longer by a steady margin.

    A kernel is charged for any more than that. It is refused if most of its time went missing.
    """
    if len(kernel.clock_gaps_us) != len(kernel.wall_us):
        return
    gap_us = median(kernel.clock_gaps_us)
    if gap_us > max(CLOCK_TAMPERED_US, median(kernel.wall_us)):
        raise KernelFailure(
            Status.REJECTED,
            f"The worker's clock was tampered with: calls took {gap_us:.0f} µs more than it says.",
        )
    if baseline and baseline.clock_gaps_us:
        usual_us = median(baseline.clock_gaps_us)
        if gap_us > usual_us + CLOCK_SLACK_US:
            kernel.wall_us = [wall_us + gap_us - usual_us for wall_us in kernel.wall_us]


def works_outside_span(kernel: TimedCalls, baseline: TimedCalls) -> bool:
    """Whether the span hides so much of the kernel's call that only wall time is fair."""
    if not kernel.loaded.session.has_span:
        return False
    own_us, usual_us = (median(side.wall_us) - median(side.span_us) for side in (kernel, baseline))
    return own_us > max(HOST_WORK_US, HOST_WORK_FACTOR * usual_us)
