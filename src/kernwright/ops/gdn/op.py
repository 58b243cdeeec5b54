"""The gated delta net: one token for each sequence (decode), a few (mtp), or many (prefill)."""

from collections.abc import Iterator
from itertools import permutations, product

from kernwright.ops.gdn.hard_inputs import input_changes
from kernwright.ops.gdn.inputs import generators
from kernwright.ops.gdn.starters import starters
from kernwright.ops.gdn.templates import templates
from kernwright.problems.tensor.family import TensorFamily
from kernwright.problems.tensor.signature import Argument, Match, Signature


def _matches(signature: Signature) -> Iterator[Match]:
    roles = _roles(signature)
    if roles is None:
        return
    if "history" in roles:
        yield from _mtp_matches(signature, roles)
        return
    k, v, state = roles["k"], roles["v"], roles.get("state")
    returned, in_place = signature.outputs[1:], bool(signature.in_place)
    if signature.in_place not in ([], [state]) or len(returned) + in_place > 1:
        return
    if any(len(item.shape) != 4 or not item.like(state or item) for item in returned):
        return
    matrix = next((item.shape[2:] for item in [state, *returned] if item), None)
    key_last = (v.shape[-1], k.shape[-1])
    layouts = [last for last in (True, False) if matrix in (None, key_last[:: 1 if last else -1])]
    # Serving engines keep raw gates or packed tokens beside a state with the key last.
    if "a_log" not in roles and not signature.indices:
        layouts.reverse()
    for vectors, normalize, last, scale in product(
        _vectors(signature, roles),
        _normalizations(signature),
        layouts if matrix else layouts[:1],
        signature.optional_real("scale"),
    ):
        options = {"in_place": in_place, "key_last": last, "normalize": normalize}
        if "offsets" in vectors or (len(v.shape) == 4 and v.shape[1] != 1):
            final = {"returned_state": returned[0].dtype if returned else None}
            yield Match(signature, "gdn_prefill", roles | vectors | scale, {**options, **final})
        elif state and (returned or in_place):
            yield Match(signature, "gdn_decode", roles | vectors | scale, options)


def _mtp_matches(signature: Signature, roles: dict[str, Argument]) -> Iterator[Match]:
    """Multi-token prediction reads a pool, and records the state after each token."""
    v, pool, history = roles["v"], roles.get("state"), roles["history"]
    if not pool or len(v.shape) != 4 or signature.in_place not in ([], [history]):
        return
    if history.shape != (pool.shape[0], v.shape[1], *pool.shape[1:]) or history.dtype != pool.dtype:
        return
    if [item.shape for item in signature.indices] != [v.shape[:1]]:
        return
    if [item.like(pool) for item in signature.outputs[1:]] != [True]:
        return
    for normalize, scale in product(_normalizations(signature), signature.optional_real("scale")):
        options = {"in_place": True, "key_last": True, "normalize": normalize}
        yield Match(
            signature, "gdn_mtp", roles | {"indices": signature.indices[0]} | scale, options
        )


def _normalizations(signature: Signature) -> tuple[bool, ...]:
    return (True, False) if signature.calls("rsqrt", "norm") else (False,)


def _roles(signature: Signature) -> dict[str, Argument] | None:
    if len(signature.floats) < 5:
        return None
    q, k, v, *rest = signature.floats
    if len(v.shape) not in (3, 4) or not q.like(k) or not v.like(signature.outputs[0]):
        return None
    if len(q.shape) != len(v.shape) or q.shape[:-2] != v.shape[:-2] or q.dtype != v.dtype:
        return None
    if not all(item.constant(axis) for item in (k, v) for axis in (-2, -1)):
        return None
    gates = [item for item in rest if item.shape == v.shape[:-1]]
    per_head = [item for item in rest if item.shape == v.shape[-2:-1]]
    states = [item for item in rest if len(item.shape) == 4 and item.shape[1] == v.shape[-2]]
    histories = [item for item in rest if len(item.shape) == 5][:1]
    if len(gates) != 2 or len(per_head) not in (0, 2) or len(states) > 1:
        return None
    if len(gates + per_head + states + histories) != len(rest) or v.constant(-2) % k.constant(-2):
        return None
    roles = {"q": q, "k": k, "v": v, "decay": gates[0], "beta": gates[1]}
    roles |= zip(("a_log", "dt_bias"), per_head, strict=False)
    roles |= zip(("history",), histories, strict=False)
    return roles | dict(zip(("state",), states, strict=False))


def _vectors(signature: Signature, roles: dict[str, Argument]) -> list[dict[str, Argument]]:
    """Each way to read the integer inputs as offsets of sequences and indices into a pool."""
    v, state, vectors = roles["v"], roles.get("state"), signature.indices
    packed = len(v.shape) == 3 or v.shape[0] == 1
    pooled = state and signature.in_place and state.shape[0] != v.shape[0]
    if not vectors:
        batched = all(item.shape[0] == v.shape[0] for item in [state or v, *signature.outputs])
        return [{}] if batched else []
    if len(vectors) == 1 and pooled and vectors[0].shape == v.shape[:1]:
        return [{"indices": vectors[0]}]
    if len(vectors) == 1 and packed:
        return [{"offsets": vectors[0]}]
    if len(vectors) == 2 and packed and pooled:
        ways = [{"offsets": first, "indices": second} for first, second in permutations(vectors)]
        return [way for way in ways if signature.bounds_sequences(way["offsets"])] or ways
    return []


FAMILY = TensorFamily(_matches, templates, starters, generators, input_changes=input_changes)
