"""Hard inputs and variations stay valid, and differ from what the workloads hold."""

import numpy as np
import pytest
from support import trace_datasets as make

from kernwright.core.problem import arrays_in
from kernwright.ops.loading import tensor_families, tensor_problem
from kernwright.trace.dataset import Dataset
from kernwright.trace.writer import DatasetWriter

PAGE = 4
STORED = {
    "qo_indptr": [0, 1, 7, 9, 12],
    "kv_indptr": [0, 3, 5, 6, 10],
    "kv_indices": [11, 3, 5, 0, 9, 1, 7, 2, 8, 4],
    "kv_last_page_len": [1, 3, 2, 4],
    "experts": [2, 0, 1],
}


@pytest.fixture
def paged(tmp_path):
    cache = "bfloat16[num_pages,page_size,dim]"
    inputs = {"q": "bfloat16[total_q,dim]", "k_cache": cache, "v_cache": cache}
    inputs |= {name: f"int32[len_{name}]" for name in STORED}
    reference = "def run(*inputs):\n    return softmax(*inputs)"
    constants = {"page_size": PAGE, "dim": 8}
    of = make.definition("paged", inputs, {"y": inputs["q"]}, reference, constants)
    writer = DatasetWriter(tmp_path)
    stored = {name: writer.add_tensor(np.int32(values)) for name, values in STORED.items()}
    axes = {"total_q": 12, "num_pages": 12} | {f"len_{n}": len(x) for n, x in STORED.items()}
    make.write(tmp_path, of, [make.workload("w", axes, **stored)])
    return tensor_problem(Dataset(tmp_path), "paged")


def valid_lengths(inputs):
    """Each sequence's queries and keys."""
    queries, pages = np.diff(inputs["qo_indptr"]), np.diff(inputs["kv_indptr"])
    last = inputs["kv_last_page_len"]
    keys = np.where(pages > 0, (pages - 1) * PAGE + last, 0)
    assert (queries.sum(), pages.sum()) == (12, 10)
    assert ((queries >= 0) & (queries <= keys) & (last <= PAGE) & ((last > 0) == (pages > 0))).all()
    assert set(inputs["kv_indices"]) <= set(STORED["kv_indices"])
    return list(zip(queries.tolist(), keys.tolist(), strict=True))


def test_timed_calls_get_the_stored_sequences_in_other_orders_and_pages(paged):
    (case,) = paged.cases(acceptance=True)
    stored = valid_lengths(case.call_inputs(None, np.empty))
    draws = [case.call_inputs(seed, np.empty) for seed in range(5)]
    assert all(sorted(valid_lengths(inputs)) == sorted(stored) for inputs in draws)
    assert all(sorted(inputs["kv_indices"]) == sorted(STORED["kv_indices"]) for inputs in draws)
    for name in ("qo_indptr", "kv_indices"):
        assert len({tuple(inputs[name]) for inputs in draws}) > 1


def test_the_verdict_names_the_integers_that_cannot_vary(paged):
    assert any("stored values of experts, because" in note for note in paged.notes(make.CPU))


@pytest.mark.parametrize("seed", range(10))
def test_hard_page_tables_are_valid_and_new(paged, seed):
    (case,) = paged.cases(acceptance=True)
    lengths = {}
    for hard in case.hard_inputs:
        inputs = case.call_inputs(None, np.empty)
        hard.change(arrays_in(inputs), np.random.default_rng(seed))
        lengths[hard.name] = [queries for queries, _ in valid_lengths(inputs)]
    assert 0 in lengths["empty sequences"]
    assert 0 not in lengths["other sequence lengths"]
    assert lengths["other sequence lengths"] != lengths["other pages"] == [1, 6, 2, 3]


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        (["x.shape[0] > 0"], ["zero rows", "outliers", "tiny and large rows"]),
        (["x.min().item() > 0"], []),
    ],
)
def test_an_unknown_definition_gets_the_general_ones_within_its_constraints(constraints, expected):
    changes = tensor_families().input_changes(make.scale_definition(constraints=constraints))
    assert [hard.name for hard in changes.hard] == expected


def test_small_workloads_meet_every_hard_input_and_the_largest_one_each(tmp_path):
    sizes = [1, 2, 3, 4, 5, 1 << 18, 1 << 19]
    workloads = [make.workload(f"w{size}", {"M": size}, factor=1.0) for size in sizes]
    root = make.write(tmp_path, make.scale_definition(), workloads)
    cases = tensor_problem(Dataset(root), "scale").cases(acceptance=True)
    assert [len(case.hard_inputs) for case in cases] == [3, 0, 3, 0, 3, 1, 1]
