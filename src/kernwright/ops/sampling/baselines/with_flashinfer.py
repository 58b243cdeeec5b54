import flashinfer
import torch


def sampling(probs: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    """FlashInfer's top_k_top_p_sampling_from_probs, top-k first. Its int32 tokens are widened."""
    return flashinfer.sampling.top_k_top_p_sampling_from_probs(probs, top_k, top_p).long()
