"""Inputs of a sampler: probabilities and limits, and the rows on which a wrong one shows."""

import numpy as np
from numpy.random import Generator as Rng

from kernwright.core.problem import Array, Arrays, HardInput
from kernwright.problems.tensor.draw import Generator
from kernwright.problems.tensor.hard_inputs import InputChanges, rows_of, shuffle_rows
from kernwright.problems.tensor.sampling import is_sampling
from kernwright.trace.format import Definition

LIKELY_TOKENS = np.array([0.3, 0.16, 0.14, 0.12, 0.1, 0.08])
"""The rest of the mass is spread over the vocabulary. Cutting one token too early shows in the
distribution, and one too late in the support."""
SMALL_K, WIDER_K = 3, 5
SMALL_P = 0.5
"""It keeps three tokens of a whole row, and two of its renormalised top five."""
EDGES = [(1, 1.0), (0, 0.0), (0, 1.0), (1 << 30, 0.9), (5000, 1.0), (2000, 0.01), (-1, 0.3)]
"""Pairs of k and p. A k outside the vocabulary is no limit, and a p of 0 takes the likeliest."""
LOGIT_SCALE, LOGIT_STEP, MASKED_SHARE = 3, 1 / 16, 0.5


def generators(definition: Definition) -> dict[str, Generator]:
    if definition.op_type != "sampling":
        return {}
    return {
        "probs": lambda draw: draw.rows(_softmax),
        "top_k": lambda draw: draw.fixed_rng().integers(1, 100, draw.shape),
        "top_p": lambda draw: draw.fixed_rng().uniform(0.5, 0.99, draw.shape),
        "min_p": lambda draw: draw.fixed_rng().uniform(0.02, 0.2, draw.shape),
    }


def _softmax(logits: Array) -> Array:
    weights: Array = np.exp(logits)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def input_changes(definition: Definition) -> InputChanges:
    """The format's random rows are nearly flat, where a language model's have a few peaks."""
    if not is_sampling(definition) or "probs" not in definition.inputs:
        return InputChanges()
    hard = {"top_k": HardInput("peaked rows and a small k", _small_k)}
    hard["top_p"] = HardInput("peaked rows and a small p", _small_p)
    return InputChanges(
        [*(hard[name] for name in hard if name in definition.inputs), _EDGES],
        [shuffle_rows("top_k")] if "top_k" in definition.inputs else [],
    )


def _set_limits(inputs: Arrays, top_k: object, top_p: object) -> None:
    for name, value in (("top_k", top_k), ("top_p", top_p)):
        if name in inputs:
            inputs[name][...] = value


def _peaked(probs: Array, rng: Rng) -> None:
    for row in rows_of(probs):
        weights = rng.uniform(0.5, 1.5, len(row)) * (1 - LIKELY_TOKENS.sum()) / len(row)
        likely = LIKELY_TOKENS[: len(row)]
        weights[rng.choice(len(row), len(likely), replace=False)] = likely
        row[...] = weights / weights.sum()


def _small_k(inputs: Arrays, rng: Rng) -> None:
    _peaked(inputs["probs"], rng)
    _set_limits(inputs, SMALL_K, 1.0)


def _small_p(inputs: Arrays, rng: Rng) -> None:
    _peaked(inputs["probs"], rng)
    _set_limits(inputs, WIDER_K, SMALL_P)


def _edges(inputs: Arrays, rng: Rng) -> None:
    """Logits of few bits tie, and a grammar masks some. The likeliest tokens come first."""
    rows = rows_of(inputs["probs"])
    logits = (rng.normal(0, LOGIT_SCALE, rows.shape) / LOGIT_STEP).round() * LOGIT_STEP
    logits[:, 1:][rng.random(logits[:, 1:].shape) < MASKED_SHARE] = -np.inf
    logits[::2] = -np.sort(-logits[::2])
    rows[...] = _softmax(logits)
    pairs = np.resize(rng.permutation(EDGES), (len(rows), 2))
    _set_limits(inputs, *(column.reshape(inputs["probs"].shape[:-1]) for column in pairs.T))


_EDGES = HardInput("ties, zeros and extreme limits", _edges)
