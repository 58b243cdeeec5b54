"""Reads from a reference whether its attention is causal, and where the triangle lies."""

import ast
from collections.abc import Iterator
from enum import Enum, auto

from kernwright.problems.tensor.signature import Signature

ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)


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


def _switches(signature: Signature) -> Iterator[bool]:
    """The constants that are given to a keyword or variable such as `is_causal`."""
    for node in signature.nodes:
        match node:
            case ast.keyword(str(name), ast.Constant(bool(value))) | ast.Assign(
                [ast.Name(name)], ast.Constant(bool(value))
            ) if "causal" in name.lower():
                yield value


def _triangle(call: ast.Call) -> Triangle:
    owner, _, name = ast.unparse(call.func).rpartition(".")
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if name == "scaled_dot_product_attention" and "is_causal" in keywords:
        return Triangle.FROM_START
    if name.rstrip("_") not in ("tril", "triu"):
        return Triangle.NONE
    given = call.args[1:] if owner == "torch" else call.args
    diagonal = keywords.get("diagonal", given[0] if given else ast.Constant(0))
    if isinstance(diagonal, ast.Constant):
        return Triangle.FROM_START
    subtracts = any(isinstance(node, ast.Sub) for node in ast.walk(diagonal))
    return Triangle.FROM_END if subtracts else Triangle.UNKNOWN
