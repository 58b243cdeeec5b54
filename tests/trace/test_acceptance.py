"""What passes and what does not, and the inputs that it is tested on."""

import numpy as np
import pytest
from support import trace_datasets as make
from support.devices import GPU

from kernwright.core.errors import InputError
from kernwright.core.problem import numpy_dtype
from kernwright.ops.loading import tensor_problem
from kernwright.problems.tensor.tolerance import DEFAULTS
from kernwright.trace.acceptance import Baseline, Compatibility, Tolerance
from kernwright.trace.dataset import Dataset

RNG = np.random.default_rng(0)


def checker(root, dtype="bfloat16", shape=(64, 32), name="op", compatibility=False, **acceptance):
    tensor = f"{dtype}[M,N]"
    of = make.definition(name, {"x": tensor}, {"y": tensor}, "def run(x): ...")
    make.write(root, of, [make.workload("w", dict(zip("MN", shape, strict=True)))], **acceptance)
    case = tensor_problem(Dataset(root), name, compatibility=compatibility).cases(acceptance=True)[
        0
    ]
    kind = numpy_dtype(dtype)
    return lambda actual, wanted: case.check(
        {}, {"y": actual.astype(kind)}, {"y": wanted.astype(kind)}
    )


@pytest.mark.parametrize("dtype", DEFAULTS)
def test_defaults_refuse_zeros_and_stale_answers_at_every_scale(tmp_path, dtype):
    check = checker(tmp_path, dtype)
    for scale in (1e-20, 1e-3, 1, 1e20) if dtype in ("float32", "bfloat16") else (0.05, 1, 50):
        wanted = scale * RNG.standard_normal((64, 32))
        assert check(wanted, wanted) is None
        assert check(0 * wanted, wanted)
        assert check(wanted[::-1], wanted)


def test_honest_rounding_passes_but_not_a_dropped_term_or_fp8(tmp_path):
    check = checker(tmp_path, shape=(256, 256))
    a, b = (make.bf16(RNG.standard_normal((256, 1024))).astype(np.float32) for _ in "ab")
    wanted = a @ b.T
    halves = [make.bf16(a[:, part] @ b[:, part].T) for part in (slice(512), slice(512, None))]
    assert check(halves[0] + halves[1], wanted) is None
    assert check(a[:, 1:] @ b[:, 1:].T, wanted)
    assert check(a.astype(numpy_dtype("float8_e4m3fn")).astype(np.float32) @ b.T, wanted)


def test_one_wrong_element_of_millions_is_found_and_named(tmp_path):
    check = checker(tmp_path, shape=(2048, 1024))
    wanted = np.ones((2048, 1024), np.float32)
    wanted[5, 5] = 1e4  # An outlier must not loosen the other rows.
    actual = wanted.copy()
    actual[2047, 3] = 1.125
    assert check(actual, wanted).startswith("y[2047, 3] is 1.125, expected 1; 1 of 2097152")


def test_a_row_that_cancels_is_judged_on_the_tensors_scale(tmp_path):
    check, wanted = checker(tmp_path), np.ones((64, 32))
    wanted[0] = 1e-6
    assert check(wanted + 1e-3, wanted) is None


def test_infinities_and_nan_must_be_matched(tmp_path):
    check, wanted = checker(tmp_path), np.ones((64, 32))
    wanted[0, :2] = -np.inf, np.nan
    assert check(wanted, wanted) is None
    for place, value in ((0, np.inf), (0, -1e30), (1, 0), (2, np.nan), (2, np.inf), (2, 2)):
        actual = wanted.copy()
        actual[0, place] = value
        assert check(actual, wanted).startswith(f"y[0, {place}]")
    with pytest.raises(InputError, match="only NaN"):
        check(wanted * np.nan, wanted * np.nan)


def test_integers_are_exact_and_forms_must_match(tmp_path):
    check, wanted = checker(tmp_path, "int64"), np.full((64, 32), 2**60)
    assert check(wanted, wanted) is None
    assert f"is {2**60 + 1}" in check(wanted + 1, wanted)
    assert "shape" in check(wanted.T, wanted)


def test_a_configured_tolerance_applies_unless_it_admits_zeros(tmp_path):
    check, ones = checker(tmp_path, "float32", tolerance=Tolerance(atol=0.1)), np.ones((64, 32))
    assert check(ones + 0.09, ones) is None
    assert check(ones + 0.11, ones)
    with pytest.raises(InputError, match="writes zeros"):
        check(ones / 20, ones / 20)


def test_compatibility_mode_is_flashinfer_benchs_rule(tmp_path):
    check, ones = checker(tmp_path / "a", "float32", compatibility=True), np.ones((64, 32))
    assert check(0 * ones, ones * 0.009) is None
    assert check(ones * 100.9, ones * 100) is None
    assert check(ones * 1.015, ones)  # `allclose` would add the two allowances.
    assert check(ones, np.where(np.eye(64, 32), np.nan, ones)) is None
    assert check(ones * np.inf, ones * np.inf)
    few, many = ones.copy(), ones.copy()
    few[:3], many[:4] = 9, 9
    assert check(few, ones)
    moe = checker(tmp_path / "b", "float32", name="moe_fp8_block_scale_x", compatibility=True)
    assert moe(few, ones) is None
    assert moe(many, ones)
    assert checker(tmp_path / "c", "float32", name="moe_fp8_block_scale_x")(few, ones)


