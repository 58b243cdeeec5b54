"""Attention over many sequences, whose keys lie in pages or end to end: decode and prefill."""

from kernwright.ops.paged_attention.hard_inputs import input_changes
from kernwright.ops.paged_attention.inputs import paged_generators
from kernwright.ops.paged_attention.matching import matches
from kernwright.ops.paged_attention.starters import starters
from kernwright.ops.paged_attention.templates import templates
from kernwright.problems.tensor.family import TensorFamily

FAMILY = TensorFamily(
    matches,
    templates,
    starters,
    named_generators=paged_generators,
    named_input_changes=input_changes,
    takes_tables=True,
)
