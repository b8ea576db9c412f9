"""A traced acting step gives the eager one's actions, bit for bit."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary
from toy_agents import episodes

from ginrl.agent import PPO, tracing
from ginrl.agent.offpolicy.objectives.selection import SelectionObjective
from ginrl.data import Spaces, Timesteps
from ginrl.encoders import GRUTrajEncoder, IdentityTrajEncoder

BOX = Box(-1, 1, (2,))
SELECTS = {"objective_type": SelectionObjective, "heads_see_observations": True, "heads_see_changes": True}
CASES = {
    "selection": (BOX, SELECTS | {"setup": {"collects": True}}),
    "chunks": (BOX, SELECTS | {"chunk_length": 3}),
    "choices": (Discrete(3), SELECTS),
    "gru": (MultiBinary(2), {"traj": partial(GRUTrajEncoder, d_hidden=8, d_output=8)}),
}


def play(policy, spaces, greedy, between=lambda: None):
    """Thirty steps, in which slots come and go, episodes restart, and the weights may change."""
    rng = np.random.default_rng(0)
    time, actions = np.zeros(3, np.int64), []
    for step in range(30):
        slots = np.sort(rng.choice(3, 3 if step % 3 == 0 else 2, replace=False))
        observations = {"observation": rng.standard_normal((len(slots), 2), np.float32)}
        rl2 = rng.standard_normal((len(slots), spaces.rl2_width), np.float32)
        actions.append(policy.act(slots, Timesteps.of(observations, rl2, time[slots]), greedy).actions)
        time[slots] = (time[slots] + 1) % 11
        if step == 15:
            between()
    return np.concatenate(actions)


@pytest.mark.parametrize("greedy", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_a_trace_acts_as_the_eager_step_does_and_follows_the_weights(make_agent, monkeypatch, case, greedy):
    action_space, settings = CASES[case]
    spaces = Spaces(Box(-9, 9, (2,)), action_space)

    def actions(trace_after):
        monkeypatch.setattr(tracing, "TRACE_AFTER", trace_after)
        agent = make_agent(spaces, episodes(spaces, steps=8), **settings)
        agent.run(10)
        policy = agent.policy(False, 3, seed=1)
        played = play(policy, spaces, greedy, lambda: (agent.run(10), agent.eval()))
        return played, len(policy._traced_step._traces)

    (eager, none), (traced, some) = actions(1000), actions(2)
    assert none == 0 and some >= 2
    np.testing.assert_array_equal(traced, eager)


def test_a_weight_that_acting_packs_rules_out_a_trace(make_agent, monkeypatch):
    monkeypatch.setattr(tracing, "TRACE_AFTER", 2)
    spaces = Spaces(Box(-9, 9, (2,)), BOX)
    policy = make_agent(spaces, bindings=["Actor.d_hidden = 364"]).policy(False, 3)
    play(policy, spaces, greedy=True)
    assert not policy._traced_step._traces


@pytest.mark.parametrize("action_space", [BOX, Discrete(3)])
def test_ppo_draws_the_same_actions_with_a_trace(monkeypatch, action_space):
    from ginrl.agent.learner import Setup
    from ginrl.data import MixtureOfDatasets, Sampling
    from ginrl.encoders import MLPTstepEncoder

    spaces = Spaces(Box(-9, 9, (2,)), action_space)
    learner = PPO(Setup(spaces, MixtureOfDatasets(), MLPTstepEncoder, IdentityTrajEncoder, Sampling(1), 8))
    eager = play(learner.policy(False, 3, seed=1), spaces, False)
    monkeypatch.setattr(tracing, "TRACE_AFTER", 2)
    policy = learner.policy(False, 3, seed=1)
    np.testing.assert_array_equal(play(policy, spaces, False), eager)
    assert policy._traced_step._traces


def test_a_users_module_runs_its_python_at_every_step(make_agent, monkeypatch):
    class Counting(IdentityTrajEncoder):
        steps = 0

        def step(self, x, time, memory, slots):
            self.steps += 1
            return x

    monkeypatch.setattr(tracing, "TRACE_AFTER", 2)
    spaces = Spaces(Box(-9, 9, (2,)), BOX)
    agent = make_agent(spaces, traj=Counting)
    play(agent.policy(False, 3), spaces, True)
    assert agent.traj_encoder.steps == 30
