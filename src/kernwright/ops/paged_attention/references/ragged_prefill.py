import torch

from .sequences import attend


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    qo_indptr: torch.Tensor,
    kv_indptr: torch.Tensor,
    sm_scale: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    def keys_and_values(sequence: int) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = slice(kv_indptr[sequence], kv_indptr[sequence + 1])
        return k[tokens], v[tokens]

    return attend(q, qo_indptr.tolist(), keys_and_values, v.shape[-1], sm_scale)
