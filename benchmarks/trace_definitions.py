"""How many of a dataset's definitions get a template, and judge their own reference as correct.

    python benchmarks/trace_definitions.py flashinfer_trace --out results.jsonl --jobs 8

Each definition is copied to a scratch dataset and gets one small generated workload, on which its
reference meets a winner's checks, the smallest definition first. With `--kernel template`, its
first template does instead. A trial needs less memory: it has no hard inputs and no second plan.
Nothing is timed in earnest, so the jobs share the device. The same command resumes.
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from fnmatch import fnmatch
from pathlib import Path

from kernwright.core.device import Device
from kernwright.core.errors import InputError, KernwrightError
from kernwright.core.verdict import Effort
from kernwright.judge import Judge
from kernwright.ops.loading import tensor_families, tensor_problem
from kernwright.ops.workload_inputs import InputRecords
from kernwright.ops.workload_sizes import workload_sizes
from kernwright.problems.tensor.inputs import tensor_bytes
from kernwright.runner.settings import Settings
from kernwright.trace.dataset import Dataset
from kernwright.trace.format import Definition, Workload
from kernwright.trace.writer import DatasetWriter

CORRECTNESS_ONLY = {"profile": False, "in_use": False, "timeout": 600}
FEWEST_SAMPLES = "[timing]\nwarmups = 1\nsamples = 3\nvariants = 2\n"
H100 = Device(
    kind="cuda",
    name="NVIDIA H100",
    processors=132,
    memory_bytes=80 << 30,
    cache_bytes=50 << 20,
    architecture="sm_90",
    shared_bytes_per_block=227 << 10,
)


def gigabytes(definition: Definition, tokens: int) -> float:
    workload = Workload(uuid="small", axes=workload_sizes(definition, {}, tokens)[-1], inputs={})
    return sum(tensor_bytes(definition, workload, name) for name in definition.inputs) / 1e9


def write_dataset(definition: Definition, tokens: int, folder: Path) -> Dataset:
    writer, axes = DatasetWriter(folder), workload_sizes(definition, {}, tokens)[-1]
    inputs = InputRecords(definition, {}).write(writer, axes, "small")
    writer.add_definition(definition)
    writer.add_workloads(definition, [Workload(uuid="small", axes=axes, inputs=inputs)])
    acceptance = f"definition = {json.dumps(definition.name)}\n{FEWEST_SAMPLES}"
    writer.write_file(f"kernwright/acceptance/{definition.name}.toml", acceptance.encode())
    return Dataset.open(folder)


def judged(dataset: Dataset, name: str, options: argparse.Namespace) -> dict:
    chosen = {"device": options.device, "sanitize": options.sanitize}
    settings = Settings().with_options(chosen | CORRECTNESS_ONLY)
    problem, target = tensor_problem(dataset, name), settings.open_target()
    problem.refuse_too_large(target.device)
    problem.baselines = lambda device: []  # One would only be the reference again, in more memory.
    kernel = problem.starter(target.device)
    if options.kernel == "template":
        if not (templates := problem.templates(target.device)):
            raise InputError(f"It has no template for {target.device.kind}.")
        kernel = templates[0].instantiate(templates[0].guesses[0])
    with Judge(problem, target, settings.judge) as judge:
        verdict = judge.judge(kernel, Effort(options.effort))
    facts = {"message": verdict.message, "notes": verdict.notes, "device": target.device.name}
    stages = {name: stage.outcome for name, stage in verdict.stages.items()}
    return {"outcome": verdict.status.value, "stages": stages, **facts}


def attempt(definition: dict, options: argparse.Namespace) -> dict:
    started, name = time.monotonic(), definition["name"]
    with tempfile.TemporaryDirectory() as locks, tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNWRIGHT_LOCK_DIR"] = locks
        try:
            dataset = write_dataset(Definition(**definition), options.tokens, Path(scratch))
            found = judged(dataset, name, options)
        except KernwrightError as error:
            found = {"outcome": "refused", "message": str(error)}
    seconds = round(time.monotonic() - started, 1)
    how = {"kernel": options.kernel, "effort": options.effort}
    return {"definition": name, "seconds": seconds, **how, **found}


def judge_all(definitions: list[Definition], options: argparse.Namespace) -> dict[str, dict]:
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    rows = {r["definition"]: r for r in map(json.loads, lines) if r["kernel"] == options.kernel}
    done = {name for name, row in rows.items() if row["outcome"] == "passed" or not options.retry}
    sizes = {each.name: gigabytes(each, options.tokens) for each in definitions}
    wanted = [
        each
        for each in sorted(definitions, key=lambda each: sizes[each.name])
        if each.name not in done
        and sizes[each.name] <= options.max_gb
        and any(fnmatch(each.name, pattern) for pattern in options.only)
    ]
    with ProcessPoolExecutor(options.jobs) as pool, options.out.open("a") as out:
        for future in as_completed([pool.submit(attempt, d.to_data(), options) for d in wanted]):
            row = future.result()
            rows[row["definition"]] = row
            print(json.dumps(row), file=out, flush=True)
            print(f"{row['definition']}: {row['outcome']} ({row['seconds']} s)", flush=True)
    return rows


def print_summary(definitions: list[Definition], rows: dict[str, dict]) -> None:
    families = tensor_families()
    served = {each.name for each in definitions if families.templates(each, H100)}
    kinds = {kind: [] for kind in sorted({each.op_type for each in definitions})}
    for each in definitions:
        kinds[each.op_type].append(each.name)
    for kind, names in (kinds | {"all": [each.name for each in definitions]}).items():
        counts = Counter(rows[name]["outcome"] if name in rows else "not tried" for name in names)
        templates = len(served.intersection(names))
        print(f"{kind}: {len(names)} definitions, {templates} with a template, {dict(counts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="one JSON line for each result")
    parser.add_argument("--kernel", default="reference", choices=("reference", "template"))
    parser.add_argument("--effort", default="final", choices=("final", "trial"))
    parser.add_argument("--device", default="auto", choices=("auto", "cuda", "cpu"))
    parser.add_argument("--sanitize", action="store_true", help="run the sanitizers too")
    parser.add_argument("--tokens", type=int, default=4, help="the size of the workload")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--max-gb", type=float, default=float("inf"), help="of the inputs")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="PATTERN", help="of names")
    parser.add_argument("--retry", action="store_true", help="judge again what did not pass")
    options = parser.parse_args()
    definitions = list(Dataset.open(options.folder).definitions.values())
    print_summary(definitions, judge_all(definitions, options))


if __name__ == "__main__":
    main()
