"""The tables, as Markdown and as JSON."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from benchmarks.sparse.rows import Row
from kernwright.core.verdict import Verdict

Figures = dict[str, Any]
_MEBIBYTE = 2**20
_HEADINGS = {
    "matrix": "matrix",
    "columns": "columns",
    "nnz": "entries",
    "baseline": "baseline",
    "baseline_us": "baseline µs",
    "kernel_us": "tuned µs",
    "first_guess": "first guess ×",
    "tuned": "tuned ×",
    "interval": "interval",
    "tuning_s": "tuning s",
    "floor_ratio": "× floor",
    "scratch_mib": "scratch MiB",
    "baseline_scratch_mib": "baseline's MiB",
    "setup_us": "set-up µs",
    "break_even_calls": "break-even calls",
    "baseline_itself": "baseline against itself",
}
_FAMILIES = {"best CSR": "CSR_ALG", "SciPy": "SciPy", "MKL": "MKL"}
"""Groups of baselines, each with what their names hold."""
_AVERAGED = re.compile(r"first_guess|tuned|floor_ratio|over .*")


def tables(rows: Iterable[Row]) -> list[Figures]:
    groups: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row.operation, row.collection, row.device, row.method.model_dump_json()].append(row)
    return [_table(group) for _, group in sorted(groups.items())]


def _table(rows: list[Row]) -> Figures:
    rows = sorted(rows, key=lambda row: (row.columns or 0, row.matrix.lower()))
    lines = [figures(row) for row in rows]
    widths = sorted({row.columns for row in rows if row.columns})
    means = {"geometric mean": _means(lines)}
    for width in widths if len(widths) > 1 else ():
        means[f"at {width} columns"] = _means([x for x in lines if x["columns"] == width])
    first = rows[0]
    return {
        "operation": first.operation,
        "collection": first.collection,
        "device": first.device,
        "versions": [dict(v) for v in dict.fromkeys(tuple(r.versions.items()) for r in rows)],
        "method": first.method.model_dump(mode="json"),
        "timers": sorted({r.tuned.timer for r in rows if r.tuned and r.tuned.timer}),
        "rows": lines,
        "means": means,
        "failures": [f"{row.matrix}: {text}" for row in rows for text in failures(row)],
    }


def figures(row: Row) -> Figures:
    line: Figures = {"matrix": row.matrix, "columns": row.columns, "nnz": row.nnz}
    line["first_guess"] = _speedup(row.first_guess)
    tuned = row.tuned
    line["tuned"] = _speedup(tuned)
    if tuned and tuned.passed and tuned.cases and tuned.cases[0].kernel:
        case = tuned.cases[0]
        line |= {
            "kernel_us": tuned.latency_us,
            "interval": tuned.speedup_interval,
            "tuning_s": row.tuning_s,
            "floor_ratio": tuned.floor_ratio,
            "scratch_mib": case.kernel.scratch_bytes / _MEBIBYTE,
        }
        if tuned.baseline and case.baseline:
            line["baseline"] = tuned.baseline.name
            line["baseline_us"] = tuned.baseline.latency_us
            # A baseline that allocates for itself, as MKL and SciPy do, shows no scratch.
            line["baseline_scratch_mib"] = case.baseline.scratch_bytes / _MEBIBYTE or None
        if not row.operation.startswith("spgemm f"):
            line |= {"setup_us": case.kernel.setup_us, "break_even_calls": case.break_even_calls}
        line |= _over_families(tuned)
        line |= _over_peers(row, tuned)
    if row.baseline_itself:
        line["baseline_itself"] = row.baseline_itself.speedup_interval
    return line


def _over_peers(row: Row, tuned: Verdict) -> Figures:
    """`the best` is the fastest of the baseline and of those peers that were right."""
    if not (row.beside_peers and (own_us := row.beside_peers.latency_us)):
        return {}
    times = {name: peer.latency_us for name, peer in row.peers.items() if peer.latency_us}
    ratios = {f"over {name} ×": time_us / own_us for name, time_us in times.items()}
    best = min(filter(None, (tuned.speedup, *ratios.values())), default=None)
    peers_us = {f"{name} µs": time_us for name, time_us in times.items()}
    return peers_us | ratios | {"over the best ×": best}


def _over_families(tuned: Verdict) -> Figures:
    """The speedup, scaled by the baselines' own ratio at the time that the fastest was chosen."""
    times = tuned.baseline.alternatives_us if tuned.baseline else {}
    if not (tuned.speedup and tuned.baseline and tuned.baseline.name in times):
        return {}
    per_us = tuned.speedup / times[tuned.baseline.name]
    return {
        f"over {family} ×": per_us * min(members)
        for family, mark in _FAMILIES.items()
        if (members := [time_us for name, time_us in times.items() if mark in name])
    }


