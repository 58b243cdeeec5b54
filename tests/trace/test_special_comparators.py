import ml_dtypes
import numpy as np
import pytest
from support import trace_datasets as make

from kernwright.ops.loading import tensor_problem
from kernwright.trace.dataset import Dataset


def only_case(root, of, axes, **options):
    make.write(root, of, [make.workload("w", axes)])
    return tensor_problem(Dataset(root), of.name, **options).cases(acceptance=True)[0]


def test_the_indexer_may_use_any_order_but_only_the_best_reachable_tokens(tmp_path):
    inputs = {
        "q_index_fp8": "float8_e4m3fn[B,H,D]",
        "k_index_cache_fp8": "int8[num_pages,page_size,one,width]",
        "weights": "float32[B,H]",
        "seq_lens": "int32[B]",
        "block_table": "int32[B,max_num_pages]",
    }
    sizes = {"H": 4, "D": 16, "page_size": 8, "one": 1, "width": 20, "topk": 6}
    of = make.definition(
        "dsa_topk_indexer_x", inputs, {"indices": "int32[B,topk]"}, "def run(*_): ...", sizes
    )
    case = only_case(tmp_path, of, {"B": 1, "num_pages": 5, "max_num_pages": 3})
    values = dict(case.call_inputs(1, np.empty), seq_lens=np.array([20]))
    pages = values["k_index_cache_fp8"].reshape(5, 160)
    keys = pages[:, :128].copy().view(ml_dtypes.float8_e4m3fn).astype(float).reshape(40, 16)
    keys *= pages[:, 128:].copy().view(np.float32).reshape(40, 1)
    assert keys.std() == pytest.approx(1, abs=0.15)
    scores = values["weights"][0] @ (values["q_index_fp8"][0].astype(float) @ keys.T).clip(0)
    tokens = (values["block_table"][0][:, None] * 8 + np.arange(8)).ravel()
    ranked = sorted(tokens[:20], key=lambda token: -scores[token])

    def fault(chosen):
        actual, wanted = ({"indices": np.array([row], np.int32)} for row in (chosen, ranked[:6]))
        return case.check(values, actual, wanted)

    assert fault(ranked[:6][::-1]) is None
    assert "scores" in fault([*ranked[:5], ranked[-1]])
    assert "twice" in fault([*ranked[:5], ranked[0]])
    assert "no token" in fault([*ranked[:5], tokens[21]])
    assert "5 indices" in fault([*ranked[:5], -1])


@pytest.mark.parametrize(("name", "may_omit"), [("dsa_sparse_attention_x", True), ("gqa", False)])
def test_only_sparse_attention_may_omit_its_log_sum_exp(tmp_path, name, may_omit):
    outputs = {"output": "float32[T]", "lse": "float32[T]"}
    of = make.definition(name, {"q": "float32[T]"}, outputs, "def run(q): ...")
    case, ones = only_case(tmp_path, of, {"T": 3}), np.ones(3, np.float32)
    expected = {"output": ones, "lse": ones}
    assert (case.check({}, {"output": ones}, expected) is None) == may_omit
    assert "lse[0]" in case.check({}, {"output": ones, "lse": -ones}, expected)
