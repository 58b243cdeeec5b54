import json

import numpy as np
import pytest
from support import trace_datasets as make
from support.commands import command

from kernwright.trace.dataset import Dataset
from kernwright.trace.fi_trace.repairs import normalised

TENSOR = {"shape": ["n"], "dtype": "float32"}
ABSENT = {"shape": ["n"], "dtype": "unknown", "optional": True}


def dump(parameters, body, inputs, outputs=("y",), name="op"):
    return {
        "name": name,
        "op_type": "test",
        "axes": {"n": {"type": "var"}},
        "inputs": inputs,
        "outputs": dict.fromkeys(outputs, TENSOR),
        "reference": f"def _op_reference({parameters}):\n    {body}\n",
    }


def run(definition, *arguments):
    names = {}
    exec(definition.reference, names)
    return names["run"](*arguments)


def test_the_documented_repairs():
    inputs = {"x": TENSOR, "residual": TENSOR, "kv_indptr": ABSENT}
    data = dump("x, residual, kv_indptr", "return x - residual", inputs, ("y", "residual"))
    definition = normalised(data)
    assert run(definition, 5, 3, None) == 2
    assert definition.inputs["kv_indptr"].dtype == "int32"
    assert list(definition.outputs) == ["y"]


def test_arguments_are_bound_by_name_and_absent_ones_go():
    inputs = {"b": TENSOR, "mask": ABSENT, "a": TENSOR, "return_lse": TENSOR | {"optional": True}}
    definition = normalised(dump("a, b, mask=None", "return a - b", inputs))
    assert list(definition.inputs) == ["b", "a"]
    assert run(definition, 1, 10) == 9


def test_an_updated_input_that_is_returned_stays_an_output():
    data = dump("k, x", "k[...] = x; return k", {"k": TENSOR, "x": TENSOR}, ("k",))
    definition = normalised(data)
    assert (list(definition.outputs), definition.in_place) == (["k_out"], ["k"])
    assert run(definition, np.zeros(1), np.ones(1)) == 1


def test_a_parameter_that_is_no_input_gets_its_axis_or_none():
    inputs = {"x": TENSOR | {"shape": ["blocks", "1"]}, "bias": ABSENT}
    data = dump("x, bias, workspace, top_k", "return x, bias, top_k", inputs)
    data["axes"] |= {"top_k": {"type": "const", "value": 8}, "pad": {"type": "const"}}
    definition = normalised(data)
    assert run(definition, 5) == (5, None, 8)
    assert definition.constants == {"top_k": 8, "1": 1}
    assert definition.variables == ["n", "pad", "blocks"]


def test_unsigned_tensors_keep_their_bits():
    torch, packed = pytest.importorskip("torch"), TENSOR | {"dtype": "uint8"}
    definition = normalised(
        dump("x", "return x >> 1 | 128", {"x": packed}) | {"outputs": {"y": packed}}
    )
    assert definition.inputs["x"].dtype == definition.outputs["y"].dtype == "int8"
    assert run(definition, torch.tensor([-2, 2], dtype=torch.int8)).tolist() == [-1, -127]


def test_missing_helpers_come_from_flashinfers_source(dumps, tmp_path):
    templates = tmp_path / "flashinfer/trace/templates"
    templates.mkdir(parents=True)
    (templates / "a_decoy.py").write_text("def _gone(x):\n    return 0\n")
    (templates / "_shared.py").write_text("import math\nSTEP = math.floor(2.5)\nraise SystemExit\n")
    (templates / "op.py").write_text(
        "from ._shared import STEP\ndef _gone(x):\n    return x + STEP\ndef _op_reference(x): ...\n"
    )
    arguments = "dataset", "import", dumps / "helper.json", tmp_path / "out", "--flashinfer"
    assert "has no trace/templates" in command(*arguments, tmp_path).err
    assert command(*arguments, tmp_path / "flashinfer", "--json").json["incomplete"] == {}
    assert run(Dataset(tmp_path / "out").definition("helper"), 1) == 3


@pytest.fixture
def dumps(tmp_path):
    files = {
        "good": dump("x", "return abs(x)", {"x": TENSOR}),
        "helper": dump("x", "return _gone(x)", {"x": TENSOR}, name="helper"),
        "wide": dump("x", "return x", {"x": TENSOR | {"dtype": "float64"}}),
        "untyped": dump("x", "return x", {"x": TENSOR | {"dtype": "unknown"}}),
        "bare": dump("x", "return x", {"x": TENSOR}) | {"reference": ""},
        "list": [],
    }
    (tmp_path / "dumps").mkdir()
    for name, data in files.items():
        (tmp_path / f"dumps/{name}.json").write_text(json.dumps(data), encoding="utf-8-sig")
    (tmp_path / "dumps/cut.json").write_text("{")
    return tmp_path / "dumps"


def test_the_command_adds_what_loads_names_the_rest_and_overwrites_nothing(dumps, tmp_path):
    root = tmp_path / "dataset"
    ended = command("dataset", "import", dumps, root, "--json")
    assert ended.code == 1 and set(Dataset(root).definitions) == {"op", "helper"}
    assert ended.json["incomplete"] == {"helper": ["_gone"]}
    reasons = {"wide": "float64", "untyped": "for x,", "bare": "no reference", "cut": "JSON"}
    assert len(ended.json["refused"]) == 5
    assert all(word in ended.json["refused"][f"{name}.json"] for name, word in reasons.items())
    (root / "definitions/test/op.json").write_text("edited, and not yet JSON again")
    before = make.contents(root)
    assert command("dataset", "import", dumps, root, "--json").json["present"] == ["op", "helper"]
    assert make.contents(root) == before
