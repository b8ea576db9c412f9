"""FASB's parts, on the study's worked examples."""

import json
import logging
from collections import Counter

import gin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ginrl.data import UserError
from ginrl.envs import Episode, Scenario, Task
from ginrl.envs.safety import (
    AdaptiveBudget,
    Diagnosis,
    Events,
    FailureReplay,
    FailureSampler,
    FailureSearch,
    FixedBudget,
    NearFailureRisk,
    Penalty,
    StepCost,
)
from ginrl.envs.safety.buffer import FILE
from ginrl.envs.safety.records import FailureRecord, read_records, to_lines
from ginrl.envs.safety.risk import NOTHING, Verdict
from ginrl.envs.scenarios import UniformScenarios


def outcome(**changes):
    return {"success": 0.0, "collision": 0.0, "offroad": 0.0, "timeout": 0.0, "route": 1.0, "clearance": 50.0} | changes


CRASHED = outcome(collision=1.0, timeout=1.0, route=0.5)


class Ten(Task):
    def make(self, split, script=None):
        raise AssertionError("scenarios need no environment")

    def scenarios(self, split):
        return UniformScenarios(range(10, 20))


def record(seed, outcome=CRASHED, **fields):
    return FailureRecord(format=1, seed=seed, outcome=outcome, **fields)


def replay(folder, records, fraction=0.5, **parts):
    (folder / FILE).write_text(to_lines(records))
    scenarios = FailureReplay(Ten(), lambda: FailureSampler(fraction), **parts)
    scenarios.open(folder, 0, 1)
    scenarios.begin_epoch(np.random.default_rng(0))
    return scenarios


def played(scenarios, count, step_cost=0.0):
    episodes = [Episode(scenarios.next(), length=10, info={"cost": 10 * step_cost}) for _ in range(count)]
    for episode in episodes:
        scenarios.observe(episode)
    scenarios.end_epoch()
    return [episode.scenario for episode in episodes]


@pytest.mark.parametrize(
    "what, risk, mode, budget, weight",
    [(CRASHED, 0.9375, "collision", 0.1125, 0.28125), (NOTHING, 0.125, "low_progress", 0.3, 0.01875)],
)
def test_the_study_s_vectors(what, risk, mode, budget, weight):
    verdict = Diagnosis()(what)
    assert verdict == (risk, mode)
    assert (AdaptiveBudget()(verdict), Penalty()(verdict)) == pytest.approx((budget, weight))


@pytest.mark.parametrize(
    "what, mode, risk",
    [
        (outcome(collision=1, offroad=1, route=0.1), "collision", 1.0),
        (outcome(offroad=1, timeout=1, route=0.2), "offroad", 0.85),
        (outcome(timeout=1, route=0.6, clearance=1.5), "timeout_or_hesitation", 0.425),
        (outcome(route=0.6), "low_progress", 0.05),
        (outcome(success=1, clearance=1.5), "near_miss", 0.125),
        (outcome(success=1), "solved", 0.0),
        (outcome(timeout=1, route=0.8), "unknown", 0.275),
    ],
)
def test_the_first_mode_that_matches_wins(what, mode, risk):
    assert Diagnosis()(what) == (pytest.approx(risk), mode)


def test_the_near_failure_scorer():
    what = outcome(collision=1, timeout=1, route=0.5, clearance=4.0)
    assert Diagnosis(NearFailureRisk)(what).risk == pytest.approx((1 + 0.6 + 1.5 + 1) / 6)


def test_each_cost_of_the_ablation_is_another():
    now, before = Events(True, True, 1.5), Events(True, False, 9.0)
    costs = [StepCost(), StepCost(0.0), StepCost(0.5, 5.0), StepCost(0.05, once=True)]
    assert [cost(now, before) for cost in costs] == pytest.approx([2.05, 2.0, 2.35, 1.025])


def test_a_tighter_budget_gives_a_larger_weight_only_with_feedback(tmp_path):
    def weight(mode, budget):
        scenarios = replay(tmp_path, [], 0, budget_type=lambda: FixedBudget(budget), penalty_type=lambda: Penalty(mode))
        for _ in range(4):
            played(scenarios, 2, step_cost=0.2)
        return scenarios.next().cost_weight

    assert [weight("feedback", d) for d in (0.03, 0.1)] == pytest.approx([0.01875 + 0.034, 0.01875 + 0.02])
    assert weight("fixed", 0.03) == weight("fixed", 0.1) == 0.01875


@pytest.mark.parametrize("first, then, bound", [(0.0, 0.5, 0.0), (50.0, 0.1, 1.0)])
def test_the_offset_does_not_wind_up_behind_the_clip(tmp_path, first, then, bound):
    scenarios = replay(tmp_path, [], 0, penalty_type=lambda: Penalty("feedback"))
    for _ in range(100):
        played(scenarios, 1, first)
    assert played(scenarios, 1, then)[0].cost_weight == pytest.approx(bound)
    assert abs(scenarios.next().cost_weight - bound) == pytest.approx(0.01)


