"""Softmax attention over whole sequences: unmasked or causal, with or without grouped heads."""

from collections.abc import Iterator
from pathlib import Path

from kernwright.core.candidate import Template
from kernwright.core.device import Device
from kernwright.ops.attention.hard_inputs import input_changes, matched_input_changes
from kernwright.ops.attention.reading import Triangle, literal_scale, triangle_of
from kernwright.problems.tensor import entries
from kernwright.problems.tensor.draw import Generator
from kernwright.problems.tensor.family import TensorFamily
from kernwright.problems.tensor.signature import Match, Signature
from kernwright.problems.tensor.starters import BF16, Starter, Starters

KERNELS = entries.Kernels(Path(__file__).parent)
STARTERS = Starters(Path(__file__).parent, num_heads="Heads.")
HOPPER_HEAD_SIZES = range(40, 257, entries.VECTOR)
LENGTHS = (126, 1536, 6144)


def _matches(signature: Signature) -> Iterator[Match]:
    if not signature.is_plain or len(signature.floats) != 3 or len(signature.outputs) != 1:
        return
    q, k, v = signature.floats
    if len(q.shape) not in (3, 4) or not q.like(signature.outputs[0]) or not k.like(v):
        return
    if (q.dtype, q.shape[:-3], q.shape[-1]) != (k.dtype, k.shape[:-3], k.shape[-1]):
        return
    if len(k.shape) != len(q.shape):
        return
    if (triangle := triangle_of(signature)) is None:
        return
    options: dict[str, bool | float] = {
        "causal": triangle is not Triangle.NONE,
        "from_end": triangle is Triangle.FROM_END,
    }
    if not signature.reals and (literal := literal_scale(signature)) is not None:
        options["scale"] = literal
    # Where both middle axes could be the heads, the constant one is the likelier.
    for axis in sorted((-3, -2), key=lambda axis: not q.constant(axis)):
        grouped = q.constant(axis) and k.constant(axis) and q.constant(axis) % k.constant(axis) == 0
        variable = q.shape[axis] == k.shape[axis] and not q.constant(-5 - axis)
        # Workloads of equal lengths would let the judge accept a triangle that was guessed wrong.
        is_known = triangle is not Triangle.UNKNOWN or q.shape[-5 - axis] == k.shape[-5 - axis]
        if (grouped or variable) and is_known:
            for scale in signature.optional_real("scale"):
                roles = {"q": q, "k": k, "v": v, **scale}
                yield Match(signature, "attention", roles, {"heads_first": axis == -3, **options})


def _templates(match: Match, device: Device) -> Iterator[Template]:
    q = match.roles["q"]
    size = q.constant(-1)
    if device.kind == "cpu" or q.dtype == "float32":
        return
    if device.architecture == "sm_90" and size in HOPPER_HEAD_SIZES:
        yield _cuda(match, size)
    if size in entries.HEAD_SIZES:
        yield _triton(match, size, device)


def _cuda(match: Match, size: int) -> Template:
    form = {
        **entries.slots(match, "q", "k", "v", "scale"),
        **entries.options(match, "heads_first", "causal", "from_end"),
        "kSize": size,
        "kFixedScale": match.options.get("scale", size**-0.5),
        "kFloat16": match.roles["q"].dtype == "float16",
    }
    # With 0 consumers, each call chooses by its own size.
    choices = {"consumers": (0, 2, 3)} if size <= 64 else {}
    return KERNELS.cuda(match, form, choices, [(0,) * len(choices)], "attention::run")


def _triton(match: Match, size: int, device: Device) -> Template:
    choices = {"queries": (64, 128), "keys": (32, 64, 128), "warps": (4, 8), "stages": (2, 3, 4)}
    if size <= 64:
        guesses = [(64, 128, 4, 2), (128, 64, 8, 3)]
    elif size == 128 and entries.has_large_shared_memory(device):
        guesses = [(64, 64, 4, 3), (128, 64, 4, 2), (128, 128, 8, 3)]
    else:
        guesses = [(64, 32, 4, 2), (64, 64, 4, 2)]
    return KERNELS.triton(match, choices, guesses)


def _generators(match: Match) -> dict[str, Generator]:
    return {"scale": lambda draw: match.roles["q"].size(-1, draw.axes) ** -0.5}


def _starters() -> Iterator[Starter]:
    axes = "batch_size num_heads seq_len head_size"
    shapes = [{"batch_size": 1, "seq_len": length} for length in LENGTHS]
    for size in (64, 128):
        yield STARTERS.define(
            "attention",
            f"attention_h32_d{size}",
            "Attention in which every token sees every other, as in diffusion transformers.",
            {"num_heads": 32, "head_size": size},
            {
                "q": (axes, BF16, "Queries."),
                "k": (axes, BF16, "Keys."),
                "v": (axes, BF16, "Values."),
            },
            {"output": (axes, BF16, "softmax(q @ k.T / sqrt(head_size)) @ v.")},
            shapes,
        )
    key_axes = "batch_size num_k_heads seq_len head_size"
    for size, model in ((64, "Llama 3.2 1B"), (128, "Llama 3.1 8B")):
        yield STARTERS.define(
            "causal_attention",
            f"causal_attention_h32_kv8_d{size}",
            f"Causal attention with grouped heads, as {model} runs it on a prompt.",
            {"num_heads": 32, "num_k_heads": 8, "head_size": size},
            {
                "q": (axes, BF16, "Queries."),
                "k": (key_axes, BF16, "Keys. Consecutive query heads share a head."),
                "v": (key_axes, BF16, "Values."),
            },
            {"output": (axes, BF16, "Each token attends to itself and to those before it.")},
            shapes,
        )


FAMILY = TensorFamily(
    _matches,
    _templates,
    _starters,
    _generators,
    input_changes=matched_input_changes,
    named_input_changes=input_changes,
)
