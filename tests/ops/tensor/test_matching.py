"""Templates follow a definition's signature, and never its names."""

import re

import pytest

pytest.importorskip("torch")

from support import operator_examples as examples
from support.devices import gpu
from support.operators import define, starter, with_reference

from kernwright.ops.loading import tensor_families


def anonymous(definition):
    """The same definition with every name changed."""
    data = definition.to_data()
    axes = {name: f"axis{i}" for i, name in enumerate(data["axes"])}
    names = {name: f"x{i}" for i, name in enumerate(data["inputs"] | data["outputs"])}

    def rename(word):
        return (axes | names).get(word[0], word[0])

    def renamed(tensors):
        return {
            names[name]: spec | {"shape": spec["shape"] and [axes[axis] for axis in spec["shape"]]}
            for name, spec in tensors.items()
        }

    return definition.changed(
        name="unnamed",
        op_type="other",
        axes={axes[name]: spec for name, spec in data["axes"].items()},
        inputs=renamed(data["inputs"]),
        outputs=renamed(data["outputs"]),
        constraints=[re.sub(r"\w+", rename, text) for text in definition.constraints],
        kernwright={"in_place": [names[name] for name in definition.in_place]},
    )


@pytest.mark.parametrize(
    "operator", tensor_families().starters(), ids=lambda operator: operator.definition.name
)
def test_each_starter_definition_gets_the_same_templates_under_any_names(operator):
    templates = tensor_families().templates(operator.definition, gpu())
    assert templates
    # The fused operators are ours, and only its inputs' names tell what a sampler limits.
    if operator.folder.name not in ("decode", "sampling"):
        assert tensor_families().templates(anonymous(operator.definition), gpu())[0] == templates[0]
    assert len({template.candidate.name for template in templates}) == len(templates)
    for template in templates:
        choices = {knob.name: knob.choices for knob in template.knobs}
        assert all(guess[name] in choices[name] for guess in template.guesses for name in choices)


def test_a_datasets_text_never_reaches_the_generated_code():
    definition = starter("rmsnorm")
    inputs = {f'{name}"); hostile(': spec for name, spec in definition.to_data()["inputs"].items()}
    templates = tensor_families().templates(definition.changed(inputs=inputs), gpu())
    assert templates == tensor_families().templates(definition, gpu())


def test_a_name_alone_matches_nothing():
    rows = "bfloat16 T H"
    impostor = define("def run(x): return x * 2", {"x": rows}, {"y": rows}, H=64)
    assert tensor_families().matches(impostor.changed(name="rmsnorm_h64", op_type="rmsnorm")) == []


def test_the_epsilon_is_read_from_the_reference():
    definition, _ = examples.memory_bound()["llama_norm"]
    changed = with_reference(definition, "1e-2", "3e-5")
    assert [match.options["eps"] for match in tensor_families().matches(changed)] == [3e-5]


def test_a_square_weight_could_be_either_way_round():
    readings = tensor_families().matches(starter("gemm", N=64, K=64))
    assert [m.options["transposed"] for m in readings if m.operator == "gemm"] == [True, False]


def test_a_constraint_tells_offsets_from_slots():
    definition = starter("gdn_prefill_pooled")
    inputs = definition.to_data()["inputs"]
    inputs["cu_seqlens"] = inputs.pop("cu_seqlens")
    for variant in (definition, definition.changed(inputs=inputs)):
        assert tensor_families().matches(variant)[0].roles["offsets"].name == "cu_seqlens"


@pytest.mark.parametrize(
    "definition",
    [
        starter("gemm", K=100),
        starter("attention", head_size=84),
        starter("gdn_prefill", head_size=96),
        starter("rmsnorm", hidden_size=1 << 20),
    ],
    ids=lambda definition: definition.op_type,
)
def test_sizes_beyond_a_kernel_get_no_template(definition):
    assert tensor_families().matches(definition)
    assert tensor_families().templates(definition, gpu()) == []


def test_an_input_with_no_role_prevents_a_match():
    data = starter("attention").to_data()
    mask = {"shape": ["seq_len", "seq_len"], "dtype": "bool"}
    assert (
        tensor_families().matches(
            starter("attention").changed(inputs=data["inputs"] | {"mask": mask})
        )
        == []
    )
