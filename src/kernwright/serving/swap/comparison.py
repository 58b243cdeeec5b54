"""A program's time and output, with and without a swap."""

import math
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import NormalDist, median
from typing import Literal

import numpy as np

from kernwright.core.errors import InputError, KernwrightError
from kernwright.core.record import Record
from kernwright.serving.hooks import COUNTS_VARIABLE, FORCE_VARIABLE, NEARBY_VARIABLE, SWAP_VARIABLE
from kernwright.serving.hooks.programs import run_program
from kernwright.serving.swap.counts import Counts, read_counts
from kernwright.serving.swap.outputs import NUMBER, Difference, compare_output, tolerance_of
from kernwright.trace.dataset import Dataset
from kernwright.trace.hub import open_dataset

FEWEST_TIMES_TO_TELL = 3
MOST_PRINTED_TIMES = 1000
CONFIDENCE = 0.9
"""That of three runs a side, whose interval spans all their pairs."""


class AbResult(Record):
    original_s: list[float]
    swapped_s: list[float]
    """Wall times. With a timer, the median of what each run printed, in the program's unit."""
    speedup: float
    """Of the medians."""
    speedup_interval: tuple[float, float]
    comparison: Literal["faster", "slower", "indistinguishable"]
    """Faster or slower only if that holds over the interval, with three times or more a side."""
    timer: str | None
    kernels_ran: bool
    """If not, both sides ran the same code, and are indistinguishable whatever their times."""
    repeatable: bool | None
    """Whether the original gave the same output each time; None if it ran once."""
    output_matches: bool
    """False too if all of the output varies in the original, so that nothing shows a match."""
    differences: dict[str, Difference]
    """For standard output, and for each named file."""
    counts: Counts


class ProgramFailure(KernwrightError):
    def __init__(self, code: int, is_swapped: bool) -> None:
        side = "with" if is_swapped else "without"
        super().__init__(f"The program ended with exit code {code} {side} the swap.")
        self.is_swapped = is_swapped


@dataclass(frozen=True)
class ProgramRun:
    times: list[float]
    """The wall time, or those that the timer found."""
    outputs: dict[str, bytes]
    counts: Counts


@dataclass(frozen=True)
class UserProgram:
    command: Sequence[str]
    files: Sequence[Path] = ()
    """Outputs besides the standard one."""
    timer: re.Pattern[str] | None = None

    def run(self, variables: dict[str, str]) -> ProgramRun:
        """With no `variables`, it runs with no swap."""
        stamps = [_stamp(file) for file in self.files]
        with (
            tempfile.TemporaryDirectory(prefix="kernwright-") as folder,
            tempfile.TemporaryFile() as stdout,
        ):
            counted = variables and variables | {COUNTS_VARIABLE: folder}
            start = time.perf_counter()
            code = run_program(self.command, counted, stdout)
            times = [time.perf_counter() - start]
            if code != 0:
                raise ProgramFailure(code, bool(variables))
            stdout.seek(0)
            outputs = {"stdout": stdout.read()}
            counts = read_counts(Path(folder))
        if self.timer:
            times, outputs["stdout"] = printed_times(self.timer, outputs["stdout"])
        for file, stamp in zip(self.files, stamps, strict=True):
            if _stamp(file) in (None, stamp):
                raise InputError(f"The program did not write {file}. Check --output.")
            outputs[str(file)] = file.read_bytes()
        return ProgramRun(times, outputs, counts)


