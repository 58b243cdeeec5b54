"""Valid page tables that tempt shortcuts, by FlashInfer's input names.

The attention family adds large scores and zero rows.
"""

from functools import partial

import numpy as np
from numpy.random import Generator as Rng

from kernwright.core.problem import Arrays, HardInput
from kernwright.problems.tensor import indexer
from kernwright.problems.tensor.hard_inputs import (
    InputChanges,
    Variation,
    offsets_like,
    reorder_sequences,
    replace_with_other,
    rows_of,
    shuffle_rows,
    split_anew,
    uneven_lengths,
)
from kernwright.problems.tensor.signature import Signature
from kernwright.trace.format import Definition


def input_changes(definition: Definition) -> InputChanges:
    if indexer.is_indexer(definition):
        return InputChanges(
            [HardInput("shorter sequences", _shorten_sequences)],
            [Variation(("seq_lens", "block_table"), _reorder_block_table)],
        )
    is_attention = Signature(definition).calls("softmax", "scaled_dot", "logsumexp")
    return _page_tables(definition) if is_attention else InputChanges()


def _page_tables(definition: Definition) -> InputChanges:
    ranks = {name: len(spec.shape or ()) for name, spec in definition.inputs.items()}
    hard, timed = [], []
    if ranks.get("kv_indptr") == 1:
        split = partial(_split_sequences, definition.constants.get("page_size", 1))
        hard += [
            HardInput("other sequence lengths", partial(split, False)),
            HardInput("empty sequences", partial(split, True)),
        ]
        timed.append(Variation(("qo_indptr", "kv_indptr", "kv_last_page_len"), _reorder))
    if ranks.get("kv_indices") == 1:
        timed.append(pages := shuffle_rows("kv_indices"))
        hard.append(HardInput("other pages", pages.change))
        if not definition.in_place:  # Two sequences must not append to one page.
            hard.append(HardInput("shared pages", _share_pages))
    if ranks.get("sparse_indices"):
        timed.append(shuffle_rows("sparse_indices"))
        hard += [
            HardInput("fewer chosen tokens", _choose_fewer),
            HardInput("gaps among the chosen tokens", _leave_gaps),
        ]
    return InputChanges(hard, timed)


def _reorder(inputs: Arrays, rng: Rng) -> None:
    if (count := len(inputs["kv_indptr"]) - 1) < 2:
        return
    order = rng.permutation(count)
    for name in inputs.keys() & {"qo_indptr", "kv_indptr"}:
        reorder_sequences(inputs[name], order)
    if (last := inputs.get("kv_last_page_len")) is not None:
        last[:count] = last[order]


def _split_sequences(page_size: int, empty: bool, inputs: Arrays, rng: Rng) -> None:
    """In prefill it is the queries that may be none, and each query keeps a key of its own."""
    pages, queries = inputs["kv_indptr"], inputs.get("qo_indptr")
    if (last := inputs.get("kv_last_page_len")) is not None:
        last = last[: len(pages) - 1]  # Some definitions declare one more.
    if len(pages) < 3:
        return
    if queries is None:
        split_anew(pages, rng, empty=empty)
        if last is not None:
            last[...] = rng.integers(1, page_size, len(last), endpoint=True) * (np.diff(pages) > 0)
        return
    other = queries.copy()
    split_anew(other, rng, empty=empty)
    lengths = np.diff(other)
    needed = -(-lengths // page_size)
    if (spare := int(pages[-1] - pages[0] - needed.sum())) >= 0:
        counts = needed + uneven_lengths(spare, len(needed), rng)
        queries[...], pages[...] = other, offsets_like(pages, counts)
        if last is not None:
            least = np.maximum(1, lengths - (counts - 1) * page_size).clip(max=page_size)
            last[...] = rng.integers(least, page_size, endpoint=True) * (counts > 0)


def _share_pages(inputs: Arrays, rng: Rng) -> None:
    """Sequences with a common prefix start with the same pages."""
    pages, offsets = inputs["kv_indices"], inputs.get("kv_indptr", np.zeros(1, int))
    for before, start, end in zip(offsets, offsets[1:], offsets[2:], strict=False):
        shared = min(start - before, end - start) // 2
        pages[start : start + shared] = pages[before : before + shared]


def _leave_gaps(inputs: Arrays, rng: Rng) -> None:
    rows = rows_of(inputs["sparse_indices"])
    rows[:, 1:][rng.random(rows[:, 1:].shape) < rng.random((len(rows), 1))] = -1


def _choose_fewer(inputs: Arrays, rng: Rng) -> None:
    rows = rows_of(inputs["sparse_indices"])
    counts = rng.integers(1, np.maximum((rows >= 0).sum(1), 2))
    rows[np.arange(rows.shape[1]) >= counts[:, None]] = -1


def _shorten_sequences(inputs: Arrays, rng: Rng) -> None:
    lengths = inputs["seq_lens"]
    replace_with_other(lengths, lambda: np.ceil(lengths * rng.random(len(lengths)) ** 2))


def _reorder_block_table(inputs: Arrays, rng: Rng) -> None:
    order = rng.permutation(len(inputs["seq_lens"]))
    for name in ("seq_lens", "block_table"):
        inputs[name][...] = inputs[name][order]
