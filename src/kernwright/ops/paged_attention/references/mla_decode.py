import torch

from .sequences import attend, gather


def run(
    q_nope: torch.Tensor,
    q_pe: torch.Tensor,
    ckv_cache: torch.Tensor,
    kpe_cache: torch.Tensor,
    kv_indptr: torch.Tensor,
    kv_indices: torch.Tensor,
    kv_last_page_len: torch.Tensor,
    sm_scale: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    def keys_and_values(sequence: int) -> tuple[torch.Tensor, torch.Tensor]:
        pages = kv_indices[kv_indptr[sequence] : kv_indptr[sequence + 1]]
        last_length = kv_last_page_len[sequence]
        latent = gather(ckv_cache, pages, last_length)[:, None]
        return torch.cat([latent, gather(kpe_cache, pages, last_length)[:, None]], -1), latent

    q = torch.cat([q_nope, q_pe], -1)
    return attend(q, list(range(len(q) + 1)), keys_and_values, ckv_cache.shape[-1], sm_scale)
