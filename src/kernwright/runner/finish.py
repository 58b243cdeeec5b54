"""The end of a search: the winner is measured afresh, and only that figure is reported."""

from collections import Counter
from collections.abc import Iterator

from kernwright.core.candidate import Candidate
from kernwright.core.errors import MachineError
from kernwright.core.verdict import Battery, Effort, comparison_text
from kernwright.judge.noise import is_too_noisy
from kernwright.runner.held_out import on_held_out, on_seen
from kernwright.runner.session import Session
from kernwright.runtime.trust import is_builtin
from kernwright.search.strategy import Standing, score, standings
from kernwright.store import TUNE_BRANCH, Finalist, Result
from kernwright.store.records import Recommendation

MAX_FINALISTS = 6
MAX_FINALISTS_PER_CODE = 2  # A fault that the final checks find seldom depends on the knobs.
RIVAL_RATIO = 1.1
MEASUREMENTS = 3
"""How often a finalist is measured before the machine is given up as too noisy."""


class NoisyMeasurement(MachineError):
    """The final measurement decides nothing, so no result was written."""


def finish(session: Session, stopped: str | None = None, *, remeasure: bool = False) -> Result:
    """Write the run's result. Unless asked, only a run that gained trials is measured again."""
    run = session.run
    trials, result = run.trials(), run.result()
    # With no trials there is nothing to measure, and the advice depends on `stopped`.
    if result is None or not trials or result.trial_count != len(trials) or remeasure:
        is_current = result is not None and result.trial_count == len(trials)
        winner, rejected = _final_round(session, standings(trials), result if is_current else None)
        if winner:
            reported = on_held_out(session.problem, winner.verdict)
            winner = winner.model_copy(update={"verdict": reported})
        recommendation, reason = _recommend(winner, len(trials), stopped)
        result = Result(
            recommendation=recommendation,
            reason=reason,
            winner=winner,
            rejected=tuple(rejected),
            trial_count=len(trials),
        )
    elif result.stopped == stopped:
        return result
    run.write_result(result.model_copy(update={"stopped": stopped}))
    return run.result() or result  # As it was saved, with its seal.


def judge_generality(session: Session, result: Result, earlier: Result | None) -> Result:
    """Add to the saved result whether its winner is general, unless that is known."""
    winner = result.winner
    if winner is None or winner.verdict.general is not None or is_builtin(winner.candidate):
        return result
    if session.run.info.problem.definition:
        return result
    if (battery := _earlier_battery(winner, earlier.winner if earlier else None)) is None:
        session.progress.working(f"Trying {winner.trial} on other patterns")
        battery = session.judge.battery(winner.candidate)
        if session.stop.wait(
            session.stop_grace_s if battery and battery.outcome != "passed" else 0
        ):
            raise KeyboardInterrupt  # The signal may have ended a worker.
    winner = winner.model_copy(update={"verdict": winner.verdict.with_battery(battery)})
    session.run.write_result(result.model_copy(update={"winner": winner}))
    return session.run.result() or result


def _earlier_battery(winner: Finalist, earlier: Finalist | None) -> Battery | None:
    """Its patterns are random, so measuring again must not give a failed kernel a second chance."""
    if earlier is None or earlier.verdict.general is None or earlier.candidate != winner.candidate:
        return None
    before, now = (
        f.verdict.environment and f.verdict.environment.device for f in (earlier, winner)
    )
    return earlier.verdict.battery if before == now or not earlier.verdict.general else None


def _final_round(
    session: Session, ranking: list[Standing], earlier: Result | None
) -> tuple[Finalist | None, list[Finalist]]:
    """With an `earlier` result, its winner stays if it passes, and what failed stays rejected."""
    passed: list[Finalist] = []
    rejected = list(earlier.rejected) if earlier and earlier.winner else []
    if earlier and earlier.winner:
        finalist = _measure(session, earlier.winner.trial, earlier.winner.candidate)
        if finalist.verdict.passed:
            return finalist, rejected
        rejected.append(finalist)
    failed = {finalist.candidate.id for finalist in rejected}
    leader: Standing | None = None
    for standing in _shortlist(ranking):
        if standing.candidate.id in failed or (leader and not _is_rival(standing, leader)):
            continue
        finalist = _measure(session, standing.trials[0].id, standing.candidate)
        if not finalist.verdict.passed:
            session.progress.say(
                f"{finalist.trial} failed the final checks: {finalist.verdict.message}"
            )
            rejected.append(finalist)
            if len(rejected) >= MAX_FINALISTS:
                break
            continue
        passed.append(finalist)
        if leader:
            break
        leader = standing

    # A kernel that is not built in pays more for each call, so it may lead cold and lose in use.
    if any(f.verdict.in_use for f in passed) and not any(is_builtin(f.candidate) for f in passed):
        failed = {finalist.candidate.id for finalist in rejected}
        templates = (s for s in ranking if is_builtin(s.candidate) and s.candidate.id not in failed)
        if template := next(templates, None):
            finalist = _measure(session, template.trials[0].id, template.candidate)
            (passed if finalist.verdict.passed else rejected).append(finalist)
    return _best(session, passed), rejected


