"""PPO's equations, on examples worked by hand, and its distributions beside torch's."""

import numpy as np
import pytest
import torch
from torch import distributions as d

from ginrl.agent.distributions import ExactBernoulli, ExactCategorical, Normal
from ginrl.agent.ppo.losses import adapted_kl_weight, clipped_surrogate, gae, standardized, value_error


@pytest.mark.parametrize("terminated, expected", [(True, [0.75, -1]), (False, [2.0, 4])])
def test_gae_bootstraps_unless_the_episode_terminated(terminated, expected):
    # With gamma = lambda = 0.5: deltas are 1 + 0.5 x 4 - 2 = 1, and 3 + 0.5 x (0 or 10) - 4 = -1 or 4.
    rewards, values, following = np.float32([1, 3, 7]), np.float32([2, 4, 100]), np.float32([-99, 10, 6])
    last = np.array([False, True, True])
    advantages = gae(rewards, values, following, np.array([False, terminated, False]), last, 0.5, 0.5)
    assert advantages.tolist() == [*expected, 7 + 3 - 100]


def test_the_surrogate_is_clipped_only_where_that_lowers_it():
    ratio = torch.tensor([2.0, 2.0, 0.5, 0.5, 1.25], requires_grad=True)
    surrogate = clipped_surrogate(ratio, torch.tensor([1.0, -1, 1, -1, 2]), 0.4)
    assert surrogate.tolist() == pytest.approx([1.4, -2, 0.5, -0.6, 2.5])
    assert torch.autograd.grad(surrogate.sum(), ratio)[0].tolist() == [0, -1, 1, 0, 2]


def test_an_error_past_the_cap_gives_no_gradient():
    values = torch.tensor([3.0, 4.0], requires_grad=True)
    errors = value_error(values, torch.zeros(2), 10)
    assert errors.tolist() == [9, 10] and torch.autograd.grad(errors.sum(), values)[0].tolist() == [6, 0]
    assert value_error(values, torch.zeros(2), None).tolist() == [9, 16]


@pytest.mark.parametrize("kl, weight", [(0.021, 0.3), (0.02, 0.2), (0.005, 0.2), (0.001, 0.1)])
def test_the_kl_rule(kl, weight):
    assert adapted_kl_weight(0.2, kl, 0.01) == pytest.approx(weight)


def test_standardizing_survives_equal_advantages():
    assert standardized(np.float32([1, 3])).tolist() == [-1, 1] and not standardized(np.float32([2, 2])).any()


KINDS = {
    "choice": (lambda x, _: ExactCategorical.from_logits(x, [4], None), lambda x, _: d.OneHotCategorical(logits=x)),
    "choices": (
        lambda x, _: ExactCategorical.from_logits(x, [2, 2], None),
        lambda x, _: d.Independent(d.OneHotCategorical(logits=x.view(-1, 2, 2)), 1),
    ),
    "bits": (lambda x, _: ExactBernoulli(x), lambda x, _: d.Independent(d.Bernoulli(logits=x), 1)),
    "gaussian": (Normal, lambda x, log_std: d.Independent(d.Normal(x, log_std.exp()), 1)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_distribution_agrees_with_torch_s(kind):
    generator = torch.manual_seed(0)
    settings = [(torch.randn(3, 4), torch.randn(4) / 3) for _ in range(2)]
    (old, new), (their_old, their_new) = ([make(*each) for each in settings] for make in KINDS[kind])
    actions = new.sample(generator)
    torch.testing.assert_close(new.log_prob(actions), their_new.log_prob(actions.view(3, *their_new.event_shape)))
    torch.testing.assert_close(new.entropy(), their_new.entropy())
    torch.testing.assert_close(new.kl_from(old.parameters), d.kl_divergence(their_old, their_new))
    many = KINDS[kind][0](settings[1][0].repeat(4000, 1), settings[1][1]).sample(generator)
    torch.testing.assert_close(many.view(4000, 3, 4).mean(0), their_new.mean.reshape(3, 4), atol=0.07, rtol=0)
    torch.testing.assert_close(new.mode(), their_new.mode.reshape(3, 4).float())


def test_a_mask_leaves_the_legal_choices_and_one_that_forbids_all_is_ignored():
    policy = ExactCategorical.from_logits(
        torch.zeros(2, 4), [4], torch.tensor([[True, False, True, False], [True] * 4])
    )
    assert policy.probabilities.tolist() == [[0, 0.5, 0, 0.5], [0.25] * 4]
    assert policy.entropy().tolist() == pytest.approx(np.log([2, 4]))
    assert policy.kl_from(policy.parameters).tolist() == [0, 0]
