"""What an environment returns is checked before it is cast."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from toy_quirks import Constant

from ginrl.agent.policy import RandomPolicy
from ginrl.data import UserError
from ginrl.envs import Attempts, GymTask, PettingZooTask, Scenario
from ginrl.envs.runner import numbers_in
from ginrl.envs.scenarios import FixedScenarios
from ginrl.experiments import Experiment

PIXELS = Box(0, 255, (2,), np.uint8)


def play(task, script=None, vector=False):
    experiment = Experiment(task=task, env_mode="already_vectorized" if vector else "sync", parallel_actors=1)
    spaces = task.spaces(script, vector)
    with experiment.collector("dev", spaces, (), script, lambda: 99) as collector:
        return collector.run(RandomPolicy(spaces, 0), FixedScenarios([Scenario(7)])).trajectories


@pytest.mark.parametrize(
    "answer, cause",
    [
        ({"space": PIXELS, "observation": np.array([0, 0.7])}, "holds 0.7, which is no uint8"),
        ({"space": PIXELS, "observation": np.array([0, 300])}, "holds 300, which is no uint8"),
        ({"space": PIXELS, "observation": [0, -1]}, "holds -1, which is no uint8"),
        ({"space": PIXELS, "observation": np.array([0, np.nan])}, "holds nan, which is no uint8"),
        ({"space": Discrete(3), "observation": 1.5}, "holds 1.5, which is no int64"),
        ({"space": Discrete(3), "observation": 3}, r"holds 3, which is not in Discrete\(3\)"),
        ({"space": MultiDiscrete([2, 2]), "observation": [0, -1]}, "holds -1, which is not in MultiDiscrete"),
        ({"observation": np.array([0, 1j])}, "not real numbers"),
        ({"observation": ["0", "1"]}, "not real numbers"),
        ({"reward": "1"}, "The reward is '1'"),
        ({"reward": None}, "The reward is None"),
        ({"reward": np.complex64(1j)}, "not real numbers"),
        ({"ends": (np.nan, False)}, "`terminated` is nan"),
        ({"ends": (False, 0.5)}, "`truncated` is 0.5"),
        ({"ends": ("False", False)}, "`terminated` is 'False'"),
        ({"ends": ([False, False], False)}, r"`terminated` is \[False, False\]"),
    ],
)
def test_a_value_that_a_cast_would_change_is_the_environments_error(answer, cause):
    with pytest.raises(UserError, match=rf"The environment Constant \(seed 7, .*{cause}") as refusal:
        play(GymTask(Constant, answer))
    assert "data" not in str(refusal.value)


def test_values_that_a_cast_keeps_are_accepted():
    answer = {"space": PIXELS, "observation": [0.0, 255.0], "reward": np.array([[2]]), "ends": (np.zeros(1), None)}
    [episode] = play(GymTask(Constant, answer))
    np.testing.assert_array_equal(episode.observations["observation"], np.uint8([[0, 255]] * 4), strict=True)
    assert episode.rewards.tolist() == [2, 2, 2]


@pytest.mark.parametrize("value", [torch.tensor(True), torch.ones(1, requires_grad=True), np.ones((1, 1)), [True]])
def test_success_may_be_any_array_of_one_number(value):
    assert numbers_in({"success": value, "pose": torch.ones(2), "name": np.array(["a"])}) == {"success": 1}


def test_a_scripts_action_is_not_rounded():
    with pytest.raises(UserError, match="Its script chose 0.7"):
        play(GymTask(Constant, scripts={"vague": lambda env: lambda observation: 0.7}), "vague")


def test_several_attempts_do_not_hide_a_bad_flag():
    env = Attempts(Constant(ends=(False, np.nan)))
    env.reset(seed=0)
    with pytest.raises(UserError, match="`truncated` is nan"):
        env.step(0)


class Batched(gym.vector.VectorEnv):
    single_observation_space, single_action_space, metadata = PIXELS, Discrete(2), {}

    def __init__(self, num_envs, pixel=0, flag=1):
        self.observation_space = gym.vector.utils.batch_space(PIXELS, num_envs)
        self.pixel, self.flag = pixel, flag

    def reset(self, *, seed=None, options=None):
        return np.zeros((1, 2)), {}

    def step(self, actions):
        return np.full((1, 2), self.pixel), np.zeros(1), np.full(1, self.flag), np.zeros(1), {}


@pytest.mark.parametrize("fault, cause", [({"pixel": 0.7}, "no uint8"), ({"flag": np.nan}, "`terminated` is")])
def test_a_vectorized_environment_is_checked_alike(fault, cause):
    with pytest.raises(UserError, match=f"seed 7, step 1.*{cause}"):
        play(GymTask(Batched, fault), vector=True)


def test_a_turn_based_game_is_refused_by_naming_the_conversion_through_which_it_runs():
    game = pytest.importorskip("pettingzoo.classic.tictactoe_v3")
    from pettingzoo.utils.conversions import turn_based_aec_to_parallel

    for task in (PettingZooTask(game.__name__), PettingZooTask(game.env), GymTask(game.env)):
        with pytest.raises(UserError, match="turn_based_aec_to_parallel"):
            task.spaces()
    players = play(PettingZooTask(lambda: turn_based_aec_to_parallel(game.env())))
    assert len(players) == 2 and len(players[0]) >= 5  # an illegal move would end the game at once
    assert sum(player.rewards.sum() for player in players) == 0
