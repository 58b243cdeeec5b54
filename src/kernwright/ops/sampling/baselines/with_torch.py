import torch


def sampling(probs: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    """PyTorch's topk for the batch's largest k, which it reads on the host, then multinomial."""
    size = probs.shape[-1]
    top_k = torch.where((top_k > 0) & (top_k < size), top_k, size)
    ranked, tokens = probs.topk(int(top_k.max()), dim=-1)
    rank = torch.arange(ranked.shape[-1], device=probs.device)
    ranked = ranked * (rank < top_k[:, None])
    mass = ranked.cumsum(-1)
    ranked = ranked * ((mass - ranked <= top_p[:, None] * mass[:, -1:]) | (rank == 0))
    return tokens.gather(-1, torch.multinomial(ranked, 1))[:, 0]