def test_compatibility_settings_are_read(tmp_path):
    of, settings = make.scale_definition(), Compatibility(atol=0.5)
    make.write(tmp_path, of, [make.workload("w", {"M": 2})], compatibility=settings)
    problem = tensor_problem(Dataset(tmp_path), "scale", compatibility=True)
    assert "within 0.5" in problem.comparator.describe()[0]
    assert any("admits zeros" in note for note in problem.notes(make.CPU))


def test_variants_of_stored_tensors_differ_and_keep_their_rows(tmp_path):
    case = tensor_problem(Dataset(make.write_scale(tmp_path)), "scale").cases(acceptance=True)[2]
    stored, variant = case.call_inputs(None, np.empty), case.call_inputs(7, np.empty)
    assert not np.array_equal(stored["x"], variant["x"])
    assert np.array_equal(np.sort(stored["x"]), np.sort(variant["x"]))
    kept = variant["x"].copy()
    variant["x"][:] = 0
    assert np.array_equal(case.call_inputs(7, np.empty)["x"], kept)
    assert (case.variants, variant["factor"]) == (3, 0.5)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_random_inputs_are_normal_and_new_in_each_call(tmp_path, dtype):
    make.write(tmp_path, make.scale_definition(dtype=dtype), [make.workload("w", {"M": 8000})])
    case = tensor_problem(Dataset(tmp_path), "scale").cases(acceptance=True)[0]
    first, second = (case.call_inputs(seed, np.empty)["x"].astype(float) for seed in (1, 2))
    assert case.variants is None
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.02)
    assert abs((first * second).mean()) < 0.02


def test_missing_tensors_need_the_flag_and_stand_ins_are_valid_and_labelled(tmp_path):
    inputs = {"q": "float32[total_q]", "qo_indptr": "int32[len_indptr]", "other": "int32[total_q]"}
    of = make.definition("ragged", inputs, {"o": "float32[total_q]"}, "def run(a, b, c): ...")
    absent = {"type": "safetensors", "path": "./blob/absent.safetensors", "tensor_key": "t"}
    axes = {"total_q": 50, "len_indptr": 9}
    make.write(tmp_path, of, [make.workload("w", axes, q=absent, qo_indptr=absent)])
    with pytest.raises(InputError, match="--stand-in-inputs"):
        tensor_problem(Dataset(tmp_path), "ragged")
    problem = tensor_problem(Dataset(tmp_path), "ragged", stand_in_inputs=True)
    offsets = problem.cases(acceptance=True)[0].call_inputs(3, np.empty)["qo_indptr"]
    assert (offsets[0], offsets[-1], offsets.dtype) == (0, 50, np.int32)
    assert (np.diff(offsets) > 0).all()
    assert any("stand-in" in note for note in problem.notes(make.CPU))
    make.write(tmp_path, of, [make.workload("v", axes, other=absent)])
    with pytest.raises(InputError, match="No valid stand-in"):
        tensor_problem(Dataset(tmp_path), "ragged", stand_in_inputs=True)


def test_the_search_gets_a_spread_and_acceptance_everything(tmp_path):
    workloads = [make.workload(f"w{size}", {"M": size}) for size in range(10, 0, -1)]
    problem = tensor_problem(
        Dataset(make.write(tmp_path, make.scale_definition(), workloads)), "scale"
    )
    assert [case.workload.axes["M"] for case in problem.cases(acceptance=False)] == [1, 4, 7, 10]
    assert len(problem.cases(acceptance=True)) == 10
    assert "def run(x, weight, factor)" in problem.task(make.CPU)


def test_the_baseline_is_the_pinned_one_or_said_to_be_the_reference(tmp_path):
    of = make.scale_definition()
    base = make.solution("base", of, of.reference)
    pins = [Baseline(solution="base", device="cuda", sha256=base.sha256)]
    make.write(tmp_path, of, [make.workload("w", {"M": 2})], [base], baselines=pins)
    problem = tensor_problem(Dataset(tmp_path), "scale")
    assert (problem.baselines(GPU)[0].name, problem.notes(GPU)) == ("base", [])
    assert problem.baselines(make.CPU)[0].name == "reference"
    assert "against the definition's reference" in problem.notes(make.CPU)[0]
    make.write(tmp_path, of, [], [make.solution("base", of, of.reference + "# edited")])
    with pytest.raises(InputError, match="has changed"):
        tensor_problem(Dataset(tmp_path), "scale")


def test_a_baseline_on_another_version_than_its_pin_is_noted(tmp_path):
    of = make.scale_definition()
    pins = ["numpy==1.0", "pydantic>=2", "free text"]
    base = make.solution("base", of, of.reference, author="baseline", dependencies=pins)
    make.write(tmp_path, of, [make.workload("w", {"M": 2})], [base])
    assert tensor_problem(Dataset(tmp_path), "scale").notes(make.CPU) == [
        f"The baseline base pins numpy==1.0, but {np.__version__} is installed."
    ]


def test_an_input_updated_in_place_is_checked_as_an_output(tmp_path):
    of = make.scale_definition(kernwright={"in_place": ["x"]})
    make.write(tmp_path, of, [make.workload("w", {"M": 2})])
    problem, ones = tensor_problem(Dataset(tmp_path), "scale"), np.ones((2, 8), np.float32)
    assert [slot.in_place for slot in problem.contract.inputs] == [True, False, False]
    check, expected = problem.cases(acceptance=True)[0].check, {"y": ones, "x": 2 * ones}
    assert check({}, expected, expected) is None
    assert check({}, {"y": ones, "x": ones}, expected).startswith("x[0, 0] is 1, expected 2")
