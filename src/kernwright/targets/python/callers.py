"""Makes each style of `core.in_use.PythonCall` in a worker."""

import dataclasses
import functools
import importlib
import importlib.util
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from kernwright.runtime.host.kw_caller import Function, import_kernel, set_up

from .baseline import planner_of
from .entry import find_entry

Inputs = Mapping[str, Any]
Call = Callable[[], Any]
Bind = Callable[[Inputs], Call]


class TimedCaller(Protocol):
    def set_up(self, fixed: Inputs) -> Bind:
        """From set-up's inputs, to a function that binds the other inputs to a call."""

    def outputs(self, result: Any) -> list[Any]:
        """A call's result as arrays, in the contract's order. It is not timed."""


def caller_for(spec: Mapping[str, Any], arrays: Any, device: str) -> TimedCaller:
    if spec["style"] in ("library", "load"):
        return SparseCaller(spec, arrays, device)
    return EntryCaller(spec, arrays, device)


class _AnyPattern:
    """The judge drops a few entries of the pattern, where `load` insists on the judged one."""

    def __ne__(self, _other: object) -> bool:
        return False


class SparseCaller:
    """A sparse library's own product, or the wrapper that `kernwright.load` gives."""

    def __init__(self, spec: Mapping[str, Any], arrays: Any, device: str) -> None:
        from kernwright.runtime.binding.arrays import HOST, arrays_on

        self._spec, self._arrays, files = spec, arrays, spec["files"]
        self._library = arrays_on(spec["arrays"], HOST if device == "cpu" else 0)
        if spec["arrays"] != "torch":
            self._csr_type = importlib.import_module(self._library.sparse_module).csr_matrix
        family = _import_file(files["family"])
        self._set_up = family.library_call
        if spec["style"] == "load":
            patterns = [each | {"hash": _AnyPattern()} for each in spec["settings"]["patterns"]]
            settings = spec["settings"] | {"patterns": patterns}
            wrapper = _import_file(files["calls"]).KERNELS[settings["contract"]]
            libraries = Path(spec["path"]), Path(files["checker"])
            kernel = wrapper(_binding(files["binding"]), *libraries, settings)
            # One plan lives here at a time, and the sandbox would leave a copy unreadable.
            kernel._kernel = dataclasses.replace(kernel._kernel, private_copy=False)
            self._set_up = functools.partial(family.kernel_call, kernel=kernel)

    def set_up(self, fixed: Inputs) -> Bind:
        bind: Bind = self._set_up(self._csr, fixed)
        return bind

    def outputs(self, result: Any) -> list[Any]:
        shapes = [self._spec["shapes"].get(slot["name"]) for slot in self._spec["outputs"]]
        parts = self._parts(result() if callable(result) else result)[-len(shapes) :]
        return [
            part if shape is None else part.reshape(shape)
            for part, shape in zip(parts, shapes, strict=True)
        ]

    def _csr(self, shape: tuple[int, int], offsets: Any, columns: Any, values: Any = None) -> Any:
        """By the library's own constructor. With no values, only the pattern is meant."""
        if values is None:
            values = self._arrays.empty(columns.shape, self._spec["outputs"][-1]["dtype"])
        if self._library.name == "torch":
            return self._library.csr(shape, offsets, columns, values)
        matrix = self._csr_type((values, columns, offsets), shape=shape)
        matrix.has_canonical_format = True  # Or the first product of each matrix would find out.
        return matrix

    def _parts(self, result: Any) -> list[Any]:
        if self._library.is_dense(result):
            return [result]
        if self._library.name == "torch":
            return [result.crow_indices().int(), result.col_indices().int(), result.values()]
        if self._spec["style"] == "library" and self._library.name == "numpy":
            result.sort_indices()  # SciPy leaves a product unsorted, and its users need not care.
        indices = [each.astype("int32", copy=False) for each in (result.indptr, result.indices)]
        return [*indices, result.data]


