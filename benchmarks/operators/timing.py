"""The CUPTI span of CUDA graphs, from a cold cache."""

import ctypes
import functools
import gc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from kernwright.core.errors import MachineError

PERSISTING_CACHE_LIMIT = 6  # CU_LIMIT_PERSISTING_L2_CACHE_SIZE
FLUSH_KERNEL = "FillFunctor<short>"
"""Nothing else fills 16-bit integers, so this kernel marks where a sample starts."""


class Graph:
    """One call, captured, so that no side pays for Python between its kernels."""

    def __init__(self, call: Callable[[], Any]) -> None:
        call()  # Compiles, and fills any cache that the call keeps.
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(_capture_stream()):
            call()  # Libraries take a workspace for each stream.
            gc.disable()  # Unloading a compiler's leftovers would end the capture.
            self._graph.capture_begin()
            try:
                result = call()
            finally:
                gc.enable()
                self._graph.capture_end()
        torch.cuda.synchronize()
        self.outputs = result
        self.call = call  # It holds tensors that the graph reads.

    def replay(self) -> None:
        self._graph.replay()


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


class Timer:
    def __init__(self, cache_bytes: int, samples: int) -> None:
        self._flush = torch.empty(cache_bytes, dtype=torch.int16, device="cuda")
        self._samples = samples
        self._driver = ctypes.CDLL("libcuda.so.1")
        # Lines read as `evict_last`, which torch.compile likes, would outlast the flush.
        self._driver.cuCtxSetLimit(PERSISTING_CACHE_LIMIT, ctypes.c_size_t(0))

    def medians_us(self, graphs: Sequence[Graph]) -> list[float]:
        """The graphs take turns, in a new order each time."""
        rng = np.random.default_rng()
        order = np.concatenate([rng.permutation(len(graphs)) for _ in range(self._samples)])
        with profile(activities=[ProfilerActivity.CUDA]) as recorded:
            for turn in order:
                self._driver.cuCtxResetPersistingL2Cache()
                self._flush.fill_(1)
                torch.cuda.synchronize()
                graphs[turn].replay()
                torch.cuda.synchronize()
        events = recorded.profiler.kineto_results.events()
        calls: list[list[tuple[int, int]]] = []
        for event in sorted(events, key=lambda event: event.start_ns()):
            if FLUSH_KERNEL in event.name():
                calls.append([])
            elif calls and event.device_type() == torch.autograd.DeviceType.CUDA:
                calls[-1].append((event.start_ns(), event.end_ns()))
        if len(calls) != len(order) or not all(calls):
            raise MachineError("CUPTI lost some records. Stop other profilers and run again.")
        spans_ns = np.array([max(end for _, end in call) - call[0][0] for call in calls])
        return [float(np.median(spans_ns[order == turn])) / 1e3 for turn in range(len(graphs))]