def test_replays_follow_the_fraction_and_the_risk_and_are_reported(tmp_path):
    slow = outcome(route=0.6)
    scenarios = replay(tmp_path, [record(11), record(12, slow), record(20), record(9)], 0.3)
    drawn = played(scenarios, 10_000)
    replays = Counter((s.seed, s.cost_weight, round(s.budget, 6)) for s in drawn if s.replayed)
    assert replays.keys() == {(11, 0.28125, 0.1125), (12, 0.0075, 0.3)}
    assert replays[12, 0.0075, 0.3] / replays[11, 0.28125, 0.1125] == pytest.approx((0.05 / 0.9375) ** 0.7, rel=0.15)
    assert {(s.seed, s.cost_weight) for s in drawn if not s.replayed} == {(seed, 0.01875) for seed in range(10, 20)}
    assert scenarios.metrics()["replay_fraction"] == replays.total() / 10_000 == pytest.approx(0.3, abs=0.015)


def test_a_run_with_nothing_to_replay_says_so(tmp_path, caplog):
    with pytest.raises(UserError, match=r"None of the 1 failures.*\(10 to 19\).*FailureSampler.fraction = 0"):
        replay(tmp_path, [record(3000)])
    with caplog.at_level(logging.WARNING, "ginrl"):
        scenarios = replay(tmp_path, [])
    assert "Nothing will be replayed" in caplog.text
    played(scenarios, 20)
    assert scenarios.metrics()["replay_fraction"] == 0


def test_solved_and_hopeless_scenarios_are_drawn_less():
    sampler, verdicts = FailureSampler(), [Verdict(0.5, "collision"), Verdict(0.5, "solved")]
    assert sampler.probabilities([record(1), record(2)], verdicts) == pytest.approx([1 / 1.1, 0.1 / 1.1])
    hard, crash = record(1, always_fails=True), verdicts[:1]
    assert sampler.probabilities([hard, *[record(2)] * 3], crash * 4)[0] == pytest.approx(0.3 / 3.3)
    assert sampler.probabilities([hard, hard, record(2)], crash * 3) == pytest.approx([0.075, 0.075, 0.85])
    assert sampler.probabilities([hard], crash) == [1]


def search(scenarios, outcomes):
    for what in outcomes:
        scenarios.observe(Episode(scenarios.next(), info=what))
    return [(r["seed"], r["always_fails"]) for r in map(json.loads, scenarios.files()[FILE].splitlines())]


def test_the_search_keeps_failures_and_close_calls_and_marks_what_always_fails():
    fine, close = outcome(success=1), outcome(success=1, clearance=1.0)
    found = search(FailureSearch(Ten(), attempts=2), [CRASHED, CRASHED, fine, CRASHED, close, close, fine, fine])
    assert found == [(10, True), (10, True), (11, False), (12, False), (12, False)]
    assert search(FailureSearch(Ten()), [CRASHED]) == [(10, False)]


def test_the_search_drops_the_oldest_resumes_and_is_shared_among_ranks(tmp_path):
    gin.bind_parameter("FailureBuffer.capacity", 2)
    first, second = FailureSearch(Ten()), FailureSearch(Ten())
    assert search(first, [CRASHED] * 3) == [(11, False), (12, False)]
    second.open(tmp_path, 1, 2)
    second.resume(json.loads(json.dumps(first.state())))
    assert second.files() == first.files()
    assert list(iter(second.next, None)) == [Scenario(seed) for seed in (13, 15, 17, 19)]


def test_an_outcome_without_the_scorer_s_metrics_names_the_parts_for_it():
    with pytest.raises(UserError, match="needs the metric 'collision'.*@CostRisk"):
        Diagnosis()({"cost": 1.0})


def test_the_first_format_opens_however_an_editor_saved_it(tmp_path):
    line = '{"format":1,"seed":7,"outcome":{"cost":2,"route":0.5},"always_fails":true}'
    for text in (line, f"\ufeff{line}\r\n\r\n", f"\n {line} \r"):
        (tmp_path / FILE).write_bytes(text.encode())
        assert read_records(tmp_path / FILE) == [record(7, {"cost": 2.0, "route": 0.5}, always_fails=True)]


@pytest.mark.parametrize(
    "line, cause",
    [
        ('{"format":1,"seed":7,"outco', "line 2 is no record.*Invalid JSON"),
        ('{"format":1,"seed":"7","outcome":{}}', "line 2 .*seed: Input should be a valid integer"),
        ('{"format":1,"seed":7,"outcome":{"route":NaN}}', "line 2 .*outcome: route: .*finite"),
        ('{"format":1,"seed":7,"outcome":{},"risk":1}', "line 2 .*risk: Extra"),
        ('{"format":2,"other":1}', "line 2 has format 2"),
        ("[" * 100_000, "line 2 is no record"),
    ],
    ids=["cut", "type", "nan", "extra", "newer", "deep"],
)
def test_a_damaged_line_is_named(tmp_path, line, cause):
    (tmp_path / FILE).write_text(to_lines([record(1)]) + line)
    with pytest.raises(UserError, match=cause):
        read_records(tmp_path / FILE)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / FILE).open("wb") as file:
        file.truncate(64 * 2**20 + 1)
    with pytest.raises(UserError, match="larger than 64 MB"):
        read_records(tmp_path / FILE)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 130), st.binary(max_size=4))
def test_any_damage_gives_records_or_our_error(tmp_path_factory, at, noise):
    path, clean = tmp_path_factory.getbasetemp() / FILE, to_lines([record(1)]).encode()
    path.write_bytes(clean[:at] + noise + clean[at + 2 :])
    try:
        assert len(read_records(path)) == 1
    except UserError as error:
        assert str(path) in str(error)
