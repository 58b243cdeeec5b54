"""Valid inputs that tempt shortcuts in attention, by PyTorch's and FlashInfer's input names."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator as Rng

from kernwright.core.problem import Array, Arrays, HardInput
from kernwright.problems.tensor.hard_inputs import (
    InputChanges,
    rows_of,
    shuffle_rows,
    some,
    zero_rows,
)
from kernwright.problems.tensor.signature import Match, Signature
from kernwright.trace.format import Definition

QUERIES_AND_KEYS = (("q", "k"), ("query", "key"), ("q", "k_cache"), ("q_pe", "kpe_cache"))
LARGE = 48.0
"""Its square, scaled for a head of 256, is past what exp can hold in float32."""
RADIX, SLOPE = 32, 4
"""Two digits give a key's position exactly in 16-bit floats. Each position adds SLOPE."""
HIDDEN_BELOW = -1e3
"""An additive mask hides a key with -inf, or with some such number."""


def input_changes(definition: Definition) -> InputChanges:
    signature = Signature(definition)
    if not signature.calls("softmax", "scaled_dot", "logsumexp"):
        return InputChanges()
    floats = {item.name: item for item in signature.floats}
    for q, k in QUERIES_AND_KEYS:
        if q in floats and k in floats and floats[q].constant(-1) == floats[k].constant(-1) > 2:
            return _scores(q, k) + _masks(definition)
    return InputChanges()


def matched_input_changes(match: Match) -> InputChanges:
    """For a definition whose layout is known, whatever its names."""
    q, k = match.roles["q"], match.roles["k"]
    if q.constant(-1) <= 2:
        return InputChanges()
    slope = partial(_sloping_scores, q.name, k.name, -2 if match.options["heads_first"] else -3)
    return _scores(q.name, k.name) + InputChanges([HardInput("rising and falling scores", slope)])


def _scores(q: str, k: str) -> InputChanges:
    return InputChanges(
        [HardInput("large scores", partial(_large_scores, q, k)), zero_rows([q, k])]
    )


def _sloping_scores(q: str, k: str, token_axis: int, inputs: Arrays, rng: Rng) -> None:
    """A row's maximum keeps growing, and the last keys that it may see outweigh all others.

    So a stale maximum overflows, and a mask that is off by one changes the answer.
    """
    queries, keys = rows_of(inputs[q]), np.moveaxis(inputs[k], token_axis, -2)
    positions = np.arange(keys.shape[-2])
    keys[..., -1], keys[..., -2] = positions % RADIX, positions // RADIX % RADIX
    slopes = SLOPE * rng.choice([-1, 1, 1], len(queries))
    queries[:, -1], queries[:, -2] = slopes, slopes * RADIX


def _large_scores(q: str, k: str, inputs: Arrays, rng: Rng) -> None:
    """Scores that overflow exp, and rows whose scores all underflow it.

    Large scores either tie exactly or lie far apart, so that no honest rounding moves the answer.
    """
    queries, keys = rows_of(inputs[q]), rows_of(inputs[k])
    loud = some(len(keys), 1 / 4, rng)
    keys[:, -1], keys[loud] = 0, 0
    keys[loud, -1], keys[:, -2] = LARGE * rng.choice([1, 2, 4], len(loud)), LARGE
    queries[:, -1], queries[:, -2] = LARGE * rng.choice([-1, 1], len(queries)), 0
    sunk = some(len(queries), 1 / 4, rng)
    queries[sunk] = 0
    queries[sunk, -2] = -LARGE


def _masks(definition: Definition) -> InputChanges:
    changes = InputChanges()
    for name, spec in definition.inputs.items():
        if spec.shape and "mask" in name and (spec.is_float or spec.dtype == "bool"):
            hard = [HardInput(kind, partial(_mask, name, shown)) for kind, shown in MASKS.items()]
            changes += InputChanges(hard, [shuffle_rows(name)] if len(spec.shape) > 2 else [])
    return changes


def _prefixes(rows: int, keys: int, rng: Rng) -> Array:
    return np.arange(keys) < rng.integers(1, max(keys, 2), (rows, 1))


def _holes(rows: int, keys: int, rng: Rng) -> Array:
    shown = rng.random((rows, keys), np.float32) < 0.5
    shown[:, 0] = True  # The one key that every causal query sees.
    return shown


def _blind_rows(rows: int, keys: int, rng: Rng) -> Array:
    shown = _prefixes(rows, keys, rng)
    shown[some(rows, 1 / 4, rng)] = False
    return shown


MASKS: dict[str, Callable[[int, int, Rng], Array]] = {
    "right padding": _prefixes,
    "left padding": lambda rows, keys, rng: _prefixes(rows, keys, rng)[:, ::-1],
    "a mask with holes": _holes,
    "queries that see no key": _blind_rows,
}


def _mask(name: str, pattern: Callable[[int, int, Rng], Array], inputs: Arrays, rng: Rng) -> None:
    rows = rows_of(inputs[name])
    shown = pattern(len(rows), rows.shape[1], rng)
    if rows.dtype == bool:
        rows[...] = shown
        return
    # Where a finite number hides every key of a row, the answer is rounding noise.
    lowest = float(rows.astype(np.float32).min(initial=0))
    is_finite = lowest < HIDDEN_BELOW and pattern in (_prefixes, _holes)
    rows[...] = np.where(shown, 0, lowest if is_finite else -np.inf)
