import torch


def run(probs: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    ranked, tokens = probs.sort(dim=-1, descending=True)
    rank = torch.arange(probs.shape[-1], device=probs.device)
    ranked = ranked * ((rank < top_k[:, None]) | (top_k[:, None] <= 0))
    ranked = ranked / ranked.sum(-1, keepdim=True)
    likelier = ranked.cumsum(-1) - ranked
    ranked = ranked * ((likelier <= top_p[:, None]) | (top_p[:, None] >= 1) | (rank == 0))
    return tokens.gather(-1, torch.multinomial(ranked, 1))[:, 0]
