"""An environment that is already vectorized gives what its members would one by one."""

from dataclasses import astuple

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_runs import run, run_ppo, stored

from ginrl.agent.learner import Decision
from ginrl.agent.policy import RandomPolicy
from ginrl.data import OfflineDataset, ReplayBuffer, Sampling, Storage, UserError
from ginrl.envs import GymTask, Scenario
from ginrl.envs.scenarios import FixedScenarios, UniformScenarios
from ginrl.experiments import Experiment

VECTORIZED = "already_vectorized"


class Counter(gym.Env):
    """Episodes of 3 to 6 steps, of which the even ones are truncated. The action is the reward."""

    observation_space, action_space = Dict(time=Box(0, 9, (1,)), length=Box(0, 9, ())), Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        self.time, self.length = 0, self.length if seed is None else 3 + seed % 4
        return self.see(), {}

    def see(self):
        return {"time": np.float32([self.time]), "length": np.float32(self.length)}

    def step(self, action):
        self.time += 1
        over, odd = self.time == self.length, self.length % 2 == 1
        info = {"cost": 0.5, "success": self.time == 3, "time": self.time}
        return self.see(), float(action[0]), over and odd, over and not odd, info


class Simulator(gym.vector.VectorEnv):
    """Counters in tensors, as a GPU simulator has them. It reuses its memory, and restarts in the same step."""

    single_observation_space, single_action_space = Counter.observation_space, Counter.action_space

    def __init__(self, num_envs, final="final_observation", mode=AutoresetMode.SAME_STEP):
        self.num_envs, self.final, self.metadata = num_envs, final, {"autoreset_mode": mode} if mode else {}

    def reset(self, *, seed=None, options=None):
        self.seen = {"time": torch.zeros(self.num_envs, 1), "length": 3.0 + (seed + torch.arange(self.num_envs)) % 4}
        return self.seen, {}

    def step(self, actions):
        time, length = self.seen["time"].add_(1)[:, 0].clone(), self.seen["length"]
        over, odd = time == length, length % 2 == 1
        info = {"cost": torch.full((self.num_envs,), 0.5), "success": time == 3, "time": time.bfloat16()}
        if self.final and over.any():
            info = {**info, "time": time * ~over, "final_info": info, self.final: {**self.seen, "time": time[:, None]}}
        self.seen["time"][over] = 0
        return self.seen, actions.sum(dim=1), over & odd, over & ~odd, info


class Echo:
    """Acts on all that it is shown, so that a wrong input gives a wrong record."""

    def act(self, slots, steps, greedy):
        mixed = steps.rl2 @ [0.3, 0.7] + steps.time + steps.observations["time"][:, 0] * steps.observations["length"]
        return Decision(np.sin(mixed + 1)[:, None].astype(np.float32), extras={"seen": steps.time})


def play(make, mode=VECTORIZED, piece=2, count=8, **kwargs):
    experiment = Experiment(task=GymTask(make, kwargs), env_mode=mode, parallel_actors=4)
    with experiment.collector("dev", experiment.find_spaces(), (), None, piece and (lambda: piece)) as collector:
        return collector.run(Echo(), FixedScenarios(Scenario(seed, cost_weight=2.0) for seed in range(count)))


def by_length(rollout):
    """All that was recorded, by the episode's length, on which alone it depends."""
    pieces = {
        (float(t.observations["length"][0]), t.first_step): [
            t.observations,
            t.actions,
            t.rewards,
            t.first_rl2,
            t.extras,
        ]
        + [t.terminated, t.truncated]
        for t in rollout.trajectories
    }
    episodes = {e.length: [round(e.total_reward, 5), e.terminated, e.capped, e.info] for e in rollout.episodes}
    return pieces, episodes, {len(outline.rewards): list(outline) for outline in rollout.outlines}


@pytest.mark.parametrize("piece", [2, None])
@pytest.mark.parametrize(
    "make",
    [
        lambda num_envs: SyncVectorEnv([Counter] * num_envs, autoreset_mode=AutoresetMode.NEXT_STEP),
        lambda num_envs: SyncVectorEnv([Counter] * num_envs, autoreset_mode=AutoresetMode.SAME_STEP),
        Simulator,
    ],
    ids=["next step", "same step", "tensors"],
)
def test_a_vector_records_what_separate_environments_do(make, piece):
    rollout = play(make, piece=piece)
    np.testing.assert_equal(by_length(rollout), by_length(play(Counter, "sync", piece)))
    assert len(rollout.episodes) == 8 and rollout.steps == sum(episode.length for episode in rollout.episodes)


