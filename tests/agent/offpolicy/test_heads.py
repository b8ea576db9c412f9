import numpy as np
import pytest
import torch
import torch.distributions as td
from gymnasium import spaces as gs

from ginrl.agent import Actor, NCritics, NCriticsTwoHot, PopArtLayer
from ginrl.agent.distributions import Bernoulli, Categorical, TanhMixture, TanhNormal
from ginrl.data.actions import ActionCodec


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_probabilities_are_clamped_masked_and_renormalised():
    logits = torch.tensor([50.0, 0, 0]).expand(3, 1, 3)
    illegal = torch.tensor([[0, 0, 0], [0, 0, 1], [1, 1, 1]]).bool()
    unmasked, masked = np.array([0.99, 0.001, 0.001]) / 0.992, np.array([0.99, 0.001, 0]) / 0.991
    probabilities = Categorical(logits, [3], 0.001, 0.99, illegal).probabilities[:, 0]
    np.testing.assert_allclose(probabilities, [unmasked, masked, unmasked], rtol=1e-6)


def test_an_illegal_favourite_does_not_flatten_the_legal_actions():
    choice = Categorical(torch.tensor([[[50.0, 0, np.log(3)]]]), [3], 0.001, 0.99, torch.tensor([[True, False, False]]))
    assert choice.probabilities.flatten().tolist() == pytest.approx([0, 0.25, 0.75])
    assert choice.log_prob(torch.tensor([[[1.0, 0, 0]]])).isfinite()


@pytest.mark.parametrize(("choices", "floor"), [(2, 0.001), (50, 0.001), (500, 0.0001)])
def test_the_floor_falls_with_many_actions(choices, floor):
    assert Actor(4, ActionCodec(gs.Discrete(choices)), 1).floor == pytest.approx(floor)


def test_samples_follow_the_probabilities():
    logits = torch.tensor([1.0, 0, -1, 2, 0]).expand(20000, 1, 5)
    illegal = torch.tensor([False, True, False, False, False]).expand(20000, 5)
    for choice in (Bernoulli(logits), Categorical(logits, [3, 2], 0.0, 1.0, illegal)):
        samples = choice.sample()
        torch.testing.assert_close(samples.mean(0), choice.probabilities[0], atol=0.012, rtol=0)
    assert not samples[..., 1].any()
    assert choice.mode()[0, 0].tolist() == [1, 0, 0, 1, 0]


def test_log_probabilities_agree_with_torch():
    loc, log_std, logits = torch.randn(6, 2, 4, 3), 0.3 * torch.randn(6, 2, 4, 3), torch.randn(6, 2, 4)
    actions = 1.9 * torch.rand(6, 1, 3) - 0.95
    normal = td.Independent(td.Normal(loc[:, :, 0], log_std[:, :, 0].exp()), 1)
    mixture = td.MixtureSameFamily(td.Categorical(logits=logits), td.Independent(td.Normal(loc, log_std.exp()), 1))
    pairs = (
        (TanhNormal(loc[:, :, 0], log_std[:, :, 0]), normal),
        (TanhMixture(TanhNormal(loc, log_std), logits), mixture),
    )
    for ours, base in pairs:
        squashed = td.TransformedDistribution(base, td.TanhTransform())
        torch.testing.assert_close(
            ours.log_prob(actions), squashed.log_prob(actions.expand(6, 2, 3)), rtol=1e-4, atol=1e-4
        )
    bits = torch.randint(2, (6, 1, 4)).float()
    torch.testing.assert_close(Bernoulli(logits).log_prob(bits), td.Bernoulli(logits=logits).log_prob(bits).sum(-1))
    picks = torch.tensor([0.0, 1, 1, 0]).expand(6, 1, 4)
    expected = logits[..., :2].log_softmax(-1)[..., 1] + logits[..., 2:].log_softmax(-1)[..., 0]
    torch.testing.assert_close(Categorical(logits, [2, 2], 0.0, 1.0, None).log_prob(picks), expected)


