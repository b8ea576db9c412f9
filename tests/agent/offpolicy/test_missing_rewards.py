"""Demonstrations without rewards are cloned, and teach the critics nothing."""

import numpy as np
import pytest
from toy_agents import CONTINUOUS, DISCRETE, QUICK, decide, episodes

from ginrl.agent import IQLObjective, TD3BCObjective
from ginrl.data import Timesteps, Trajectory, UserError


def demonstrations(action, count=40):
    return [Trajectory.from_arrays(np.zeros((2, 2)), [action], None, terminated=True) for _ in range(count)]


@pytest.mark.parametrize("init_nu", [100.0, None])
def test_they_are_cloned_and_leave_the_critics_and_popart_untouched(make_agent, init_nu):
    agent = make_agent(DISCRETE, demonstrations(2), **QUICK, bindings=[f"PopArtLayer.init_nu = {init_nu}"])
    before = {name: value.clone() for name, value in agent.value_norm.state_dict().items()}
    metrics = agent.run(40)
    assert (decide(agent, 50, greedy=False) == 2).mean() > 0.8
    assert all(each["critic_loss"] == 0 for each in metrics)
    assert all(value.equal(before[name]) for name, value in agent.value_norm.state_dict().items())


def test_beside_steps_with_rewards_they_do_not_pull_the_value_down(make_agent):
    """The same state and action pays 1 where its reward is known. Learnt as zeros, the others would give about 0.25."""
    scored = episodes(DISCRETE, steps=1, terminated=True)
    agent = make_agent(DISCRETE, scored + demonstrations(2), **QUICK, online_coeff=0.0, offline_coeff=1.0)
    agent.run(150)
    steps = Timesteps(
        {"observation": np.zeros((1, 2), np.float32)}, np.zeros((1, 4), np.float32), np.zeros(1, int), None
    )
    assert decide(agent) == 2
    assert agent.forecast(steps)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("objective", [IQLObjective, TD3BCObjective])
def test_an_objective_that_needs_rewards_says_so_before_and_during_training(make_agent, objective):
    agent = make_agent(CONTINUOUS, demonstrations([0.5]), objective_type=objective)
    for start in (lambda: agent.rehearse(episodes(CONTINUOUS)[0]), lambda: agent.run(10)):
        with pytest.raises(UserError, match=f"{objective.__name__} needs rewards"):
            start()


def test_an_encoder_that_reads_the_reward_is_refused(make_agent):
    make_agent(DISCRETE, demonstrations(0), hide=True).check_settings()
    make_agent(DISCRETE, episodes(DISCRETE), hide=False).check_settings()
    with pytest.raises(UserError, match="FFTstepEncoder reads the previous one.*hide_rl2s"):
        make_agent(DISCRETE, demonstrations(0), hide=False).check_settings()
