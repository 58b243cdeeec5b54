"""The judge's side of a worker: requests, replies and deadlines. No reply is taken on trust."""

import math
import os
import secrets
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeInt, ValidationError

from kernwright.core.problem import Array, Arrays, Contract, Shape, Slot, Values, numpy_dtype
from kernwright.core.record import Record
from kernwright.core.verdict import KernelDeclined, KernelFailure, Status
from kernwright.targets.device_oracle import CallValues, DeviceCheck, DrawnArray, Recipe
from kernwright.targets.process import Process, describe_exit
from kernwright.targets.shared_buffer import SharedBuffer

Purpose = Literal["timing", "profile", "sanitize", "initcheck"]

START_TIMEOUT_S = 300
EXIT_TIMEOUT_S = 10
MAX_REPLY_BYTES = 8 << 20
LOG_TAIL_CHARACTERS = 1500
MARKS_PER_CALL = 3
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("qq")


class WorkerReply(Record):
    status: Status | None = None
    message: str = ""
    declined: bool = False
    uses: str | None = None
    has_span: bool = False
    has_passed: bool = False
    wall_us: float = Field(default=0, allow_inf_nan=False)
    span_us: float = Field(default=0, allow_inf_nan=False)
    waited_us: float = Field(default=0, allow_inf_nan=False)
    bytes_per_s: float = 0
    scratch_bytes: NonNegativeInt = 0
    outputs: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    kernels: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class KernelCall:
    outputs: Arrays
    """Views of the exchange: the next call overwrites them."""
    wall_us: float
    span_us: float
    waited_us: float
    """How long the worker's threads waited for a core."""
    witnessed_us: float | None
    """The wall time by the operating system's stamps, where it gives them."""
    scratch_bytes: int
    has_passed: bool = False
    """Whether the check on the device passed the outputs, which then stayed there."""


@dataclass(frozen=True)
class Link:
    """A worker that was started, and the means to reach it."""

    process: Process
    listener: socket.socket
    inputs: SharedBuffer
    outputs: SharedBuffer
    greeting: Sequence[object]


