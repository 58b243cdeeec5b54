"""`kernwright dataset import`."""

from pathlib import Path
from typing import Annotated

import typer

from kernwright.cli.options import Json, option
from kernwright.cli.output import print_json, say
from kernwright.core.errors import KernwrightError


def import_definitions(
    dumps: Annotated[
        Path, typer.Argument(metavar="DUMPS", help="A folder of fi_trace's files, or one file.")
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A Trace dataset, or a new one.")],
    flashinfer: Path | None = option("DIR", "FlashInfer's package.  [default: the installed one]"),
    as_json: Json = False,
) -> None:
    """Add the definitions that FlashInfer's fi_trace dumped. Exits with 1 if one is refused."""
    from kernwright.trace.fi_trace.importing import import_dumps

    result = import_dumps(dumps, folder, flashinfer)
    if as_json:
        print_json(result)
    else:
        for name, missing in result.incomplete.items():
            say(f"{name}: add {', '.join(missing)} to its reference, or it cannot run.", "yellow")
        if result.incomplete:
            say("With --flashinfer DIR, a new import takes them from the release that dumped.")
        for file, reason in result.refused.items():
            say(f"{file}: refused: {reason}.", "red")
        say(
            f"{len(result.added)} added, of which {len(result.incomplete)} incomplete; "
            f"{len(result.present)} already there; {len(result.refused)} refused."
        )
        if result.added:
            say("Dumps hold no workloads: `kernwright dataset workloads DIR` adds some.")
    if result.refused:
        raise typer.Exit(KernwrightError.exit_code)
