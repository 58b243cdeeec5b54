"""Checking a sampler, whose answers are random: each token, then the distribution of many.

The published references take the top k, renormalise, and keep the token that crosses p.
FlashInfer-Bench's own check, used in compatibility mode, does not renormalise, and allows the
tokens whose cumulative mass is at most p + 0.05.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator as Rng

from kernwright.core.problem import Array, Arrays, Values
from kernwright.trace.format import Definition

MASS_SLACK, COMPATIBLE_DISTANCE = 0.05, 0.2
"""FlashInfer-Bench's."""
ROUNDING_SLACK = 1e-3
FALSE_ALARM = 1e-9
"""How likely each test is to fail a right sampler."""
POOLED_DRAWS = 1000
MIN_DRAWS = 16
LAGS = range(1, 9)
NO_LIMITS = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}


def is_sampling(definition: Definition) -> bool:
    scores = definition.inputs.get("probs") or definition.inputs.get("logits")
    outputs = list(definition.outputs.values())
    return (
        definition.op_type == "sampling"
        and scores is not None
        and bool(scores.shape)
        and [output.shape for output in outputs] == [(scores.shape or [])[:-1]]
        and not outputs[0].is_float
    )


@dataclass(frozen=True)
class SampledRow:
    probs: Array
    k: int
    p: float
    min_p: float
    compatibility: bool

    def _mass_limits(self) -> tuple[float, float]:
        """The most that the tokens before a kept one may hold, read narrowly and widely."""
        exact = with_ties = 1.0
        if self.k < len(self.probs) and self.p < 1:
            top = np.partition(self.probs, -self.k)[-self.k :]
            exact = float(top.sum(dtype=float))
            with_ties = float(self.probs[self.probs >= top.min()].sum(dtype=float))
        slack = ROUNDING_SLACK * (self.p > 0)
        return (self.p - slack) * exact, (self.p + slack) * with_ties

    def fault(self, token: int) -> str | None:
        if not 0 <= token < len(self.probs):
            return f"outside the vocabulary of {len(self.probs)}"
        if (own := self.probs[token]) == 0:
            return "a token of probability 0"
        likelier = self.probs[self.probs > own]
        if len(likelier) == 0:
            return None
        if len(likelier) >= self.k:
            return f"which ranks {len(likelier) + 1} with top_k = {self.k}"
        if own < (1 - ROUNDING_SLACK) * self.min_p * likelier.max():
            return f"which is too unlikely for min_p = {self.min_p:.4g}"
        before = float(likelier.sum(dtype=float))
        limit = self.p + MASS_SLACK - own if self.compatibility else self._mass_limits()[1]
        if before > limit:
            return f"but the likelier tokens already fill top_p = {self.p:.4g}"
        return None

    def doubtful(self) -> tuple[float, float]:
        """The highest probability that a right sampler may drop, and the largest share of its
        draws that such tokens can get. It may cut anywhere in a tie, or keep all of it."""
        ranked = np.sort(self.probs[self.probs > 0])[::-1]
        mass = np.append(0, ranked.cumsum(dtype=float))
        if self.compatibility:
            by_p = np.searchsorted(mass[1:], [self.p + MASS_SLACK] * 2, side="right")
        else:
            by_p = np.searchsorted(mass[:-1], self._mass_limits(), side="right")
        floors = self.min_p * ranked[0] * np.array([1 + ROUNDING_SLACK, 1 - ROUNDING_SLACK])
        fewest, most = np.minimum(by_p, (ranked >= floors[:, None]).sum(axis=1)).clip(1, self.k)
        level = float(ranked[fewest]) if fewest < len(ranked) else 0.0
        sure, allowed = (ranked > level).sum(), (ranked >= ranked[most - 1]).sum()
        return level, float(1 - mass[sure] / mass[allowed])

    def places(self, tokens: Array, level: float, rng: Rng) -> Array:
        """Where each draw lies in the cumulative mass above `level`, by rank and by index.

        A right sampler's places are independent and uniform in any row, so rows can be pooled.
        """
        places, sure = rng.random((2, len(tokens))), np.flatnonzero(self.probs > level)
        is_sure, weights = self.probs[tokens] > level, self.probs[sure].astype(float)
        weights /= weights.sum() or 1
        at, ranked = np.searchsorted(sure, tokens[is_sure]), np.sort(weights)
        by_rank, by_index = (np.append(0, each.cumsum()) for each in (ranked, weights))
        tied = (by_rank[np.searchsorted(ranked, weights[at], side)] for side in ("left", "right"))
        places[0, is_sure] = rng.uniform(*tied)
        places[1, is_sure] = rng.uniform(by_index[at], by_index[at + 1])
        return places


