import os
import socket
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest

from ginrl.envs.manipulation import CubeTask, PushTTask
from ginrl.envs.manipulation.pusht import demonstrations

pytest.importorskip("gym_pusht")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("Something was downloaded."))


def play(env, seed, steps):
    np.random.seed(seed)
    rows = [(env.reset(seed=seed)[0], None, False, False, {})]
    while len(rows) <= steps and not (rows[-1][2] or rows[-1][3]):
        rows.append(env.step(np.full(5, 0.3, np.float32)))
    return rows


def test_an_episode_of_the_cube_repeats_exactly_and_starts_as_ogbench_s_does():
    env = CubeTask(4).make("dev")
    first, _, again = (np.array([row[0] for row in play(env, seed, 5)]) for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    theirs = gym.make("cube-single-singletask-task4-v0", disable_env_checker=True)
    np.testing.assert_allclose(first, [row[0] for row in play(theirs, 1, 5)], atol=1e-4)


def test_play_pays_and_ends_at_the_step_that_brings_the_cube_to_the_task_s_target():
    rows = play(CubeTask(2).make("train", "play"), 0, 1000)
    positions = np.array([row[0][19:22] for row in rows]) / 10 + [0.425, 0, 0]
    near = np.linalg.norm(positions - [0.5, 0, 0.02], axis=1) <= 0.04
    assert near.tolist() == [False] * (len(rows) - 1) + [True]
    assert [row[1:4] for row in rows[1:]] == [(-1, False, False)] * (len(rows) - 2) + [(0, True, False)]


def test_push_t_replays_a_recorded_demonstration():
    path = Path(os.environ.get("GINRL_TEST_DATA", "."), "data/pusht/pusht.hdf5")
    if not path.exists():
        pytest.skip("GINRL_TEST_DATA does not hold the Push-T demonstrations.")
    with h5py.File(path) as file:
        observations, actions, rewards = (file[key][:100] for key in ("observations", "actions", "rewards"))
    env = PushTTask().make("dev")
    env.reset(seed=0)
    simulator = env.unwrapped
    simulator.agent.position = observations[0, :2].tolist()
    simulator.block.angle = float(np.arctan2(*observations[0, 6:]))
    simulator.block.position = observations[0, 2:4].tolist()
    rows = [env.step(action) for action in actions]
    np.testing.assert_allclose([row[0] for row in rows[:-1]], observations[1:], atol=0.05)
    np.testing.assert_allclose([row[1] for row in rows], rewards, atol=1e-3)
    assert rows[-1][4]["best_coverage"] == pytest.approx(rewards.max() + 1, abs=1e-3)


def test_recorded_states_become_the_trajectories_that_the_simulator_gave():
    env = PushTTask().make("dev")
    rows = [env.reset(options={"reset_to_state": [250, 120, 250, 250, 0.5]})]
    states, actions = [env.unwrapped.get_obs()], np.float32([[250, 130 + 10 * step] for step in range(21)])
    for action in actions[:-1]:
        rows.append(env.step(action))
        states.append(env.unwrapped.get_obs())
    solved = [0, 0, *env.unwrapped.goal_pose]
    played, won = demonstrations([*states, states[0], solved, solved], [*actions, *actions[:3]], [21, 24])
    np.testing.assert_array_equal(played.observations["observation"], [row[0] for row in rows])
    np.testing.assert_allclose(played.rewards, [row[1] for row in rows[1:]], atol=1e-6)
    assert np.ptp(played.rewards) > 0.05 and played.truncated
    assert won.rewards.tolist() == [0] and won.terminated


@pytest.mark.parametrize("name", ["FetchPush-v4", "FrankaKitchen-v1", "HandReach-v3"])
@pytest.mark.filterwarnings("ignore")
def test_gymnasium_robotics_runs_under_the_pinned_mujoco(name):
    pytest.importorskip("gymnasium_robotics")
    env = gym.make(name, disable_env_checker=True)
    before = env.reset(seed=0)[0]["observation"]
    assert not np.allclose(env.step(env.action_space.high)[0]["observation"], before)
