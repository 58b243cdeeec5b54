import torch
from flash_attn.cute import flash_attn_func


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """FlashAttention-4, given views with the tokens before the heads. Its second result, the
    log-sum-exp, is dropped."""
    output, _ = flash_attn_func(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
    return output.transpose(1, 2)


def causal_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """FlashAttention-4, given views with the tokens before the heads. Its mask ends at the last
    key, which is PyTorch's where there are as many queries as keys."""
    output, _ = flash_attn_func(*(each.transpose(1, 2) for each in (q, k, v)), causal=True)
    return output.transpose(1, 2)
