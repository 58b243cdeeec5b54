"""The judge's check of a sampler passes right ones, and fails each specimen of a wrong one."""

import re

import numpy as np
import pytest
from support import trace_datasets as make

from kernwright.core.problem import arrays_in
from kernwright.ops.loading import tensor_problem
from kernwright.trace.dataset import Dataset

INPUTS = {"probs": "float32[B,V]", "top_k": "int32[B]", "top_p": "float32[B]"}
VOCABULARY = 500


def sampler_case(root, rows, inputs=INPUTS, vocabulary=VOCABULARY, **options):
    of = make.definition("s", inputs, {"samples": "int64[B]"}, "def run(*_): ...", None, "sampling")
    make.write(root, of, [make.workload("w", {"B": rows, "V": vocabulary})])
    return tensor_problem(Dataset(root), of.name, **options).cases(acceptance=True)[0]


def nucleus(row, k, p, *, renormalise=True, crossing=True, ties=False):
    """The kept tokens, likeliest first, and their shares."""
    tokens = np.argsort(-row, kind="stable")[: k if k > 0 else None]
    if ties:
        tokens = np.argsort(-row, kind="stable")[: (row >= row[tokens[-1]]).sum()]
    mass = row[tokens].astype(float) / (row[tokens].sum() if renormalise else 1)
    kept = max(1, (mass.cumsum() - crossing * mass <= p).sum()) if p < 1 else len(tokens)
    return tokens[:kept], mass[:kept] / mass[:kept].sum()


def sampler(support=nucleus, weigh=lambda tokens, mass: mass, numbers=lambda u: u):
    """`numbers` gets uniform numbers for each row and call, and may spoil them."""

    def draw(inputs, calls, rng):
        uniform = numbers(rng.random((len(next(iter(inputs.values()))), calls)))
        columns = []
        for u, *row in zip(uniform, *inputs.values(), strict=True):
            tokens, mass = support(*row)
            edges = weigh(tokens, mass).cumsum()
            columns.append(tokens[np.searchsorted(edges, u * edges[-1])])
        return [{"samples": call} for call in np.stack(columns, axis=1)]

    return draw


def first_fault(case, draw):
    """On the workload, and then on each hard input, as the judge goes."""
    rng = np.random.default_rng(0)
    for hard in (None, *case.hard_inputs):
        inputs = case.call_inputs(None, np.empty)
        if hard:
            hard.change(arrays_in(inputs), rng)
        calls = draw(inputs, case.draws, rng)
        distinct = {call["samples"].tobytes(): call for call in calls}.values()
        faults = (case.check(inputs, call, None) for call in distinct)
        if fault := next(filter(None, faults), None) or case.check_draws(inputs, calls):
            return fault
    return None


RIGHT = {
    "exact": sampler(),
    "keeps all of a tie": sampler(lambda *row: nucleus(*row, ties=True)),
}
WRONG = {
    "greedy": (sampler(numbers=np.zeros_like), "distribution"),
    "uniform in the support": (sampler(weigh=lambda _, mass: np.ones(len(mass))), "distribution"),
    "half the temperature": (sampler(weigh=lambda _, mass: mass**2), "distribution"),
    "favours low indices": (sampler(weigh=lambda t, m: m * (t <= np.median(t))), "distribution"),
    "one more than k": (sampler(lambda row, k, p: nucleus(row, k + 1, p)), "top_"),
    "one fewer than k": (sampler(lambda row, k, p: nucleus(row, k - 1, p)), "distribution"),
    "ignores k": (sampler(lambda row, k, p: nucleus(row, 0, p)), "top_"),
    "ignores p": (sampler(lambda row, k, p: nucleus(row, k, 1)), "top_p"),
    "does not renormalise": (sampler(lambda *row: nucleus(*row, renormalise=False)), "top_p"),
    "drops the crossing token": (sampler(lambda *row: nucleus(*row, crossing=False)), "distrib"),
    "the same in every call": (sampler(numbers=lambda u: u[:, :1] + 0 * u), "distribution|repeat"),
    "a cycle of four": (sampler(numbers=lambda u: np.tile(u[:, :4], 250)[:, : u.shape[1]]), "."),
}


@pytest.fixture(scope="module", params=[1, 32])
def case(request, tmp_path_factory):
    return sampler_case(tmp_path_factory.mktemp("sampling"), request.param)


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_sampler_passes(case, name):
    assert len(case.hard_inputs) == 3
    assert first_fault(case, RIGHT[name]) is None


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_sampler_fails(case, name):
    draw, reason = WRONG[name]
    assert re.search(reason, first_fault(case, draw) or "")


def test_rows_may_not_share_their_random_numbers(tmp_path):
    shared = sampler(numbers=lambda u: u[:1] + 0 * u)
    assert "share" in first_fault(sampler_case(tmp_path, 3), shared)


def token_fault(case, token, **limits):
    probs = np.array([[0.1, 0.5, 0.0, 0.4]], np.float32)
    inputs = {"probs": probs} | {name: np.array([value]) for name, value in limits.items()}
    return case.check(inputs, {"samples": np.array([token])}, None)


def test_a_token_outside_the_support_is_named(tmp_path):
    case = sampler_case(tmp_path / "a", 1, vocabulary=4)
    assert token_fault(case, 0, top_k=3) is None
    assert "top_k" in token_fault(case, 0, top_k=2)
    assert "top_p" in token_fault(case, 0, top_p=0.6)
    assert "top_p" in token_fault(case, 3, top_p=0.0)
    assert "min_p" in token_fault(case, 0, min_p=0.3)
    assert "probability 0" in token_fault(case, 2)
    assert "vocabulary" in token_fault(case, -1)
    # The token that crosses p: the published references keep it, and FlashInfer-Bench does not.
    assert token_fault(case, 3, top_p=0.6) is None
    compatible = sampler_case(tmp_path / "b", 1, vocabulary=4, compatibility=True)
    assert "top_p" in token_fault(compatible, 3, top_p=0.6)


def test_compatibility_follows_flashinfer_bench(tmp_path):
    def its_rule(row, k, p):
        p = p + 0.05 if p > 0 else 1
        return nucleus(row, k, p, renormalise=False, crossing=False)

    case = sampler_case(tmp_path, 8, compatibility=True)
    assert first_fault(case, sampler(its_rule)) is None
    assert "distribution" in first_fault(case, sampler(its_rule, numbers=np.zeros_like))


def test_a_sampler_may_take_logits(tmp_path):
    case = sampler_case(tmp_path, 8, {"logits": "float32[B,V]"})
    assert first_fault(case, sampler(lambda row: nucleus(np.exp(row), 0, 1))) is None
    assert first_fault(case, sampler(lambda row: nucleus(np.exp(2 * row), 0, 1)))
