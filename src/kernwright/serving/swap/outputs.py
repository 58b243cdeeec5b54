"""Whether a program writes the same with a swap as without."""

import io
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import zip_longest
from statistics import median_low

import numpy as np

from kernwright.core.problem import Array
from kernwright.core.record import Record

SHOWN_CHARACTERS = 200
TOLERANCES = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
"""Relative. Four units in the last place of a 16-bit type, and room for float32's long sums."""
NUMBER = re.compile(rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_REAL = re.compile(rb"\.\d|[eE][-+]")


class Difference(Record):
    identical: bool
    max_absolute: float | None = None
    max_relative: float | None = None
    """Both are None unless the outputs differ only in their numbers."""
    first_line: tuple[str, str] | None = None
    """The first line that differs: the original's, and the swapped run's."""
    matches: bool = False
    """Text and integers are the same, and reals to the precision of the kernels' types."""
    lines_left_out: int = 0
    """They differ among the original's own runs."""
    lines_compared: int = 0

    @property
    def is_evidence(self) -> bool:
        """A NumPy file has no lines, and always is."""
        return bool(self.lines_compared or self.lines_left_out == 0)


def tolerance_of(dtypes: Iterable[str]) -> float:
    return max(TOLERANCES.get(dtype, 0.0) for dtype in ("float32", *dtypes))


def compare_output(
    originals: Sequence[bytes], swapped: Sequence[bytes], tolerance: float
) -> Difference:
    """Of one output over all runs, for the swapped run that is furthest from the original."""
    if originals[0].startswith(np.lib.format.MAGIC_PREFIX):
        found = [_compare_arrays(originals[0], output, tolerance) for output in swapped]
    else:
        steady = _SteadyLines.of(originals)
        found = [steady.compare(output, tolerance) for output in swapped]
    return min(found, key=lambda each: (each.matches, each.identical))


@dataclass(frozen=True)
class _SteadyLines:
    """The lines on which all runs of the original agree."""

    first: bytes
    varying: dict[int, frozenset[int] | None] = field(default_factory=dict)
    """By line number, where the runs have equally many lines: see `_varying_figures`."""
    common: frozenset[bytes] | None = None
    """Otherwise, the lines that every run has."""

    @classmethod
    def of(cls, originals: Sequence[bytes]) -> "_SteadyLines":
        runs = [output.splitlines(True) for output in originals]
        if len(set(map(len, runs))) > 1:
            return cls(originals[0], common=frozenset(runs[0]).intersection(*runs))
        versions = enumerate(zip(*runs, strict=True))
        varying = {at: _varying_figures(lines) for at, lines in versions if len(set(lines)) > 1}
        return cls(originals[0], varying)

    def _in(self, output: bytes) -> list[bytes]:
        lines = output.splitlines(True)
        if self.common is not None:
            return [line for line in lines if line in self.common]
        return [line for at, line in enumerate(lines) if at not in self.varying]

    def _beside_figures(self, output: bytes) -> list[bytes]:
        """The steady words of lines such as `Paris (0.31 s)`."""
        return [
            b" ".join(word for place, word in enumerate(line.split()) if place not in figures)
            for at, line in enumerate(output.splitlines())
            if (figures := self.varying.get(at))
        ]

    def compare(self, output: bytes, tolerance: float) -> Difference:
        expected, actual = self._in(self.first), self._in(output)
        pairs = zip_longest(
            expected + self._beside_figures(self.first),
            actual + self._beside_figures(output),
            fillvalue=b"",
        )
        wrong = next((pair for pair in pairs if not _lines_match(*pair, tolerance)), None)
        facts = {
            "matches": wrong is None,
            "lines_compared": len(expected),
            "lines_left_out": len(self.first.splitlines()) - len(expected),
            **({"first_line": _shown(*wrong)} if wrong else {}),
        }
        return difference(b"".join(expected), b"".join(actual)).model_copy(update=facts)


def _varying_figures(versions: Sequence[bytes]) -> frozenset[int] | None:
    """The places of the words that differ, or None unless they all hold numbers."""
    words = [line.split() for line in versions]
    if len(set(map(len, words))) > 1:
        return None
    differing = {at: each for at, each in enumerate(zip(*words, strict=True)) if len(set(each)) > 1}
    are_figures = all(NUMBER.search(word) for each in differing.values() for word in each)
    return frozenset(differing) if are_figures else None


def _lines_match(original: bytes, swapped: bytes, tolerance: float) -> bool:
    if original == swapped:
        return True
    # A table's padding and NumPy's depend on the digits.
    texts = [[part.split() for part in NUMBER.split(line)] for line in (original, swapped)]
    pairs = list(zip(NUMBER.findall(original), NUMBER.findall(swapped), strict=False))
    reals = [pair for pair in pairs if any(map(_REAL.search, pair))]
    if texts[0] != texts[1] or not reals or any(a != b for a, b in set(pairs) - set(reals)):
        return False
    # A value near zero is as inexact as its neighbours.
    usual = median_low(abs(float(expected)) for expected, _ in reals)
    return all(_reals_match(*pair, usual, tolerance) for pair in reals)


def _reals_match(original: bytes, swapped: bytes, usual: float, tolerance: float) -> bool:
    expected, actual = Decimal(original.decode()), Decimal(swapped.decode())
    last_place = Decimal(1).scaleb(min(int(x.as_tuple().exponent) for x in (expected, actual)))
    excess = float(abs(actual - expected) - last_place)  # Printing may round either way.
    return excess <= tolerance * max(abs(float(expected)), usual)


def _compare_arrays(original: bytes, swapped: bytes, tolerance: float) -> Difference:
    found = difference(original, swapped)
    is_close = found.max_relative is not None and found.max_relative <= tolerance
    matches = found.identical or (is_close and np.load(io.BytesIO(original)).dtype.kind == "f")
    return found.model_copy(update={"matches": matches})


def _shown(original: bytes, swapped: bytes) -> tuple[str, str]:
    first, second = (line.decode(errors="replace").rstrip() for line in (original, swapped))
    return first[:SHOWN_CHARACTERS], second[:SHOWN_CHARACTERS]


def difference(original: bytes, swapped: bytes) -> Difference:
    """Compares NumPy files entry by entry, and anything else as text that may hold numbers."""
    if original == swapped:
        return Difference(identical=True, max_absolute=0.0, max_relative=0.0)
    if original.startswith(np.lib.format.MAGIC_PREFIX):
        return _of_arrays(original, swapped)
    lines = zip_longest(original.splitlines(True), swapped.splitlines(True), fillvalue=b"")
    shown = _shown(*next(pair for pair in lines if pair[0] != pair[1]))
    if NUMBER.split(original) != NUMBER.split(swapped):
        return Difference(identical=False, first_line=shown)
    expected, actual = (
        np.array([float(n) for n in NUMBER.findall(t)]) for t in (original, swapped)
    )
    return _of_numbers(expected, actual).model_copy(update={"first_line": shown})


def _of_arrays(original: bytes, swapped: bytes) -> Difference:
    with suppress(ValueError, TypeError, EOFError):
        expected, actual = (np.load(io.BytesIO(data)).astype(float) for data in (original, swapped))
        if expected.shape == actual.shape:
            return _of_numbers(expected, actual)
    return Difference(identical=False)


def _of_numbers(expected: Array, actual: Array) -> Difference:
    """The relative difference is over the largest magnitude, since single values may be near 0."""
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    absolute = float(np.abs(actual[~same] - expected[~same]).max(initial=0))
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    relative = absolute / scale if scale else math.inf
    return Difference(identical=False, max_absolute=absolute, max_relative=relative)
