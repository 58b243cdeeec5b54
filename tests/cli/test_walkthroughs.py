"""The manual's commands, run as they are printed."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
from support.commands import follow_page

from kernwright.store import Run
from kernwright.trace.dataset import Dataset

THEIR_VALIDATOR = """
import sys, unittest.mock
sys.modules["flashinfer.testing"] = unittest.mock.Mock()  # Only its GPU timer needs FlashInfer.
from flashinfer_bench.data.validate import validate_dataset
print(validate_dataset(sys.argv[1], disable_gpu=True, outputs=["json"]).model_dump_json())
"""


def test_the_page_for_matrices(tmp_path):
    printed = follow_page("sparse.md", tmp_path)
    assert Run(tmp_path / "runs/stencil").summary().complete
    assert (tmp_path / "runs/stencil/report.html").exists()
    assert "memory_check, correctness, benchmark" in printed


def test_the_page_for_campaigns(tmp_path):
    printed = follow_page("campaigns.md", tmp_path)
    assert "The snapshot is complete." in printed
    assert "B over A on 2 inputs: 1.00×" in printed
    assert (tmp_path / "chats.jsonl").read_text()


@pytest.mark.timeout(900)
def test_a_diffusers_model_becomes_a_release(tmp_path):
    if not all(map(find_spec, ("torch", "diffusers", "flashinfer_bench"))):
        pytest.skip("needs PyTorch, Diffusers and FlashInfer-Bench")
    printed = follow_page("datasets.md", tmp_path, "From a model to a release")
    release = Dataset(tmp_path / "release")
    forms = {
        (each.op_type, each.constants.get("dim"), "mask" in each.inputs)
        for each in release.definitions.values()
    }
    attention = {("attention", size, is_cross) for size in (64, 128) for is_cross in (False, True)}
    assert forms == attention | {(kind, None, False) for kind in ("gemm", "rmsnorm", "layernorm")}
    assert len(release.acceptance("linear_k1024_n256_bf16_bias").baselines) == 2
    assert "0 errors, 0 warnings" in printed
    assert len(list(release.root.glob("kernwright/replays/*.json"))) == len(release.definitions)
    card = (release.root / "README.md").read_text()
    assert all(f"figures/{name}.svg" in card for name in release.definitions)
    assert_flashinfer_bench_accepts(release)


def assert_flashinfer_bench_accepts(release):
    """No release has its validator, so that runs only if FLASHINFER_BENCH names a checkout."""
    from flashinfer_bench.bench.utils import load_safetensors
    from flashinfer_bench.data import TraceSet

    theirs = TraceSet.from_path(str(release.root))
    assert theirs.definitions.keys() == release.definitions.keys()
    for name, definition in theirs.definitions.items():
        assert len(theirs.workloads[name]) == len(release.workloads(name))
        for trace in theirs.workloads[name]:
            assert load_safetensors(definition, trace.workload, release.root)
    if checkout := os.environ.get("FLASHINFER_BENCH"):
        command = [sys.executable, "-c", THEIR_VALIDATOR, release.root]
        output = subprocess.check_output(command, cwd=checkout, text=True)
        reports = json.loads(output.splitlines()[-1])["definitions"]
        assert reports.keys() == release.definitions.keys()
        assert [report for report in reports.values() if report["status"] == "error"] == []
