"""Whatever an environment offers as an action mask is obeyed or refused."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from toy_quirks import VECTOR, Lock
from toy_runs import column, run, run_ppo

from ginrl.agent.policy import RandomPolicy
from ginrl.data import (
    ObservationKeys,
    OfflineDataset,
    Sampling,
    Spaces,
    Storage,
    Trajectory,
    UserError,
    save_trajectory,
)
from ginrl.envs import GymTask, MultiTask, PadAgents, PettingZooTask
from ginrl.envs.scenarios import FixedScenarios
from ginrl.experiments import Experiment, config
from ginrl.experiments.rollout.evaluation import first_scenarios

LOCK = ["import toy_quirks", "GymTask.env_id = @Lock", "Experiment.sample_actions = True", "Experiment.epochs = 1"]
BITS = MultiBinary(3)


@pytest.mark.parametrize(
    "train, form, wrappers",
    [
        (run, "tuple", ""),
        (run_ppo, "tuple", ""),
        (run_ppo, "nested", ""),
        (run_ppo, "named", "@FlattenActions"),
        (run, "method", "@MaskFromMethod"),
        (run_ppo, "info", "@MaskFromInfo"),
    ],
)
def test_no_illegal_action_is_taken(train, form, wrappers, tmp_path):
    train(tmp_path, *LOCK, f"Lock.form = '{form}'", f"GymTask.wrappers = [{wrappers}]")
    returns = [column(tmp_path, f"{split}/mean_return") for split in ("train", "dev", "heldout")]
    assert returns == [[0], [0, 0], [0]]


def returns(task, vector=False, size=2):
    """Of random legal play."""
    experiment = Experiment(task=task, env_mode="already_vectorized" if vector else "sync", parallel_actors=size)
    spaces = experiment.find_spaces()
    with experiment.collector("dev", spaces, ()) as collector:
        scenarios = FixedScenarios(first_scenarios(task, "dev", 6))
        return {episode.total_reward for episode in collector.run(RandomPolicy(spaces, 0), scenarios).episodes}


class Key(gym.Env):
    """One of eight actions is legal, and any other costs 1. The last step gives no mask."""

    action_space = Discrete(8)

    def __init__(self, space=VECTOR, method=False, from_step=0):
        self.observation_space, self.method, self.from_step = space, method, from_step
        if method:
            self.action_masks = lambda: np.arange(8) == self.legal

    def see(self):
        self.legal = self.np_random.integers(8)
        silent = self.method or not self.from_step <= self.time < 4
        return self.observation_space.sample(), {} if silent else {"action_mask": np.arange(8) == self.legal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.see()

    def step(self, action):
        reward, self.time = -float(action != self.legal), self.time + 1
        observation, info = self.see()
        return observation, reward, self.time == 4, False, info


@pytest.mark.parametrize("method", [False, True])
@pytest.mark.parametrize("space", [VECTOR, Dict(x=VECTOR), Tuple([VECTOR, Discrete(2)])], ids=["bare", "dict", "tuple"])
def test_a_mask_outside_the_observation_is_obeyed_unasked_and_renames_no_key(space, method):
    task = GymTask(Key, {"space": space, "method": method})
    assert task.spaces().inputs == Spaces(space, Key.action_space).inputs
    assert returns(task) == returns(MultiTask({"a": task, "b": task})) == {0}
    for mode in ("NextStep", "SameStep"):
        members = [partial(Key, space, method)]
        vector = GymTask(lambda num_envs: gym.vector.SyncVectorEnv(members * num_envs, autoreset_mode=mode))  # noqa: B023
        assert returns(vector, vector=True) == {0}


def test_a_teams_masks_in_info_are_obeyed():
    class Team(Solo):
        def reset(self, seed=None, options=None):
            return tuple({"it": part} for part in self.inner.reset(seed=seed))

        def step(self, actions):
            return tuple({"it": part} for part in self.inner.step(actions["it"]))

        def close(self):
            pass

    assert returns(PettingZooTask(lambda: Team(Key()))) == {0}


def test_data_without_masks_trains_an_agent_that_obeys_them(tmp_path):
    episode = Trajectory.from_arrays(np.zeros((4, 2), np.float32), [[0, 0]] * 3, [-1] * 3)
    save_trajectory(tmp_path / "data/0.npz", episode)
    run(tmp_path / "run", *LOCK, "Lock.form = 'info'", f"OfflineDataset.path = '{tmp_path}/data'")
    assert column(tmp_path / "run", "heldout/mean_return") == [0]


@pytest.mark.parametrize(
    "task, cause",
    [
        (GymTask(Lock, wrappers=[gym.wrappers.FlattenObservation]), "The wrapper FlattenObservation hides"),
        (GymTask(Key, {"from_step": 1}), "only if `reset` gives it too"),
    ],
)
def test_a_mask_that_would_be_ignored_is_refused_until_the_user_says_so(task, cause):
    with pytest.raises(UserError, match=f"{cause}.*EnvAdapter.as_is = True"):
        returns(task)
    with config.load([], ["EnvAdapter.as_is = True"]).active():
        assert min(returns(task)) < 0


@pytest.mark.parametrize(
    "observations, actions, cause",
    [
        (Dict(action_mask=Tuple([BITS, MultiBinary(4)])), MultiDiscrete([4, 3]), "does not fit"),
        (Dict(action_mask=Tuple([BITS])), MultiDiscrete([3, 3]), "does not fit"),
        (Dict(state=Dict(action_mask=MultiBinary([2, 3]))), Discrete(3), "does not fit"),
        (Dict(action_mask=Tuple([BITS])), Box(-1, 1, (3,)), "does not fit"),
        (Dict(action_mask=Tuple([Text(3)])), Text(3), "does not fit"),
        (Dict(action_mask=Dict(a=BITS, b=BITS)), MultiDiscrete([3, 3]), "named parts"),
        (Tuple([Dict(action_mask=BITS), Dict(action_mask=BITS)]), Discrete(3), "several action masks"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused(observations, actions, cause):
    with pytest.raises(UserError, match=cause):
        Spaces(observations, actions)


def test_a_mask_for_logits_is_not_read_the_wrong_way_round():
    spaces = Spaces(Dict(action_mask=Box(-np.inf, 0, (2,))), Discrete(2))
    with pytest.raises(UserError, match="holds -inf, where it needs 0 or 1"):
        spaces.flatten({"action_mask": [0, -np.inf]})
    with pytest.raises(UserError, match="holds -100, where it needs 0 or 1"):
        Trajectory.from_arrays({"action_mask": [[0, -100]] * 2}, [0], [0])


def test_more_than_ten_parts_keep_their_order_and_survive_the_choice_of_keys():
    space = Dict(x=VECTOR, y=VECTOR, action_mask=Tuple([MultiBinary(2)] * 12))
    spaces = ObservationKeys(keep=["x"]).spaces("it", space, MultiDiscrete([2] * 12))
    flat = spaces.flatten({"x": [0, 0], "action_mask": [[1, part != 10] for part in range(12)]})
    assert np.flatnonzero(flat["illegal_actions"]).tolist() == [21]


def test_a_mask_in_parts_reaches_the_batches_of_offline_data(tmp_path):
    observations = {"x": np.zeros((2, 2)), "action_mask": ([[0, 1, 1, 0]] * 2, [[1, 0, 1]] * 2)}
    save_trajectory(tmp_path / "0.npz", Trajectory.from_arrays(observations, [[1, 0]], [0]))
    dataset = OfflineDataset(str(tmp_path))
    assert dataset.spaces().action_space == MultiDiscrete([4, 3])
    spaces = GymTask(Lock).spaces()
    dataset.open(Storage(spaces, tmp_path / "buffer", tmp_path / "scratch"))
    [batch] = dataset.batches(np.random.default_rng(0), 1, 1, Sampling(1), spaces)
    assert batch.illegal[0].tolist() == [1, 0, 0, 1, 0, 1, 0]


class Solo:
    """A gymnasium environment as a team of one."""

    possible_agents = ["it"]

    def __init__(self, env):
        self.inner = env

    def observation_space(self, agent):
        return self.inner.observation_space

    def action_space(self, agent):
        return self.inner.action_space

    def reset(self, seed=None, options=None):
        return {"it": self.inner.reset()[0]}, {}


@pytest.mark.parametrize("form", ["tuple", "nested"])
def test_padding_keeps_a_mask_in_parts(form):
    observations, _ = PadAgents(Solo(Lock(form))).reset()
    assert observations["it"]["action_mask"].tolist() == [0, 0, 0, 1, 1, 0, 0]
