"""Trying a dataset's kernels in the whole program, and choosing whether to swap them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kernwright.serving.graph import OPERATORS_MODULE
from kernwright.serving.swap.accepted import accepted_kernels
from kernwright.serving.swap.comparison import (
    FEWEST_TIMES_TO_TELL,
    AbResult,
    ProgramFailure,
    UserProgram,
    compare,
    swap_variables,
)
from kernwright.serving.swap.counts import Counts
from kernwright.serving.swap.selection import SELECTION_VARIABLE, Selection
from kernwright.trace.dataset import Dataset

_NO_HITS = "No kernel took over any of its calls."


@dataclass(frozen=True)
class AbSettings:
    runs: int = 3
    warm_up: bool = True
    accept_rounding: bool = False
    """Swap even if the output differs, as greedy tokens may in bfloat16."""


@dataclass(frozen=True)
class SelectionTrial:
    selection: Selection
    ab: AbResult | None = None
    counts: Counts | None = None
    """Of the latest swapped run."""
    output_matches: bool = True


def try_in_program(
    program: UserProgram, root: Path, settings: AbSettings, say: Callable[[str], None]
) -> SelectionTrial:
    """A program that fails without the swap raises `ProgramFailure`."""
    if not (names := _with_kernels(Dataset(root))):
        return SelectionTrial(_nothing("No kernel was accepted for its operators."))
    try:
        return _compare(program, root, names, settings, say)
    except ProgramFailure as failure:
        if not failure.is_swapped:
            raise
        return SelectionTrial(_nothing(str(failure)), output_matches=False)


def _with_kernels(dataset: Dataset) -> list[str]:
    traces = [found.record for found in dataset.traces()]
    return [
        name
        for name, definition in dataset.definitions.items()
        if definition.kernwright.hook
        and accepted_kernels(dataset, definition, [t for t in traces if t.definition == name])
    ]


def _compare(
    program: UserProgram,
    root: Path,
    names: list[str],
    settings: AbSettings,
    say: Callable[[str], None],
) -> SelectionTrial:
    def variables() -> dict[str, str]:
        selection = {SELECTION_VARIABLE: Selection(tuple(names)).to_json()}
        return swap_variables(str(root), nearby=False, force=False) | selection

    warm_run = None
    if settings.warm_up:
        say("Swapped warm-up")
        warm_run = program.run(variables())
        # The hook of a kernel that lost every race would only cost time.
        losers = [name for name in names if name not in warm_run.counts.hits]
        names = [name for name in names if name not in losers]
        if not names:
            return SelectionTrial(_nothing(_NO_HITS), counts=warm_run.counts)
        if _changes_compiled_code(Dataset(root), losers):
            warm_run = None
    ab = compare(program, variables(), settings.runs, settings.warm_up, say, warm_run)
    reason = _why_not(ab, settings)
    selection = _nothing(reason) if reason else Selection(tuple(names))
    return SelectionTrial(selection, ab, ab.counts, ab.output_matches)


def _changes_compiled_code(dataset: Dataset, names: list[str]) -> bool:
    hooks = (hook for name in names for hook in dataset.definitions[name].kernwright.hooks)
    return any(target.startswith(OPERATORS_MODULE) for hook in hooks for target in hook["targets"])


def _why_not(ab: AbResult, settings: AbSettings) -> str | None:
    if not ab.kernels_ran:
        return _NO_HITS
    if ab.counts.withdrawn:
        return "A kernel disagreed with the original on a later call."
    if not (ab.output_matches or settings.accept_rounding):
        if all(each.matches for each in ab.differences.values()):
            return (
                "All of its output differs from run to run, so the kernels' cannot be compared. "
                "Seed it, name a printed time with --timer, or pass --accept-rounding."
            )
        return (
            "Its output differs with the kernels. If that is rounding, such as other greedy tokens "
            "in bfloat16, pass --accept-rounding; if it is a printed time, name it with --timer."
        )
    if ab.comparison == "slower":
        return "It is slower with the kernels."
    if ab.comparison == "indistinguishable" and ab.speedup_interval[0] > 1:
        return f"Fewer than {FEWEST_TIMES_TO_TELL} times a side cannot show a gain; raise --runs."
    return None if ab.comparison == "faster" else "It is not measurably faster with the kernels."


def _nothing(reason: str) -> Selection:
    return Selection((), reason)
