"""Wrappers that would make a score wrong, and limits that must hold."""

import gymnasium as gym
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import ClipReward, NormalizeObservation, NormalizeReward, TimeLimit, vector
from toy_envs import Cue
from toy_runs import column, run, stored

from ginrl.agent.policy import RandomPolicy
from ginrl.data import UserError
from ginrl.envs import Attempts, GymTask, MultiTask
from ginrl.envs.scenarios import FixedScenarios
from ginrl.experiments import Experiment
from ginrl.experiments.rollout.evaluation import first_scenarios


def pole():
    return gym.make("CartPole-v1")


def play(task, env_mode="sync", **settings):
    experiment = Experiment(task=task, env_mode=env_mode, parallel_actors=1, **settings)
    spaces = experiment.find_spaces()
    with experiment.collector("dev", spaces, ()) as collector:
        return collector.run(RandomPolicy(spaces, 0), FixedScenarios(first_scenarios(task, "dev", 1))).episodes[0]


def test_scores_and_stored_rewards_are_raw_under_normalize_reward(tmp_path):
    wrappers = "GymTask.wrappers = [@gymnasium.wrappers.NormalizeReward]"
    run(tmp_path, "GymTask.env_id = 'CartPole-v1'", wrappers, "Experiment.epochs = 1")
    assert column(tmp_path, "dev/mean_return") == column(tmp_path, "dev/mean_length")
    assert all((trajectory.rewards == 1).all() for trajectory in stored(tmp_path / "buffer/fifo"))


@pytest.mark.parametrize(
    "task, mode",
    [
        (GymTask(lambda: ClipReward(NormalizeReward(pole()), -0.5, 0.5)), "sync"),
        (MultiTask({"a": GymTask(lambda: NormalizeReward(pole()))}), "sync"),
        (GymTask(lambda num_envs: vector.NormalizeReward(SyncVectorEnv([pole]))), "already_vectorized"),
        (GymTask(lambda num_envs: SyncVectorEnv([lambda: NormalizeReward(pole())])), "already_vectorized"),
    ],
    ids=["clipped", "several", "outside", "inside"],
)
def test_it_is_skipped_wherever_it_lies(task, mode):
    episode = play(task, mode)
    assert episode.total_reward == episode.length


@pytest.mark.parametrize(
    "make, mode",
    [
        (lambda: TimeLimit(NormalizeObservation(pole()), 9), "sync"),
        (lambda num_envs: SyncVectorEnv([lambda: NormalizeObservation(pole())]), "already_vectorized"),
        (lambda num_envs: AsyncVectorEnv([lambda: NormalizeReward(pole())]), "already_vectorized"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_running_statistics_that_cannot_be_skipped_are_refused(make, mode):
    with pytest.raises(UserError, match="NormalizeObservation.*ginrl normalises by itself"):
        play(GymTask(make), mode)


def test_frozen_statistics_are_part_of_the_task():
    env = NormalizeReward(NormalizeObservation(pole()))
    env.update_running_mean = env.env.update_running_mean = False
    env.return_rms.var = 4.0
    episode = play(GymTask(lambda: env))
    assert episode.total_reward == pytest.approx(episode.length / 2)


def test_a_declared_limit_holds_past_ten_thousand_steps():
    episode = play(GymTask(Cue, {"lengths": [10**6]}, max_episode_steps=10_010))
    assert (episode.length, episode.capped) == (10_010, False)


@pytest.mark.parametrize(
    "task, bound, cap",
    [
        (GymTask(lambda: TimeLimit(Cue(), 15_000)), None, 15_000),
        (GymTask(Cue, wrappers=[Attempts], max_episode_steps=8_000), None, 16_000),
        (MultiTask({"a": GymTask(Cue), "b": GymTask(Cue, max_episode_steps=15_000)}), None, 15_000),
        (GymTask(Cue), None, 10_000),
        (GymTask(Cue, max_episode_steps=15_000), 50, 50),
    ],
)
def test_the_limit_is_found_wherever_it_is_declared(task, bound, cap):
    experiment = Experiment(task=task, max_eval_steps=bound)
    experiment.find_spaces()
    assert experiment.episode_cap() == cap