def test_without_a_final_observation_a_truncated_step_is_scored_but_not_stored():
    rollout = play(Simulator, piece=99, count=4, final=None)
    times = [(t.observations["time"][:, 0].tolist(), t.terminated) for t in rollout.trajectories]
    assert times == [([0, 1, 2, 2], True), ([0, 1, 2, 3], False), ([0, 1, 2, 3, 4, 4], True), ([*range(6)], False)]
    assert [episode.info["time"] for episode in rollout.episodes] == [3, 4, 5, 6]


@pytest.mark.parametrize("final", ["final_obs", None])
def test_a_vector_that_restarts_at_once_must_say_so(final):
    with pytest.raises(UserError, match=r"metadata\['autoreset_mode'\]"):
        play(lambda num_envs: Simulator(num_envs, final, None))


def test_a_correction_in_a_vector_is_refused():
    class Helped(Simulator):
        def step(self, actions):
            *outcome, info = super().step(actions)
            return *outcome, info | {"is_intervention": outcome[2]}

    with pytest.raises(UserError, match="A person took over"):
        play(Helped)


def test_gymnasiums_own_vector_stores_no_step_across_a_restart():
    experiment = Experiment(task=GymTask("CartPole-v1"), env_mode=VECTORIZED, parallel_actors=3)
    spaces = experiment.find_spaces()
    with experiment.collector("train", spaces, (), None, lambda: 1000) as collector:
        rollout = collector.run(RandomPolicy(spaces, 0), UniformScenarios(range(99)), steps=80)
        assert rollout.steps == sum(map(len, rollout.trajectories + collector.abandon())) >= 240
    for trajectory in rollout.trajectories:
        position, speed, angle, _ = trajectory.observations["observation"].T
        assert (trajectory.rewards == 1).all() and trajectory.terminated
        assert abs(angle[0]) <= 0.05 and abs(angle[-1]) > 0.2
        assert position[1:] == pytest.approx(position[:-1] + 0.02 * speed[:-1], abs=1e-5)
        assert ((speed[1:] > speed[:-1]) == trajectory.actions).all()


@pytest.mark.parametrize(
    "train, binding",
    [
        (run, f"env_mode = '{VECTORIZED}'"),
        (run_ppo, f"env_mode = '{VECTORIZED}'"),
        (run, "env_mode = 'sync'"),
        (run, "train_scenarios_per_epoch = 30"),
    ],
)
def test_a_budget_is_passed_by_less_than_a_step_of_each_environment(train, binding, tmp_path):
    settings = [binding, "parallel_actors = 8", "train_timesteps_per_epoch = 30", "env_steps = 250"]
    summary = train(tmp_path, "GymTask.env_id = 'CartPole-v1'", *(f"Experiment.{each}" for each in settings))["train"]
    assert 250 <= summary["env_steps"] < 258
    if train is run:
        assert sum(map(len, stored(tmp_path / "buffer/fifo"))) == summary["env_steps"]


def test_the_buffer_writes_an_epoch_to_one_file_and_reads_back_what_it_held(tmp_path):
    spaces = GymTask(Counter).spaces()
    storage = Storage(spaces, tmp_path / "buffer", tmp_path / "scratch", max_size=30, bundles=True)
    pieces = play(Simulator).trajectories
    (buffer := ReplayBuffer()).open(storage)
    for _ in range(3):
        buffer.add(pieces)
    state = buffer.state()
    buffer.commit()
    # The second file stays while any of its trajectories does.
    files = sorted((tmp_path / "buffer/fifo").iterdir())
    assert 15 < len(pieces) < 30 and [file.stem[-1] for file in files] == ["1", "2"]

    (resumed := ReplayBuffer()).open(storage, state)
    held, read = (each.sample(np.random.default_rng(0), 200, Sampling(9)) for each in (buffer, resumed))
    np.testing.assert_equal([astuple(window.trajectory) for window in read], [astuple(w.trajectory) for w in held])
    as_data = OfflineDataset(str(files[0])).trajectories()
    np.testing.assert_equal(list(map(astuple, as_data)), list(map(astuple, pieces)))

    arrays = dict(np.load(files[0]))
    np.savez(files[0], **arrays | {"lengths": arrays["lengths"] + 1})
    with pytest.raises(UserError, match="'lengths' do not fit"):
        stored(files[0])
    pieces[3].rewards[0] = np.nan
    with pytest.raises(UserError, match="holds nan"):
        buffer.add(pieces)
