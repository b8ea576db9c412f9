import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from toy_envs import Anything, Cue

from ginrl.data import UserError
from ginrl.envs import GymTask, KeepObservations, MaskFromInfo

TAXI = max(name for name in gym.registry if name.startswith("Taxi-"))


@pytest.mark.parametrize("name", ["ToyCue-v0", "toy_envs:ToyCue-v0", "toy_envs.py:Cue", "toy_envs.py:ToyCue-v0", Cue])
def test_every_kind_of_name_takes_kwargs_and_a_step_limit(name):
    env = GymTask(name, {"lengths": (99,), "width": 3}, max_episode_steps=2).make("train")
    assert env.reset(seed=0)[0].shape == (3,)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "name, cause",
    [
        ("CartPol-v1", "Did you mean: `CartPole`"),
        ("nowhere.py:Env", "nowhere.py does not exist"),
        ("toy_envs.py", "names a file but nothing in it"),
        ("toy_envs.py:Queue", "no class, function or registered id 'Queue'.*'Cue'"),
        ("no_such_module:Env-v0", "Importing 'no_such_module'"),
        (dict, "made a dict"),
    ],
)
def test_a_wrong_name_is_explained(name, cause):
    with pytest.raises(UserError, match=cause):
        GymTask(name).spaces()


def test_an_unbounded_action_box_is_refused():
    with pytest.raises(UserError, match="give the Box a finite low and high"):
        GymTask(lambda: Anything(Discrete(2), Box(-np.inf, np.inf, (2,)))).spaces()


def test_kept_observations():
    whole = GymTask("CartPole-v1").make("dev").reset(seed=0)[0]
    task = GymTask("CartPole-v1", wrappers=[lambda env: KeepObservations(env, [0, 2])])
    assert task.make("dev").reset(seed=0)[0].tolist() == whole[[0, 2]].tolist()


def test_a_mask_moves_from_info_into_the_observation():
    task = GymTask(TAXI, wrappers=[MaskFromInfo])
    observation, info = task.make("dev").reset(seed=0)
    assert task.spaces().flatten(observation)["illegal_actions"].tolist() == (info["action_mask"] == 0).tolist()


def test_a_missing_mask_is_explained():
    with pytest.raises(UserError, match=r"MaskFromInfo needs info\['action_mask'\].*remove the wrapper"):
        GymTask("CartPole-v1", wrappers=[MaskFromInfo]).make("dev").reset(seed=0)
