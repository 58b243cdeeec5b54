"""Compiles the Triton kernels that some code launches, for a GPU that isn't there."""

import re
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.jit import JITFunction


@contextmanager
def compiling_for(capability):
    """Yields a list that gains each launch's compiled kernel. Nothing runs."""
    kernels, run = [], JITFunction.run

    def compile_only(self, *arguments, grid, warmup, **options):
        kernels.append(run(self, *arguments, grid=grid, warmup=True, **options))

    absent = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
    )
    with (
        mock.patch.object(driver, "_active", absent),
        mock.patch.object(JITFunction, "run", compile_only),
    ):
        yield kernels


def fused_exponents(kernel):
    """The registers that a fused multiply-add writes and exp2 reads."""
    ptx = kernel.asm["ptx"]
    exponents = set(re.findall(r"ex2\.\S+\s+%\w+, (%\w+);", ptx))
    assert exponents
    return exponents.intersection(re.findall(r"fma\.\S+\s+(%\w+),", ptx))
