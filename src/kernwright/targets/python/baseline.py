"""Calls a baseline at its best: planned before the clock starts, and replayed from a CUDA graph."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from kernwright.runtime.host.kw_caller import Function

PLANNER = "kernwright_plan"
"""A function beside a baseline's entry point. It gets the inputs and returns keywords for it."""


def planner_of(entry: object) -> Function | None:
    return getattr(entry, "__globals__", {}).get(PLANNER)


class BaselineCaller:
    def __init__(self, entry: Function, spec: Mapping[str, Any]) -> None:
        self._entry, self._spec = entry, spec
        self._plan = planner_of(entry)
        self._form: object = None
        self._copies: list[Any] = []

    def prepare(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Function:
        """The call to time, which takes these arguments and keywords."""
        planned = self._plan(*arguments[: len(self._spec["inputs"])]) if self._plan else {}
        call = functools.partial(self._entry, **planned) if planned else self._entry
        if not self._spec["in_graph"]:
            return call
        # A graph keeps its addresses, so it reads copies. It keeps the host's decisions too: where
        # those depend on the values, or some work escaped the capture, the next check fails.
        form = planned, [getattr(each, "shape", each) for each in arguments]
        if form != self._form:
            self._copies = [each.clone() if _is_tensor(each) else each for each in arguments]
            self._graph, self._result = _capture(lambda: call(*self._copies, **keywords))
            self._form = form
        for copy, argument in zip(self._copies, arguments, strict=True):
            if _is_tensor(copy):
                copy.copy_(argument)
        return self._replay

    def finish(self, arguments: Sequence[Any]) -> None:
        """Bring back what a graph wrote to its copies of the arguments."""
        slots = self._spec["inputs"]
        for number, copy in enumerate(self._copies):
            if number >= len(slots) or slots[number]["in_place"]:
                arguments[number].copy_(copy)

    def _replay(self, *_arguments: Any, **_keywords: Any) -> Any:
        self._graph.replay()
        return self._result


def _is_tensor(argument: object) -> bool:
    return hasattr(argument, "shape")


def _capture(call: Function) -> tuple[Any, Any]:
    """The graph, and the result that each replay overwrites."""
    import torch

    graph, stream = torch.cuda.CUDAGraph(), _capture_stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()  # Compiles, and lets libraries take their workspace for this stream.
    with torch.cuda.graph(graph, stream=stream):
        return graph, call()


@functools.cache
def _capture_stream() -> Any:
    import torch

    return torch.cuda.Stream()
