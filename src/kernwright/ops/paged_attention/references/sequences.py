import math
from collections.abc import Callable

import torch

QUERIES_AT_ONCE = 256


def gather(cache: torch.Tensor, pages: torch.Tensor, last_length: torch.Tensor) -> torch.Tensor:
    """A sequence's tokens, in order."""
    count = (len(pages) - 1) * cache.shape[1] + int(last_length) if len(pages) else 0
    return cache[pages.long()].flatten(0, 1)[:count]


def attend(
    q: torch.Tensor,
    query_offsets: list[int],
    keys_and_values: Callable[[int], tuple[torch.Tensor, torch.Tensor]],
    value_size: int,
    scale: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Causal attention, with each sequence's last query at its last key, and the base-2
    log-sum-exp. A query that sees no key gets zeros and -inf."""
    output = q.new_zeros((*q.shape[:2], value_size))
    lse = torch.full(q.shape[:2], -math.inf, device=q.device)
    for sequence, end in enumerate(query_offsets[1:]):
        k, v = (tokens.float() for tokens in keys_and_values(sequence))
        for first in range(max(query_offsets[sequence], end - len(k)), end, QUERIES_AT_ONCE):
            last = min(first + QUERIES_AT_ONCE, end)
            grouped = q[first:last].float().unflatten(1, (k.shape[1], -1))
            scores = torch.einsum("qhgd,khd->hgqk", grouped, k) * scale
            later = scores.new_full(scores.shape[2:], -math.inf).triu(len(k) - end + first + 1)
            scores += later
            lse[first:last] = scores.logsumexp(-1).flatten(0, 1).T / math.log(2.0)
            output[first:last] = torch.einsum("hgqk,khd->qhgd", scores.softmax(-1), v).flatten(1, 2)
    return output, lse
