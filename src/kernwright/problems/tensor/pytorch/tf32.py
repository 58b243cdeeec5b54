"""Baselines that use TF32 where the user's PyTorch does: by default, in all of cuDNN.

Workers switch it off, because the reference has to be exact. A baseline that only ran so would be
slower than the user's program.
"""

from collections.abc import Sequence

from kernwright.core.candidate import Candidate
from kernwright.problems.tensor.signature import Signature
from kernwright.problems.tensor.tolerance import DEFAULTS
from kernwright.trace.acceptance import Acceptance, Tolerance
from kernwright.trace.format import Definition

WITH_TF32 = " with TF32"
NOTE = (
    "The baseline may use TF32, as your PyTorch does, and is then held to bfloat16's tolerance. "
    "A kernel is held to float32's."
)
CUDNN_OPERATORS = ("conv", "lstm", "gru", "rnn")
_FOR_CUDNN = "\nimport torch\n\ntorch.backends.cudnn.allow_tf32 = True\n"
_FOR_PRODUCTS = "torch.backends.cuda.matmul.allow_tf32 = True\n"


def _in_products(definition: Definition) -> bool:
    return bool(definition.kernwright.call and definition.kernwright.call.matmul_tf32)


def uses_tf32(definition: Definition) -> bool:
    """On a GPU."""
    signature = Signature(definition)
    has_float32 = any(item.dtype == "float32" for item in signature.floats)
    return has_float32 and (signature.calls(*CUDNN_OPERATORS) or _in_products(definition))


def with_tf32(definition: Definition, forms: Sequence[Candidate]) -> list[Candidate]:
    """Their sources differ from those of the exact forms, so they get a worker of their own."""
    settings = _FOR_CUDNN + _FOR_PRODUCTS * _in_products(definition)
    return [
        form.model_copy(
            update={
                "name": form.name + WITH_TF32,
                "sources": form.sources | {"reference.py": definition.reference + settings},
            }
        )
        for form in forms
    ]


def tf32_acceptance(acceptance: Acceptance) -> Acceptance:
    """TF32 has float16's precision, and its errors add up over a module's layers."""
    rule = DEFAULTS["bfloat16"]
    tolerance = Tolerance(rtol=rule.rtol, scaled_atol=rule.scaled_atol)
    return acceptance.model_copy(update={"tolerance": tolerance})
