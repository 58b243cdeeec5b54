"""The starter dataset, as a user gets it."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from kernwright.core.errors import InputError, MachineError
from kernwright.ops.loading import tensor_families, tensor_problem
from kernwright.ops.starter import write_starter
from kernwright.problems.tensor.draw import Draw
from kernwright.trace.dataset import Dataset

CONTEST = Path(__file__).parents[4] / "shared" / "trace-workloads"
DECODE, PREFILL = "gdn_decode_qk4_v8_d128_k_last", "gdn_prefill_qk4_v8_d128_k_last"
RECORD = {"definition": DECODE, "workload": {"uuid": "u", "axes": {"batch_size": 2}, "inputs": {}}}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("starter")
    write_starter(folder)
    return Dataset.open(folder)


def test_every_definition_has_workloads_baselines_and_a_figure(dataset):
    assert len(dataset.definitions) == len(tensor_families().starters())
    for name in dataset.definitions:
        problem = tensor_problem(dataset, name)
        assert 3 <= len(problem.cases(acceptance=False)) <= len(problem.cases(acceptance=True))
        assert {pin.solution for pin in problem.acceptance.baselines} == set(
            dataset.solutions(name)
        )
        assert problem.acceptance.baselines
        assert all(solution.spec.dependencies for solution in dataset.solutions(name).values())
        figure = ElementTree.parse(dataset.root / "figures" / f"{name}.svg")
        assert name in "".join(figure.getroot().itertext())


def test_stand_in_keys_are_unit_vectors(dataset):
    case = tensor_problem(dataset, PREFILL).cases(acceptance=True)[3]
    keys = case.call_inputs(7, np.empty)["k"].astype(float)
    np.testing.assert_allclose(np.linalg.norm(keys, axis=-1), 1, rtol=0.01)


def lengths(dataset, tokens, sequences, seed=None):
    generate = tensor_families().generators(dataset.definition(PREFILL))["cu_seqlens"]
    offsets = generate(Draw("o", "int64", (sequences + 1,), {"total_seq_len": tokens}, "w", seed))
    assert (offsets[0], offsets[-1]) == (0, tokens)
    return np.diff(offsets)


def test_stand_in_lengths_are_log_normal(dataset):
    assert np.log(lengths(dataset, 10**8, 4000)).std() == pytest.approx(1.6, abs=0.06)


def test_variants_shuffle_the_same_lengths(dataset):
    first, second = (lengths(dataset, 8192, 40, seed) for seed in (1, 2))
    assert sorted(first) == sorted(second)
    assert list(first) != list(second)


def test_a_sequence_is_empty_only_where_tokens_run_out(dataset):
    assert lengths(dataset, 41, 40).min() == 1
    assert lengths(dataset, 3, 40).min() == 0


@pytest.mark.skipif(not CONTEST.is_dir(), reason="needs the contest's workload records")
def test_the_contest_records_are_taken_unchanged(tmp_path):
    write_starter(tmp_path, CONTEST)
    dataset = Dataset.open(tmp_path)
    for name, count in ((DECODE, 54), (PREFILL, 100)):
        written = (tmp_path / "workloads" / "gdn" / f"{name}.jsonl").read_text()
        assert written.splitlines() == (CONTEST / f"{name}.jsonl").read_text().splitlines()
        assert (
            len(tensor_problem(dataset, name, stand_in_inputs=True).cases(acceptance=True)) == count
        )
        with pytest.raises(InputError, match="--stand-in-inputs"):
            tensor_problem(dataset, name)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "holds no workloads"),
        (["{"], "line 1 is not a workload record"),
        ([json.dumps(RECORD | {"definition": "other"})], "which the starter dataset lacks"),
        ([json.dumps(RECORD | {"definition": PREFILL})], "must give exactly the axes"),
        ([json.dumps(RECORD), "", json.dumps(RECORD)], "line 3 repeats"),
    ],
)
def test_bad_records_are_refused_before_anything_is_written(tmp_path, lines, message):
    (tmp_path / "records.jsonl").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        write_starter(tmp_path / "out", tmp_path)
    assert not (tmp_path / "out").exists()


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(InputError, match="in use"):
        write_starter(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_write_leaves_the_folder_empty_for_the_next_try(tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise MachineError("the disk is full")

    monkeypatch.setattr("kernwright.trace.writer.DatasetWriter.add_solution", full_disk)
    with pytest.raises(MachineError):
        write_starter(tmp_path)
    assert list(tmp_path.iterdir()) == []
