"""Estimates and selection from logs alone, against values that are known exactly."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from ginrl.agent.learner import Decision
from ginrl.data import Spaces, Trajectory, save_trajectory
from ginrl.experiments import load_policy, train
from ginrl.experiments.commands.from_logs import estimate
from ginrl.experiments.rollout.fitted_q import unsupported_share
from ginrl.experiments.rollout.replaying import join_pieces, replay
from ginrl.experiments.training.held_out import HeldOut

CUED = Spaces(Box(-1, 1, (1,)), Box(-1, 1, (1,)))


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr("ginrl.experiments.rollout.fitted_q.ROUNDS", (15, 15))


def test_the_estimate_of_a_tabular_task_is_within_five_percent(tmp_path, ginrl):
    rng, limit = np.random.default_rng(0), 6
    moves = rng.dirichlet([0.5, 0.5, 0.5, 0.5, 0.2], (5, 2))  # state 4 ends an episode
    pay = rng.uniform(0, 1, (5, 2)) + [0, 1]
    spaces = Spaces(Discrete(5), Discrete(2))
    for number in range(400):
        states, actions = [0], []
        while len(actions) < limit and states[-1] != 4:
            actions.append(rng.integers(2))
            states.append(rng.choice(5, p=moves[states[-1], actions[-1]]))
        episode = Trajectory.from_arrays(np.array(states), actions, pay[states[:-1], actions], states[-1] == 4)
        save_trajectory(tmp_path / f"logs/{number}.npz", episode, spaces)
    settings = {"Experiment.epochs": 0, "Experiment.train_timesteps_per_epoch": 0, "PPO.gamma": 0.9}
    run = train("ppo", settings | {"Experiment.score_heldout": False}, tmp_path / "run", data=tmp_path / "logs")["dir"]

    def value(chances):
        values = np.zeros(5)
        for _ in range(limit):
            values = (chances * (pay + 0.9 * moves @ values)).sum(1) * (np.arange(5) < 4)
        return values[0]

    exact = value(np.eye(2)[load_policy(run).act_batch(range(5), np.zeros(5), np.ones(5), greedy=True)])
    found = json.loads(ginrl("evaluate", run, "--data", tmp_path / "logs", "--json").out)
    assert found["estimated_return"] == pytest.approx(exact, rel=0.05)
    assert found["low"] < exact < found["high"] < 1.5 * exact
    assert found["data_return"] == pytest.approx(value(0.5), rel=0.05) != exact
    assert (found["time_limit"], found["trusted"]) == (limit, True)


class Recalls:
    """Acts by the first observation's sign, times a gain."""

    def __init__(self, slots, gain=0.5):
        self.cues, self.gain = np.zeros((slots, 1), np.float32), gain

    def act(self, slots, steps, greedy):
        self.cues[slots[steps.time == 0]] = steps.observations["observation"][steps.time == 0]
        return Decision(self.gain * self.cues[slots])


def cued_episodes(count, spread=1.0):
    """The third action earns its product with a cue that only the first observation shows."""
    rng = np.random.default_rng(0)
    for cue, actions in zip(rng.choice([-1.0, 1.0], count), rng.uniform(-spread, spread, (count, 3, 1)), strict=True):
        yield Trajectory.from_arrays(np.float32([[cue], [0], [0], [0]]), actions, [0, 0, cue * actions[2, 0]], True)


@pytest.mark.parametrize("chunk", [1, 2])
def test_a_policy_gets_the_credit_for_what_it_remembers(chunk, few_rounds):
    found = estimate(replay(Recalls, join_pieces(cued_episodes(300)), CUED, chunk, True), 0.9)
    assert found["estimated_return"] == pytest.approx(0.5 * 0.9**2, abs=0.04)
    assert found["data_return"] == pytest.approx(0, abs=0.06) and found["trusted"]


def test_the_data_s_return_counts_the_episodes_that_were_cut_short(few_rounds):
    def episode(steps, succeeds):
        rewards = np.eye(steps)[-1] * succeeds
        return Trajectory.from_arrays(np.ones((steps + 1, 1), np.float32), np.zeros((steps, 1)), rewards, succeeds)

    episodes = [episode(6, True), episode(5, True), episode(2, False), episode(3, False)]
    assert estimate(replay(Recalls, join_pieces(episodes), CUED, 1, True), 1.0)["data_return"] == 0.5


def test_actions_that_the_logs_lack_are_unsupported():
    episodes = join_pieces(cued_episodes(50, spread=0.2))
    assert unsupported_share(replay(Recalls, episodes, CUED, 1, True)) == 1
    assert unsupported_share(replay(lambda slots: Recalls(slots, 0.1), episodes, CUED, 1, True)) < 0.1


def test_pieces_are_replayed_as_one_episode_with_the_rest_of_each_chunk():
    class Counts:
        def act(self, slots, steps, greedy):
            return Decision(1.0 + steps.time[:, None])

    [whole] = cued_episodes(1)
    seen = whole.observations["observation"]
    early = Trajectory({"observation": seen[:2]}, whole.actions[:1], whole.rewards[:1], episode=7)
    late = Trajectory({"observation": seen[1:]}, whole.actions[1:], whole.rewards[1:], True, first_step=1, episode=7)
    logs = replay(lambda _: Counts(), join_pieces([early, whole, replace(late, episode=8), late]), CUED, 3, True)
    assert logs.plans[:4, :, 0].tolist() == [[1, 2, 3], [2, 3, 0], [3, 0, 0], [4, 5, 6]]
    assert all(np.array_equal(column[:4], column[4:]) for column in logs)


@pytest.mark.parametrize(
    "loss, errors, wins",
    [(2, [2, 3, 4], False), (0, [2, 3, 4], True), (2, [1, 1, 3], True), (2, [3, 0, 4], True), (2, [5, 5], True)],
    ids=["overfitted", "improves on the data", "only overconfident", "within chance", "other episodes"],
)
def test_a_later_checkpoint_is_selected_unless_it_has_overfitted(loss, errors, wins):
    assert HeldOut(None, None, CUED).challenge([loss, *errors], [1, 1, 2, 3])[0] == wins


def test_what_cannot_be_estimated_is_refused(toy_run, toy_data, ginrl):
    assert "--env has no effect with --data" in ginrl("evaluate", toy_run, "--data", "x", "--env", "y", status=2).err
    assert "without --data" in ginrl("evaluate", toy_run, "--discount", 0.9, status=2).err
    assert "0 to 1" in ginrl("evaluate", toy_run, "--data", toy_data, "--discount", "nan", status=2).err
    assert "at least two" in ginrl("evaluate", toy_run, "--data", next(toy_data.iterdir()), status=2).err


def test_the_tutorial_finds_a_policy_better_than_its_logs(tmp_path, monkeypatch, ginrl, few_rounds):
    page = (
        (Path(__file__).parents[2] / "docs/tutorial-logs.md").read_text().replace("--episodes 1000", "--episodes 100")
    )
    page = page.replace("--dir runs/cart", "--dir runs/cart -b Experiment.epochs=1")
    monkeypatch.chdir(tmp_path)
    printed = [ginrl(*shlex.split(line)[1:]).out for line in re.findall(r"```bash\n(.*?)\n```", page)]
    found = json.loads(printed[-1])
    assert found["data_return"] + 2 < found["estimated_return"] <= 20 and found["trusted"]
    assert set(re.findall(r"`(\w+)`", page.partition("| field |")[2].partition("\n\n")[0])) <= found.keys()
