"""How many of KernelBench's problems open, and judge their own reference as correct.

    python benchmarks/kernelbench.py KernelBench/KernelBench --out results.jsonl --jobs 8

The folder holds `level1`, `level2` and so on. Every problem is opened, which allocates nothing.
Then each reference gets a winner's checks, the smallest problem first. Nothing is timed in earnest,
so the jobs share the device. The same command resumes.
"""

import argparse
import ast
import json
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from kernwright.core.errors import KernwrightError
from kernwright.core.verdict import Effort
from kernwright.judge import Judge
from kernwright.problems.tensor.memory import memory_needed
from kernwright.runner.inputs import open_problem
from kernwright.runner.pytorch_inputs import trace_file
from kernwright.runner.settings import Settings

CORRECTNESS_ONLY = {"sanitize": False, "profile": False, "in_use": False, "timeout": 600}


def opened(path: Path, settings: Settings) -> dict:
    traced = trace_file(path, settings)
    host, gpu = memory_needed(traced.tensor_bytes, settings.open_target().device)
    return {"outcome": "opened", "gigabytes": (host + gpu) / 1e9}


def judged(path: Path, settings: Settings) -> dict:
    problem, _ = open_problem(path, {}, settings)
    target = settings.open_target()
    with Judge(problem, target, settings.judge) as judge:
        verdict = judge.judge(problem.starter(target.device), Effort.FINAL)
    facts = {"message": verdict.message, "notes": verdict.notes, "device": target.device.name}
    return {"outcome": verdict.status.value, **facts}


def shrunk(source: str, largest: int) -> str:
    """The file with every size outside its class cut down to `largest`."""
    tree = ast.parse(source)
    for statement in (each for each in tree.body if not isinstance(each, ast.ClassDef)):
        for node in ast.walk(statement):
            if isinstance(node, ast.Constant) and type(node.value) is int:
                node.value = min(node.value, largest)
    return ast.unparse(tree)


def attempt(step, name: str, options: argparse.Namespace) -> dict:
    settings = Settings().with_options({"device": options.device, **CORRECTNESS_ONLY})
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"KERNWRIGHT_LOCK_DIR": scratch, "KERNWRIGHT_COMPILED_BASELINE": "0"}
        path = options.folder / name
        if options.shrink:
            source, path = shrunk(path.read_text(), options.shrink), Path(scratch, path.name)
            path.write_text(source)
        try:
            found = step(path, settings)
        except KernwrightError as error:
            found = {"outcome": "refused", "message": str(error)}
    seconds = round(time.monotonic() - started, 1)
    return {"problem": name, "step": step.__name__, "seconds": seconds, **found}


def run_step(step, names: list[str], options: argparse.Namespace) -> dict[str, dict]:
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    rows = {row["problem"]: row for row in map(json.loads, lines) if row["step"] == step.__name__}
    with ProcessPoolExecutor(options.jobs) as pool, options.out.open("a") as out:
        futures = [pool.submit(attempt, step, name, options) for name in names if name not in rows]
        for future in as_completed(futures):
            row = future.result()
            rows[row["problem"]] = row
            print(json.dumps(row), file=out, flush=True)
            print(f"{row['problem']}: {row['outcome']} ({row['seconds']} s)", flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="one JSON line for each result")
    parser.add_argument("--levels", nargs="+", default=["1", "2"])
    parser.add_argument("--device", default="auto", choices=("auto", "cuda", "cpu"))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--max-gb", type=float, default=float("inf"), help="of one job's memory")
    parser.add_argument("--shrink", type=int, metavar="N", help="cut sizes to N; use a new --out")
    options = parser.parse_args()
    names = [
        str(path.relative_to(options.folder))
        for level in options.levels
        for path in sorted(options.folder.glob(f"level{level}/*.py"))
    ]
    if not names:
        parser.error(f"{options.folder} has no problems in level{options.levels[0]}")
    # Shrunk problems all fit, and judging opens them anyway.
    openings = {} if options.shrink else run_step(opened, names, options)
    sizes = {name: row["gigabytes"] for name, row in openings.items() if "gigabytes" in row}
    small = sorted((n for n in names if n in sizes and sizes[n] <= options.max_gb), key=sizes.get)
    verdicts = run_step(judged, names if options.shrink else small, options)
    for level in options.levels:
        own = [name for name in names if name.startswith(f"level{level}/")]
        for step, rows in (("opening", openings), ("judging", verdicts)):
            counts = Counter(rows[name]["outcome"] if name in rows else "not tried" for name in own)
            print(f"level {level}, {step}: {dict(counts)}")


if __name__ == "__main__":
    main()
