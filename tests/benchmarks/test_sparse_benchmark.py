import json

import pytest
from support.commands import QUICK, write_matrix

from benchmarks.sparse import tables
from benchmarks.sparse.__main__ import main
from benchmarks.sparse.rows import read_rows
from kernwright.core.verdict import BaselineResult, Status
from kernwright.ops import spec_of
from kernwright.ops.loading import matrix_problem
from kernwright.targets import open_target
from kernwright.targets.build import build
from specimens.inputs import matrix


def test_shards_add_up_to_one_table_in_which_a_failure_shows(tmp_path, capsys):
    write_matrix(tmp_path / "set/good.mtx")
    (tmp_path / "set/cut.mtx").write_text("%%MatrixMarket matrix coordinate real general\n9 9 9\n")
    out = tmp_path / "out"
    words = [str(tmp_path / "set"), "--out", str(out), *QUICK, "--effort=trial", "--time-budget=0"]
    assert main([*words, "--shard", "2/2"]) == 0
    (good,) = read_rows(out)
    assert main(words) == 1
    assert good in read_rows(out), "a finished row is not measured again"

    (table,) = json.loads((out / "results.json").read_text())["tables"]
    mean = table["means"]["geometric mean"]["tuned"]
    assert (mean["mean"], mean["of"]) == (pytest.approx(good.tuned.speedup), [1, 2])
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("(1 of 2)", "Failed: cut", "1 threads", "scipy 1."))

    times = {"cuSPARSE SELL_ALG1": 10, "cuSPARSE CSR_ALG1": 30, "cuSPARSE CSR_ALG2": 15}
    baseline = BaselineResult(name="cuSPARSE SELL_ALG1", alternatives_us=times)
    tuned = good.tuned.model_copy(update={"speedup": 2, "baseline": baseline})
    derived = tables.figures(good.model_copy(update={"tuned": tuned}))
    assert derived["over best CSR ×"] == pytest.approx(3)

    elsewhere = good.model_copy(update={"device": "another card"})
    assert len(tables.tables([good, elsewhere])) == 2


def test_a_peer_that_fails_is_reported_and_stops_no_other(tmp_path, capsys):
    problem, device = (
        matrix_problem(spec_of(input="test", op="spmv"), matrix()),
        open_target("cpu").device,
    )
    honest = problem.starter(device)
    bodies = {
        "crashing": "__builtin_trap();",
        "hanging": "for (volatile int spin = 1; spin;) {} return 0;",
        "wrong": "kw_output<kw_value>(ctx, KW_Y, kw_a(ctx).rows); return 0;",
    }
    sources = {
        name: {honest.entry: f'#include "kw_sparse.h"\nint kw_run(kw_context* ctx) {{ {body} }}'}
        for name, body in bodies.items()
    }
    words = [str(write_matrix(tmp_path / "a.mtx")), "--out", str(tmp_path), *QUICK, "--op=spmv"]
    for name, own in (sources | {"honest": honest.sources}).items():
        peer = honest.model_copy(update={"sources": own})
        library = build(peer, problem.contract, device, "none", sanitized=False).product
        words.append(f"--peer={name}={library}")
    assert main([*words, "--effort=tune", "--time-budget=0", "--timeout=2"]) == 0
    (row,) = read_rows(tmp_path)
    statuses = [Status.RUNTIME_ERROR, Status.TIMEOUT, Status.INCORRECT, Status.PASSED]
    assert [peer.status for peer in row.peers.values()] == statuses
    printed = capsys.readouterr().out
    assert all(f"Failed: a: {name}" in printed for name in bodies)
    line = tables.figures(row)
    assert line["over the best ×"] == min(line["tuned"], line["over honest ×"])
    assert "over wrong ×" not in line
