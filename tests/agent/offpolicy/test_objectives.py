"""IQL and TD3+BC, on networks that are simple enough to work their losses out by hand."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces as gs
from toy_agents import BOX, DISCRETE, NO_MEMORY, QUICK, decide, episodes, pack

from ginrl.agent import BaseActor, BaseCritics, IQLObjective, TanhNormal, TD3BCObjective
from ginrl.data import Spaces, Trajectory, UserError

SPACES = Spaces(BOX, gs.Box(-1, 1, (1,)))


class SlopedCritics(BaseCritics):
    """Q1 = 1 + 2a and Q2 = 3 - 2a."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.offset = torch.nn.Parameter(torch.tensor([1.0, 3.0])[:, None, None])

    def forward(self, state, actions):
        return self.offset + torch.tensor([2.0, -2.0])[:, None, None] * actions[..., 0]


class ConstantActor(BaseActor):
    """Its mode is 0.25, and its deviation before the tanh is 1."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.loc = torch.nn.Parameter(torch.tensor(math.atanh(0.25)))

    def forward(self, state, illegal=None, acting=False):
        return TanhNormal(self.loc.expand(len(state), 1, 1), torch.zeros(len(state), 1, 1))


@pytest.fixture
def worked(make_agent):
    """An agent with those heads, and an episode with actions 0.5 and -0.5 and rewards 1 and 2 that terminates."""

    def make(objective, *bindings):
        parts = {"actor_type": ConstantActor, "critic_type": SlopedCritics, "objective_type": objective}
        plain = {"gamma": 0.5, "reward_multiplier": 1.0, "popart": False, "setup": {"critic_loss_weight": 1.0}}
        agent = make_agent(SPACES, traj=NO_MEMORY, bindings=bindings, num_critics=2, **parts, **plain)
        observations = {"observation": np.zeros((3, 2), np.float32)}
        episode = Trajectory(observations, np.float32([[0.5], [-0.5]]), np.float32([1, 2]), terminated=True)
        return agent, pack(SPACES, [episode])

    return make


def test_iql_s_losses(worked):
    agent, batch = worked(IQLObjective, "IQLObjective.beta = 3.0", "IQLObjective.max_weight = 10.0")
    with torch.no_grad():
        agent.objective.state_value.output.weight.zero_()
        agent.objective.state_value.output.bias.fill_(0.5)
    loss, terms = agent.loss(batch)

    # The critics give (2, 2) and (0, 4), so the lowest are 2 and 0, and the advantages over V are 1.5 and -0.5.
    value_loss = (0.7 * 1.5**2 + 0.3 * 0.5**2) / 2
    # The targets are 1 + 0.5 V = 1.25, and 2 at the end.
    critic_loss = (0.75**2 + 0.75**2 + 2**2 + 2**2) / 4
    # exp(4.5) is cut to 10. tanh's slope at either action is 0.75.
    nll = [(math.atanh(a) - math.atanh(0.25)) ** 2 / 2 + math.log(math.sqrt(2 * math.pi) * 0.75) for a in (0.5, -0.5)]
    actor_loss = (10 * nll[0] + math.exp(-1.5) * nll[1]) / 2
    found = [float(terms[name]) for name in ("value_loss", "critic_loss", "actor_loss")]
    assert found == pytest.approx([value_loss, critic_loss, actor_loss])
    assert loss.total.item() / loss.count == pytest.approx(value_loss + critic_loss + actor_loss)

    loss.total.backward()  # V learns from its own loss alone
    assert float(agent.objective.state_value.output.bias.grad) == pytest.approx(-2 * 0.7 * 1.5 + 2 * 0.3 * 0.5)


def test_td3_bc_s_losses(worked):
    agent, batch = worked(TD3BCObjective, "TD3BCObjective.target_noise = 0.0")
    loss, terms = agent.loss(batch)

    # At the action 0.25 the critics give 1.5 and 2.5, so the targets are 1 + 0.5 * 1.5 = 1.75, and 2 at the end.
    assert float(terms["critic_loss"]) == pytest.approx((0.25**2 + 0.25**2 + 2**2 + 2**2) / 4)
    assert float(terms["actor_loss"]) == pytest.approx((0.25**2 + 0.75**2) / 2 - 2.5 * 1.5 / 1.5)

    loss.total.backward()  # the mean size of Q is a constant
    by_action = 2 * (0.25 - 0.5) + 2 * (0.25 + 0.5) - 2 * 2.5 / 1.5 * 2
    assert float(agent.actor.loc.grad) == pytest.approx(by_action * (1 - 0.25**2))


def test_td3_bc_clips_its_target_s_noise(worked):
    agent, batch = worked(TD3BCObjective, "TD3BCObjective.target_noise = 1e6", "TD3BCObjective.noise_clip = 0.125")
    states = agent.encode(batch, batch.lengths)
    firsts = {round(float(agent.objective.targets(batch, states, agent.heads)[0]), 4) for _ in range(30)}
    assert firsts == {1 + 0.5 * 1.25, 1 + 0.5 * 1.75}


def test_td3_bc_refuses_choices(make_agent):
    with pytest.raises(UserError, match="TD3BCObjective needs a Box"):
        make_agent(DISCRETE, objective_type=TD3BCObjective)


@pytest.mark.parametrize("objective", [IQLObjective, TD3BCObjective])
def test_each_improves_on_random_data(make_agent, objective):
    data = episodes(SPACES, lambda actions: actions[:, 0], truncated=True)
    bindings = ["IQLObjective.d_hidden = 16", "IQLObjective.beta = 10.0"]
    agent = make_agent(SPACES, data, **QUICK, bindings=bindings, gamma=0.0, objective_type=objective)
    agent.run(300)
    assert decide(agent)[0, 0] > 0.5  # the data's mean is 0
