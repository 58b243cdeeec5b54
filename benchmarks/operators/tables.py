"""The rows as Markdown: a table for each definition and card."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import geometric_mean

from benchmarks.operators.rows import COPY, Measurement, Row

TOKEN_CLASSES = (64, 256, 1024, 4096)
DERIVED_AXES = ("len_cu_seqlens", "num_slots")


def markdown(rows: Iterable[Row]) -> str:
    tables = defaultdict(list)
    for row in rows:
        tables[row.definition, row.device].append(row)
    return "\n\n".join(_table(group) for group in tables.values())


def _sides(row: Row) -> Mapping[str, Measurement]:
    return {"ours": row.first_guess, **({"tuned": row.tuned} if row.tuned else {}), **row.peers}


def _label(row: Row) -> str:
    if tokens := row.axes.get("total_seq_len"):
        limit = next((limit for limit in TOKEN_CLASSES if tokens <= limit), None)
        return f"up to {limit:,} tokens" if limit else f"over {TOKEN_CLASSES[-1]:,} tokens"
    return " × ".join(f"{size:,}" for axis, size in row.axes.items() if axis not in DERIVED_AXES)


def _mean_us(rows: Sequence[Row], side: str) -> float | None:
    """None unless the side passed on every row."""
    times = [_sides(row).get(side, Measurement()).latency_us or 0 for row in rows]
    return geometric_mean(times) if all(times) else None


def _over_best_peer(row: Row) -> float | None:
    times = [each.latency_us for name, each in row.peers.items() if name != COPY]
    best, ours = min(filter(None, times), default=None), row.first_guess.latency_us
    return best / ours if best and ours else None


def _line(label: str, rows: Sequence[Row], sides: Sequence[str]) -> str:
    ours, cells = _mean_us(rows, "ours"), [label, str(len(rows))]
    for side in sides:
        if (latency_us := _mean_us(rows, side)) is None:
            cells.append("failed")
        elif side in ("ours", "tuned") or ours is None:
            cells.append(f"{latency_us:,.2f}")
        else:
            form = "{:.0%}" if side == COPY else "{:.2f}×"
            cells.append(f"{latency_us:,.2f} ({form.format(latency_us / ours)})")
    if rows[0].operations:
        work = geometric_mean(row.operations or 1 for row in rows)
        cells.append(f"{work / ours / 1e6:.0f}" if ours else "")
    return f"| {' | '.join(cells)} |"


def _table(rows: Sequence[Row]) -> str:
    results = [(side, result) for row in rows for side, result in _sides(row).items()]
    sides = list(dict.fromkeys(side for side, result in results if result.latency_us))
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.axes.get("total_seq_len", row.moved_bytes)):
        groups[_label(row)].append(row)
    heads = ["shape", "workloads", *(f"{side} µs" for side in sides)]
    heads += ["our TFLOP/s"] if rows[0].operations else []
    lines = [
        f"### {rows[0].definition} ({rows[0].template}, {rows[0].device})",
        "",
        f"| {' | '.join(heads)} |",
        "|---" + "|--:" * (len(heads) - 1) + "|",
        *(_line(label, group, sides) for label, group in groups.items()),
        _line("geometric mean", rows, sides),
        "",
    ]
    if leads := [lead for row in rows if (lead := _over_best_peer(row))]:
        lines.append(
            f"- Over the best peer on each of {len(leads)} workloads: "
            f"{geometric_mean(leads):.2f}×, and at least {min(leads):.2f}×."
        )
    if tuning_s := sum(row.tuning_s or 0 for row in rows):
        lines.append(f"- Tuning took {tuning_s:.1f} s in all.")
    faults = {side: result.fault for side, result in results if result.fault}
    lines += [f"- {side}: {' '.join(fault.split())}" for side, fault in faults.items()]
    return "\n".join(lines).rstrip()