def test_a_mixture_samples_its_modes_by_weight():
    modes = TanhNormal(torch.tensor([[-1.0], [1.0]]).expand(8000, 1, 2, 1), torch.full((8000, 1, 2, 1), -5.0))
    mixture = TanhMixture(modes, torch.tensor([0.2, 0.8]).log().expand(8000, 1, 2))
    assert (mixture.sample() > 0).float().mean().item() == pytest.approx(0.8, abs=0.02)
    assert mixture.mode()[0].item() == pytest.approx(np.tanh(1))


@pytest.mark.parametrize("per_step", [1, 2])
def test_the_shared_first_layer_equals_separate_mlps(per_step):
    gammas, critics = [0.5, 0.9], NCritics(4, ActionCodec(gs.Box(-1, 1, (3,))), [0.5, 0.9], 2, d_hidden=8)
    state, actions = torch.randn(5, 4), torch.randn(5, per_step, 3)
    ours, actions = critics(critics.prepare(state), actions), actions.expand(5, 2, 3)
    for c in range(2):
        for g, gamma in enumerate(gammas):
            x = torch.cat(
                [state, torch.full((5, 1), np.log(1 + 1 / (1 - gamma))), actions[:, g].clamp(-0.999, 0.999)], 1
            )
            x = x @ critics.first.weight[c] + critics.first.bias[c]
            for layer in critics.rest:
                x = torch.nn.functional.leaky_relu(x) @ layer.weight[c] + layer.bias[c]
            torch.testing.assert_close(ours[c, :, g], x)


@pytest.mark.parametrize("target", [-3000.0, 0.0, 0.37, 12.0, 1e9])
def test_two_hot_labels_decode_to_their_return(target):
    critics = NCriticsTwoHot(4, ActionCodec(gs.Discrete(2)), [0.9], 1)
    logits = torch.zeros(1, 1, 1, 128, requires_grad=True)
    critics.loss(logits, torch.tensor([[target]]), PopArtLayer(1)).sum().backward()
    label = 1 / 128 - logits.grad  # cross-entropy's gradient is the softmax less the label
    assert 1 <= (label > 1e-4).sum() <= 2 and label.sum().item() == pytest.approx(1, abs=1e-4)
    assert critics.raw(label.clamp(min=1e-12).log()).item() == pytest.approx(min(target, 1e5), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(("beta", "ratio"), [(0.0, 4.0), (0.5, 2.0), (1.0, 1.0)])
def test_beta_nll_evens_out_the_gradient_of_the_mean(beta, ratio):
    loc = torch.full((2, 1, 1), 0.5, requires_grad=True)
    policy, actions = TanhNormal(loc, torch.tensor([0.1, 0.2]).log().view(2, 1, 1)), torch.zeros(2, 1)
    loss = Actor(3, ActionCodec(gs.Box(-1, 1, (1,))), 1, beta_nll=beta).cloning_loss(None, policy, actions)
    loss.sum().backward()
    assert float(loc.grad[0] / loc.grad[1]) == pytest.approx(ratio)
    torch.testing.assert_close(loss, -policy.log_prob(actions[:, None]))


@pytest.mark.parametrize(("gap", "share"), [(0.05, 0.469), (1.0, 0.0)])
def test_a_mixture_s_components_share_an_action_unless_they_lie_apart(gap, share):
    """Both have a deviation of 0.01, and the action lies on the first. At a deviation of 0.1, a gap of 0.05 leaves the
    second a share of 1 / (1 + exp(0.125))."""
    loc = torch.tensor([0.0, gap]).view(1, 1, 2, 1).requires_grad_()
    policy = TanhMixture(TanhNormal(loc, torch.full_like(loc, 0.01).log()), torch.zeros(1, 1, 2))
    actor, action = Actor(3, ActionCodec(gs.Box(-1, 1, (1,))), 1, cont_dist_kind="gmm"), torch.zeros(1, 1)
    loss = actor.cloning_loss(None, policy, action)
    loss.sum().backward()
    assert loc.grad.flatten()[1].item() == pytest.approx(share * gap / 0.01**2, rel=1e-3, abs=1e-6)
    torch.testing.assert_close(loss, -policy.log_prob(action[:, None]))
