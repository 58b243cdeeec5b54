"""A token drawn from each row of probabilities, after top-k and then top-p."""

from collections.abc import Iterator
from pathlib import Path

from kernwright.core.candidate import Template
from kernwright.core.device import Device
from kernwright.ops.sampling.inputs import generators, input_changes
from kernwright.problems.tensor import entries
from kernwright.problems.tensor.family import TensorFamily
from kernwright.problems.tensor.signature import INDICES, Match, Signature
from kernwright.problems.tensor.starters import F32, Starter, Starters

KERNELS = entries.Kernels(Path(__file__).parent)
STARTERS = Starters(Path(__file__).parent, vocab_size="Tokens in the vocabulary.")
TYPES = {"probs": (F32,), "top_k": INDICES, "top_p": (F32,)}


def _matches(signature: Signature) -> Iterator[Match]:
    """By name, as the judge's check is: nothing else tells top-p from min-p, or from logits."""
    roles, (samples, *more) = {item.name: item for item in signature.inputs}, signature.outputs
    if signature.op_type != "sampling" or "probs" not in roles or more or signature.in_place:
        return
    if any(item.dtype not in TYPES.get(name, ()) for name, item in roles.items()):
        return
    limits = {item.shape for name, item in roles.items() if name != "probs"}
    is_batch = len(samples.shape) == 1 and roles["probs"].shape[:-1] == samples.shape
    if is_batch and samples.dtype in INDICES and limits <= {samples.shape, ()}:
        yield Match(signature, "sampling", roles)


def _templates(match: Match, device: Device) -> Iterator[Template]:
    form = entries.slots(match, *TYPES)
    form["TopK"] = match.roles["top_k"].dtype if "top_k" in match.roles else "int32"
    form["Token"] = match.signature.outputs[0].dtype
    yield KERNELS.cpu(match, form) if device.kind == "cpu" else KERNELS.cuda(match, form, {}, [()])


def _starters() -> Iterator[Starter]:
    yield STARTERS.define(
        "sampling",
        "top_k_top_p_sampling_v151936",
        "Top-k, then top-p of what is left, then a draw, over Qwen3's vocabulary.",
        {"vocab_size": 151936},
        {
            "probs": ("batch_size vocab_size", F32, "Each row sums to 1."),
            "top_k": ("batch_size", "int32", "The most tokens to keep, or 0 for no limit."),
            "top_p": ("batch_size", F32, "The token whose mass crosses it is the last one kept."),
        },
        {"samples": ("batch_size", "int64", "The drawn tokens.")},
        [{"batch_size": rows} for rows in (1, 8, 32, 128)],
    )


FAMILY = TensorFamily(
    _matches,
    _templates,
    _starters,
    named_generators=generators,
    named_input_changes=input_changes,
)
