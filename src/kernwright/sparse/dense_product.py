"""A matrix times dense arrays of one shape: from CSR at first, and converted once that pays."""

import functools
import math
import time
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

from kernwright.core.candidate import Template
from kernwright.ops.spmm import cpu_templates, cuda_templates
from kernwright.ops.spmm.op import csr_candidate
from kernwright.runtime.binding.arrays import ABI_ALIGNMENT, HOST, ArrayLibrary, Shape, dtype_of
from kernwright.runtime.binding.plans import Operand, is_out_of_memory
from kernwright.sparse import tuning
from kernwright.sparse.features import sampled_features
from kernwright.sparse.kernels import SHORT_NAMES, sparse_kernel
from kernwright.sparse.pattern import Pattern
from kernwright.sparse.race import CLEAR_GAIN, race
from kernwright.sparse.registered import (
    PlanRequest,
    RegisteredKernel,
    RegisteredPlan,
    agreeing_plans,
    nearest_kernels,
)
from kernwright.targets.in_process import device_of, is_capturing

Multiply = Callable[..., Any]
"""From X to A·X, or to None if it does not take that X."""

NEVER = -1

# Rough costs, which only decide after how many calls the first conversion is tried.
CALL_S_PER_ENTRY = {"cpu": 8e-10, "cuda": 5e-12}
CONVERSION_S_PER_ENTRY = {"cpu": 8e-9, "cuda": 5e-10}
THROUGH_HOST_S_PER_ENTRY = 1e-8
"""More, for the formats of a GPU that are laid out on the host."""
CONVERSION_S = 2e-3
LAUNCH_S = {"cpu": 0.0, "cuda": 5e-6}
"""A kernel that is quicker than this waits for the host, and conversion gains nothing."""
EXPECTED_SAVING = 0.35


def csr_plan(
    pattern: Pattern, values: Any, arrays: ArrayLibrary, tail: Shape, *, scaled: bool = False
) -> Any:
    """The kernel that needs no conversion, for an X of `arrays` whose later axes are `tail`.

    `values` are read anew in each call; an `Operand` makes them its first argument. With `scaled`,
    alpha and beta follow X. A plan that is made while a graph is captured is valid only within it.
    """
    device = device_of(arrays)
    dtype = values.dtype if isinstance(values, Operand) else dtype_of(values)
    knobs = {"longest_row": pattern.longest_row}
    kernel = sparse_kernel(csr_candidate(device.kind), dtype, device, knobs=knobs, in_graphs="free")
    return _plan(kernel, pattern, values, arrays, dtype, tail, [None, None] if scaled else [])


def _plan(
    kernel: Any,
    pattern: Pattern,
    values: Any,
    arrays: ArrayLibrary,
    dtype: str,
    tail: Shape,
    scalars: list[None],
) -> Any:
    rows, inner = pattern.shape
    a = pattern.offsets, pattern.columns, values
    inputs = [rows, inner, math.prod(tail), *a, Operand(dtype, (inner, *tail)), *scalars]
    return kernel.plan(arrays, inputs, [Operand(dtype, (rows, *tail))])[0]


