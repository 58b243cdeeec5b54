"""What can be learnt of the GPU's side without a GPU."""

from pathlib import Path

import pytest

from kernwright.core.device import Device
from kernwright.core.verdict import KernelFailure, Status
from kernwright.problems.sparse import device_oracle
from kernwright.targets import sandbox, workers
from kernwright.targets.build import build
from kernwright.targets.device_oracle import oracle_library
from specimens.catalogue import specimens

pytestmark = pytest.mark.nvcc

AMPERE = Device(
    kind="cuda", name="test", processors=1, memory_bytes=1, cache_bytes=1, architecture="sm_80"
)


def built(name, problem):
    (specimen,) = (each for each in specimens("cuda") if each.name == f"native/{name}")
    method = sandbox.available_method()
    return build(specimen.candidate("cuda"), problem.contract, AMPERE, method, sanitized=False)


def test_the_worker_compiles():
    (program,) = workers.native_worker(AMPERE, under_tool=False).command
    assert b"harness_starting_gun" in Path(program).read_bytes()


def test_the_oracle_on_the_device_compiles():
    assert b"oracle_loop" in oracle_library(device_oracle.SOURCE, AMPERE).read_bytes()


def test_nvcc_works_confined_and_reports_registers(spmv):
    resources = {kernel.name: kernel for kernel in built("shared_race", spmv).resources}
    assert resources["exchange_without_barrier"].shared_bytes == 256


def test_a_call_to_cusparse_is_rejected(spmv):
    with pytest.raises(KernelFailure, match="cusparse") as failure:
        built("vendor_called", spmv)
    assert failure.value.status is Status.REJECTED