class SamplingComparator:
    def __init__(self, definition: Definition, compatibility: bool) -> None:
        self._output = next(iter(definition.outputs))
        self._compatibility = compatibility

    def _rows(self, inputs: Values) -> Iterator[SampledRow]:
        scores = np.asarray(inputs["probs" if "probs" in inputs else "logits"])
        rows, size = scores.reshape(-1, scores.shape[-1]), scores.shape[-1]
        limits = (
            np.broadcast_to(np.reshape(inputs.get(name, none), -1), len(rows)).tolist()
            for name, none in NO_LIMITS.items()
        )
        for row, k, p, min_p in zip(rows, *limits, strict=True):
            probs = row.astype(np.float32, copy=False)
            if "probs" not in inputs:
                probs = np.exp(probs - probs.max())
                probs /= probs.sum()
            p = math.inf if p >= 1 or (p <= 0 and self._compatibility) else p
            yield SampledRow(probs, k if 0 < k < size else size, p, min_p, self._compatibility)

    def mismatch(self, inputs: Values, outputs: Arrays, expected: Arrays) -> str | None:
        tokens = outputs[self._output].reshape(-1).tolist()
        for index, row in enumerate(self._rows(inputs)):
            if fault := row.fault(tokens[index]):
                return f"{self._output}[{index}] is {tokens[index]}, {fault}"
        return None

    def draws(self, rows: int) -> int:
        """How many calls on one input `distribution_mismatch` needs."""
        return max(MIN_DRAWS, -(-POOLED_DRAWS // rows)) if rows else 0

    def distribution_mismatch(self, inputs: Values, outputs: Sequence[Arrays]) -> str | None:
        """Each of `outputs` has passed `mismatch`."""
        tokens = np.stack([output[self._output].reshape(-1) for output in outputs], axis=1)
        rng, places, excess = np.random.default_rng(), [], 0.0
        for drawn, row in zip(tokens, self._rows(inputs), strict=True):
            level, share = row.doubtful()
            excess += (np.mean(row.probs[drawn] <= level) - share) / len(tokens)
            places.append(row.places(drawn, level, rng))
        fault = self._fault_of(np.stack(places, axis=1), excess)
        return fault and f"{tokens.size} draws of {self._output} are allowed tokens, but {fault}"

    def _fault_of(self, places: Array, excess: float) -> str | None:
        """`places` has an axis for their order, the row and the call."""
        least = COMPATIBLE_DISTANCE if self._compatibility else 0.0
        distance, limit = max(excess, *map(_distance, places)), max(least, _limit(places[0].size))
        if distance > limit:
            return f"their distribution is off by {distance:.2f}, and chance explains {limit:.2f}"
        # Modulo 1, the differences of independent uniform numbers are independent and uniform too.
        differences: dict[str, list[Array]] = {
            "calls repeat or follow earlier calls' draws": [
                (order[:, lag:] - order[:, :-lag]) % 1 for order in places for lag in LAGS
            ],
            "the rows of a call share their random numbers": [*np.diff(places, axis=1) % 1],
        }
        for fault, samples in differences.items():
            if any(each.size and _distance(each) > _limit(each.size) for each in samples):
                return fault
        return None

    def errors(self, inputs: Values, outputs: Arrays, expected: Arrays) -> dict[str, float]:
        return {"max_absolute_error": 0.0, "max_relative_error": 0.0}

    def describe(self) -> list[str]:
        return [
            f"`{self._output}`: every token must be one that top-k and top-p allow, and repeated "
            "calls on one input must follow the renormalised distribution. Each row of each call "
            "needs new random numbers."
        ]


def _distance(sample: Array) -> float:
    """Kolmogorov and Smirnov's, from the uniform distribution."""
    ordered = np.sort(sample, axis=None)
    return float(np.abs(ordered - (np.arange(ordered.size) + 0.5) / ordered.size).max())


def _limit(count: int) -> float:
    """By the inequality of Dvoretzky, Kiefer and Wolfowitz."""
    return math.sqrt(math.log(2 / FALSE_ALARM) / (2 * count))
