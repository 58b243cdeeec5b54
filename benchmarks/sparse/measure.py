"""Measuring one matrix: first guess, tuning, the tuned kernel afresh, and the peers."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.sparse.rows import Method, TunedTrial
from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device
from kernwright.core.problem import ProblemSpec
from kernwright.core.verdict import Effort, Verdict
from kernwright.judge import Judge
from kernwright.matrix_files.csr import Csr
from kernwright.ops.loading import sparse_problem
from kernwright.runner.session import Session
from kernwright.runner.settings import Settings
from kernwright.search.strategy import standings
from kernwright.search.tuner import Tuner
from kernwright.store import TUNE_BRANCH, Run, RunInfo
from kernwright.targets import Target

MAX_FINALISTS = 3


def peer_candidate(name: str, library: Path, device: Device) -> Candidate:
    path = "".join(f"\\{byte:03o}" for byte in bytes(library.absolute()))
    entry = "peer.cu" if device.kind == "cuda" else "peer.cpp"
    return Candidate(
        name=name,
        language="cuda" if device.kind == "cuda" else "cpp",
        sources={
            entry: Path(__file__).with_name("peer.cpp").read_text(),
            "peer_path.h": f'#define PEER_PATH "{path}"\n',
        },
        entry=entry,
        origin="builtin",
    )


class ProblemWithPeers:
    """The judge trusts a problem's templates. Listed as such, a peer runs as ours do."""

    def __init__(self, name: str, spec: ProblemSpec, a: Csr, peers: Sequence[Candidate]) -> None:
        self._problem, self.peers = sparse_problem(name, spec, a), peers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._problem, name)

    def own_templates(self, device: Device) -> Sequence[Template]:
        return self._problem.templates(device)

    def templates(self, device: Device) -> Sequence[Template]:
        return [*self.own_templates(device), *(Template(candidate=peer) for peer in self.peers)]


@dataclass(frozen=True)
class Bench:
    target: Target
    settings: Settings
    method: Method
    baseline_itself: bool

    def prebuild(self, problem: ProblemWithPeers) -> None:
        with Judge(problem, self.target, self.settings.judge) as judge:
            judge.prebuild(Tuner(problem.templates(self.target.device)).guesses())

    def measure(self, problem: ProblemWithPeers) -> dict[str, Any]:
        """The measured fields of a row."""
        device, settings = self.target.device, self.settings
        info = RunInfo(name=problem.name, problem=problem.spec, fingerprint="", device=device.kind)
        with (
            tempfile.TemporaryDirectory() as folder,
            Judge(problem, self.target, settings.judge) as judge,
        ):
            session = Session(Run.create(Path(folder), info), problem, self.target, judge, settings)
            if not (templates := problem.own_templates(device)):
                return {"error": "no template fits"}
            best, fields = self._ours(judge, session, templates)
            if self.baseline_itself and (baseline := judge.baseline_candidate()):
                fields["baseline_itself"] = self._afresh(judge, baseline)
            if problem.peers:
                is_alike = self.method.effort is Effort.TUNE
                fields["beside_peers"] = fields["tuned"] if is_alike else judge.time_alone(best)
            # Last, since a peer that crashes takes the warm worker with it.
            fields["peers"] = {peer.name: judge.time_alone(peer) for peer in problem.peers}
        return fields

    def _ours(
        self, judge: Judge, session: Session, templates: Sequence[Template]
    ) -> tuple[Candidate, dict[str, Any]]:
        guesses = Tuner(templates).guesses()
        best = guesses[0]
        first_guess = tuned = self._afresh(judge, best)
        started = time.monotonic()
        if self.method.time_budget_s != 0:
            with session.run.writer(TUNE_BRANCH) as writer:
                session.tune(writer, templates, self.method.time_budget_s)
        tuning_s = time.monotonic() - started
        # The tuner's choice stands even where the first guess then measures better: taking the
        # better of two fresh timings would flatter the table.
        for standing in standings(session.run.trials())[:MAX_FINALISTS]:
            best = standing.candidate
            tuned = first_guess if best == guesses[0] else self._afresh(judge, best)
            if tuned.passed:
                break
        return best, {
            "first_guess": first_guess,
            "tuned": tuned,
            "kernel": best.name,
            "knobs": best.defines | best.params,
            "tuning_s": tuning_s,
            "trials": _trials(session.run),
        }

    def _afresh(self, judge: Judge, candidate: Candidate) -> Verdict:
        if self.method.effort is Effort.TUNE:
            return judge.time_alone(candidate)
        return judge.judge(candidate, self.method.effort)


def _trials(run: Run) -> tuple[TunedTrial, ...]:
    return tuple(
        TunedTrial(
            **summary.model_dump(),
            knobs=trial.candidate.defines | trial.candidate.params,
            seconds=trial.seconds,
            message="" if trial.verdict.passed else trial.verdict.message,
        )
        for trial, summary in zip(run.trials(), run.summary().trials, strict=True)
        if trial.candidate
    )
