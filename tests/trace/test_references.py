"""References that do not say all that they do, as some of FlashInfer-Bench's."""

import numpy as np
import pytest
from support import trace_datasets as make

from kernwright.ops.loading import tensor_problem
from kernwright.runner.dataset_checks import validate_dataset
from kernwright.trace.curation.dropping import drop_input
from kernwright.trace.dataset import Dataset
from kernwright.trace.solutions import reference_of

INPUTS = {"x": "float32[T]", "kept": "float32[T]", "unused": "float32"}
KEEPS = "    if kept is not None:\n        kept[:] = x\n"


def written(root, body, parameters="x, kept, unused"):
    source = f"def run({parameters}):\n{body}    return x\n"
    of = make.definition("d", INPUTS, {"y": "float32[T]"}, source)
    workload = make.workload("w", {"T": 2}, x={"type": "random"}, kept={"type": "random"}, unused=1)
    return Dataset(make.write(root, of, [workload]))


@pytest.mark.parametrize(
    ("body", "in_place"),
    [
        (KEEPS, ["kept"]),
        ("    kept[0] = 0\n    x = x + kept\n", []),
        ("    kept = x.clone()\n    kept[0] = 0\n", []),
    ],
    ids=["only written", "used as scratch", "rebound"],
)
def test_an_input_that_is_only_written_is_checked_as_an_output(tmp_path, body, in_place):
    problem = tensor_problem(written(tmp_path, body), "d")
    assert [slot.name for slot in problem.contract.inputs if slot.in_place] == in_place
    ones = np.ones(2, np.float32)
    fault = problem.cases(acceptance=True)[0].check(
        {}, {"y": ones, "kept": -ones}, {"y": ones, "kept": ones}
    )
    assert bool(fault) == bool(in_place)


def test_it_stays_an_output_when_another_input_is_dropped(tmp_path):
    dataset = written(tmp_path, KEEPS)
    dropped = drop_input(
        dataset.boundary, dataset.definition("d"), dataset.workloads("d"), "unused"
    )
    assert dropped.definition.in_place == ["kept"]


def test_parameters_in_another_order_are_bound_by_name(tmp_path):
    dataset, namespace = written(tmp_path, "", "unused, x, kept"), {}
    exec(reference_of(dataset.definition("d")).sources["kernel.py"], namespace)
    assert namespace["run"]("x", "kept", "unused") == "x"
    (warning,) = validate_dataset(str(tmp_path)).warnings
    assert "another order" in warning.message