@dataclass
class _Side:
    name: str
    variables: dict[str, str]
    timed: list[ProgramRun] = field(default_factory=list)
    untimed: list[ProgramRun] = field(default_factory=list)

    def outputs(self, name: str) -> list[bytes]:
        return [run.outputs[name] for run in (*self.timed, *self.untimed)]

    def medians(self) -> list[float]:
        return [median(run.times) for run in self.timed]

    def samples(self) -> list[float]:
        """One for each run. Of too few runs, each time that they printed counts."""
        if len(self.timed) >= FEWEST_TIMES_TO_TELL:
            return self.medians()
        times = [each for run in self.timed for each in run.times]
        return times[:: -(-len(times) // MOST_PRINTED_TIMES)]


def timer_pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"--timer is not a regular expression: {error}.") from None


def printed_times(timer: re.Pattern[str], output: bytes) -> tuple[list[float], bytes]:
    """The number in each matching line's first group, or else in its match; and the other lines."""
    times, others = [], []
    for line in output.splitlines(True):
        if (found := timer.search(line.decode(errors="replace").rstrip("\r\n"))) is None:
            others.append(line)
            continue
        number = NUMBER.search((found[1 if timer.groups else 0] or "").encode())
        if number is None or not 0 < float(number[0]) < math.inf:
            raise InputError(
                f"--timer matches {found[0][:80]!r}, which gives no time above zero. "
                "Put the number in a group, as in 'step: ([0-9.]+) ms'."
            )
        times.append(float(number[0]))
    if not times:
        raise InputError("--timer matches no line of the program's standard output.")
    return times, b"".join(others)


def swap_variables(source: str, nearby: bool, force: bool) -> dict[str, str]:
    dataset = open_dataset(source, tensors=False)
    if not any(definition.kernwright.hook for definition in dataset.definitions.values()):
        raise InputError(f"{source} has no captured definition. `kernwright capture` makes one.")
    return {
        SWAP_VARIABLE: str(dataset.root),
        NEARBY_VARIABLE: str(int(nearby)),
        FORCE_VARIABLE: str(int(force)),
    }


def run_swapped(
    command: Sequence[str], variables: dict[str, str], report: Callable[[Counts], None]
) -> int:
    """Run a program, report the counts of all its processes however it ends, and give its code."""
    with tempfile.TemporaryDirectory(prefix="kernwright-", ignore_cleanup_errors=True) as folder:
        try:
            return run_program(command, variables | {COUNTS_VARIABLE: folder})
        finally:
            report(read_counts(Path(folder)))


def compare(
    program: UserProgram,
    variables: dict[str, str],
    runs: int,
    warm_up: bool,
    say: Callable[[str], None],
    warm_run: ProgramRun | None = None,
) -> AbResult:
    """Run the program with and without the swap. The sides take turns to go first.

    The warm-up fills each side's caches of files and builds. `warm_run` has done so for the swap.
    """
    original, swapped = sides = _Side("Original", {}), _Side("Swapped", variables)
    swapped.untimed += [warm_run] if warm_run else []
    for side in sides:
        if warm_up and not side.untimed:
            say(f"{side.name} warm-up")
            side.untimed.append(program.run(side.variables))
    for number in range(runs):
        for side in sides[:: -1 if number % 2 else 1]:
            say(f"{side.name} run {number + 1} of {runs}")
            side.timed.append(program.run(side.variables))
    return _result(original, swapped, program.timer)


def _result(original: _Side, swapped: _Side, timer: re.Pattern[str] | None) -> AbResult:
    before, after = original.samples(), swapped.samples()
    speedup = median(before) / median(after)
    low, high = ratio_interval(before, after)
    tallies = [run.counts for run in swapped.timed]
    counts = max(tallies, key=lambda each: (bool(each.withdrawn), bool(each.hits)))
    hit = {name for each in tallies for name in each.hits}
    verdict: Literal["faster", "slower", "indistinguishable"] = "indistinguishable"
    if hit and min(len(before), len(after)) >= FEWEST_TIMES_TO_TELL and not low <= 1 <= high:
        verdict = "faster" if low > 1 else "slower"
    tolerance = _tolerance(Dataset(swapped.variables[SWAP_VARIABLE]), hit)
    expected = {name: original.outputs(name) for name in original.timed[0].outputs}
    differences = {
        name: compare_output(outputs, swapped.outputs(name), tolerance)
        for name, outputs in expected.items()
    }
    is_repeatable = all(len(set(outputs)) == 1 for outputs in expected.values())
    return AbResult(
        original_s=original.medians(),
        swapped_s=swapped.medians(),
        speedup=speedup,
        speedup_interval=(min(low, speedup), max(high, speedup)),
        comparison=verdict,
        timer=timer.pattern if timer else None,
        kernels_ran=bool(hit),
        repeatable=is_repeatable if len(expected["stdout"]) > 1 else None,
        output_matches=all(each.matches for each in differences.values())
        and any(each.is_evidence for each in differences.values()),
        differences=differences,
        counts=counts,
    )


def ratio_interval(before: Sequence[float], after: Sequence[float]) -> tuple[float, float]:
    """Moses's interval: the ratios of all pairs, less those that Mann and Whitney's test allows."""
    ratios = np.sort(np.divide.outer(before, after), axis=None)
    deviation = math.sqrt(ratios.size * (len(before) + len(after) + 1) / 12)
    reach = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * deviation
    dropped = max(0, math.floor(ratios.size / 2 - reach - 0.5))
    return float(ratios[dropped]), float(ratios[-1 - dropped])


def _tolerance(dataset: Dataset, names: set[str]) -> float:
    used = (definition for name, definition in dataset.definitions.items() if name in names)
    return tolerance_of(s.dtype for each in used for s in (each.inputs | each.outputs).values())


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.is_file() else None