class DenseProduct:
    """`values` belongs to the matrix, which changes it in place and then calls `forget_values`."""

    def __init__(self, pattern: Pattern, values: Any, arrays: ArrayLibrary, tail: Shape) -> None:
        self._pattern, self._values, self._arrays, self._tail = pattern, values, arrays, tail
        self._dtype, self._width = dtype_of(values), math.prod(tail)
        self._device = device_of(arrays)
        self._direct = csr_plan(pattern, values, arrays, tail)
        self._scaled: Any = None
        self._tuning_file = tuning.tuning_file(pattern, self._dtype, self._width, self._device)
        is_tuned = self._tuning_file.exists() and not is_capturing(arrays)
        self._calls_to_pay = self._estimated_calls_to_pay()
        self._direct.calls_left = 0 if is_tuned else self._calls_to_pay
        self._calls_for_host = 0
        if self._device.kind == "cuda" and not is_tuned:
            self._calls_for_host = self._calls_that_save(THROUGH_HOST_S_PER_ENTRY * pattern.nnz)
        self.fastest: Multiply = self._direct.run
        self.method = "csr"
        """Which kernel `fastest` is: `csr`, `converted`, `vendor` or `registry ID`."""
        self._registered: list[RegisteredKernel] | None = None
        """Once they have been looked up. Those that lose a race are dropped."""

    def __call__(self, x: Any, out: tuple[Any, ...] = ()) -> Any:
        """`x` is plain. `out` holds a destination, if there is one; None says that it is unfit."""
        is_due = self.method == "csr" and self._direct.calls_left == 0
        if is_due and not is_capturing(self._arrays):
            self._convert_or_wait(x)
        y = self.fastest(x, *out)
        return self.scaled(x, 1.0, 0.0, out) if y is None else y

    def scaled(self, x: Any, alpha: float, beta: float, out: tuple[Any, ...]) -> Any:
        plan = self._scaled
        if plan is None:
            plan = csr_plan(self._pattern, self._values, self._arrays, self._tail, scaled=True)
            self._scaled = None if is_capturing(self._arrays) else plan
        return plan.run(x, alpha, beta, *out)

    def forget_values(self, *, for_good: bool) -> None:
        """`for_good` says that they may change at any time, so that no copy of them is safe."""
        if for_good:
            self._calls_to_pay = NEVER
        if self.method != "vendor":
            self._direct.calls_left = self._calls_to_pay
            self.fastest, self.method = self._direct.run, "csr"

    def tune(self, x: Any) -> None:
        if self._pattern.nnz == 0 or self._width == 0:
            return
        aligned = self._arrays.plain(x, alignment=ABI_ALIGNMENT)
        built = functools.lru_cache(2)(lambda settings: self._converted(dict(settings)))

        def beats(trial: tuning.Settings, best: tuning.Settings) -> bool:
            runs = [built(tuple(each.items())) for each in (best, trial)]
            ways = [functools.partial(run, aligned) for run in runs]
            best_s, trial_s = race(self._arrays, ways, rounds=5, round_s=1e-3)
            return trial_s * CLEAR_GAIN < best_s

        tuning.remember(self._tuning_file, self._template, tuning.descend(self._template, beats))
        self._convert(aligned, rounds=5)

    @cached_property
    def _template(self) -> Template:
        templates = (cpu_templates if self._arrays.device == HOST else cuda_templates).templates
        features = sampled_features(self._pattern)
        best: Template = templates(features, self._width, self._device, SHORT_NAMES[self._dtype])[0]
        return best

    def _estimated_calls_to_pay(self) -> int:
        per_entry_s = CONVERSION_S_PER_ENTRY[self._device.kind]
        return self._calls_that_save(CONVERSION_S + per_entry_s * self._pattern.nnz)

    def _calls_that_save(self, cost_s: float) -> int:
        kind, nnz = self._device.kind, self._pattern.nnz
        call_s = CALL_S_PER_ENTRY[kind] * nnz * (1 + (self._width - 1) / 8)
        saving_s = EXPECTED_SAVING * (call_s - LAUNCH_S[kind])
        if saving_s <= 0 or self._width == 0:
            return NEVER
        return math.ceil(cost_s / saving_s)

    def _convert_or_wait(self, x: Any) -> None:
        """The format is only chosen now, since the features take time too."""
        calls, self._calls_for_host = self._calls_for_host, 0
        if calls > 0 and not cuda_templates.converts_on_device(self._template.guesses[0]):
            self._direct.calls_left = calls
            self._calls_to_pay += calls
        else:
            self._convert(x)

    def _converted(self, settings: tuning.Settings) -> Multiply:
        candidate = self._template.instantiate(settings)
        alignment = 0 if self._arrays.device == HOST else ABI_ALIGNMENT
        kernel = sparse_kernel(candidate, self._dtype, self._device, alignment=alignment)
        plan = _plan(kernel, self._pattern, self._values, self._arrays, self._dtype, self._tail, [])
        return plan.run  # type: ignore[no-any-return]

    def _vendor(self, example: Any) -> Multiply:
        """The product of the caller's own library, on our arrays."""
        pattern, arrays = self._pattern, self._arrays
        matrix = arrays.csr(pattern.shape, pattern.offsets, pattern.columns, self._values)
        return self._only_like(example, functools.partial(arrays.multiply, matrix))

    def _only_like(self, example: Any, product: Multiply) -> Multiply:
        arrays, form = self._arrays, (type(example), example.shape, example.dtype, example.device)

        def multiply(x: Any, *out: Any) -> Any:
            fits = not out and type(x) is form[0] and (x.shape, x.dtype, x.device) == form[1:]
            return product(x) if fits and not is_capturing(arrays) else None

        return multiply

    @cached_property
    def _request(self) -> PlanRequest:
        """The judge gives X two axes."""
        pattern, dtype, width = self._pattern, self._dtype, self._width
        y, x = (Operand(dtype, (size, width)) for size in pattern.shape)
        inputs = [*pattern.shape, width, pattern.offsets, pattern.columns, self._values, x]
        return PlanRequest(
            "spmv" if width == 1 else "spmm", self._arrays, dtype, inputs, [y], width
        )

    def _registered_ways(self, x: Any) -> dict[str, Multiply]:
        if not self._registered:
            return {}
        (rows, inner), width, tail = self._pattern.shape, self._width, self._tail

        def multiply(plan: RegisteredPlan, x: Any) -> Any:
            y = plan.run(x.reshape(inner, width))
            return None if y is None else y.reshape(rows, *tail)

        operands, expected = [x.reshape(inner, width)], [self._direct.run(x).reshape(rows, width)]
        return {
            plan.kernel.name: self._only_like(x, functools.partial(multiply, plan))
            for plan in agreeing_plans(self._registered, self._request, operands, expected)
        }

    def _convert(self, x: Any, rounds: int = 2) -> None:
        """Keeps the fastest of CSR, the converted format, the registry and the caller's library."""
        arrays = self._arrays
        self._direct.calls_left, self._calls_for_host = NEVER, 0
        settings = tuning.remembered(self._tuning_file, self._template) or self._template.guesses[0]
        sparse_kernel(self._template.candidate, self._dtype, self._device)  # Built off the clock.
        if self._registered is None:
            self._registered = nearest_kernels(self._request, [self._pattern])
        ways: dict[str, Multiply] = {"csr": self._direct.run}
        start = time.perf_counter()
        try:
            ways["converted"] = self._converted(settings)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):  # Else a second copy does not fit, and CSR needs none.
                warnings.warn(f"kernwright could not convert a matrix. {error}", stacklevel=2)
            return
        ways |= self._registered_ways(x)
        cost_s = time.perf_counter() - start
        if arrays is self._pattern.arrays:
            ways["vendor"] = self._vendor(x)
        x = x if arrays.device == HOST else arrays.plain(x, alignment=ABI_ALIGNMENT)
        calls = [functools.partial(way, x) for way in ways.values()]
        seconds = dict(zip(ways, race(arrays, calls, rounds, round_s=2e-4), strict=True))
        method = min(seconds, key=seconds.__getitem__)
        if seconds[method] * CLEAR_GAIN > seconds["csr"]:
            method, self._calls_to_pay = "csr", NEVER
        else:
            self._calls_to_pay = math.ceil(cost_s / (seconds["csr"] - seconds[method]))
        self._registered = [kernel for kernel in self._registered if kernel.name == method]
        self.fastest, self.method = ways[method], method
