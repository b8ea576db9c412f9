"""A user's own actor, critics and losses."""

from functools import partial

import numpy as np
import pytest
import torch
from toy_agents import CONTINUOUS, DISCRETE, QUICK, decide, episodes, gradients, pack

from ginrl.agent import (
    BaseActor,
    BaseCritics,
    Distribution,
    IQLObjective,
    Objective,
    TanhNormal,
)
from ginrl.data import UserError


class Point(Distribution):
    def __init__(self, action):
        self.action = action

    def sample(self, generator=None):
        return self.action

    mode = sample


class NoDensity(BaseActor):
    def __init__(self, d_state, actions, n_gammas):
        super().__init__(d_state, actions, n_gammas)
        self.layer = torch.nn.Linear(d_state, actions.width)

    def forward(self, state, illegal=None, acting=False):
        return Point(self.layer(state).tanh()[:, None])


class Regressor(NoDensity):
    def cloning_loss(self, state, policy, actions):
        return (policy.mode() - actions[:, None]).square().sum(-1)


class NoDiscounts(NoDensity):
    def forward(self, state, illegal=None, acting=False):
        return TanhNormal(self.layer(state), self.layer(state))


class NoDistribution(NoDensity):
    def forward(self, state, illegal=None, acting=False):
        return self.layer(state)


class Quadratic(BaseCritics):
    def __init__(self, d_state, actions, gammas, members):
        super().__init__(d_state, actions, gammas, members)
        self.layer = torch.nn.Linear(2 * actions.width, members)

    def forward(self, state, actions):
        return self.layer(torch.cat([actions, actions.square()], -1)).movedim(-1, 0)


class MembersLast(Quadratic):
    def forward(self, state, actions):
        return super().forward(state, actions).movedim(0, -1)


def returning(terms):
    return type("Mine", (Objective,), {"forward": lambda self, batch, states, heads: terms(batch, states)})


def test_an_actor_without_a_density_follows_critics_of_one_s_own(make_agent):
    data = episodes(CONTINUOUS, lambda actions: -np.square(actions[:, 0] - 1), truncated=True)
    parts = {"actor_type": Regressor, "critic_type": Quadratic, "learning_rate_factors": {"critics": 5.0}}
    agent = make_agent(CONTINUOUS, data, **QUICK, **parts, gamma=0.0, average_rate=0.1)
    agent.run(300)
    assert decide(agent)[0, 0] == pytest.approx(1, abs=0.15)


def test_the_actor_s_loss_does_not_train_critics_of_one_s_own(make_agent):
    agent = make_agent(CONTINUOUS, critic_type=Quadratic, setup={"critic_loss_weight": 0.0}, offline_coeff=0.0)
    moved = {name.split(".")[0] for name in gradients(agent, pack(CONTINUOUS, episodes(CONTINUOUS, count=2)))}
    assert "actor" in moved and "critics" not in moved


def test_an_auxiliary_loss_is_added_and_reaches_the_encoders(make_agent):
    extra = returning(lambda batch, states: {"size_loss": states[batch.rows, 0], "seen": batch.rewards})
    silent = {"online_coeff": 0.0, "offline_coeff": 0.0, "fake_filter": True}
    agent = make_agent(DISCRETE, auxiliary_losses=[extra], **silent)
    batch = pack(DISCRETE, episodes(DISCRETE, count=2))
    loss, terms = agent.loss(batch)
    assert loss.total.item() / loss.count == pytest.approx(float(terms["size_loss"])) and terms["seen"] == 1
    assert {name.split(".")[0] for name in gradients(agent, batch)} == {"tstep_encoder", "traj_encoder"}


def test_weights_carry_over_when_the_objective_changes(make_agent):
    plain, iql = make_agent(DISCRETE), make_agent(DISCRETE, objective_type=partial(IQLObjective, d_hidden=4))
    assert iql.adapt(plain.state_dict()).keys() == iql.state_dict().keys() > plain.state_dict().keys()
    assert plain.adapt(iql.state_dict()).keys() == plain.state_dict().keys()


def test_a_part_learns_at_its_own_rate(make_agent):
    settings = {"learning_rate_factors": {"actor": 0.1}, "setup": {"updates_per_epoch": 1}}
    agent = make_agent(DISCRETE, episodes(DISCRETE), **settings)
    before = {name: value.clone() for name, value in agent.state_dict().items()}
    list(agent.learn([], agent.optim))
    steps = {name: float((value.detach() - before[name]).abs().max()) for name, value in agent.named_parameters()}
    # Adam's first step is the learning rate.
    assert (steps["actor.mlp.output.bias"], steps["critics.rest.1.bias"]) == pytest.approx((5e-4, 5e-3), rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"actor_type": NoDensity}, r"NoDensity \(Agent.actor_type\) needs a `cloning_loss` method"),
        ({"actor_type": NoDiscounts}, r"NoDiscounts .* shape \(5, 1\), but must give shape \(5, 1, 1\)"),
        ({"actor_type": NoDistribution}, "NoDistribution .* must return a ginrl.agent.Distribution"),
        ({"actor_type": type("Empty", (BaseActor,), {})}, "Empty .* has no `forward` method"),
        ({"actor_type": torch.nn.Identity}, "Identity .* must be a subclass of ginrl.agent.BaseActor"),
        ({"critic_type": MembersLast}, r"MembersLast \(Agent.critic_type\): forward .* must give shape \(4, 5, 1\)"),
        ({"objective_type": type("Empty", (Objective,), {})}, r"Empty \(Agent.objective_type\) has no `forward`"),
        ({"objective_type": returning(lambda batch, states: states.sum())}, "Mine must return a dict"),
        ({"objective_type": returning(lambda batch, states: {"loss": states.sum()})}, r"Mine .* shape \(\) for 'loss'"),
        ({"objective_type": returning(lambda batch, states: {"loss": states[:, 0]})}, "pick steps by `batch.rows`"),
        ({"objective_type": returning(lambda batch, states: {"loss": states[batch.rows, 9999]})}, "Mine failed"),
        ({"auxiliary_losses": [returning(lambda batch, states: {"error": batch.rewards})]}, "Mine .* ends in 'loss'"),
        ({"auxiliary_losses": [returning(lambda batch, states: {"actor_loss": batch.rewards})]}, "another objective"),
        ({"learning_rate_factors": {"acter": 2.0}}, r"names 'acter', but the parts are \['actor'"),
    ],
)
def test_a_broken_part_is_named(make_agent, settings, message):
    with pytest.raises(UserError, match=message):
        make_agent(CONTINUOUS, **settings).rehearse(episodes(CONTINUOUS, count=1)[0])
