import torch


def run(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    output = torch.empty_like(q)
    group = q.shape[1] // k.shape[1]
    future = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).triu(1)
    for head in range(q.shape[1]):
        scores = q[:, head].float() @ k[:, head // group].float().mT * q.shape[-1] ** -0.5
        weights = scores.masked_fill(future, -torch.inf).softmax(-1)
        output[:, head] = weights @ v[:, head // group].float()
    return output
