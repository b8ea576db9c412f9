"""A real learner in real environments: what it sees, what it sends, and what is stored."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from toy_envs import Anything, Cue
from toy_runs import TINY, column, records, run, stored

from ginrl.data import Batch, OfflineDataset, Sampling, Storage, UserError, Window, save_trajectory
from ginrl.envs import GymTask, Scenario
from ginrl.envs.scenarios import FixedScenarios
from ginrl.experiments import Experiment
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.runtime.distributed import DistributedRuntime


class Watched:
    def __init__(self, policy):
        self.policy, self.calls = policy, []

    def act(self, slots, steps, greedy):
        self.calls.append((slots, self.policy.act(slots, steps, greedy)))
        return self.calls[-1][1]


@contextmanager
def built(task, folder, **settings):
    with ConfigRequest([TINY]).load().active():
        torch.manual_seed(0)
        experiment = Experiment(task=task, **settings)
        spaces = experiment.find_spaces()
        experiment.data.open(Storage(spaces, folder / "buffer", folder / "scratch"))
        with experiment.collector("train", spaces, (), piece_length=lambda: 99) as collector:
            yield experiment, experiment.make_learner(spaces), collector


def packed(trajectories, spaces):
    return Batch.pack([Window(t, 0, len(t)) for t in trajectories], spaces).map(torch.as_tensor)


def test_cached_acting_equals_a_full_pass(tmp_path):
    with built(GymTask(Cue, {"lengths": (3, 5, 8, 13)}), tmp_path, parallel_actors=4) as (_, agent, collector):
        for parameter in agent.actor.parameters():
            torch.nn.init.normal_(parameter, std=0.5)  # or every probability is near one half
        policy = Watched(agent.policy(explore=False, slots=4))
        rollout = collector.run(policy, FixedScenarios(map(Scenario, range(12))))
    assert {len(t) for t in rollout.trajectories} == {3, 5, 8, 13}
    batch = packed(rollout.trajectories, collector.spaces)
    with torch.no_grad():
        full = agent.actor(agent.encode(batch, batch.lengths)[batch.rows], None).probabilities[:, -1, 0].numpy()
    # Episodes end in the order of their last step, and of their slots within one.
    acted, open_episodes, lengths = [], {}, iter(len(t) for t in sorted(rollout.trajectories, key=lambda t: t.scenario))
    for slots, decision in policy.calls:
        for slot, probability in zip(slots, decision.probabilities[:, 0], strict=True):
            if slot not in open_episodes:
                open_episodes[slot] = (next(lengths), [])
            open_episodes[slot][1].append(probability)
            if open_episodes[slot][0] == len(open_episodes[slot][1]):
                acted += open_episodes.pop(slot)[1]
    assert full.std() > 0.01
    np.testing.assert_allclose(acted, full, atol=1e-5)


NESTED = Dict(arm=Tuple([Box(-1, 1, (2, 2), np.float64), Discrete(4, start=-2)]), more=Dict(bits=MultiBinary(3)))


@pytest.mark.parametrize(
    "observations, actions",
    [
        (NESTED, Discrete(300)),
        (Discrete(5, start=1000), Discrete(3, start=-1)),
        (MultiDiscrete([2, 3]), MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [5, 0]])),
        (Box(0, 255, (2, 2, 3), np.uint8), MultiBinary(3)),
        (Tuple([Discrete(2), Box(0, 1, ())]), Box(-3, 3, (2, 3))),
        (NESTED, Box(np.float32([-1, 10, 0]), np.float32([1, 20, 0]))),
    ],
    ids=str,
)
def test_the_environment_gets_the_action_that_the_policy_chose(observations, actions, tmp_path):
    env = Anything(observations, actions)
    with built(GymTask(lambda: env), tmp_path, parallel_actors=1) as (experiment, agent, collector):
        policy, codec = Watched(agent.policy(explore=True)), collector.spaces.actions
        fresh = collector.run(policy, FixedScenarios(map(Scenario, range(3)))).trajectories
        losses = [
            float(metrics["loss"]) for metrics in agent.learn(fresh, experiment.make_optim(agent, DistributedRuntime()))
        ]
    chosen = codec.decode(np.concatenate([decision.actions for _, decision in policy.calls]))
    assert np.array(env.received).shape == (12, *actions.shape) and len(np.unique(chosen, axis=0)) > 1
    np.testing.assert_array_equal(env.received, chosen)
    np.testing.assert_array_equal(np.concatenate([t.actions for t in fresh]), chosen)
    assert len(losses) == 2 and np.isfinite(losses).all()


def test_neither_the_policy_nor_exploration_takes_an_illegal_action(tmp_path):
    run(tmp_path, "GymTask.env_id = @Masked", "Experiment.sample_actions = True", "EpsilonGreedy.randomize_eps = False")
    illegal = [column(tmp_path, f"{split}/mean_illegal") for split in ("train", "dev", "heldout")]
    assert illegal == [[0, 0], [0, 0, 0], [0]]


def test_the_offline_and_online_paths_give_the_same_batches_and_targets(tmp_path):
    with built(GymTask(Cue), tmp_path) as (experiment, agent, collector):
        fresh = collector.run(agent.policy(True, 2), FixedScenarios(map(Scenario, range(6)))).trajectories
    spaces, offline = collector.spaces, OfflineDataset(str(tmp_path / "files"))
    experiment.data.add(fresh)
    for number, trajectory in enumerate(fresh):
        save_trajectory(tmp_path / "files" / f"{number}.npz", trajectory, spaces)
    offline.open(Storage(spaces, tmp_path / "none", tmp_path / "scratch"))
    results = []
    for dataset in (offline, experiment.data.datasets[1]):
        batch = Batch.pack(dataset.sample(np.random.default_rng(0), 16, Sampling(4)), spaces).map(torch.as_tensor)
        torch.manual_seed(0)
        targets = agent.heads.targets(batch, agent.encode(batch, batch.lengths))
        results.append([batch.observations, batch.rl2, batch.time, batch.terminated, batch.lengths, targets])
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert batch.terminated.any() and set(batch.rewards.tolist()) == {0, 1}
    assert targets[batch.terminated, 0].tolist() == (agent.reward_multiplier * batch.rewards[batch.terminated]).tolist()


def test_any_number_of_workers_gives_the_same_metrics_and_sees_the_phase_s_bindings(tmp_path):
    shared = ["Experiment.parallel_actors = 3", "train/Cue.prize = 100.0", "Experiment.score_heldout = False"]
    run(tmp_path / "sync", *shared)
    assert max(column(tmp_path / "sync", "train/mean_return")) > 50
    for workers in (1, 2):
        run(tmp_path / str(workers), *shared, "Experiment.env_mode = 'async'", f"Experiment.env_workers = {workers}")
        assert records(tmp_path / str(workers)) == records(tmp_path / "sync")


def test_an_already_vectorized_environment_trains_repeatably(tmp_path):
    bindings = ["GymTask.env_id = 'CartPole-v1'", "Experiment.env_mode = 'already_vectorized'"]
    summary = run(tmp_path / "a", *bindings, "Experiment.train_timesteps_per_epoch = 60")["train"]
    assert summary["updates"] == 4 and summary["heldout"]["episodes"] == 3
    assert sum(map(len, stored(tmp_path / "a/buffer/fifo"))) == summary["env_steps"]
    assert run(tmp_path / "b", *bindings, "Experiment.train_timesteps_per_epoch = 60")["train"] == summary


ENDLESS = ["Cue.lengths = [1000000]", "Experiment.max_eval_steps = 4", "Experiment.parallel_actors = 1"]


def test_an_endless_episode_is_stored_in_pieces_that_join(tmp_path):
    run(tmp_path, *ENDLESS, "Experiment.traj_save_len = 6", "Experiment.stagger_traj_file_lengths = False")
    pieces = stored(tmp_path / "buffer/fifo")
    assert [(t.first_step, len(t)) for t in pieces] == [(0, 6), (6, 6), (12, 6), (18, 2)]
    assert not any(t.terminated or t.truncated for t in pieces)
    for before, after in zip(pieces, pieces[1:], strict=False):
        assert after.observations["observation"][0].tolist() == before.observations["observation"][-1].tolist()
        assert after.first_rl2.tolist() == [before.rewards[-1], *np.eye(2)[before.actions[-1]]]


def test_staggered_pieces_stay_within_a_window_of_their_length():
    experiment, rng = Experiment(traj_save_len=10, max_seq_len=2), np.random.default_rng(0)
    assert {experiment.piece_length(rng) for _ in range(100)} == {8, 9, 10, 11, 12}


def test_forced_resets_keep_the_fragments(tmp_path):
    run(tmp_path, *ENDLESS, "Experiment.epochs = 4", "Experiment.force_reset_train_envs_every = 2")
    assert [(t.first_step, len(t)) for t in stored(tmp_path / "buffer/fifo")] == [(0, 20), (0, 20)]


def test_an_episode_that_never_ends_is_learnt_from(tmp_path):
    run(tmp_path, *ENDLESS, "Experiment.epochs = 3", "Experiment.train_timesteps_per_epoch = 500")
    assert column(tmp_path, "updates")[-1] == 4  # from the second epoch on


def test_evaluation_stops_at_its_cap_and_says_so(tmp_path, caplog):
    dev = run(tmp_path, *ENDLESS, "Experiment.epochs = 0")["train"]["dev"]
    assert (dev["mean_length"], dev["capped_episodes"]) == (4, 2)
    assert "had not ended after 4 steps (Experiment.max_eval_steps)" in caplog.text


def test_episodes_that_outlast_a_cap_which_nobody_chose_are_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr("ginrl.experiments.experiment.ENDLESS_AFTER", 20)
    with pytest.raises(UserError, match="not ended after 20 steps.*Experiment.max_eval_steps"):
        run(tmp_path, "Cue.lengths = [30]")
    assert run(tmp_path, "Cue.lengths = [30]", "Experiment.max_eval_steps = 30")["train"]["dev"]["mean_length"] == 30


def test_a_cap_that_is_first_hit_in_mid_run_stops_it_until_one_is_bound(tmp_path, monkeypatch):
    monkeypatch.setattr("ginrl.experiments.experiment.ENDLESS_AFTER", 20)
    bindings = ["Cue.lengths = [3, 3, 3, 30]", "Experiment.dev_episodes = 1", "Experiment.heldout_episodes = 4"]
    with pytest.raises(UserError, match="not ended after 20 steps.*Experiment.max_eval_steps"):
        run(tmp_path, *bindings)
    assert column(tmp_path, "dev/mean_length") == [3, 3, 3]
    with pytest.raises(UserError, match="max_eval_steps: null there, 2 now"):  # it would have cut the earlier scores
        run(tmp_path, *bindings, "Experiment.max_eval_steps = 2")
    assert run(tmp_path, *bindings, "Experiment.max_eval_steps = 30")["train"]["heldout"]["mean_length"] == 39 / 4


def test_evaluation_does_not_favour_short_episodes(tmp_path):
    settings = ["parallel_actors = 8", "dev_episodes = 20", "epochs = 0", "score_heldout = False"]
    dev = run(tmp_path, "Cue.lengths = [1, 100]", *(f"Experiment.{setting}" for setting in settings))["train"]["dev"]
    assert (dev["episodes"], dev["mean_length"]) == (20, 50.5)


@pytest.mark.parametrize("key", ["success", "is_success"])
def test_success_at_any_step_is_reported_beside_success_at_the_last(tmp_path, key):
    class Passing(Cue):
        def step(self, action):
            return *super().step(action)[:4], {key: self.time == 3}

    with built(GymTask(Passing, {"lengths": (2, 3, 4)}), tmp_path) as (_, agent, collector):
        rollout = collector.run(agent.policy(explore=False, slots=2), FixedScenarios(map(Scenario, range(3))))
    outcomes = {episode.length: (episode.info[key], episode.info["success_once"]) for episode in rollout.episodes}
    assert outcomes == {2: (0, 0), 3: (1, 1), 4: (0, 1)}
