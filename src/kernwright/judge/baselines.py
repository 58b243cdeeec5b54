"""Finds the fastest correct baseline, and keeps its worker running."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import geometric_mean, median

from kernwright.core.candidate import Candidate
from kernwright.core.problem import Case
from kernwright.core.record import digest
from kernwright.core.verdict import BaselineResult, Effort, KernelFailure, Status, Timing
from kernwright.judge.input_source import Draw, InputSource, secret_seed
from kernwright.judge.loaded_kernel import LoadedKernel
from kernwright.judge.noise import could_be_faster
from kernwright.judge.timing import PLANS, SamplingPlan, TimedCalls, take_rounds
from kernwright.judge.worker_pool import WorkerPool
from kernwright.targets.workers import IN_GRAPH

NO_BASELINE = "none"
RANKING_PLAN = SamplingPlan(fewest=3, fewest_if_slow=1, most=15, budget_s=0.15)
CLEARLY_SLOWER = 1.5
HOPELESS = 30
WORTH_REPLAYING = 3
"""A graph only shortens the gaps between launches, and those count for little already."""


class BaselineFailure(Exception):
    """The baseline in use failed and is dropped, and the next one may be tried."""


class Baselines:
    """A problem's baselines, ranked by speed. Use only while holding the device's lock."""

    def __init__(self, pool: WorkerPool, source: InputSource, cases: Sequence[Case]) -> None:
        self._pool, self._source, self._cases = pool, source, cases
        self._ranking: list[Candidate] | None = None
        self._timings: dict[tuple[str, str], Timing] = {}
        self._latencies_us: dict[str, float] = {}
        self._failures: dict[str, str] = {}
        self.is_ranking_disturbed = False
        """Whether a baseline may have lost only because other programs took its CPU."""

    def best(self) -> Candidate | None:
        if self._ranking is None:
            self._ranking = self._rank()
        return next((c for c in self._ranking if c.name not in self._failures), None)

    def rank_again(self) -> None:
        self._timings.clear()
        self._latencies_us.clear()
        self._ranking = self._rank()

    def result(self, latency_us: float | None = None) -> BaselineResult | None:
        """None until the baselines have been compared, which this does not trigger."""
        if self._ranking is None:
            return None
        best = self.best()
        return BaselineResult(
            name=best.name if best else NO_BASELINE,
            latency_us=(latency_us or self._latencies_us.get(best.name)) if best else None,
            alternatives_us=dict(self._latencies_us),
            failures=dict(self._failures),
        )

    def load(self, baseline: Candidate) -> LoadedKernel:
        with self._dropped_on_failure(baseline):
            return self._pool.load_kept(
                worker_key(baseline), self._pool.build(baseline), "baseline"
            )

    def prepare(
        self, baseline: Candidate, side: TimedCalls, warm_ups: int
    ) -> Callable[[Draw], None]:
        """Set a baseline up on the current case, warm it up, and return its timed call."""
        source, loaded = self._source, side.loaded
        with self._dropped_on_failure(baseline):
            loaded.set_up(source.case, source.fixed)
            for _ in range(warm_ups):
                loaded.warm_up(source.warm_up_inputs(loaded))

        def turn(draw: Draw) -> None:
            with self._dropped_on_failure(baseline):
                side.take(source, draw)

        return turn

    def time_alone(self, case: Case) -> Timing | None:
        """The best baseline's time, measured once and not interleaved with a kernel."""
        while best := self.best():
            with suppress(BaselineFailure):
                return self._measure(best, case, PLANS[Effort.TUNE], None)
        return None

    def measure_all(self) -> None:
        timings = [timing.latency_us for case in self._cases if (timing := self.time_alone(case))]
        if (best := self.best()) and timings:
            self._latencies_us.setdefault(best.name, geometric_mean(timings))

    @contextmanager
    def _dropped_on_failure(self, baseline: Candidate) -> Iterator[None]:
        """A failure inside is the baseline's, and never the kernel's."""
        try:
            yield
        except KernelFailure as failure:
            self._failures[baseline.name] = f"{failure.status}: {_cause(failure.message)}"
            self._pool.stop_worker(worker_key(baseline))
            if failure.status in (Status.TIMEOUT, Status.MEMORY_ERROR):
                self._pool.require_healthy_device()
            raise BaselineFailure from None

    def _rank(self) -> list[Candidate]:
        baselines = list(self._pool.baselines)
        if len(baselines) == 1 and not self._can_replay(baselines[0]):
            return baselines  # It is checked on every call that it is timed on.
        self._compare(baselines)
        limit_us = WORTH_REPLAYING * min(self._latencies_us.values(), default=0)
        replays = [
            each.renamed(each.name + IN_GRAPH)
            for each in baselines
            if self._can_replay(each) and self._latencies_us.get(each.name, math.inf) <= limit_us
        ]
        self._compare(replays)
        working = [c for c in (*baselines, *replays) if c.name in self._latencies_us]
        working.sort(key=lambda baseline: self._latencies_us[baseline.name])
        self.is_ranking_disturbed = any(
            could_be_faster(self._timings[c.name, k.name], self._timings[working[0].name, k.name])
            for c in working[1:]
            for k in self._cases
        )
        for key in {worker_key(c) for c in baselines} - {worker_key(c) for c in working[:1]}:
            self._pool.stop_worker(key)
        return working

    def _can_replay(self, baseline: Candidate) -> bool:
        return self._pool.device.kind == "cuda" and baseline.binding != "kernwright"

    def _compare(self, baselines: Sequence[Candidate]) -> None:
        for baseline in (each for each in baselines if each.name not in self._failures):
            with suppress(BaselineFailure):
                self._latencies_us[baseline.name] = self._latency_us(baseline)

    def _latency_us(self, baseline: Candidate) -> float:
        """Over all cases, the smallest first, so that a hopeless baseline meets no large one."""
        leader = min(self._latencies_us, key=self._latencies_us.__getitem__, default=None)
        cases = sorted(self._cases, key=lambda case: case.floor_bytes())
        timings, slowdowns = [], []
        for case in cases:
            lead = self._timings[leader, case.name] if leader else None
            fastest_us = lead.latency_us if lead and len(cases) == 1 else None
            timings.append(own := self._measure(baseline, case, RANKING_PLAN, fastest_us))
            # By its best sample, since a busy machine only ever adds time.
            slowdowns.append(min(own.samples_us) / lead.latency_us if lead else 1)
            if case is not cases[-1] and (slowdown := geometric_mean(slowdowns)) > HOPELESS:
                self._failures[baseline.name] = (
                    f"dropped at {case.name}, being {slowdown:.0f} times slower than {leader}"
                )
                raise BaselineFailure
        return geometric_mean([timing.latency_us for timing in timings])

    def _measure(
        self, baseline: Candidate, case: Case, plan: SamplingPlan, fastest_us: float | None
    ) -> Timing:
        if (baseline.name, case.name) not in self._timings:
            source, side = self._source, TimedCalls(self.load(baseline))

            def has_lost() -> bool:
                enough = len(side.samples_us) > 1 or median(side.wall_us) > 1e6 * plan.budget_s
                return enough and min(side.samples_us) > CLEARLY_SLOWER * (
                    fastest_us or float("inf")
                )

            source.begin(case, secret_seed())
            take_rounds(source, [self.prepare(baseline, side, warm_ups=1)], plan, has_lost)
            self._timings[baseline.name, case.name] = side.timing()
        return self._timings[baseline.name, case.name]


def _cause(message: str) -> str:
    """Of a traceback, only the error's first line: `torch.compile` adds a page of advice."""
    if not message.startswith('File "'):
        return message
    return next((line for line in message.splitlines()[1:] if line[:1].strip()), message)


def worker_key(baseline: Candidate) -> tuple[str, str]:
    """The algorithms of one library share a worker, and so do the forms of a reference."""
    return "baseline", digest(baseline.sources, baseline.binding)
