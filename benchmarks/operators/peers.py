"""The peers that are not simply a pinned baseline."""

import gc
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from kernwright.serving.swap.kernels import SwapKernel
from kernwright.targets.python.baseline import planner_of

Call = Callable[[], object]

# FLA keeps only four tables of chunks, and the graphs of earlier workloads would read freed ones.
os.environ["FLA_TENSOR_CACHE_SIZE"] = "100000"


@dataclass
class InPlace:
    """A call that overwrites a copy of an input, which is restored before its result is checked."""

    call: Call
    restore: Call

    def __call__(self) -> object:
        return self.call()


def planned(kernel: SwapKernel, *inputs: Any, **options: Any) -> Call | None:
    """A baseline with its schedule made outside the clock, or None if it has no planner."""
    if kernel.is_native:
        return None
    entry, _ = kernel.entry_points()
    plan = planner_of(entry)
    return partial(entry, *inputs, **plan(*inputs, **options)) if plan else None


def _gates(*arguments: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The decay's logarithm, and the update's strength."""
    a_log, a, dt_bias, b = arguments
    return -a_log.exp() * F.softplus(a.float() + dt_bias), b.float().sigmoid()


def fla_chunk(*arguments: Any) -> Call:
    """FLA at its best: the gates, and its cached table of chunks, are made outside the clock."""
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    q, k, v, state, *gates, offsets, scale = arguments
    g, beta = _gates(*gates)

    def call() -> object:
        output, new_state = chunk_gated_delta_rule(
            *(tokens[None] for tokens in (q, k, v, g, beta)),
            scale=scale,
            initial_state=state,
            output_final_state=True,
            state_v_first=True,
            cu_seqlens=offsets,
        )
        return output[0], new_state

    return call


def flashinfer_chunk(*arguments: Any, split: bool) -> Call:
    """FlashInfer at its best: the gates and the longest sequence are known outside the clock."""
    from flashinfer.gdn_prefill import chunk_gated_delta_rule

    q, k, v, state, *gates, offsets, scale = arguments
    g, beta = _gates(*gates)
    return partial(
        chunk_gated_delta_rule,
        *(q, k, v, g.exp(), beta, scale),
        initial_state=state,
        output_final_state=True,
        cu_seqlens=offsets,
        use_cp=split,
        max_seqlen=int(offsets.diff().max()),
    )


def flashinfer_step(*arguments: Any) -> Call:
    """FlashInfer's decode as engines call it, with no copy of the state in the clock."""
    from flashinfer.gdn_decode import gated_delta_rule_decode_pretranspose as step

    q, k, v, state, *gates, scale = arguments
    copy = state.clone()
    call = partial(step, q, k, v, copy, *gates, scale, use_qk_l2norm=False)
    return InPlace(call, partial(copy.copy_, state))


GDN_AT_BEST: dict[str, dict[str, Callable[..., Call]]] = {
    "gdn_prefill": {
        "fla_given_gates": fla_chunk,
        "flashinfer_whole": partial(flashinfer_chunk, split=False),
        "flashinfer_split": partial(flashinfer_chunk, split=True),
    },
    "gdn_decode": {"flashinfer_in_place": flashinfer_step},
}


def forget_autotuning() -> None:
    """FLA tunes on the first shape that it meets and keeps the result for all. Let it tune anew."""
    from triton.runtime.autotuner import Autotuner

    for tuner in gc.get_objects():
        if issubclass(type(tuner), Autotuner):
            tuner.cache.clear()
            tuner.cache_results = False


def copy_of(moved_bytes: int) -> Call:
    """A copy that reads and writes as many bytes as the operator has to.

    It negates on the way: in a graph, a plain copy goes to the copy engine, which is slower.
    """
    # A side that failed while it was captured leaves the device's generator unusable.
    source = torch.rand(max(moved_bytes // 8, 1)).cuda()
    return partial(torch.neg, source, out=torch.empty_like(source))
