from dataclasses import replace

import gin
import numpy as np
import pytest
import torch
from gymnasium import spaces as gs
from toy_agents import BINS, BOX, CONTINUOUS, DISCRETE, NO_MEMORY, QUICK, decide, episodes, gradients, pack

from ginrl.agent import NCritics, NCriticsTwoHot, exp_filter
from ginrl.data import Batch, Spaces, Trajectory, UserError, Window


@pytest.mark.parametrize(("kind", "updates"), [(NCritics, 80), (NCriticsTwoHot, 250)])
@pytest.mark.parametrize("ending", ["truncated", "terminated"])
def test_reward_1_for_ever_is_worth_10_unless_it_terminates(make_agent, kind, updates, ending):
    data = episodes(DISCRETE, **{ending: True})
    critics_only = {"online_coeff": 0.0, "offline_coeff": 0.0}
    agent = make_agent(
        DISCRETE, data, critic_type=kind, **{**QUICK, "tau": 1.0}, gamma=0.9, n_step=2, bindings=BINS, **critics_only
    )
    agent.run(updates)
    agent.optim.learning_rate /= 5
    value = np.mean([metrics["value"] for metrics in agent.run(updates)[-30:]])
    assert value == pytest.approx(10, rel=0.05) if ending == "truncated" else 2 < value <= 4.1


@pytest.mark.parametrize("scale", [0.1, 1000.0])
def test_two_hot_critics_learn_rewards_of_any_scale(make_agent, scale):
    data = episodes(DISCRETE, lambda actions: scale * (actions - 1.5), truncated=True)
    agent = make_agent(
        DISCRETE, data, critic_type=NCriticsTwoHot, **QUICK, gamma=0.0, online_coeff=0.0, offline_coeff=1.0
    )
    agent.run(300)
    batch = pack(DISCRETE, data[:1])
    values = agent.critics.raw(agent.critics.prepare(agent.encode(batch, batch.lengths))).mean((0, 1, 2))
    assert (values / 10 / scale).tolist() == pytest.approx([-1.5, -0.5, 0.5], rel=0.15)
    assert decide(agent)[0] == 2


@pytest.mark.parametrize("online", [0.0, 1.0])
@pytest.mark.parametrize(
    ("space", "best"),
    [
        (gs.Discrete(3, start=-1), 1),
        (gs.MultiDiscrete([2, 3]), [1, 0]),
        (gs.MultiBinary(2), [0, 1]),
        (gs.Box(0, 4, (2,)), [1, 3]),
    ],
    ids=str,
)
def test_each_actor_loss_finds_the_best_action(make_agent, space, best, online):
    spaces = Spaces(BOX, space)
    reward = lambda actions: -np.square(actions - np.array(best)).reshape(len(actions), -1).sum(1)  # noqa: E731
    data = episodes(spaces, reward, truncated=True)
    critics_only = {"online_coeff": 0.0, "offline_coeff": 0.0, "bindings": ["NCritics.layer_norm = True"]}
    agent = make_agent(spaces, data, **QUICK, gamma=0.0, **critics_only)
    agent.run(100)  # the critics first, or the policy would settle before they know anything
    agent.heads.online_coeff = online
    agent.heads.cloning_weight.fill_(1.0 - online)
    agent.run(120)
    np.testing.assert_allclose(decide(agent)[0], best, atol=0.5)


def test_a_mixture_clones_two_modes_and_cannot_follow_the_critics(make_agent):
    data = [replace(t, actions=np.sign(t.actions) + 0.05 * t.actions) for t in episodes(CONTINUOUS)]
    gmm = ["Actor.cont_dist_kind = 'gmm'"]
    agent = make_agent(CONTINUOUS, data, bindings=gmm, **QUICK, fake_filter=True, online_coeff=0.0, offline_coeff=1.0)
    agent.run(250)
    actions = decide(agent, 500, greedy=False)
    assert (np.abs(np.abs(actions) - 1) < 0.3).mean() > 0.9 and 0.3 < (actions > 0).mean() < 0.7
    with pytest.raises(UserError, match="online_coeff = 0"):
        make_agent(CONTINUOUS, bindings=gmm)


def test_actions_at_the_bounds_and_a_still_column_stay_finite(make_agent):
    data = [replace(t, actions=2 * np.sign(t.actions)) for t in episodes(CONTINUOUS, truncated=True)]
    agent = make_agent(CONTINUOUS, data, num_critics=2, setup={"batch_size": 2})
    assert all(metrics["loss"].isfinite() for metrics in agent.run(1000))
    assert agent.optim.skipped() == 0 and all(value.isfinite().all() for value in agent.state_dict().values())


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
@pytest.mark.parametrize("kind", [NCritics, NCriticsTwoHot])
def test_the_online_loss_reaches_the_encoders_only_through_the_actor(make_agent, spaces, kind):
    agent = make_agent(spaces, critic_type=kind, offline_coeff=0.0, setup={"critic_loss_weight": 0.0})
    batch = pack(spaces, episodes(spaces, count=3))
    assert {name.split(".")[0] for name in gradients(agent, batch)} == {"tstep_encoder", "traj_encoder", "actor"}
    agent.actor.register_forward_pre_hook(lambda _, inputs: (inputs[0].detach(), *inputs[1:]))
    assert {name.split(".")[0] for name in gradients(agent, batch)} == {"actor"}


