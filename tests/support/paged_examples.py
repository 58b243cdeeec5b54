"""Small paged and ragged attention definitions, and batches of given lengths."""

import numpy as np
from support.operators import define, draw_inputs, starter, with_reference

SPARSE_REFERENCE = """
def run(q_nope, q_pe, ckv_cache, kpe_cache, sparse_indices, sm_scale):
    q = torch.cat([q_nope, q_pe], -1).float()
    cache = torch.cat([ckv_cache, kpe_cache], -1).flatten(0, 1).float()
    output, lse = torch.empty_like(q_nope), q.new_empty(q.shape[:2])
    for token, chosen in enumerate(sparse_indices):
        keys = cache[chosen[chosen >= 0].long()]
        scores = q[token] @ keys.T * sm_scale
        output[token] = scores.softmax(-1) @ keys[:, : q_nope.shape[-1]]
        lse[token] = scores.logsumexp(-1)
    return output, lse
"""


def top_k_decode():
    """Sparse MLA, with a natural log-sum-exp."""
    inputs = {
        "q_nope": "bfloat16 batch_size heads latent",
        "q_pe": "bfloat16 batch_size heads rope",
        "ckv_cache": "bfloat16 num_pages page_size latent",
        "kpe_cache": "bfloat16 num_pages page_size rope",
        "sparse_indices": "int32 batch_size topk",
        "sm_scale": "float32",
    }
    outputs = {"output": inputs["q_nope"], "lse": "float32 batch_size heads"}
    sizes = {"heads": 18, "latent": 512, "rope": 64, "page_size": 4, "topk": 72}
    return define(SPARSE_REFERENCE, inputs, outputs, **sizes)


def wide_keys():
    """Ragged prefill with keys of 48 and values of 32, as MLA has 192 and 128."""
    definition = starter("ragged_prefill", num_qo_heads=2, num_kv_heads=2, head_dim=48, wide=32)
    data = definition.to_data()
    data["inputs"]["v"]["shape"][-1] = data["outputs"]["output"]["shape"][-1] = "wide"
    return definition.changed(inputs=data["inputs"], outputs=data["outputs"])


def masking(definition):
    """With a reference that masks all scores of a query that comes before every key."""
    start = "max(query_offsets[sequence], end - len(k))"
    definition = with_reference(definition, start, "query_offsets[sequence] if len(k) else end")
    return with_reference(
        definition, "scores += later", "scores.masked_fill_(later < 0, -math.inf)"
    )


def axes_of(definition, keys, queries=None):
    pages = int(np.sum(-(-np.array(keys, int) // definition.constants.get("page_size", 1))))
    return {
        "batch_size": len(keys),
        "len_indptr": len(keys) + 1,
        "num_kv_indices": pages,
        "num_pages": pages + 2,
        "total_kv": sum(keys),
        **({} if queries is None else {"total_q": sum(queries)}),
    }


def batch_of(definition, keys, queries=None):
    """Inputs for sequences of these lengths. Every slot of a cache that is not in use holds NaN."""
    inputs = draw_inputs(definition, axes_of(definition, keys, queries)) | {"sm_scale": 0.25}
    page_size = definition.constants.get("page_size", 1)
    pages = -(-np.array(keys, int) // page_size)
    inputs["kv_indptr"][1:] = pages.cumsum()
    if queries is not None:
        inputs["qo_indptr"][1:] = np.cumsum(queries)
    if "kv_indices" in inputs:
        last = inputs["kv_last_page_len"]
        last[:] = (keys - (pages - 1) * page_size) * (pages > 0)
        used = np.zeros(int(pages.sum()) + 2, int)
        used[inputs["kv_indices"]] = page_size
        used[inputs["kv_indices"][pages.cumsum()[pages > 0] - 1]] = last[pages > 0]
        for name in (name for name in inputs if name.endswith("cache")):
            inputs[name][np.arange(page_size) >= used[:, None]] = np.nan
    return inputs
