"""The benchmark's command."""

import argparse
import json
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from benchmarks.sparse import tables
from benchmarks.sparse.measure import Bench, ProblemWithPeers, peer_candidate
from benchmarks.sparse.rows import Method, Row, read_rows
from kernwright.cli.output import plain
from kernwright.core.candidate import Candidate
from kernwright.core.errors import INTERRUPTED, InputError, KernwrightError
from kernwright.core.files import write_atomically
from kernwright.core.problem import ProblemSpec
from kernwright.matrix_files import matrix_name, read_matrix
from kernwright.runner.inputs import matrix_files
from kernwright.runner.progress import device_label
from kernwright.runner.settings import Settings, problem_spec
from kernwright.store.disk import read_record, write_record

READ_AHEAD = 2


@dataclass(frozen=True)
class Job:
    spec: ProblemSpec
    row: Row
    """Not yet measured."""


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.sparse",
        description="Tune matrices and print the tables. The same command resumes. "
        "With no input, print the tables of the rows that --out holds.",
    )
    add = parser.add_argument
    add("inputs", nargs="*", type=Path, metavar="FOLDER|FILE")
    add("--out", type=Path, default=Path("runs/benchmark"), help="for the rows and the tables")
    add("--op", type=_words, default=["spgemm"], help="any of spgemm,spmv,spmm")
    add("--columns", type=_words, default=["8", "32", "128", "256"], help="SpMM's widths")
    add("--dtype", default="f64", choices=("f64", "f32"))
    add("--reuse-pattern", action="store_true")
    add("--device", default="auto", choices=("auto", "cuda", "cpu"))
    add("--gpu", type=int, default=0)
    add("--threads", type=int)
    add("--time-budget", type=float, metavar="S", help="tuning for each row; 0 for none")
    add("--effort", default="final", choices=("tune", "trial", "final"), help="quickest first")
    add("--timeout", type=float, default=60, metavar="S", help="for a kernel or peer that hangs")
    add("--build-only", action="store_true", help="fill the build cache, and measure nothing")
    add("--no-sanitize", action="store_true")
    add("--profile", action="store_true", help="keep each kernel's profile in its row")
    add("--peer", action="append", default=[], metavar="NAME=LIBRARY", help="has the kernel ABI")
    add("--baseline-itself", action="store_true", help="judge the baseline against itself")
    add("--only", type=_words, metavar="NAMES", help="just these matrices")
    add("--shard", default="1/1", metavar="I/N", help="every Nth matrix, from the Ith")
    add("--stop-after", type=float, default=float("inf"), metavar="S", help="start no more rows")
    add("--jobs", type=int, default=1, help="rows in flight on a GPU; timing stays exclusive")
    return parser.parse_args(arguments)


def _words(text: str) -> list[str]:
    return text.split(",")


def chosen_files(options: argparse.Namespace) -> list[Path]:
    files = [
        file
        for source in options.inputs
        for file in (matrix_files(source) if source.is_dir() else [source])
        if not options.only or matrix_name(file) in options.only
    ]
    if not files:
        raise InputError("The inputs hold no matrix file.")
    index, _, count = options.shard.partition("/")
    if not (index.isdigit() and count.isdigit() and 1 <= int(index) <= int(count)):
        raise InputError("--shard looks like 2/4, with the first number from 1 to the second.")
    return files[int(index) - 1 :: int(count)]


def pending_jobs(options: argparse.Namespace, bench: Bench, peers: set[str]) -> Iterator[Job]:
    device, versions = bench.target.device, bench.target.versions()
    contracts = [
        {"op": op, "dtype": options.dtype, "reuse_pattern": options.reuse_pattern} | width
        for op in options.op
        for width in ([{"columns": n} for n in options.columns] if op == "spmm" else [{}])
    ]
    for file in chosen_files(options):
        for contract in contracts:
            spec = problem_spec(str(file), contract)
            row = Row(
                collection=file.absolute().parent.name,
                matrix=matrix_name(file),
                operation=f"{spec.op}{' reuse-pattern' * spec.reuse_pattern} {spec.dtype}",
                columns=spec.columns if spec.op == "spmm" else None,
                method=bench.method,
                device=device_label(device),
                versions=versions,
            )
            if not _is_done(row, options, peers if spec.op == options.op[0] else set()):
                yield Job(spec, row)