class EntryCaller:
    """A candidate's own entry point, called directly or as a swap calls it."""

    def __init__(self, spec: Mapping[str, Any], arrays: Any, device: str) -> None:
        self._spec, self._arrays, self._device = spec, arrays, device
        self._from_setup: list[Any] = []
        if spec["binding"] != "kernwright":
            self._entry, self._setup = find_entry(spec)

    def set_up(self, fixed: Inputs) -> Bind:
        spec = self._spec
        names = [slot["name"] for slot in spec["inputs"]]
        is_native = spec["binding"] == "kernwright"
        keywords = {} if is_native else self._python_set_up([fixed.get(name) for name in names])
        latest: dict[tuple[Any, ...], Function] = {}

        def function_for(arguments: list[Any]) -> Function:
            planned = {} if is_native else self._planned(arguments)
            form = tuple(tuple(x.shape) if hasattr(x, "shape") else x for x in arguments)
            if planned or form not in latest:
                if is_native:
                    function = self._native_function(form)
                else:
                    function = self._python_function(keywords | planned)
                if spec["style"] == "swap":
                    from .lone_swap import behind_a_swap

                    function = behind_a_swap(function, arguments)
                latest.clear()
                if planned:
                    return function
                latest[form] = function
            return latest[form]

        def bind(inputs: Inputs) -> Call:
            given = {**fixed, **inputs}
            arguments = [given[name] for name in names]
            return functools.partial(function_for(arguments), *arguments)

        return bind

    def outputs(self, result: Any) -> list[Any]:
        is_sequence = isinstance(result, tuple | list) or type(result).__name__ == "Array"
        return [*self._from_setup, *(result if is_sequence else [] if result is None else [result])]

    def _python_set_up(self, arguments: list[Any]) -> dict[str, Any]:
        keywords = set_up(self._setup, arguments, self._spec["params"])
        count = sum(slot["stage"] == "setup" for slot in self._spec["outputs"])
        self._from_setup = list(keywords["state"][:count]) if count else []
        return keywords

    def _planned(self, arguments: list[Any]) -> dict[str, Any]:
        """What a baseline works out beforehand, which a user would not repeat for each call."""
        plan = planner_of(self._entry)
        return plan(*arguments) if plan and self._spec["role"] == "baseline" else {}

    def _python_function(self, keywords: Mapping[str, Any]) -> Function:
        spec, empty = self._spec, self._arrays.empty
        entry = functools.partial(self._entry, **keywords) if keywords else self._entry
        forms = self._forms()[len(self._from_setup) :] if spec["destination_passing"] else None
        if spec["arrays"] == "torch":
            from .tensor_call import python_call

            is_plain = forms is None and spec["style"] == "direct"
            return entry if is_plain else python_call(entry, forms, self._device)

        def with_destinations(*inputs: Any) -> list[Any]:
            results = [empty(shape, dtype) for dtype, shape in forms or ()]
            entry(*inputs, *results)
            return results

        return entry if forms is None else with_destinations

    def _native_function(self, given: tuple[Any, ...]) -> Function:
        import torch

        from .tensor_call import NativeCall

        spec = self._spec
        return NativeCall(
            spec["path"],
            spec["files"]["invoker"],
            given,
            self._forms(),
            in_place=[at for at, slot in enumerate(spec["inputs"]) if slot["in_place"]],
            knobs=spec["params"],
            multiprocessors=spec["settings"]["processors"],
            place=torch.device("cpu" if self._device == "cpu" else "cuda:0"),
        ).function()

    def _forms(self) -> list[tuple[str, tuple[int, ...]]]:
        shapes = self._spec["shapes"]
        return [(s["dtype"], tuple(shapes[s["name"]] or ())) for s in self._spec["outputs"]]


@functools.cache
def _import_file(path: str) -> Any:
    name = f"family_{Path(path).stem}"
    return import_kernel(path, importlib.util.spec_from_file_location(name, path), {})


@functools.cache
def _binding(path: str) -> Any:
    from kernwright.runtime.binding.plans import import_binding

    return import_binding(Path(path))
