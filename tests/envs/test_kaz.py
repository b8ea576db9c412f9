"""The real Knights Archers Zombies, and the config that repeats RLlib's."""

import json
import math
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from ginrl.agent.policy import RandomPolicy
from ginrl.data import UserError
from ginrl.envs import PettingZooTask, Scenario
from ginrl.envs.multiagent import KAZFaster, KAZHunter, KAZView, ShareRewards
from ginrl.envs.multiagent.kaz import WAIT
from ginrl.envs.pool import SyncPool
from ginrl.envs.scenarios import FixedScenarios
from ginrl.experiments import Experiment
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.rollout.collector import Collector

pytest.importorskip("pettingzoo")
KAZ = "pettingzoo.butterfly.knights_archers_zombies_v10"


def play(seeds, *wrappers, script=None, **kwargs):
    task = PettingZooTask(KAZ, kwargs, wrappers, {"given": script})
    spaces = task.spaces()
    collector = Collector(SyncPool(task, "dev", script and "given", spaces, 1), spaces, task.name, lambda: math.inf)
    return collector.run(RandomPolicy(spaces, 0), FixedScenarios(map(Scenario, seeds)))


def test_the_faster_game_is_the_same_game():
    plain, fast = play([3]), play([3], KAZFaster)
    assert plain.episodes == fast.episodes and plain.episodes[0].total_reward > 0
    for a, b in zip(plain.trajectories, fast.trajectories, strict=True):
        np.testing.assert_array_equal(a.observations["observation"], b.observations["observation"])


def test_the_scripted_team_kills_nearly_all_and_a_seed_repeats():
    first, again = play([0, 0], KAZFaster, KAZView, script=KAZHunter, max_cycles=250).episodes
    assert first == again and first.length == 250 and first.total_reward >= 10 and not first.terminated


def test_shared_rewards_are_equal_and_keep_the_team_s_sum():
    env, plain = (PettingZooTask(KAZ, wrappers=[KAZFaster, *more]).make("dev") for more in ([ShareRewards], []))
    env.reset(seed=0)
    hunters = {agent: KAZHunter(env, agent) for agent in env.agents}
    moves, shared = [], []
    for _ in range(100):
        moves.append({agent: hunters[agent](None) for agent in env.agents})
        shared.append(list(env.step(moves[-1])[1].values()))
    plain.reset(seed=0)
    totals = [sum(plain.step(actions)[1].values()) for actions in moves]
    assert sum(totals) >= 2 and shared == [[total / 4] * 4 for total in totals]


def test_a_short_sighted_script_waits_until_a_zombie_is_near():
    env = PettingZooTask(KAZ, wrappers=[KAZFaster, KAZView]).make("dev")
    env.reset(seed=0)
    view = [env.step(dict.fromkeys(env.agents, WAIT))[0]["archer_0"] for _ in range(25)][-1]  # with one zombie
    distance = 1000 * float(view[6])
    assert KAZHunter(env, "archer_0", sight=distance - 1)(view) == WAIT
    assert KAZHunter(env, "archer_0", sight=distance + 1)(view) == KAZHunter(env, "archer_0")(view) != WAIT


def test_the_agent_s_number_is_one_more_entry_and_only_on_request():
    plain = PettingZooTask(KAZ, {"num_archers": 4}, [KAZView]).make("dev")
    numbered = PettingZooTask(KAZ, {"num_archers": 4}, [partial(KAZView, agent_number=True)]).make("dev")
    assert plain.observation_space("archer_0") == Box(-2, 2, (23,))
    without, views = plain.reset(seed=0)[0], numbered.reset(seed=0)[0]
    assert [view[-1] for view in views.values()] == [0, 1, 2, 3, 0, 1]
    for agent, view in views.items():
        assert view in numbered.observation_space(agent)
        np.testing.assert_array_equal(view[:-1], without[agent])


def test_an_agent_that_dies_early_ends_alone():
    def retreat(env, agent):
        return lambda observation: 1 if agent == "archer_0" else 5

    rollout = play([0], KAZFaster, script=retreat, line_death=True)
    lengths = [len(t) for t in rollout.trajectories]
    assert len(lengths) == 4 and lengths[0] < lengths[-1] == rollout.episodes[0].length
    assert all(t.terminated for t in rollout.trajectories)
    for fast, plain in zip(rollout.trajectories, play([0], script=retreat, line_death=True).trajectories, strict=True):
        np.testing.assert_array_equal(fast.observations["observation"], plain.observations["observation"])


