"""The heads that score every action with shared weights, and the objective that imitates a softmax of the values."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces as gs
from toy_agents import CONTINUOUS, DISCRETE, NO_MEMORY, QUICK, decide, episodes, pack

from ginrl.agent import Agent, BoltzmannObjective, NCritics, NCriticsTwoHot, ScoringActor, ScoringCritics
from ginrl.data import Spaces, Timesteps, Trajectory, UserError
from ginrl.encoders import TstepEncoder

OFFERS = Spaces(gs.Box(0, 1, (4,)), gs.Discrete(4))  # action i pays the observation's entry i
HEADS = {
    "actor_type": partial(ScoringActor, features_per_action=1, d_hidden=16),
    "critic_type": partial(ScoringCritics, features_per_action=1, d_hidden=16),
}


class OfferEncoder(TstepEncoder):
    features_per_action = 1
    d_output = 5

    def __init__(self, spaces):
        super().__init__()

    def forward(self, observations, rl2):
        offers = observations["observation"]
        return torch.cat([offers, offers.mean(1, keepdim=True)], 1)


def offer_agent(setup, **settings):
    return Agent(replace(setup, tstep_encoder_type=OfferEncoder), **{**HEADS, **settings})


def offers(count, steps=1):
    """Episodes in which only actions 0 and 1 are ever taken."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        shown = rng.random((steps + 1, 4), np.float32)
        actions = rng.integers(2, size=steps)
        yield Trajectory({"observation": shown}, actions, shown[np.arange(steps), actions], terminated=True)


def test_what_is_learnt_of_two_actions_holds_for_the_others(make_agent):
    settings = {"objective_type": BoltzmannObjective, "offline_coeff": 0.0, "reward_multiplier": 1.0}
    agent = make_agent(OFFERS, list(offers(200)), offer_agent, NO_MEMORY, **settings)
    agent.run(100)
    shown = 0.1 + 0.8 * np.eye(4, dtype=np.float32)
    steps = Timesteps({"observation": shown}, np.zeros((4, 5), np.float32), np.zeros(4, int), None)
    assert agent.policy(False, 4).act(np.arange(4), steps, True).actions.argmax(1).tolist() == [0, 1, 2, 3]
    assert agent.forecast(steps).values == pytest.approx(0.9, abs=0.15)


def test_swapping_two_actions_swaps_their_scores_under_a_transformer(make_agent):
    agent = make_agent(OFFERS, kind=offer_agent, use_multigamma=True).eval()
    [episode] = offers(1, steps=3)
    order = [2, 1, 0, 3]
    swapped = replace(episode, observations={"observation": episode.observations["observation"][:, order]})
    batch = pack(OFFERS, [episode, swapped])
    states = agent.encode(batch, batch.lengths)
    for scores in (agent.actor(states).probabilities, agent.critics.prepare(states)[0]):
        assert scores.shape == (8, 7, 4) and not torch.allclose(scores[:4], scores[4:])
        torch.testing.assert_close(scores[:4, :, order], scores[4:])

    policy = agent.policy(False)
    for time, shown in enumerate(episode.observations["observation"]):
        step = Timesteps({"observation": shown[None]}, np.zeros((1, 5), np.float32), np.array([time]), None)
        acted = policy.act(np.arange(1), step, True).probabilities[0]
        assert acted == pytest.approx(agent.actor(states).probabilities[time, -1].detach().numpy(), abs=1e-5)


def test_rescaling_the_critics_is_affine():
    critics = ScoringCritics(10, OFFERS.actions, [0.9], 2, features_per_action=2)
    state = torch.randn(3, 10)
    before = critics.prepare(state)
    assert critics.rescale(torch.tensor(3.0), torch.tensor(-2.0))
    torch.testing.assert_close(critics.prepare(state), 3 * before - 2)


def test_heads_that_do_not_fit_the_encoder_are_refused(make_agent):
    with pytest.raises(UserError, match="FFTstepEncoder does not describe each action"):
        make_agent(OFFERS, **HEADS)
    with pytest.raises(UserError, match="features_per_action is 2, but OfferEncoder gives 1"):
        make_agent(OFFERS, kind=offer_agent, critic_type=partial(ScoringCritics, features_per_action=2))
    with pytest.raises(UserError, match="cannot hold 32 features for each of 4 actions"):
        make_agent(OFFERS, actor_type=ScoringActor)
    with pytest.raises(UserError, match="need Discrete actions"):
        make_agent(CONTINUOUS, **HEADS)
    with pytest.raises(UserError, match="BoltzmannObjective needs Discrete actions"):
        make_agent(CONTINUOUS, objective_type=BoltzmannObjective)


def test_the_actor_s_target_is_a_softmax_over_the_legal_actions(make_agent):
    agent = make_agent(DISCRETE, objective_type=partial(BoltzmannObjective, temperature=0.5), popart=False)
    batch = pack(DISCRETE, episodes(DISCRETE, count=1, steps=1))
    batch = replace(batch, illegal=torch.tensor([[False, False, True]] * 2))
    prepared = torch.tensor([[0.0, 2.0, 9.0], [0.0, 0.0, 9.0]]).view(2, 1, 1, 3, 1)  # two critics
    target = agent.objective.improved_policy(batch, prepared, agent)
    assert target.flatten().tolist() == pytest.approx([1 / (1 + math.e**2), 1 / (1 + math.e**-2), 0])


@pytest.mark.parametrize("critics", [NCritics, partial(NCriticsTwoHot, output_bins=8, min_return=0, max_return=20)])
def test_a_choice_that_the_actor_has_ruled_out_comes_back(make_agent, critics):
    data = episodes(DISCRETE, lambda actions: actions == 2, steps=1, count=60, terminated=True)
    settings = {"objective_type": BoltzmannObjective, "critic_type": critics, "offline_coeff": 0.0}
    agent = make_agent(DISCRETE, data, **QUICK, **settings)
    with torch.no_grad():
        agent.actor.mlp.output.bias[2] = -10.0
    agent.run(100)
    assert decide(agent).tolist() == [2]
