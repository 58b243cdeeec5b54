"""The benchmark's command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.operators import tables
from benchmarks.operators.rows import read_rows
from kernwright.core.errors import InputError, KernwrightError
from kernwright.core.files import write_atomically
from kernwright.ops.loading import tensor_problem
from kernwright.problems.tensor.case import WorkloadCase
from kernwright.targets import open_target
from kernwright.trace.dataset import Dataset

SHORT_PREFILL_TOKENS = 1024


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.operators",
        description="Time the templates of a starter dataset beside their peers, on a GPU. The "
        "dataset's code runs unconfined. The same command resumes. With no dataset, print the "
        "tables of the rows that --out holds.",
    )
    add = parser.add_argument
    add("dataset", nargs="?", type=Path)
    add("--out", type=Path, default=Path("runs/operators.jsonl"), help="for the rows")
    add("--only", nargs="+", default=[""], metavar="PREFIX", help="of the definitions' names")
    add("--tune", action="store_true", help="also time the best of the neighbouring settings")
    add("--samples", type=int, default=15, help="timed calls of each side on each workload")
    return parser.parse_args(arguments)


def size_classes(cases: Sequence[WorkloadCase]) -> list[list[WorkloadCase]]:
    """Short and long prefills apart, each by size. Any other operator has one class."""
    classes: dict[bool, list[WorkloadCase]] = {}
    for case in sorted(cases, key=lambda case: case.size_bytes):
        tokens = case.workload.axes.get("total_seq_len", 0)
        classes.setdefault(tokens > SHORT_PREFILL_TOKENS, []).append(case)
    return list(classes.values())


def measure(options: argparse.Namespace) -> None:
    target = open_target("cuda")
    from benchmarks.operators.measure import Bench
    from benchmarks.operators.timing import Timer

    dataset, rows = Dataset.open(options.dataset), read_rows(options.out)
    names = [
        name for start in options.only for name in dataset.definitions if name.startswith(start)
    ]
    if not names or options.samples < 1:
        raise InputError("Nothing to measure: check --only and --samples.")
    done = {(row.workload, row.definition) for row in rows if row.device == target.device.name}
    write_atomically(options.out, "".join(f"{row.model_dump_json()}\n" for row in rows))
    timer = Timer(target.device.cache_bytes, options.samples)
    for name in dict.fromkeys(names):
        bench = Bench(tensor_problem(dataset, name, stand_in_inputs=True), target.device, timer)
        prepared = []
        for cases in size_classes(bench.problem.cases(acceptance=True)):
            wanted = [case for case in cases if (case.workload.uuid, name) not in done]
            if wanted and bench.match.operator == "gdn_prefill":
                bench.retune_peers(cases[len(cases) // 2])
            prepared += map(bench.prepare, wanted)
        print(name, "is compiled", file=sys.stderr)
        with target.lock(), options.out.open("a", encoding="utf-8") as out:
            for work in prepared:
                print(bench.measure(work, options.tune).model_dump_json(), file=out, flush=True)
                print(name, work.case.name, file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    try:
        if options.dataset:
            measure(options)
    except KernwrightError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    rows = read_rows(options.out)
    print(tables.markdown(rows))
    return int(any(row.first_guess.fault for row in rows))


if __name__ == "__main__":
    sys.exit(main())
