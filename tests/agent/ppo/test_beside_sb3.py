"""One batch and one set of weights, in stable-baselines3 and here."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from ginrl.agent import PPO
from ginrl.agent.learner import Setup
from ginrl.agent.ppo.rollouts import Span
from ginrl.data import OfflineDataset, Sampling, Spaces, Trajectory, Window
from ginrl.encoders.traj import IdentityTrajEncoder
from ginrl.encoders.tstep import MLPTstepEncoder

sb3 = pytest.importorskip("stable_baselines3")
STEPS = 96
NAMES = {
    "trunk.tstep_encoder.layers.0": "mlp_extractor.policy_net.0",
    "trunk.tstep_encoder.layers.1": "mlp_extractor.policy_net.2",
    "value_trunk.tstep_encoder.layers.0": "mlp_extractor.value_net.0",
    "value_trunk.tstep_encoder.layers.1": "mlp_extractor.value_net.2",
    "actor.output": "action_net",
    "value": "value_net",
}


class Taped(gym.Wrapper):
    """Keeps what stable-baselines3's buffer does not: raw rewards, final observations and the kind of each ending."""

    def __init__(self, env):
        super().__init__(env)
        self.episodes = []

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.episodes.append([(observation, 0, False, False)])
        return observation, info

    def step(self, action):
        result = self.env.step(action)
        self.episodes[-1].append(result[:4])
        return result


def pairs(ours, theirs):
    ours, theirs = dict(ours.named_parameters()), dict(theirs.named_parameters())
    names = {f"{a}.{kind}": f"{b}.{kind}" for a, b in NAMES.items() for kind in ("weight", "bias")}
    return [(parameter, theirs[names.get(name, "log_std")]) for name, parameter in ours.items()]


@pytest.mark.parametrize("name", ["CartPole-v1", "MountainCarContinuous-v0"])
def test_advantages_losses_and_gradients_agree(name):
    env = Taped(gym.make(name, max_episode_steps=20))
    shared = {"gamma": 0.9, "gae_lambda": 0.8}
    options = {"n_steps": STEPS, "batch_size": STEPS, "n_epochs": 1, "ent_coef": 0.1, "vf_coef": 0.25}
    options |= {"normalize_advantage": False, "learning_rate": 0.0, "max_grad_norm": 1e9, "seed": 0, "device": "cpu"}
    model = sb3.PPO("MlpPolicy", env, **shared, **options)
    _, callback = model._setup_learn(STEPS)
    model.collect_rollouts(model.env, callback, model.rollout_buffer, STEPS)
    buffer, spaces = model.rollout_buffer, Spaces(env.observation_space, env.action_space)
    spans, start = [], 0
    for episode in env.episodes:
        observations, rewards, terminated, truncated = map(np.array, zip(*episode, strict=True))
        if steps := len(rewards) - 1:
            sample, log_prob = (each[start : start + steps, 0] for each in (buffer.actions, buffer.log_probs))
            actions = sample.clip(-1, 1) if spaces.actions.kind == "continuous" else sample[:, 0].astype(int)
            trajectory = Trajectory({"observation": observations}, actions, rewards[1:], terminated[-1], truncated[-1])
            trajectory.extras = {"sample": sample, "log_prob": log_prob}
            spans.append(Span(Window(trajectory, 0, steps), 0))
            start += steps
    endings = {(span.window.trajectory.terminated, span.window.trajectory.truncated) for span in spans}
    assert {(False, True), (False, False)} <= endings and ((True, False) in endings or name != "CartPole-v1")

    setup = Setup(spaces, OfflineDataset(), MLPTstepEncoder, IdentityTrajEncoder, Sampling(1))
    ppo = PPO(setup, **shared, entropy_coeff=0.1, value_coeff=0.25, normalize_advantages=False)
    for ours, theirs in pairs(ppo, model.policy):
        ours.data = theirs.data  # the same memory
    steps = ppo.pack(spans)
    prepared = ppo.prepare(steps)
    np.testing.assert_allclose(prepared[3], buffer.advantages[:, 0], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(prepared[4], buffer.returns, rtol=1e-4, atol=1e-5)

    for parameter in model.policy.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # so that some ratios are clipped
    loss, terms = ppo.loss((steps.minibatch(np.arange(STEPS)), prepared))
    loss.backward()
    model.train()
    logged = {key.removeprefix("train/"): value for key, value in model.logger.name_to_value.items()}
    assert 0.1 < logged["clip_fraction"] < 0.9
    ours = [loss.detach(), terms["policy_loss"], terms["value_loss"], -terms["entropy"]]
    theirs = [logged[key] for key in ("loss", "policy_gradient_loss", "value_loss", "entropy_loss")]
    assert list(map(float, ours)) == pytest.approx(theirs, rel=1e-4)
    for ours, theirs in pairs(ppo, model.policy):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-5)
