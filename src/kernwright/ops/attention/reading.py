"""What a reference says of its attention: whether it is causal, with which diagonal and scale."""

import ast
import math
from collections.abc import Iterator
from enum import Enum, auto

from kernwright.problems.tensor.signature import Signature

ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
SDPA_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale")


class Triangle(Enum):
    NONE = auto()
    FROM_START = auto()
    """Query i sees the keys up to i, as in PyTorch."""
    FROM_END = auto()
    """The last query sees the last key, as in FlashAttention and FlashInfer."""
    UNKNOWN = auto()
    """One of those two, which agree where there are as many queries as keys."""


def triangle_of(signature: Signature) -> Triangle | None:
    """None for a mask with several edges, such as a window, which short workloads would hide."""
    switches = {signature.options["causal"]} if "causal" in signature.options else None
    switches = switches or set(_switches(signature))
    if switches and not any(switches):
        return Triangle.NONE
    calls = (_triangle(node) for node in signature.nodes if isinstance(node, ast.Call))
    edges = [triangle for triangle in calls if triangle is not Triangle.NONE]
    if signature.calls("arange"):
        edges += [Triangle.UNKNOWN for node in signature.nodes if isinstance(node, ORDERINGS)]
    if not edges:
        return Triangle.UNKNOWN if switches else Triangle.NONE
    return edges[0] if len(edges) == 1 else None


def literal_scale(signature: Signature) -> float | None:
    """The number that the reference gives to `scaled_dot_product_attention` as its scale."""
    for node in signature.nodes:
        match _sdpa_argument(node, "scale"):
            case ast.Constant(int(value) | float(value)) if math.isfinite(value):
                return float(value)
    return None


def _sdpa_argument(node: ast.AST, name: str) -> ast.expr | None:
    if not isinstance(node, ast.Call) or "scaled_dot_product" not in ast.unparse(node.func):
        return None
    given: dict[str | None, ast.expr] = dict(zip(SDPA_PARAMETERS, node.args, strict=False))
    return (given | {keyword.arg: keyword.value for keyword in node.keywords}).get(name)


def _switches(signature: Signature) -> Iterator[bool]:
    """The constants that are given to a keyword or variable such as `is_causal`."""
    for node in signature.nodes:
        match node:
            case ast.keyword(str(name), ast.Constant(bool(value))) | ast.Assign(
                [ast.Name(name)], ast.Constant(bool(value))
            ) if "causal" in name.lower():
                yield value


def _triangle(call: ast.Call) -> Triangle:
    if switch := _sdpa_argument(call, "is_causal"):
        is_off = isinstance(switch, ast.Constant) and not switch.value
        return Triangle.NONE if is_off else Triangle.FROM_START
    owner, _, name = ast.unparse(call.func).rpartition(".")
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if name.rstrip("_") not in ("tril", "triu"):
        return Triangle.NONE
    given = call.args[1:] if owner == "torch" else call.args
    diagonal = keywords.get("diagonal", given[0] if given else ast.Constant(0))
    if isinstance(diagonal, ast.Constant):
        return Triangle.FROM_START
    subtracts = any(isinstance(node, ast.Sub) for node in ast.walk(diagonal))
    return Triangle.FROM_END if subtracts else Triangle.UNKNOWN
