"""GPU templates of the gated delta net. The first guesses measured best on Hopper."""

from functools import partial
from pathlib import Path

from kernwright.core.candidate import Template
from kernwright.core.device import Device
from kernwright.problems.tensor import entries
from kernwright.problems.tensor.signature import Match

KERNELS = entries.Kernels(Path(__file__).parent)
HEAD_SIZE = 128
STAGE_BYTES, OTHER_BYTES = 25 << 10, 10 << 10
ALWAYS = 1 << 30


def templates(match: Match, device: Device) -> list[Template]:
    if device.kind == "cpu":
        return []
    # Where the CUDA kernel serves, Triton's would never win.
    if form := _form(match):
        return [_cuda(match, form, device)]
    return [] if match.operator == "gdn_mtp" else _triton(match)


def _cuda(match: Match, form: entries.Form, device: Device) -> Template:
    cuda = partial(KERNELS.cuda, match, form, function=match.operator.replace("_", "::"))
    if match.operator == "gdn_prefill":
        fitting = (device.shared_bytes_per_block - OTHER_BYTES) // STAGE_BYTES
        preparers = tuple(count for count in (3, 4, 6, 8) if count <= fitting) or (3,)
        # Only Hopper has products that make thick slices as fast as thin ones.
        thin, ahead = (1024, 8) if device.architecture == "sm_90" else (ALWAYS, preparers[:2][-1])
        choices = {"thin_tokens": (256, 1024, 4096, ALWAYS), "PREPARERS": preparers}
        return cuda(choices | {"split_tokens": (512, 1024, 4096, ALWAYS)}, [(thin, ahead, 512)])
    if match.operator == "gdn_decode" and match.options["key_last"]:
        return cuda({"lanes": (8, 16, 32), "threads": entries.THREADS}, [(16, 128)])
    return cuda({}, [()])


def _form(match: Match) -> entries.Form | None:
    k, v, state = match.roles["k"], match.roles["v"], match.roles.get("state")
    returned = match.options.get("returned_state", not match.options["in_place"] and "float32")
    if {k.shape[-1], v.shape[-1]} != {HEAD_SIZE} or v.dtype != "bfloat16":
        return None
    if (state and state.dtype != "float32") or (returned and returned != "float32"):
        return None
    if any(argument.dtype == "float16" for argument in match.roles.values()):
        return None
    offsets = match.roles.get("offsets")
    return {
        **entries.slots(match, "q", "k", "v", "decay", "beta", "a_log", "dt_bias"),
        **entries.slots(match, "state", "offsets", "indices", "scale", "history"),
        "kNewState": 1 if returned else entries.ABSENT,
        "kOffsetsSpanTokens": bool(
            offsets and match.signature.constrains_last_entry(offsets, v.shape[-3])
        ),
        "kKeyHeads": k.constant(-2),
        "kValueHeads": v.constant(-2),
        **entries.options(match, "key_last", "normalize"),
        **entries.types(match, Decay="decay", Beta="beta", ALog="a_log", DtBias="dt_bias"),
        **entries.types(match, Offset="offsets", Index="indices"),
    }


def _triton(match: Match) -> list[Template]:
    k, v, decode = match.roles["k"], match.roles["v"], match.operator == "gdn_decode"
    rows = tuple(n for n in ((4, 8, 16, 32) if decode else (16, 32, 64)) if v.constant(-1) % n == 0)
    if not rows or k.constant(-1) not in entries.HEAD_SIZES:
        return []
    if decode:
        guess = rows[0] if match.options["key_last"] else rows[min(2, len(rows) - 1)]
        return [KERNELS.triton(match, {"rows": rows, "warps": (1, 2, 4)}, [(guess, 1)])]
    # With chunks of 64, Triton 3.6 builds a kernel that faults on sm_90.
    choices = {"rows": rows, "chunk": (16, 32), "warps": (2, 4)}
    return [KERNELS.triton(match, choices, [(rows[0], 16, 4)])]
