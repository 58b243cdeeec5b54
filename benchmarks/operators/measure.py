"""One workload: the built-in template and its peers, each checked and then timed side by side."""

import math
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.operators import peers
from benchmarks.operators.rows import COPY, Measurement, Row
from benchmarks.operators.timing import Graph, Timer
from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device
from kernwright.core.problem import Array, numpy_dtype
from kernwright.ops.loading import tensor_families
from kernwright.problems.tensor.case import WorkloadCase
from kernwright.problems.tensor.problem import TensorProblem
from kernwright.serving.swap.kernels import SwapKernel
from kernwright.trace.dependencies import missing_packages
from kernwright.trace.format import Solution
from kernwright.trace.solutions import candidate_of, reference_of

MATRIX_BOUND = ("gemm", "attention")


def to_device(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    raw = torch.from_numpy(value.reshape(-1).view(np.uint8)).cuda()
    return raw.view(getattr(torch, value.dtype.name)).view(value.shape)


def to_host(tensor: torch.Tensor) -> Array:
    raw = tensor.contiguous().view(-1).view(torch.uint8).cpu().numpy()
    dtype = numpy_dtype(str(tensor.dtype).removeprefix("torch."))
    return np.asarray(raw.view(dtype).reshape(tuple(tensor.shape)))


class Bench:
    """For one definition. Its code runs in this process, so the dataset must be trusted."""

    def __init__(self, problem: TensorProblem, device: Device, timer: Timer) -> None:
        self.problem, self.device, self.timer = problem, device, timer
        self.templates = problem.templates(device)
        self.match = tensor_families().matches(problem.definition)[0]
        solutions = problem.baseline_solutions(device)
        self._peers = {s.name.removesuffix(f"_{problem.name}"): s for s in solutions}
        self._kernels: dict[str, SwapKernel] = {}

    def kernel(self, candidate: Candidate) -> SwapKernel:
        if candidate.id not in self._kernels:
            self._kernels[candidate.id] = SwapKernel(
                candidate, self.problem.definition, self.device
            )
        return self._kernels[candidate.id]

    def retune_peers(self, case: WorkloadCase) -> None:
        """Lets peers that tune themselves do so on this workload."""
        peers.forget_autotuning()
        for prepare in self._peer_sides(Work(self, case)).values():
            _capture(prepare)

    def _peer_sides(self, work: "Work") -> dict[str, Callable[[], peers.Call]]:
        def prepare(solution: Solution) -> peers.Call:
            if missing := missing_packages(solution):
                raise ModuleNotFoundError(f"{missing[0]} is not installed")
            peer = candidate_of(solution)
            return peers.planned(self.kernel(peer), *work.arguments.values()) or work.bind(peer)

        sides: dict[str, Callable[[], peers.Call]] = {}
        if "a_log" in self.match.roles and "indices" not in self.match.roles:
            at_best = peers.GDN_AT_BEST.get(self.match.operator, {})
            sides = {name: partial(f, *work.arguments.values()) for name, f in at_best.items()}
        return sides | {name: partial(prepare, each) for name, each in self._peers.items()}

    def prepare(self, case: WorkloadCase) -> "Work":
        """Compiles and captures every side, which needs no quiet device."""
        work, template = Work(self, case), self.templates[0]
        sides = self._peer_sides(work)
        sides["first_guess"] = partial(work.bind, template.instantiate(template.guesses[0]))
        work.graphs = {name: _capture(prepare) for name, prepare in sides.items()}
        if self.match.operator not in MATRIX_BOUND:
            work.graphs[COPY] = Graph(peers.copy_of(work.moved_bytes()))
        return work

    def measure(self, work: "Work", tune: bool) -> Row:
        case, graphs = work.case, work.graphs
        tuning: dict[str, Any] = {}
        if tune:
            start, best = time.monotonic(), self._fastest(work)
            label = f"{best.name} {best.params | best.defines}"
            tuning = {"tuned_kernel": label, "tuning_s": time.monotonic() - start}
            graphs["tuned"] = _capture(partial(work.bind, best))
        results = self._time(graphs)
        for name, graph in graphs.items():
            if name != COPY and isinstance(graph, Graph) and (fault := work.fault(graph)):
                results[name] = Measurement(fault=fault)
        return Row(
            definition=self.problem.name,
            workload=case.workload.uuid,
            axes=case.workload.axes,
            device=self.device.name,
            template=self.templates[0].candidate.name,
            first_guess=results.pop("first_guess"),
            tuned=results.pop("tuned", None),
            peers=results,
            moved_bytes=work.moved_bytes(),
            operations=work.operations(),
            **tuning,
        )

    def _time(self, graphs: Mapping[str, Graph | str]) -> dict[str, Measurement]:
        working = {name: graph for name, graph in graphs.items() if isinstance(graph, Graph)}
        times = dict(zip(working, self.timer.medians_us(list(working.values())), strict=True))
        return {
            name: Measurement(fault=graph)
            if isinstance(graph, str)
            else Measurement(latency_us=times[name])
            for name, graph in graphs.items()
        }

    def _fastest(self, work: "Work") -> Candidate:
        options = {candidate.id: candidate for candidate in near_guesses(self.templates)}
        graphs = {name: _capture(partial(work.bind, each)) for name, each in options.items()}
        results = self._time(graphs)
        return options[min(results, key=lambda name: results[name].latency_us or math.inf)]


class Work:
    """A workload's inputs on the device, and what the reference makes of them."""

    def __init__(self, bench: Bench, case: WorkloadCase) -> None:
        self._bench, self.case, self._definition = bench, case, bench.problem.definition
        self.graphs: dict[str, Graph | str] = {}
        self._inputs = case.call_inputs(None, np.empty)
        self.arguments = {name: to_device(value) for name, value in self._inputs.items()}
        self._saved = {name: self.arguments[name].clone() for name in self._definition.in_place}
        self._expected = self._results(self.bind(reference_of(self._definition))())
        self._restore()

    def bind(self, candidate: Candidate) -> Callable[[], Any]:
        scalars = {name: x for name, x in self.arguments.items() if not torch.is_tensor(x)}
        function = self._bench.kernel(candidate).bind(self.case.workload.axes, scalars, "cuda")
        return partial(function, *self.arguments.values())

    def fault(self, graph: Graph) -> str | None:
        """Why acceptance refuses what the timed graph computes."""
        self._restore()
        for output in graph.outputs:
            output.fill_(math.nan)
        if isinstance(graph.call, peers.InPlace):
            graph.call.restore()
        graph.replay()
        return self.case.check(self._inputs, self._results(graph.outputs), self._expected)

    def moved_bytes(self) -> int:
        """Inputs and outputs once each; of a table or a pool, only the rows that are used."""
        roles, total = self._bench.match.roles, 0
        tensors = {name: x for name, x in self.arguments.items() if torch.is_tensor(x)}
        for table, rows in (("cache", "positions"), ("state", "indices")):
            if rows in roles:
                name = roles[table].name
                tensors[name] = tensors[name][: len(tensors[roles[rows].name])]
        total += sum(self._expected[name].nbytes for name in self._definition.outputs)
        return total + sum(
            int(x.nbytes) * (1 + (name in self._saved)) for name, x in tensors.items()
        )

    def operations(self) -> int | None:
        match = self._bench.match
        tensors = {role: self.arguments[argument.name] for role, argument in match.roles.items()}
        if match.operator == "gemm":
            return int(2 * tensors["a"].shape[:-1].numel() * tensors["b"].numel())
        if match.operator == "attention":
            keys = tensors["k"].shape[-2 if match.options["heads_first"] else -3]
            return int((2 if match.options.get("causal") else 4) * tensors["q"].numel() * keys)
        return None

    def _restore(self) -> None:
        for name, saved in self._saved.items():
            self.arguments[name].copy_(saved)

    def _results(self, outputs: Any) -> dict[str, Array]:
        tensors = dict(zip(self._definition.outputs, outputs, strict=True))
        tensors |= {name: self.arguments[name] for name in self._saved}
        return {name: to_host(tensor) for name, tensor in tensors.items()}


def _capture(prepare: Callable[[], peers.Call]) -> Graph | str:
    """Other packages fail in their own ways, and each failure is a result to report."""
    try:
        return Graph(prepare())
    except Exception as error:
        traceback.print_exception(error)
        return f"{type(error).__name__}: {error}"[:300]


def near_guesses(templates: Sequence[Template]) -> Iterator[Candidate]:
    """Every guess, and the very first with one knob moved to a neighbouring choice."""
    for template in templates:
        yield from map(template.instantiate, template.guesses)
    first = templates[0].guesses[0]
    for knob in templates[0].knobs:
        at = knob.choices.index(first[knob.name])
        for choice in knob.choices[max(at - 1, 0) : at + 2]:
            yield templates[0].instantiate(first | {knob.name: choice})
