from typing import Any

import flashinfer
import torch

WORKSPACE_BYTES = 256 << 20
TENSOR_CORES_FROM_GROUP = 4  # As SGLang chooses.


def kernwright_plan(q: torch.Tensor, *inputs: Any, **options: Any) -> dict[str, Any]:
    """FlashInfer's schedule, which a serving engine makes on the host once for all layers.

    `options` go to a decoding wrapper's constructor.
    """
    *tensors, sm_scale = inputs
    floats = [each for each in tensors if each.is_floating_point()]
    tables = tensors[len(floats) :]
    workspace = torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=q.device)
    settings = {"sm_scale": sm_scale, "q_data_type": q.dtype, "kv_data_type": q.dtype}
    page_size, heads = floats[-1].shape[1], (q.shape[1], floats[-1].shape[-2], q.shape[2])
    if len(floats) == 3:
        offsets, pages, last_lengths = tables
        lengths = ((offsets.diff() - 1) * page_size + last_lengths).clamp(min=0)
        queries = torch.arange(len(offsets), dtype=torch.int32, device=q.device)
        wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(workspace, **options)
        wrapper.plan(
            metadata=flashinfer.mla.MLAPlanMetadata.csr(queries, offsets, pages, lengths),
            num_heads=q.shape[1],
            head_dim_ckv=q.shape[2],
            head_dim_kpe=floats[0].shape[2],
            page_size=page_size,
            causal=False,
            query_layout="split",
            kv_cache_layout="split",
            lse_mode="base2",
            **settings,
        )
    elif len(tables) == 2:
        wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace)
        wrapper.plan(*tables, *heads, causal=True, **settings)
    elif len(tables) == 3:
        options.setdefault("use_tensor_cores", heads[0] >= TENSOR_CORES_FROM_GROUP * heads[1])
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace, **options)
        wrapper.plan(*tables, *heads, page_size, **settings)
    else:
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace)
        wrapper.plan(*tables, *heads, page_size, causal=True, **settings)
    return {"wrapper": wrapper}


def paged_decode(*inputs: Any, wrapper: Any = None) -> Any:
    """FlashInfer's batch decode, on tensor cores from a group of four heads. kernwright's judge
    plans it before the clock starts."""
    q, k_cache, v_cache, *_ = inputs
    wrapper = wrapper or kernwright_plan(*inputs)["wrapper"]
    return wrapper.run(q, (k_cache, v_cache), return_lse=True)


def mla_decode(*inputs: Any, wrapper: Any = None) -> Any:
    """FlashInfer's MLA attention, with one query for each sequence. kernwright's judge plans it
    before the clock starts."""
    wrapper = wrapper or kernwright_plan(*inputs)["wrapper"]
    return wrapper.run(query=inputs[:2], kv_cache=inputs[2:4], return_lse=True)


def paged_prefill(*inputs: Any, wrapper: Any = None) -> Any:
    """FlashInfer's paged batch prefill. kernwright's judge plans it before the clock starts."""
    q, k_cache, v_cache, *_ = inputs
    wrapper = wrapper or kernwright_plan(*inputs)["wrapper"]
    return wrapper.run(q, (k_cache, v_cache), return_lse=True)


def ragged_prefill(*inputs: Any, wrapper: Any = None) -> Any:
    """FlashInfer's ragged batch prefill. kernwright's judge plans it before the clock starts."""
    wrapper = wrapper or kernwright_plan(*inputs)["wrapper"]
    return wrapper.run(*inputs[:3], return_lse=True)
