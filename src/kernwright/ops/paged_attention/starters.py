"""The starter dataset's paged and ragged attention definitions, and their workloads' shapes."""

from pathlib import Path

from kernwright.problems.tensor.starters import BF16, F32, Starter, Starters

STARTERS = Starters(
    Path(__file__).parent,
    total_q="Queries of all sequences together.",
    total_kv="Keys of all sequences together.",
    len_indptr="One more than the sequences.",
    num_kv_indices="Pages of all sequences together.",
    num_pages="Pages in the cache.",
    page_size="Tokens in a page.",
    num_qo_heads="Query heads.",
    num_kv_heads="Key and value heads.",
    head_dim="Elements in a head.",
    head_dim_ckv="Elements in a latent vector.",
    head_dim_kpe="Elements in a rotary key.",
)
LLAMA_HEADS = {"num_qo_heads": 32, "num_kv_heads": 8, "head_dim": 128}
DECODE_BATCHES = ((1, 512), (8, 4096), (48, 24576), (4, 65536))
"""Sequences and keys."""
PREFILL_BATCHES = ((1, 48, 48), (4, 640, 2048), (12, 4096, 6144))
"""Sequences, queries and keys."""
SPARE_PAGES = 5

Specs = dict[str, tuple[str | None, str, str]]
QUERY_OFFSETS: Specs = {
    "qo_indptr": ("len_indptr", "int32", "Where each sequence's queries start; then the end.")
}
PAGE_TABLE: Specs = {
    "kv_indptr": ("len_indptr", "int32", "Where each sequence's pages start; then the end."),
    "kv_indices": ("num_kv_indices", "int32", "The pages of all sequences."),
    "kv_last_page_len": ("batch_size", "int32", "The tokens in each sequence's last page."),
}
PAGED_CACHE: Specs = {
    "k_cache": ("num_pages page_size num_kv_heads head_dim", BF16, "Keys."),
    "v_cache": ("num_pages page_size num_kv_heads head_dim", BF16, "Values."),
}
SCALE: Specs = {"sm_scale": (None, F32, "Multiplies the scores.")}
PAGE_RULES = ["len_indptr == batch_size + 1", "num_kv_indices == kv_indptr[-1].item()"]
QUERY_RULE = "total_q == qo_indptr[-1].item()"


def starters() -> list[Starter]:
    return [paged_decode(1), mla_decode(64), _paged_prefill(16), _ragged_prefill()]


def _outputs(tokens: str, size: str = "head_dim") -> Specs:
    return {
        "output": (f"{tokens} num_qo_heads {size}", BF16, "Zeros where a query sees no key."),
        "lse": (f"{tokens} num_qo_heads", F32, "The base-2 log-sum-exp of the scaled scores."),
    }


def _page_axes(sequences: int, keys: int, page_size: int) -> dict[str, int]:
    pages = keys // page_size + sequences * (page_size > 1)
    return {
        "batch_size": sequences,
        "len_indptr": sequences + 1,
        "num_kv_indices": pages,
        "num_pages": pages + SPARE_PAGES,
    }


def paged_decode(page_size: int, heads: int = 32, key_heads: int = 8) -> Starter:
    q: Specs = {"q": ("batch_size num_qo_heads head_dim", BF16, "One query for each sequence.")}
    return STARTERS.define(
        "paged_decode",
        f"paged_decode_h{heads}_kv{key_heads}_d128_ps{page_size}",
        "A decoding step's attention over a paged cache, with grouped heads.",
        {"num_qo_heads": heads, "num_kv_heads": key_heads, "head_dim": 128, "page_size": page_size},
        q | PAGED_CACHE | PAGE_TABLE | SCALE,
        _outputs("batch_size"),
        [_page_axes(*batch, page_size) for batch in DECODE_BATCHES],
        scalars={"sm_scale": 128**-0.5},
        op_type="gqa_paged",
        constraints=PAGE_RULES,
    )


def mla_decode(page_size: int, heads: int = 16) -> Starter:
    tensors: Specs = {
        "q_nope": ("batch_size num_qo_heads head_dim_ckv", BF16, "Queries in the latent space."),
        "q_pe": ("batch_size num_qo_heads head_dim_kpe", BF16, "Rotary queries."),
        "ckv_cache": ("num_pages page_size head_dim_ckv", BF16, "Keys, which are the values too."),
        "kpe_cache": ("num_pages page_size head_dim_kpe", BF16, "Rotary keys."),
    }
    return STARTERS.define(
        "mla_decode",
        f"mla_decode_h{heads}_ckv512_kpe64_ps{page_size}",
        "A decoding step's multi-head latent attention, with DeepSeek-V3's sizes.",
        {"num_qo_heads": heads, "head_dim_ckv": 512, "head_dim_kpe": 64, "page_size": page_size},
        tensors | PAGE_TABLE | SCALE,
        _outputs("batch_size", "head_dim_ckv"),
        [_page_axes(*batch, page_size) for batch in DECODE_BATCHES],
        scalars={"sm_scale": 192**-0.5},
        op_type="mla_paged",
        constraints=PAGE_RULES,
    )


def _paged_prefill(page_size: int) -> Starter:
    q: Specs = {"q": ("total_q num_qo_heads head_dim", BF16, "Each sequence's newest tokens.")}
    return STARTERS.define(
        "paged_prefill",
        f"paged_prefill_h32_kv8_d128_ps{page_size}",
        "Causal attention of prompts over a paged cache, with the heads of Llama 3.1 8B.",
        LLAMA_HEADS | {"page_size": page_size},
        q | PAGED_CACHE | QUERY_OFFSETS | PAGE_TABLE | SCALE,
        _outputs("total_q"),
        [
            {"total_q": queries, **_page_axes(sequences, keys, page_size)}
            for sequences, queries, keys in PREFILL_BATCHES
        ],
        scalars={"sm_scale": 128**-0.5},
        op_type="gqa_paged",
        constraints=[QUERY_RULE, *PAGE_RULES],
    )


def _ragged_prefill() -> Starter:
    tensors: Specs = {
        "q": ("total_q num_qo_heads head_dim", BF16, "Each sequence's newest tokens."),
        "k": ("total_kv num_kv_heads head_dim", BF16, "Keys."),
        "v": ("total_kv num_kv_heads head_dim", BF16, "Values."),
        **QUERY_OFFSETS,
        "kv_indptr": ("len_indptr", "int32", "Where each sequence's keys start; then the end."),
    }
    return STARTERS.define(
        "ragged_prefill",
        "ragged_prefill_h32_kv8_d128",
        "Causal attention of prompts packed end to end, with the heads of Llama 3.1 8B.",
        LLAMA_HEADS,
        tensors | SCALE,
        _outputs("total_q"),
        [
            {"total_q": queries, "total_kv": queries, "len_indptr": sequences + 1}
            for sequences, queries, _ in PREFILL_BATCHES
        ],
        scalars={"sm_scale": 128**-0.5},
        op_type="gqa_ragged",
        constraints=[QUERY_RULE, "total_kv == kv_indptr[-1].item()"],
    )
