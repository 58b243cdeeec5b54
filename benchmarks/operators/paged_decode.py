"""Paged decode's first guess beside FlashInfer and a copy, on a GPU.

    python -m benchmarks.operators.paged_decode --out runs/paged_decode.jsonl

Pages are shuffled, and lengths are log-normal. Each side is checked against the reference. The
copy reads and writes, in all, as many bytes as the keys and values in use hold.
"""

import argparse
import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.operators.measure import to_host
from benchmarks.operators.peers import copy_of, planned
from benchmarks.operators.timing import Graph, Timer
from kernwright.core.candidate import Candidate
from kernwright.core.device import Device
from kernwright.ops.loading import tensor_families
from kernwright.ops.paged_attention import starters
from kernwright.problems.tensor.starter_baselines import baselines
from kernwright.problems.tensor.tolerance import rule_for
from kernwright.serving.swap.kernels import SwapKernel
from kernwright.targets import open_target
from kernwright.trace.acceptance import Acceptance
from kernwright.trace.dependencies import missing_packages
from kernwright.trace.format import Definition
from kernwright.trace.solutions import candidate_of, reference_of

LONG_CONTEXT = 2048
"""The mean length from which a batch counts as long."""
PEER_SETTINGS: dict[str, dict[str, dict[str, Any]]] = {
    "paged_decode": {
        "flashinfer_tensor_cores": {"use_tensor_cores": True},
        "flashinfer_cuda_cores": {"use_tensor_cores": False},
    },
    "mla_decode": {"flashinfer_fa2": {"backend": "fa2"}, "flashinfer_auto": {}},
}
"""FlashInfer's time on a batch is the least of those that were right."""


class DecodeBatch(NamedTuple):
    heads: int
    key_heads: int
    """0 for MLA."""
    page_size: int
    sequences: int
    mean_length: int
    sigma: float
    """Of the lengths' logarithm."""


REPORTED = (
    DecodeBatch(32, 8, 1, 1, 65536, 0),
    DecodeBatch(32, 8, 1, 24, 6000, 1.0),
    DecodeBatch(32, 8, 1, 96, 2500, 0.5),
    DecodeBatch(32, 8, 16, 6, 20000, 0.5),
    DecodeBatch(32, 8, 16, 40, 2048, 1.2),
    DecodeBatch(32, 4, 64, 12, 12000, 0.8),
    DecodeBatch(32, 4, 64, 128, 3000, 1.0),
    DecodeBatch(32, 8, 1, 2, 700, 0.5),
    DecodeBatch(32, 8, 1, 24, 300, 1.0),
    DecodeBatch(32, 8, 16, 192, 500, 0.8),
    DecodeBatch(16, 0, 64, 4, 60000, 0.5),
    DecodeBatch(16, 0, 64, 48, 8000, 1.0),
    DecodeBatch(16, 0, 64, 24, 400, 1.0),
)
"""The kernel was tuned on other batches."""


