from types import SimpleNamespace

import pytest
from support.runs import failed, kernel, new_run, passed

from kernwright.core.errors import MachineError
from kernwright.core.verdict import Battery, Effort, Status
from kernwright.runner.finish import NoisyMeasurement, finish, judge_generality
from kernwright.runner.session import Session
from kernwright.runner.settings import Settings
from kernwright.store import Proposal, Result


def session_with(folder, **kernels):
    """Each kernel is (branch, its speedup in the search, its final verdict)."""
    run, judged = new_run(folder), []
    for text, (branch, speedup, _) in kernels.items():
        with run.writer(branch) as writer:
            writer.append(Proposal(phase="tune", candidate=kernel(text)), passed(speedup))

    def judge(candidate, effort):
        assert effort is Effort.FINAL
        judged.append(candidate.sources["k.cpp"])
        return kernels[judged[-1]][2]

    return Session(run, None, None, SimpleNamespace(judge=judge), Settings()), judged


@pytest.mark.parametrize(
    ("verdict", "recommendation", "words"),
    [
        (passed(1.5), "use_kernel", "faster than base"),
        (passed(1.05, spread=0.1), "keep_baseline", "indistinguishable"),
        (passed(0.5), "keep_baseline", "slower"),
        (passed(9.9, in_use=0.45), "keep_baseline", "In use, the best kernel is slower"),
        (passed(0.9, in_use=2), "use_kernel", "With a cold cache it is slower"),
        (passed(2).model_copy(update={"in_use": None}), "keep_baseline", "not timed in use"),
        (failed(), "keep_baseline", "No kernel passed"),
    ],
)
def test_only_the_fresh_interval_decides(tmp_path, verdict, recommendation, words):
    session, _ = session_with(tmp_path, a=("tune", 9, verdict))
    result = finish(session)
    assert result.recommendation == recommendation
    assert words in result.reason


def test_a_winner_that_fails_the_final_checks_gives_way_to_the_next(tmp_path):
    racy = failed(Status.MEMORY_ERROR)
    session, judged = session_with(
        tmp_path, a=("tune", 2, passed(2)), b=("0", 9, racy), c=("0", 5, passed(4))
    )
    result = finish(session)
    assert judged == ["b", "c"]
    assert (result.winner.candidate, result.rejected[0].verdict) == (kernel("c"), racy)
    assert finish(session) == result
    assert judged == ["b", "c"]


def test_a_model_that_leads_by_noise_does_not_replace_the_template(tmp_path):
    session, _ = session_with(tmp_path, a=("tune", 3, passed(3)), b=("0", 3.1, passed(2.5)))
    assert finish(session).winner.candidate == kernel("a")


def test_a_search_that_a_cap_stopped_before_any_trial_is_not_told_to_use_a_model(tmp_path):
    session, _ = session_with(tmp_path)
    assert "--model" in finish(session).reason
    assert "--model" not in finish(session, "The cap on cost is reached.").reason


def test_a_result_of_an_earlier_release_stays_finished(tmp_path):
    session, judged = session_with(tmp_path, a=("tune", 2, passed(2)))
    released = finish(session).model_dump()
    del released["winner"]["verdict"]["in_use"]
    session.run.write_result(Result.model_validate(released))
    assert finish(session).recommendation == "use_kernel"
    assert (session.run.summary().complete, judged) == (True, ["a"])


def test_a_broken_machine_is_not_a_result(tmp_path):
    session, _ = session_with(tmp_path, a=("tune", 2, failed(Status.INFRASTRUCTURE_ERROR)))
    with pytest.raises(MachineError):
        finish(session)
    assert session.run.result() is None


def test_a_verdict_that_an_interruption_may_have_caused_is_not_saved(tmp_path):
    session, _ = session_with(tmp_path, a=("tune", 2, failed(Status.RUNTIME_ERROR)))
    session.stop.set()
    with session.run.writer("0") as writer, pytest.raises(KeyboardInterrupt):
        session.attempt(writer, Proposal(phase="explore", candidate=kernel("a")), Effort.FINAL)
    assert session.run.trials("0") == []


def test_a_noisy_measurement_is_not_kept_and_the_same_command_measures_again(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNWRIGHT_KEEP_NOISY")
    session, judged = session_with(tmp_path, a=("tune", 3, passed(3)))
    quiet, noisy = session.judge, passed(0.7).model_copy(update={"noise": "Too busy."})
    session.judge = SimpleNamespace(judge=lambda *_: noisy)
    with pytest.raises(NoisyMeasurement, match="Too busy"):
        finish(session)
    assert session.run.result() is None
    session.judge = quiet
    assert finish(session).recommendation == "use_kernel"
    assert judged == ["a"]


def test_remeasuring_replaces_the_figure_unless_it_is_noisy(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNWRIGHT_KEEP_NOISY")
    session, _ = session_with(tmp_path, a=("tune", 3, passed(0.5)), b=("0", 9, failed()))
    first = finish(session)
    verdicts = iter([passed(9).model_copy(update={"noise": "Too busy."})] * 4 + [passed(3)])
    session.judge = SimpleNamespace(judge=lambda *_: next(verdicts))
    with pytest.raises(NoisyMeasurement):
        finish(session, remeasure=True)
    assert session.run.result() == first
    again = finish(session, remeasure=True)
    assert (again.recommendation, again.winner.verdict.speedup) == ("use_kernel", 3)
    assert (again.winner.candidate, again.rejected) == (kernel("a"), first.rejected)


def test_a_failed_battery_stays_and_a_skipped_one_is_tried_again(tmp_path):
    session, _ = session_with(tmp_path, a=("0", 2, passed(2)))
    outcomes = iter(("skipped", "failed", "passed"))
    session.judge.battery = lambda _: Battery(outcome=next(outcomes), message="")
    found = []
    for _ in range(3):
        earlier = session.run.result()
        result = judge_generality(session, finish(session, remeasure=True), earlier)
        found.append((result.winner.verdict.general, result.recommendation))
    assert found == [(None, "use_kernel"), (False, "use_kernel"), (False, "use_kernel")]


@pytest.mark.parametrize(
    ("in_use", "winner"), [(0.9, "template"), (1.2, "template"), (1.5, "model")]
)
def test_a_kernel_that_leads_cold_but_loses_in_use_gives_way_to_the_template(
    tmp_path, in_use, winner
):
    session, _ = session_with(tmp_path, model=("0", 3, passed(3, in_use=in_use)))
    template = kernel("template").model_copy(update={"origin": "builtin"})
    with session.run.writer("tune") as writer:
        writer.append(Proposal(phase="tune", candidate=template), passed(1.5))
    of_model = session.judge.judge
    session.judge.judge = lambda c, effort: passed(1.5) if c == template else of_model(c, effort)
    result = finish(session)
    assert (result.winner.candidate.id, result.recommendation) == (kernel(winner).id, "use_kernel")