def test_games_that_are_cut_into_epochs_count_as_in_an_evaluation():
    task = PettingZooTask(KAZ, {"max_cycles": 110}, [KAZFaster], {"hunter": KAZHunter})
    spaces = task.spaces()
    policy = RandomPolicy(spaces, 0)  # the script acts in its place
    scoring = Collector(SyncPool(task, "heldout", "hunter", spaces, 2), spaces, task.name)
    scored = scoring.run(policy, FixedScenarios(map(Scenario, [0, 1]))).episodes

    training = Collector(SyncPool(task, "train", "hunter", spaces, 1), spaces, task.name, lambda: math.inf)
    scenarios = FixedScenarios(map(Scenario, [0, 1]))
    counted, pieces = [], []
    while len(counted) < 2:
        rollout = training.run(policy, scenarios, steps=47)
        counted += rollout.episodes
        pieces += rollout.trajectories + training.flush()
    assert counted == sorted(scored, key=lambda episode: episode.scenario.seed)
    assert sum(piece.rewards.sum() for piece in pieces) == sum(episode.total_reward for episode in scored) > 0


def test_the_view_puts_a_zombie_on_the_side_that_one_turns_to():
    env = PettingZooTask(KAZ, wrappers=[KAZFaster, KAZView]).make("dev")
    env.reset(seed=0)
    seen = [env.step(dict.fromkeys(env.agents, action))[0] for action in [5] * 21 + [3]]
    assert seen[-1]["archer_0"][0] == 1 and seen[-1]["knight_0"][0] == 0
    assert [view["archer_0"][[5, 11]].tolist() for view in (seen[0], seen[-1])] == [[0, 0], [1, 0]]
    before, after = (np.arctan2(*view["archer_0"][8:10]) for view in seen[-2:])
    assert np.degrees(before - after) == pytest.approx(10, abs=3.5)  # a turn to the right, and the zombie's wobble


@pytest.mark.parametrize(
    "name, cause",
    [
        (f"{KAZ}:env", "is turn-based"),
        ("pettingzoo.classic.tictactoe_v3", "`env` is turn-based"),
        ("pettingzoo.butterfly.nothing_v1", "Importing 'pettingzoo.butterfly.nothing_v1'"),
    ],
)
def test_what_cannot_be_played_is_named(name, cause):
    with pytest.raises(UserError, match=cause):
        PettingZooTask(name, wrappers=[KAZFaster]).spaces()


def test_kaz_ppo_holds_the_reference_s_values(shared):
    reference = json.loads((shared / "reference/kaz_rllib_ppo.json").read_text())
    stop, config = reference["stop"], reference["config"]
    with ConfigRequest(["kaz_ppo"]).load().active():
        experiment = Experiment()
        ppo = experiment.make_learner(experiment.find_spaces())
    ours = {
        "lr": experiment.learning_rate,
        "grad_clip": experiment.grad_clip,
        "num_env_runners": experiment.parallel_actors,
        "gamma": ppo.gamma,
        "lambda": ppo.gae_lambda,
        "clip_param": ppo.clip,
        "num_sgd_iter": ppo.epochs,
        "sgd_minibatch_size": ppo.minibatch_size,
        "vf_loss_coeff": ppo.value_coeff,
        "vf_clip_param": ppo.value_loss_cap,
        "entropy_coeff": ppo.entropy_coeff,
        "kl_coeff": ppo.kl_coeff,
        "kl_target": ppo.kl_target,
        "metrics_num_episodes_for_smoothing": experiment.recent_episodes,
    }
    assert ours == {name: config[name] for name in ours} and experiment.task.name.endswith(config["env"])
    assert experiment.train_timesteps_per_epoch == math.ceil(config["train_batch_size"] / config["num_env_runners"])
    assert (experiment.lr_decay, experiment.lr_warmup_steps, experiment.l2_coeff) == ("none", 0, 0)
    assert {**experiment.stop, "epochs": experiment.epochs} == {
        "env_steps": stop["timesteps_total"],
        "recent/mean_length": stop["episode_len_mean"],
        "recent/mean_return": stop["episode_reward_mean"],
        "epochs": stop["training_iteration"],
    }
    first, second = config["model"]["fcnet_hiddens"]
    weights = [value for name, value in ppo.named_parameters() if name.endswith("weight")]
    assert [tuple(weight.shape) for weight in weights] == [(first, 135), (second, first), (6, second), (1, second)]
    assert type(ppo.trunk.tstep_encoder.activation).__name__.lower() == config["model"]["fcnet_activation"]
    for weight, norm in zip(weights, [1, 1, 0.01, 0.01], strict=True):
        torch.testing.assert_close(weight.norm(dim=1), torch.full((len(weight),), float(norm)))
