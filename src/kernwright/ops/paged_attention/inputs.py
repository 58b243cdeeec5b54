"""Valid page tables and offsets for paged and sparse attention, by FlashInfer's input names."""

from dataclasses import dataclass

import numpy as np

from kernwright.core.problem import Array
from kernwright.problems.tensor import indexer
from kernwright.problems.tensor.draw import LENGTH_SIGMA, Draw, Generator
from kernwright.trace.format import Definition


def paged_generators(definition: Definition) -> dict[str, Generator]:
    return _paged_attention(definition) | _sparse_attention(definition)


def _lengths(draw: Draw, total: int, count: int) -> Array:
    """Every total is split in the same proportions, so long queries meet long keys."""
    if count < 1:
        return np.zeros(0, np.int64)
    shares = np.cumsum(draw.fixed_rng("lengths").lognormal(0, LENGTH_SIGMA, count))
    return np.asarray(np.diff(np.rint(shares / shares[-1] * total), prepend=0), np.int64)


def _at_least(draw: Draw, total: int, needed: Array) -> Array:
    """Lengths that sum to `total`. Each gets what it needs, or else one, if there is enough."""
    least = next(n for n in (needed, np.ones_like(needed), needed * 0) if n.sum() <= total)
    return np.asarray(least + _lengths(draw, total - int(least.sum()), len(least)))


@dataclass(frozen=True)
class _Sequences:
    """The sequences that one workload's offsets describe. Each query has a key of its own."""

    definition: Definition
    keys: str
    """The axis that counts all pages, or all keys."""

    def queries(self, draw: Draw) -> Array:
        ones = np.ones(max(self.definition.shape("kv_indptr", draw.axes)[0] - 1, 0), np.int64)
        return _at_least(draw, draw.axes["total_q"], ones) if "total_q" in draw.axes else ones

    def pages(self, draw: Draw) -> Array:
        page_size = (self.keys == "num_kv_indices" and draw.axes.get("page_size")) or 1
        return _at_least(draw, draw.axes[self.keys], -(-self.queries(draw) // page_size))

    def last_page_lengths(self, draw: Draw) -> Array:
        page_size = draw.axes["page_size"]
        left = self.queries(draw) - (self.pages(draw) - 1) * page_size
        # Some definitions declare one length more than there are sequences.
        least = np.resize(left.clip(1, page_size), draw.shape)
        return draw.fixed_rng().integers(least.clip(1), page_size, endpoint=True)


def _query_offsets(draw: Draw) -> Array:
    ones = np.ones(max(draw.shape[0] - 1, 0), np.int64)
    return _offsets(draw, _at_least(draw, draw.axes["total_q"], ones))


def _offsets(draw: Draw, lengths: Array) -> Array:
    return np.append(0, lengths.cumsum())[: draw.shape[0]]


def _pages(draw: Draw) -> Array:
    pages = draw.axes["num_pages"]
    return draw.rng().choice(pages, draw.shape, replace=bool(np.prod(draw.shape) > pages))


def _paged_attention(definition: Definition) -> dict[str, Generator]:
    axes = definition.axes
    tensors = {name for name, spec in definition.inputs.items() if spec.shape}
    found: dict[str, Generator] = {}
    if "total_q" in axes and "qo_indptr" in tensors:
        found["qo_indptr"] = _query_offsets
    if "num_pages" in axes:
        found["kv_indices"] = _pages
    keys = next((name for name in ("num_kv_indices", "total_kv") if name in axes), None)
    if keys and "kv_indptr" in tensors:
        batch = _Sequences(definition, keys)
        found["kv_indptr"] = lambda draw: _offsets(draw, batch.pages(draw))
        if "page_size" in axes:
            found["kv_last_page_len"] = batch.last_page_lengths
    return found


def _sparse_attention(definition: Definition) -> dict[str, Generator]:
    axes = definition.axes.keys()
    if not {"num_pages", "page_size"} <= axes:
        return {}
    if indexer.is_indexer(definition) and "max_num_pages" in axes:
        return {
            indexer.CACHE: indexer.quantised_cache,
            "block_table": _block_table,
            "seq_lens": _sequence_lengths,
        }
    return {"sparse_indices": _tokens}


def _distinct_in_rows(draw: Draw, population: int) -> Array:
    """Rows of distinct numbers below `population`, padded with -1 where those run out."""
    rows, rng = np.full(draw.shape, -1), draw.rng()
    for row in rows.reshape(-1, draw.shape[-1]):
        row[:population] = rng.choice(population, min(population, len(row)), replace=False)
    return rows


def _tokens(draw: Draw) -> Array:
    return _distinct_in_rows(draw, draw.axes["num_pages"] * draw.axes["page_size"])


def _block_table(draw: Draw) -> Array:
    return _distinct_in_rows(draw, draw.axes["num_pages"]).clip(0)


def _sequence_lengths(draw: Draw) -> Array:
    pages = min(draw.axes["max_num_pages"], draw.axes["num_pages"])
    return draw.fixed_rng().integers(1, pages * draw.axes["page_size"], draw.shape, endpoint=True)