def _best(session: Session, finalists: list[Finalist]) -> Finalist | None:
    """By the search's measure, among those that gain in use and that none clearly beats there."""
    verdicts = [on_seen(session.problem, finalist.verdict) for finalist in finalists]
    surest = max((v.in_use.speedup_interval[0] for v in verdicts if v.in_use), default=0)

    def merit(place: int) -> tuple[bool, bool, float]:
        in_use = verdicts[place].in_use
        gains = in_use is None or in_use.comparison == "faster"
        return gains, in_use is None or in_use.speedup_interval[1] >= surest, score(verdicts[place])

    return finalists[max(range(len(finalists)), key=merit)] if finalists else None


def _shortlist(ranking: list[Standing]) -> Iterator[Standing]:
    taken: Counter[str] = Counter()
    for standing in ranking:
        code_id = standing.candidate.code_id
        taken[code_id] += 1
        if taken[code_id] <= MAX_FINALISTS_PER_CODE:
            yield standing


def _is_rival(standing: Standing, leader: Standing) -> bool:
    """Templates and a model's kernels are ranked at different efforts, so a close call between
    the two is settled by measuring both."""
    tuned = [each.trials[0].branch == TUNE_BRANCH for each in (standing, leader)]
    return tuned[0] != tuned[1] and standing.score * RIVAL_RATIO >= leader.score


def _measure(session: Session, trial: str, candidate: Candidate) -> Finalist:
    for _ in range(MEASUREMENTS):
        session.progress.working(f"Measuring {trial} afresh, with every check")
        verdict = session.measure(candidate, Effort.FINAL)
        if verdict.passed and is_builtin(candidate) and not session.run.info.problem.definition:
            verdict = verdict.model_copy(update={"general": True})
        if not is_too_noisy(verdict):
            return Finalist(trial=trial, candidate=candidate, verdict=verdict)
    raise NoisyMeasurement(
        f"{verdict.noise} That measurement is not kept. Repeat the command when the machine is "
        "quiet: it keeps the search, and measures again."
    )


def _recommend(
    winner: Finalist | None, trial_count: int, stopped: str | None
) -> tuple[Recommendation, str]:
    if not trial_count:
        advice = " Search for one with --model or `ask`." if stopped is None else ""
        return "keep_baseline", f"No kernel has been tried.{advice}"
    if winner is None:
        return "keep_baseline", "No kernel passed the checks."
    verdict = winner.verdict
    if not (verdict.speedup and verdict.speedup_interval and verdict.baseline):
        return "keep_baseline", "The kernel is correct, but it was not timed beside a baseline."
    cold = comparison_text(verdict.speedup, verdict.speedup_interval, verdict.baseline.name)
    if (in_use := verdict.in_use) is None:
        cause = verdict.stages["in_use"].detail if "in_use" in verdict.stages else ""
        reason = (
            f"With a cold cache the best kernel is {cold}, but it was not timed in use. {cause}"
        )
        return "keep_baseline", f"{reason.strip()} `optimize --remeasure` tries again."
    warm = comparison_text(in_use.speedup, in_use.speedup_interval, in_use.baseline)
    reason = f"In use, the best kernel is {warm}. With a cold cache it is {cold}."
    if verdict.held_out:
        unseen = f"{len(verdict.held_out)} of {len(verdict.cases)} matrices"
        reason += f" That is on the {unseen} that the search did not see."
    return "use_kernel" if in_use.comparison == "faster" else "keep_baseline", reason
