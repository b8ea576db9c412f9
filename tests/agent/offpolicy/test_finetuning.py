"""The settings that let fine-tuning leave its data."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces as gs
from toy_agents import BOX, CONTINUOUS, DISCRETE, NO_MEMORY, QUICK, decide, episodes, gradients, pack

from ginrl.agent import CloningSchedule, TanhNormal
from ginrl.agent.distributions import Bernoulli, Categorical
from ginrl.agent.offpolicy.objectives.cloning_weight import TaskCloningSchedules
from ginrl.data import Spaces, Timesteps, Trajectory, UserError, Window

SEEING = {"heads_see_observations": True, "heads_see_changes": True}


def wandering(spaces, count=4, scale=1.0):
    rng = np.random.default_rng(0)
    walks = [np.float32(scale * rng.normal(size=(6, 2))) for _ in range(count)]
    return [replace(t, observations={"observation": walk}) for t, walk in zip(episodes(spaces), walks, strict=False)]


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
def test_the_heads_see_standardised_vectors_and_their_changes(make_agent, scale):
    agent, data = make_agent(DISCRETE, **SEEING), wandering(DISCRETE, scale=scale)
    data[0] = Trajectory({"observation": data[0].observations["observation"][:3]}, np.zeros(2, int), np.float32([0, 0]))
    batch = pack(DISCRETE, data)
    seen = agent.encode(batch, batch.lengths)[:, 16:].detach().numpy()
    vectors = np.concatenate([t.observations["observation"] for t in data])
    changes = np.concatenate([np.diff(t.observations["observation"], axis=0) for t in data])
    first = batch.time.numpy() == 0
    np.testing.assert_allclose(seen[:, :2], (vectors - vectors.mean(0)) / vectors.std(0), atol=1e-3)
    np.testing.assert_allclose(seen[~first, 2:4], (changes - changes.mean(0)) / changes.std(0), atol=1e-3)
    assert not seen[first, 2:4].any() and (seen[:, 4] == first).all()


def test_the_heads_see_fourier_features_of_the_standardised_entries(make_agent):
    agent = make_agent(DISCRETE, **SEEING, fourier_features={"observation": [1, 3]})
    batch = pack(DISCRETE, wandering(DISCRETE, scale=50.0))
    seen = agent.encode(batch, batch.lengths)[:, 16:].detach().numpy()
    angles = seen[:, [0, 0, 1, 1]] * [1, 3, 1, 3]
    np.testing.assert_allclose(seen[:, 2:10], np.hstack([np.sin(angles), np.cos(angles)]), atol=1e-5)

    with pytest.raises(UserError, match=r"names \['goal'\], but the observation has \['observation'\]"):
        make_agent(DISCRETE, **SEEING, fourier_features={"goal": [1]})
    with pytest.raises(UserError, match="needs Agent.heads_see_observations"):
        make_agent(DISCRETE, fourier_features={"observation": [1]})


@pytest.mark.parametrize("smooth", [False, True])
def test_the_changes_stay_hidden_where_a_clone_would_repeat_its_action(make_agent, smooth):
    data = wandering(CONTINUOUS, count=30)
    if smooth:
        data = [replace(t, actions=0.9 * t.actions[:1] + 0.1 * t.actions) for t in data]
    agent = make_agent(CONTINUOUS, data, **SEEING)
    agent.run(10)
    later = make_agent(CONTINUOUS, wandering(CONTINUOUS), **SEEING)  # a later phase keeps the choice
    later.load_state_dict(agent.state_dict())
    later.run(10)
    batch = pack(CONTINUOUS, data)
    assert later.encode(batch, batch.lengths)[:, 18:20].any() != smooth


def test_acting_sees_what_learning_sees(make_agent):
    data = wandering(DISCRETE)
    agent = make_agent(DISCRETE, data, **SEEING)
    agent.run(10)
    policy, batch = agent.policy(explore=False, slots=3), pack(DISCRETE, data[:2])
    rows = Timesteps(batch.observations, batch.rl2, batch.time, None)
    steps = [
        Timesteps({"observation": o[None].numpy()}, r[None].numpy(), t[None].numpy(), None)
        for o, r, t in zip(rows.observations["observation"], rows.rl2, rows.time, strict=True)
    ]
    acted = np.concatenate([policy.act(np.array([1]), step, greedy=True).probabilities for step in steps])
    learnt = agent.actor(agent.encode(batch, batch.lengths)).probabilities[:, -1].detach()
    np.testing.assert_allclose(acted, learnt, atol=1e-5)


def test_the_heads_see_no_image_token_hidden_key_or_past_without_memory(make_agent):
    assert make_agent(Spaces(gs.Discrete(4), gs.Discrete(2)), **SEEING).d_state == 16
    leaves = {"image": gs.Box(0, 255, (2, 2, 3), np.uint8), "token": gs.Box(0, 9, (4,), np.int64), "secret": BOX}
    spaces = Spaces(gs.Dict(vector=gs.Box(0, 1, (3,)), choice=gs.Discrete(5), **leaves), gs.Discrete(2))
    keys = ["FFTstepEncoder.specify_obs_keys = ['image', 'token', 'choice', 'vector']"]
    assert make_agent(spaces, bindings=keys, **SEEING).d_state == 16 + 3 + 3 + 1
    assert make_agent(spaces, bindings=keys, traj=NO_MEMORY, **SEEING).d_state == 16 + 3


def test_a_window_s_first_step_counts_only_where_its_change_is_known(make_agent):
    (episode,) = episodes(DISCRETE, count=1)
    windows = [Window(episode, 0, 2), Window(episode, 1, 4), Window(episode, 4, 5)]
    assert make_agent(DISCRETE, **SEEING).batches.of(windows).known.tolist() == [True, True, False, True, True, False]
    assert make_agent(DISCRETE, heads_see_observations=True).batches.of(windows).known.all()


def test_the_actor_can_be_kept_from_the_encoders(make_agent):
    agent = make_agent(CONTINUOUS, setup={"critic_loss_weight": 0.0}, actor_trains_encoders=False)
    assert {name.split(".")[0] for name in gradients(agent, pack(CONTINUOUS, episodes(CONTINUOUS)))} == {"actor"}


def test_the_actor_learns_in_every_second_update(make_agent):
    agent = make_agent(DISCRETE, episodes(DISCRETE), actor_update_interval=2)
    assert ["actor_loss" in metrics for metrics in agent.run(10)] == [False, True] * 5
    state = agent.optim.state()
    assert (state["actor.mlp.output.bias/step"], state["critics.first.bias/step"]) == (5, 10)


@pytest.mark.parametrize("multigamma", [False, True])
def test_learning_is_the_same_at_any_scale_of_reward(make_agent, multigamma):
    def learn(scale):
        data = episodes(CONTINUOUS, lambda actions: scale * (1 - np.square(actions[:, 0] - 1)), truncated=True)
        settings = {"standardize_advantages": True, "use_multigamma": multigamma, "gamma": 0.5, "fake_filter": True}
        agent = make_agent(CONTINUOUS, data, **QUICK, **settings)
        value = float(agent.run(30)[-1]["value"])
        return value / scale, float(decide(agent)[0, 0])

    assert learn(2.0**-20) == pytest.approx(learn(1.0), rel=1e-3) == learn(2.0**20)


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_rescaling_the_critics_keeps_their_values(make_agent, spaces):
    agent = make_agent(spaces, episodes(spaces), use_multigamma=True)
    agent.run(10)
    agent.value_norm.update(300 * torch.rand(9, 7))
    state, actions = torch.randn(3, 16), torch.rand(3, 1, spaces.actions.width).softmax(-1)
    before = [agent.heads.values(state, actions, target) for target in (False, True)]
    agent.rescale_critics()
    assert (agent.value_norm.w[-1], agent.value_norm.b[-1]) == (1, 0)
    torch.testing.assert_close([agent.heads.values(state, actions, target) for target in (False, True)], before)


def test_a_first_reward_that_comes_late_is_learnt(make_agent):
    agent = make_agent(DISCRETE, episodes(DISCRETE, lambda a: 0 * a), **QUICK, gamma=0.0)
    agent.heads.online_coeff = 0.0
    agent.run(50)
    paying = make_agent(DISCRETE, episodes(DISCRETE, lambda actions: 1e3 * (actions == 1))).setup.dataset
    agent.batches._setup = replace(agent.setup, dataset=paying)
    agent.run(200)
    assert decide(agent)[0] == 1 and agent.optim.skipped() == 0


def test_entropies_match_their_definitions():
    torch.manual_seed(0)
    normal = TanhNormal(torch.full((50_000, 1, 2), 0.3), torch.full((50_000, 1, 2), -1.0))
    assert float(normal.entropy().mean()) == pytest.approx(float(-normal.log_prob(normal.sample()).mean()), abs=0.02)
    masked = Categorical(torch.zeros(1, 1, 5), [3, 2], 0.001, 0.99, torch.tensor([[True] + [False] * 4]))
    assert float(masked.entropy()) == pytest.approx(2 * math.log(2))
    assert float(Bernoulli(torch.zeros(1, 1, 3)).entropy()) == pytest.approx(3 * math.log(2))


@pytest.mark.parametrize(
    ("space", "target"),
    [(gs.Discrete(4), 0.3 * math.log(4)), (gs.MultiBinary(2), 0.6 * math.log(2)), (gs.Box(-1, 1, (2,)), -1.0)],
    ids=str,
)
def test_the_entropy_settles_at_its_target(make_agent, space, target):
    spaces = Spaces(BOX, space)
    data = episodes(spaces, lambda actions: -np.square(actions).reshape(5, -1).sum(1), truncated=True)
    agent = make_agent(spaces, data, **QUICK, gamma=0.0, offline_coeff=0.0, entropy_coeff=0.3)
    entropies = [float(metrics["entropy"]) for metrics in agent.run(500)]
    assert np.mean(entropies[-100:]) == pytest.approx(target, abs=0.1)


def test_a_choice_at_the_floor_can_rise_again():
    def slope(choice):
        logits = torch.tensor([[[20.0, 0.0]]], requires_grad=True)
        policy = Categorical(logits, [2], 0.01, 1.0, None)
        assert policy.probabilities[0, 0].tolist() == pytest.approx([0.99, 0.01], abs=1e-3)
        (-policy.probabilities[0, 0, choice]).backward()
        return float(logits.grad[0, 0, 1])

    assert slope(1) == pytest.approx(-0.0098, abs=1e-4)
    assert slope(0) == pytest.approx(0, abs=1e-8)  # the favourite is not pushed any further ahead


def test_a_random_start_needs_no_data_and_no_loaded_weights(make_agent):
    def spread(agent):
        steps = Timesteps(
            {"observation": np.zeros((99, 2), np.float32)}, np.zeros((99, 2), np.float32), np.zeros(99, int), None
        )
        return agent.policy(True, 99).act(np.arange(99), steps, greedy=True).actions.std()

    settings = {"random_start_steps": 10, "exploration_type": None}
    assert spread(make_agent(CONTINUOUS, episodes(CONTINUOUS), **settings)) < 1e-5
    agent, loaded = make_agent(CONTINUOUS, **settings), make_agent(CONTINUOUS, **settings)
    loaded.load_state_dict(agent.state_dict())
    assert spread(agent) > 0.5 and spread(loaded) < 1e-5
    loaded.resume(agent.progress())  # the weights came from its own checkpoint
    assert spread(loaded) > 0.5
    list(agent.learn(episodes(CONTINUOUS, count=2), agent.optim))
    assert spread(agent) < 1e-5


def played(total, **labels):
    return episodes(DISCRETE, lambda actions: np.full(5, total / 5), count=1, **labels)


def test_the_cloning_weight_follows_the_way_from_the_first_returns_to_the_data_s():
    schedule, shares = CloningSchedule(share_at_start=1.0, share_at_data=0.01, half_life=1e-3, episodes=1), []
    in_two_pieces = [played(60, episode=1), played(60, episode=1, truncated=True)]
    for fresh in [played(20, terminated=True), played(60, terminated=True), *in_two_pieces, played(5, terminated=True)]:
        schedule.observe(fresh, data_return=100)
        schedule.step()
        shares.append(schedule.share)
    assert shares == pytest.approx([1, 0.505, 0.505, 0.01, 1])

    resumed = CloningSchedule(share_at_start=1.0, share_at_data=0.01, half_life=1e-3, episodes=1)
    resumed.resume(json.loads(json.dumps(schedule.state())))
    resumed.observe(played(60, terminated=True), data_return=100)
    resumed.step()
    assert resumed.share == pytest.approx(0.505)


def test_without_data_the_first_episodes_are_the_mark():
    schedule, shares = CloningSchedule(share_at_start=1.0, share_at_data=0.5, half_life=1, episodes=2), []
    for total in (10, 30, 15, 5):
        schedule.observe(played(total, terminated=True), data_return=None)
        schedule.step()
        shares.append(schedule.share)
    assert shares == [1, 0.875, 0.8125, 0.90625]


def test_a_team_member_is_compared_with_its_share_of_the_data_s_return():
    schedule = CloningSchedule(share_at_data=0.25, half_life=1e-3)
    schedule.observe([*played(60, agent="a", terminated=True), *played(60, agent="b", terminated=True)], 100)
    schedule.step()
    assert schedule.share == 0.25


@pytest.mark.parametrize(
    "steps, shares", [(5000, (0.2, 0.1)), (1000, (0.2, 0.1)), (250, (0.8, 0.4)), (125, (1, 0.8)), (None, (0.2, 0.1))]
)
def test_scarce_data_is_cloned_more_strongly(steps, shares):
    schedules = TaskCloningSchedules(lambda: CloningSchedule(0.2, 0.1, half_life=1e-3, ample_steps=1000), None)
    data = {"offline_mean_return": 100} | ({"offline_steps": steps} if steps else {})
    for fresh, share in zip([[], played(120, terminated=True)], shares, strict=True):
        schedules.observe(fresh, data)
        schedules.step()
        assert schedules.share == pytest.approx(share)


@pytest.mark.parametrize("factor, falls, share", [(5, 0, 0.1), (5, 1, 0.3), (5, 2, 0.5), (1, 2, 0.1), (20, 2, 1)])
def test_episodes_that_end_early_are_cloned_more_strongly(factor, falls, share):
    schedule, resumed = (CloningSchedule(0.2, 0.1, half_life=1e-3, episodes=2, ended_early=factor) for _ in range(2))
    schedule.observe(played(120, terminated=True), data_return=100)  # it will have left the last two
    for fell in [True] * falls + [False] * (2 - falls):
        schedule.observe(played(120, terminated=fell, truncated=not fell), data_return=100)
    resumed.resume(json.loads(json.dumps(schedule.state())))
    resumed.observe([], data_return=100)
    for each in (schedule, resumed):
        each.step()
        assert each.share == pytest.approx(share)


def test_a_schedule_resumes_from_a_state_that_does_not_say_how_episodes_ended():
    schedule = CloningSchedule(0.2, 0.1, half_life=1e-3, episodes=2, ended_early=5)
    schedule.resume({"share": 0.9, "first": [10, 10], "last": [120, 120]})
    schedule.observe(played(120, terminated=True), data_return=100)
    schedule.step()
    assert schedule.share == pytest.approx(0.3)


def test_the_actor_alone_can_be_fine_tuned(make_agent):
    agent = make_agent(DISCRETE, episodes(DISCRETE), actor_update_interval=2)
    for part in (agent.tstep_encoder, agent.traj_encoder, agent.critics):
        part.requires_grad_(False)
    agent.run(10)
    assert agent.optim.state()["actor.mlp.output.bias/step"] == 5


def test_plain_cloning_trains_the_encoders(make_agent):
    agent = make_agent(DISCRETE, fake_filter=True, online_coeff=0.0, actor_trains_encoders=False)
    assert any(name.startswith("traj_encoder") for name in gradients(agent, pack(DISCRETE, episodes(DISCRETE))))


def test_a_key_that_a_user_s_encoder_passes_over_reaches_the_heads_only_if_it_says_so(make_agent):
    class Own(torch.nn.Module):
        d_output = 2

        def __init__(self, spaces):
            super().__init__()

        def forward(self, observations, rl2):
            return observations["seen"]

    class Whole(Own):
        def forward(self, observations, rl2):
            return sum(observations.values())

    class Declared(Own):
        observation_keys = ("seen", "secret")

    agent = make_agent(Spaces(gs.Dict(seen=BOX, secret=BOX), gs.Discrete(2)), **SEEING)
    for encoder in (Whole, Declared):
        type(agent)(replace(agent.setup, tstep_encoder_type=encoder), **SEEING).check_settings()
    with pytest.raises(UserError, match=r"Own ignores the observation keys \['secret'\]"):
        type(agent)(replace(agent.setup, tstep_encoder_type=Own), **SEEING).check_settings()