def failures(row: Row) -> list[str]:
    found = [row.error] if row.error else []
    verdicts = {"first guess": row.first_guess, "tuned": row.tuned, **row.peers}
    for name, verdict in verdicts.items():
        if verdict and not verdict.passed:
            found.append(f"{name}: {verdict.status}: {verdict.message}")
    found += [f"trial {t.id}: {t.status}: {t.message}" for t in row.trials if t.message][:1]
    if row.tuned and row.tuned.passed and row.tuned.speedup is None:
        found.append("no baseline ran")
    return [text.strip().splitlines()[0] for text in found]


def _speedup(verdict: Verdict | None) -> float | None:
    return verdict.speedup if verdict and verdict.passed else None


def _means(lines: Sequence[Figures]) -> Figures:
    """Each mean says how many rows it covers, so that a failure cannot hide in it."""
    means: Figures = {}
    for key in dict.fromkeys(key for line in lines for key in line if _AVERAGED.fullmatch(key)):
        if values := [line[key] for line in lines if line.get(key)]:
            mean = statistics.geometric_mean(values)
            means[key] = {"mean": mean, "least": min(values), "of": [len(values), len(lines)]}
    return means


def markdown(table: Figures) -> str:
    lines = table["rows"]
    present = dict.fromkeys(k for line in lines for k, value in line.items() if value is not None)
    keys = [key for key in _HEADINGS if key in present] + [k for k in present if k not in _HEADINGS]
    grid = [[_HEADINGS.get(key, key) for key in keys], ["---"] + ["---:"] * (len(keys) - 1)]
    grid += [[cell(line.get(key)) for key in keys] for line in lines]
    for title, means in table["means"].items():
        grid.append([f"**{title}**"] + [_mean_cell(means.get(key)) for key in keys[1:]])
    method = table["method"]
    budget = "the default" if method["time_budget_s"] is None else f"{method['time_budget_s']:g} s"
    versions = "; ".join(", ".join(map(" ".join, each.items())) for each in table["versions"])
    return "\n".join(
        [
            f"## {table['operation']}, {cell(table['collection'])}",
            "",
            f"{table['device']}. {versions}.",
            f"Timer: {', '.join(table['timers'])}, cold cache. Tuning budget: {budget}. "
            f"Judged at effort `{method['effort']}`, "
            f"{'with' if method['sanitize'] else 'without'} sanitizers.",
            "",
            *(f"| {' | '.join(row)} |" for row in grid),
            "",
            *(f"- Failed: {cell(text)}" for text in table["failures"]),
        ]
    ).rstrip()


def _mean_cell(mean: Figures | None) -> str:
    if mean is None:
        return ""
    counted, rows = mean["of"]
    return f"**{mean['mean']:.2f}**" + ("" if counted == rows else f" ({counted} of {rows})")


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, tuple):
        return " to ".join(map(cell, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.{1 if value >= 100 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else re.sub(r"([|<\[*`\\])", r"\\\1", value)
