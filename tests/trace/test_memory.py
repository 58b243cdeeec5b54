"""A workload that cannot fit is refused before its tensors are drawn."""

import numpy as np
import pytest
from support import trace_datasets as make
from support.commands import command
from support.devices import gpu

import kernwright
from kernwright.core import memory
from kernwright.judge import JudgeOptions
from kernwright.ops.loading import tensor_problem
from kernwright.ops.starter import write_starter
from kernwright.problems.tensor.memory import memory_needed
from kernwright.serving.capture.replay import replay
from kernwright.targets import open_target
from kernwright.trace.dataset import Dataset
from kernwright.trace.format import StoredInput, WorkloadExtension


def dataset_of(folder, size_bytes, **changes):
    """Its input and its output each take that much."""
    definition, rows = make.scale_definition(), size_bytes // (4 * make.WIDTH)
    random = {"type": "random"}
    workload = make.workload("large", {"M": rows}, x=random, weight=random, factor=0.5)
    workload = workload.changed(**changes)
    make.write(
        folder, definition, [workload], [make.solution("s", definition, make.SCALE_REFERENCE)]
    )
    return Dataset.open(folder)


def test_the_workers_copies_count_on_the_device_that_holds_them(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit_bytes", lambda: 20 * 10**9)
    problem = tensor_problem(dataset_of(tmp_path, 10**9), "scale")

    assert problem.baselines(gpu())
    with pytest.raises(kernwright.InputError, match=r"M=31250000 .* this machine.* 26\.00 GB"):
        problem.baselines(open_target("cpu").device)
    with pytest.raises(kernwright.InputError, match=r"this GPU.* 10\.00 GB.*dataset curate"):
        problem.baselines(gpu().model_copy(update={"memory_bytes": 8 * 10**9}))


def test_an_input_that_is_written_costs_more_than_one_that_is_read(tmp_path):
    write_starter(tmp_path)
    pooled = tensor_problem(Dataset.open(tmp_path), "gdn_decode_pooled_qk4_v8_d128_k_last")
    case = pooled.cases(acceptance=True)[0]
    sizes, pool_bytes = case.tensor_bytes, case.call_inputs(None, np.empty)["state_pool"].nbytes

    written, read = (memory_needed(each, gpu()) for each in (sizes, sizes._replace(in_place=0)))
    assert written == (read[0] + 6 * pool_bytes, read[1])


def test_the_commands_refuse_it(tmp_path):
    pytest.importorskip("torch")
    folder = dataset_of(tmp_path / "data", 10**13).root
    for words in ["dataset", "judge"], ["optimize", "--out", tmp_path / "run"]:
        ended = command(*words, folder, "--definition", "scale")
        assert ended.code == kernwright.InputError.exit_code
        assert "is too large for this machine" in ended.err


def test_a_replay_refuses_it_before_it_reads_a_tensor(tmp_path):
    unread = {"y": StoredInput(path="absent.safetensors", tensor_key="y")}
    dataset = dataset_of(tmp_path, 10**13, kernwright=WorkloadExtension(outputs=unread))
    with pytest.raises(kernwright.InputError, match="is too large for this machine"):
        replay(dataset, (), open_target("cpu"), JudgeOptions(), print)
