from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from ginrl.data import (
    Batch,
    FixedDataset,
    Hindsight,
    MixtureOfDatasets,
    ReplayBuffer,
    Sampling,
    Spaces,
    Storage,
    Trajectory,
    UserError,
    Window,
)
from ginrl.data.datasets.hindsight import GoalRules, relabel

PLACE = Box(-99, 99, (1,))
SPACES = Spaces(Dict(achieved_goal=PLACE, desired_goal=PLACE), Discrete(2))


class Line(gym.Env):
    """Pays minus the distance to the goal. If it is `episodic`, the goal ends the episode."""

    def __init__(self, episodic=True):
        self.episodic = episodic

    def compute_reward(self, achieved, desired, info):
        return -abs(achieved - desired).sum()

    def compute_terminated(self, achieved, desired, info):
        return self.episodic and (achieved == desired).all()


def walk(places, goal=50, **fields):
    achieved = np.array(places, np.float32)[:, None]
    observations = {"achieved_goal": achieved, "desired_goal": np.full_like(achieved, goal)}
    return Trajectory.from_arrays(observations, np.arange(len(places) - 1) % 2, -abs(achieved[1:, 0] - goal), **fields)


def relabelled(trajectory, start, stop, goal, episodic=True):
    env = Line(episodic)
    rules = GoalRules(env.compute_reward, env.compute_terminated)
    return Batch.pack([relabel(Window(trajectory, start, stop), np.array([goal], np.float32), rules)], SPACES)


class Walks(FixedDataset):
    def __init__(self, *walks):
        self.walks = walks

    def trajectories(self):
        return self.walks


def opened(folder, *walks, spaces=SPACES, make_env=lambda task: Line(), share=1.0, tasks=()):
    dataset = MixtureOfDatasets([Walks(*walks), ReplayBuffer()], transforms=[Hindsight(share)])
    dataset.open(Storage(spaces, folder / "buffer", folder / "scratch", make_env=make_env, tasks=tasks))
    return dataset


def draw(dataset, count=200, steps=3):
    return dataset.sample(np.random.default_rng(0), count, Sampling(steps, "right"))


def test_a_window_gets_the_new_goals_rewards_previous_reward_and_ending():
    batch = relabelled(walk(range(8)), 2, 6, goal=5)
    assert batch.observations["achieved_goal"][:, 0].tolist() == batch.time.tolist() == [2, 3, 4, 5]
    assert batch.observations["desired_goal"][:, 0].tolist() == [5] * 4
    assert batch.rewards.tolist() == [-2, -1, 0]
    assert batch.rl2.tolist() == [[-3, 0, 1], [-2, 1, 0], [-1, 0, 1], [0, 1, 0]]
    assert batch.terminated.tolist() == [False, False, True]

    continuing = relabelled(walk(range(8)), 2, 6, goal=5, episodic=False)
    assert continuing.rewards.tolist() == [-2, -1, 0, -1] and not continuing.terminated.any()


def test_the_reward_before_a_piece_is_corrected_and_an_episode_starts_without_one():
    piece = walk([3, 4, 5], first_step=3, first_rl2=[-47, 0, 1])
    assert relabelled(piece, 0, 2, goal=5).rl2[0].tolist() == [-2, 0, 1]
    assert relabelled(walk([3, 4, 5]), 0, 2, goal=5).rl2[0].tolist() == [0, 0, 0]


def test_the_old_goal_no_longer_ends_the_episode_but_a_fall_does():
    assert not relabelled(walk([0, 1, 2], goal=2, terminated=True), 1, 2, goal=7).terminated[-1]
    assert relabelled(walk([0, 1, 2], goal=50, terminated=True), 1, 2, goal=7).terminated[-1]


def test_a_relabelled_window_is_truncated_only_where_the_record_ends():
    assert relabelled(walk([0, 1, 2], goal=2, terminated=True), 0, 2, goal=7).truncated.tolist() == [False, True]
    assert relabelled(walk(range(4)), 1, 3, goal=7).truncated.tolist() == [False, True]
    assert not relabelled(walk(range(4)), 1, 3, goal=3).truncated.any()
    assert not relabelled(walk(range(4)), 0, 2, goal=7).truncated.any()
    assert not relabelled(walk(range(4), truncated=False), 1, 3, goal=7).truncated.any()


def test_offline_and_fresh_windows_get_later_goals_and_the_stored_data_stays(tmp_path):
    dataset = opened(tmp_path, walk(range(8)), share=0.5)
    dataset.add([walk(range(10, 18))])
    offsets = {False: set(), True: set()}
    kept = 0
    for t, start, _ in draw(dataset, 400):
        goal = t.observations["desired_goal"][0, 0]
        kept += goal == 50
        assert t.rewards.tolist() == (-abs(t.observations["achieved_goal"][1:, 0] - goal)).tolist()
        if goal != 50:
            offsets[t.fresh].add(goal - t.observations["achieved_goal"][start, 0])
    assert offsets[False] == offsets[True] == set(range(1, 8))
    assert kept == pytest.approx(200, abs=35)


