"""Calls a built kernel on PyTorch tensors, for a swap and for the judge's timing in use."""

import ctypes
import functools
import math
import os
import struct
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int32, c_int64, c_void_p
from typing import Any

import torch

from kernwright.runtime.host.kw_caller import TORCH_NAMES, Function, with_destinations

from .abi import KwInput

Shape = tuple[int, ...]
OutputForms = Sequence[tuple[str, Shape]]
"""Each output's type, as the Trace format names it, and its shape."""

ALIGNMENT = {"cpu": 64, "cuda": 32}
"""The widest access of each device. An input that is less aligned is copied."""
SCRATCH_ALIGNMENT = 256
MISALIGNED = 1

_Allocate = CFUNCTYPE(c_void_p, c_int64, c_int32)


class _KnobStruct(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_int64))


class _Binding(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("allocate", _Allocate),
        ("inputs", POINTER(KwInput)),
        ("output_counts", POINTER(c_int64)),
        ("knobs", POINTER(_KnobStruct)),
        *((name, c_int64) for name in ("input_count", "output_count", "processors", "alignment")),
        ("team_size", c_int64),
        ("state", c_void_p),
    )


def python_call(entry: Function, destinations: OutputForms | None, place: Any) -> Function:
    """From the inputs to the list of outputs. With `destinations`, `entry` writes into those."""
    if destinations is not None:
        return with_destinations(entry, destinations, place)

    def returning(*inputs: Any) -> Any:
        result = entry(*inputs)
        return [result] if type(result) is torch.Tensor else _as_tensors(result)

    return returning


def _as_tensors(result: Any) -> list[Any]:
    results = [] if result is None else [result] if hasattr(result, "__dlpack__") else result
    return [item if type(item) is torch.Tensor else torch.from_dlpack(item) for item in results]


def _stream_getter(place: Any) -> Function:
    if place.type != "cuda":
        return lambda: 0
    index = torch.cuda.current_device() if place.index is None else place.index
    return functools.partial(torch._C._cuda_getCurrentRawStream, index)


class _Turns:
    """The lock of one loaded kernel, and the stream of its latest call."""

    def __init__(self, stream: int) -> None:
        self.lock, self.stream = threading.Lock(), stream
        os.register_at_fork(after_in_child=lambda: setattr(self, "lock", threading.Lock()))


_turns: dict[tuple[str, Any], _Turns] = {}


def one_at_a_time(call: Function, path: str, place: Any) -> Function:
    """Makes threads and streams take turns at the kernel in `path`, as in the judge.

    Its calls may share what set-up allocated, and its global variables.
    """
    stream = _stream_getter(place)
    turns = _turns.get((path, place)) or _turns.setdefault((path, place), _Turns(stream()))

    def exclusive(*inputs: Any) -> Any:
        with turns.lock:
            if stream() != turns.stream and not torch.cuda.is_current_stream_capturing():
                torch.cuda.synchronize(place)
                turns.stream = stream()
            return call(*inputs)

    return exclusive