@contextmanager
def listen_in(folder: Path) -> Iterator[socket.socket]:
    """The socket that a worker started in `folder` connects to."""
    with socket.socket(socket.AF_UNIX) as listener:
        # A socket's path has room for about 100 bytes, so name the folder by a descriptor.
        descriptor = os.open(folder, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/channel")
        finally:
            os.close(descriptor)
        listener.listen()
        yield listener


class WorkerSession(AbstractContextManager["WorkerSession"]):
    """One worker process. After any KernelFailure it is of no more use."""

    def __init__(self, link: Link, contract: Contract, resources: ExitStack) -> None:
        self.process, self._listener, self._greeting = link.process, link.listener, link.greeting
        self._inputs, self._outputs = link.inputs, link.outputs
        self._resources = resources
        self._contract = contract
        self._received = b""
        self._shapes: Mapping[str, Shape | None] = {}
        self.started = False
        self.is_waiting = True
        """False once a request has gone without a good reply."""
        self.has_span = False
        self.oracle_case: object = None
        """The case whose oracle it has opened."""
        self.libraries: set[str] = set()
        """Shared libraries and Python packages that the kernel has used."""
        self.kernels: set[str] = set()
        """The GPU kernels that ran, where the span is measured."""

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def on_close(self, release: Callable[[], None]) -> None:
        self._resources.callback(release)

    def wait_until_loaded(self) -> None:
        """Wait for the program to load, which needs no device."""
        with _as_our_failure(), suppress(TimeoutError):
            self.process.wait_for(self._listener, time.monotonic() + START_TIMEOUT_S)

    def start(self) -> None:
        """Let the worker take the device. No candidate has run yet, so a failure is ours."""
        if self.started:
            return
        with _as_our_failure():
            self._wait(self._listener, time.monotonic() + START_TIMEOUT_S, "Starting")
            self._channel = self._resources.enter_context(self._listener.accept()[0])
            marks, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._marks = self._resources.enter_context(marks)
            marks.setblocking(False)
            with suppress(OSError):
                marks.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            files = [theirs.detach(), self._inputs.share(writable=False)]
            files.append(self._outputs.share(writable=True))
            with suppress(OSError):
                socket.send_fds(self._channel, [b"\0"], files)
            for file in files:
                os.close(file)
            self.has_span = self._ask(self._greeting, START_TIMEOUT_S, "Starting").has_span
        self.started = True

    def copy_bytes_per_s(self) -> float:
        self.start()
        with _as_our_failure():
            return self._ask(["bandwidth"], START_TIMEOUT_S, "A plain copy").bytes_per_s

    def load(self, description: str, timeout_s: float) -> None:
        self.start()
        self._ask(["load", description], timeout_s, "Loading the kernel")

    def set_up(
        self,
        params: Mapping[str, int],
        values: Values,
        shapes: Mapping[str, Shape | None],
        timeout_s: float,
    ) -> float:
        """Returns the microseconds that set-up took."""
        self._shapes = shapes
        words: list[object] = ["setup", len(params)]
        words += [word for knob in params.items() for word in knob]
        words.append(len(self._contract.outputs))
        for slot in self._contract.outputs:
            shape = shapes.get(slot.name)
            count = -1 if shape is None or slot.optional else math.prod(shape)
            words += [numpy_dtype(slot.dtype).itemsize, int(slot.stage == "call"), count]
        return self._ask([*words, *self._encode(values, "setup")], timeout_s, "Set-up").wall_us

    def open_oracle(self, library: Path, sources: Sequence[Array]) -> None:
        places = [word for each in sources for word in (self._inputs.offset_of(each), each.nbytes)]
        with _as_our_failure():
            self._ask(["oracle", len(sources), *places, library], START_TIMEOUT_S, "The oracle")

    def call(
        self, values: CallValues, timeout_s: float, check: DeviceCheck | None = None
    ) -> KernelCall:
        words = ["call", *self._encode(values, "call"), *self._encode_check(check)]
        reply = self._ask(words, timeout_s, "The call")
        times_us = reply.wall_us, reply.span_us, reply.waited_us, self._witness()
        if check and reply.has_passed:
            return KernelCall({}, *times_us, reply.scratch_bytes, has_passed=True)
        updated = [slot for slot in self._contract.inputs if slot.in_place]
        slots = [*self._contract.outputs, *updated]
        shapes = {**self._shapes, **{slot.name: _shape(values[slot.name]) for slot in updated}}
        if len(reply.outputs) != len(slots):
            raise _tampered()
        outputs = {
            slot.name: self._output(slot, shapes.get(slot.name), offset, size)
            for slot, (offset, size) in zip(slots, reply.outputs, strict=True)
            if size or not slot.optional
        }
        return KernelCall(outputs, *times_us, reply.scratch_bytes)

    def warm_up(self, values: CallValues, timeout_s: float) -> None:
        self._ask(["warm", *self._encode(values, "call")], timeout_s, "The call")

    def switch_plans(self, timeout_s: float) -> None:
        """Later requests go to the other of two plans, which must have the same shapes."""
        self._ask(["switch"], timeout_s, "Switching plans")

    def drop_plan(self, timeout_s: float) -> None:
        """Tear the current plan down, and poison its memory."""
        self._ask(["drop", secrets.randbits(62), 0], timeout_s, "Tear-down")

    def finish(self, timeout_s: float) -> int:
        """Let the worker end in good order, so that a tool can report. Returns the exit code."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        try:
            return self.process.exit_code(timeout_s)
        except TimeoutError:
            raise KernelFailure(Status.TIMEOUT, "The worker did not end in time.") from None

    def _encode(self, values: CallValues, stage: str) -> Iterator[object]:
        yield secrets.randbits(62)
        yield len(self._contract.inputs)
        for slot in self._contract.inputs:
            value = values[slot.name] if slot.stage == stage else None
            if value is None:
                yield "keep"
            elif isinstance(value, np.ndarray):
                yield from ("array", self._inputs.offset_of(value), value.nbytes)
                yield from (int(slot.in_place), value.ndim, *value.shape)
            elif isinstance(value, DrawnArray):
                yield from ("drawn", _word(value.recipe), value.nbytes)
                yield from (int(slot.in_place), len(value.shape), *value.shape)
            else:
                yield from ("scalar", int(value) if abs(value) < 2**63 else 0, repr(float(value)))

    def _encode_check(self, check: DeviceCheck | None) -> Iterator[object]:
        if check:
            names = [slot.name for slot in (*self._contract.inputs, *self._contract.outputs)]
            yield from (_word(check.recipe), len(check.operands), *map(names.index, check.operands))

    def _output(self, slot: Slot, shape: Shape | None, offset: int, size: int) -> Array:
        if offset + size > self._outputs.capacity:
            raise _tampered()
        try:
            flat = self._outputs.view(offset, size).view(numpy_dtype(slot.dtype))
            return flat if shape is None else flat.reshape(shape)
        except ValueError:
            raise _tampered() from None

    def _witness(self) -> float | None:
        stamps_ns: list[int | None] = []
        with suppress(BlockingIOError):
            while len(stamps_ns) <= MARKS_PER_CALL:
                mark, notes, _, _ = self._marks.recvmsg(1, socket.CMSG_SPACE(TIMESPEC.size))
                if not mark:
                    break
                seconds, nanoseconds = TIMESPEC.unpack(notes[0][2]) if notes else (0, 0)
                stamps_ns.append(seconds * 10**9 + nanoseconds or None)
        if len(stamps_ns) != MARKS_PER_CALL:
            raise _tampered()
        *_, start, end = stamps_ns
        return None if start is None or end is None else (end - start) / 1e3

    def _ask(self, words: Sequence[object], timeout_s: float, what: str) -> WorkerReply:
        self.is_waiting = False
        deadline = time.monotonic() + timeout_s
        with suppress(OSError):  # If the worker has died, reading says how.
            self._channel.settimeout(timeout_s)
            self._channel.sendall(" ".join(map(str, words)).encode() + b"\n")
        while (reply := self._read_reply(deadline, what)).uses is not None:
            self.libraries.add(reply.uses)
        if reply.status is Status.PASSED:
            raise _tampered()
        if reply.declined:
            self.is_waiting = True
            with suppress(BlockingIOError):  # A declined call leaves its first marks behind.
                for _ in range(MARKS_PER_CALL):
                    self._marks.recv(1)
            raise KernelDeclined(Status.REJECTED, reply.message)
        if reply.status is not None:
            raise KernelFailure(reply.status, reply.message)
        self.is_waiting = True
        self.libraries.update(reply.libraries)
        self.kernels.update(reply.kernels)
        return reply

    def _read_reply(self, deadline: float, what: str) -> WorkerReply:
        while b"\n" not in self._received:
            self._wait(self._channel, deadline, what)
            chunk = b""
            with suppress(OSError):
                chunk = self._channel.recv(1 << 16)
            if not chunk:
                raise self._died(what)
            self._received += chunk
            if len(self._received) > MAX_REPLY_BYTES:
                raise _tampered()
        line, _, self._received = self._received.partition(b"\n")
        try:
            return WorkerReply.model_validate_json(line.decode(errors="replace"))
        except ValidationError:
            raise _tampered() from None

    def _wait(self, source: socket.socket, deadline: float, what: str) -> None:
        allowed_s = deadline - time.monotonic()
        try:
            if not self.process.wait_for(source, deadline):
                raise self._died(what)
        except TimeoutError:
            message = f"{what} did not finish within {allowed_s:.3g} s."
            raise KernelFailure(Status.TIMEOUT, message) from None

    def _died(self, what: str) -> KernelFailure:
        try:
            ending = describe_exit(self.process.exit_code(EXIT_TIMEOUT_S))
        except TimeoutError:
            ending = "closed its line to the judge"
        tail = self.process.output()[-LOG_TAIL_CHARACTERS:].strip()
        message = f"{what} did not finish: the worker {ending}.\n{tail}"
        return KernelFailure(Status.RUNTIME_ERROR, message.strip())


def _word(recipe: Recipe) -> str:
    return ",".join(map(str, recipe))


def _shape(value: object) -> Shape:
    return tuple(getattr(value, "shape", ()))


def _tampered() -> KernelFailure:
    return KernelFailure(Status.REJECTED, "The kernel interfered with the worker's report.")


@contextmanager
def _as_our_failure() -> Iterator[None]:
    try:
        yield
    except KernelFailure as failure:
        message = f"The worker cannot use the device. {failure.message}"
        raise KernelFailure(Status.INFRASTRUCTURE_ERROR, message) from None
