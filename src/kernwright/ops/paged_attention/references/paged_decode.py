import torch

from .sequences import attend, gather


def run(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    kv_indptr: torch.Tensor,
    kv_indices: torch.Tensor,
    kv_last_page_len: torch.Tensor,
    sm_scale: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    def keys_and_values(sequence: int) -> tuple[torch.Tensor, torch.Tensor]:
        pages = kv_indices[kv_indptr[sequence] : kv_indptr[sequence + 1]]
        last_length = kv_last_page_len[sequence]
        return gather(k_cache, pages, last_length), gather(v_cache, pages, last_length)

    return attend(q, list(range(len(q) + 1)), keys_and_values, v_cache.shape[-1], sm_scale)