def test_a_terminal_observation_that_the_file_lacks_is_not_learnt_as_standing_still(tmp_path):
    stored = walk([0, 1, 2, 2], goal=3, terminated=True)
    for t, start, stop in draw(opened(tmp_path, stored)):
        if t.observations["desired_goal"][0, 0] != 3:
            assert np.diff(t.observations["achieved_goal"][start : stop + 1, 0]).all()


def test_demonstrations_without_rewards_gain_them(tmp_path):
    t = walk(range(8))
    dataset = opened(tmp_path, Trajectory.from_arrays(t.observations, t.actions, None))
    assert all(window.trajectory.has_rewards for window in draw(dataset))


def test_each_of_several_tasks_relabels_by_its_own_rules(tmp_path):
    walks = [replace(walk(range(4)), task=task) for task in ("ends", "goes on")]
    dataset = opened(tmp_path, *walks, make_env=lambda task: Line(task == "ends"), tasks=("ends", "goes on"))
    assert {(t.task, t.terminated) for t, *_ in draw(dataset, steps=4)} == {("ends", True), ("goes on", False)}


def test_what_cannot_be_relabelled_is_refused(tmp_path):
    with pytest.raises(UserError, match="'achieved_goal' and 'desired_goal'"):
        opened(tmp_path, spaces=Spaces(PLACE, Discrete(2)))
    with pytest.raises(UserError, match="Give --env"):
        opened(tmp_path, make_env=None)
    with pytest.raises(UserError, match="compute_reward and compute_terminated"):
        opened(tmp_path, make_env=lambda task: gym.Env())
    with pytest.raises(UserError, match="stored reward 1, where the environment's compute_reward gives -4"):
        draw(opened(tmp_path, replace(walk(range(8)), rewards=np.ones(7, np.float32))))


class SparseLine(Line):
    def compute_reward(self, achieved, desired, info):
        return float((achieved == desired).all())


def paid_walk(prize):
    rewards = np.array([0] * 39 + [prize], np.float32)
    return replace(walk(range(41), goal=40, terminated=True), rewards=rewards)


def test_a_sparse_reward_of_another_size_is_refused(tmp_path):
    assert len(draw(opened(tmp_path, paid_walk(1), make_env=lambda task: SparseLine()))) == 200
    with pytest.raises(UserError, match="stored reward 100, where the environment's compute_reward gives 1,"):
        opened(tmp_path, paid_walk(100), make_env=lambda task: SparseLine())


def test_data_that_ends_at_its_goal_is_refused_in_an_environment_that_goes_on(tmp_path):
    with pytest.raises(UserError, match="a goal ends nothing"):
        opened(tmp_path, paid_walk(1), make_env=lambda task: SparseLine(episodic=False))


def test_fresh_rewards_are_compared_before_any_is_drawn(tmp_path):
    dataset = opened(tmp_path, paid_walk(1), make_env=lambda task: SparseLine())
    with pytest.raises(UserError, match="stored reward 100"):
        dataset.add([paid_walk(100)])


def test_relabelling_gives_what_the_maze_itself_gives_for_that_goal(tmp_path):
    pytest.importorskip("gymnasium_robotics")
    env = gym.make("PointMaze_Open-v3", continuing_task=False)
    spaces = Spaces(env.observation_space, env.action_space)

    def play(goal=None):
        rows = [spaces.flatten(env.reset(seed=1, options={"reset_cell": [1, 1], "goal_cell": [3, 5]})[0])]
        if goal is not None:
            env.unwrapped.goal = goal
        rewards, terminated = [], False
        while len(rewards) < 40 and not terminated:
            observation, reward, terminated, _, _ = env.step(np.array([1, 0], np.float32))
            rows.append(spaces.flatten(observation))
            rewards.append(reward)
        observations = {key: np.stack([row[key] for row in rows]) for key in rows[0]}
        return Trajectory.from_arrays(observations, np.tile([1.0, 0.0], (len(rewards), 1)), rewards, terminated)

    dataset = opened(tmp_path, play(), spaces=spaces, make_env=lambda task: env)
    windows = dataset.sample(np.random.default_rng(0), 5, Sampling(40))
    changed = [t for t, *_ in windows if t.terminated]
    assert changed
    for t in changed:
        real = play(t.observations["desired_goal"][0])
        assert (t.rewards.tolist(), real.terminated) == (real.rewards.tolist(), True)