def _is_done(wanted: Row, options: argparse.Namespace, peers: set[str]) -> bool:
    if not (path := wanted.path(options.out)).exists():
        return False
    row = read_record(path, Row)
    return (
        row.method == wanted.method
        and row.error is None
        and peers <= row.peers.keys()
        and (row.baseline_itself is not None or not options.baseline_itself)
    )


def read_peers(options: argparse.Namespace, bench: Bench) -> list[Candidate]:
    peers = []
    for peer in options.peer:
        name, _, library = peer.partition("=")
        if not Path(library).is_file():
            raise InputError(f"--peer {peer} names no file. It looks like NAME=/path/libpeer.so.")
        peers.append(peer_candidate(name, Path(library), bench.target.device))
    return peers


def run(options: argparse.Namespace) -> None:
    sanitize = not options.no_sanitize
    names = "device", "gpu", "threads", "profile", "timeout", "time_budget"
    shared = {name: getattr(options, name) for name in names}
    stages = {"sanitize": sanitize, "in_use": options.effort == "final"}
    settings = Settings().with_options(shared | stages)
    method = Method(time_budget_s=options.time_budget, effort=options.effort, sanitize=sanitize)
    bench = Bench(settings.open_target(), settings, method, options.baseline_itself)
    peers = read_peers(options, bench)
    deadline = time.monotonic() + options.stop_after
    read = lru_cache(maxsize=1)(read_matrix)

    def prepare(job: Job) -> ProblemWithPeers:
        matrix = read(Path(job.spec.input), job.spec.dtype)
        own_peers = peers if job.spec.op == options.op[0] else []
        problem = ProblemWithPeers(job.row.matrix, job.spec, matrix, own_peers)
        bench.prebuild(problem)
        return problem

    def measure(job: Job, prepared: Future[ProblemWithPeers] | None) -> None:
        started = time.monotonic()
        if started > deadline:
            return
        try:
            problem = prepared.result() if prepared else prepare(job)
            fields = {"nnz": problem.a.nnz, **bench.measure(problem)}
        except KernwrightError as error:
            fields = {"error": str(error)}
        row = job.row.model_copy(update=fields | {"total_s": time.monotonic() - started})
        write_record(row.path(options.out), row)
        print(plain(_progress_line(row)), file=sys.stderr, flush=True)

    jobs = pending_jobs(options, bench, {peer.name for peer in peers})
    if options.build_only:
        with ThreadPoolExecutor() as builders:
            list(builders.map(prepare, jobs))
        return
    if bench.target.device.kind == "cpu":
        # Reading ahead would take cores from the kernel that is being timed.
        for job in jobs:
            measure(job, None)
        return
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(max(1, options.jobs)) as workers:
        in_flight: deque[Future[None]] = deque()
        try:
            for job in jobs:
                if len(in_flight) >= options.jobs + READ_AHEAD:
                    in_flight.popleft().result()
                if time.monotonic() < deadline:
                    in_flight.append(workers.submit(measure, job, reader.submit(prepare, job)))
            for future in in_flight:
                future.result()
        finally:
            workers.shutdown(cancel_futures=True)


def _progress_line(row: Row) -> str:
    figures = tables.figures(row)
    keys = ["baseline_us", "kernel_us", "first_guess", "tuned", "baseline_itself"]
    keys += [key for key in figures if key.startswith("over ")]
    shown = [f"{key} {tables.cell(figures[key])}" for key in keys if figures.get(key)]
    shown += [f"{len(row.trials)} trials", f"{row.total_s:.1f} s", *tables.failures(row)]
    return f"{row.matrix} {row.operation} {row.columns or ''}".strip() + ": " + ", ".join(shown)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    try:
        if options.inputs:
            run(options)
        if options.build_only:
            return 0
        rows = read_rows(options.out)
        if not rows:
            raise InputError(f"{options.out} holds no rows. Name a folder of matrices.")
        results = tables.tables(rows)
        text = "\n\n".join(map(tables.markdown, results)) + "\n"
        write_atomically(options.out / "results.md", text)
        write_atomically(options.out / "results.json", json.dumps({"tables": results}, indent=1))
    except KernwrightError as error:
        print(f"Error: {plain(error)}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        return INTERRUPTED
    print(plain(text), end="")
    return 0 if all(row.tuned and row.tuned.passed for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