@functools.cache
def _invoker(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    library.last_failure.restype = c_char_p
    return library


class _Scratch(threading.local):
    """From PyTorch's allocator, which keeps memory in stream order and knows about graphs."""

    def __init__(self) -> None:
        self.blocks: list[Any] = []


class NativeCall:
    """A kernel of the C ABI, set up for inputs of these shapes and for these scalars.

    `invoker` is the library built from invoke.cpp, and `in_place` holds positions among `given`.
    On the CPU it gets `threads` threads, by default as many as PyTorch has.
    `needs_alignment` is asked once an input has less than the ABI promises.
    """

    def __init__(
        self,
        library: str,
        invoker: str,
        given: Sequence[Shape | float],
        outputs: OutputForms,
        *,
        in_place: Collection[int],
        knobs: Mapping[str, int],
        multiprocessors: int,
        place: Any,
        threads: int | None = None,
        needs_alignment: Callable[[], bool] = lambda: True,
    ) -> None:
        forms = [(shape, getattr(torch, TORCH_NAMES.get(dtype, dtype))) for dtype, shape in outputs]
        self._place, self._forms, self._scratch = place, forms, _Scratch()
        self._path, self._needs_alignment = library, needs_alignment
        self._library, self._invoker = ctypes.CDLL(library), _invoker(invoker)
        self._slots = [i for i, each in enumerate(given) if isinstance(each, tuple)]
        self._in_place = set(in_place)
        inputs = [
            _tensor_input(each)
            if isinstance(each, tuple)
            else KwInput(count=1, integer=int(each), real=each)
            for each in given
        ]
        on_gpu = place.type == "cuda"
        team_size = 0 if on_gpu else threads or torch.get_num_threads()
        self._binding = _Binding(
            ctypes.cast(self._library.kw_run, c_void_p),
            _Allocate(self._allocate),
            _array(KwInput, inputs),
            _array(c_int64, [math.prod(shape) for shape, _ in forms]),
            _array(
                _KnobStruct, [*((name.encode(), value) for name, value in knobs.items()), (None, 0)]
            ),
            len(inputs),
            len(forms),
            team_size or multiprocessors,
            ALIGNMENT[place.type],
            team_size,
        )
        self._stream = _stream_getter(place)
        if setup := getattr(self._library, "kw_setup", None):
            self._check(
                self._invoker.set_up(ctypes.byref(self._binding), setup, c_void_p(self._stream()))
            )
            if on_gpu:
                torch.cuda.synchronize(place)
        self._lasting, self._scratch.blocks = self._scratch.blocks, []

    def function(self) -> Function:
        slots, forms, place, scratch = self._slots, self._forms, self._place, self._scratch
        pack = struct.Struct(f"{2 + len(slots) + len(forms)}P").pack
        invoke, address = self._invoker.invoke, torch.Tensor.data_ptr
        # PyTorch reads separate numbers faster than a tuple.
        allocators = [
            functools.partial(torch.empty, *(shape or [()]), dtype=dtype, device=place)
            for shape, dtype in forms
        ]
        binding, stream = ctypes.addressof(self._binding), self._stream

        def call(*inputs: Any) -> list[Any]:
            outputs = [allocate() for allocate in allocators]
            tensors = map(inputs.__getitem__, slots)
            status = invoke(pack(binding, stream(), *map(address, tensors), *map(address, outputs)))
            if scratch.blocks:
                self._release_scratch()
            if status == MISALIGNED:
                return self._misaligned(call, inputs)
            if status:
                self._check(status)
            return outputs

        return one_at_a_time(call, self._path, place)

    def _misaligned(self, call: Function, inputs: Sequence[Any]) -> list[Any]:
        if not self._needs_alignment():
            self._binding.alignment = 1
        copies = list(inputs)
        moved = [i for i in self._slots if inputs[i].data_ptr() % self._binding.alignment]
        for slot in moved:
            copies[slot] = inputs[slot].clone()
        outputs: list[Any] = call(*copies)
        for slot in self._in_place.intersection(moved):
            inputs[slot].copy_(copies[slot])
        return outputs

    def _allocate(self, size: int, on_host: int) -> int | None:
        pinned = bool(on_host) and self._place.type == "cuda"
        place = "cpu" if pinned else self._place
        try:
            block = torch.empty(
                size + SCRATCH_ALIGNMENT, dtype=torch.uint8, device=place, pin_memory=pinned
            )
        except RuntimeError:
            return None
        self._scratch.blocks.append(block)
        return int(block.data_ptr() + -block.data_ptr() % SCRATCH_ALIGNMENT)

    def _release_scratch(self) -> None:
        if any(block.device.type != self._place.type for block in self._scratch.blocks):
            torch.cuda.synchronize(self._place)  # The GPU may still be using the host's memory.
        self._scratch.blocks.clear()

    def _check(self, status: int) -> None:
        if status:
            reason = self._invoker.last_failure().decode(errors="replace")
            raise RuntimeError(f"The kernel gave up. {reason}")


def _array(kind: Any, items: Sequence[Any]) -> Any:
    return (kind * max(len(items), 1))(*items)


def _tensor_input(shape: Shape) -> KwInput:
    return KwInput(count=math.prod(shape), shape=_array(c_int64, shape), rank=len(shape))