def draw(batch: DecodeBatch, definition: Definition) -> tuple[dict[str, int], list[Any], int]:
    """The axes, the inputs, and the bytes of the keys and values in use."""
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, batch.sigma, batch.sequences)
    lengths = np.ceil(shares / shares.mean() * batch.mean_length).astype(int)
    pages = -(-lengths // batch.page_size)
    axes = {"batch_size": len(pages), "len_indptr": len(pages) + 1}
    axes |= dict.fromkeys(("num_pages", "num_kv_indices"), int(pages.sum()))
    floats = {
        name: torch.randn(definition.shape(name, axes), dtype=torch.bfloat16, device="cuda")
        for name, spec in definition.inputs.items()
        if spec.dtype == "bfloat16"
    }
    last_lengths = lengths - (pages - 1) * batch.page_size
    tables = np.append(0, pages.cumsum()), rng.permutation(pages.sum()), last_lengths
    on_device = (torch.tensor(table, dtype=torch.int32, device="cuda") for table in tables)
    token_bytes = sum(x[0, 0].nbytes for name, x in floats.items() if name.endswith("cache"))
    scale = (128 if batch.key_heads else 192) ** -0.5
    return axes, [*floats.values(), *on_device, scale], int(lengths.sum()) * token_bytes


def _fault(definition: Definition, actual: Iterable[Any], expected: Iterable[Any]) -> str | None:
    acceptance = Acceptance(definition=definition.name)
    for name, got, wanted in zip(definition.outputs, actual, expected, strict=True):
        if fault := rule_for(definition, acceptance, name).mismatch(to_host(got), to_host(wanted)):
            return name + fault
    return None


class DecodeComparison:
    """Building one compiles and captures every side, which needs no quiet device."""

    def __init__(self, batch: DecodeBatch, device: Device, with_peer: bool = True) -> None:
        starter = (
            starters.paged_decode(batch.page_size, batch.heads, batch.key_heads)
            if batch.key_heads
            else starters.mla_decode(batch.page_size, batch.heads)
        )
        self.batch, self.definition, self._device = batch, starter.definition, device
        self._axes, self._inputs, self._bytes = draw(batch, self.definition)
        self.template = tensor_families().templates(self.definition, device)[0]
        self.graphs = {
            "ours": Graph(self.bind(self.template.instantiate(self.template.guesses[0])))
        }
        self._failures: dict[str, str] = {}
        ((solution, _),) = baselines(starter)
        if with_peer and not missing_packages(solution):
            peer = SwapKernel(candidate_of(solution), self.definition, device)
            for name, options in PEER_SETTINGS[starter.kind].items():
                try:
                    self.graphs[name] = Graph(planned(peer, *self._inputs, **options))
                except Exception as error:  # A peer's failure is a result to report.
                    self._failures[name] = f"{type(error).__name__}: {error}"[:300]

    def bind(self, candidate: Candidate) -> Callable[[], Any]:
        kernel = SwapKernel(candidate, self.definition, self._device)
        function = kernel.bind(self._axes, {"sm_scale": self._inputs[-1]}, self._inputs[0].device)
        return partial(function, *self._inputs)

    def measure(self, timer: Timer) -> dict[str, Any]:
        graphs = self.graphs | {"copy": Graph(copy_of(self._bytes))}
        times = dict(zip(graphs, timer.medians_us(list(graphs.values())), strict=True))
        expected = self.bind(reference_of(self.definition))()
        faults = {n: _fault(self.definition, g.outputs, expected) for n, g in self.graphs.items()}
        facts = {"device": self._device.name, "bytes": self._bytes, "latency_us": times}
        return (
            self.batch._asdict()
            | facts
            | {"faults": {n: f for n, f in faults.items() if f} | self._failures}
        )


def print_table(rows: list[dict[str, Any]]) -> None:
    print("| Heads | Page | Sequences | Mean length | MB | µs | × FlashInfer | Of copy speed |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    ratios: dict[tuple[str, str], list[float]] = {}
    for row in rows:
        times = {name: us for name, us in row["latency_us"].items() if name not in row["faults"]}
        if peers := [times.pop(name) for name in list(times) if name.startswith("flashinfer")]:
            times["flashinfer"] = min(peers)
        over = {name: us / times["ours"] for name, us in times.items() if "ours" in times}
        cells = [
            f"{row['heads']} on {row['key_heads'] or 'MLA'}",
            *(f"{row[field]:,}" for field in ("page_size", "sequences", "mean_length")),
            f"{row['bytes'] / 1e6:,.0f}",
            f"{times['ours']:.1f}" if over else "wrong",
            f"{over['flashinfer']:.2f}" if "flashinfer" in over else "",
            f"{over['copy']:.0%}" if over else "",
        ]
        print("|", " | ".join(cells), "|")
        length = "long" if row["mean_length"] >= LONG_CONTEXT else "short"
        for name in over.keys() - {"ours"}:
            kind = f"{'grouped' if row['key_heads'] else 'MLA'}, {length}"
            ratios.setdefault((kind, name), []).append(over[name])
    for name, fault in {n: f for row in rows for n, f in row["faults"].items()}.items():
        print(f"{name} failed: {fault}")
    for (kind, name), values in sorted(ratios.items()):
        print(f"{kind}: {geometric_mean(values):.2f}× {name}, geometric mean of {len(values)}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/paged_decode.jsonl"))
    parser.add_argument("--samples", type=int, default=15, help="timed calls of each side")
    parser.add_argument("--no-peer", action="store_true", help="spare FlashInfer's compilation")
    options, target = parser.parse_args(), open_target("cuda")
    prepared = [DecodeComparison(each, target.device, not options.no_peer) for each in REPORTED]
    timer = Timer(target.device.cache_bytes, options.samples)
    with target.lock():
        rows = [each.measure(timer) for each in prepared]
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    print_table(rows)
    return int(any("ours" in row["faults"] for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
