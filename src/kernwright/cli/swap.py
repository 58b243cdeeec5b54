"""The commands that run a program with kernels swapped in: `swap` and `ab`."""

import sys
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Annotated

import typer

from kernwright.cli.capture import Command
from kernwright.cli.options import Json, option
from kernwright.cli.output import print_json, print_table, say
from kernwright.core.figures import ratio

if TYPE_CHECKING:
    from kernwright.serving.swap.comparison import AbResult
    from kernwright.serving.swap.counts import Counts
    from kernwright.serving.swap.outputs import Difference

Source = Annotated[
    str, typer.Argument(metavar="DATASET", help="A captured dataset with accepted kernels.")
]
Nearby = Annotated[
    bool, typer.Option("--nearby", help="Also swap at sizes between the judged ones.")
]
Force = Annotated[
    bool, typer.Option("--force", help="Use correct kernels even where the original is as fast.")
]
RUNS = option("N", "Timed runs of each side.", default=3, min=1)
OUTPUT = option("FILE", "A text or .npy file to compare too. May be repeated.")
TIMER = option("REGEX", "Go by a time that the program prints.  [default: its wall time]")
WARM_UP = typer.Option(True, help="Begin with a run of each side that is not timed.")


def swap(source: Source, command: Command, nearby: Nearby = False, force: Force = False) -> None:
    """Run a program with a dataset's accepted kernels swapped in."""
    from kernwright.serving.swap.comparison import run_swapped, swap_variables

    def report(counts: "Counts") -> None:
        print("kernwright: " + "\n".join(counts.lines()), file=sys.stderr)

    raise typer.Exit(run_swapped(command, swap_variables(source, nearby, force), report))


def ab(
    source: Source,
    command: Command,
    runs: int = RUNS,
    output: list[Path] | None = OUTPUT,
    timer: str | None = TIMER,
    warm_up: bool = WARM_UP,
    nearby: Nearby = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Compare a program's time and output with and without the swap."""
    from kernwright.serving.swap.comparison import (
        UserProgram,
        compare,
        swap_variables,
        timer_pattern,
    )

    program = UserProgram(command, output or (), timer_pattern(timer))
    variables = swap_variables(source, nearby, force)
    result = compare(program, variables, runs, warm_up, lambda text: say(text, stderr=True))
    print_json(result) if as_json else print_comparison(result)


def print_comparison(result: "AbResult") -> None:
    form, unit = (".4g", "") if result.timer else (".2f", " s")
    rows = [
        (name, f"{median(times):{form}}{unit} ({min(times):{form}} to {max(times):{form}})")
        for name, times in (("original", result.original_s), ("swapped", result.swapped_s))
    ]
    regime = "by the program's own timer" if result.timer else "start-up included"
    speedup = f"{ratio(result.speedup)}, {result.comparison}; {regime}"
    rows.append(("speedup", speedup if result.kernels_ran else "none to measure"))
    for name, difference in result.differences.items():
        rows.append((name, _described(difference)))
        rows += zip(("  original", "  swapped"), difference.first_line or (), strict=False)
    print_table(rows)
    if not result.kernels_ran:
        say(
            "No kernel ran, so this compares the original with itself. "
            "Where the original is as fast, --force uses the kernels anyway.",
            "yellow",
        )
    if result.repeatable is False:
        say("The original's own output differs from run to run.", "yellow")
    for line in result.counts.lines():
        say(line)


def _described(difference: "Difference") -> str:
    if difference.matches and not difference.is_evidence:
        return "not compared: every line differs among the original's own runs"
    text = "identical" if difference.identical else "differs"
    if not difference.identical and difference.max_absolute is not None:
        text += f" by at most {difference.max_absolute:.3g}"
        text += f" ({difference.max_relative:.3g} of the largest value)"
    if difference.matches and not difference.identical:
        text += ", which is rounding"
    if difference.lines_left_out:
        text += f"; left out {difference.lines_left_out} lines that vary in the original"
    return text