@pytest.mark.parametrize(("cloning", "passes"), [(False, 1), (True, 0)])
def test_discrete_critics_run_once_and_not_at_all_when_cloning(make_agent, cloning, passes):
    agent, calls = make_agent(DISCRETE, fake_filter=cloning, online_coeff=0.0 if cloning else 1.0), []
    agent.critics.rest[-1].register_forward_hook(lambda *_: calls.append(1))
    agent.loss(pack(DISCRETE, episodes(DISCRETE, count=2)))
    assert len(calls) == passes


def test_a_step_with_an_unknown_action_enters_no_loss(make_agent):
    agent = make_agent(DISCRETE, traj=NO_MEMORY, hide=True, num_critics=1).eval()
    (whole,) = episodes(DISCRETE, count=1)
    rewards = np.float32([1, 1, 1, 1, 500])
    unknown = replace(whole, rewards=rewards, action_known=np.arange(5) < 4)
    ours = agent.loss(pack(DISCRETE, [unknown]))[0]
    shorter = agent.loss(Batch.pack([Window(whole, 0, 4)], DISCRETE).map(torch.from_numpy))[0]
    assert ours.count == shorter.count == 4
    torch.testing.assert_close(ours.total, shorter.total)


def test_the_td_target_counts_no_illegal_action(make_agent):
    spaces = Spaces(gs.Dict(observation=BOX, illegal_actions=gs.MultiBinary(9)), gs.Discrete(9))
    agent = make_agent(spaces, num_critics=1, popart=False).eval()
    observations = {"observation": np.zeros((3, 2), np.float32), "illegal_actions": np.tile(np.arange(9) > 1, (3, 1))}
    batch = pack(spaces, [Trajectory(observations, np.zeros(2, int), np.ones(2, np.float32))])
    before = agent.heads.targets(batch, agent.encode(batch, batch.lengths))
    agent.target_critics.rest[-1].bias[..., 2:] += 1e6
    assert torch.equal(agent.heads.targets(batch, agent.encode(batch, batch.lengths)), before)
    agent.target_critics.rest[-1].bias[..., 1] += 1
    assert (agent.heads.targets(batch, agent.encode(batch, batch.lengths)) > before).all()


def test_targets_and_the_acting_average_follow_at_their_rates(make_agent):
    agent = make_agent(DISCRETE, episodes(DISCRETE), tau=0.25, average_rate=0.5, setup={"updates_per_epoch": 1})
    before = agent.actor.mlp.output.weight.detach().clone()
    list(agent.learn([], agent.optim))
    after, acting = agent.actor.mlp.output.weight, agent.policy(explore=False).network
    assert not torch.equal(before, after)
    torch.testing.assert_close(agent.target_actor.mlp.output.weight, torch.lerp(before, after, 0.25))
    torch.testing.assert_close(acting.chooser.actor.mlp.output.weight, torch.lerp(before, after, 0.5))
    assert torch.equal(acting.tstep_encoder.input_norm.mu, agent.tstep_encoder.input_norm.mu)


def test_weights_carry_over_when_averaging_is_switched(make_agent):
    plain, averaging = make_agent(DISCRETE, episodes(DISCRETE)), make_agent(DISCRETE, average_rate=0.1)
    plain.run(10)
    averaging.load_state_dict(averaging.adapt(plain.state_dict()))
    assert torch.equal(averaging.average.chooser.actor.mlp.output.weight, plain.actor.mlp.output.weight)
    assert plain.adapt(averaging.state_dict()).keys() == plain.state_dict().keys()


def test_adam_forgets_its_step_count_with_the_targets(make_agent):
    agent = make_agent(DISCRETE, episodes(DISCRETE), tau=0.3, setup={"local_time_optimizer": True})
    agent.run(20)  # log 0.01 / log 0.7 is 13 updates
    state = agent.optim.state()
    assert (state["actor.mlp.output.bias/step"], state["updates"]) == (7, 20)


def test_a_filter_keeps_the_bindings_that_it_was_built_with(make_agent):
    agent = make_agent(DISCRETE, bindings=["exp_filter.beta = 0.0"], fbc_filter_func=exp_filter)
    gin.clear_config()
    assert agent.loss(pack(DISCRETE, episodes(DISCRETE, count=2)))[1]["filter_weight"] == 1


def test_a_filter_of_the_wrong_shape_is_refused(make_agent):
    with pytest.raises(UserError, match="one weight per advantage"):
        make_agent(DISCRETE, fbc_filter_func=lambda adv: adv.mean(1))
